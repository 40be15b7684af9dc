"""Figures of single results: the Manhattan plot, and what leaving the covariates out of stage 2 does."""

from collections.abc import Iterable, Iterator
from itertools import permutations

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gwas2stage.approaches import APPROACHES
from gwas2stage.arrays import Floats, Ints, to_numpy
from gwas2stage.commands.report.digest import Digest
from gwas2stage.commands.report.drawing import (
    GUIDE,
    NEG_LOG_P,
    Drawing,
    Points,
    heights,
    legend,
    marks,
    p_axis,
    p_share,
)
from gwas2stage.genome import Genome, encode_chromosomes
from gwas2stage.plotting import APPROACH_COLOURS, INK

_AFTER_AUTOSOMES = {"X": 1, "Y": 2, "XY": 3, "MT": 4}
_SHRINKAGE_P, _SHRINKAGE_RANGE = 0.05, (-0.5, 2.5)
_FEW_CONTIGS = 30
_GREYS = ("#8794A1", "#C3CAD1")
_CHARACTER_SHARE, _LONGEST_LABEL = 0.0072, 14  # Of the Manhattan plot's width; and in characters.


def _contigs(table: pa.Table) -> tuple[list[str], Ints]:
    """A set that spans chromosomes has the empty name."""
    return encode_chromosomes(table["chromosome"].fill_null(""))


def _natural_order(name: str) -> tuple[int, int]:
    return (0, int(name)) if name.isdecimal() and int(name) else (_AFTER_AUTOSOMES.get(name, 5), 0)


class GenomeAxis:
    """The axis lays contigs end to end, in base pairs. The rows may come in any order."""

    def __init__(self, tables: Iterable[pa.Table], position: str, genome: Genome) -> None:
        self._position, self._canonical = position, genome.canonical
        extents: dict[str, tuple[float, float, str]] = {}
        for table in filter(len, tables):
            (names, codes), positions = _contigs(table), self._positions(table)
            lows, highs = np.full(len(names), np.inf), np.full(len(names), -np.inf)
            np.fmin.at(lows, codes, positions)
            np.fmax.at(highs, codes, positions)
            for name, low, high in zip(names, lows, highs, strict=True):
                if name and low <= high:
                    before = extents.get(key := self._canonical(name), (low, high, name))
                    extents[key] = min(low, before[0]), max(high, before[1]), before[2]
        order = sorted(extents, key=_natural_order)
        self._numbers = {key: number for number, key in enumerate(order)}
        self.labels = [
            extents[key][2].removeprefix("chr") if _natural_order(key)[0] == 5 else key for key in order
        ]
        self.lows = np.array([extents[key][0] for key in order])
        self.spans = np.array([extents[key][1] for key in order]) - self.lows
        self._gap = gap = max(self.spans.sum(), 1) * min(0.006, 0.15 / max(len(order), 1))
        self.starts = np.cumsum(self.spans + gap) - self.spans - gap / 2
        self.length = float((self.spans + gap).sum()) or 1.0

    def _positions(self, table: pa.Table) -> Floats:
        """NaN where a row has none, which files write as 0 or less."""
        positions = to_numpy(table[self._position], null=0)
        return np.where(positions > 0, positions, np.nan)

    def locate(self, table: pa.Table) -> Floats:
        """Each row's place on the axis, or NaN."""
        names, codes = _contigs(table)
        shifts = np.append(self.starts - self.lows, np.nan)
        offsets = shifts[[self._numbers.get(self._canonical(name), -1) for name in names]]
        return offsets[codes] + self._positions(table)

    def contigs_at(self, places: Floats) -> Ints:
        return np.searchsorted(self.starts - self._gap / 2, places) - 1


def _dot_size(count: int) -> float:
    return 3.5 if count < 5000 else 2.5


def _contig_axis(axes: Axes, genome: GenomeAxis) -> None:
    axes.set_xlim(0, genome.length)
    names = [label[:_LONGEST_LABEL] for label in genome.labels]
    if len(names) == 1 and genome.spans[0]:
        first, last = genome.lows[0], genome.lows[0] + genome.spans[0]
        ticks = [
            tick for tick in MaxNLocator(8, integer=True).tick_values(first, last) if first <= tick <= last
        ]
        axes.set_xticks(np.array(ticks) - first + genome.starts[0], [f"{tick / 1e6:.10g}" for tick in ticks])
        axes.set_xlabel(f"Position on chromosome {names[0]} (Mb)")
        return
    shown, reach = {}, -np.inf
    for name, start, span in zip(names, genome.starts, genome.spans, strict=True):
        centre = start + span / 2
        half = (len(name) + 0.5) * _CHARACTER_SHARE * genome.length / 2
        # Skip a label that would touch the last, or a long one that would cover many small contigs.
        if centre - half > reach and (len(name) <= 2 or len(names) < _FEW_CONTIGS or span > half):
            shown[centre], reach = name, centre + half
    axes.set_xticks(list(shown), shown.values(), fontsize=8)
    axes.tick_params(axis="x", length=0)
    axes.set_xlabel("Chromosome")


def manhattan_points(digest: Digest, genome: GenomeAxis, tables: Iterable[pa.Table]) -> Floats:
    """The (2, points) places and -log10 p of these rows, thinned."""
    points = Points()
    for table in filter(len, tables):
        x, y = genome.locate(table), heights(table, digest.family.column)
        points.add(x, y, x / genome.length, p_share(y))
    return points.coordinates()


