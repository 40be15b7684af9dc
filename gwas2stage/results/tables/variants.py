"""The table of `scan`: its columns, and how they are tallied."""

from typing import Any

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Floats, Ints, to_numpy
from gwas2stage.results.schema import COUNT, GENOME_WIDE_STRENGTH, NUMBER, TEXT, schema_of
from gwas2stage.results.tally import Scheme, Tally
from gwas2stage.stats.inflation import Histograms, lambda_gc
from gwas2stage.stats.tails import neg_log10_p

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


def frequency_bins(frequency: Floats) -> Ints:
    """Indices into FREQUENCY_BINS: a minor allele frequency below 0.01, below 0.05, or more."""
    beyond = np.abs(frequency - 0.5)
    # Rounding must not take a frequency of 0.05 below itself.
    return np.add(beyond <= 0.49 + 1e-12, beyond <= 0.45 + 1e-12, dtype=np.int64)


class VariantScheme(Scheme):
    """The strata are FREQUENCY_BINS. The extra cells count each test's n_hits and n_hits_low_mac."""

    schema, tests, strata, extra_cells = SCHEMA, ("wald", "score"), len(FREQUENCY_BINS), 4
    _columns = ("effect_allele_frequency", "minor_allele_count", "neg_log_10_p_value", "score_z")

    def console_labels(self, row: dict[str, Any]) -> dict[str, str] | None:
        return {} if row["test"] == "wald" else None

    def count(self, table: pa.Table, histograms: Histograms) -> Bools:
        frequency, minor_count, wald, score_z = (to_numpy(table[name]) for name in self._columns)
        strata, significant = frequency_bins(frequency), []
        for test, neg_log10 in enumerate((wald, neg_log10_p(score_z))):
            histograms.add_tests(strata + test * self.strata, neg_log10)
            significant.append(neg_log10 > GENOME_WIDE_STRENGTH)
            if len(alleles := minor_count[significant[test]]):
                hits = np.array([len(alleles), np.count_nonzero(alleles < FEW_MINOR_ALLELES)])
                histograms.add_counts(self.binned_cells + 2 * test + np.arange(2), hits)
        return significant[0]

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
        return Tally(rows, candidates, to_numpy(candidates["neg_log_10_p_value"]))
