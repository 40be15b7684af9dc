"""The tables of results: the overview, calibration and the leads."""

from collections.abc import Sequence
from typing import Any

from gwas2stage.approaches import APPROACHES
from gwas2stage.commands.report.calibration import Calibration
from gwas2stage.commands.report.digest import Digest
from gwas2stage.commands.report.families import Variants
from gwas2stage.commands.report.leads import LOCUS_BP, MOST_DISPUTED_LEADS, MOST_LEADS, Lead
from gwas2stage.commands.report.markup import (
    NOTHING,
    Html,
    approach_label,
    cell,
    join,
    note,
    number,
    p_text,
    table,
    tag,
)
from gwas2stage.record import (
    TraitRecord,
)
from gwas2stage.results.tables.variants import FEW_MINOR_ALLELES

_VERDICTS = {1: "high", 0: "", -1: "low"}
_LONGEST_ALLELE = 8
_KEY = "▲ and ▼ mark what is both beyond chance and large: 5% from 1 for λ, a factor of 1.5 for the tail."


def _lambda_cell(item: Calibration | None) -> Html:
    return cell(number(item.lambda_gc, ".3f"), kind=_VERDICTS[item.lambda_verdict]) if item else cell(NOTHING)


def _tail_cell(item: Calibration) -> Html:
    if not item.tested:
        return cell(NOTHING)
    expected = f"{item.expected:,.0f}" if item.expected >= 10 else f"{item.expected:.2g}"
    counts = tag("small", f"{item.in_tail:,} / {expected}")
    return cell(f"{item.tail_ratio:,.2f}", counts, kind=_VERDICTS[item.tail_verdict])


def _column_label(name: str) -> Html:
    return tag("span", approach_label(name), class_="stacked")


class Overview:
    """A row for each trait and test."""

    def __init__(self, models: Sequence[TraitRecord], several_tests: bool) -> None:
        self._approaches = [name for name in APPROACHES if any(name in model.approaches for model in models)]
        self._several_tests = several_tests
        self._rows: list[list[object]] = []

    def add(self, digest: Digest, anchor: str) -> None:
        model, hits = digest.model, digest.hits
        advice = model.recommended or "None: see below"
        if model.recommended not in (None, *model.approaches):
            advice += " (not run)"
        self._rows.append(
            [
                join(
                    tag("a", digest.trait, href=f"#{anchor}"), f", {digest.family.test}" * self._several_tests
                ),
                tag("span", advice, class_="approach"),
                f"{model.n:,}",
                number(model.residuals.raw.skewness, ".2f"),
                f"{model.residuals.largest_tie_share:.1%}",
                *(_lambda_cell(digest.overall.get(name)) for name in self._approaches),
                f"{hits.count(digest.focus):,}" if digest.focus == model.recommended else NOTHING,
                f"{hits.under_any - hits.under_all:,}",
            ]
        )

    def html(self) -> Html:
        header = ["Trait", "Recommended", "Samples", "Skew", "Tied", *map(_column_label, self._approaches)]
        groups = [("", 5), ("Genomic inflation, λ", len(self._approaches)), ("Hits", 2)]
        return join(
            table([*header, "Recom\N{SOFT HYPHEN}mended", "Only some"], self._rows, 2, groups),
            note(
                "Skew is that of the residuals, and Tied is the share of samples with the commonest value."
                " Hits are those of the recommended approach, and those found by only some approaches."
                " ▲ and ▼ mark a λ that is both beyond chance and 5% from 1."
            ),
        )


def calibration_table(digest: Digest) -> Html:
    strata, hits = digest.calibrations, digest.hits
    rows = [
        [
            tag("b", approach_label(name)) if name == digest.model.recommended else approach_label(name),
            *(_lambda_cell(row[name]) for row in strata.values()),
            *(_tail_cell(row[name]) for row in strata.values()),
            f"{hits.count(name):,}",
            f"{hits.count_sparse(name):,}",
        ]
        for name in digest.approaches
    ]
    tail = f"Observed / expected at p < {digest.tail_p:g}"
    groups = [("", 1), ("Genomic inflation, λ", len(strata)), (tail, len(strata)), ("Hits", 2)]
    header = ["Approach", *strata, *strata, "All", f"MAC < {FEW_MINOR_ALLELES}"]
    return join(table(header, rows, 1, groups), note(f"{digest.family.test} tests. {_KEY}"))


def _allele(text: str) -> str:
    return text if len(text) <= _LONGEST_ALLELE else text[: _LONGEST_ALLELE - 1] + "…"


def _variant_cells(row: dict[str, Any]) -> list[object]:
    alleles = f"{_allele(row['effect_allele'])} / {_allele(row['other_allele'])}"
    place = tag("small", f"{row['chromosome']}:{row['base_pair_location']}")
    return [
        join(row["id"], place),
        alleles,
        number(row["effect_allele_frequency"]),
        f"{row['minor_allele_count']:,.0f}",
        number(row["covariate_r2"], ".3f"),
    ]


def _set_cells(row: dict[str, Any]) -> list[object]:
    return [row["set"], f"{row['n_variants']:,}", f"{row['minor_allele_count']:,.0f}"]


def _result_cell(digest: Digest, lead: Lead, approach: str) -> Html:
    row, family = lead.rows[approach], digest.family
    beta = [tag("small", number(row[family.beta]))] if family.beta else []
    return cell(p_text(row[family.strength]), *beta, kind="hit" * (approach in lead.hit_under))


def leads_table(digest: Digest) -> Html:
    family = digest.family
    is_scan = isinstance(family, Variants)
    header = ["Variant", "Effect / other", "EAF", "MAC", "r²"] if is_scan else ["Set", "Variants", "MAC"]
    describe = _variant_cells if is_scan else _set_cells
    rows = [
        [
            *describe(lead.rows[digest.focus]),
            *(_result_cell(digest, lead, name) for name in digest.approaches),
        ]
        for lead in digest.leads
    ]
    groups = [("", len(header)), ("p-value" + ", above beta" * bool(family.beta), len(digest.approaches))]
    explanation = (
        f"Shaded cells are hits. Up to {MOST_LEADS} hits of {digest.focus} come first, then up to"
        f" {MOST_DISPUTED_LEADS} that only other approaches find, and if those are few, the next strongest."
    )
    if is_scan:
        explanation += (
            f" Each stands for the variants within {LOCUS_BP // 1000} kb of it. EAF is the effect allele's"
            " frequency, MAC the minor allele count, and r² that with the covariates."
        )
    if family.beta:
        explanation += " The approaches differ in the unit of beta: see the null model."
    header_cells = [*header, *map(_column_label, digest.approaches)]
    return join(table(header_cells, rows, 1 + is_scan, groups), note(explanation))
