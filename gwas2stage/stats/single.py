"""Wald and score tests of one variant or one burden, from U = g'Pr, V = g'Pg and S = r'Pr."""

from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Floats


@dataclass(frozen=True)
class Estimates:
    beta: Floats
    standard_error: Floats
    wald_t: Floats  # It has residual_df - 1 degrees of freedom.
    score_z: Floats


def estimate(
    scores: Floats, variances: Floats, outcome_squares: float | Floats, residual_df: int
) -> Estimates:
    """Element by element, for U, V and S that broadcast. `residual_df` is n - p of the null model."""
    beta = scores / variances
    # Rounding can take a perfect fit below zero.
    unexplained = np.maximum(outcome_squares - scores * beta, outcome_squares * np.finfo(float).eps)
    standard_error = np.sqrt(unexplained / (variances * (residual_df - 1)))
    score_z = scores / np.sqrt(variances * (outcome_squares / residual_df))
    return Estimates(beta, standard_error, beta / standard_error, score_z)
