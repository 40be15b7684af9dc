"""What the summary needs of one trait and approach: counts of its p-values, and the rows that may be hits.

Tallies add up, so each stretch of a run keeps its own, and the run's is their sum.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Floats, Ints, to_arrow
from gwas2stage.record import RunRecord
from gwas2stage.results.schema import TALLIES, words
from gwas2stage.stats.inflation import BINS, Histograms


class Counts(NamedTuple):
    """A tally is stored in this form."""

    cells: Ints
    counts: Ints  # Those of a repeated cell add up.
    candidates: pa.Table  # The rows that may be hits.


@dataclass(frozen=True)
class Tally:
    """The counts of a whole run come to this, for one trait and approach."""

    summary_rows: list[dict[str, Any]]  # For summary.tsv.
    hit_rows: pa.Table
    hit_neg_log10_p: Floats  # hits.tsv is sorted by this.


class Scheme(ABC):
    """A scheme holds all that the engine must know of a kind of table: its columns, and how they are tallied.

    A tally's cells are a (tests, strata, BINS) array, and then `extra_cells`. The attributes may depend on
    the run's record.
    """

    schema: pa.Schema
    tests: tuple[str, ...]
    strata: int
    extra_cells = 0
    sentences: tuple[tuple[str, str], ...] = ()  # A key of `Chunk.counts`, and the words after its count.

    def __init__(self, record: RunRecord) -> None:
        self.record = record

    @property
    def candidate_schema(self) -> pa.Schema:
        """The columns of the rows that a tally keeps."""
        return self.schema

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
    def console_labels(self, row: dict[str, Any]) -> dict[str, str] | None:
        """Return the cells that tell a summary row from others on the console, or None to hide it."""

    @abstractmethod
    def count(self, table: pa.Table, histograms: Histograms) -> Bools:
        """Count the rows, and say which may be hits."""

    @abstractmethod
    def conclude(self, totals: Ints, candidates: pa.Table) -> Tally:
        """`totals` has the count of every cell."""


class OpenTally:
    """Rows are still being added to this tally of a stretch of one trait and approach."""

    def __init__(self, scheme: Scheme) -> None:
        self.scheme, self.histograms = scheme, Histograms(len(scheme.tests) * scheme.strata)
        self._candidates: list[pa.RecordBatch] = []

    def add(self, table: pa.Table) -> None:
        """Count some rows, and keep those that may be hits."""
        if (chosen := self.scheme.count(table, self.histograms)).any():
            self.keep(table.filter(to_arrow(chosen)).columns)

    def keep(self, columns: Sequence[pa.Array | pa.ChunkedArray]) -> None:
        """Keep some rows as candidates, from the columns of the scheme's `candidate_schema`."""
        self._candidates += pa.Table.from_arrays(columns, schema=self.scheme.candidate_schema).to_batches()

    def counts(self) -> Counts:
        cells, counts = self.histograms.entries()
        return Counts(cells, counts, pa.Table.from_batches(self._candidates, self.scheme.candidate_schema))


def recommended_column(record: RunRecord, rows: Sequence[int]) -> pa.Array:
    """Return True or False as text, for a table that has so many rows of each group in turn."""
    marks = [approach == record.null_models[trait].recommended for trait, approach in record.groups]
    return words(np.repeat(marks, rows), ["False", "True"])
