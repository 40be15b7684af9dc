"""Whether the paper's RN-Resid-Adj can be trusted on a trait, from its null model alone."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from gwas2stage.arrays import Ints
from gwas2stage.models.regression import LeastSquares
from gwas2stage.models.stages import TwoStages

_FALSE_ALARMS = 0.01  # For one trait, over all moments and covariates.
# A sure dependence of spread or shape is harmless below this correlation, which moves the variance of a
# covariate's top tenth by 2.5%. A bend in the mean does more harm the larger the study is.
_HARMLESS_CORRELATION = 0.01
_HARMLESS_SKEWNESS, _NOTABLE_TIE = 0.2, 0.05
_FINDINGS = (
    "its scores follow {} along a curve",
    "the spread of its scores varies with {}",
    "the skew of its scores varies with {}",
    "the tails of its scores vary with {}",
)


def doubt(stages: TwoStages, names: Sequence[str], variance_groups: Ints | None) -> str:
    """Why RN-Resid-Adj may be inflated, as a clause, or nothing. `names` are those of the covariates."""
    alignment = stages.alignment
    scores = LeastSquares(stages.regression.basis).fit(stages.outcome("ranked residual"), True).projected
    groups = np.zeros(len(scores), np.intp) if variance_groups is None else variance_groups
    scores = scores / np.sqrt(np.bincount(groups, scores * scores) / np.bincount(groups) + 1e-300)[groups]
    z = np.abs(alignment.directions.z(scores[alignment.order]))
    z[1:][z[1:] < _HARMLESS_CORRELATION * np.sqrt(len(scores))] = 0
    moment, direction = np.unravel_index(z.argmax(), z.shape)
    share = alignment.ties.largest_share
    tied = f"{share:.0%} of the samples share one value and " if share >= _NOTABLE_TIE else ""
    if z.max() > -ndtri(_FALSE_ALARMS / 2 / z.size):
        covariate = [*names, "the covariates' combined effect"][alignment.directions.owners[direction]]
        return f"{tied}{_FINDINGS[moment].format(covariate)} (z = {z.max():.1f})"
    if tied and abs(skewness := (scores * scores) @ scores / len(scores)) > _HARMLESS_SKEWNESS:
        return f"{tied}its scores stay skewed (skewness {skewness:.1f})"
    return ""
