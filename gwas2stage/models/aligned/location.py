"""Rank regression: the covariate effects that leave the residuals' normal scores uncorrelated with them."""

from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.ranks import ascending_scores, fenced
from gwas2stage.threads import lazy

# The fit stops this many standard errors from the minimum. The minimum itself makes residuals tie, and
# rounding would then decide their ranks.
_CLOSE_ENOUGH = 0.1
_MOST_STEPS = 100
_SLOPE_KNOTS = 32


@dataclass(frozen=True)
class Ranked:
    """Residuals that are all distinct, with their normal scores."""

    residuals: Floats
    order: Ints  # The samples by ascending residual.
    scores: Floats

    @classmethod
    def of(cls, residuals: Floats) -> "Ranked":
        order, scores = np.argsort(residuals), np.empty(len(residuals))
        scores[order] = ascending_scores(len(order), 0.5)
        return cls(residuals, order, scores)

    @lazy
    def dispersion(self) -> float:
        """Jaeckel's dispersion, which is convex in the coefficients and has the gradient -X'scores."""
        return float(self.residuals @ self.scores)

    @lazy
    def slope(self) -> float:
        """The mean rise of a score with its residual, which is the curvature of the dispersion."""
        count = len(self.order)
        knots = self.order[np.linspace(0, count - 1, min(_SLOPE_KNOTS, count // 4 + 2)).astype(np.intp)]
        runs = np.diff(self.residuals[knots])
        return float(np.mean(np.diff(self.scores[knots]) / np.maximum(runs, 1e-3 * np.median(runs) or 1)))


def rough_residuals(values: Floats, basis: Floats) -> Floats:
    """The residuals of least squares on an orthonormal `basis`, with wild values kept from the fit."""
    tame = fenced(values)
    return values - tame.mean() - basis @ ((tame - tame.mean()) @ basis)


def rank_regression(values: Floats, basis: Floats) -> Ranked:
    """Minimise the dispersion by Newton's steps from least squares. A step that fails is halved."""
    ranked, share = Ranked.of(rough_residuals(values, basis)), 1.0
    descent = ranked.scores @ basis
    for _ in range(_MOST_STEPS):
        if min(share, 1.0) ** 2 * (descent @ descent) <= _CLOSE_ENOUGH**2 * len(descent):
            break
        trial = Ranked.of(ranked.residuals - basis @ (descent * (share / ranked.slope)))
        if trial.dispersion < ranked.dispersion:
            # The secant along this step says how much too long or short it was.
            following = trial.scores @ basis
            left = float(following @ descent / (descent @ descent))
            ranked, descent, share = trial, following, share / max(1 - left, 0.5)
        else:
            share /= 2
    return ranked
