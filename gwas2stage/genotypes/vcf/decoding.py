"""The calls to cyvcf2, which holds the GIL while it extracts a field. They run in worker processes."""

from collections.abc import Iterator
from contextlib import closing
from mmap import mmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gwas2stage.genotypes.coding import (
    HALF_CALLED,
    Singles,
    bed_rows,
    count_steps,
    genotype_copies,
    haploid_flags,
)

DOSAGE_FIELDS = "DS", "HDS", "GP"  # A record is read by the first that it has.
STEPS = 100_000  # DS has up to five decimals in practice.
_ROUNDING = 0.01  # By how much a DS that was summed from rounded probabilities may pass its range.
_NO_ALLELE = -2  # The second allele of a haploid call. A missing one is -1.

Alleles = NDArray[np.int32]
Flags = NDArray[np.bool_]


class Wanted(NamedTuple):
    """This is what a worker must know of one record."""

    label: str
    copies: str  # The name of a `Copies`. A worker that imported it would start more slowly.
    alternatives: int
    places: list[int]  # Among the ALT alleles: one for each row to fill.


class Batch(NamedTuple):
    """A worker decodes these records in one call."""

    descriptor: int  # Of a VCF or BCF file that holds just these records.
    records: list[Wanted]
    male: Flags  # For each sample.
    female: Flags
    with_dosages: bool


class _Dosages(NamedTuple):
    field: str
    values: Singles  # (samples, ALT alleles)
    haploid: Flags | None  # Where the field's own length tells.


