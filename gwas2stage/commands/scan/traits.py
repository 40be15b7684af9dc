"""A trait's scores for many variants, gathered from blocks, with each variant's status and description."""

import math

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.options.genotypes import QualityOptions
from gwas2stage.products.alleles import Haploids, count_alleles
from gwas2stage.scores.projection import COLLINEAR_SHARE, Scores

# A variant gets the first that applies. The first three are known before its calls are counted.
STATUSES: tuple[str, ...] = ("too_few_males", "multiallelic", "haploid_heterozygous")
STATUSES += ("no_calls", "monomorphic", "collinear", "ok")
_TOO_FEW_MALES, _MULTIALLELIC, _HAPLOID_HETEROZYGOUS, _NO_CALLS, _MONOMORPHIC, _COLLINEAR, OK = range(7)
_FILTERED = -1
DESCRIPTIONS = ("effect_allele_frequency", "minor_allele_count", "info", "covariate_r2")


@kernel()
def _judge(
    observed: Floats, squares: Floats, left: Floats, statuses: Ints, explained: Floats, variances: Floats
) -> None:
    """Give each variant a status and a `covariate_r2`, and make its `variances` NaN unless it has a test."""
    for variant in range(len(squares)):
        share, status = left[variant] / squares[variant], statuses[variant]
        testable = share > COLLINEAR_SHARE
        for fit in range(len(variances)):
            testable &= variances[fit, variant] > 0
        if status == OK and not squares[variant]:
            status = _MONOMORPHIC if observed[variant] else _NO_CALLS
        statuses[variant] = status = _COLLINEAR if status == OK and not testable else status
        explained[variant] = min(max(1 - share, 0.0), 1.0) if squares[variant] else math.nan
        for fit in range(0 if status == OK else len(variances)):
            variances[fit, variant] = math.nan


class TraitScores:
    """This holds what the blocks of a chunk have found for one trait."""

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
        rows = slice(first, first + len(unreadable))
        statuses, explained = self.statuses[rows], self.descriptions[-1, rows]
        statuses[:] = OK
        if haploids:
            statuses[haploids.look_diploid] = _HAPLOID_HETEROZYGOUS
        statuses[unreadable] = _MULTIALLELIC
        if haploids and haploids.too_few_males:
            statuses[:] = _TOO_FEW_MALES
        _judge(moments.observed, found.squares, found.unexplained, statuses, explained, found.variances)
        statuses[~alleles.passing] = _FILTERED
        self.counts[0, rows], self.counts[1, rows] = moments.samples, moments.missing
        for column, values in enumerate((alleles.frequency, alleles.minor_count, alleles.info)):
            self.descriptions[column, rows] = values
        self.sums[0, :, rows], self.sums[1, :, rows] = found.scores, found.variances

    def kept(self) -> Ints | slice:
        """The variants that pass the filters."""
        passing = self.statuses != _FILTERED
        return slice(None) if passing.all() else np.flatnonzero(passing)
