"""Allele counts in a trait's samples, by ploidy."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.genotypes.source import Block
from gwas2stage.kernels.interface import Moments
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
    missing_share: Floats

    def pass_filters(self, filters: QualityOptions) -> Bools:
        passing = self.missing_share <= filters.geno
        for values, least in (
            (self.minor_frequency, filters.maf),
            (self.minor_count, filters.mac),
            (self.info, filters.min_info),
        ):
            if least:
                passing &= values >= least * (1 - 1e-12)  # Sums of dosages are rounded.
        return passing


def count_alleles(moments: Moments, squares: Floats, haploids: Haploids | None) -> Alleles:
    """`squares` is the centred sum of squares. A haploid sample counts once."""
    effect, alleles, binomial_scale = moments.allele_sum, 2 * moments.observed, 2 * moments.observed
    if haploids is not None:
        effect = effect - haploids.moments.allele_sum / 2
        alleles = alleles - haploids.moments.observed
        binomial_scale = binomial_scale + 2 * haploids.moments.observed
    effect = np.clip(effect, 0, alleles)
    minor = np.minimum(effect, alleles - effect)
    with np.errstate(divide="ignore", invalid="ignore"):
        frequency = effect / alleles
        info = np.where(minor > 0, squares / (binomial_scale * frequency * (1 - frequency)), np.nan)
        return Alleles(frequency, minor, minor / alleles, info, moments.missing / moments.samples)
