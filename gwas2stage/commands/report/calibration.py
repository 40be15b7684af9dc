"""How the p-values of a trait's approaches compare with those of a true null."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.stats.inflation import BINS, bins_of, lambda_gc

_TAILS = (2, 3, 4)  # As -log10 p.
_LEAST_EXPECTED = 20
# The lambda_gc of m independent null tests has a standard error of this over sqrt(m).
_MEDIAN_ERROR = 2.333
_ERRORS_BEYOND_CHANCE, _CHANCE = 3, 0.00135
_LEAST_LAMBDA_DEPARTURE, LEAST_TAIL_DEPARTURE = 1.05, 1.5
_QQ_POINTS = 600


@dataclass(frozen=True)
class Calibration:
    """Of one approach in one stratum."""

    tested: int
    lambda_gc: float | None
    tail_p: float
    in_tail: int
    shown: int  # The tests that may be shown one by one.
    qq: Floats  # (2, points): their expected and observed -log10 p.

    @property
    def expected(self) -> float:
        return self.tested * self.tail_p

    @property
    def tail_ratio(self) -> float:
        return self.in_tail / self.expected

    @property
    def lambda_range(self) -> tuple[float, float]:
        """What chance allows."""
        factor = math.exp(_ERRORS_BEYOND_CHANCE * _MEDIAN_ERROR / math.sqrt(max(self.tested, 1)))
        return 1 / factor, factor

    @property
    def tail_range(self) -> tuple[int, int]:
        """The counts that chance allows."""
        low, high = np.ceil(special.pdtrik([_CHANCE, 1 - _CHANCE], self.expected))
        return int(low), int(high)

    @property
    def lambda_verdict(self) -> int:
        """1 if inflated, -1 if deflated: by more than chance, and by enough to matter."""
        if self.lambda_gc is None:
            return 0
        factor = max(self.lambda_range[1], _LEAST_LAMBDA_DEPARTURE)
        return (self.lambda_gc > factor) - (self.lambda_gc < 1 / factor)

    @property
    def tail_verdict(self) -> int:
        if not self.tested:
            return 0
        low, high = self.tail_range
        many = self.in_tail > max(high, self.expected * LEAST_TAIL_DEPARTURE)
        return many - (self.in_tail < min(low, self.expected / LEAST_TAIL_DEPARTURE))


def _qq_ranks(tested: int) -> Ints:
    return np.unique(np.geomspace(1, tested, _QQ_POINTS).round().astype(np.int64)) if tested else np.arange(0)


def _expected(ranks: Ints, tested: int) -> Floats:
    """The median, so that it lies inside the band."""
    return -np.log10(special.betaincinv(ranks, tested + 1 - ranks, 0.5))


def qq_band(tested: int) -> Floats:
    """(3, points): expected -log10 p, and the pointwise 95% limits for independent tests."""
    ranks = _qq_ranks(tested)
    limits = (-np.log10(special.betaincinv(ranks, tested + 1 - ranks, share)) for share in (0.975, 0.025))
    return np.array([_expected(ranks, tested), *limits])


class PValueCounts:
    """Of one approach, by stratum."""

    def __init__(self, strata: int) -> None:
        self._histograms = np.zeros((2, strata, BINS), np.uint32)  # Of the hidden tests, and the shown.
        self._tails = np.zeros((len(_TAILS), strata), np.int64)
        self._members = np.zeros((strata, BINS), np.float32)  # Any one shown -log10 p of each bin.
        self.tested = np.zeros(strata, np.int64)

    def add(self, strata: Ints, strengths: Floats, shown: Bools) -> None:
        if (untested := np.isnan(strengths)).any():
            strata, strengths, shown = strata[~untested], strengths[~untested], shown[~untested]
        cells = strata * BINS + bins_of(strengths)
        np.add.at(self._histograms.reshape(-1), cells + shown * self._members.size, np.uint32(1))
        self._members.reshape(-1)[cells[shown]] = strengths[shown]
        self.tested += np.bincount(strata, minlength=len(self.tested))
        for counts, tail in zip(self._tails, _TAILS, strict=True):
            counts += np.bincount(strata[strengths > tail], minlength=len(counts))

    def calibration(self, strata: slice, tail: int, with_qq: bool) -> Calibration:
        hidden, histogram = self._histograms[:, strata].sum(axis=1, dtype=np.int64)
        tested, shown, qq = int(self.tested[strata].sum()), int(histogram.sum()), np.empty((2, 0))
        if with_qq:
            ranks = _qq_ranks(shown)
            bins = BINS - 1 - np.searchsorted(np.cumsum(histogram[::-1]), ranks)
            qq = np.array([_expected(ranks, shown), self._members[strata][:, bins].max(axis=0)])
        in_tail = int(self._tails[_TAILS.index(tail), strata].sum())
        return Calibration(tested, lambda_gc(hidden + histogram), 10.0**-tail, in_tail, shown, qq)


def farthest_tail(tested: int) -> int:
    """In which enough p-values are expected for their count to say something."""
    return max((tail for tail in _TAILS if tested >= _LEAST_EXPECTED * 10**tail), default=_TAILS[0])
