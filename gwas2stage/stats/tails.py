"""Two-sided tails of the normal and t distributions, as -log10 p."""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from gwas2stage.arrays import Floats

LN10 = math.log(10)
_STEPS_PER_UNIT, _TABLE_END = 256, 8
_SMALLEST_DIRECT_P = 1e-280
_FRACTION_TERMS = 60


def _log_density(t: Floats, df: int | None) -> Floats:
    if df is None:
        return -(t * t + math.log(2 * math.pi)) / 2
    return math.log(special.poch(df / 2, 0.5) / math.sqrt(df * math.pi)) - (df + 1) / 2 * np.log1p(t * t / df)


def _log_far_tail(t: Floats, df: int) -> Floats:
    """The incomplete beta function's continued fraction (DLMF 8.17.22), whose logarithm cannot underflow."""
    a, x = df / 2, df / (df + t * t)
    fraction = np.ones_like(t)
    for m in range(_FRACTION_TERMS, -1, -1):
        fraction = 1 - (a + m) * (a + m + 0.5) * x / ((a + 2 * m) * (a + 2 * m + 1)) / fraction
        if m:
            fraction = 1 + m * (0.5 - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / fraction
    return _log_density(t, df) + np.log(t / (a * fraction))


def _log_tail(size: Floats, df: int | None) -> Floats:
    if df is None:
        return special.log_ndtr(-size) + math.log(2)
    tail = 2 * special.stdtr(df, -size)
    logarithm = np.log(np.maximum(tail, _SMALLEST_DIRECT_P))
    if (far := tail < _SMALLEST_DIRECT_P).any():
        logarithm[far] = _log_far_tail(size[far], df)
    return logarithm


@lru_cache(maxsize=1024)
def _cubic_pieces(df: int | None) -> Floats:
    """(4, steps): Hermite coefficients from the highest power down, good to about 1e-12."""
    nodes = np.arange(_STEPS_PER_UNIT * _TABLE_END + 2) / _STEPS_PER_UNIT
    logarithm = _log_tail(nodes, df)
    value = (0.0 - logarithm) / LN10
    slope = 2 * np.exp(_log_density(nodes, df) - logarithm) / (LN10 * _STEPS_PER_UNIT)
    rise, left, right = np.diff(value), slope[:-1], slope[1:]
    return np.array([left + right - 2 * rise, 3 * rise - 2 * left - right, left, value[:-1]])


def neg_log10_p(statistics: Floats, df: int | None = None) -> Floats:
    """For t statistics with `df` degrees of freedom, or normal ones. NaN stays NaN.

    A table is ten times faster than SciPy's t distribution, which then serves only the far tail.
    """
    size = np.abs(statistics)
    offset = np.fmin(size, _TABLE_END) * _STEPS_PER_UNIT
    piece = offset.astype(np.intp)
    offset -= piece
    highest, *lower = _cubic_pieces(df)
    result = highest.take(piece, mode="clip")
    for coefficients in lower:
        result *= offset
        result += coefficients.take(piece, mode="clip")
    if (beyond := ~(size < _TABLE_END)).any():
        result[beyond] = -_log_tail(size[beyond], df) / LN10
    return result


def p_value(neg_log10: Floats) -> Floats:
    return np.exp(neg_log10 * -LN10)
