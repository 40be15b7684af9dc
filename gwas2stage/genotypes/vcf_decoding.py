"""One VCF record's GT and DS fields to allele counts and dosages."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.errors import InputError
from gwas2stage.genotypes.chromosomes import HAPLOID, canonical
from gwas2stage.genotypes.coding import count_steps
from gwas2stage.genotypes.sites import Site
from gwas2stage.samples.ids import FEMALE, SampleIds

_STEPS = 100_000  # DS has up to five decimals in practice.
_ROUNDING = 0.01  # By how much a DS that was summed from rounded probabilities may pass its range.
_NO_ALLELE = -2  # The second allele of a haploid call. A missing one is -1.


def fault(path: Path | str, site: Site, cause: str) -> InputError:
    return InputError(f"{path}: the record at {site.chromosome}:{site.position} {cause}")


class Genotypes:
    """Made from one of cyvcf2's variants."""

    def __init__(self, site: Site, variant: Any, samples: SampleIds, with_dosages: bool) -> None:
        self._site, self._samples = site, samples
        self._calls: tuple[Ints, Ints] | None = None
        stated = variant.format("DS", float) if with_dosages else None
        # One value for several alleles would pool them.
        self._stated = stated if stated is not None and stated.shape[1] == len(site.alternatives) else None
        if "GT" in variant.FORMAT:
            called = variant.genotype.array(_NO_ALLELE)  # The last column is the phase.
            if called.shape[1] > 3:
                raise self._fault("has a ploidy above 2")
            first = called[:, 0].copy()
            second = called[:, 1].copy() if called.shape[1] == 3 else np.full_like(first, _NO_ALLELE)
            if max(first.max(), second.max()) > len(site.alternatives) - (site.alternatives == ["."]):
                raise self._fault("calls an allele that its ALT column does not have")
            self._calls = first, second

    def _fault(self, cause: str) -> InputError:
        return fault(self._samples.source, self._site, cause)

    def ploidy(self) -> Ints:
        """0 where nothing is known."""
        if self._calls is None:
            return np.zeros(len(self._samples), np.int8)
        first, second = self._calls
        known = (first >= 0) if self._stated is None else (first >= 0) | ~np.isnan(self._stated[:, 0])
        return (known * (1 + (second != _NO_ALLELE))).astype(np.int8)

    def count(self, place: int, out: NDArray[np.int8]) -> None:
        """Copies of one ALT allele, or -1 where either allele is missing."""
        if self._calls is None:
            raise self._fault("has neither GT nor a DS for each ALT allele")
        first, second = self._calls
        second = second + (second == _NO_ALLELE) * (first - second)  # Quicker than a masked copy.
        np.add((first == place + 1).view(np.int8), (second == place + 1).view(np.int8), out=out)
        out |= -((first | second) < 0).view(np.int8)

    def _haploid(self) -> Bools | None:
        chromosome = canonical(self._site.chromosome)
        if self._calls is None:
            if chromosome in HAPLOID:
                raise self._fault("has no GT to say whose DS is haploid: add GT, or use --chr 1-22")
            return None
        first, second = self._calls
        if not (haploid := second == _NO_ALLELE).any():
            return None
        # Some programs write a lone "." for a missing diploid call.
        doubted = self._samples.sex == FEMALE if chromosome == "X" else chromosome not in HAPLOID
        return haploid & ~((first < 0) & doubted)

    def dosage(self, place: int, out: Floats) -> None:
        if self._stated is None:
            out[:] = np.nan
        else:
            counted = np.empty(len(out), np.float32)
            with np.errstate(invalid="ignore", over="ignore"):  # BCF's missing values are signalling NaNs.
                stated = self._stated[:, place] * 1
                if (haploid := self._haploid()) is not None:
                    stated *= 1 + haploid
                if (stated < -_ROUNDING).any() or (stated > 2 + _ROUNDING).any():
                    raise self._fault("has a DS outside 0 to 2, or 0 to 1 for a haploid call")
                count_steps(stated.clip(0, 2), _STEPS, counted)
            np.divide(counted, _STEPS, out=out, dtype=np.float64)
        absent = np.flatnonzero(np.isnan(out))
        if absent.size and (self._calls is not None or self._stated is None):
            counts = np.empty(len(out), np.int8)
            self.count(place, counts)
            out[absent] = np.array([0, 1, 2, np.nan]).take(counts[absent])
