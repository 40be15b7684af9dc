"""Stage 1 of RN-Aligned-Adj: normal scores that are independent of the covariates."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.aligned.dependence import Directions, decorrelating
from gwas2stage.models.aligned.location import Ranked, rank_regression
from gwas2stage.models.aligned.ties import Ties, untie
from gwas2stage.models.ranks import rank_normalise
from gwas2stage.threads import lazy

# In units of a chi-squared statistic whose mean is 12 on the right scale. The trait's own scale is kept
# unless it fits badly and the other fits clearly better.
_BAD_MISFIT, _CLEARLY_BETTER = 20, 8
_ENOUGH_TO_CHOOSE = 25_000  # Samples. What so many cannot tell apart, the corrections will mend.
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
class _People:
    """The samples by ascending trait value."""

    trait: Floats
    covariates: Floats  # (k, samples), centred
    draws: Floats  # Empty where there are no ties.

    @lazy
    def ties(self) -> Ties:
        return Ties.of(self.trait)

    @lazy
    def basis(self) -> Floats:
        """(samples, k) columns B, such that B B' projects on the covariates."""
        return (decorrelating(self.covariates @ self.covariates.T).T @ self.covariates).T

    @lazy
    def leverages(self) -> Floats:
        return np.minimum(np.einsum("ij,ij->i", self.basis, self.basis), 1)

    def every(self, step: int) -> "_People":
        if step == 1:
            return self
        return _People(self.trait[::step], _centred(self.covariates[:, ::step].copy()), self.draws[::step])

    def regress(self, ranked: bool) -> "_Scale":
        """The rank regression of the trait, or of its normal scores if `ranked`."""
        values = untie(self.trait, self.ties, self.draws, self.basis, ranked=ranked)
        fit = rank_regression(values, self.basis)
        columns = np.vstack([self.covariates, _fitted(values, fit)])
        inside = (columns > columns.min(axis=1)[:, None]) & (columns < columns.max(axis=1)[:, None])
        directions = Directions.of(columns, inside.any(axis=1), self.leverages)
        # A bend is best removed here, where the errors still have their own shape.
        if (sure := directions.bent & (np.abs(directions.z(fit.scores)[0]) > _SURE_BEND)).any():
            owners = np.unique(directions.owners[sure])
            bends = directions.functions[np.isin(directions.owners, owners) & directions.bent]
            curves = np.vstack([self.covariates, bends, _centred(columns[owners] ** 2)])
            fit = rank_regression(values, replace(self, covariates=curves).basis)
        # On a wrong scale, the mean, spread and shape of the scores follow the fitted values.
        along = Directions.of(_fitted(values, fit)[None], np.ones(1, bool), self.leverages)
        return _Scale(ranked, fit, directions, float(np.square(along.sums(fit.scores)).sum()))


@dataclass(frozen=True)
class _Scale:
    """The regression on one scale."""

    ranked: bool
    fit: Ranked
    directions: Directions
    misfit: float

    def trait_units(self, trait: Floats) -> float | None:
        low, high = trait[np.multiply(_MIDDLE, len(trait)).astype(int)]
        return float(((high - low) / np.ptp(ndtri(_MIDDLE)) if self.ranked else 1) / self.fit.slope) or None


def _fitted(values: Floats, fit: Ranked) -> Floats:
    """Centred, and exactly zero where the covariates have no effect but rounding."""
    fitted = values - fit.residuals
    return (fitted - fitted.mean()) * (fitted.std() > 1e-9 * np.abs(fitted).max())


def _centred(rows: Floats) -> Floats:
    """In place. A constant row becomes exactly zero."""
    rows -= rows[:, :1].copy()
    rows -= rows.mean(axis=1, keepdims=True)
    return rows


def _linear_scale(people: _People) -> _Scale:
    """The regression on the scale on which the covariates act more nearly linearly."""
    judges = people.every(-(-len(people.trait) // _ENOUGH_TO_CHOOSE))
    best = judges.regress(ranked=False)
    if best.misfit > _BAD_MISFIT and (other := judges.regress(True)).misfit < best.misfit - _CLEARLY_BETTER:
        best = other
    return best if judges is people else people.regress(best.ranked)


def align(
    trait: Floats, covariates: Floats, draws: Callable[[], Floats], offset: float, groups: Ints | None
) -> Alignment:
    """Score a trait, given its (samples, k) `covariates`, which may be collinear.

    `draws` gives a uniform number for each sample, to break ties. Ranks are taken within `groups`.
    """
    # Sums are taken in the trait's order, so that no rounding, and so no rank, depends on the files' order.
    order = np.argsort(trait)
    personal: Floats = np.empty(0)
    if not (steps := np.diff(trait[order]) > 0).all():
        personal = draws()[order]
        within_ties = np.argsort(np.append(0, np.cumsum(steps)) + personal / 2)
        order, personal = order[within_ties], personal[within_ties]
    people = _People(trait[order], _centred(covariates.take(order, axis=0).T.copy()), personal)
    scale, scores = _linear_scale(people), np.empty(len(trait))
    start, groups = scale.fit.scores, None if groups is None else groups[order]
    if groups is not None or offset != 0.5:
        start = rank_normalise(scale.fit.residuals, offset, groups=groups)
    scores[order] = scale.directions.independent(start, offset, groups)
    units = scale.trait_units(people.trait)
    return Alignment(scores, people.ties, scale.ranked, units, scale.directions, order)
