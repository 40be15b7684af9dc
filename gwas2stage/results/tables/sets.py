"""The table of `sets`: its columns, and how they are tallied."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gwas2stage.approaches import PLAIN_SET_TESTS, SET_TESTS
from gwas2stage.arrays import Bools, Floats, Ints, to_arrow, to_numpy
from gwas2stage.record import RunRecord
from gwas2stage.results.schema import COUNT, NUMBER, TEXT, schema_of
from gwas2stage.results.tally import Scheme, Tally
from gwas2stage.stats.inflation import Histograms, lambda_gc

_FAMILY_WISE_ERROR = 0.05
# These are keys of `warnings` in run.json.
EMPTY_SETS = "sets with no qualifying variant"
PARTLY_EMPTY_SETS = "sets with no qualifying variant for some traits"


def set_schema(tests: Sequence[str], by_gene: bool) -> pa.Schema:
    """Return the table's columns. A gene-based run labels its rows, and gives each its gene's p-value."""
    statistics = {test: SET_TESTS[test] for test in tests} | ({"gene": ()} if by_gene else {})
    columns = dict.fromkeys(["trait", "approach", "set", *["mask", "domain", "max_maf"] * by_gene], TEXT)
    columns |= {"window": COUNT, "chromosome": TEXT} | dict.fromkeys(
        ["start", "end", "n", "n_variants"], COUNT
    )
    columns["minor_allele_count"] = NUMBER
    for test, own in statistics.items():
        columns |= {f"{test}_{name}": NUMBER for name in (*own, "p_value", "neg_log_10_p_value")}
    never_null = "trait", "approach", "set", "n", "n_variants", "minor_allele_count", "status"
    return schema_of(columns | {"status": TEXT}, never_null)


def bonferroni_strength(tested: Ints) -> Floats:
    """Return the -log10 p that a hit passes, in each family of that many tests."""
    return np.log10(np.maximum(tested, 1) / _FAMILY_WISE_ERROR)


class SetScheme(Scheme):
    """Each window size is its own family of tests, and so are the named sets, whose size is None."""

    sentences = (
        (EMPTY_SETS, "sets or windows have no variant that passes --max-maf and the filters, and so no row"),
        (
            PARTLY_EMPTY_SETS,
            "sets or windows have no row for some traits, in whose samples no variant passes",
        ),
    )

    def __init__(self, record: RunRecord) -> None:
        super().__init__(record)
        self.tests = tuple(record.conventions.get("set_tests", PLAIN_SET_TESTS))
        self.schema, windows = set_schema(self.tests, by_gene=False), record.windows or []
        self._windows, self.strata = sorted(windows, key=lambda size: size or 0), len(windows)

    def console_labels(self, row: dict[str, Any]) -> dict[str, str] | None:
        return {"test": row["test"], "window": str(row["window"] or "named")}

    def strata_of(self, table: pa.Table) -> Ints:
        return np.searchsorted([size or 0 for size in self._windows], to_numpy(table["window"], null=0))

    def _neg_log10(self, table: pa.Table) -> Floats:
        """Return the -log10 p as (tests, rows)."""
        return np.array([to_numpy(table[f"{test}_neg_log_10_p_value"]) for test in self.tests])

    def count(self, table: pa.Table, histograms: Histograms) -> Bools:
        strata, tests = self.strata_of(table), self._neg_log10(table)
        candidates = np.zeros(len(strata), bool)
        for test, neg_log10 in enumerate(tests):
            histograms.add_tests(strata + test * self.strata, neg_log10)
            # The threshold of these rows alone: that of the whole run can only be stricter.
            tested = np.bincount(strata[~np.isnan(neg_log10)], minlength=self.strata)
            candidates |= neg_log10 > bonferroni_strength(tested)[strata]
        return candidates

    def conclude(self, totals: Ints, candidates: pa.Table) -> Tally:
        histograms = self.histograms(totals)
        strata, tests = self.strata_of(candidates), self._neg_log10(candidates)
        tested = histograms.sum(axis=2)
        passing = tests > bonferroni_strength(tested)[:, strata]
        rows = [
            {
                "test": name,
                "n_tested": int(tested[test, stratum]),
                "lambda_gc": lambda_gc(histograms[test, stratum]),
                "window": window,
                "n_hits": int(passing[test, strata == stratum].sum()),
            }
            for stratum, window in enumerate(self._windows)
            for test, name in enumerate(self.tests)
        ]
        hits = np.logical_or.reduce(passing)
        return Tally(rows, candidates.filter(to_arrow(hits)), np.fmax.reduce(tests)[hits])
