"""What `gwas2stage loci` found: the table of independent signals, and a regional plot of each locus."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gwas2stage.commands.report.drawing import GUIDE, HIGHEST, NEG_LOG_P, Drawing, Gallery
from gwas2stage.commands.report.markup import (
    NOTHING,
    Html,
    cell,
    estimate,
    join,
    note,
    number,
    p_text,
    short,
    table,
    tag,
)
from gwas2stage.commands.report.sections.leads import Row, variant_cells
from gwas2stage.plotting import GUIDE_COLOUR, INK
from gwas2stage.progress import counted
from gwas2stage.results.tables.loci import Loci

_R2_EDGES = (0.2, 0.4, 0.6, 0.8)
_R2_COLOURS = (
    "#35508F",
    "#7DBFE6",
    "#4DAF7C",
    "#F2A93B",
    "#D5322B",
)  # In the order that LocusZoom made known.
_LEAD_COLOUR, _NO_R2_COLOUR = "#7B2D9B", "#A9B4BF"
_WIDTH, _PANEL_HEIGHT, _GENE_ROW_HEIGHT = 7.5, 1.55, 0.24  # In inches.
_MOST_GENE_ROWS, _GENE_CHARACTER_SHARE = 6, 0.0094
_OPEN_PLOTS = 3


def _name(signal: Any) -> str:
    """The nearest gene or, without one, the lead. A lead may lie inside several genes."""
    if not isinstance(signal.nearest_gene, str):
        return short(signal.id, 30)
    first, *others = signal.nearest_gene.split(",")
    return short(first, 24) + f" +{len(others)}" * bool(others)


def _gene_cell(signal: Row) -> Html:
    if not isinstance(genes := signal["nearest_gene"], str):
        return cell(NOTHING)
    distance = f"{signal['gene_distance'] / 1000:,.1f} kb" if signal["gene_distance"] else "inside"
    return cell(tag("i", genes.replace(",", ", ")), tag("small", distance), kind="wraps")


def _step_panel(axes: Axes, rows: pd.DataFrame, threshold: float) -> None:
    rows = rows.dropna(subset="neg_log_10_p_value").sort_values("r2", na_position="first")
    x, y = rows["base_pair_location"].to_numpy(), np.minimum(rows["neg_log_10_p_value"].to_numpy(), HIGHEST)
    shades = np.where(rows["r2"].isna(), -1, np.digitize(rows["r2"].fillna(0), _R2_EDGES))
    for shade, colour in ((-1, _NO_R2_COLOUR), *enumerate(_R2_COLOURS)):
        axes.plot(
            x[shades == shade], y[shades == shade], "o", color=colour, ms=3.2 if shade < 1 else 4.2, mew=0
        )
    credible, lead = (rows[name].to_numpy(bool) for name in ("in_credible_set", "is_lead"))
    axes.plot(x[credible], y[credible], "o", ms=5, mfc="none", mec=INK, mew=0.5)
    axes.plot(x[lead], y[lead], "D", color=_LEAD_COLOUR, ms=6, mec="white", mew=0.5)
    low, high = axes.get_xlim()
    for place, height, name in zip(x[lead], y[lead], rows["id"][lead], strict=True):
        side = (
            "left"
            if place - low < 0.1 * (high - low)
            else "right"
            if high - place < 0.1 * (high - low)
            else "center"
        )
        axes.annotate(short(name, 30), (place, height), (0, 5), textcoords="offset points", ha=side, size=8)
    axes.axhline(threshold, **GUIDE)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    axes.set(ylim=(0, y.max(initial=threshold) * 1.2), ylabel=NEG_LOG_P)


def _gene_rows(
    genes: pd.DataFrame, low: float, high: float, first: set[str]
) -> list[list[tuple[Any, float]]]:
    """The genes in rows where neither they nor their names touch, each with the centre of its name."""
    rows: list[list[tuple[Any, float]]] = []
    taken: list[list[tuple[float, float]]] = []
    for gene in sorted(genes.itertuples(), key=lambda gene: (gene.gene not in first, gene.start - gene.end)):
        start, end = max(gene.start, low), min(gene.end, high)
        half = (len(short(gene.gene, 18)) + 3) * _GENE_CHARACTER_SHARE * (high - low) / 2
        centre = float(np.clip((start + end) / 2, low + half, high - half))
        left, right = min(start, centre - half), max(end, centre + half)
        free = (row for row, spans in enumerate(taken) if all(right < a or left > b for a, b in spans))
        if (row := next(free, len(rows))) == len(rows) < _MOST_GENE_ROWS:
            rows.append([])
            taken.append([])
        if row < _MOST_GENE_ROWS:
            rows[row].append((gene, centre))
            taken[row].append((left, right))
    return rows


def _gene_track(axes: Axes, rows: list[list[tuple[Any, float]]], nearest: set[str]) -> None:
    for depth, row in enumerate(rows):
        for gene, centre in row:
            colour, name = _LEAD_COLOUR if gene.gene in nearest else "#44505C", short(gene.gene, 18)
            axes.plot(
                [gene.start, gene.end], [depth + 0.75] * 2, color=colour, lw=2.5, solid_capstyle="projecting"
            )
            name = {"+": f"{name}→", "-": f"←{name}"}.get(gene.strand, name)
            axes.text(
                centre, depth + 0.6, name, ha="center", va="baseline", size=7, style="italic", color=colour
            )
    axes.set(ylim=(len(rows) + 0.05, 0), yticks=[])
    axes.spines["left"].set_visible(False)


class TraitLoci:
    """These are one trait's loci, less the variants that have fewer than `mac` minor alleles."""

    def __init__(self, loci: Loci, trait: str, mac: float, embedded: int, drawn: int) -> None:
        """The strongest `drawn` loci get a plot, and the page itself holds the first `embedded` of those."""
        self._embedded, self._drawn = embedded, drawn
        self._loci, self._trait, self._mac = loci, trait, mac
        signals, genes = loci.signals.to_pandas(), loci.genes.to_pandas()
        self._all = signals[signals["trait"] == trait]
        self._genes = genes[genes["trait"] == trait]
        self.signals = self._all[self._all["minor_allele_count"] >= mac]
        # Each locus's strongest signal, from the strongest locus.
        self.leads = self.signals.sort_values(
            "neg_log_10_p_value", ascending=False, kind="stable"
        ).drop_duplicates("locus")

    def labels(self) -> pd.DataFrame:
        return self.leads.assign(label=[_name(signal) for signal in self.leads.itertuples()])

    def sentence(self) -> str:
        loci, signals = self._all["locus"].nunique(), counted(len(self._all), "independent signal")
        return f"The hits form {counted(loci, 'locus', 'loci')} with {signals}."

    def table(self) -> Html:
        with_genes = bool(self.signals["nearest_gene"].notna().any())
        rows = [
            [
                f"{row['locus']}.{row['signal']}",
                *variant_cells(row),
                *[_gene_cell(row)] * with_genes,
                estimate(row["beta"], row["standard_error"]),
                p_text(row["neg_log_10_p_value"]),
                estimate(row["conditional_beta"], row["conditional_standard_error"]),
                p_text(row["conditional_neg_log_10_p_value"]),
                f"{row['credible_set_size']:,}",
                number(row["posterior"], ".2f"),
            ]
            for row in self.signals.to_dict("records")
        ]
        header = ["Signal", "Variant", "Effect / other", "EAF", "MAC", *["Nearest gene"] * with_genes]
        groups = [("", len(header)), ("Alone", 2), ("Joint", 2), ("95% credible set", 2)]
        explanation = (
            f"Under {self._all['approach'].iloc[0]}. Signal 4.2 is locus 4's second. Joint statistics are"
            " from one regression on all the locus's signals. Posterior is the lead's probability of being"
            " the causal variant. loci.tsv lists the credible sets."
        )
        header += [*["Beta (SE)", "p"] * 2, "Size", "Posterior"]
        return join(table(header, rows, 3, groups), note(explanation))

    def plot(self, lead: Any) -> Drawing:
        variants = self._loci.variants(self._trait, lead.locus).to_pandas()
        variants = variants[variants["minor_allele_count"] >= self._mac]
        signals = self._all[self._all["locus"] == lead.locus]
        names = [
            short(row.id, 24) if row.minor_allele_count >= self._mac else "a rare variant"
            for row in signals.itertuples()
        ]
        nearest = set(",".join(signals["nearest_gene"].dropna()).split(","))
        margin = max(0.01 * (lead.locus_end - lead.locus_start), 500)
        low, high = max(lead.locus_start - margin, 0), lead.locus_end + margin
        genes = self._genes[
            (self._genes["locus"] == lead.locus)
            & (self._genes["end"] >= low)
            & (self._genes["start"] <= high)
        ]
        gene_rows = _gene_rows(genes, low, high, nearest)
        heights = (
            [_PANEL_HEIGHT] * len(names)
            + [0.65 * _PANEL_HEIGHT]
            + [_GENE_ROW_HEIGHT * len(gene_rows)] * bool(gene_rows)
        )

        def draw(figure: Figure) -> None:
            grid = figure.subplots(len(heights), sharex=True, height_ratios=heights)
            grid[-1].set(
                xlim=(low, high),
                xlabel=f"Position on chromosome {short(lead.chromosome.removeprefix('chr'), 20)} (Mb)",
            )
            grid[-1].xaxis.set_major_formatter(FuncFormatter(lambda tick, _: f"{tick / 1e6:.10g}"))
            for step, axes in enumerate(grid[: len(names) + 1]):
                _step_panel(
                    axes, variants[variants["step"] == step], -np.log10(self._loci.settings["hit_threshold"])
                )
                given = ", ".join(names[:step]) if step < 4 else f"signals 1 to {step}"
                title = f"Conditional on {given}" if step else "Each variant alone"
                axes.set_title(title, loc="left", size=8, color=GUIDE_COLOUR, pad=3)
            if gene_rows:
                _gene_track(grid[-1], gene_rows, nearest)
            labels = ["r² < 0.2", *(f"≥ {edge}" for edge in _R2_EDGES)]
            keys = [
                Line2D([], [], color=colour, marker="o", label=label)
                for colour, label in zip(_R2_COLOURS, labels, strict=True)
            ]
            keys.append(Line2D([], [], color=_LEAD_COLOUR, marker="D", label="Lead"))
            keys.append(Line2D([], [], marker="o", mfc="none", mec=INK, mew=0.6, label="95% credible set"))
            for key in keys:
                key.set(linestyle="", markersize=5)
            figure.legend(
                handles=keys,
                loc="outside lower center",
                ncols=7,
                handletextpad=0,
                columnspacing=1,
                fontsize=8,
            )

        caption = "Colour is LD with each panel's lead. The last panel shows what the signals leave."
        if crowded := len(genes) - sum(map(len, gene_rows)):
            caption += f" There is no room for {counted(crowded, 'more gene')}."
        return Drawing(f"locus-{lead.locus:03}", caption, sum(heights) + 0.3 * len(names) + 1.3, draw, _WIDTH)

    def plots(self, gallery: Gallery) -> Iterator[Html]:
        """The strongest loci go in the page, and the next only in figures/, so that the page stays small."""
        links: list[object] = []
        embedded, drawn = self._embedded, self._drawn
        for rank, lead in enumerate(self.leads[:drawn].itertuples()):
            title = f"Locus {lead.locus}: {_name(lead)}"
            own, drawing = gallery.titled(title), self.plot(lead)
            if rank < embedded:
                p_value = tag("span", f"p = {p_text(lead.neg_log_10_p_value)}", class_="whole")
                summary = tag("summary", f"{title}, {lead.chromosome}:{lead.base_pair_location}, ", p_value)
                yield tag("details", summary, own.show(drawing), open=rank < _OPEN_PLOTS)
            else:
                links += [tag("a", f"{lead.locus}: {_name(lead)}", href=own.save(drawing)[0]), " · "]
        if links:
            yield note("The plots of the weaker loci are files beside this page: ", *links[:-1])
        if len(self.leads) > drawn:
            yield note(f"Only the {drawn:,} strongest loci are drawn. --regional-plots N draws more.")
