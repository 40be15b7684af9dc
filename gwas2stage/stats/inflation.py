"""lambda_gc from a histogram of p-values, whose size does not depend on how many there are."""

import math

import numpy as np
from scipy.special import ndtri, ndtri_exp

from gwas2stage.arrays import Floats, Ints
from gwas2stage.stats.tails import LN10

# A bin is the leading bits of the float32 -log10 p + 1/4. Twelve bits of its mantissa keep lambda_gc within
# 1e-3 up to 12, and within 0.02% beyond.
_SHIFT, _OFFSET, _OCTAVES = 11, 0.25, 14
_FIRST = int(np.float32(_OFFSET).view(np.int32)) >> _SHIFT
BINS = _OCTAVES << 23 - _SHIFT


def bins_of(neg_log10_p: Floats) -> Ints:
    shifted = np.add(neg_log10_p, _OFFSET, dtype=np.float32)
    return np.clip((shifted.view(np.int32) >> _SHIFT) - _FIRST, 0, BINS - 1)


def lambda_gc(histogram: Ints) -> float | None:
    """The chi-squared(1) quantile of the median p-value, over its null median."""
    cumulative = np.cumsum(histogram)
    count = int(cumulative[-1])
    if not count:
        return None
    middle = np.searchsorted(cumulative, [(count + 1) // 2, count // 2 + 1])
    centres = ((middle + _FIRST << _SHIFT) + (1 << _SHIFT - 1)).astype(np.int32).view(np.float32)
    log_median = np.logaddexp(*(_OFFSET - centres.astype(float)) * LN10) - math.log(2)
    return float((ndtri_exp(log_median - math.log(2)) / ndtri(0.25)) ** 2)
