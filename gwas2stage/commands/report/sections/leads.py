"""The few rows that stand for a trait's hits, with the approaches side by side."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gwas2stage.arrays import to_numpy
from gwas2stage.commands.report.digest import Digest
from gwas2stage.commands.report.markup import (
    NOTHING,
    Html,
    cell,
    column_label,
    estimate,
    join,
    note,
    number,
    p_text,
    short,
    table,
    tag,
)
from gwas2stage.genome import UNPLACED

LOCUS_BP = 500_000
MOST_LEADS, MOST_DISPUTED_LEADS, _FEWEST_LEADS = 20, 10, 5
_STRONGEST_OF_GROUP = 50
_LONGEST_ALLELE = 8
Row = dict[str, Any]


def _strongest(digest: Digest) -> Iterator[pd.DataFrame]:
    family = digest.family
    for rows in digest.shown_rows(digest.focus, *family.identity):
        order = np.argsort(-to_numpy(rows[family.column]))[:_STRONGEST_OF_GROUP]
        yield digest.frame(rows.take(order)).dropna(subset=family.column)


def _beyond(digest: Digest, rows: pd.DataFrame, lead: Row) -> pd.DataFrame:
    """The rows that the lead does not stand for."""
    near, canonical = rows["key"] == lead["key"], digest.results.run.genome.canonical
    if lead.get("base_pair_location", 0) > 0 and (own := canonical(lead["chromosome"])) != UNPLACED:
        spellings = [name for name in rows["chromosome"].unique() if canonical(name) == own]
        distances = (rows["base_pair_location"] - lead["base_pair_location"]).abs()
        near |= rows["chromosome"].isin(spellings) & (distances <= LOCUS_BP)
    return rows[~near]


def choose_leads(digest: Digest, signals: pa.Table | None = None, strata: Sequence[Digest] = ()) -> list[Row]:
    """The focus's hits, then those of other approaches or of the `strata`, then the next strongest rows.

    The `signals` of `gwas2stage loci` stand for the focus's hits better than distance can.
    """
    column, leads = digest.family.column, list[Row]()

    def add(candidates: pd.DataFrame, count: int) -> None:
        rows = candidates.query("shown").sort_values(column, ascending=False, kind="stable")
        for lead in leads:
            rows = _beyond(digest, rows, lead)
        while count and len(rows):
            leads.append(rows.iloc[0].to_dict())
            rows, count = _beyond(digest, rows, leads[-1]), count - 1

    others = pd.concat([item.hits_under(digest.focus) for item in strata] or [digest.unconfirmed])
    if signals:
        leads += digest.frame(signals).nlargest(MOST_LEADS, column).to_dict("records")
    else:
        add(digest.hits_under(digest.focus), MOST_LEADS)
    add(others[~others["key"].isin(digest.hits_under(digest.focus)["key"])], MOST_DISPUTED_LEADS)
    # A trait without hits has leads too.
    if not signals and len(leads) < _FEWEST_LEADS and (strongest := list(_strongest(digest))):
        add(pd.concat(strongest), _FEWEST_LEADS - len(leads))
    return leads


def rows_at(digest: Digest, leads: list[Row], approach: str) -> dict[str, Row]:
    """By key, the rows that may be shown among those of an approach that lie at the leads."""
    column = digest.family.identity[0]
    found = digest.family.rows(digest.trait, approach, where=(column, [lead[column] for lead in leads]))
    return {row["key"]: row for rows in found for row in digest.frame(rows).query("shown").to_dict("records")}


def peaks(digest: Digest, leads: list[Row]) -> pd.DataFrame:
    """The leads that are hits of the focus, each with a `label` for the Manhattan plot."""
    hits = digest.hits_under(digest.focus)
    rows = hits[hits["key"].isin([lead["key"] for lead in leads])]
    named = rows.assign(label=rows["id" if digest.family.unit == "variant" else "set"])
    return named.sort_values(digest.family.column, ascending=False)


def variant_cells(row: Row) -> list[object]:
    return [
        join(row["id"], tag("small", f"{row['chromosome']}:{row['base_pair_location']}")),
        f"{short(row['effect_allele'], _LONGEST_ALLELE)} / {short(row['other_allele'], _LONGEST_ALLELE)}",
        number(row["effect_allele_frequency"]),
        f"{row['minor_allele_count']:,.0f}",
    ]


def _described(unit: str, row: Row) -> dict[str, object]:
    """The cells that say what a row is, by their titles."""
    if unit == "variant":
        titles = ["Variant", "Effect / other", "EAF", "MAC", "Explained by covariates"]
        return dict(zip(titles, [*variant_cells(row), number(row.get("covariate_r2"), ".1%")], strict=True))
    named: dict[str, object] = {unit.capitalize(): row["set"]}
    if unit == "gene":
        words = [f"MAF {row['best_max_maf']}", *[row["best_domain"]] * (row["best_domain"] != "NA")]
        named["Best mask"] = join(row["best_mask"], tag("small", ", ".join(words)))
    return named | {"Variants": f"{row['n_variants']:,}", "MAC": f"{row['minor_allele_count']:,.0f}"}


def _result_cell(digest: Digest, row: Row | None, approach: str) -> Html:
    if row is None:
        return cell(NOTHING)
    family, is_hit = digest.family, row["key"] in digest.hits_under(approach)["key"].array
    effect = estimate(row.get(f"{family.prefix}beta"), row.get(f"{family.prefix}standard_error"))
    return cell(p_text(row[family.column]), *[tag("small", effect)] * family.has_beta, kind="hit" * is_hit)


def leads_table(digest: Digest, leads: list[Row], by_distance: bool) -> Html:
    family, record = digest.family, digest.results.run
    found = {name: rows_at(digest, leads, name) for name in digest.approaches}
    header, rows = list[str](), []
    for lead in leads:
        own = {name: found[name].get(lead["key"]) for name in digest.approaches}
        described = _described(family.unit, own[digest.focus] or lead)
        header = list(described)
        rows.append([*described.values(), *(_result_cell(digest, row, name) for name, row in own.items())])
    groups = [("", len(header)), ("p-value" + ", above beta (SE)" * family.has_beta, len(digest.approaches))]
    explanation = (
        f"Shaded cells are hits. Up to {MOST_LEADS} hits of {digest.focus} come first, then up to"
        f" {MOST_DISPUTED_LEADS} that only other approaches find, and if those are few, the next strongest."
    )
    if not by_distance:
        explanation = (
            f"Shaded cells are hits. The {MOST_LEADS} strongest signals come first, and then up to"
            f" {MOST_DISPUTED_LEADS} hits that only other approaches find."
        )
    elif family.unit == "variant":
        explanation += (
            f" Each stands for the variants within {LOCUS_BP // 1000} kb: gwas2stage loci would use LD."
        )
    if family.unit == "variant":
        explanation += (
            " EAF is the effect allele's frequency, and MAC the minor allele count. The share of the"
            " genotype's variance that the covariates explain is covariate_r2 in the results."
        )
    if family.has_beta and len(digest.approaches) > 1:
        explanation += " The approaches differ in the unit of beta: see the null model."
    if record.max_p is not None and len(digest.approaches) > 1:
        explanation += " A dash is a row that --max-p did not keep."
    header_cells = [*header, *map(column_label, digest.approaches)]
    return join(table(header_cells, rows, 1 + (family.unit != "set"), groups), note(explanation))
