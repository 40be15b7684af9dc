"""The few rows that stand for a trait's hits, with the approaches side by side."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gwas2stage.arrays import to_numpy
from gwas2stage.commands.report.digest import Digest
from gwas2stage.commands.report.markup import Html, cell, column_label, join, note, number, p_text, table, tag
from gwas2stage.genome import UNPLACED
from gwas2stage.results.finished import stream

LOCUS_BP = 500_000
MOST_LEADS, MOST_DISPUTED_LEADS, _FEWEST_LEADS = 20, 10, 5
_STRONGEST_OF_GROUP = 50
_LONGEST_ALLELE = 8
Row = dict[str, Any]


def _candidates(digest: Digest, leads: list[Row]) -> Iterator[tuple[pd.DataFrame, int]]:
    """The rows from which more leads are taken, and how many."""
    yield digest.hits_under(digest.focus), MOST_LEADS
    yield digest.unconfirmed, MOST_DISPUTED_LEADS
    if len(leads) < _FEWEST_LEADS:  # So that a trait without hits has leads too.
        family, strongest = digest.family, []
        for rows in digest.shown_rows(digest.focus, *family.identity):
            order = np.argsort(-to_numpy(rows[family.column]))[:_STRONGEST_OF_GROUP]
            strongest.append(digest.frame(rows.take(order)).dropna(subset=family.column))
        yield pd.concat(strongest), _FEWEST_LEADS - len(leads)


def _beyond(digest: Digest, rows: pd.DataFrame, lead: Row) -> pd.DataFrame:
    """The rows that the lead does not stand for."""
    near, canonical = rows["key"] == lead["key"], digest.results.run.genome.canonical
    if lead.get("base_pair_location", 0) > 0 and (own := canonical(lead["chromosome"])) != UNPLACED:
        spellings = [name for name in rows["chromosome"].unique() if canonical(name) == own]
        distances = (rows["base_pair_location"] - lead["base_pair_location"]).abs()
        near |= rows["chromosome"].isin(spellings) & (distances <= LOCUS_BP)
    return rows[~near]


def choose_leads(digest: Digest) -> list[Row]:
    """The focus's hits, then those of the other approaches alone, then the focus's next strongest rows."""
    leads: list[Row] = []
    for candidates, count in _candidates(digest, leads):
        rows = candidates.query("shown").sort_values(digest.family.column, ascending=False, kind="stable")
        for lead in leads:
            rows = _beyond(digest, rows, lead)
        while count and len(rows):
            leads.append(rows.iloc[0].to_dict())
            rows, count = _beyond(digest, rows, leads[-1]), count - 1
    return leads


def rows_at(digest: Digest, leads: list[Row], trait: str, approach: str) -> dict[str, Row]:
    """By key, the rows that may be shown among those of a trait and approach that lie at the leads."""
    column = digest.family.identity[0]
    found = stream(digest.results, trait, approach, where=(column, [lead[column] for lead in leads]))
    return {row["key"]: row for rows in found for row in digest.frame(rows).query("shown").to_dict("records")}


def _allele(text: str) -> str:
    return text if len(text) <= _LONGEST_ALLELE else text[: _LONGEST_ALLELE - 1] + "…"


def _variant_cells(row: Row) -> list[object]:
    alleles = f"{_allele(row['effect_allele'])} / {_allele(row['other_allele'])}"
    place = tag("small", f"{row['chromosome']}:{row['base_pair_location']}")
    return [
        join(row["id"], place),
        alleles,
        number(row["effect_allele_frequency"]),
        f"{row['minor_allele_count']:,.0f}",
        number(row["covariate_r2"], ".3f"),
    ]


def _set_cells(row: Row) -> list[object]:
    return [row["set"], f"{row['n_variants']:,}", f"{row['minor_allele_count']:,.0f}"]


def _result_cell(digest: Digest, row: Row, approach: str) -> Html:
    family, is_hit = digest.family, row["key"] in digest.hits_under(approach)["key"].array
    beta = [tag("small", number(row[f"{family.prefix}beta"]))] if family.has_beta else []
    return cell(p_text(row[family.column]), *beta, kind="hit" * is_hit)


def leads_table(digest: Digest) -> Html:
    family, leads = digest.family, choose_leads(digest)
    found = {name: rows_at(digest, leads, digest.trait, name) for name in digest.approaches}
    is_scan = family.unit == "variant"
    header = ["Variant", "Effect / other", "EAF", "MAC", "r²"] if is_scan else ["Set", "Variants", "MAC"]
    describe = _variant_cells if is_scan else _set_cells
    rows = [
        [
            *describe(found[digest.focus][lead["key"]]),
            *(_result_cell(digest, found[name][lead["key"]], name) for name in digest.approaches),
        ]
        for lead in leads
    ]
    groups = [("", len(header)), ("p-value" + ", above beta" * family.has_beta, len(digest.approaches))]
    explanation = (
        f"Shaded cells are hits. Up to {MOST_LEADS} hits of {digest.focus} come first, then up to"
        f" {MOST_DISPUTED_LEADS} that only other approaches find, and if those are few, the next strongest."
    )
    if is_scan:
        explanation += (
            f" Each stands for the variants within {LOCUS_BP // 1000} kb of it. EAF is the effect allele's"
            " frequency, MAC the minor allele count, and r² that with the covariates."
        )
    if family.has_beta:
        explanation += " The approaches differ in the unit of beta: see the null model."
    header_cells = [*header, *map(column_label, digest.approaches)]
    return join(table(header_cells, rows, 1 + is_scan, groups), note(explanation))