def _from_probabilities(values: Singles, alleles: int) -> _Dosages | None:
    # Up to VCF 4.2 the standard had GP on the Phred scale, and variant callers still write it so.
    if values.shape[1] not in (alleles, alleles * (alleles + 1) // 2) or (values > 1 + _ROUNDING).any():
        return None
    haploid = np.asarray(np.isnan(values[:, alleles:]).all(axis=1))
    copies = values[:, 1:alleles].copy()
    if not haploid.all():
        weights = np.transpose([genotype_copies(allele, alleles) for allele in range(1, alleles)])
        copies[~haploid] = values[~haploid] @ weights
    return _Dosages("GP", copies / np.nansum(values, axis=1, keepdims=True), haploid)


def _dosages(variant: Any, alternatives: int) -> _Dosages | None:
    for field in DOSAGE_FIELDS:
        if (values := variant.format(field, float)) is None:
            continue
        values = values * 1  # Quietens the signalling NaN that BCF has for missing.
        if (
            field == "DS" and values.shape[1] == alternatives
        ):  # One value for several alleles would pool them.
            return _Dosages(field, values, None)
        if field == "HDS" and alternatives == 1 and values.shape[1] <= 2:
            total = values[:, :1] + np.nansum(values[:, 1:], axis=1, keepdims=True)
            return _Dosages(field, total, np.isnan(values[:, 1:]).all(axis=1))
        if field == "GP" and (found := _from_probabilities(values, alternatives + 1)):
            return found
    return None


def _half_called(first: Alleles, second: Alleles) -> Flags:
    return (np.minimum(first, second) == -1) & (np.maximum(first, second) >= 0)


class _Genotypes:
    def __init__(self, variants: Iterator[Any], wanted: Wanted, batch: Batch) -> None:
        self.wanted, self._batch = wanted, batch
        try:
            variant = next(variants)
            with np.errstate(invalid="ignore"):
                self._stated = _dosages(variant, max(wanted.alternatives, 1)) if batch.with_dosages else None
            codes = variant.format("GT", int)  # BCF's own: `genotype.array()` is several times slower.
        except Exception:  # cyvcf2 raises nothing more particular.
            raise self._fault("has a malformed genotype, dosage or other field") from None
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
        first, second = np.maximum(alleles[0], -1), np.maximum(alleles[1], _NO_ALLELE)
        if self.wanted.copies != "TWO":  # Where a sample has one copy, 0/. is a whole call.
            halves = _half_called(first, second)
            halves &= self._batch.male | (self.wanted.copies != "X")
            first[halves], second[halves] = np.maximum(first, second)[halves], _NO_ALLELE
        return first, second

    def ploidy(self) -> NDArray[np.int8]:
        """0 where nothing is known, or `HALF_CALLED`."""
        stated = self._stated
        dosed = np.zeros(len(self._batch.male), bool) if stated is None else ~np.isnan(stated.values[:, 0])
        if self._calls is None:
            told = stated is not None and stated.haploid is not None
            return (dosed * (2 - self.haploid()) if told else 0 * dosed).astype(np.int8)
        first, second = self._calls
        halves = _half_called(first, second)
        whole = ((first >= 0) | dosed) * (1 + (second != _NO_ALLELE))
        return np.where(halves, HALF_CALLED, whole).astype(np.int8)

    def counts(self, place: int) -> NDArray[np.int8]:
        """Copies of one ALT allele, or -1 where either allele is missing."""
        if self._calls is None:
            raise self._fault("has neither GT nor a DS, HDS or GP for each ALT allele")
        first, second = self._calls
        if second.min() == _NO_ALLELE:
            second = np.where(second == _NO_ALLELE, first, second)
        copies = (first == place + 1).view(np.int8) + (second == place + 1).view(np.int8)
        return copies | -((first | second) < 0).view(np.int8)

    def haploid(self) -> Flags:
        """Whose genotype is given for a single copy."""
        copies, told = self.wanted.copies, self._stated and self._stated.haploid
        if self._calls is None:
            if told is None and copies != "TWO":
                raise self._fault("has no GT to say whose DS is haploid: add GT, or leave it out with --chr")
            return np.zeros(len(self._batch.male), bool) if told is None else told
        first, second = self._calls
        if (single := second == _NO_ALLELE).any():
            # Some programs write a lone "." for a missing diploid call.
            called, unsure = single[first >= 0], first < 0
            if copies == "X":
                single &= ~(unsure & self._batch.female)
            elif copies == "TWO" and not (len(called) and called.all()):
                single &= ~unsure
        if self._stated is None or told is None:
            return single
        return np.where(np.isnan(self._stated.values[:, 0]), single, told)

    def fill_dosages(self, place: int, haploid: Flags, out: Singles) -> None:
        if self._stated is None:
            out[:] = np.nan
        else:
            stated = self._stated.values[:, place] * np.add(1, haploid, dtype=np.float32)
            if (stated < -_ROUNDING).any() or (stated > 2 + _ROUNDING).any():
                raise self._fault(f"has a {self._stated.field} outside 0 to 2, or 0 to 1 for a haploid call")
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


def dosages(shared: mmap, batch: Batch) -> NDArray[np.uint8] | None:
    """Fill the shared memory with rows of dosages, in `STEPS`, and give their `haploid_flags`."""
    samples, haploid = len(batch.male), []
    for row, (genotypes, place) in enumerate(_variants(batch)):
        haploid.append(genotypes.haploid())
        genotypes.fill_dosages(
            place, haploid[-1], np.frombuffer(shared, np.float32, samples, 4 * samples * row)
        )
    return haploid_flags(haploid)


def calls(shared: mmap, batch: Batch) -> NDArray[np.uint8] | None:
    """Fill the shared memory with rows of BED's codes, and give their `haploid_flags`."""
    samples, haploid = len(batch.male), []
    shape = sum(len(wanted.places) for wanted in batch.records), samples + -samples % 4
    counts = np.empty(shape, np.int8)
    for row, (genotypes, place) in enumerate(_variants(batch)):
        counts[row, :samples] = genotypes.counts(place)
        haploid.append(genotypes.haploid())
    rows = bed_rows(counts)
    shared[: rows.size] = rows.ravel().data
    return haploid_flags(haploid)


def ploidies(_: mmap, batch: Batch) -> NDArray[np.int8]:
    return np.array([genotypes.ploidy() for genotypes in _parse(batch)])
