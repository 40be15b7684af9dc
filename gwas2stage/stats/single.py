"""Wald and score tests of one variant or one burden, from U = g'Pr, V = g'Pg and S = r'Pr."""

import sys
from typing import Any, NamedTuple

import numpy as np

from gwas2stage.arrays import Floats
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.stats.tails import neg_log10_p, p_value

_EPSILON = sys.float_info.epsilon


class Estimates(NamedTuple):
    """These are the effects of some variants, with the statistics of their Wald and score tests."""

    beta: Floats
    standard_error: Floats
    wald_t: Floats  # It has residual_df - 1 degrees of freedom.
    score_z: Floats


@inline
def estimate(scores: Any, variances: Any, outcome_squares: Any, residual_df: int) -> Estimates:
    """For U, V and S that are numbers, or arrays that broadcast. `residual_df` is n - p of the null model."""
    beta = scores / variances
    # Rounding can take a perfect fit below zero.
    unexplained = np.maximum(outcome_squares - scores * beta, outcome_squares * _EPSILON)
    standard_error = np.sqrt(unexplained / (variances * (residual_df - 1)))
    score_z = scores / np.sqrt(variances * (outcome_squares / residual_df))
    return Estimates(beta, standard_error, beta / standard_error, score_z)


@kernel()
def _estimate_each(
    scores: Floats, variances: Floats, outcome_squares: float, residual_df: int, out: Floats
) -> None:
    for index in range(len(scores)):
        found = estimate(scores[index], variances[index], outcome_squares, residual_df)
        out[0, index], out[1, index], out[2, index], out[3, index] = found


def single_tests(
    scores: Floats, variances: Floats, outcome_squares: float, residual_df: int, normal_reference: bool
) -> dict[str, Floats]:
    """By their columns' names. All are NaN where V is."""
    beta, standard_error, wald_t, score_z = estimates = np.empty((4, len(scores)))
    _estimate_each(scores, variances, outcome_squares, residual_df, estimates)
    wald = neg_log10_p(wald_t, None if normal_reference else residual_df - 1)
    return {
        "beta": beta,
        "standard_error": standard_error,
        "p_value": p_value(wald),
        "neg_log_10_p_value": wald,
        "score_z": score_z,
        "score_p_value": p_value(neg_log10_p(score_z)),
    }
