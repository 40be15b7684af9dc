"""What run.json records of a null model. All of it is summed or binned over people."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gwas2stage.approaches import APPROACHES
from gwas2stage.arrays import Floats
from gwas2stage.models.design import Design
from gwas2stage.models.regression import Fit
from gwas2stage.models.stages import TwoStages

# Fixed bins, because a range taken from the data would give away the extreme people's values.
_BINS, _BIN_LIMIT = 48, 6.0


def _distribution(values: Floats) -> dict[str, Any]:
    sd = values.std(ddof=1)
    standard = (values - values.mean()) / (sd or 1)
    squares = standard * standard
    bins = np.clip((standard + _BIN_LIMIT) * (_BINS / 2 / _BIN_LIMIT), 0, _BINS - 1).astype(np.intp)
    return {
        "sd": float(sd),
        "skewness": float((squares * standard).mean()),
        "excess_kurtosis": float((squares * squares).mean() - 3),
        "histogram": np.bincount(bins, minlength=_BINS).tolist(),
    }


def describe_residuals(stages: TwoStages) -> dict[str, Any]:
    """The histograms have equal bins from -`bin_limit` to `bin_limit` SDs, and the outer two are open."""
    return {
        "bin_limit": _BIN_LIMIT,
        "largest_tie_share": stages.alignment.ties.largest_share,
        "distinct_values": len(stages.alignment.ties.values),
        "raw": _distribution(stages.residuals),
        "ranked": _distribution(stages.outcome("ranked residual")),
    }


def _fixed_effects(design: Design, fit: Fit) -> list[dict[str, Any]]:
    to_covariates = np.eye(fit.rank)
    if fit.rank > 1:
        to_covariates[1:, 1:] = design.transform
        to_covariates[0, 1:] = -design.means @ design.transform
    estimates = to_covariates @ fit.coefficients
    errors = np.sqrt(((to_covariates @ fit.coefficient_covariance) * to_covariates).sum(axis=1))
    return [
        {"term": term, "estimate": float(estimate), "standard_error": float(error)}
        for term, estimate, error in zip(["intercept", *design.names], estimates, errors, strict=False)
    ]


def _fits_someone_exactly(basis: Floats) -> bool:
    """As a level with one member does. The fixed effects would then add up to that person's value."""
    return bool(np.vecdot(basis, basis).max() + 1 / len(basis) > 1 - 1e-6)


def _describe_fit(design: Design, fit: Fit, withheld: bool) -> dict[str, Any]:
    variances = (
        fit.mixed.record if fit.mixed else {"residual_variance": fit.outcome_squares / fit.residual_df}
    )
    return {"fixed_effects": [] if withheld else _fixed_effects(design, fit), **variances}


def _beta_unit(approach: str, stages: TwoStages) -> str:
    if APPROACHES[approach].outcome == "residual":
        return "trait units per effect allele"
    if stages.ranking.rescale:
        return "normal scores times the residual SD, per effect allele"
    return "normal scores (SD 1) per effect allele"


def _describe_alignment(approach: str, stages: TwoStages) -> dict[str, Any]:
    if APPROACHES[approach].outcome != "aligned rank":
        return {}
    units = stages.alignment.trait_units
    return {
        "ranked_first": stages.alignment.ranked_first,
        "trait_units_per_beta": units and units / stages.aligned_sd,
    }


def describe_fits(design: Design, stages: TwoStages, fits: Mapping[str, Fit]) -> dict[str, Any]:
    withheld = _fits_someone_exactly(stages.regression.basis)
    return {
        "stage_1": _describe_fit(design, stages.first_stage, withheld),
        "approaches": {
            name: {
                "beta_unit": _beta_unit(name, stages),
                **_describe_alignment(name, stages),
                **_describe_fit(design, fit, withheld),
            }
            for name, fit in fits.items()
        },
    }
