"""Two-sided tails of the normal and t distributions, as -log10 p."""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from gwas2stage.arrays import Floats, Ints
from gwas2stage.compiled.jit import kernel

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
    """(steps, 4): Hermite coefficients from the highest power down, good to about 1e-12."""
    nodes = np.arange(_STEPS_PER_UNIT * _TABLE_END + 2) / _STEPS_PER_UNIT
    logarithm = _log_tail(nodes, df)
    value = (0.0 - logarithm) / LN10
    slope = 2 * np.exp(_log_density(nodes, df) - logarithm) / (LN10 * _STEPS_PER_UNIT)
    rise, left, right = np.diff(value), slope[:-1], slope[1:]
    return np.column_stack([left + right - 2 * rise, 3 * rise - 2 * left - right, left, value[:-1]])


@kernel()
def _interpolate(statistics: Floats, pieces: Floats, out: Floats, beyond: Ints) -> None:
    """`beyond` lists the places that are past the table's end, and its last place gets their count."""
    count = 0
    for index in range(len(statistics)):
        size = out[index] = abs(statistics[index])
        if size < _TABLE_END:
            piece = np.uint32(size * _STEPS_PER_UNIT)
            x = size * _STEPS_PER_UNIT - piece
            out[index] = ((pieces[piece, 0] * x + pieces[piece, 1]) * x + pieces[piece, 2]) * x + pieces[
                piece, 3
            ]
        elif size >= _TABLE_END:
            beyond[count] = index
            count += 1
    beyond[-1] = count


def neg_log10_p(statistics: Floats, df: int | None = None) -> Floats:
    """For a vector of t statistics with `df` degrees of freedom, or of normal ones. NaN stays NaN.

    A table is much faster than SciPy's t distribution, which then serves only the far tail.
    """
    result, beyond = np.empty(len(statistics)), np.empty(len(statistics) + 1, np.int64)
    _interpolate(statistics, _cubic_pieces(df), result, beyond)
    if (far := beyond[: beyond[-1]]).size:
        result[far] = -_log_tail(result[far], df) / LN10
    return result


def p_value(neg_log10: Floats) -> Floats:
    logarithm = neg_log10 * -LN10
    return np.exp(logarithm, out=logarithm)
