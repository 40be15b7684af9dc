"""Allele counts in a trait's samples, by ploidy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.genotypes.source import Block
from gwas2stage.kernels.interface import OBSERVED, SQUARES, TOTAL, Moments, centred_squares
from gwas2stage.options.study import QualityOptions
from gwas2stage.samples.ids import FEMALE, MALE

# Genotyping errors leave a few haploid samples heterozygous. A diploid site leaves most of its carriers so.
_LEAST_DIPLOID_CALLS, _LEAST_DIPLOID_SHARE = 3, 0.2


@dataclass(frozen=True)
class Haploids:
    moments: Moments  # After their heterozygous calls were made missing.
    heterozygous: Floats

    @property
    def look_diploid(self) -> Bools:
        carriers = self.moments.allele_sum / 2
        minor = np.minimum(carriers, self.moments.observed - carriers) + self.heterozygous
        return (self.heterozygous >= _LEAST_DIPLOID_CALLS) & (
            self.heterozygous > _LEAST_DIPLOID_SHARE * minor
        )


class Ploidy:
    """X, Y or MT: males, everyone but females, or everyone has one copy, coded 0 or 2."""

    def __init__(self, kernel: ModuleType, chromosome: str, sex: Ints, sample_sets: Sequence[Ints]) -> None:
        haploid = {"X": sex == MALE, "Y": sex != FEMALE, "MT": np.ones(len(sex), bool)}[chromosome]
        without = (sex == FEMALE) & (chromosome == "Y")
        self._blank = kernel.blanker(np.flatnonzero(haploid), np.flatnonzero(without), len(sex))
        self._counters = [kernel.Counter(samples[haploid[samples]], len(sex)) for samples in sample_sets]

    def clean(self, block: Block) -> list[Haploids]:
        """Make the impossible calls missing, and count the haploid calls of each set of samples."""
        before = [counter.moments(block).missing for counter in self._counters]
        self._blank(block)
        after = [counter.moments(block) for counter in self._counters]
        return [Haploids(new, new.missing - old) for old, new in zip(before, after, strict=True)]


@dataclass(frozen=True)
class Alleles:
    frequency: Floats  # Of the effect allele. NaN without calls.
    minor_count: Floats
    minor_frequency: Floats
    info: Floats
    varies: Bools
    passing: Bools  # The filters.


@kernel()
def _count(
    moments: Floats,
    baseline: Floats,
    samples: int,
    haploids: Floats,
    limits: Floats,
    out: Floats,
    flags: Bools,
) -> None:
    most_missing, least_frequency, least_count, least_info = limits[0], limits[1], limits[2], limits[3]
    for variant in range(len(baseline)):
        observed = moments[OBSERVED, variant]
        total = moments[TOTAL, variant]
        squares = moments[SQUARES, variant]
        effect, single = total + baseline[variant] * observed, 0.0
        if len(haploids):
            single, effect = haploids[0, variant], effect - haploids[1, variant] / 2
        alleles = 2 * observed - single
        effect = min(max(effect, 0.0), alleles)
        minor, frequency = min(effect, alleles - effect), effect / alleles
        centred = centred_squares(observed, total, squares, squares)
        info = centred / (2 * (observed + single) * frequency * (1 - frequency)) if minor > 0 else math.nan
        out[0, variant] = frequency
        out[1, variant] = minor
        out[2, variant] = minor / alleles
        out[3, variant] = info
        flags[0, variant] = centred > 0
        flags[1, variant] = (
            ((samples - observed) / samples <= most_missing)
            & (minor >= least_count)
            & ((least_frequency == 0) | (minor / alleles >= least_frequency))
            & ((least_info == 0) | (info >= least_info))
        )


def count_alleles(moments: Moments, haploids: Haploids | None, filters: QualityOptions) -> Alleles:
    """A haploid sample counts once."""
    single = (
        np.empty((0, 0))
        if haploids is None
        else np.array([haploids.moments.observed, haploids.moments.allele_sum])
    )
    # Sums of dosages are rounded.
    least = [limit * (1 - 1e-12) for limit in (filters.maf, filters.mac, filters.min_info)]
    out, flags = np.empty((4, len(moments.baseline))), np.empty((2, len(moments.baseline)), bool)
    _count(
        moments.sums,
        moments.baseline,
        moments.samples,
        single,
        np.array([filters.geno, *least], float),
        out,
        flags,
    )
    return Alleles(out[0], out[1], out[2], out[3], flags[0], flags[1])
