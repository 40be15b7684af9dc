"""A symmetric matrix of many small diagonal blocks, such as families."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.mixed.structure import SINGULAR


@dataclass(frozen=True, eq=False)
class Blocks:
    """The layout. A matrix is its `entries`: the lower triangle of each block in turn, row by row."""

    samples: int
    members: Ints  # The samples of each block in turn.
    sizes: Ints  # Of each block, ascending.

    def _by_size(self, entries: Floats) -> Iterator[tuple[int, Floats]]:
        """Each size, and a view of its blocks' entries as (blocks, entries)."""
        start = 0
        for size, count in enumerate(np.bincount(self.sizes).tolist()):
            if count:
                end = start + count * size * (size + 1) // 2
                yield size, entries[start:end].reshape(count, -1)
                start = end

    @cached_property
    def _row_lengths(self) -> Ints:
        return np.arange(1, len(self.members) + 1) - np.repeat(np.cumsum(self.sizes) - self.sizes, self.sizes)

    @cached_property
    def on_diagonal(self) -> Ints:
        """The entry of each member's own variance, which ends its row."""
        return np.cumsum(self._row_lengths) - 1

    @cached_property
    def member_columns(self) -> Ints:
        """The column of each entry, as a place among the members."""
        lags = np.repeat(self.on_diagonal - np.arange(len(self.members)), self._row_lengths)
        return np.arange(len(lags)) - lags

    @cached_property
    def positions(self) -> tuple[Ints, Ints]:
        """The row and the column of each entry, as samples."""
        return np.repeat(self.members, self._row_lengths), self.members[self.member_columns]

    @cached_property
    def multiplicities(self) -> Floats:
        """How often each entry stands in the matrix."""
        return 2.0 - np.equal(*self.positions)

    @cached_property
    def _pattern(self) -> Any:
        from scipy.sparse import csr_array, triu

        rows, columns = (index.astype(np.int32) for index in self.positions)
        half = csr_array((np.arange(1, len(rows) + 1), (columns, rows)), (self.samples, self.samples))
        return (half.T + triu(half, 1)).tocsr()

    def matrix(self, entries: Floats) -> Any:
        """As a `csr_array` over all the samples."""
        pattern = self._pattern
        return type(pattern)((entries[pattern.data - 1], pattern.indices, pattern.indptr), pattern.shape)

    def invert(self, entries: Floats) -> tuple[Floats, float] | None:
        """The inverse and the log-determinant, or None unless every block is positive definite."""
        inverse, log_determinant = entries.copy(), 0.0
        for size, part in self._by_size(inverse):
            lower = np.tril_indices(size)
            index = np.zeros((size, size), np.intp)
            index[lower] = index.T[lower] = np.arange(part.shape[1])
            # The sweep operator on all blocks at once. A LAPACK call for each would be ten times slower.
            swept = part.T.copy()
            floors = SINGULAR * abs(swept[index.diagonal()])
            for pivot in range(size):
                row = swept[index[pivot]]
                if not (row[pivot] > floors[pivot]).all():
                    return None
                log_determinant += np.log(row[pivot]).sum()
                scaled = row / row[pivot]
                for member in range(size):
                    swept[index[member, 0] : index[member, member] + 1] -= row[member] * scaled[: member + 1]
                scaled[pivot] = -1 / row[pivot]
                swept[index[pivot]] = scaled
            part[:] = -swept.T
        return inverse, log_determinant
