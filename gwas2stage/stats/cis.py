"""A p-value for a trait from the smallest in its cis window, and q-values over traits."""

import math

import numpy as np

from gwas2stage.arrays import Floats
from gwas2stage.stats.tails import LN10

_NEWTON_STEPS = 8
_NULL_P = 0.5  # Storey's lambda: traits with a larger p-value are taken to have no effect.


def _log_hazard(neg_log10_p: Floats) -> Floats:
    """Return log(-log(1 - p)), which is log p for a small p. Over independent tests, -log(1 - p) adds up."""
    p = np.clip(10.0**-neg_log10_p, 1e-12, 1 - 1e-12)
    return np.log(-np.log1p(-p) / p) - neg_log10_p * LN10


def _weibull_fit(logs: Floats) -> tuple[float, float]:
    """Return the likeliest shape k, at most 1, and scale s of P(log h < x) = 1 - exp(-exp(k (x - s)))."""
    centred, shape = logs - logs.mean(), 1.0
    for _ in range(_NEWTON_STEPS):
        weights = np.exp(shape * centred)
        mean, square = (weights @ centred**power / weights.sum() for power in (1, 2))
        shape = min(max(shape - (mean - 1 / shape) / (square - mean**2 + 1 / shape**2), shape / 2), 1.0)
    return shape, logs.mean() + math.log(np.exp(shape * centred).mean()) / shape


def trait_neg_log10_p(lead: float, null_maxima: Floats, tested: int, unlinked: int) -> float:
    """Return -log10 of the chance that a trait with no cis effect has a lead variant of this -log10 p.

    `null_maxima` has the lead's -log10 p in each null draw. They cover the `tested` variants but for the
    `unlinked`, which count as independent. With M independent tests, h = -log(1 - p) of the lead is
    exponential with rate M. LD flattens that into a Weibull distribution, which is fitted to the draws and
    kept between one test and `tested` tests.
    """
    own = float(_log_hazard(np.array(lead)))
    total = own + math.log(unlinked) if unlinked else -math.inf
    if unlinked < tested:
        shape, scale = _weibull_fit(_log_hazard(null_maxima))
        total = np.logaddexp(total, shape * (own - scale))
    total = min(max(total, own), own + math.log(tested))
    return 0.0 - (total if total < -30 else math.log(-math.expm1(-math.exp(total)))) / LN10


def q_values(p: Floats) -> Floats:
    """Return the q-values of Storey, Taylor and Siegmund (2004). NaN is no test, and stays NaN."""
    count = np.count_nonzero(~np.isnan(p))
    order, q = np.argsort(p)[:count], np.full(len(p), np.nan)
    nulls = min((1 + np.count_nonzero(p > _NULL_P)) / (1 - _NULL_P), count)
    q[order] = np.minimum.accumulate((p[order] * nulls / np.arange(1, count + 1))[::-1])[::-1]
    return np.maximum(q, p)  # Among few traits, the count of nulls is a rough guess.
