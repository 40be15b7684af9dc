"""The parts that only a gene-based run has: a QQ plot for each mask, and each significant gene's variants."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gwas2stage.commands.report.digest import ALL, Digest
from gwas2stage.commands.report.drawing import NEG_LOG_P, OTHER_MARKS, Drawing, panels
from gwas2stage.commands.report.families import TITLES
from gwas2stage.commands.report.markup import (
    NOTHING,
    Html,
    estimate,
    join,
    note,
    number,
    p_text,
    short,
    table,
    tag,
)
from gwas2stage.commands.report.sections.calibration import QQ_COLUMNS, lambda_cell, qq_caption, qq_panel
from gwas2stage.progress import counted
from gwas2stage.results.finished import shareable_gene_variants

_MOST_MASKS, _MOST_GENES, _MOST_VARIANTS, _OPEN_GENES = 24, 100, 30, 3


def _masks(tests: Sequence[Digest]) -> dict[str, str]:
    """Each mask that has tests, with its label among the digests' strata."""
    strata = tests[0].family.strata
    used = [mask for mask, index in strata.items() if any(item.counts[index] for item in tests)]
    return {mask: mask if len(used) > 1 else ALL for mask in used}


def mask_table(tests: Sequence[Digest]) -> Html:
    """`tests` has a digest of each test by mask, under the focus alone."""
    focus, rows = tests[0].focus, []
    for mask, label in _masks(tests).items():
        found = [item.calibrations.get(label, {}).get(focus) for item in tests]
        categories = ", ".join(tests[0].results.run.conventions["masks"][mask]) or "All"
        rows.append(
            [mask, categories, f"{max(item.tested for item in found if item):,}", *map(lambda_cell, found)]
        )
    header = ["Mask", "Annotations", "Tests", *(item.family.title for item in tests)]
    explanation = (
        f"Under {focus}, with each mask's frequency cut-offs and domains pooled. They share variants, so λ"
        " strays farther by chance than ▲ and ▼ allow for."
    )
    return join(table(header, rows, 2, [("", 3), ("Genomic inflation, λ", len(tests))]), note(explanation))


def mask_qq(tests: Sequence[Digest]) -> Drawing:
    masks = dict(list(_masks(tests).items())[:_MOST_MASKS])
    columns = min(len(masks), QQ_COLUMNS)
    styles: list[dict[str, Any]] = [style | {"ms": 3.2} for style in OTHER_MARKS]

    def draw(figure: Figure) -> None:
        for index, (axes, (mask, label)) in enumerate(
            zip(panels(figure, len(masks), columns), masks.items(), strict=True)
        ):
            curves = [
                (item, item.focus, style)
                for item, style in zip(tests, styles, strict=False)
                if label in item.strata
            ]
            qq_panel(axes, short(mask, 20), label, curves)
            axes.set_ylabel("" if index % columns else f"Observed {NEG_LOG_P}")
        keys = [
            Line2D([], [], label=item.family.title, **style)
            for item, style in zip(tests, styles, strict=False)
        ]
        figure.legend(
            handles=keys,
            loc="outside lower center",
            ncols=6,
            handletextpad=0.1,
            columnspacing=1,
            markerscale=2,
        )

    caption = qq_caption(
        max(tests, key=lambda item: item.hidden), f"A QQ plot for each mask, under {tests[0].focus}."
    )
    return Drawing(
        "masks-qq", caption, 0.8 + 2.7 * math.ceil(len(masks) / columns), draw, min(10, 4 + 2 * columns)
    )


def _variants_table(rows: pd.DataFrame, mac: float) -> Iterator[Html]:
    shown = rows[rows["minor_allele_count"] >= mac].sort_values("neg_log_10_p_value", ascending=False)
    lines = [
        [
            join(row.id, tag("small", f"{row.chromosome}:{row.base_pair_location}")),
            f"{short(row.effect_allele, 8)} / {short(row.other_allele, 8)}",
            NOTHING if row.annotation == "NA" else row.annotation,
            f"{row.minor_allele_count:,.0f}",
            number(row.minor_allele_frequency, ".2g"),
            estimate(row.beta, row.standard_error),
            p_text(row.neg_log_10_p_value),
            p_text(row.neg_log_10_p_value_without),
        ]
        for row in shown[:_MOST_VARIANTS].itertuples()
    ]
    if lines:
        yield table(
            ["Variant", "Minor / other", "Annotation", "MAC", "MAF", "Beta (SE)", "p", "Gene's p without it"],
            lines,
            3,
        )
    if len(shown) > len(lines):
        yield note(f"gene_variants.tsv has the {counted(len(shown) - len(lines), 'weaker variant')}.")
    if len(rare := rows[rows["minor_allele_count"] < mac]):
        count, alleles = counted(len(rare), "variant"), rare["minor_allele_count"].sum()
        yield note(f"Not shown: {count} with fewer than {mac:g} minor alleles each ({alleles:,.0f} in all).")


def gene_variants(digest: Digest) -> Iterator[Html]:
    genes = digest.hits_under(digest.focus).query("shown").sort_values(digest.family.column, ascending=False)
    variants = shareable_gene_variants(digest.results, digest.mac)
    variants = variants[(variants["trait"] == digest.trait) & (variants["approach"] == digest.focus)]
    for rank, gene in enumerate(genes[:_MOST_GENES].itertuples()):
        test = TITLES.get(gene.best_test, gene.best_test)
        title = f": p = {p_text(gene.neg_log_10_p_value)}, strongest by {test} in mask {gene.best_mask}"
        rows = _variants_table(variants[variants["set"] == gene.set], digest.mac)
        yield tag("details", tag("summary", tag("i", gene.set), title), *rows, open=rank < _OPEN_GENES)
    if len(genes) > _MOST_GENES:
        yield note(f"These are the {_MOST_GENES} strongest genes. gene_variants.tsv has them all.")
