"""What a stage fits: an outcome on the design, or on the intercept alone."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gwas2stage.arrays import Floats
from gwas2stage.record import FitRecord
from gwas2stage.threads import lazy

_MOST_EXPLAINED = 1000  # Times the residual sum of squares, for one pass of least squares to be exact.


class Precision(Protocol):
    """W, the inverse of a mixed model's fitted covariance."""

    def times(self, matrix: Floats) -> Floats:
        """W @ matrix, for a (samples, k) matrix."""

    def gram(self, rows: Any) -> Floats:
        """G W G' as a dense (k, k) array, for a (k, samples) `scipy.sparse.csr_array` G."""


@dataclass(frozen=True, eq=False)
class MixedProjection:
    """P = W - B B'."""

    precision: Precision
    basis: Floats  # B: (samples, rank)
    record: FitRecord  # The components, their standard errors and convergence.


@dataclass(frozen=True, eq=False)
class Fit:
    """The fit of an outcome r. With independent samples, P is the residual projection of the design."""

    projected: Floats  # P r
    outcome_squares: float  # S = r'Pr
    coefficients: Floats  # (rank,), of the intercept and then the columns of the design's basis
    coefficient_covariance: Floats
    mixed: MixedProjection | None = None

    @property
    def rank(self) -> int:
        return len(self.coefficients)

    @property
    def residual_df(self) -> int:
        return len(self.projected) - self.rank

    @property
    def dispersion(self) -> float:
        """S / (n - p), by which V is multiplied to give the variance of U."""
        return self.outcome_squares / self.residual_df


class Regression(Protocol):
    """A way to fit outcomes on one design: least squares, or a mixed model."""

    @property
    def basis(self) -> Floats:
        """(samples, rank - 1): orthonormal, and orthogonal to the intercept."""

    def fit(self, outcome: Floats, adjusted: bool) -> Fit: ...


def marginal_residuals(regression: Regression, outcome: Floats, fit: Fit) -> Floats:
    """The outcome less its fixed effects. No predicted random effect is subtracted."""
    if fit.mixed is None:
        return fit.projected
    return outcome - fit.coefficients[0] - regression.basis[:, : fit.rank - 1] @ fit.coefficients[1:]


@dataclass(frozen=True)
class LeastSquares:
    """Least squares on an orthonormal basis Q gives the residuals r - mean(r) - Q Q'r."""

    basis: Floats

    @lazy
    def fits_someone_exactly(self) -> bool:
        """It does where a level has one member. The fixed effects then add up to that person's value."""
        return bool(np.einsum("ij,ij->i", self.basis, self.basis).max() + 1 / len(self.basis) > 1 - 1e-6)

    def fit(self, outcome: Floats, adjusted: bool) -> Fit:
        basis = self.basis if adjusted else self.basis[:, :0]
        residuals, coefficients = outcome, np.zeros(basis.shape[1] + 1)
        for _ in range(2):  # A second pass keeps the digits of a trait that the design nearly explains.
            mean = residuals.sum() / len(outcome)
            residuals = residuals - mean
            slopes = residuals @ basis
            residuals -= basis @ slopes
            coefficients[0] += mean
            coefficients[1:] += slopes
            squares = float(residuals @ residuals)
            if slopes @ slopes + len(outcome) * mean**2 < _MOST_EXPLAINED * squares:
                break
        variances = np.full(len(coefficients), squares / (len(outcome) - len(coefficients)))
        variances[0] /= len(outcome)
        return Fit(residuals, squares, coefficients, np.diag(variances))
