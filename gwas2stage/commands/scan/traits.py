"""A trait's scores for many variants, gathered from blocks, with each variant's status and description."""

import math

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.commands.scan.options import ScanOptions
from gwas2stage.compiled.jit import kernel
from gwas2stage.options.genotypes import QualityOptions
from gwas2stage.products.alleles import Haploids, count_alleles
from gwas2stage.products.interface import Moments
from gwas2stage.scores.projection import COLLINEAR_SHARE, Scores

# A variant gets the first that applies. The first three are known before its calls are counted.
STATUSES: tuple[str, ...] = ("too_few_males", "multiallelic", "haploid_heterozygous")
STATUSES += ("no_calls", "monomorphic", "collinear", "ok")
_TOO_FEW_MALES, _MULTIALLELIC, _HAPLOID_HETEROZYGOUS, _NO_CALLS, _MONOMORPHIC, _COLLINEAR, OK = range(7)
FILTERED = -1
_DESCRIPTIONS = ("effect_allele_frequency", "minor_allele_count", "info", "covariate_r2")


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

    def __init__(self, variants: int, fits: int, options: ScanOptions) -> None:
        names = _DESCRIPTIONS + ("minor_group_count",) * (
            options.genetic_model != "additive" or bool(options.interaction)
        )
        self.statuses = np.full(variants, FILTERED, np.int8)
        self.counts = np.empty((2, variants), np.int64)  # Of samples, and of missing calls.
        self.descriptions = dict(zip(names, np.empty((len(names), variants)), strict=True))
        # U, and V or NaN where there is no test. Then the same for the interaction, given the variant.
        self.sums = np.empty((4 if options.interaction else 2, fits, variants))

    @staticmethod
    def bytes_per_variant(fits: int) -> int:
        return 8 * (len(_DESCRIPTIONS) + 2 * fits + 3)

    @property
    def carriers(self) -> Floats:
        """The count that a test rests on: the minor alleles, or the `minor_group_count`."""
        return self.descriptions.get("minor_group_count", self.descriptions["minor_allele_count"])

    def fill(
        self,
        rows: slice,
        found: Scores,
        counted: Moments,
        haploids: Haploids | None,
        unreadable: Bools,
        filters: QualityOptions,
    ) -> None:
        """Take a block's variants. `counted` is of the allele counts, whatever the genetic model."""
        alleles, moments = count_alleles(counted, haploids, filters), found.moments
        statuses, explained = self.statuses[rows], self.descriptions["covariate_r2"][rows]
        statuses[:] = OK
        if haploids:
            statuses[haploids.look_diploid] = _HAPLOID_HETEROZYGOUS
        statuses[unreadable] = _MULTIALLELIC
        if haploids and haploids.too_few_males:
            statuses[:] = _TOO_FEW_MALES
        _judge(moments.observed, found.squares, found.unexplained, statuses, explained, found.variances)
        statuses[~alleles.passing] = FILTERED
        self.counts[0, rows], self.counts[1, rows] = moments.samples, moments.missing
        for name, values in zip(
            _DESCRIPTIONS, (alleles.frequency, alleles.minor_count, alleles.info), strict=False
        ):
            self.descriptions[name][rows] = values
        if counted is not moments:
            self.carriers[rows] = np.minimum(moments.allele_sum, moments.observed - moments.allele_sum)
        self.sums[0, :, rows], self.sums[1, :, rows] = found.scores, found.variances
        if (product := found.interaction) is not None:
            self.sums[2, :, rows] = product.scores
            self.sums[3, :, rows] = np.where(np.isnan(found.variances), np.nan, product.variances)
            whole = alleles.minor_count if counted is moments else self.carriers[rows]
            self.carriers[rows] = np.fmin(whole, product.level_count)

    def passing(self) -> Ints | slice:
        """The variants that pass the filters."""
        passing = self.statuses != FILTERED
        return slice(None) if passing.all() else np.flatnonzero(passing)
