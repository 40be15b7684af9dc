"""The table of `sets`: its columns, and how they are tallied."""

from typing import Any

import numpy as np
import pyarrow as pa

from gwas2stage.approaches import SET_TESTS
from gwas2stage.arrays import Bools, Floats, Ints, to_arrow, to_numpy
from gwas2stage.record import RunRecord
from gwas2stage.results.schema import COUNT, NUMBER, TEXT, schema_of
from gwas2stage.results.tally import Scheme, Tally
from gwas2stage.stats.inflation import Histograms, lambda_gc

_FAMILY_WISE_ERROR = 0.05
SCHEMA = schema_of(
    dict.fromkeys(["trait", "approach", "set"], TEXT)
    | {"window": COUNT, "chromosome": TEXT}
    | dict.fromkeys(["start", "end", "n", "n_variants"], COUNT)
    | {"minor_allele_count": NUMBER}
    | {
        f"{test}_{name}": NUMBER
        for test, own in SET_TESTS.items()
        for name in (*own, "p_value", "neg_log_10_p_value")
    }
    | {"status": TEXT},
    never_null=("trait", "approach", "set", "n", "n_variants", "minor_allele_count", "status"),
)
# These are keys of `warnings` in run.json.
EMPTY_SETS = "sets with no qualifying variant"
PARTLY_EMPTY_SETS = "sets with no qualifying variant for some traits"


def bonferroni_strength(tested: Ints) -> Floats:
    """The -log10 p that a hit passes, in each family of that many tests."""
    return np.log10(np.maximum(tested, 1) / _FAMILY_WISE_ERROR)


class SetScheme(Scheme):
    """Each window size is its own family of tests, and so are the named sets, whose size is None."""

    schema, tests = SCHEMA, tuple(SET_TESTS)

    def __init__(self, record: RunRecord) -> None:
        super().__init__(record)
        windows = record.windows or []
        self._windows, self.strata = sorted(windows, key=lambda size: size or 0), len(windows)

    def console_labels(self, row: dict[str, Any]) -> dict[str, str]:
        return {"test": row["test"], "window": str(row["window"] or "named")}

    def _read(self, table: pa.Table) -> tuple[Ints, Floats]:
        strata = np.searchsorted([size or 0 for size in self._windows], to_numpy(table["window"], null=0))
        return strata, np.array([to_numpy(table[f"{test}_neg_log_10_p_value"]) for test in self.tests])

    def count(self, table: pa.Table, histograms: Histograms) -> Bools:
        strata, strengths = self._read(table)
        candidates = np.zeros(len(strata), bool)
        for test, strength in enumerate(strengths):
            histograms.add_tests(strata + test * self.strata, strength)
            # The threshold of these rows alone: that of the whole run can only be stricter.
            tested = np.bincount(strata[~np.isnan(strength)], minlength=self.strata)
            candidates |= strength > bonferroni_strength(tested)[strata]
        return candidates

    def conclude(self, totals: Ints, candidates: pa.Table) -> Tally:
        histograms, (strata, strengths) = self.histograms(totals), self._read(candidates)
        tested = histograms.sum(axis=2)
        passing = strengths > bonferroni_strength(tested)[:, strata]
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
        hits = np.logical_or(*passing)
        return Tally(rows, candidates.filter(to_arrow(hits)), np.fmax(*strengths)[hits])
