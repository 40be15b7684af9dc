"""Figures that say whether an approach can be trusted: residuals, inflation and QQ plots."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from scipy.special import ndtr

from gwas2stage.commands.report.calibration import Calibration, qq_band
from gwas2stage.commands.report.digest import ALL, Digest
from gwas2stage.commands.report.figures import (
    BAND_COLOUR,
    GUIDE,
    STRENGTH,
    Drawing,
    legend,
    marks,
    panels,
    strength_axis,
)
from gwas2stage.plotting import GUIDE_COLOUR, INK
from gwas2stage.record import TraitRecord

_QQ_COLUMNS, _FEW_TESTS = 4, 100
_WIDEST_LINEAR = 4.0  # Of the ratios on an axis.


def residuals(model: TraitRecord) -> Drawing:
    limit = model.residuals.bin_limit

    def draw(figure: Figure) -> None:
        titles = {"raw": "Residuals", "ranked": "After rank-normalisation"}
        for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
            shape = getattr(model.residuals, key)
            edges = np.linspace(-limit, limit, len(shape.histogram) + 1)
            axes.stairs(shape.histogram, edges, fill=True, color="#A9B4BF")
            centres, half = np.linspace(-limit, limit, 200), limit / len(shape.histogram)
            axes.plot(centres, model.n * (ndtr(centres + half) - ndtr(centres - half)), color=INK, lw=1)
            moments = f"skewness {shape.skewness:z.2f}\nexcess kurtosis {shape.excess_kurtosis:z.2f}"
            axes.text(0.02, 0.97, moments, transform=axes.transAxes, va="top")
            axes.set(title=title, xlabel="Standard deviations from the mean", xlim=(-limit, limit))
        figure.axes[0].set_ylabel("Samples")

    caption = (
        "The trait's residuals on the covariates, with the normal curve."
        f" The outermost bars also hold everything beyond {limit:g} standard deviations."
    )
    return Drawing("residuals", caption, 2.8, draw)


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
        [[value(item) if item.tested else None for item in row.values()] for row in strata.values()],
        float,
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
        axes.plot(
            np.arange(len(column)) + offset,
            np.maximum(column, low),
            clip_on=False,
            in_layout=False,
            **marks(name, 6.5),
        )
    axes.axhline(1, **GUIDE)
    labels = [f"{label}\n{item.tested:,}" for label, item in zip(strata, largest, strict=True)]
    axes.set_xticks(range(len(labels)), labels, rotation=90 if len(labels) > 6 else 0)
    axes.tick_params(axis="x", length=0)
    axes.set(xlim=(-0.55, len(labels) - 0.45), ylim=(low, high))


def inflation(digest: Digest) -> Drawing:
    def draw(figure: Figure) -> None:
        median, tail = figure.subplots(1, 2)
        _ratio_panel(median, digest, lambda item: item.lambda_gc, lambda item: item.lambda_range)
        _ratio_panel(
            tail,
            digest,
            lambda item: item.tail_ratio,
            lambda item: (item.tail_range[0] / item.expected, item.tail_range[1] / item.expected),
        )
        median.set(title="At the median", ylabel="Genomic inflation, λ")
        tail.set(title=f"In the tail, p < {digest.tail_p:g}", ylabel="Observed / expected")
        legend(figure, digest.approaches, digest.model.recommended)

    caption = (
        f"Inflation by {digest.family.strata_title.lower()}, with the numbers of {digest.family.unit}s."
        " Grey is what chance allows for independent tests, about three standard errors."
    )
    return Drawing("inflation", caption, 3.5, draw)


def _qq_panel(axes: Axes, digest: Digest, label: str) -> None:
    row = digest.calibrations[label]
    tested = max(item.shown for item in row.values())
    expected, low, high = qq_band(tested)
    axes.fill_between(expected, low, high, color=BAND_COLOUR, lw=0)
    axes.plot([0, expected[0]], [0, expected[0]], color=GUIDE_COLOUR, lw=0.8)
    for name in sorted(row, key=lambda name: name == digest.focus):
        axes.plot(*row[name].qq, **marks(name, 3.4))
    strength_axis(axes, "y", max(high[0], *(item.qq[1].max(initial=0) for item in row.values())))
    axes.set(title=f"{label} ({tested:,})", xlabel=f"Expected {STRENGTH}", xlim=(0, expected[0] * 1.05))


def qq(digest: Digest) -> Drawing:
    labels = [label for label, row in digest.calibrations.items() if any(item.shown for item in row.values())]
    count = len(labels)
    columns = min(count, _QQ_COLUMNS)

    def draw(figure: Figure) -> None:
        for index, (axes, label) in enumerate(zip(panels(figure, count, columns), labels, strict=True)):
            _qq_panel(axes, digest, label)
            axes.set_ylabel("" if index % columns else f"Observed {STRENGTH}")
        legend(figure, digest.approaches, digest.model.recommended)

    caption = "QQ plots. Grey is the pointwise 95% band for independent tests with no association."
    if digest.hidden:
        caption += f" Only {digest.family.unit}s with at least {digest.mac:g} minor alleles are drawn."
    return Drawing("qq", caption, 0.8 + 2.7 * math.ceil(count / columns), draw)
