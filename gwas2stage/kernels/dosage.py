"""The dosage kernel: float64 products through BLAS."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.genotypes.source import DosageBlock
from gwas2stage.kernels.interface import Moments, Products, Reading, Weights

BLOCK_BYTES_PER_CALL = 8


@dataclass(frozen=True)
class _Reading:
    moments: Moments
    _products: Products

    def products(self) -> Products:
        return self._products

    def refine(self, variants: Ints) -> None:
        return None


def _on(values: np.ndarray, samples: Ints) -> np.ndarray:
    return values if len(samples) == values.shape[1] else values.take(samples, axis=1)


def _shift(block: DosageBlock, samples: Ints) -> tuple[Floats, Bools | None, Floats]:
    """Dosages less a baseline and zero where missing; where they are missing; and the baseline."""
    values = _on(block.values, samples)
    glimpse = values[:, :: max(1, len(samples) // 16)]
    baseline = np.round(
        np.nansum(glimpse, axis=1, dtype=float) / np.maximum((glimpse == glimpse).sum(axis=1), 1)
    )
    shifted = np.subtract(values, baseline[:, None], dtype=float)
    missing = np.isnan(shifted)
    if not missing.any():
        return shifted, None, baseline
    np.copyto(shifted, 0, where=missing)
    return shifted, missing, baseline


def _read(shifted: Floats, missing: Bools | None, baseline: Floats, weights: Floats) -> _Reading:
    """The last column of `weights` is all ones."""
    sums = weights.T @ shifted.T
    at_missing = None if missing is None else weights.T @ missing.T.astype(float)
    absent = np.zeros(len(shifted)) if at_missing is None else at_missing[-1]
    moments = Moments(len(weights), absent, sums[-1], np.vecdot(shifted, shifted), baseline)
    return _Reading(moments, Products(sums, at_missing, weights.sum(axis=0), np.zeros(len(sums))))


class Panels:
    def __init__(self, weights: Weights) -> None:
        self._samples, self._subsets = weights.samples, weights.subsets
        widths = [values.shape[1] for _, values in weights.columns]
        self._matrix = np.zeros((len(weights.samples), sum(widths) + 1), order="F")
        self._matrix[:, -1] = 1
        for end, (rows, values) in zip(np.cumsum(widths), weights.columns, strict=True):
            self._matrix[rows, end - values.shape[1] : end] = values
        self._subset_matrices = [
            self._matrix[np.ix_(rows, [*range(widths[0]), -1])] for rows in self._subsets
        ]

    def read(self, block: DosageBlock) -> list[Reading]:
        shifted, missing, baseline = _shift(block, self._samples)
        readings: list[Reading] = [_read(shifted, missing, baseline, self._matrix)]
        for rows, matrix in zip(self._subsets, self._subset_matrices, strict=True):
            readings.append(
                _read(_on(shifted, rows), None if missing is None else _on(missing, rows), baseline, matrix)
            )
        return readings


class Counter:
    """The moments and the carriers of some samples."""

    def __init__(self, samples: Ints, file_samples: int) -> None:
        self._samples = samples

    def moments(self, block: DosageBlock) -> Moments:
        return _read(*_shift(block, self._samples), np.ones((len(self._samples), 1))).moments

    def carriers(
        self, block: DosageBlock, variants: Ints, major: Ints, moments: Moments
    ) -> tuple[Ints, Ints, Floats]:
        """For `variants`, the dosages that differ from `major` (0 or 2): row starts, samples and values."""
        values = _on(block.values[variants], self._samples)
        rows, samples = np.nonzero(values != major[:, None])
        return (
            np.searchsorted(rows, np.arange(len(variants) + 1)),
            samples,
            values[rows, samples].astype(float),
        )


def blanker(heterozygous: Ints, every: Ints, file_samples: int) -> Any:
    """A function that makes missing the heterozygous calls of some samples, and every call of others."""
    haploid = np.zeros(file_samples, bool)
    haploid[heterozygous] = True

    def blank(block: DosageBlock) -> None:
        block.values[(block.values == 1) & haploid] = np.nan
        block.values[:, every] = np.nan

    return blank
