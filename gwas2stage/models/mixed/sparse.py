"""A sparse covariance: small connected components are inverted outright, and large ones factorised."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gwas2stage.arrays import Floats
from gwas2stage.models.mixed.blocks import Blocks
from gwas2stage.models.mixed.factor import LargeComponents, SparseFactor
from gwas2stage.models.mixed.structure import Covariance, Terms
from gwas2stage.samples.cohort import Factor, Relatedness
from gwas2stage.samples.relatedness.fill import LARGEST_BLOCK, components, link_pattern


@dataclass(frozen=True, eq=False)
class SparsePrecision:
    blocks: Blocks
    entries: Floats  # Of W, in the blocks.
    inflation: float  # The greatest W_ii V_ii in the blocks: how much the terms of g'Wg can cancel.
    factor: SparseFactor | None  # For the samples in no block.

    @cached_property
    def _matrix(self) -> Any:
        return self.blocks.matrix(self.entries)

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
    def __init__(
        self, relatedness: Sequence[Relatedness], random_effects: Sequence[Factor], groups: Factor
    ) -> None:
        self.terms = Terms(relatedness, random_effects, groups)
        count = len(groups.codes)
        labels, sizes = components(link_pattern(count, relatedness, random_effects), count)
        labels = labels[:count]
        order = np.lexsort((labels, sizes[labels]))
        small = np.sort(sizes[sizes <= LARGEST_BLOCK])
        members, rest = np.split(order, [small.sum()])
        self._blocks = Blocks(count, members, small)
        self._large = LargeComponents(self.terms, np.sort(rest)) if len(rest) else None
        self.core = self._large.core if self._large else 0
        rows, columns = self._blocks.positions
        self._shared = np.zeros((self.terms.first_residual, len(rows)))
        if len(rows):
            self._shared[:] = [matrix[rows, columns] for matrix in self.terms.matrices] + [
                factor.codes[rows] == factor.codes[columns] for factor in random_effects
            ]

    def reduce(self, columns: Floats) -> Floats:
        return columns

    def at(self, variances: Floats) -> Covariance | None:
        blocks, (shared, residual) = self._blocks, np.split(variances, [self.terms.first_residual])
        groups = self.terms.groups[blocks.members]
        entries = shared @ self._shared
        entries[blocks.on_diagonal] += residual[groups]
        inverted = blocks.invert(entries)
        large = self._large.at(variances) if self._large else (None, 0.0, np.zeros(len(variances)))
        if inverted is None or large is None:
            return None
        (inverse, log_determinant), (factor, large_log_determinant, traces) = inverted, large
        diagonal = inverse[blocks.on_diagonal]
        traces += np.append(
            self._shared @ (inverse * blocks.multiplicities), np.bincount(groups, diagonal, len(residual))
        )
        inflation = float((diagonal * entries[blocks.on_diagonal]).max(initial=1))
        precision = SparsePrecision(blocks, inverse, inflation, factor)
        return Covariance(
            variances, log_determinant + large_log_determinant, traces, precision.times, precision
        )
