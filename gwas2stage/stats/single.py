"""Wald and score tests of one variant or one burden, from U = g'Pr, V = g'Pg and S = r'Pr."""

import sys
from typing import Any, NamedTuple

import numpy as np

from gwas2stage.arrays import Floats
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.stats.tails import LN10, neg_log10_p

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


def estimate_each(scores: Floats, variances: Floats, outcome_squares: float, residual_df: int) -> Estimates:
    """Return `estimate` for vectors of U and V, in one compiled pass. All are NaN where V is."""
    out = np.empty((4, len(scores)))
    _estimate_each(scores, variances, outcome_squares, residual_df, out)
    return Estimates(*out)


def single_tests(
    sums: Floats, outcome_squares: float, residual_df: int, normal_reference: bool
) -> dict[str, Floats]:
    """Return each test's -log10 p by the test's name, and the other statistics by their columns' names.

    `sums` is (2, variants), with U and V. For an interaction it has two more rows: U and V of the product of
    variant and exposure, given the variant. The joint test is then the F test of both terms.
    """
    found = estimate_each(sums[0], sums[1], outcome_squares, residual_df)
    tests = {
        "beta": found.beta,
        "standard_error": found.standard_error,
        "score_z": found.score_z,
        "wald": neg_log10_p(found.wald_t, None if normal_reference else residual_df - 1),
        "score": neg_log10_p(found.score_z),
    }
    if len(sums) > 2:
        first, df = sums[0] * found.beta, residual_df - 2
        product = estimate(sums[2], sums[3], outcome_squares - first, residual_df - 1)
        joint_f = (first + sums[2] * product.beta) / (2 * sums[3] * product.standard_error**2)
        tests |= {
            "interaction_beta": product.beta,
            "interaction_standard_error": product.standard_error,
            "interaction": neg_log10_p(product.wald_t, None if normal_reference else df),
            # With two degrees of freedom, both tails have a closed form.
            "joint": (joint_f if normal_reference else df / 2 * np.log1p(2 * joint_f / df)) / LN10,
        }
    return tests
