"""From what the libraries decode to what a block holds."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Singles = NDArray[np.float32]

HALF_CALLED = 3  # Beside the ploidies 1 and 2, for a call with one allele missing.
_SINGLE_ERROR = 4e-7  # Three roundings of a number near 2.


def count_steps(dosages: Singles, steps: int, out: Singles) -> None:
    """Write dosages as multiples of 1 / `steps`, free of float32's rounding if the file stores them so.

    That rounding is 1e-7 near 2, which is too much for a variant whose dosages all lie there.
    `dosages` is overwritten.
    """
    dosages *= steps
    np.rint(dosages, out=out)
    dosages -= out
    if np.fmax.reduce(np.abs(dosages)) > _SINGLE_ERROR * steps:
        out += dosages


def haploid_flags(haploid: Sequence[NDArray[np.bool_]]) -> NDArray[np.uint8] | None:
    """A block's `haploid`, from a flag for each call."""
    flags = np.packbits(np.array(haploid), axis=1, bitorder="little")
    return flags if flags.any() else None


def genotype_copies(allele: int, alleles: int) -> Singles:
    """One allele's copies in each diploid genotype, in the order that VCF and BGEN share."""
    second, first = np.tril_indices(alleles)
    return (first == allele).astype(np.float32) + (second == allele)


def pack_counts(counts: NDArray[np.int8]) -> NDArray[np.uint8]:
    """Allele counts, with -1 or -9 for missing, in two bits each. `counts` is overwritten.

    The length of its rows is a multiple of four.
    """
    words = counts.view("<u4")
    words &= 0x03030303
    words *= 0x01041040  # Gathers the four pairs of bits in the top byte.
    words >>= 24
    return words.astype(np.uint8)


def recode_counts(rows: NDArray[np.uint8]) -> None:
    """Change two-bit allele counts, with 3 for missing, to BED's codes: 0, 1, 2, 3 become 3, 2, 0, 1."""
    flips = rows // 2  # NumPy vectorises the division of bytes, and not their shift.
    flips &= 0x55
    flips ^= 0xFF
    rows ^= flips


def bed_rows(counts: NDArray[np.int8]) -> NDArray[np.uint8]:
    """As `pack_counts`, in BED's codes."""
    rows = pack_counts(counts)
    recode_counts(rows)
    return rows
