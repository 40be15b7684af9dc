"""The two stages: a trait to the outcome of each approach, and each outcome to its fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gwas2stage.approaches import Approach, Outcome
from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.aligned import Alignment, RankRegression
from gwas2stage.models.ranks import group_members, group_scales, rank_normalise, tie_tolerance
from gwas2stage.models.regression import Fit, Regression, marginal_residuals
from gwas2stage.models.spread import Spread, Strata, strata, unequal_spreads
from gwas2stage.models.ties import Ties
from gwas2stage.samples.cohort import Factor


@dataclass(frozen=True)
class Ranking:
    offset: float = 0.5
    groups: Ints | None = None
    rescale: bool = False  # Multiply the scores by the SD of the stage-1 residuals, within each group.


@dataclass(frozen=True)
class People:
    """What RN-Aligned-Adj and the recommendation know of the samples, beyond the design."""

    draws: Callable[[], Floats]  # A uniform draw for each, to break ties.
    factors: Sequence[Factor] = ()  # Groups that the model gives one variance.
    variance_groups: Sequence[Ints] = ()  # Groups whose variances it allows for.


@dataclass
class TwoStages:
    """One trait on one design. Each outcome is computed once."""

    trait: Floats
    regression: Regression
    people: People
    ranking: Ranking = field(default_factory=Ranking)
    _outcomes: dict[Outcome, Floats] = field(default_factory=dict, init=False)

    @cached_property
    def first_stage(self) -> Fit:
        return self.regression.fit(self.trait, adjusted=True)

    @cached_property
    def residuals(self) -> Floats:
        return marginal_residuals(self.regression, self.trait, self.first_stage)

    @cached_property
    def ties(self) -> Ties:
        return Ties.of(self.trait)

    @cached_property
    def spreads(self) -> list[Spread]:
        if not self.people.factors:
            return []
        residuals, scores = self.residuals, self.outcome("ranked residual")
        for groups in self.people.variance_groups:
            residuals, scores = (values / group_scales(values, groups) for values in (residuals, scores))
        return unequal_spreads(residuals, scores, self.people.factors)

    @cached_property
    def strata(self) -> Strata:
        return strata(self.ranking.groups, self.people.factors, self.spreads)

    @cached_property
    def alignment(self) -> Alignment:
        regression = RankRegression(self.regression.basis, self.ranking.offset, self.strata.cells)
        return regression.align(self.trait, self.ties, self.people.draws)

    def rescaled(self, scores: Floats) -> Floats:
        if not self.ranking.rescale:
            return scores
        scales = np.empty(len(scores))
        groups = np.zeros(len(scores), int) if self.ranking.groups is None else self.ranking.groups
        for members in group_members(groups):
            scales[members] = self.residuals[members].std(ddof=1)
        return scores * scales

    def normal_scores(self, values: Floats, tolerance: float) -> Floats:
        return self.rescaled(rank_normalise(values, self.ranking.offset, tolerance, self.ranking.groups))

    def outcome(self, kind: Outcome) -> Floats:
        if kind not in self._outcomes:
            self._outcomes[kind] = _OUTCOMES[kind](self)
        return self._outcomes[kind]

    def fit(self, approach: Approach) -> Fit:
        return self.regression.fit(self.outcome(approach.outcome), approach.adjusted)


_OUTCOMES: dict[Outcome, Callable[[TwoStages], Floats]] = {
    "residual": lambda stages: stages.residuals,
    "ranked residual": lambda stages: stages.normal_scores(stages.residuals, tie_tolerance(stages.trait)),
    "ranked trait": lambda stages: stages.normal_scores(stages.trait, 0.0),
    "aligned rank": lambda stages: stages.rescaled(stages.alignment.scores),
}
