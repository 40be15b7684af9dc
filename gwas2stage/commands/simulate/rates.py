"""From the statistics of a cell's tests to its rows of rates.tsv."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gwas2stage.approaches import RECOMMENDED
from gwas2stage.arrays import Floats, Ints
from gwas2stage.commands.simulate.draws import TraitModel, VariantModel
from gwas2stage.stats.tails import neg_log10_p, p_value

# The bins divide s / (s + critical) evenly, so that they reach infinity and the upper half rejects.
_BINS = 4096
_NOMINAL = _BINS // 2
_FEWEST_TO_CALIBRATE = 10  # Null rejections expected at the level.
Row = dict[str, Any]


@dataclass
class Rejections:
    """This keeps a histogram of one approach's Wald or score statistics, and each batch's rejections."""

    alpha: float
    df: int | None  # Of the reference distribution, unless it is the normal.
    histogram: Ints = field(default_factory=lambda: np.zeros(_BINS, np.int64))
    batches: list[tuple[int, int]] = field(default_factory=list)  # Rejections and tests.

    @property
    def _critical(self) -> float:
        tail = self.alpha / 2
        return -(special.ndtri(tail) if self.df is None else special.stdtrit(self.df, tail))

    @property
    def tested(self) -> int:
        return int(self.histogram.sum())

    def add(self, statistics: Floats) -> None:
        size = np.abs(statistics)
        size /= size + self._critical
        size *= _BINS
        self.histogram += np.bincount(np.minimum(size.astype(np.intp), _BINS - 1), minlength=_BINS)

    def add_batch(self, batch: "Rejections") -> None:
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


class Cell(NamedTuple):
    """A cell is one combination of the grid's settings."""

    trait: TraitModel
    n: int
    variant: VariantModel
    beta: float


@dataclass
class Findings:
    """The findings of one cell are the rejections of each approach and test."""

    rejections: dict[tuple[str, str], Rejections] = field(default_factory=dict)  # By approach and test.
    replicates: int = 0

    def add_batch(self, batch: "Findings") -> None:
        for key, tests in batch.rejections.items():
            self.rejections.setdefault(key, Rejections(tests.alpha, tests.df)).add_batch(tests)
        self.replicates += batch.replicates


def rate_rows(cell: Cell, findings: Mapping[Cell, Findings], seed: int) -> Iterator[Row]:
    """`findings` holds the cell and its twin with a beta of 0."""
    found, null = findings[cell], findings[cell._replace(beta=0.0)]
    for (approach, test), tests in found.rejections.items():
        threshold = null.rejections[approach, test].calibrated_threshold() if cell.beta else None
        yield {
            "errors": cell.trait.errors,
            "n": cell.n,
            "gamma0": float(cell.variant.gamma0),
            "gamma_x": float(cell.variant.gamma_x),
            "beta": float(cell.beta),
            "approach": approach,
            "test": test,
            "replicates": found.replicates,
            "rate": tests.rate(),
            "standard_error": tests.standard_error(),
            "calibrated_power": math.nan if threshold is None else tests.rate(threshold),
            "calibrated_alpha": math.nan if threshold is None else tests.p_value_at(threshold),
            "lambda_gc": math.nan if cell.beta else tests.lambda_gc(),
            "recommended_share": float(approach == RECOMMENDED),
            "tested": tests.tested,
            "covariate_effect": cell.trait.covariate_effect,
            "alpha": tests.alpha,
            "seed": seed,
        }
