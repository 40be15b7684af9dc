"""The fits of one trait's outcomes under one covariance structure."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.errors import InputError
from gwas2stage.models.design import COLLINEAR_LENGTH
from gwas2stage.models.mixed.reml import Point, Reml
from gwas2stage.models.mixed.structure import Covariance, ScaledPrecision, Structure
from gwas2stage.models.regression import Fit, LeastSquares, MixedProjection
from gwas2stage.record import Estimate, FitRecord


class MixedRegression:
    """A `Regression` that estimates the variances of one covariance structure anew for each outcome."""

    def __init__(
        self,
        basis: Floats,
        structure: Structure,
        groups: Ints,
        threads: Callable[[], AbstractContextManager[Any]],
    ) -> None:
        self.basis = basis
        self._structure, self._groups, self._threads = structure, groups, threads
        self._earlier: list[tuple[Floats, Covariance]] = []

    def _start(self, outcome: Floats) -> Covariance:
        """The estimates of the most similar earlier outcome. For Resid-Adj, they are already its own."""
        if self._earlier:
            return max(self._earlier, key=lambda earlier: earlier[0] @ outcome)[1]
        terms = self._structure.terms
        shared = terms.units[: terms.first_residual]
        totals = np.maximum(np.bincount(self._groups, outcome**2) / np.bincount(self._groups), 1e-6)
        part = 0.3 * totals.min() if len(shared) else 0.0
        while True:  # An indefinite matrix allows only a small variance.
            covariance = self._structure.at(np.append(part / (len(shared) * shared), totals - part))
            if covariance is not None:
                return covariance
            part /= 8

    def _record(self, point: Point, iterations: int, spread: float, rank: int) -> FitRecord:
        estimates, errors = point.variances * spread**2, point.standard_errors() * spread**2
        count = len(self.basis)
        # For the outcome in its own units, on a column of ones and the orthonormal basis.
        rescaling = (rank - 1) / 2 * np.log(count) - (count - rank) * np.log(spread)
        components = zip(self._structure.terms.names, estimates.tolist(), errors.tolist(), strict=True)
        return FitRecord(
            variance_components=[
                Estimate(term, size, error if size else None) for term, size, error in components
            ],
            converged=True,  # Anything else is an error.
            iterations=iterations,
            on_boundary=not estimates.all(),
            reml_log_likelihood=float(point.log_likelihood + rescaling),
        )

    def fit(self, outcome: Floats, adjusted: bool) -> Fit:
        with self._threads():
            return self._fit(outcome, adjusted)

    def _fit(self, outcome: Floats, adjusted: bool) -> Fit:
        # REML sees only the least-squares residuals. All columns get a mean square of 1.
        ordinary, count = LeastSquares(self.basis).fit(outcome, adjusted), len(outcome)
        rank, spread = ordinary.rank, float(np.sqrt(ordinary.outcome_squares / count))
        if spread <= COLLINEAR_LENGTH * outcome.std():
            raise InputError("the covariates explain it wholly: leave it, or its copy among them, out")
        standard = ordinary.projected / spread
        columns = np.column_stack([np.ones(count), self.basis * np.sqrt(count), standard])
        reduced = self._structure.reduce(columns)
        if not adjusted:
            columns, reduced = columns.take([0, -1], axis=1), reduced.take([0, -1], axis=1)
        point, iterations = Reml(self._structure, reduced, count - rank).maximise(self._start(standard))
        self._earlier.append((standard, point.covariance))

        precision = ScaledPrecision(point.covariance.precision, point.scale * spread**2)
        weighted = precision.unit.times(columns)
        units = np.append(1, np.full(rank - 1, np.sqrt(count)))
        root = units[:, None] * point.root
        covariance = root @ root.T
        covariance[0, 0] = max(
            covariance[0, 0] - self._structure.terms.shifts @ point.covariance.variances, 0
        )
        return Fit(
            projected=weighted @ np.append(-point.coefficients, 1) * (spread / precision.variance),
            outcome_squares=float(count - rank),  # True of every REML estimate.
            coefficients=ordinary.coefficients + spread * units * point.coefficients,
            coefficient_covariance=covariance * precision.variance,
            mixed=MixedProjection(
                precision,
                weighted[:, :-1] @ (point.root / np.sqrt(precision.variance)),
                self._record(point, iterations, spread, rank),
            ),
        )
