"""Average-information REML with variances of at least zero.

The overall scale has a closed form, so each point stands for its best multiple, at no cost.
"""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from gwas2stage.arrays import Bools, Floats
from gwas2stage.errors import InputError
from gwas2stage.models.mixed.structure import Covariance, Structure

MAX_ITERATIONS = 200
_MAX_HALVINGS = 40
_TOLERANCE = 1e-8  # Of the next step, relative to each variance.
_ROUNDING = 1e-11  # Of the log-likelihood, per sample.
_NEGLIGIBLE = 1e-9  # Of a variance, relative to the total, and of information, relative to the most possible.


@dataclass(frozen=True, eq=False)
class Point:
    """The fit at V = `scale` times `covariance`."""

    covariance: Covariance
    scale: float
    coefficients: Floats
    root: Floats  # R, with R R' the inverse of X'WX, for the W of `covariance`
    log_likelihood: float
    gradient: Floats
    information: Floats
    absorbed: Bools  # The terms that lie within the fixed effects.

    @property
    def variances(self) -> Floats:
        return self.scale * self.covariance.variances

    def standard_errors(self) -> Floats:
        """NaN for a variance of zero, and for the others with those held there."""
        free, errors = self.variances > 0, np.full(len(self.gradient), np.nan)
        errors[free] = np.sqrt(np.linalg.inv(self.information[np.ix_(free, free)]).diagonal())
        return errors


def _bounded_step(variances: Floats, gradient: Floats, curvature: Floats) -> Floats:
    """The step to the top of the quadratic model over variances of at least zero, by active sets."""
    step, free = np.zeros(len(variances)), variances > 0
    for _ in range(10 * len(variances)):
        move = np.zeros(len(step))
        move[free] = np.linalg.solve(curvature[np.ix_(free, free)], (gradient - curvature @ step)[free])
        crossing = np.flatnonzero(variances + step + move < 0)
        if len(crossing):
            shares = (variances + step)[crossing] / -move[crossing]
            first = crossing[shares.argmin()]
            step += shares.min() * move
            step[first], free[first] = -variances[first], False
            continue
        step += move
        pull = np.where(free, 0, gradient - curvature @ step) / np.sqrt(curvature.diagonal())
        if pull.max() <= 0:
            break
        free[pull.argmax()] = True
    return step


def _secant_curvature(point: Point, previous: Point) -> Floats:
    """The average information, corrected along the last step. Alone, it converges only linearly."""
    step, change = point.variances - previous.variances, previous.gradient - point.gradient
    predicted = point.information @ step
    expected, seen = step @ predicted, step @ change
    if not (0 < expected < 1 and seen > expected / 100):  # Far from the top, the curvature itself moves.
        return point.information
    return point.information - np.outer(predicted, predicted) / expected + np.outer(change, change) / seen


@dataclass(frozen=True)
class Reml:
    """The restricted likelihood of one outcome, and the search for its maximum."""

    structure: Structure
    columns: Floats  # The design and then the outcome, in the structure's coordinates.
    residual_df: int

    def _evaluate(self, covariance: Covariance) -> Point:
        terms, weighted = self.structure.terms, covariance.solve(self.columns)
        products = self.columns.T @ weighted
        triangle = np.linalg.cholesky(products[:-1, :-1])
        root = np.linalg.inv(triangle).T
        coefficients = root @ (products[:-1, -1] @ root)
        basis, projected = weighted[:, :-1] @ root, weighted @ np.append(-coefficients, 1)
        scale = float(projected @ self.columns[:, -1]) / self.residual_df
        directions = terms.times(projected)
        explained = directions.T @ basis
        information = directions.T @ covariance.solve(directions) - explained @ explained.T
        traces = covariance.traces - terms.traces(basis)
        deviance = self.residual_df * (np.log(2 * np.pi * scale) + 1) + covariance.log_determinant
        return Point(
            covariance,
            scale,
            coefficients,
            root,
            log_likelihood=float(-deviance / 2 - np.log(triangle.diagonal()).sum()),
            gradient=(projected @ directions / scale - traces) / (2 * scale),
            information=information / (2 * scale**3),
            absorbed=abs(traces) <= _NEGLIGIBLE * abs(covariance.traces),
        )

    def _named(self, chosen: Bools) -> str:
        return " and ".join(repr(self.structure.terms.names[k]) for k in np.flatnonzero(chosen))

    def _check_identified(self, point: Point) -> None:
        if point.absorbed.any():
            raise InputError(
                f"the variance of {self._named(point.absorbed)} cannot be estimated, because the covariates "
                "already fit all that it describes: leave one of the two out"
            )
        if (flat := point.information.diagonal() <= 0).any():
            self._refuse_singular(flat)
        lengths = np.sqrt(point.information.diagonal())
        values, vectors = np.linalg.eigh(point.information / np.outer(lengths, lengths))
        if values[0] < _NEGLIGIBLE:
            alike = abs(vectors[:, 0]) > 1e-3
            raise InputError(
                f"the variances of {self._named(alike)} cannot be told apart in these samples: leave one out"
            )

    def _refuse_singular(self, vanishing: Bools) -> NoReturn:
        raise InputError(
            f"the variance of {self._named(vanishing)} falls to zero, where the covariance is singular: look "
            "for a tiny or constant group, or for duplicates or twins with one trait value"
        )

    def _climb(self, point: Point, step: Floats) -> Point | None:
        """The first of the step, its half, its quarter, ... that is feasible and no worse."""
        for halvings in range(_MAX_HALVINGS):
            covariance = self.structure.at(np.maximum(point.variances + step / 2**halvings, 0))
            if covariance is None:
                shares = point.variances * self.structure.terms.units
                vanishing = (step < 0) & (step == -point.variances) & (shares < _NEGLIGIBLE * shares.sum())
                if vanishing.any():
                    self._refuse_singular(vanishing)
                continue
            trial = self._evaluate(covariance)
            if trial.log_likelihood >= point.log_likelihood - _ROUNDING * self.residual_df:
                return trial
        return None

    def maximise(self, start: Covariance) -> tuple[Point, int]:
        """The estimates, and the number of steps to them."""
        point = previous = self._evaluate(start)
        self._check_identified(point)
        for iteration in range(MAX_ITERATIONS):
            try:
                step = _bounded_step(point.variances, point.gradient, point.information)
                resolution = point.variances + 0.1 / np.sqrt(point.information.diagonal())
                if (abs(step) <= _TOLERANCE * resolution).all():
                    return point, iteration
                step = _bounded_step(point.variances, point.gradient, _secant_curvature(point, previous))
                higher = self._climb(point, step)
            except np.linalg.LinAlgError:
                break
            if higher is None or higher.information.diagonal().min() <= 0:
                break
            previous, point = point, higher
        raise InputError(
            f"REML found no maximum for the variances of {self._named(np.ones(len(start.variances), bool))}: "
            "look for a tiny group, duplicated samples, or a matrix that is far from positive definite"
        )
