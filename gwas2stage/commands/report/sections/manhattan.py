"""The Manhattan plot."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gwas2stage.arrays import Floats
from gwas2stage.commands.report.digest import Digest
from gwas2stage.commands.report.drawing import (
    BAND_COLOUR,
    GUIDE,
    NEG_LOG_P,
    Drawing,
    Points,
    dot_size,
    heights,
    legend,
    marks,
    p_axis,
    p_share,
)
from gwas2stage.commands.report.genome_axis import GenomeAxis, spanning
from gwas2stage.commands.report.markup import short
from gwas2stage.plotting import INK
from gwas2stage.results.verdict import cuts

_GREYS = ("#8794A1", "#C3CAD1")
_MOST_LABELS = 30
_CHARACTER_SHARE, _LINE_SHARE = 0.0072, 0.06  # Of the plot's width and height.


def _label_peaks(axes: Axes, genome: GenomeAxis, peaks: pd.DataFrame, column: str) -> None:
    """Each label goes above its peak or beside it, unless stronger peaks and their labels leave no room."""
    if peaks.empty:
        return
    table = pa.Table.from_pandas(peaks)
    places = np.c_[genome.locate(table), heights(table, column)]
    shares = (axes.transScale + axes.transLimits).transform(places)
    # The left, right, bottom and top of each obstacle. A peak stands on a column of weaker variants.
    taken = [(x - 0.003, x + 0.003, 0.0, y) for x, y in shares]
    for (x, y), label in zip(shares, (short(label, 20) for label in peaks["label"]), strict=True):
        width = (len(label) + 0.5) * _CHARACTER_SHARE
        above = np.clip(x - width / 2, 0, 1 - width)
        for left, middle in ((above, y + 0.75 * _LINE_SHARE), (x + 0.004, y), (x - 0.004 - width, y)):
            low, high = middle - 0.7 * _LINE_SHARE, middle + 0.7 * _LINE_SHARE
            clear = not any(left < b and a < left + width and low < d and c < high for a, b, c, d in taken)
            if clear and 0 <= left <= 1 - width:
                axes.text(
                    left + width / 2,
                    middle,
                    label,
                    transform=axes.transAxes,
                    ha="center",
                    va="center",
                    size=7.5,
                )
                taken.append((left, left + width, middle, middle))
                break


def manhattan_points(digest: Digest, genome: GenomeAxis, tables: Iterable[pa.Table]) -> Floats:
    """The (2, points) places and -log10 p of these rows, thinned."""
    points = Points()
    for table in filter(len, tables):
        x, y = genome.locate(table), heights(table, digest.family.column)
        points.add(x, y, x / genome.length, p_share(y))
    return points.coordinates()


def manhattan(digest: Digest, peaks: pd.DataFrame) -> Iterator[Drawing]:
    """The plot, unless no row has a position. `peaks` has rows with a `label`, from the strongest."""
    family, focus, record = digest.family, digest.focus, digest.results.run
    located = ["chromosome", family.position]
    filling = () if record.max_p is None else spanning(digest.results, family.position)
    genome = GenomeAxis(chain(digest.shown_rows(focus, *located), filling), family.position, record.genome)
    coloured = dict(list(digest.unconfirmed.query("shown").groupby("approach", sort=False)))
    others = list(coloured)
    coloured[focus] = digest.hits_under(focus).query("shown")

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        x, y = manhattan_points(digest, genome, digest.shown_rows(focus, *located))
        is_odd = genome.contigs_at(x) % 2
        for parity, grey in enumerate(_GREYS):
            axes.plot(x[is_odd == parity], y[is_odd == parity], "o", color=grey, ms=dot_size(len(x)), mew=0)
        thresholds = np.unique(digest.thresholds[focus][digest.counts > 0])
        for threshold in thresholds:
            axes.axhline(threshold, **GUIDE)
        highest = max(y.max(initial=0), thresholds.max(initial=0) * 1.1)
        for name, rows in coloured.items():
            x, y = manhattan_points(digest, genome, [pa.Table.from_pandas(rows)])
            axes.plot(x, y, **marks(name, 5.5 if name == focus else 4.5))
            highest = max(highest, y.max(initial=0))
        if record.max_p is not None:
            axes.axhspan(0, -np.log10(record.max_p), color=BAND_COLOUR, alpha=0.6, lw=0, zorder=0)
            rows = "Rows" if record.cis_window is None else "Trans rows"
            text = f"{rows} with p > {record.max_p:g} were not kept"
            axes.text(
                0.5, 0.03, text.replace("e-0", "e-"), transform=axes.transAxes, ha="center", color=INK, size=8
            )
        p_axis(axes, "y", highest, headroom=0.12 if len(peaks) else 0.05)
        genome.label(axes)
        _label_peaks(axes, genome, peaks[:_MOST_LABELS], family.column)
        axes.set_ylabel(NEG_LOG_P if others else f"{focus}, {NEG_LOG_P}")
        if others:
            legend(figure, [focus, *others], digest.model.recommended)

    caption = f"Manhattan plot under {focus}, with its hits in colour. Dashed: {family.significance}."
    if others:
        caption += " The other marks are hits of other approaches that it does not confirm."
    if genome.labels:
        yield Drawing("manhattan", " ".join([caption, *cuts(record)]), 3.4, draw)
