"""A sparse covariance: small connected components are inverted outright, and large ones factorised."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, triu

from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.mixed.factor import LargeComponents, SparseFactor
from gwas2stage.models.mixed.structure import SINGULAR, Covariance, Terms
from gwas2stage.samples.cohort import Factor, Relatedness
from gwas2stage.samples.relatedness.fill import LARGEST_FAMILY, components, link_pattern
from gwas2stage.threads import lazy


@dataclass(frozen=True, eq=False)
class Families:
    """The layout of a symmetric matrix in which only the members of a small family covary.

    A matrix is its `entries`: the lower triangle of each family in turn, row by row.
    """

    samples: int
    members: Ints  # The samples of each family in turn.
    sizes: Ints  # Of each family, ascending.

    def _by_size(self, entries: Floats) -> Iterator[tuple[int, Floats]]:
        """Each size, and a view of its families' entries as (families, entries)."""
        start = 0
        for size, count in enumerate(np.bincount(self.sizes).tolist()):
            if count:
                end = start + count * size * (size + 1) // 2
                yield size, entries[start:end].reshape(count, -1)
                start = end

    @lazy
    def _row_lengths(self) -> Ints:
        return np.arange(1, len(self.members) + 1) - np.repeat(np.cumsum(self.sizes) - self.sizes, self.sizes)

    @lazy
    def on_diagonal(self) -> Ints:
        """The entry of each member's own variance, which ends its row."""
        return np.cumsum(self._row_lengths) - 1

    @lazy
    def member_columns(self) -> Ints:
        """The column of each entry, as a place among the members."""
        lags = np.repeat(self.on_diagonal - np.arange(len(self.members)), self._row_lengths)
        return np.arange(len(lags)) - lags

    @lazy
    def positions(self) -> tuple[Ints, Ints]:
        """The row and the column of each entry, as samples."""
        return np.repeat(self.members, self._row_lengths), self.members[self.member_columns]

    @lazy
    def multiplicities(self) -> Floats:
        """How often each entry stands in the matrix."""
        return 2.0 - np.equal(*self.positions)

    @lazy
    def _pattern(self) -> Any:
        rows, columns = (index.astype(np.int32) for index in self.positions)
        half = csr_array((np.arange(1, len(rows) + 1), (columns, rows)), (self.samples, self.samples))
        return (half.T + triu(half, 1)).tocsr()

    def matrix(self, entries: Floats) -> Any:
        """As a `csr_array` over all the samples."""
        pattern = self._pattern
        return csr_array((entries[pattern.data - 1], pattern.indices, pattern.indptr), pattern.shape)

    def invert(self, entries: Floats) -> tuple[Floats, float] | None:
        """The inverse and the log-determinant, or None unless every family is positive definite."""
        inverse, log_determinant = entries.copy(), 0.0
        for size, part in self._by_size(inverse):
            lower = np.tril_indices(size)
            index = np.zeros((size, size), np.intp)
            index[lower] = index.T[lower] = np.arange(part.shape[1])
            # The sweep operator on all families at once. A LAPACK call for each would be ten times slower.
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


@dataclass(frozen=True, eq=False)
class SparsePrecision:
    """W is held outright in the small families, and through a sparse factor among the other samples."""

    families: Families
    entries: Floats  # Of W, in the families.
    inflation: float  # The greatest W_ii V_ii in the families: how much the terms of g'Wg can cancel.
    factor: SparseFactor | None  # For the samples in no family.

    @lazy
    def _matrix(self) -> Any:
        return self.families.matrix(self.entries)

    def times(self, matrix: Floats) -> Floats:
        product = self._matrix @ matrix
        if self.factor:
            self.factor.add_times(matrix, product)
        return product

    def gram(self, rows: Any) -> Floats:
        product = (rows @ self._matrix @ rows.T).toarray()
        if self.factor:
            self.factor.add_gram(rows, product)
        return product


class SparseStructure:
    """A covariance whose terms are all sparse is split into small families and large components."""

    def __init__(
        self, relatedness: Sequence[Relatedness], random_effects: Sequence[Factor], groups: Factor
    ) -> None:
        self.terms = Terms(relatedness, random_effects, groups)
        count = len(groups.codes)
        labels, sizes = components(link_pattern(count, relatedness, random_effects), count)
        labels = labels[:count]
        order = np.lexsort((labels, sizes[labels]))
        small = np.sort(sizes[sizes <= LARGEST_FAMILY])
        members, rest = np.split(order, [small.sum()])
        self._families = Families(count, members, small)
        self._large = LargeComponents(self.terms, np.sort(rest)) if len(rest) else None
        self.core = self._large.core if self._large else 0
        rows, columns = self._families.positions
        self._shared = np.zeros((self.terms.first_residual, len(rows)))
        if len(rows):
            self._shared[:] = [matrix[rows, columns] for matrix in self.terms.matrices] + [
                factor.codes[rows] == factor.codes[columns] for factor in random_effects
            ]

    def reduce(self, columns: Floats) -> Floats:
        return columns

    def at(self, variances: Floats) -> Covariance | None:
        families, (shared, residual) = self._families, np.split(variances, [self.terms.first_residual])
        groups = self.terms.groups[families.members]
        entries = shared @ self._shared
        entries[families.on_diagonal] += residual[groups]
        inverted = families.invert(entries)
        large = self._large.at(variances) if self._large else (None, 0.0, np.zeros(len(variances)))
        if inverted is None or large is None:
            return None
        (inverse, log_determinant), (factor, large_log_determinant, traces) = inverted, large
        diagonal = inverse[families.on_diagonal]
        traces += np.append(
            self._shared @ (inverse * families.multiplicities), np.bincount(groups, diagonal, len(residual))
        )
        inflation = float((diagonal * entries[families.on_diagonal]).max(initial=1))
        precision = SparsePrecision(families, inverse, inflation, factor)
        return Covariance(
            variances, log_determinant + large_log_determinant, traces, precision.times, precision
        )
