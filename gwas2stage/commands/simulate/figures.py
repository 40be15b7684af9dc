"""The counterparts of the paper's Figures 1 and 2, drawn from the rows of rates.tsv."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gwas2stage.commands.simulate.rates import Row
from gwas2stage.files import replacing
from gwas2stage.plotting import APPROACH_COLOURS, INK, styled_figure

_MOST_ROWS, _MOST_COLUMNS = 12, 6
_PAPER_POWER_PANELS = [(-2, 0.1), (-5, 0.2)]
_LOWEST_RATIO, _HIGHEST_RATIO = 1 / 10, 30.0
_SYMBOLS = {
    "gamma0": "\N{GREEK SMALL LETTER GAMMA}0",
    "gamma_x": "\N{GREEK SMALL LETTER GAMMA}x",
    "beta": "β",
}


def _distinct(rows: Sequence[Row], *names: str) -> list[tuple[Any, ...]]:
    return list(dict.fromkeys(tuple(row[name] for name in names) for row in rows))


def _where(rows: Sequence[Row], names: Sequence[str], values: Sequence[Any]) -> list[Row]:
    return [row for row in rows if [row[name] for name in names] == list(values)]


@contextmanager
def _panels(
    rows: Sequence[Row], across: Sequence[str], along: str, path: Path, title: str, label: str
) -> Iterator[list[tuple[Any, list[Row], Any, float]]]:
    """A panel for each error model, n and value `across`: its axes, rows, bar places and bar width."""
    from matplotlib.patches import Patch

    down, columns = _distinct(rows, "errors", "n")[:_MOST_ROWS], _distinct(rows, *across)[:_MOST_COLUMNS]
    groups, approaches = ([key[0] for key in _distinct(rows, name)] for name in (along, "approach"))
    width = 0.8 / len(approaches)
    with styled_figure(max(8.0, 3.5 * len(columns)), 1.3 + 2.1 * len(down)) as figure:
        grid, panels = figure.subplots(len(down), len(columns), sharex=True, sharey=True, squeeze=False), []
        for axes, ((errors, n), column) in zip(grid.flat, product(down, columns), strict=True):
            shown = _where(rows, ("errors", "n", *across), (errors, n, *column))
            places = [groups.index(row[along]) + width * approaches.index(row["approach"]) for row in shown]
            panels.append((axes, shown, np.add(places, width / 2 - 0.4), width))
            settings = [f"{_SYMBOLS[name]} = {value:g}" for name, value in zip(across, column, strict=True)]
            axes.set_title(", ".join([errors, f"n = {n:,}", *settings]), fontsize=9)
            axes.set_xticks(range(len(groups)), [f"{value:g}" for value in groups])
            axes.grid(axis="y")
        yield panels
        meaning = "lower is rarer" if along == "gamma0" else "confounding"
        for axes in grid[-1]:
            axes.set_xlabel(f"{_SYMBOLS[along]} ({meaning})")
        figure.suptitle(title)
        figure.supylabel(label)
        keys = [Patch(color=APPROACH_COLOURS[name], label=name) for name in approaches]
        figure.legend(handles=keys, loc="outside lower center", ncols=6, columnspacing=1, handlelength=1.2)
        with replacing(path) as temporary:
            figure.savefig(temporary, format="png")


def _colours(rows: Sequence[Row]) -> list[str]:
    return [APPROACH_COLOURS[row["approach"]] for row in rows]


def draw_type_1_error(rows: Sequence[Row], path: Path) -> None:
    if not (rows := [row for row in rows if row["test"] == "score" and not row["beta"]]):
        return
    alpha = rows[0]["alpha"]
    title = f"Type I error of the score test at level {alpha:g}, with two standard errors"
    with _panels(rows, ["gamma_x"], "gamma0", path, title, "Rate over the level") as panels:
        for axes, shown, places, width in panels:
            ratios, errors = np.transpose([(row["rate"], row["standard_error"]) for row in shown]) / alpha
            heights = np.clip(ratios, _LOWEST_RATIO, _HIGHEST_RATIO) - 1
            axes.bar(places, heights, width, bottom=1, color=_colours(shown))
            axes.vlines(places, np.maximum(ratios - 2 * errors, 1e-9), ratios + 2 * errors, color=INK, lw=0.5)
            axes.axhline(1, color=INK, lw=0.7)
            axes.set(yscale="log", ylim=(_LOWEST_RATIO, _HIGHEST_RATIO))
            axes.set_yticks([0.1, 0.3, 1, 3, 10, 30], ["≤ 0.1", "0.3", "1", "3", "10", "≥ 30"])
            axes.minorticks_off()


def draw_power(rows: Sequence[Row], path: Path) -> None:
    if not (rows := [row for row in rows if row["test"] == "score" and row["beta"]]):
        return
    if set(_PAPER_POWER_PANELS) <= set(_distinct(rows, "gamma0", "beta")):
        rows = [row for row in rows if (row["gamma0"], row["beta"]) in _PAPER_POWER_PANELS]
    calibrated = not all(math.isnan(row["calibrated_power"]) for row in rows)
    column, label = ("calibrated_power", "Calibrated power") if calibrated else ("rate", "Power")
    title = f"{label} of the score test at level {rows[0]['alpha']:g}"
    with _panels(rows, ["gamma0", "beta"], "gamma_x", path, title, label) as panels:
        for axes, shown, places, width in panels:
            axes.bar(places, [row[column] for row in shown], width, color=_colours(shown))
            axes.set_ylim(0, 1)


FIGURES: dict[str, Callable[[Sequence[Row], Path], None]] = {
    "type_1_error.png": draw_type_1_error,
    "power.png": draw_power,
}
