"""SKAT and burden tests, from the scores G P r and covariances G P G' of a set's variants."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.stats.mixture import neg_log10_tails, tridiagonals

_CANCELLED_SHARE = 1e-8


def variant_weights(minor_frequencies: Floats, kind: str) -> Floats:
    """The Beta(1, 25) density, or 1."""
    return 25 * (1 - minor_frequencies) ** 24 if kind == "beta" else np.ones(len(minor_frequencies))


@dataclass(frozen=True)
class SetTests:
    """The statistics of some sets. Each array is (outcomes, sets)."""

    skat_q: Floats
    skat_neg_log10_p: Floats
    burden_scores: Floats
    burden_variances: Floats  # NaN where the design explains the burden.


def set_tests(
    scores: Floats, covariances: Floats, designs: Ints, dispersions: Floats, sets: Sequence[Ints]
) -> SetTests:
    """For `sets` among some weighted variants. Outcomes of one design share a covariance matrix.

    scores: (outcomes, variants).  covariances: (designs, variants, variants).
    dispersions: each outcome's r'Pr / (n - p).
    """
    members, starts = np.concatenate(sets), np.cumsum([0, *map(len, sets)])
    scores, dispersions = scores.take(members, axis=1), dispersions[:, None]
    squares = np.add.reduceat(scores * scores, starts[:-1], axis=1) / dispersions
    reduced, units, burden = tridiagonals(covariances, members, starts)
    burden[burden <= _CANCELLED_SHARE * units * np.add.reduceat(reduced[:, 0], starts[:-1], axis=1)] = np.nan
    tails = neg_log10_tails(reduced, starts, designs, squares / units[designs])
    return SetTests(
        squares / dispersions, tails, np.add.reduceat(scores, starts[:-1], axis=1), burden[designs]
    )
