"""What the summary needs of one trait and approach, gathered a row group at a time."""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Floats, Ints, to_arrow, to_numpy
from gwas2stage.results.parts import row_groups
from gwas2stage.results.schema import GENOME_WIDE_STRENGTH, SCHEMAS, SETS, VARIANTS
from gwas2stage.stats.inflation import BINS, add_tests, lambda_gc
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


class Tally(ABC):
    table_name: str
    tests: tuple[str, str]
    columns: Sequence[str]  # Those that `_count` reads.

    def __init__(self, strata: int) -> None:
        # Most bins stay empty, and the pages of a fresh mapping take no memory until they are written.
        pages = mmap.mmap(-1, len(self.tests) * strata * BINS * 4, mmap.MAP_PRIVATE)
        self._histograms = np.frombuffer(pages, np.uint32).reshape(len(self.tests), strata, BINS)
        self._candidates = [pa.Table.from_batches([], SCHEMAS[self.table_name])]

    @abstractmethod
    def _count(self, table: pa.Table) -> Bools:
        """Count the rows, and say which may be hits."""

    @abstractmethod
    def hits(self) -> tuple[pa.Table, Floats]:
        """The hits, and the -log10 p of each."""

    @abstractmethod
    def summary(self) -> list[dict[str, Any]]: ...

    def _add(self, table: pa.Table, whole_rows: Callable[[], pa.Table]) -> None:
        if (candidates := self._count(table)).any():
            self._candidates.append(whole_rows().filter(to_arrow(candidates)).cast(SCHEMAS[self.table_name]))

    def add(self, table: pa.Table) -> None:
        self._add(table, lambda: table)

    def add_part(self, path: Path) -> None:
        for file, index in row_groups(path):
            table = file.read_row_group(index, self.columns, use_threads=False)
            self._add(table, lambda: file.read_row_group(index, use_threads=False))  # noqa: B023


class VariantTally(Tally):
    table_name, tests = VARIANTS, ("wald", "score")
    columns = ("effect_allele_frequency", "minor_allele_count", "neg_log_10_p_value", "score_z")

    def __init__(self) -> None:
        super().__init__(len(FREQUENCY_BINS))
        self._hits = np.zeros((len(self.tests), 2), np.int64)

    def _count(self, table: pa.Table) -> Bools:
        frequency, minor_count, wald, score_z = (to_numpy(table[name]) for name in self.columns)
        strata, significant = frequency_bins(frequency), []
        for test, strengths in enumerate((wald, neg_log10_p(score_z))):
            add_tests(self._histograms[test], strata, strengths)
            significant.append(strengths > GENOME_WIDE_STRENGTH)
            counts = minor_count[significant[test]]
            self._hits[test] += len(counts), np.count_nonzero(counts < FEW_MINOR_ALLELES)
        return significant[0]

    def hits(self) -> tuple[pa.Table, Floats]:
        table = pa.concat_tables(self._candidates)
        return table, to_numpy(table["neg_log_10_p_value"])

    def summary(self) -> list[dict[str, Any]]:
        return [
            {
                "test": test,
                "n_tested": int(histograms.sum(axis=1, dtype=histograms.dtype).sum()),
                "lambda_gc": lambda_gc(histograms),
                **{f"lambda_gc_{FREQUENCY_BINS[i]}": lambda_gc(histograms[i]) for i in (2, 1, 0)},
                "n_hits": int(hits),
                "n_hits_low_mac": int(sparse_hits),
            }
            for test, histograms, (hits, sparse_hits) in zip(
                self.tests, self._histograms, self._hits, strict=True
            )
        ]


class SetTally(Tally):
    """Each window size is its own family of tests, and so are the named sets, whose size is None."""

    table_name, tests = SETS, ("skat", "burden")
    columns = ("window", "skat_neg_log_10_p_value", "burden_neg_log_10_p_value")

    def __init__(self, windows: Sequence[int | None]) -> None:
        super().__init__(len(windows))
        self._windows = sorted(windows, key=lambda size: size or 0)

    def _read(self, table: pa.Table) -> tuple[Ints, Floats]:
        strata = np.searchsorted([size or 0 for size in self._windows], to_numpy(table["window"], null=0))
        return strata, np.array([to_numpy(table[name]) for name in self.columns[1:]])

    def _past_bonferroni(self, strata: Ints, strengths: Floats) -> Bools:
        """(tests, rows). The threshold only tightens as rows are added."""
        return strengths > bonferroni_strength(self._histograms.sum(axis=2))[:, strata]

    def _count(self, table: pa.Table) -> Bools:
        strata, strengths = self._read(table)
        for test, strength in enumerate(strengths):
            add_tests(self._histograms[test], strata, strength)
        return np.logical_or(*self._past_bonferroni(strata, strengths))

    def hits(self) -> tuple[pa.Table, Floats]:
        table = pa.concat_tables(self._candidates)
        strata, strengths = self._read(table)
        passing = np.logical_or(*self._past_bonferroni(strata, strengths))
        return table.filter(to_arrow(passing)), np.fmax(*strengths)[passing]

    def summary(self) -> list[dict[str, Any]]:
        strata, strengths = self._read(pa.concat_tables(self._candidates))
        passing = self._past_bonferroni(strata, strengths)
        return [
            {
                "test": name,
                "n_tested": int(self._histograms[test, stratum].sum()),
                "lambda_gc": lambda_gc(self._histograms[test, stratum]),
                "window": window,
                "n_hits": int(passing[test, strata == stratum].sum()),
            }
            for stratum, window in enumerate(self._windows)
            for test, name in enumerate(self.tests)
        ]


def groups_of(record: dict[str, Any]) -> list[tuple[str, str]]:
    """A run's traits and approaches, in the order that numbers its parts."""
    return [(trait, name) for trait, model in record["null_models"].items() for name in model["approaches"]]


def new_tallies(record: dict[str, Any]) -> list[Tally]:
    return [
        SetTally(record["windows"]) if record["table"] == SETS else VariantTally() for _ in groups_of(record)
    ]
