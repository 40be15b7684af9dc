"""The packed kernel: exact integer products of two-bit rows and fixed-point weights."""

import threading
from collections.abc import Callable, Iterator

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.genotypes.source import DOSAGE_OF_CODE, PackedBlock
from gwas2stage.kernels import bits, layout, lookup
from gwas2stage.kernels.fixed_point import LEVELS, Limbs, quantise
from gwas2stage.kernels.interface import Moments, Products, Reading, Weights
from gwas2stage.kernels.layout import (
    MISSING,
    NO_COPY,
    TWO_COPIES,
    Rows,
    aligned_zeros,
    filled,
    padded,
    sample_mask,
)
from gwas2stage.kernels.sideways import gather

BLOCK_BYTES_PER_CALL = 0.25
_SPARSE_SHARE = 0.02  # Up to this share of carriers, listing them beats the dense product.
_GATHERED_SHARE = 0.7  # Below this share of the file's samples, it pays to gather them first.


def _count(rows: Rows, mask: np.ndarray, samples: int) -> Moments:
    counts = np.empty((3, len(rows)), np.int64)
    bits.count_calls(rows.addresses, mask, aligned_zeros((3, layout.STRIDE_BYTES // 16), np.int64), counts)
    two, missing, one = counts.astype(float)
    return Moments(samples, missing, 2 * two + one, 4 * two + one, np.zeros(len(rows)))


def _differing(moments: Moments, major: Ints) -> Floats:
    """How many calls are not `major`, which is 0 or 2."""
    two = (moments.squares - moments.total) / 2
    return np.where(major == 2, moments.samples - two, moments.total - two + moments.missing)


def _dense_product(rows: Rows, weights: Ints, columns: int) -> Ints:
    addresses = filled(rows.addresses, layout.TILE_VARIANTS)
    out = np.empty((len(addresses), columns), np.int32)
    if not len(rows):
        return out
    pairs = layout.STRIDE_SAMPLES // 2
    keys = aligned_zeros((pairs, layout.TILE_VECTORS, layout.LANES), np.int16)
    for first in range(0, weights.shape[1], layout.TABLE_COLUMNS):
        panels = min(layout.TABLE_COLUMNS, weights.shape[1] - first) // layout.TILE_COLUMNS
        tables = aligned_zeros((panels, pairs, layout.TILE_COLUMNS, 8), np.int16)
        shape = len(addresses) // layout.TILE_VARIANTS, panels, layout.TILE_COLUMNS * layout.TILE_VARIANTS
        lookup.dense_product(addresses, weights, first, tables, keys, aligned_zeros(shape, np.int32), out)
    return out[: len(rows)]


class _Panel:
    """Pieces of columns on some places of a packed row, quantised level by level as they are needed."""

    def __init__(
        self, places: Ints, width: int, pieces: list[tuple[Ints, Floats]], fine: list[bool], level: int
    ):
        self.samples, self.mask, self.first_level = len(places), sample_mask(places, width), level
        self._places, self._pieces, self._width = places, pieces, padded(width, layout.GROUP_SAMPLES)
        self._fine = [is_fine for is_fine, (_, values) in zip(fine, pieces, strict=True) for _ in values.T]
        self._levels: dict[int, Limbs] = {}
        self._lock = threading.Lock()

    def _columns(self) -> Iterator[Floats]:
        for rows, values in self._pieces:
            places = self._places[rows] if len(rows) < len(self._places) else self._places
            whole = len(places) == places[-1] + 1
            for weights in values.T:
                column = np.zeros(self._width)
                column[slice(len(places)) if whole else places] = weights
                yield column

    def limbs(self, level: int) -> Limbs:
        with self._lock:
            if level not in self._levels:
                self._levels[level] = quantise(
                    self._columns(), self._fine, self._width, level, self.first_level
                )
            return self._levels[level]


def _add_products(panel: _Panel, limbs: Limbs, rows: Rows, moments: Moments, sums: Floats) -> None:
    """Add to sums[0] the limbs' products with the observed calls, and to sums[1] those with the missing."""
    major = np.where(moments.total > moments.observed, 2, 0)
    is_sparse = _differing(moments, major) - moments.missing <= _SPARSE_SHARE * moments.samples
    is_listed = is_sparse | (moments.missing > 0)
    baselines = np.where(is_sparse, np.where(major == 2, TWO_COPIES, NO_COPY), MISSING)
    dense, listed = (
        _dense_product(rows.take(~is_sparse), limbs.weights, len(limbs.columns)),
        rows.take(is_listed),
    )
    by_code = aligned_zeros((len(listed), 4, padded(limbs.weights.shape[1], 8)), np.int32)
    entries = np.empty(moments.samples, np.int32)
    bits.sparse_sums(listed.addresses, panel.mask, baselines[is_listed], limbs.weights, entries, by_code)
    places = np.array(
        [baselines, np.cumsum(~is_sparse) - 1, np.where(is_listed, np.cumsum(is_listed) - 1, -1)]
    )
    bits.add_limbs(places, dense, by_code, limbs.weight_totals, limbs.columns, limbs.scales, sums)


class _Reading:
    def __init__(self, panel: _Panel, rows: Rows) -> None:
        self._panel, self._rows, self._level = panel, rows, panel.first_level
        self.moments = _count(rows, panel.mask, panel.samples)
        kinds = 2 if self.moments.missing.any() else 1
        self._sums = np.zeros((kinds, len(panel.limbs(self._level).totals), len(rows)))
        self._add_level()

    def _add_level(self) -> None:
        limbs = self._panel.limbs(self._level)
        if len(limbs.columns):
            _add_products(self._panel, limbs, self._rows, self.moments, self._sums)

    def products(self) -> Products:
        limbs, at_missing = self._panel.limbs(self._level), self._sums[1] if len(self._sums) > 1 else None
        return Products(self._sums[0], at_missing, limbs.totals, limbs.steps)

    def refine(self, variants: Ints) -> Products | None:
        if self._level + 1 == len(LEVELS):
            return None
        self._rows, self.moments = self._rows.take(variants), self.moments.take(variants)
        self._sums, self._level = self._sums.take(variants, axis=2), self._level + 1
        self._add_level()
        return self.products()


class Panels:
    def __init__(self, weights: Weights) -> None:
        self._file_samples, count = weights.file_samples, len(weights.samples)
        shared = weights.columns[0][1]
        # In a small study, one limb for each covariate would be too coarse for most variants.
        level = int(count**2 < 7e6 * shared.shape[1])
        self._whole: _Panel | None = None
        self._gathered: list[tuple[int, _Panel]] = []
        lists: list[Ints] = []

        def add(samples: Ints, pieces: list[tuple[Ints, Floats]], fine: list[bool]) -> None:
            panel = _Panel(np.arange(len(samples)), len(samples), pieces, fine, level)
            self._gathered.append((sum(map(len, lists)) // 4, panel))
            lists.append(filled(samples, 16))

        if count >= _GATHERED_SHARE * weights.file_samples:
            self._whole = _Panel(weights.samples, weights.file_samples, weights.columns, weights.fine, level)
        else:
            add(weights.samples, weights.columns, weights.fine)
        for rows in weights.subsets:
            add(weights.samples[rows], [(np.arange(len(rows)), shared[rows])], weights.fine[:1])
        self._samples = np.concatenate(lists) if lists else None

    def read(self, block: PackedBlock) -> list[Reading]:
        rows = Rows.of(block.rows)
        readings: list[Reading] = [_Reading(self._whole, rows)] if self._whole else []
        if self._samples is not None:
            gathered = Rows.of(gather(rows, self._samples, self._file_samples))
            readings += [_Reading(panel, gathered.after(byte)) for byte, panel in self._gathered]
        return readings


class Counter:
    """The moments and the carriers of some samples."""

    def __init__(self, samples: Ints, file_samples: int) -> None:
        self._samples, self._mask = samples, sample_mask(samples, file_samples)
        self._rank = np.zeros(file_samples, np.int32)
        self._rank[samples] = np.arange(len(samples))

    def moments(self, block: PackedBlock) -> Moments:
        return _count(Rows.of(block.rows), self._mask, len(self._samples))

    def carriers(
        self, block: PackedBlock, variants: Ints, major: Ints, moments: Moments
    ) -> tuple[Ints, Ints, Floats]:
        """For `variants`, the dosages that differ from `major` (0 or 2): row starts, samples and values."""
        starts = np.append(0, np.cumsum(_differing(moments, major))).astype(np.int64)
        entries, rows = np.empty(starts[-1], np.int32), Rows.of(block.rows).take(variants)
        bits.list_carriers(rows.addresses, self._mask, np.where(major == 2, TWO_COPIES, NO_COPY), entries)
        return starts, self._rank[entries >> 2], DOSAGE_OF_CODE[entries & 3]


def blanker(heterozygous: Ints, every: Ints, file_samples: int) -> Callable[[PackedBlock], None]:
    """A function that makes missing the heterozygous calls of some samples, and every call of others."""
    masks = sample_mask(heterozygous, file_samples), sample_mask(every, file_samples)
    return lambda block: bits.blank_calls(block.rows, *masks)
