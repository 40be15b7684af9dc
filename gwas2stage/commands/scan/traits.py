"""A trait's scores for many variants, gathered from blocks, with each variant's status and description."""

import math

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.options.genotypes import QualityOptions
from gwas2stage.products.alleles import Haploids, count_alleles
from gwas2stage.scores.projection import COLLINEAR_SHARE, Scores

# A variant gets the first that applies.
STATUSES = (
    "too_few_males",
    "multiallelic",
    "haploid_heterozygous",
    "no_calls",
    "monomorphic",
    "collinear",
    "ok",
)
_TOO_FEW_MALES, _MULTIALLELIC, _HAPLOID_HETEROZYGOUS, _NO_CALLS, _MONOMORPHIC, _COLLINEAR, OK = range(
    len(STATUSES)
)
_FILTERED = -1
DESCRIPTIONS = ("effect_allele_frequency", "minor_allele_count", "info", "covariate_r2")


@inline
def _copy(target: Floats, source: Floats) -> None:
    for place in range(len(source)):
        target[place] = source[place]


@kernel()
def _gather(
    unreadable: Bools,
    look_diploid: Bools,
    too_few_males: int,
    passing: Bools,
    frequency: Floats,
    minor_count: Floats,
    info: Floats,
    observed: Floats,
    squares: Floats,
    unexplained: Floats,
    scores: Floats,
    variances: Floats,
    samples: int,
    first: int,
    statuses: Ints,
    counts: Ints,
    descriptions: Floats,
    sums: Floats,
) -> None:
    _copy(descriptions[0, first:], frequency)
    _copy(descriptions[1, first:], minor_count)
    _copy(descriptions[2, first:], info)
    for fit in range(len(scores)):
        _copy(sums[0, fit, first:], scores[fit])
        _copy(sums[1, fit, first:], variances[fit])
    for variant in range(len(squares)):
        row, left = first + variant, unexplained[variant] / squares[variant]
        status = _COLLINEAR if left <= COLLINEAR_SHARE else OK
        for fit in range(len(scores)):
            status = status if variances[fit, variant] > 0 else _COLLINEAR
        if too_few_males:
            status = _TOO_FEW_MALES
        elif unreadable[variant]:
            status = _MULTIALLELIC
        elif len(look_diploid) and look_diploid[variant]:
            status = _HAPLOID_HETEROZYGOUS
        elif not squares[variant]:
            status = _MONOMORPHIC if observed[variant] else _NO_CALLS
        statuses[row] = status if passing[variant] else _FILTERED
        counts[0, row], counts[1, row] = samples, samples - observed[variant]
        descriptions[3, row] = min(max(1 - left, 0.0), 1.0) if squares[variant] else math.nan
        for fit in range(0 if status == OK else len(scores)):
            sums[1, fit, row] = math.nan


class TraitScores:
    def __init__(self, variants: int, fits: int) -> None:
        self.statuses = np.empty(variants, np.int8)
        self.counts = np.empty((2, variants), np.int64)  # Of samples, and of missing calls.
        self.descriptions = np.empty((len(DESCRIPTIONS), variants))
        self.sums = np.empty((2, fits, variants))  # U, and V or NaN where there is no test.

    @staticmethod
    def bytes_per_variant(fits: int) -> int:
        return 8 * (len(DESCRIPTIONS) + 2 * fits + 3)

    def fill(
        self, first: int, found: Scores, haploids: Haploids | None, unreadable: Bools, filters: QualityOptions
    ) -> None:
        """A block's variants, from the place `first` on."""
        alleles, moments = count_alleles(found.moments, haploids, filters), found.moments
        _gather(
            unreadable,
            unreadable[:0] if haploids is None else haploids.look_diploid,
            int(haploids is not None and haploids.too_few_males),
            alleles.passing,
            alleles.frequency,
            alleles.minor_count,
            alleles.info,
            moments.observed,
            found.squares,
            found.unexplained,
            found.scores,
            found.variances,
            moments.samples,
            first,
            self.statuses,
            self.counts,
            self.descriptions,
            self.sums,
        )

    def kept(self) -> Ints | slice:
        """The variants that pass the filters."""
        passing = self.statuses != _FILTERED
        return slice(None) if passing.all() else np.flatnonzero(passing)
