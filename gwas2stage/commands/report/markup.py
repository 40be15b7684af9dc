"""HTML in which every string is escaped, unless `tag` made it."""

import html
import math
from collections.abc import Iterable, Sequence

from gwas2stage.plotting import APPROACH_COLOURS

NOTHING = "\N{EN DASH}"
# The page's only script. A p-value too small for a float is sorted by its exponent.
SORTING = """
const value = text => {
  const [, digits, power] = text.replaceAll(",", "").match(/^(-?[\\d.]+)(?:e([+-]\\d+))?%?$/) || [];
  return digits && Math.sign(digits) * (1e7 + Math.log10(Math.abs(digits) || 1) + Number(power || 0));
};
for (const button of document.querySelectorAll("th button")) button.onclick = () => {
  const title = button.parentNode, table = title.closest("table"), body = table.tBodies[0];
  const sign = title.ariaSort == "ascending" ? -1 : 1, words = new Intl.Collator("en", {numeric: true});
  for (const other of table.querySelectorAll("th")) other.ariaSort = null;
  title.ariaSort = sign > 0 ? "ascending" : "descending";
  const rows = [...body.rows].map(row => [row, row.cells[title.cellIndex].textContent]);
  rows.sort(([, a], [, b]) =>
    (a == "\\u2013") - (b == "\\u2013") || sign * (value(a) - value(b) || words.compare(a, b)));
  body.replaceChildren(...rows.map(([row]) => row));
};
"""
_TALL = 31  # A table with more rows scrolls.
_VOID = ("img", "meta")


class Html(str):
    """A string of this class is markup, and is not escaped again."""


class _Cell(Html):
    """This markup is a whole cell of a table."""


def join(*children: object) -> Html:
    return Html("".join(child if isinstance(child, Html) else html.escape(str(child)) for child in children))


def tag(element: str, *children: object, **attributes: object) -> Html:
    """`class_` gives `class`, and `http_equiv` gives `http-equiv`. An empty attribute is left out."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value
    )
    return Html(f"<{element}{pairs}>" + ("" if element in _VOID else f"{join(*children)}</{element}>"))


def cell(*children: object, kind: str = "") -> Html:
    return _Cell(tag("td", *children, class_=kind))


def table(
    header: Sequence[object],
    rows: Iterable[Sequence[object]],
    words: int = 1,
    groups: Sequence[tuple[str, int]] = (),
    sortable: bool = False,
) -> Html:
    """The first `words` columns are text, and the rest numbers. `groups` are titles over runs of columns."""
    above = [tag("th", title, colspan=span, class_="group" * bool(title)) for title, span in groups if span]
    titles = [tag("th", tag("button", title) if sortable else title) for title in header]
    head = tag("thead", *(tag("tr", *line) for line in (above, titles) if line))
    lines = [tag("tr", *(item if isinstance(item, _Cell) else cell(item) for item in row)) for row in rows]
    return tag(
        "div",
        tag("table", head, tag("tbody", *lines), class_=f"words-{words}"),
        class_="scroll" + " tall" * (len(lines) > _TALL),
    )


def note(*children: object) -> Html:
    return tag("p", *children, class_="note")


def approach_label(name: str) -> Html:
    return tag("span", tag("i", style=f"background:{APPROACH_COLOURS[name]}"), name, class_="approach")


def column_label(name: str) -> Html:
    return tag("span", approach_label(name), class_="stacked")


def listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def number(value: float | None, form: str = ".3g") -> str:
    return NOTHING if value is None or math.isnan(value) else format(value, "z" + form)


def estimate(beta: float | None, error: float | None) -> str:
    """An effect and its standard error, both to the second digit of the error."""
    if beta is None or error is None or not error > 0:
        return number(beta)
    form = f",.{max(1 - math.floor(math.log10(error)), 0)}f" if 1e-5 < error < 1e6 else ".2e"
    return f"{number(beta, form)} ({number(error, form)})"


def short(text: str, longest: int) -> str:
    """A user's text on one line, cut to fit."""
    text = " ".join(text.split())
    return text if len(text) <= longest else text[: longest - 1] + "…"


def p_text(neg_log_p: float | None) -> str:
    """A p-value as text, from its -log10, so that it cannot underflow."""
    if neg_log_p is None or not neg_log_p >= 3:
        return number(None if neg_log_p is None else 10**-neg_log_p, "#.2g")
    if neg_log_p == float("inf"):
        return "0"
    mantissa, carry = f"{10 ** (-neg_log_p % 1):.1e}".split("e")
    return f"{mantissa}e{int(-neg_log_p // 1) + int(carry)}"
