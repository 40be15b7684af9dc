"""What the summary needs of one trait and approach: counts of its p-values, and the rows that may be hits.

Tallies add up, so each stretch of a run keeps its own, and the run's is their sum.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from gwas2stage.arrays import Bools, Floats, Ints, to_arrow
from gwas2stage.record import (
    RunRecord,
)
from gwas2stage.results.schema import TALLIES
from gwas2stage.stats.inflation import BINS, Histograms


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

    def __init__(self, record: RunRecord) -> None:
        self.record = record

    @property
    def files(self) -> list[str]:
        """The names of the tallies' own file and of the `digests`."""
        return [TALLIES]

    def digests(self, record: RunRecord, tallies: Sequence[Tally]) -> dict[str, pa.Table]:
        """Further tables that are drawn from the tallies of all traits and approaches, by file name."""
        return {}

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
