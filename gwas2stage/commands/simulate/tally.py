"""What is kept of a cell's tests: a histogram of their statistics, and each batch's rejections."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from gwas2stage.arrays import Floats, Ints
from gwas2stage.stats.tails import neg_log10_p, p_value

# The bins divide s / (s + critical) evenly, so that they reach infinity and the upper half rejects.
_BINS = 4096
_NOMINAL = _BINS // 2
_FEWEST_TO_CALIBRATE = 10  # Null rejections expected at the level.


@dataclass
class Tally:
    """One approach's Wald or score tests in one cell."""

    alpha: float
    df: int | None  # Of the reference distribution, unless it is the normal.
    histogram: Ints = field(default_factory=lambda: np.zeros(_BINS, np.int64))
    batches: list[tuple[int, int]] = field(default_factory=list)  # Rejections and tests.

    @property
    def _critical(self) -> float:
        return -(
            special.ndtri(self.alpha / 2) if self.df is None else special.stdtrit(self.df, self.alpha / 2)
        )

    @property
    def tested(self) -> int:
        return int(self.histogram.sum())

    def add(self, statistics: Floats) -> None:
        size = np.abs(statistics)
        size /= size + self._critical
        size *= _BINS
        self.histogram += np.bincount(np.minimum(size.astype(np.intp), _BINS - 1), minlength=_BINS)

    def add_batch(self, batch: "Tally") -> None:
        self.histogram += batch.histogram
        self.batches.append((int(batch.histogram[_NOMINAL:].sum()), batch.tested))

    def rate(self, threshold: int = _NOMINAL) -> float:
        return int(self.histogram[threshold:].sum()) / self.tested if self.tested else math.nan

    def standard_error(self) -> float:
        """Of the rate, as a ratio estimate from independent batches."""
        if len(self.batches) < 2 or not self.tested:
            return math.nan
        rejections, tests = np.transpose(self.batches)
        return math.sqrt(np.var(rejections - self.rate() * tests, ddof=1) * len(tests)) / self.tested

    def p_value_at(self, edge: float) -> float:
        statistic = self._critical * edge / max(_BINS - edge, 1e-9)
        return float(p_value(neg_log10_p(np.array([statistic]), self.df))[0])

    def lambda_gc(self) -> float:
        if not self.tested:
            return math.nan
        median = np.interp(self.tested / 2, np.append(0, np.cumsum(self.histogram)), np.arange(_BINS + 1))
        return float(special.chdtri(1, self.p_value_at(float(median))) / special.chdtri(1, 0.5))

    def calibrated_threshold(self) -> int | None:
        """The first bin from the nominal one at which these null tests reject no more than alpha."""
        if self.tested * self.alpha < _FEWEST_TO_CALIBRATE:
            return None
        at_or_beyond = np.cumsum(self.histogram[::-1])[::-1]
        return _NOMINAL + int((at_or_beyond[_NOMINAL:] > self.alpha * self.tested).sum())
