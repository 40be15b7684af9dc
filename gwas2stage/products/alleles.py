"""Allele counts in a trait's samples, by ploidy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gwas2stage.arrays import Bools, Bytes, Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.genome import Copies
from gwas2stage.genotypes.source import Block, DosageBlock, PackedBlock, pack_flags
from gwas2stage.products.interface import OBSERVED, SQUARES, TOTAL, Kernel, Moments, centred_squares
from gwas2stage.samples.ids import FEMALE, MALE

# Genotyping errors leave a few haploid samples heterozygous. A diploid site leaves most of its carriers so.
_LEAST_DIPLOID_CALLS, _LEAST_DIPLOID_SHARE = 3, 0.2
_ROUNDING = np.array([1, *[1 - 1e-12] * 3])  # Sums of dosages are rounded, so the lower limits give a little.


@dataclass(frozen=True)
class Haploids:
    """The haploid calls of a trait's samples are counted here, in arrays of shape (variants,)."""

    observed: Floats  # After the heterozygous ones were made missing.
    allele_sum: Floats  # Of calls coded 0 or 2.
    heterozygous: Floats
    too_few_males: bool = False  # On Y, the trait has no null model of males alone.

    @property
    def look_diploid(self) -> Bools:
        carriers = self.allele_sum / 2
        minor = np.minimum(carriers, self.observed - carriers) + self.heterozygous
        return (self.heterozygous >= _LEAST_DIPLOID_CALLS) & (
            self.heterozygous > _LEAST_DIPLOID_SHARE * minor
        )


class Ploidy:
    """A call is haploid if the file writes it so, or if its chromosome and the sample's sex say so."""

    def __init__(
        self, kernel: Kernel, copies: Copies, sex: Ints, sample_sets: Sequence[Ints], stated: bool
    ) -> None:
        """`stated` means that the file writes males as haploid, except at the records where they are not."""
        everyone = np.full(len(sex), copies is Copies.ONE)
        haploid = {Copies.X: sex == MALE, Copies.Y: sex != FEMALE}.get(copies, everyone)
        without = (sex == FEMALE) & (copies is Copies.Y)
        self._blank = kernel.blanker(np.flatnonzero(haploid), np.flatnonzero(without), len(sex))
        self._by_sex, self._others = haploid.any() or without.any(), pack_flags(~haploid)
        self._counters = [
            [kernel.Counter(samples[chosen[samples]], len(sex)) for samples in sample_sets]
            for chosen in (haploid, ~haploid)
        ]
        self._males = pack_flags(haploid) if stated else None
        self._too_few_males = [copies is Copies.Y and (sex[samples] != MALE).any() for samples in sample_sets]

    def _diploid_records(self, block: Block) -> Ints:
        """The majority decides, since a lone male's 0/1 or . is only a failed call."""
        if self._males is None or block.haploid is None:
            return np.arange(0 if self._males is None else len(block))
        written = np.bitwise_count(block.haploid & self._males).sum(axis=1)
        return np.flatnonzero(2 * written <= np.bitwise_count(self._males).sum())

    def clean(self, block: Block) -> list[Haploids]:
        """Make the impossible calls missing, and count the haploid calls of each set of samples."""
        counts = np.zeros((len(self._too_few_males), 3, len(block)))
        if self._by_sex:
            before = [counter.moments(block).missing for counter in self._counters[0]]
            diploid = self._diploid_records(block)
            calls = block.rows if isinstance(block, PackedBlock) else block.values
            spared = calls[diploid]
            self._blank(block)
            calls[diploid] = spared
            for count, counter, missing in zip(counts, self._counters[0], before, strict=True):
                moments = counter.moments(block)
                count += moments.observed, moments.allele_sum, moments.missing - missing
            counts[..., diploid] = 0
        if block.haploid is not None and (block.haploid & self._others).any():
            written = block.only(block.haploid)
            for count, counter in zip(counts, self._counters[1], strict=True):
                moments = counter.moments(written)
                count[:2] += moments.observed, moments.allele_sum
        return [
            Haploids(count[0], count[1], count[2], few)
            for count, few in zip(counts, self._too_few_males, strict=True)
        ]


