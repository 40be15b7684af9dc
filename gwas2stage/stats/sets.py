"""SKAT and burden tests, from the scores G P r and covariances G P G' of a set's variants."""

from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Floats
from gwas2stage.stats.mixture import neg_log10_tail

_CANCELLED_SHARE = 1e-8


def variant_weights(minor_frequencies: Floats, kind: str) -> Floats:
    """The Beta(1, 25) density, or 1."""
    return 25 * (1 - minor_frequencies) ** 24 if kind == "beta" else np.ones(len(minor_frequencies))


@dataclass(frozen=True)
class SetTests:
    """One value for each outcome."""

    skat_q: Floats
    skat_neg_log10_p: Floats
    burden_score: Floats
    burden_variance: float  # NaN where the design explains the burden.


def set_tests(scores: Floats, covariance: Floats, dispersions: Floats) -> SetTests:
    """For weighted variants, and outcomes that share one P and so one set of eigenvalues.

    scores: (outcomes, variants).  dispersions: each outcome's r'Pr / (n - p).
    """
    squares = np.square(scores).sum(axis=1) / dispersions
    burden_variance = covariance.sum()
    if burden_variance <= _CANCELLED_SHARE * covariance.trace():
        burden_variance = np.nan
    tail = neg_log10_tail(np.linalg.eigvalsh(covariance), squares)
    return SetTests(squares / dispersions, tail, scores.sum(axis=1), burden_variance)
