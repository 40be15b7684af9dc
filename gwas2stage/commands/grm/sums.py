"""Genetic relationships: the mean product of standardised dosages, over each pair's shared calls."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gwas2stage.arrays import Floats, Ints
from gwas2stage.genotypes.source import DosageBlock
from gwas2stage.products import dosage
from gwas2stage.products.alleles import Filters, count_alleles

PANEL_ROWS = 512
BYTES_PER_PAIR = 12


@dataclass(frozen=True)
class Standardised:
    """A block's dosages are here (g - 2p) / sqrt(2p(1 - p)), with p the allele frequency."""

    scores: NDArray[np.float32]  # (variants, samples), zero where missing
    missing: NDArray[np.float32]  # (variants with a missing call, samples), one where missing


def standardise(block: DosageBlock, samples: Ints, filters: Filters) -> Standardised:
    """The variants that pass the filters and have both alleles."""
    moments = dosage.Counter(samples, block.values.shape[1]).moments(block)
    alleles = count_alleles(moments, None, filters)
    used = np.flatnonzero(alleles.passing & (alleles.minor_count > 0))
    frequency = alleles.frequency[used, None]
    centred = block.values[used].take(samples, axis=1) - 2 * frequency
    scores = (centred / np.sqrt(2 * frequency * (1 - frequency))).astype(np.float32)
    missing = np.isnan(scores)
    scores[missing] = 0
    return Standardised(scores, missing[missing.any(axis=1)].astype(np.float32))


class Band:
    """A band holds the sums for rows `first` to `end` of the lower triangle."""

    def __init__(self, first: int, end: int) -> None:
        self.variants = 0
        self._panels = [slice(start, min(start + PANEL_ROWS, end)) for start in range(first, end, PANEL_ROWS)]
        self._sums = [np.zeros((rows.stop - rows.start, rows.stop)) for rows in self._panels]
        self._both_missing = [np.zeros(sums.shape, np.int32) for sums in self._sums]
        self._missing = np.zeros(end, np.int64)

    def add(self, block: Standardised) -> None:
        self.variants += len(block.scores)
        self._missing += block.missing[:, : len(self._missing)].sum(axis=0).astype(np.int64)
        for rows, sums, both in zip(self._panels, self._sums, self._both_missing, strict=True):
            sums += block.scores[:, rows].T @ block.scores[:, : rows.stop]
            if len(block.missing):
                both += (block.missing[:, rows].T @ block.missing[:, : rows.stop]).astype(np.int32)

    def rows(self) -> Iterator[tuple[Floats, Ints]]:
        """Each row up to the diagonal, and its numbers of variants. A pair without any has an entry of 0."""
        for rows, sums, both in zip(self._panels, self._sums, self._both_missing, strict=True):
            for place, row in enumerate(range(rows.start, rows.stop)):
                counts = (
                    self.variants - self._missing[row] - self._missing[: row + 1] + both[place, : row + 1]
                )
                yield sums[place, : row + 1] / np.maximum(counts, 1), counts