class Filters(Protocol):
    """A variant passes with at most a share `geno` of missing calls, and at least the other three."""

    @property
    def geno(self) -> float: ...
    @property
    def maf(self) -> float: ...
    @property
    def mac(self) -> float: ...
    @property
    def min_info(self) -> float: ...


@dataclass(frozen=True)
class Alleles:
    """These arrays of shape (variants,) describe the alleles in a trait's samples."""

    frequency: Floats  # Of the effect allele. NaN without calls.
    minor_count: Floats
    minor_frequency: Floats
    info: Floats
    varies: Bools
    passing: Bools  # The filters.


@kernel()
def _count(
    sums: Floats, baseline: Floats, samples: int, haploids: Floats, limits: Floats, out: Floats, flags: Bools
) -> None:
    """The rows of `out` and then of `flags` are the fields of `Alleles`."""
    most_missing, least_frequency, least_count, least_info = limits[0], limits[1], limits[2], limits[3]
    frequencies, minor_counts, minor_frequencies, infos = out[0], out[1], out[2], out[3]
    varies, passing = flags[0], flags[1]
    for v in range(len(baseline)):
        observed, total, squares = sums[OBSERVED, v], sums[TOTAL, v], sums[SQUARES, v]
        effect, single = total + baseline[v] * observed, 0.0
        if len(haploids):
            single, effect = haploids[0, v], effect - haploids[1, v] / 2
        alleles = 2 * observed - single
        effect = min(max(effect, 0.0), alleles)
        minor, frequency = min(effect, alleles - effect), effect / alleles
        centred = centred_squares(observed, total, squares, squares)
        info = centred / (2 * (observed + single) * frequency * (1 - frequency)) if minor > 0 else math.nan
        frequencies[v], minor_counts[v], minor_frequencies[v] = frequency, minor, minor / alleles
        infos[v], varies[v] = info, centred > 0
        passing[v] = (
            ((samples - observed) / samples <= most_missing)
            & (minor >= least_count)
            & ((least_frequency == 0) | (minor / alleles >= least_frequency))
            & ((least_info == 0) | (info >= least_info))
        )


def count_alleles(moments: Moments, haploids: Haploids | None, filters: Filters) -> Alleles:
    """Count each variant's alleles, with one for each haploid sample, and apply the filters."""
    single = np.empty((0, 0)) if haploids is None else np.array([haploids.observed, haploids.allele_sum])
    limits = np.array([filters.geno, filters.maf, filters.mac, filters.min_info]) * _ROUNDING
    out, flags = np.empty((4, len(moments.baseline))), np.empty((2, len(moments.baseline)), bool)
    _count(moments.sums, moments.baseline, moments.samples, single, limits, out, flags)
    return Alleles(*out, *flags)


@kernel()
def _recode(calls: Bytes, recessive_bits: int, out: Bytes) -> None:
    """In BED's codes, 00 (two copies) becomes 10 (one). With `recessive_bits`, 10 becomes 11 (none)."""
    for byte in range(len(calls)):
        out[byte] = calls[byte] | (~calls[byte] & 0x55) << 1 | calls[byte] >> 1 & recessive_bits


def recoded(block: Block, genetic_model: str) -> Block:
    """Return the block with 0, 1 and 2 effect alleles coded 0, 1, 1 (dominant) or 0, 0, 1 (recessive).

    A dosage between whole numbers is coded in proportion, as in PLINK 2.
    """
    if genetic_model == "additive":
        return block
    if not isinstance(block, PackedBlock):
        values = block.unpacked().values
        return DosageBlock(np.clip(values - (genetic_model == "recessive"), 0, 1))
    rows = np.empty_like(block.rows)
    _recode(block.rows.reshape(-1), 0x55 * (genetic_model == "recessive"), rows.reshape(-1))
    return PackedBlock(rows, block.samples)
