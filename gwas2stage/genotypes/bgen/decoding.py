"""The calls to the `bgen` library. They run in worker processes."""

import logging
import warnings
from collections.abc import Callable
from functools import lru_cache
from mmap import mmap
from typing import Any

import numpy as np

from gwas2stage.genotypes.coding import Singles, count_steps, genotype_copies, haploid_flags

STEPS = 2**16 - 1  # Probabilities of 1, 2, 4, 8 or 16 bits are whole numbers of these.


class _Refusal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        raise ValueError(record.getMessage())


@lru_cache(4)
def _open(path: str) -> tuple[Any, Callable[[int], Any]]:
    """A reader, and a function from a file offset to the variant there."""
    from bgen import BgenReader

    # The library only logs probabilities that sum to more than 1.
    logging.basicConfig(level=logging.WARNING, handlers=[_Refusal()])
    reader = BgenReader(path, delay_parsing=True)
    # The reader's own random access first loads every variant. A variant's pickle holds just its offset.
    with warnings.catch_warnings(action="ignore"):
        variant, (stream, _, *rest) = next(reader).__reduce__()

    def variant_at(offset: int) -> Any:
        try:
            return variant(stream, offset, *rest)
        except IndexError:
            raise ValueError("it is truncated or corrupt") from None

    return reader, variant_at


def _copies(variant: Any, allele: int, alleles: int) -> Singles:
    """Each sample's expected number of copies of one allele at a multiallelic site."""
    probabilities = variant.probabilities
    if variant.is_phased:
        copies = np.nansum(probabilities[:, allele::alleles], axis=1)
    else:
        copies = probabilities[:, allele].copy()
        if (diploid := variant.ploidy == 2).any():
            copies[diploid] = probabilities[diploid] @ genotype_copies(allele, alleles)
    copies[np.isnan(probabilities[:, 0])] = np.nan
    return copies


def _rescaled_copies(variant: Any) -> Singles:
    """Version 1.1 leaves out the chance of a failed call. As in PLINK 2, the rest is scaled to sum to 1."""
    probabilities = variant.probabilities
    with np.errstate(invalid="ignore"):
        return probabilities @ genotype_copies(1, 2) / probabilities.sum(axis=1)


def _decode(variant: Any, layout: int, place: int, reference_first: bool, out: Singles) -> None:
    alleles, ploidy = len(variant.alleles), variant.ploidy
    if ploidy.max() > 2:
        raise ValueError(f"variant {variant.rsid} has a ploidy above 2")
    if alleles == 1:
        out[:] = 0
        return
    if layout == 1:
        copies = _rescaled_copies(variant)
    else:
        copies = variant.alt_dosage if alleles == 2 else _copies(variant, place + reference_first, alleles)
    count_steps(copies, STEPS, out)
    if ploidy.min() < 2:
        out *= np.array([np.nan, 2, 1], np.float32).take(ploidy)
    if alleles == 2 and not reference_first:
        np.subtract(2 * STEPS, out, out=out)


def dosages(shared: mmap, path: str, offsets: list[int], places: list[int], reference_first: bool) -> Any:
    """Fill the shared memory with rows of dosages, in `STEPS`, and give their `haploid_flags`."""
    reader, variant_at = _open(path)
    rows = np.ndarray((len(offsets), reader.header.nsamples), np.float32, shared)
    haploid = []
    for variant, place, row in zip(map(variant_at, offsets), places, rows, strict=True):
        _decode(variant, reader.header.layout, place, reference_first, row)
        haploid.append(variant.ploidy == 1)
    return haploid_flags(haploid)


def ploidies(_: mmap, path: str, offsets: list[int]) -> Any:
    variants = map(_open(path)[1], offsets)
    return np.array([variant.ploidy * ~np.isnan(variant.probabilities[:, 0]) for variant in variants])
