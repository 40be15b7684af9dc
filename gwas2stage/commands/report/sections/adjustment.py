"""What leaving the covariates out of stage 2 does to p-values and to beta."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gwas2stage.approaches import APPROACHES
from gwas2stage.arrays import Floats, to_numpy
from gwas2stage.commands.report.digest import Digest
from gwas2stage.commands.report.drawing import NEG_LOG_P, Drawing, Points, dot_size, heights, p_axis, p_share
from gwas2stage.plotting import APPROACH_COLOURS, INK

_SHRINKAGE_P, _SHRINKAGE_RANGE = 0.05, (-0.5, 2.5)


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
            axes.plot(x, y, "o", color=APPROACH_COLOURS[unadjusted], ms=dot_size(len(x)), mew=0, alpha=0.7)
            axes.plot([0, highest], [0, highest], color=INK, lw=0.8, ls="--")
            for which in "xy":
                p_axis(axes, which, highest)
            axes.set(xlabel=f"{adjusted}, {NEG_LOG_P}", ylabel=f"{unadjusted}, {NEG_LOG_P}")

    def shrink(figure: Figure) -> None:
        grid = figure.subplots(1, len(pairs), squeeze=False)[0]
        for axes, ((adjusted, unadjusted), (_, (r2, y))) in zip(grid, pairs.items(), strict=True):
            end = max(r2.max(initial=0) * 1.05, 1e-4)
            axes.plot(r2, y, "o", color=APPROACH_COLOURS[unadjusted], ms=dot_size(len(y)), mew=0, alpha=0.7)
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
