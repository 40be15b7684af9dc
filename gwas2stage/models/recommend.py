"""Which approach to trust, from the null model alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from gwas2stage.arrays import Floats
from gwas2stage.models.stages import TwoStages
from gwas2stage.samples.cohort import Factor

_HEAVY_TIE_SHARE = 0.1
_CLEAR_VARIANCE_RATIO, _CLEAR_P = 1.2, 1e-4


@dataclass(frozen=True)
class Recommendation:
    approach: str | None
    reason: str = ""  # Why it is not RN-Resid-Adj.


def _variances_differ(scores: Floats, factor: Factor) -> bool:
    sizes, squares = np.bincount(factor.codes), scores * scores
    variances = np.bincount(factor.codes, squares) / sizes
    statistic = sizes @ (variances - squares.mean()) ** 2 / squares.var()
    return (
        chdtrc(len(sizes) - 1, statistic) < _CLEAR_P
        and variances.max() > _CLEAR_VARIANCE_RATIO * variances.min()
    )


def recommend(stages: TwoStages, categorical: Sequence[Factor]) -> Recommendation:
    share = np.unique(stages.trait, return_counts=True)[1].max() / len(stages.trait)
    if share >= _HEAVY_TIE_SHARE:
        return Recommendation(None, f"heavy ties: {share:.0%} of the samples share one value")
    for factor in categorical:
        if _variances_differ(stages.outcome("ranked residual"), factor):
            return Recommendation(None, f"residual variance differs between the levels of {factor.name}")
    return Recommendation("RN-Resid-Adj")
