"""The dosage kernel: float64 products through BLAS."""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.genotypes.source import DosageBlock, Source
from gwas2stage.genotypes.sparse import Lists, SparseBlock
from gwas2stage.products.carriers import CarrierProduct
from gwas2stage.products.interface import Moments, Products, Reading, Weights

NAME, BLOCK_BYTES_PER_CALL, LEAST_BLOCK_VARIANTS = "dosage", 8.0, 64
_SAMPLED_CALLS, _CONSTANT_SHARE = 32, 0.85


@dataclass(frozen=True)
class _Reading:
    moments: Moments
    products: Products

    def refined(self, variants: Ints) -> None:
        return None


def read(source: Source, locators: Ints) -> DosageBlock:
    return source.read_dosages(locators)


def _on(values: np.ndarray, samples: Ints) -> Floats:
    chosen = values if len(samples) == values.shape[1] else values.take(samples, axis=1)
    return chosen.astype(float, copy=False)


def _baselines(values: Floats) -> Floats:
    """1 or 2 for a variant whose dosages seem to stay there, where sums about zero would lose digits."""
    sampled = values[:, :: max(1, values.shape[1] // _SAMPLED_CALLS)]
    most = _CONSTANT_SHARE * (sampled == sampled).sum(axis=1)
    one, two = ((abs(sampled - whole) < 0.25).sum(axis=1) > most for whole in (1, 2))
    return one + 2.0 * two


class _Columns:
    """Weights whose last column is all ones."""

    def __init__(self, weights: Floats) -> None:
        self._weights, self._totals = weights.T, weights.sum(axis=0)
        self._of_carriers: CarrierProduct | None = None
        self._lock = threading.Lock()

    def read_lists(self, lists: Lists, samples: Ints, file_samples: int) -> _Reading:
        with self._lock:
            self._of_carriers = self._of_carriers or CarrierProduct(self._weights.T, samples, file_samples)
        return _Reading(*self._of_carriers(lists))

    def read(self, values: Floats, baseline: Floats) -> _Reading:
        """Only the variants with a baseline or a missing call are copied: most imputed ones have neither."""
        squares = np.vecdot(values, values)
        incomplete = np.isnan(squares)
        changed = np.flatnonzero(incomplete | (baseline != 0))
        sums = np.zeros((2 if incomplete.any() else 1, len(self._weights), len(values)))
        if 2 * len(changed) > len(values):
            changed = np.arange(len(values))
        else:
            np.matmul(self._weights, values.T, out=sums[0])
        if len(changed):
            shifted = values[changed]
            shifted -= baseline[changed, None]
            if len(sums) > 1:
                missing = np.isnan(shifted)
                np.copyto(shifted, 0, where=missing)
            sums[0][:, changed], squares[changed] = self._weights @ shifted.T, np.vecdot(shifted, shifted)
            if len(sums) > 1:
                np.copyto(shifted, missing)
                sums[1][:, changed] = self._weights @ shifted.T
        observed = values.shape[1] - sums[1:, -1].sum(axis=0)
        moments = Moments(values.shape[1], np.array([observed, sums[0, -1], squares]), baseline)
        return _Reading(moments, Products(sums, self._totals, np.zeros(len(self._totals))))


class Panels:
    """The weights are one float64 matrix, and each subset has its own copy of the first piece."""

    def __init__(self, weights: Weights) -> None:
        self._samples, self._subsets = weights.samples, weights.subsets
        self._file_samples = weights.file_samples
        widths = [values.shape[1] for _, values in weights.columns]
        matrix = np.zeros((len(weights.samples), sum(widths) + 1), order="F")
        matrix[:, -1] = 1
        for end, (rows, values) in zip(np.cumsum(widths), weights.columns, strict=True):
            matrix[rows, end - values.shape[1] : end] = values
        self._columns = _Columns(matrix)
        self._subset_columns = [
            _Columns(matrix[rows[:, None], [*range(widths[0]), -1]]) for rows in self._subsets
        ]

    def read(self, block: DosageBlock) -> list[Reading]:
        if isinstance(block, SparseBlock) and (lists := block.lists):
            chosen = [self._samples, *(self._samples[rows] for rows in self._subsets)]
            pairs = zip([self._columns, *self._subset_columns], chosen, strict=True)
            return [columns.read_lists(lists, samples, self._file_samples) for columns, samples in pairs]
        values = _on(block.values, self._samples)
        baseline = _baselines(values)
        readings: list[Reading] = [self._columns.read(values, baseline)]
        for rows, columns in zip(self._subsets, self._subset_columns, strict=True):
            readings.append(columns.read(_on(values, rows), baseline))
        return readings


class Counter:
    """It counts the dosages of some samples, and lists their carriers."""

    def __init__(self, samples: Ints, file_samples: int) -> None:
        self._samples, self._ones = samples, _Columns(np.ones((len(samples), 1)))

    def moments(self, block: DosageBlock) -> Moments:
        values = _on(block.values, self._samples)
        return self._ones.read(values, _baselines(values)).moments

    def carriers(
        self, block: DosageBlock, variants: Ints, major: Ints, moments: Moments
    ) -> tuple[Ints, Ints, Floats]:
        values = _on(block.values[variants], self._samples)
        rows, samples = np.nonzero(values != major[:, None])
        return np.searchsorted(rows, np.arange(len(variants) + 1)), samples, values[rows, samples]


def blanker(heterozygous: Ints, every: Ints, file_samples: int) -> Any:
    """A function that makes missing the heterozygous calls of some samples, and every call of others."""

    def blank(block: DosageBlock) -> None:
        values = block.values.take(heterozygous, axis=1)
        ones = values == 1
        # Among imputed dosages, a 1 is an even chance of either allele, and no heterozygote.
        uncertain = np.count_nonzero((values > 0) & (values < 2) & ~ones, axis=1)
        rows, columns = np.nonzero(ones & (np.count_nonzero(ones, axis=1) > uncertain)[:, None])
        block.values[rows, heterozygous[columns]] = np.nan
        block.values[:, every] = np.nan

    return blank
