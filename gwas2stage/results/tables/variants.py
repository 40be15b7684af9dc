"""The table of `scan`: its columns, and how they are tallied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, cast

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Floats, Ints, to_numpy
from gwas2stage.record import RunRecord
from gwas2stage.results.schema import CIS, COUNT, NUMBER, TEXT, numbers, schema_of
from gwas2stage.results.tally import Scheme, Tally, recommended_column
from gwas2stage.stats.cis import q_values, trait_neg_log10_p
from gwas2stage.stats.inflation import Histograms, lambda_gc
from gwas2stage.stats.tails import neg_log10_p, p_value

FEW_MINOR_ALLELES = 20
FREQUENCY_BINS = ("rare", "low_frequency", "common")
SCHEMA = schema_of(
    {
        "trait": TEXT,
        "approach": TEXT,
        "chromosome": TEXT,
        "base_pair_location": COUNT,
        "id": TEXT,
        "effect_allele": TEXT,
        "other_allele": TEXT,
        "n": COUNT,
        "n_missing": COUNT,
        "effect_allele_frequency": NUMBER,
        "minor_allele_count": NUMBER,
        "info": NUMBER,
        "covariate_r2": NUMBER,
        "beta": NUMBER,
        "standard_error": NUMBER,
        "p_value": NUMBER,
        "neg_log_10_p_value": NUMBER,
        "score_z": NUMBER,
        "score_p_value": NUMBER,
        "status": TEXT,
    },
    never_null={"trait", "approach", "base_pair_location", "id", "effect_allele", "other_allele"}
    | {"n", "n_missing", "minor_allele_count", "status"},
)
# By test, the column of its -log10 p. A row is a hit, or passes --max-p, by any of these that it has.
DECIDING = {
    "wald": "neg_log_10_p_value",
    "interaction": "interaction_neg_log_10_p_value",
    "joint": "joint_neg_log_10_p_value",
}
_INTERACTION_COLUMNS: tuple[str, ...] = (
    "interaction_beta",
    "interaction_standard_error",
    "interaction_p_value",
)
_INTERACTION_COLUMNS += (DECIDING["interaction"], "joint_p_value", DECIDING["joint"])
# With --cis, each chunk also gives its lead row as a candidate, with these columns. They are null in a hit.
CIS_FIELDS = (
    pa.field("cis_tested", COUNT),
    pa.field("cis_unlinked", COUNT),  # The tests that the null draws leave out.
    pa.field("cis_null_maxima", pa.list_(NUMBER)),  # The largest -log10 p of each null draw.
)


def variant_schema(conventions: Mapping[str, Any]) -> pa.Schema:
    """Return the table's columns under a run's conventions. Those of an option come before `status`."""
    names = ["minor_group_count"] * ("genetic_model" in conventions or "interaction" in conventions)
    names += _INTERACTION_COLUMNS * ("interaction" in conventions)
    *columns, status = SCHEMA
    return pa.schema([*columns, *(pa.field(name, NUMBER) for name in names), status])


def strongest(tests: Mapping[str, Floats]) -> Floats:
    """Return each variant's largest -log10 p among the deciding tests, from those of each test by name."""
    return reduce(np.fmax, (tests[name] for name in DECIDING if name in tests))


def frequency_bins(frequency: Floats) -> Ints:
    """Indices into FREQUENCY_BINS: a minor allele frequency below 0.01, below 0.05, or more."""
    beyond = np.abs(frequency - 0.5)
    # Rounding must not take a frequency of 0.05 below itself.
    return np.add(beyond <= 0.49 + 1e-12, beyond <= 0.45 + 1e-12, dtype=np.int64)


@dataclass(frozen=True)
class _CisTally(Tally):
    lead: dict[str, Any]  # The cells of its row of cis.tsv that need no other trait.


def _cis_row(leads: pa.Table) -> dict[str, Any]:
    """Return a trait's lead variant and p-value, from the leads of the chunks of its window."""
    if not len(leads):
        return {"n_tested": 0}
    rows = leads.drop_columns("cis_null_maxima").to_pylist()
    lead = max(rows, key=lambda row: row[DECIDING["wald"]])
    tested, unlinked = (sum(row[name] for row in rows) for name in ("cis_tested", "cis_unlinked"))
    maxima = to_numpy(leads["cis_null_maxima"].combine_chunks().flatten()).reshape(len(rows), -1).max(axis=0)
    adjusted = trait_neg_log10_p(lead[DECIDING["wald"]], maxima, tested, unlinked)
    return lead | {"n_tested": tested, "trait_neg_log_10_p_value": adjusted}


