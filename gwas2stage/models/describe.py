"""What run.json records of a null model. All of it is summed or binned over people."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from gwas2stage.approaches import APPROACHES
from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.design import Design
from gwas2stage.models.ranks import standard_deviation
from gwas2stage.models.regression import Fit
from gwas2stage.models.stages import TwoStages
from gwas2stage.record import Descriptives, Distribution, Estimate, FitRecord, Residuals

# Fixed bins, because a range taken from the data would give away the extreme people's values.
_BINS, _BIN_LIMIT = 48, 6.0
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


def _distribution(values: Floats) -> Distribution:
    count = len(values)
    standard = values - values.sum() / count
    sd = math.sqrt(standard @ standard / (count - 1))
    standard *= 1 / (sd or 1)
    squares = standard * standard
    skewness, kurtosis = squares @ standard / count, squares @ squares / count - 3
    places = (standard * (_BINS / 2 / _BIN_LIMIT) + _BINS / 2).clip(0, _BINS - 1).astype(np.intp)
    return Distribution(sd, float(skewness), float(kurtosis), np.bincount(places, None, _BINS).tolist())


def describe_trait(stages: TwoStages) -> Descriptives:
    """Each quartile is the mean of five people's values, so that it is nobody's own."""
    ascending = stages.trait.take(stages.alignment.order)
    starts = [max(len(ascending) * quarter // 4 - 2, 0) for quarter in (1, 2, 3)]
    quartiles = [sum(five) / len(five) for five in (ascending[at : at + 5].tolist() for at in starts)]
    return Descriptives(float(ascending.sum()) / len(ascending), standard_deviation(ascending), quartiles)


def describe_residuals(stages: TwoStages) -> Residuals:
    ties, ranked = stages.alignment.ties, _distribution(stages.outcome("ranked residual"))
    return Residuals(
        _BIN_LIMIT, ties.largest_share, len(ties.values), _distribution(stages.residuals), ranked
    )


def _fixed_effects(design: Design, fit: Fit) -> list[Estimate]:
    to_covariates = np.eye(fit.rank)
    if fit.rank > 1:
        to_covariates[1:, 1:] = design.transform
        to_covariates[0, 1:] = -design.means @ design.transform
    estimates = to_covariates @ fit.coefficients
    errors = np.sqrt(((to_covariates @ fit.coefficient_covariance) * to_covariates).sum(axis=1))
    return list(map(Estimate, ["intercept", *design.names], estimates.tolist(), errors.tolist()))


def _beta_unit(approach: str, stages: TwoStages) -> str:
    if APPROACHES[approach].outcome == "residual":
        return "trait units per effect allele"
    if stages.ranking.rescale:
        return "normal scores times the residual SD, per effect allele"
    return "normal scores (SD 1) per effect allele"


def describe_fit(design: Design, stages: TwoStages, fit: Fit, approach: str | None = None) -> FitRecord:
    """The record of an approach's stage 2, or else of stage 1."""
    found: dict[str, Any] = {"beta_unit": approach and _beta_unit(approach, stages)}
    if not stages.least_squares.fits_someone_exactly:
        found["fixed_effects"] = _fixed_effects(design, fit)
    if approach and APPROACHES[approach].outcome == "aligned rank":
        units = stages.alignment.trait_units and stages.alignment.trait_units / stages.aligned_sd
        found |= {"ranked_first": stages.alignment.ranked_first, "trait_units_per_beta": units}
    return (
        replace(fit.mixed.record, **found)
        if fit.mixed
        else FitRecord(residual_variance=fit.dispersion, **found)
    )


def doubt(stages: TwoStages, names: Sequence[str], variance_groups: Ints | None) -> str:
    """Why RN-Resid-Adj may be inflated, as a clause, or nothing. `names` are those of the covariates."""
    alignment = stages.alignment
    scores = stages.least_squares.fit(stages.outcome("ranked residual"), adjusted=True).projected
    if variance_groups is None:
        scores /= math.sqrt(scores @ scores / len(scores) + 1e-300)
    else:
        variances = np.bincount(variance_groups, scores * scores) / np.bincount(variance_groups)
        scores /= np.sqrt(variances + 1e-300)[variance_groups]
    z = np.abs(alignment.directions.z(scores.take(alignment.order)))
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
