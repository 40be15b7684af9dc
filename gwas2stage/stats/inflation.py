"""lambda_gc from a histogram of p-values, whose size does not depend on how many there are."""

import math
from typing import Any

import numpy as np
from scipy.special import ndtri, ndtri_exp

from gwas2stage.arrays import Floats, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.stats.tails import LN10

# A bin is the leading bits of the float32 -log10 p + 1/4. Twelve bits of its mantissa keep lambda_gc within
# 1e-3 up to 12, and within 0.02% beyond.
_SHIFT, _OFFSET, _OCTAVES = 11, 0.25, 14
_FIRST = int(np.float32(_OFFSET).view(np.int32)) >> _SHIFT
BINS = _OCTAVES << 23 - _SHIFT
_RUN_BINS = 512
_BUSY_BINS = 3 << 23 - _SHIFT  # Those of p above 0.018, which 98% of null tests have.
_FULL_BYTE = 256


@inline
def bins_of(neg_log10_p: Any) -> Any:
    """For a number or an array."""
    leading_bits = np.float32(neg_log10_p + _OFFSET).view(np.int32) >> _SHIFT
    return np.minimum(np.maximum(leading_bits - _FIRST, 0), BINS - 1)


def bin_centres(bins: Ints) -> Floats:
    """Return the -log10 p in the middle of each bin."""
    return ((bins + _FIRST << _SHIFT) + (1 << _SHIFT - 1)).astype(np.int32).view(np.float32) - np.float64(
        _OFFSET
    )


@kernel()
def _add_cells(
    histograms: Ints, first: int, neg_log10_p: Floats, busy: Ints, cells: Ints, counts: Ints, end: Ints
) -> None:
    # In loops of their own, the bins are found by vectors and the cache misses overlap.
    for row in range(len(cells)):
        cells[row] = bins_of(neg_log10_p[row])
    listed = 0
    for row in range(len(cells)):
        if math.isnan(neg_log10_p[row]):
            continue
        histogram, place, count = first + histograms[row], cells[row], 1
        if place < _BUSY_BINS:
            busy[histogram, place] += 1
            count = 0 if busy[histogram, place] else _FULL_BYTE
        if count:
            cells[listed], counts[listed] = histogram * BINS + place, count
            listed += 1
    end[0] = listed


class Histograms:
    """This holds several histograms of p-values in little memory. Cell h * BINS + b is bin b of histogram h.

    Each busy bin has one byte. The overflow of those bytes, and the few tests in other bins, go in a list.
    """

    def __init__(self, number: int) -> None:
        self._busy = np.zeros((number, _BUSY_BINS), np.uint8)
        self._listed: list[Ints] = []

    def add_tests(self, histograms: Ints, neg_log10_p: Floats, first: int = 0) -> None:
        """Count each test in the histogram of that index after `first`. NaN is no test."""
        listed, end = np.empty((2, len(histograms)), np.int32), np.zeros(1, np.int64)
        _add_cells(histograms, first, neg_log10_p, self._busy, listed[0], listed[1], end)
        self._listed.append(listed[:, : end[0]].copy())

    def add_counts(self, cells: Ints, counts: Ints) -> None:
        self._listed.append(np.array([cells, counts], np.int32))

    def entries(self) -> Ints:
        """(2, entries): cells, and their counts. The counts of a repeated cell add up."""
        busy = self._busy.reshape(-1)
        used = np.flatnonzero(busy != 0).astype(np.int32)
        cells = used + used // _BUSY_BINS * (BINS - _BUSY_BINS)
        return np.concatenate([np.array([cells, busy.take(used)]), *self._listed], axis=1)


def lambda_gc(histograms: Ints) -> float | None:
    """The chi-squared(1) quantile of the median p-value, over its null median. Strata are pooled."""
    # Find a run of bins first, and then the bin: most are empty, and a study can have thousands of these.
    runs = histograms.reshape(-1, BINS // _RUN_BINS, _RUN_BINS)
    before = np.append(0, np.cumsum(runs.sum(axis=2, dtype=runs.dtype).sum(axis=0), dtype=np.int64))
    if not (count := int(before[-1])):
        return None
    middle = np.array([(count + 1) // 2, count // 2 + 1])
    for place, rank in enumerate(middle):
        run = np.searchsorted(before, rank) - 1
        middle[place] = run * _RUN_BINS + np.searchsorted(
            runs[:, run].sum(axis=0).cumsum(), rank - before[run]
        )
    log_median = np.logaddexp(*-bin_centres(middle) * LN10) - math.log(2)
    return float((ndtri_exp(log_median - math.log(2)) / ndtri(0.25)) ** 2)
