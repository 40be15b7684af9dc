"""Any covariance with a dense relationship matrix, through a Cholesky factor at each step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import blas, lapack

from gwas2stage.arrays import Floats
from gwas2stage.models.mixed.structure import SINGULAR, Covariance, Terms
from gwas2stage.samples.cohort import Factor, Relatedness

_BAND = 256  # Rows handled at once, so that no temporary is as large as the matrix.


def centring_shift(matrix: NDArray[Any]) -> float:
    """A constant to add to every entry of a matrix that was centred on these very samples.

    Such a matrix is singular along the intercept, which REML ignores. With the constant, V stays
    invertible when the residual variance is zero, and P is the same.
    """
    trace = matrix.trace(dtype=float)
    return float(trace / len(matrix) ** 2) if abs(matrix.sum(dtype=float)) < trace / 100 else 0.0


@dataclass(frozen=True, eq=False)
class DensePrecision:
    """W = R R'."""

    root: Floats  # R: upper triangular
    inflation: float  # The mean of W_ii V_ii: how much the terms of R'g can cancel.

    def times(self, matrix: Floats) -> Floats:
        return self.root @ (matrix.T @ self.root).T

    def gram(self, rows: Any) -> Floats:
        whitened = rows @ self.root
        return whitened @ whitened.T


def invert(covariance: Floats) -> DensePrecision | None:
    """In the memory of `covariance`. None unless it is positive definite."""
    variances = covariance.diagonal().copy()
    lower, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if failed or (lower.diagonal() ** 2 <= SINGULAR * variances).any():
        return None
    root = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0].T
    return DensePrecision(root, float(np.einsum("ij,ij->i", root, root) @ variances / len(root)))


class DenseStructure:
    """This forms the whole covariance, and factorises it at each step."""

    def __init__(
        self, relatedness: Sequence[Relatedness], random_effects: Sequence[Factor], groups: Factor
    ) -> None:
        self.terms = Terms(relatedness, random_effects, groups)
        for term, matrix in enumerate(self.terms.matrices):
            if isinstance(matrix, np.ndarray):
                self.terms.shifts[term] = centring_shift(matrix)
                self.terms.matrices[term] = np.add(matrix, self.terms.shifts[term], dtype=float, order="C")

    def reduce(self, columns: Floats) -> Floats:
        return columns

    def _band(self, term: int, rows: slice) -> NDArray[Any]:
        if term >= len(self.terms.matrices):
            codes = self.terms.indicators[term - len(self.terms.matrices)].indices
            return codes[rows, None] == codes
        band = self.terms.matrices[term][rows]
        return band.toarray() if sparse.issparse(band) else band

    def _shared_traces(self, root: Floats, bands: list[slice]) -> Floats:
        half = lapack.dlauum(root.T, lower=True)[0].T  # The upper triangle of W.
        np.fill_diagonal(half, half.diagonal() / 2)
        terms = range(self.terms.first_residual)
        return np.array([2 * sum(np.vdot(half[rows], self._band(k, rows)) for rows in bands) for k in terms])

    def at(self, variances: Floats) -> Covariance | None:
        count, (shared, residual) = len(self.terms.groups), np.split(variances, [self.terms.first_residual])
        bands = [slice(start, start + _BAND) for start in range(0, count, _BAND)]
        covariance = np.zeros((count, count))
        np.fill_diagonal(covariance, residual[self.terms.groups])
        for term, variance in enumerate(shared):
            for rows in bands:
                blas.daxpy(self._band(term, rows).ravel(), covariance[rows].ravel(), a=variance)
        if (precision := invert(covariance)) is None:
            return None
        root = precision.root
        residual_traces = self.terms.group_sums(np.einsum("ij,ij->i", root, root))
        rest = count - residual @ residual_traces
        # W V = I gives a lone matrix's trace for nothing, unless the subtraction leaves too few digits.
        known = len(shared) == 1 and rest > count / 1000
        traces = np.append(rest / shared if known else self._shared_traces(root, bands), residual_traces)
        return Covariance(variances, -2 * np.log(root.diagonal()).sum(), traces, precision.times, precision)
