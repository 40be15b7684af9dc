"""Figures of single results: the Manhattan plot, and what leaving the covariates out of stage 2 does."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gwas2stage.commands.report.digest import SHRINKAGE_P, SHRINKAGE_RANGE, Digest, Scatters
from gwas2stage.commands.report.figures import GUIDE, STRENGTH, Drawing, legend, marks, strength_axis
from gwas2stage.commands.report.points import Genome, Points, strength_share
from gwas2stage.plotting import APPROACH_COLOURS, INK

_FEW_CONTIGS = 30
_GREYS = ("#8794A1", "#C3CAD1")
_CHARACTER_SHARE, _LONGEST_LABEL = 0.0072, 14  # Of the Manhattan plot's width; and in characters.


def _dot_size(count: int) -> float:
    return 3.5 if count < 5000 else 2.5


def _contig_axis(axes: Axes, genome: Genome) -> None:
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


def manhattan(digest: Digest, scatters: Scatters) -> Drawing:
    hits, genome, focus = digest.hits, scatters.genome, digest.focus
    drawn = {
        name: hits.records["shown"] & hits.under(name) & (name == focus or ~hits.under(focus))
        for name in digest.approaches
    }
    others = [name for name, rows in drawn.items() if name != focus and rows.any()]

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        places, strengths = scatters.manhattan.coordinates()
        is_odd = genome.contigs_at(places) % 2
        for parity, grey in enumerate(_GREYS):
            rows = is_odd == parity
            axes.plot(places[rows], strengths[rows], "o", color=grey, ms=_dot_size(len(places)), mew=0)
        used = np.unique(hits.records["stratum"])
        thresholds = np.unique(hits.thresholds[digest.approaches.index(focus), used])
        for threshold in thresholds:
            axes.axhline(threshold, **GUIDE)
        highest = max(strengths.max(initial=0), thresholds.max() * 1.1)
        for name in [*others, focus]:
            rows = drawn[name]
            x, y, points = hits.records["place"][rows], hits.strengths(name)[rows], Points()
            points.add(x, y, x / genome.length, strength_share(y))
            axes.plot(*points.coordinates(), **marks(name, 4.5))
            highest = max(highest, y.max(initial=0))
        strength_axis(axes, "y", highest)
        _contig_axis(axes, genome)
        axes.set_ylabel(STRENGTH if others else f"{focus}, {STRENGTH}")
        if others:
            legend(figure, [focus, *others], digest.model.recommended)

    caption = f"Manhattan plot under {focus}, with its hits in colour. Dashed: {digest.family.significance}."
    if others:
        caption += (
            " The other marks are hits of other approaches that it does not confirm, at their own p-values."
        )
    return Drawing("manhattan", caption, 3.4, draw)


def comparison(scatters: Scatters) -> Drawing:
    count = len(scatters.comparisons)

    def draw(figure: Figure) -> None:
        grid = figure.subplots(1, count, squeeze=False)[0]
        for axes, ((adjusted, unadjusted), points) in zip(grid, scatters.comparisons.items(), strict=True):
            x, y = points.coordinates()
            highest = np.append(x, y).max(initial=1)
            axes.plot(x, y, "o", color=APPROACH_COLOURS[unadjusted], ms=_dot_size(len(x)), mew=0, alpha=0.7)
            axes.plot([0, highest], [0, highest], color=INK, lw=0.8, ls="--")
            for which in "xy":
                strength_axis(axes, which, highest)
            axes.set(xlabel=f"{adjusted}, {STRENGTH}", ylabel=f"{unadjusted}, {STRENGTH}")

    caption = (
        "p-values without and with the covariates in stage 2."
        " Leaving them out loses evidence below the line, and adds what may be spurious above it."
    )
    return Drawing("adjustment", caption, 3.7, draw, 5 * count)


def shrinkage(scatters: Scatters) -> Drawing:
    count = len(scatters.shrinkage)

    def draw(figure: Figure) -> None:
        grid = figure.subplots(1, count, squeeze=False)[0]
        for axes, ((adjusted, unadjusted), points) in zip(grid, scatters.shrinkage.items(), strict=True):
            r2, ratios = points.coordinates()
            end = max(r2.max(initial=0) * 1.05, 1e-4)
            axes.plot(
                r2, ratios, "o", color=APPROACH_COLOURS[unadjusted], ms=_dot_size(len(r2)), mew=0, alpha=0.7
            )
            axes.plot([0, end], [1, 1 - end], color=INK, lw=0.8, ls="--", label="1 \N{MINUS SIGN} r²")
            axes.ticklabel_format(useOffset=False, style="plain")
            axes.xaxis.set_major_locator(MaxNLocator(5))
            axes.set(title=f"{unadjusted} against {adjusted}", xlim=(0, end))
            axes.set(xlabel="r² of the variant with the covariates", ylabel="Unadjusted / adjusted beta")
            axes.legend(loc="upper right")

    caption = (
        f"Shrinkage of beta, for variants with an adjusted p < {SHRINKAGE_P} and a ratio from"
        f" {SHRINKAGE_RANGE[0]} to {SHRINKAGE_RANGE[1]}. For independent samples and raw residuals, it is"
        " exactly 1 \N{MINUS SIGN} r² (Demissie and Cupples, 2011). Ranking scatters it, by correlating"
        " the residuals with the covariates again."
    )
    return Drawing("shrinkage", caption, 3.3, draw, 5 * count)
