"""HTML in which every string is escaped, unless `tag` made it."""

import html
from collections.abc import Iterable, Sequence

from gwas2stage.plotting import APPROACH_COLOURS

NOTHING = "\N{EN DASH}"
_VOID = ("img", "meta")


class Html(str):
    """Markup, and not text."""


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
    return tag("td", *children, class_=kind)


def table(
    header: Sequence[object],
    rows: Iterable[Sequence[object]],
    words: int = 1,
    groups: Sequence[tuple[str, int]] = (),
) -> Html:
    """The first `words` columns are text, and the rest numbers. `groups` are titles over runs of columns."""
    above = [
        tag(
            "tr",
            *(tag("th", title, colspan=span, class_="group" * bool(title)) for title, span in groups if span),
        )
    ]
    head = tag("thead", *(above if groups else []), tag("tr", *(tag("th", title) for title in header)))
    lines = [
        tag(
            "tr", *(item if isinstance(item, Html) and item.startswith("<td") else cell(item) for item in row)
        )
        for row in rows
    ]
    return tag("div", tag("table", head, tag("tbody", *lines), class_=f"words-{words}"), class_="scroll")


def note(*children: object) -> Html:
    return tag("p", *children, class_="note")


def approach_label(name: str) -> Html:
    return tag("span", tag("i", style=f"background:{APPROACH_COLOURS[name]}"), name, class_="approach")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def number(value: float | None, form: str = ".3g") -> str:
    return NOTHING if value is None else format(value, "z" + form)


def p_text(strength: float | None) -> str:
    """From -log10 p, so that it cannot underflow."""
    if strength is None or strength < 3:
        return number(None if strength is None else 10**-strength, "#.2g")
    if strength == float("inf"):
        return "0"
    mantissa, carry = f"{10 ** (-strength % 1):.1e}".split("e")
    return f"{mantissa}e{int(-strength // 1) + int(carry)}"
