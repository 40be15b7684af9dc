"""The calls to cyvcf2, which holds the GIL while it extracts a field. They run in worker processes."""

from collections.abc import Iterator
from contextlib import closing
from mmap import mmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gwas2stage.genotypes.coding import Singles, bed_rows, count_steps

STEPS = 100_000  # DS has up to five decimals in practice.
_ROUNDING = 0.01  # By how much a DS that was summed from rounded probabilities may pass its range.
_NO_ALLELE = -2  # The second allele of a haploid call. A missing one is -1.

Alleles = NDArray[np.int32]
Flags = NDArray[np.bool_]


class Wanted(NamedTuple):
    label: str
    haploid_chromosome: str | None  # X, Y or MT
    alternatives: int
    places: list[int]  # Among the ALT alleles: one for each row to fill.


class Batch(NamedTuple):
    descriptor: int  # Of a VCF or BCF file that holds just these records.
    records: list[Wanted]
    female: Flags  # For each sample.
    with_dosages: bool


class _Genotypes:
    def __init__(self, variants: Iterator[Any], wanted: Wanted, batch: Batch) -> None:
        self.wanted, self._female = wanted, batch.female
        try:
            variant = next(variants)
            stated = variant.format("DS", float) if batch.with_dosages else None
            codes = variant.format("GT", int)  # BCF's own: `genotype.array()` is several times slower.
        except Exception:  # cyvcf2 raises nothing more particular.
            raise self._fault("has a malformed genotype, dosage or other field") from None
        # One value for several alleles would pool them.
        self._stated = (
            stated if stated is not None and stated.shape[1] == max(wanted.alternatives, 1) else None
        )
        self._calls = None if codes is None else self._alleles(codes)

    def _fault(self, cause: str) -> ValueError:
        return ValueError(f"the record at {self.wanted.label} {cause}")

    def _alleles(self, codes: Alleles) -> tuple[Alleles, Alleles]:
        """Each sample's two alleles. Above its phase bit, a code is 1 for REF, or negative for none."""
        if codes.shape[1] > 2:
            raise self._fault("has a ploidy above 2")
        if codes.max() // 2 - 1 > self.wanted.alternatives:
            raise self._fault("calls an allele that its ALT column does not have")
        alleles = np.full((2, len(codes)), _NO_ALLELE, np.int32)
        alleles[: codes.shape[1]] = codes.T
        alleles >>= 1
        alleles -= 1
        return np.maximum(alleles[0], -1), np.maximum(alleles[1], _NO_ALLELE)

    def ploidy(self) -> NDArray[np.int8]:
        """0 where nothing is known."""
        if self._calls is None:
            return np.zeros(len(self._female), np.int8)
        first, second = self._calls
        known = (first >= 0) if self._stated is None else (first >= 0) | ~np.isnan(self._stated[:, 0])
        return (known * (1 + (second != _NO_ALLELE))).astype(np.int8)

    def counts(self, place: int) -> NDArray[np.int8]:
        """Copies of one ALT allele, or -1 where either allele is missing."""
        if self._calls is None:
            raise self._fault("has neither GT nor a DS for each ALT allele")
        first, second = self._calls
        if second.min() == _NO_ALLELE:
            second = np.where(second == _NO_ALLELE, first, second)
        copies = (first == place + 1).view(np.int8) + (second == place + 1).view(np.int8)
        return copies | -((first | second) < 0).view(np.int8)

    def _haploid(self) -> Flags | None:
        chromosome = self.wanted.haploid_chromosome
        if self._calls is None:
            if chromosome:
                raise self._fault("has no GT to say whose DS is haploid: add GT, or use --chr 1-22")
            return None
        first, second = self._calls
        if second.min() > _NO_ALLELE:
            return None
        # Some programs write a lone "." for a missing diploid call.
        doubted = self._female if chromosome == "X" else chromosome is None
        return (second == _NO_ALLELE) & ~((first < 0) & doubted)

    def fill_dosages(self, place: int, out: Singles) -> None:
        if self._stated is None:
            out[:] = np.nan
        else:
            stated = self._stated[:, place] * 1  # Quietens the signalling NaN that BCF has for missing.
            if (haploid := self._haploid()) is not None:
                stated *= 1 + haploid
            if (stated < -_ROUNDING).any() or (stated > 2 + _ROUNDING).any():
                raise self._fault("has a DS outside 0 to 2, or 0 to 1 for a haploid call")
            count_steps(stated.clip(0, 2), STEPS, out)
        absent = np.flatnonzero(np.isnan(out))
        if absent.size and (self._calls is not None or self._stated is None):
            out[absent] = np.array([0, STEPS, 2 * STEPS, np.nan]).take(self.counts(place)[absent])


def _parse(batch: Batch) -> Iterator[_Genotypes]:
    from cyvcf2 import VCF

    with closing(VCF(f"/dev/fd/{batch.descriptor}", lazy=True)) as variants:
        for wanted in batch.records:
            yield _Genotypes(variants, wanted, batch)


def _variants(batch: Batch) -> Iterator[tuple[_Genotypes, int]]:
    return ((genotypes, place) for genotypes in _parse(batch) for place in genotypes.wanted.places)


def dosages(shared: mmap, batch: Batch) -> None:
    """Fill the shared memory with rows of dosages, in `STEPS`."""
    for row, (genotypes, place) in enumerate(_variants(batch)):
        samples = len(batch.female)
        genotypes.fill_dosages(place, np.frombuffer(shared, np.float32, samples, 4 * samples * row))


def calls(shared: mmap, batch: Batch) -> None:
    """Fill the shared memory with rows of BED's codes."""
    samples = len(batch.female)
    shape = sum(len(wanted.places) for wanted in batch.records), samples + -samples % 4
    counts = np.empty(shape, np.int8)
    for row, (genotypes, place) in enumerate(_variants(batch)):
        counts[row, :samples] = genotypes.counts(place)
    rows = bed_rows(counts)
    shared[: rows.size] = rows.ravel().data


def ploidies(_: mmap, batch: Batch) -> NDArray[np.int8]:
    return np.array([genotypes.ploidy() for genotypes in _parse(batch)])
