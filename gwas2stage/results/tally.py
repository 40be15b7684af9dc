"""What the summary needs of one trait and approach: counts of its p-values, and the rows that may be hits.

Tallies add up, so each stretch of a run keeps its own, and the run's is their sum.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Floats, Ints, to_arrow, to_numpy
from gwas2stage.results.schema import GENOME_WIDE_STRENGTH, SCHEMAS, SETS, VARIANTS
from gwas2stage.stats.inflation import BINS, Histograms, lambda_gc
from gwas2stage.stats.tails import neg_log10_p

FEW_MINOR_ALLELES = 20
FREQUENCY_BINS = ("rare", "low_frequency", "common")
_FAMILY_WISE_ERROR = 0.05


def frequency_bins(frequency: Floats) -> Ints:
    """Indices into FREQUENCY_BINS: a minor allele frequency below 0.01, below 0.05, or more."""
    beyond = np.abs(frequency - 0.5)
    # Rounding must not take a frequency of 0.05 below itself.
    return np.add(beyond <= 0.49 + 1e-12, beyond <= 0.45 + 1e-12, dtype=np.int64)


def bonferroni_strength(tested: Ints) -> Floats:
    """The -log10 p that a hit passes, in each family of that many tests."""
    return np.log10(np.maximum(tested, 1) / _FAMILY_WISE_ERROR)


class Counts(NamedTuple):
    """A tally as it is stored."""

    cells: Ints
    counts: Ints  # Those of a repeated cell add up.
    candidates: pa.Table  # The rows that may be hits.


@dataclass(frozen=True)
class Tally:
    """What the counts of a whole run come to."""

    summary_rows: list[dict[str, Any]]
    hit_rows: pa.Table
    hit_strengths: Floats

    def summary(self) -> list[dict[str, Any]]:
        """The rows for summary.tsv."""
        return self.summary_rows

    def hits(self) -> tuple[pa.Table, Floats]:
        """The hits, and the -log10 p of each."""
        return self.hit_rows, self.hit_strengths


class Scheme(ABC):
    """How a table's rows are tallied. The cells are a (tests, strata, BINS) array, then `extra_cells`."""

    schema: pa.Schema
    tests: tuple[str, str]
    strata: int
    extra_cells = 0

    @property
    def binned_cells(self) -> int:
        return len(self.tests) * self.strata * BINS

    def histograms(self, totals: Ints) -> Ints:
        """The (tests, strata, BINS) histograms among the totals of all cells."""
        return totals[: self.binned_cells].reshape(len(self.tests), self.strata, BINS)

    @abstractmethod
    def count(self, table: pa.Table, histograms: Histograms) -> Bools:
        """Count the rows, and say which may be hits."""

    @abstractmethod
    def conclude(self, totals: Ints, candidates: pa.Table) -> Tally:
        """`totals` has the count of every cell."""


class VariantScheme(Scheme):
    """The strata are FREQUENCY_BINS. The extra cells count each test's n_hits and n_hits_low_mac."""

    schema, tests, strata, extra_cells = SCHEMAS[VARIANTS], ("wald", "score"), len(FREQUENCY_BINS), 4
    _columns = ("effect_allele_frequency", "minor_allele_count", "neg_log_10_p_value", "score_z")

    def count(self, table: pa.Table, histograms: Histograms) -> Bools:
        frequency, minor_count, wald, score_z = (to_numpy(table[name]) for name in self._columns)
        strata, significant = frequency_bins(frequency), []
        for test, strengths in enumerate((wald, neg_log10_p(score_z))):
            histograms.add_tests(strata + test * self.strata, strengths)
            significant.append(strengths > GENOME_WIDE_STRENGTH)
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


class SetScheme(Scheme):
    """Each window size is its own family of tests, and so are the named sets, whose size is None."""

    schema, tests = SCHEMAS[SETS], ("skat", "burden")

    def __init__(self, windows: Sequence[int | None]) -> None:
        self._windows, self.strata = sorted(windows, key=lambda size: size or 0), len(windows)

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


class OpenTally:
    """The tally of a stretch of one trait and approach, to which rows are still being added."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme = scheme
        self._histograms = Histograms(len(scheme.tests) * scheme.strata)
        self._candidates = [pa.Table.from_batches([], scheme.schema)]

    def add(self, table: pa.Table) -> None:
        if (candidates := self._scheme.count(table, self._histograms)).any():
            self._candidates.append(table.filter(to_arrow(candidates)).cast(self._scheme.schema))

    def counts(self) -> Counts:
        cells, counts = self._histograms.entries()
        return Counts(cells, counts, pa.concat_tables(self._candidates))


def groups_of(record: dict[str, Any]) -> list[tuple[str, str]]:
    """A run's traits and approaches, in the order that numbers its parts."""
    return [(trait, name) for trait, model in record["null_models"].items() for name in model["approaches"]]


def scheme_of(record: dict[str, Any]) -> Scheme:
    return SetScheme(record["windows"]) if record["table"] == SETS else VariantScheme()
