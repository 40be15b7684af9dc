"""Whether each approach can be trusted: the table of lambda_gc and tails, their figure, and QQ plots."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from scipy.special import betaincinv

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.commands.report.digest import ALL, Calibration, Digest
from gwas2stage.commands.report.drawing import (
    BAND_COLOUR,
    GUIDE,
    NEG_LOG_P,
    WIDTH,
    Drawing,
    legend,
    marks,
    p_axis,
    panels,
)
from gwas2stage.commands.report.markup import (
    NOTHING,
    Html,
    approach_label,
    cell,
    join,
    note,
    number,
    table,
    tag,
)
from gwas2stage.plotting import GUIDE_COLOUR
from gwas2stage.results.tables.variants import FEW_MINOR_ALLELES
from gwas2stage.stats.inflation import BINS, bin_centres

QQ_COLUMNS, _QQ_POINTS, _FEW_TESTS = 4, 600, 100
_WIDEST_LINEAR = 4.0  # Of the ratios on an axis.
_VERDICTS = {1: "high", 0: "", -1: "low"}
_KEY = "▲ and ▼ mark what is both beyond chance and large: 5% from 1 for λ, a factor of 1.5 for the tail."


def lambda_cell(item: Calibration | None) -> Html:
    return cell(number(item.lambda_gc, ".3f"), kind=_VERDICTS[item.lambda_verdict]) if item else cell(NOTHING)


def _tail_cell(item: Calibration) -> Html:
    if not item.tested:
        return cell(NOTHING)
    expected = f"{item.expected:,.0f}" if item.expected >= 10 else f"{item.expected:.2g}"
    counts = tag("small", f"{item.in_tail:,} / {expected}")
    return cell(f"{item.tail_ratio:,.2f}", counts, kind=_VERDICTS[item.tail_verdict])


def calibration_table(digest: Digest) -> Html:
    strata = digest.calibrations
    rows = [
        [
            tag("b", approach_label(name)) if name == digest.model.recommended else approach_label(name),
            *(lambda_cell(row[name]) for row in strata.values()),
            *(_tail_cell(row[name]) for row in strata.values()),
            f"{len(digest.hits_under(name)):,}",
            f"{digest.sparse_hits(name):,}",
        ]
        for name in digest.approaches
    ]
    tail = f"Observed / expected at p < {digest.tail_p:g}"
    groups = [("", 1), ("Genomic inflation, λ", len(strata)), (tail, len(strata)), ("Hits", 2)]
    header = ["Approach", *strata, *strata, "All", f"MAC < {FEW_MINOR_ALLELES}"]
    return join(table(header, rows, 1, groups), note(f"{digest.family.title} tests. {_KEY}"))


def _sizeable_strata(digest: Digest) -> dict[str, dict[str, Calibration]]:
    """The noise of a handful of tests would set the scale for all the rest."""
    least = min(_FEW_TESTS, digest.tested / _FEW_TESTS)
    return {
        label: row
        for label, row in digest.calibrations.items()
        if row[digest.focus].tested >= least or label == ALL
    }


def _ratio_panel(
    axes: Axes,
    digest: Digest,
    value: Callable[[Calibration], float | None],
    chance: Callable[[Calibration], tuple[float, float]],
) -> None:
    """A ratio that is 1 under the null, for each stratum and approach."""
    offsets = (np.arange(len(digest.approaches)) - (len(digest.approaches) - 1) / 2) * 0.13
    strata = _sizeable_strata(digest)
    values = np.array(
        [[value(item) if item.tested else None for item in row.values()] for row in strata.values()], float
    )
    largest = [max(row.values(), key=lambda item: item.tested) for row in strata.values()]
    for place, (low, high) in enumerate(map(chance, largest)):
        axes.fill_between([place - 0.45, place + 0.45], low, high, color=BAND_COLOUR, lw=0)
    overall = np.clip(chance(largest[0]), 0.5, 2)
    shown = np.append(values[values > 0], [*overall, 0.97, 1.03])
    low, high = shown.min(), shown.max()
    if high > _WIDEST_LINEAR:
        low, high = low / 1.5, high * 1.3
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda tick, _: f"{tick:g}"))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        low = 0 if (values == 0).any() else low
        low, high = max(low - (high - low) * 0.1, 0), high + (high - low) * 0.1
    for name, offset, column in zip(digest.approaches, offsets, values.T, strict=True):
        # A zero lies on the floor of a logarithmic axis.
        x, y = np.arange(len(column)) + offset, np.maximum(column, low)
        axes.plot(x, y, clip_on=False, in_layout=False, **marks(name, 6.5))
    axes.axhline(1, **GUIDE)
    labels = [f"{label}\n{item.tested:,}" for label, item in zip(strata, largest, strict=True)]
    axes.set_xticks(range(len(labels)), labels, rotation=90 if len(labels) > 6 else 0)
    axes.tick_params(axis="x", length=0)
    axes.set(xlim=(-0.55, len(labels) - 0.45), ylim=(low, high))


def inflation(digest: Digest) -> Drawing:
    by = f" by {digest.family.strata_title}" * (len(digest.strata) > 1)

    def draw(figure: Figure) -> None:
        median, tail = figure.subplots(1, 2)
        _ratio_panel(median, digest, lambda item: item.lambda_gc, lambda item: item.lambda_range)
        _ratio_panel(tail, digest, lambda item: item.tail_ratio, lambda item: item.tail_range)
        median.set(title="At the median", ylabel="Genomic inflation, λ")
        tail.set(title=f"In the tail, p < {digest.tail_p:g}", ylabel="Observed / expected")
        legend(figure, digest.approaches, digest.model.recommended)

    caption = (
        f"Inflation{by}, with the numbers of {digest.family.unit}s."
        " Grey is what chance allows for independent tests, about three standard errors."
    )
    return Drawing("inflation", caption, 3.5, draw)


def _qq_ranks(tested: int) -> Ints:
    return np.unique(np.geomspace(1, tested, _QQ_POINTS).round().astype(np.int64)) if tested else np.arange(0)


def _quantiles(ranks: Ints, tested: int, share: float) -> Floats:
    """The -log10 of a quantile of these order statistics of uniform p-values."""
    return -np.log10(betaincinv(ranks, tested + 1 - ranks, share))


def qq_band(tested: int) -> Floats:
    """(3, points): the median -log10 p of independent null tests, and its pointwise 95% limits."""
    return np.array([_quantiles(_qq_ranks(tested), tested, share) for share in (0.5, 0.975, 0.025)])


def qq_points(item: Calibration, shown_bins: Bools) -> Floats:
    """(2, points): expected and observed -log10 p. Every test has its rank, but a hidden one has no point."""
    ranks = _qq_ranks(item.tested)
    bins = BINS - 1 - np.searchsorted(np.cumsum(item.histogram[::-1]), ranks)
    return np.array([_quantiles(ranks, item.tested, 0.5), bin_centres(bins)])[:, shown_bins[bins]]


def qq_panel(
    axes: Axes, title: str, stratum: str, curves: Sequence[tuple[Digest, str, dict[str, Any]]]
) -> None:
    """Each curve is a digest, one of its approaches, and keywords for `plot`."""
    tested = max(digest.calibrations[stratum][name].tested for digest, name, _ in curves)
    expected, low, high = qq_band(tested)
    axes.fill_between(expected, low, high, color=BAND_COLOUR, lw=0)
    axes.plot([0, expected[0]], [0, expected[0]], color=GUIDE_COLOUR, lw=0.8)
    highest = high[0]
    for digest, name, style in curves:
        x, y = qq_points(digest.calibrations[stratum][name], digest.shown_bins(name, stratum))
        axes.plot(x, y, **style)
        highest = y.max(initial=highest)
    p_axis(axes, "y", highest)
    axes.set(title=f"{title} ({tested:,})", xlabel=f"Expected {NEG_LOG_P}", xlim=(0, expected[0] * 1.05))


def qq_caption(digest: Digest, opening: str) -> str:
    caption = f"{opening} Grey is the pointwise 95% band for independent tests with no association."
    if digest.results.run.max_p is not None:
        caption += " Every test counts, whether or not its row was kept."
    if digest.hidden:
        caption += f" Tests of fewer than {digest.mac:g} minor alleles keep their ranks, but have no points."
    return caption


def qq(digest: Digest) -> Drawing:
    count = len(digest.strata)
    columns = min(count, QQ_COLUMNS)
    curves = [(digest, name, marks(name, 3.4)) for name in sorted(digest.approaches, key=digest.focus.__eq__)]

    def draw(figure: Figure) -> None:
        for index, (axes, label) in enumerate(
            zip(panels(figure, count, columns), digest.strata, strict=True)
        ):
            qq_panel(axes, label, label, curves)
            axes.set_ylabel("" if index % columns else f"Observed {NEG_LOG_P}")
        legend(figure, digest.approaches, digest.model.recommended, 3 if count == 1 else 6)

    height = 0.8 + 2.7 * math.ceil(count / columns) + (count == 1)
    return Drawing("qq", qq_caption(digest, "QQ plots."), height, draw, 6 if count == 1 else WIDTH)
