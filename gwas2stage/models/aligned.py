"""Stage 1 of RN-Aligned-Adj: rank regression with normal scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.ranks import ascending_scores, fenced, group_members, group_scales
from gwas2stage.models.ties import Ties, untie

# The fit stops this many standard errors from the minimum. The minimum itself makes residuals tie, and
# rounding would then decide their ranks.
_CLOSE_ENOUGH = 0.02
_MOST_STEPS = 100
_SLOPE_KNOTS = 32
_WINDOW = 3.0  # In standard errors of a covariate's effect per SD.
# A bend is fitted on slight evidence, since one that is missed inflates tests and a false one only deflates
# them a little. Covariates with no clear effect have nothing to bend.
_BEND_P, _EFFECT_P = 0.1, 0.01


@dataclass(frozen=True)
class Alignment:
    scores: Floats
    ranked_first: bool = False  # The covariates were fitted to the trait's normal scores.
    curved: bool = False  # The square and cube of the fitted values joined the covariates of stage 1.


@dataclass(frozen=True)
class _Untied:
    scores: Floats
    ranked: bool
    curves: Floats  # What the square and cube of the fitted values add to the basis.
    bent: bool  # The scores' mean follows `curves`.
    misfit: float  # A chi-squared for their mean and variance following the fitted values.


def _orthonormal(columns: Floats) -> Floats:
    """A basis for columns of about unit length, without the directions that hold only rounding error."""
    squares, directions = np.linalg.eigh(columns.T @ columns)
    real = squares > 1e-10 * squares.max(initial=1)
    return columns @ (directions[:, real] / np.sqrt(squares[real]))


@dataclass(frozen=True)
class _Ranked:
    residuals: Floats
    orders: list[Ints]  # The rows of each group, by ascending residual.
    scores: Floats

    @cached_property
    def dispersion(self) -> float:
        """Jaeckel's: convex in the coefficients, with gradient -X'scores."""
        return float(self.residuals @ self.scores)

    @cached_property
    def slope(self) -> float:
        """The mean rise of a score with its residual, which is the curvature of the dispersion."""
        order = max(self.orders, key=len)
        knots = order[np.linspace(0, len(order) - 1, min(_SLOPE_KNOTS, len(order) // 4 + 2)).astype(np.intp)]
        runs = np.diff(self.residuals[knots])
        return float(np.mean(np.diff(self.scores[knots]) / np.maximum(runs, 1e-3 * np.median(runs) or 1)))


@dataclass(frozen=True)
class RankRegression:
    basis: Floats  # Orthonormal, and orthogonal to the intercept.
    offset: float
    groups: Ints | None  # To rank within.

    @cached_property
    def _members(self) -> list[Ints]:
        return [] if self.groups is None else group_members(self.groups)

    def _fitted(self, values: Floats) -> Floats:
        return np.dot(self.basis, self.basis.T @ (values - values.mean(axis=0)))

    def _rough_residuals(self, values: Floats) -> Floats:
        """Those of least squares, with wild values kept from the fit."""
        tame = fenced(values)
        return values - tame.mean() - self._fitted(tame)

    def _rank(self, residuals: Floats) -> _Ranked:
        orders = [rows[np.argsort(residuals[rows])] for rows in self._members] or [np.argsort(residuals)]
        scores = np.empty(len(residuals))
        for order in orders:
            scores[order] = ascending_scores(len(order), self.offset)
        return _Ranked(residuals, orders, scores)

    def _standardised(self, residuals: Floats) -> tuple[Floats, Floats]:
        """The residuals with all groups on one scale, and a basis for what can change ranks within them."""
        if (groups := self.groups) is None:
            return residuals, self.basis
        scales = group_scales(residuals, groups)
        basis = np.empty_like(self.basis)
        for rows in self._members:
            part = self.basis[rows]
            basis[rows] = (part - part.mean(axis=0)) * (scales.min() / scales[rows[0]])
        return residuals / scales, _orthonormal(basis)

    def fit(self, values: Floats) -> _Ranked:
        """Newton steps from least squares. A step that does not lower the dispersion is halved."""
        residuals, basis = self._standardised(self._rough_residuals(values))
        ranked, share = self._rank(residuals), 1.0
        for _ in range(_MOST_STEPS):
            descent = ranked.scores @ basis
            if min(share, 1.0) ** 2 * (descent @ descent) <= _CLOSE_ENOUGH**2 * len(descent):
                break
            trial = self._rank(ranked.residuals - np.dot(basis, descent * (share / ranked.slope)))
            if trial.dispersion < ranked.dispersion:
                # The secant along this step says how much too long or short it was.
                left = float((trial.scores @ basis) @ descent / (descent @ descent))
                ranked, share = trial, share / max(1 - left, 0.5)
            else:
                share /= 2
        return ranked

    def _smoothed(self, ranked: _Ranked) -> Floats:
        """Each score averaged over the residuals that the fit cannot tell from its own."""
        if not self.basis.shape[1]:
            return ranked.scores
        reach, scores = _WINDOW / (ranked.slope * np.sqrt(len(ranked.scores))), np.empty(len(ranked.scores))
        for order in ranked.orders:
            ascending = ranked.residuals[order]
            first = np.searchsorted(ascending, ascending - reach)
            last = np.searchsorted(ascending, ascending + reach, "right")
            sums = np.concatenate([[0], np.cumsum(ranked.scores[order])])
            scores[order] = (sums[last] - sums[first]) / (last - first)
        return scores

    def _untied(self, trait: Floats, ties: Ties, draws: Floats, ranked: bool) -> _Untied:
        values = untie(trait, ties, draws, self._rough_residuals, self.groups, ranked=ranked)
        scores = self._smoothed(self.fit(values))
        tame = fenced(values)
        fitted = self._fitted(tame)
        powers = np.vander(fitted / (fitted.std() or 1), 4)[:, :3] / np.sqrt(len(trait))
        powers -= powers.mean(axis=0)
        curves = _orthonormal(powers - self._fitted(powers))
        on_squares = (scores * scores) @ _orthonormal(powers)
        bend = float(np.sum((scores @ curves) ** 2))
        effect = fitted @ fitted / tame.var()
        bent = chdtrc(curves.shape[1], bend) < _BEND_P and chdtrc(self.basis.shape[1], effect) < _EFFECT_P
        return _Untied(scores, ranked, curves, bool(bent), bend + float(on_squares @ on_squares) / 2)

    def align(self, trait: Floats, ties: Ties, draws: Callable[[], Floats]) -> Alignment:
        """A heavily tied trait is seldom linear on its own scale, so it takes the model that fits best."""
        if len(ties.values) == len(trait):
            return Alignment(self._smoothed(self.fit(trait)))
        personal = draws()
        best = self._untied(trait, ties, personal, ranked=False)
        if not ties.heavy:
            return Alignment(best.scores)
        other = self._untied(trait, ties, personal, ranked=True)
        best = best if best.misfit < other.misfit else other
        if not best.bent:
            return Alignment(best.scores, best.ranked)
        curved = replace(self, basis=np.column_stack([self.basis, best.curves]))
        return Alignment(curved._untied(trait, ties, personal, best.ranked).scores, best.ranked, curved=True)
