"""What REML needs of a covariance V = sum of variance_k A_k, however it is held."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gwas2stage.arrays import Floats
from gwas2stage.models.regression import Precision
from gwas2stage.samples.cohort import Factor, Relatedness

# V counts as singular when the other samples leave less than this share of one sample's variance.
SINGULAR = 1e-10


class Terms:
    """The A_k in order: relationship matrices, Z Z' of each grouping effect, each group's diagonal."""

    def __init__(
        self, relatedness: Sequence[Relatedness], random_effects: Sequence[Factor], groups: Factor
    ) -> None:
        self.names = [*(item.name for item in relatedness), *(f.name for f in random_effects), *groups.levels]
        self.matrices = [item.matrix for item in relatedness]
        self.indicators = [factor.indicators() for factor in random_effects]
        self.groups = groups.codes
        self.first_residual = len(relatedness) + len(random_effects)
        # What a unit of each variance adds to the variance of a sample that it applies to.
        self.units = np.ones(len(self.names))
        self.units[: len(relatedness)] = [abs(matrix.diagonal()).mean() or 1 for matrix in self.matrices]
        # A constant added to every entry of A_k. It changes the intercept's variance and nothing else.
        self.shifts = np.zeros(len(self.names))

    def times(self, vector: Floats) -> Floats:
        """A_k @ vector, as columns."""
        products = np.zeros((len(vector), len(self.names)))
        for column, matrix in enumerate(self.matrices):
            products[:, column] = matrix @ vector
        for column, levels in enumerate(self.indicators, len(self.matrices)):
            products[:, column] = levels @ (vector @ levels)
        products[np.arange(len(vector)), self.first_residual + self.groups] = vector
        return products

    def traces(self, columns: Floats) -> Floats:
        """The trace of columns' A_k columns."""
        shared = [np.vdot(columns, matrix @ columns) for matrix in self.matrices]
        shared += [np.square(levels.T @ columns).sum() for levels in self.indicators]
        return np.append(shared, self.group_sums(np.einsum("ij,ij->i", columns, columns)))

    def group_sums(self, values: Floats) -> Floats:
        return np.bincount(self.groups, values, len(self.names) - self.first_residual).astype(float)


@dataclass(frozen=True, eq=False)
class Covariance:
    """V at some variances, factorised. W is its inverse."""

    variances: Floats
    log_determinant: float
    traces: Floats  # Of W A_k.
    solve: Callable[[Floats], Floats]  # W @ matrix, in the structure's coordinates.
    precision: Precision  # W, on the samples.


class Structure(Protocol):
    """A way to hold the terms of V, and to factorise V at any variances."""

    terms: Terms  # In the structure's coordinates.

    def reduce(self, columns: Floats) -> Floats:
        """Columns over the samples, in the structure's coordinates."""

    def at(self, variances: Floats) -> Covariance | None:
        """None where V is not positive definite."""


@dataclass(frozen=True, eq=False)
class ScaledPrecision:
    """`unit` / `variance`. The trait's scale stays out of the large arrays, which fits may then share."""

    unit: Precision
    variance: float

    def times(self, matrix: Floats) -> Floats:
        return self.unit.times(matrix) / self.variance

    def gram(self, rows: Any) -> Floats:
        return self.unit.gram(rows) / self.variance