class VariantScheme(Scheme):
    """The strata are FREQUENCY_BINS. The extra cells count each test's n_hits and n_hits_low_mac."""

    strata = len(FREQUENCY_BINS)

    def __init__(self, record: RunRecord) -> None:
        super().__init__(record)
        self.schema, self._cis = variant_schema(record.conventions), record.cis_window is not None
        self.tests = ("wald", "score", *(("interaction", "joint") if record.interaction else ()))
        self.extra_cells, self._hit_limit = 2 * len(self.tests), -np.log10(record.hit_threshold)
        self._candidate_schema = pa.schema([*self.schema, *CIS_FIELDS * self._cis])
        self._no_hits = pa.Table.from_batches([], self.schema)

    @property
    def candidate_schema(self) -> pa.Schema:
        return self._candidate_schema

    @property
    def files(self) -> list[str]:
        return super().files + [CIS] * self._cis

    def console_labels(self, row: dict[str, Any]) -> dict[str, str] | None:
        if row["test"] == "score" or (row["test"] != "wald" and not row["n_tested"]):
            return None
        return {"test": row["test"]} if self.record.interaction else {}

    def _deciding(self, table: pa.Table) -> dict[str, Floats]:
        return {test: to_numpy(table[column]) for test, column in DECIDING.items() if test in self.tests}

    def count(self, table: pa.Table, histograms: Histograms) -> Bools:
        tests = self._deciding(table) | {"score": neg_log10_p(to_numpy(table["score_z"]))}
        frequency, minor = (
            to_numpy(table[name]) for name in ("effect_allele_frequency", "minor_allele_count")
        )
        return self.count_tests(tests, frequency_bins(frequency), minor, histograms)

    def count_tests(
        self, tests: Mapping[str, Floats], strata: Ints, minor_count: Floats, histograms: Histograms
    ) -> Bools:
        """Count each test's -log10 p without building any row, and say which variants are hits."""
        for index, name in enumerate(self.tests):
            histograms.add_tests(strata, tests[name], index * self.strata)
            if len(alleles := minor_count[tests[name] > self._hit_limit]):
                hits = np.array([len(alleles), np.count_nonzero(alleles < FEW_MINOR_ALLELES)])
                histograms.add_counts(self.binned_cells + 2 * index + np.arange(2), hits)
        return strongest(tests) > self._hit_limit

    def conclude(self, totals: Ints, candidates: pa.Table) -> Tally:
        rows = [
            {
                "test": test,
                "n_tested": int(histograms.sum(axis=1, dtype=histograms.dtype).sum()),
                "lambda_gc": lambda_gc(histograms),
                **{f"lambda_gc_{FREQUENCY_BINS[i]}": lambda_gc(histograms[i]) for i in (2, 1, 0)},
                "n_hits": int(hits),
                "n_hits_low_mac": int(sparse_hits),
            }
            for test, histograms, (hits, sparse_hits) in zip(
                self.tests, self.histograms(totals), totals[self.binned_cells :].reshape(-1, 2), strict=True
            )
        ]
        hits = candidates
        if self._cis:
            leads = candidates.filter(candidates["cis_tested"].is_valid())
            hits = candidates.filter(candidates["cis_tested"].is_null()).select(self.schema.names)
        # Most traits of a panel have no hit, and they share one empty table.
        hits, order = (hits, strongest(self._deciding(hits))) if len(hits) else (self._no_hits, np.empty(0))
        return _CisTally(rows, hits, order, _cis_row(leads)) if self._cis else Tally(rows, hits, order)

    def digests(self, record: RunRecord, tallies: Sequence[Tally]) -> dict[str, pa.Table]:
        """Return cis.tsv, if the run has one. Each approach's traits have their own q-values."""
        if not self._cis:
            return {}
        rows = [
            cast(_CisTally, tally).lead | {"trait": trait, "approach": approach}
            for (trait, approach), tally in zip(record.groups, tallies, strict=True)
        ]
        neg_log10 = np.array([row.get("trait_neg_log_10_p_value", np.nan) for row in rows])
        approaches = np.array([row["approach"] for row in rows])
        p = p_value(neg_log10)
        q = np.empty(len(rows))
        for approach in set(approaches):
            q[approaches == approach] = q_values(p[approaches == approach])
        trait, approach, *lead = (
            field.with_nullable(True) for field in self.schema if field.name != "status"
        )
        table = pa.Table.from_pylist(rows, pa.schema([trait, approach, pa.field("n_tested", COUNT), *lead]))
        for name, values in {"trait_p_value": p, "trait_neg_log_10_p_value": neg_log10, "q_value": q}.items():
            table = table.append_column(name, numbers(values))
        return {CIS: table.append_column("recommended", recommended_column(record, [1] * len(rows)))}
