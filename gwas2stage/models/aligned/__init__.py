"""Stage 1 of RN-Aligned-Adj: normal scores that are independent of the covariates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.aligned.dependence import Directions, decorrelating
from gwas2stage.models.aligned.location import Ranked, rank_regression
from gwas2stage.models.aligned.ties import Ties, untie
from gwas2stage.models.ranks import rank_normalise

# In units of a chi-squared statistic whose mean is 12 on the right scale. The trait's own scale is kept
# unless it fits badly and the other fits clearly better.
_BAD_MISFIT, _CLEARLY_BETTER = 20, 8
_SURE_BEND = 3  # In standard errors.
_MIDDLE = (0.35, 0.65)  # The quantiles between which the trait's units are compared with its normal scores.


@dataclass(frozen=True)
class Alignment:
    """The aligned scores of one trait, and what was learnt on the way."""

    scores: Floats
    ties: Ties
    ranked_first: bool  # The covariates act linearly on the trait's normal scores, and not on the trait.
    trait_units: float | None  # Of one unit of the scores, near the median. None if the middle is all tied.
    directions: Directions  # Their last covariate is the fitted value.
    order: Ints  # The samples, as `directions` lists them.


@dataclass(frozen=True)
class _Scale:
    """The rank regression of the trait on one scale."""

    values: Floats
    fit: Ranked

    @property
    def fitted(self) -> Floats:
        fitted = self.values - self.fit.residuals
        # Without a covariate effect, the differences are only rounding.
        return (fitted - fitted.mean()) * (fitted.std() > 1e-9 * np.abs(fitted).max())

    def misfit(self, leverages: Floats) -> float:
        """On a wrong scale, the mean, spread and shape of the scores follow the fitted values."""
        directions = Directions.of(self.fitted[None], np.ones(1, bool), leverages)
        return float(np.square(directions.sums(self.fit.scores)).sum())


def _trait_units(trait: Floats, fit: Ranked, ranked_first: bool) -> float | None:
    low, high = trait[np.multiply(_MIDDLE, len(trait)).astype(int)]
    per_unit = (high - low) / np.ptp(ndtri(_MIDDLE)) if ranked_first else 1.0
    return float(per_unit / fit.slope) or None


def align(
    trait: Floats, covariates: Floats, draws: Callable[[], Floats], offset: float, groups: Ints | None
) -> Alignment:
    """Score a trait, given its (samples, k) `covariates`, which may be collinear.

    `draws` gives a uniform number for each sample, to break ties. Ranks are taken within `groups`.
    """
    # Sums are taken in the trait's order, so that no rounding, and so no rank, depends on the files' order.
    order, personal = np.argsort(trait), np.empty(0)
    if len((ties := Ties.of(trait[order])).values) < len(trait):
        by_draw = np.argsort(personal := draws())
        order = by_draw[np.argsort(trait[by_draw], kind="stable")]
        personal = personal[order]
    trait, groups = trait[order], None if groups is None else groups[order]
    columns = np.empty((covariates.shape[1] + 1, len(trait)))
    columns[:-1] = covariates.take(order, axis=0).T
    straight, low, high = columns[:-1], columns[:-1].min(axis=1), columns[:-1].max(axis=1)
    continuous = ((straight > low[:, None]) & (straight < high[:, None])).any(axis=1)
    straight -= np.where(low < high, straight.mean(axis=1), low)[:, None]
    basis = (decorrelating(straight @ straight.T).T @ straight).T
    leverages = np.minimum(np.einsum("ij,ij->i", basis, basis), 1)

    def on_scale(ranked: bool) -> _Scale:
        values = untie(trait, ties, personal, basis, ranked=ranked)
        return _Scale(values, rank_regression(values, basis))

    scale, ranked_first = on_scale(ranked=False), False
    if (misfit := scale.misfit(leverages)) > _BAD_MISFIT:
        other = on_scale(ranked=True)
        if ranked_first := other.misfit(leverages) < misfit - _CLEARLY_BETTER:
            scale = other
    columns[-1], fit = scale.fitted, scale.fit
    directions = Directions.of(columns, np.append(continuous, True), leverages)
    # A bend is best removed on the trait's own scale, where the errors keep their shape.
    if (sure := directions.bent & (np.abs(directions.z(fit.scores)[0]) > _SURE_BEND)).any():
        curves = directions.transform[:, sure].T @ directions.functions
        fit = rank_regression(scale.values, np.vstack([basis.T, curves]).T)
    plain = groups is None and offset == 0.5
    start = fit.scores if plain else rank_normalise(fit.residuals, offset, groups=groups)
    scores = np.empty(len(trait))
    scores[order] = directions.independent(start, offset, groups)
    return Alignment(scores, ties, ranked_first, _trait_units(trait, fit, ranked_first), directions, order)
