"""The two stages: a trait to the outcome of each approach, and each outcome to its fit."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gwas2stage.approaches import Approach, Outcome
from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.aligned import Alignment, align
from gwas2stage.models.ranks import group_members, rank_normalise, tie_tolerance
from gwas2stage.models.regression import Fit, LeastSquares, Regression, marginal_residuals
from gwas2stage.threads import lazy


@dataclass(frozen=True)
class Ranking:
    """How values become normal scores."""

    offset: float = 0.5
    groups: Ints | None = None
    rescale: bool = False  # Multiply the scores by the SD of the stage-1 residuals, within each group.


@dataclass
class TwoStages:
    """One trait on one design. Each outcome is computed once."""

    trait: Floats
    regression: Regression
    covariates: Floats  # (samples, k), with an indicator for every level of a category
    draws: Callable[[], Floats]  # A uniform number for each sample, to break ties.
    ranking: Ranking = field(default_factory=Ranking)
    _outcomes: dict[Outcome, Floats] = field(default_factory=dict, init=False)

    @lazy
    def first_stage(self) -> Fit:
        return self.regression.fit(self.trait, adjusted=True)

    @lazy
    def residuals(self) -> Floats:
        return marginal_residuals(self.regression, self.trait, self.first_stage)

    @lazy
    def alignment(self) -> Alignment:
        return align(self.trait, self.covariates, self.draws, self.ranking.offset, self.ranking.groups)

    @lazy
    def least_squares(self) -> LeastSquares:
        """The regression on the same design as if the samples were independent."""
        regression = self.regression
        return regression if isinstance(regression, LeastSquares) else LeastSquares(regression.basis)

    @property
    def aligned_sd(self) -> float:
        """The SD of the aligned scores. One for each group would undo their independence."""
        return float(self.residuals.std(ddof=1)) if self.ranking.rescale else 1.0

    def normal_scores(self, values: Floats, tolerance: float) -> Floats:
        scores = rank_normalise(values, self.ranking.offset, tolerance, self.ranking.groups)
        if self.ranking.rescale:
            groups = np.zeros(len(scores), int) if self.ranking.groups is None else self.ranking.groups
            for members in group_members(groups):
                scores[members] *= self.residuals[members].std(ddof=1)
        return scores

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
    "aligned rank": lambda stages: stages.alignment.scores * stages.aligned_sd,
}
