"""SKAT and burden tests, from the scores G P r and covariances G P G' of a set's variants."""

from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.stats.mixture import neg_log10_tails
from gwas2stage.stats.tridiagonal import tridiagonal

_CANCELLED_SHARE = 1e-8


def variant_weights(minor_frequencies: Floats, kind: str) -> Floats:
    """The Beta(1, 25) density, or 1."""
    return 25 * (1 - minor_frequencies) ** 24 if kind == "beta" else np.ones(len(minor_frequencies))


@dataclass(frozen=True)
class SetTests:
    """One value for each outcome."""

    skat_q: Floats
    skat_neg_log10_p: Floats
    burden_variances: Floats  # NaN where the design explains the burden.


def set_tests(scores: Floats, covariances: Floats, designs: Ints, dispersions: Floats) -> SetTests:
    """For weighted variants. Outcomes of one design share a covariance matrix, and so its eigenvalues.

    scores: (outcomes, variants).  covariances: (designs, variants, variants).
    dispersions: each outcome's r'Pr / (n - p).
    """
    squares = np.vecdot(scores, scores) / dispersions
    reduced = np.array([tridiagonal(covariance) for covariance in covariances])
    burden = covariances.sum(axis=(1, 2))
    burden[burden <= _CANCELLED_SHARE * reduced[:, 0].sum(axis=1)] = np.nan
    return SetTests(squares / dispersions, neg_log10_tails(reduced[designs], squares), burden[designs])