def manhattan(digest: Digest) -> Iterator[Drawing]:
    """The plot, unless no row has a position."""
    family, focus = digest.family, digest.focus
    located = ["chromosome", family.position]
    genome = GenomeAxis(digest.shown_rows(focus, *located), family.position, digest.results.run.genome)
    coloured = dict(list(digest.unconfirmed.query("shown").groupby("approach", sort=False)))
    others = list(coloured)
    coloured[focus] = digest.hits_under(focus).query("shown")

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        x, y = manhattan_points(digest, genome, digest.shown_rows(focus, *located))
        is_odd = genome.contigs_at(x) % 2
        for parity, grey in enumerate(_GREYS):
            axes.plot(x[is_odd == parity], y[is_odd == parity], "o", color=grey, ms=_dot_size(len(x)), mew=0)
        thresholds = np.unique(digest.thresholds[focus][digest.shown_bins[focus].any(axis=1)])
        for threshold in thresholds:
            axes.axhline(threshold, **GUIDE)
        highest = max(y.max(initial=0), thresholds.max(initial=0) * 1.1)
        for name, rows in coloured.items():
            x, y = manhattan_points(digest, genome, [pa.Table.from_pandas(rows)])
            axes.plot(x, y, **marks(name, 4.5))
            highest = max(highest, y.max(initial=0))
        p_axis(axes, "y", highest)
        _contig_axis(axes, genome)
        axes.set_ylabel(NEG_LOG_P if others else f"{focus}, {NEG_LOG_P}")
        if others:
            legend(figure, [focus, *others], digest.model.recommended)

    caption = f"Manhattan plot under {focus}, with its hits in colour. Dashed: {family.significance}."
    if others:
        caption += " The other marks are hits of other approaches that it does not confirm."
    if genome.labels:
        yield Drawing("manhattan", caption, 3.4, draw)


def pair_points(digest: Digest, adjusted: str, unadjusted: str) -> tuple[Floats, Floats]:
    """The (2, points) -log10 p of the two approaches, and each variant's r² with its ratio of betas."""
    p_values, ratios, (low, high) = Points(), Points(), _SHRINKAGE_RANGE
    columns = ["beta", "covariate_r2"] * (digest.family.unit == "variant")
    streams = (digest.shown_rows(name, *columns) for name in (adjusted, unadjusted))
    for one, other in zip(*streams, strict=True):
        x, y = (heights(table, digest.family.column) for table in (one, other))
        p_values.add(x, y, p_share(x), p_share(y))
        if columns:
            rows = x > -np.log10(_SHRINKAGE_P)  # A ratio says nothing where its denominator is mostly noise.
            r2 = to_numpy(one["covariate_r2"])[rows]
            ratio = to_numpy(other["beta"])[rows] / to_numpy(one["beta"])[rows]
            ratios.add(r2, ratio, np.sqrt(r2), (ratio - low) / (high - low))
    return p_values.coordinates(), ratios.coordinates()


def adjustment(digest: Digest) -> Iterator[Drawing]:
    """The figures of each outcome that was tested both with and without the covariates in stage 2."""
    pairs = {
        (one.name, other.name): pair_points(digest, one.name, other.name)
        for one, other in permutations([APPROACHES[name] for name in digest.approaches], 2)
        if one.outcome == other.outcome and one.adjusted
    }

    def compare(figure: Figure) -> None:
        grid = figure.subplots(1, len(pairs), squeeze=False)[0]
        for axes, ((adjusted, unadjusted), ((x, y), _)) in zip(grid, pairs.items(), strict=True):
            highest = np.append(x, y).max(initial=1)
            axes.plot(x, y, "o", color=APPROACH_COLOURS[unadjusted], ms=_dot_size(len(x)), mew=0, alpha=0.7)
            axes.plot([0, highest], [0, highest], color=INK, lw=0.8, ls="--")
            for which in "xy":
                p_axis(axes, which, highest)
            axes.set(xlabel=f"{adjusted}, {NEG_LOG_P}", ylabel=f"{unadjusted}, {NEG_LOG_P}")

    def shrink(figure: Figure) -> None:
        grid = figure.subplots(1, len(pairs), squeeze=False)[0]
        for axes, ((adjusted, unadjusted), (_, (r2, y))) in zip(grid, pairs.items(), strict=True):
            end = max(r2.max(initial=0) * 1.05, 1e-4)
            axes.plot(r2, y, "o", color=APPROACH_COLOURS[unadjusted], ms=_dot_size(len(y)), mew=0, alpha=0.7)
            axes.plot([0, end], [1, 1 - end], color=INK, lw=0.8, ls="--", label="1 \N{MINUS SIGN} r²")
            axes.ticklabel_format(useOffset=False, style="plain")
            axes.xaxis.set_major_locator(MaxNLocator(5))
            axes.set(title=f"{unadjusted} against {adjusted}", xlim=(0, end))
            axes.set(xlabel="r² of the variant with the covariates", ylabel="Unadjusted / adjusted beta")
            axes.legend(loc="upper right")

    caption = (
        "p-values without and with the covariates in stage 2."
        " Leaving them out loses evidence below the line, and adds what may be spurious above it."
    )
    if pairs:
        yield Drawing("adjustment", caption, 3.7, compare, 5 * len(pairs))
    caption = (
        f"Shrinkage of beta, for variants with an adjusted p < {_SHRINKAGE_P} and a ratio from"
        f" {_SHRINKAGE_RANGE[0]} to {_SHRINKAGE_RANGE[1]}. For independent samples and raw residuals, it is"
        " exactly 1 \N{MINUS SIGN} r² (Demissie and Cupples, 2011). Ranking scatters it, by correlating"
        " the residuals with the covariates again."
    )
    if pairs and digest.family.unit == "variant":
        yield Drawing("shrinkage", caption, 3.3, shrink, 5 * len(pairs))
