"""The packed kernel: exact integer products of two-bit rows and fixed-point weights."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.compiled.jit import MiscompiledError
from gwas2stage.genotypes.source import DOSAGE_OF_CODE, Block, PackedBlock, Source
from gwas2stage.products.interface import SQUARES, TOTAL, DenseProduct, Moments, Products, Reading, Weights
from gwas2stage.products.packed import amx, bits, lookup, plain, sparse
from gwas2stage.products.packed.fixed_point import LEVELS, Limbs, add_limbs, quantise
from gwas2stage.products.packed.layout import (
    GROUP_LIMBS,
    GROUP_SAMPLES,
    NO_COPY,
    STRIDE_BYTES,
    TILE_VARIANTS,
    TWO_COPIES,
    Rows,
    filled,
    padded,
    sample_mask,
)
from gwas2stage.products.packed.transpose import gather
from gwas2stage.progress import log

NAME, BLOCK_BYTES_PER_CALL, LEAST_BLOCK_VARIANTS = "packed", 0.25, 512
_SMALL_SUBSET_SHARE = 0.15
_GATHERED_SHARE = 0.7  # Below this share of the file's samples, it pays to gather them first.


@cache
def fastest_product() -> type[DenseProduct]:
    """Of those that are right on this CPU. All give the same integers, so a failure costs only time."""
    nothing = np.empty(0, np.int64)
    for unit in [amx, lookup] if amx.is_usable() else [lookup]:
        product: type[DenseProduct] = unit.Product
        try:  # The first call loads the kernel, or compiles and checks it.
            product(np.zeros((GROUP_SAMPLES, GROUP_LIMBS), np.int16))(
                nothing, nothing, 0, np.empty((0, 0), np.int32)
            )
        except MiscompiledError as error:
            log.warning(f"{error}, so a slower product is used, with the same results. Please report this")
        else:
            return product
    return plain.Product


def read(source: Source, locators: Ints) -> Block:
    return source.read(locators)


def _uncounted(samples: int, variants: int) -> Moments:
    return Moments(samples, np.empty((3, variants)), np.zeros(variants))


class _Panel:
    """Pieces of columns on some places of a packed row, quantised level by level as they are needed."""

    def __init__(
        self, places: Ints, width: int, pieces: list[tuple[Ints, Floats]], fine: list[bool], rounds: list[int]
    ):
        """`rounds` has the level of precision for each round of refinement."""
        self._samples, self._mask, self._rounds = len(places), sample_mask(places, width), rounds
        self._places, self._pieces, self._width = places, pieces, padded(width, GROUP_SAMPLES)
        self._fine = [is_fine for is_fine, (_, values) in zip(fine, pieces, strict=True) for _ in values.T]
        self._levels: dict[int, tuple[Limbs, DenseProduct]] = {}
        self._glimpsed = int((places // 4 % sparse.glimpse_step(len(self._mask)) < STRIDE_BYTES).sum())
        self._product, self._lock = fastest_product(), threading.Lock()

    def _columns(self) -> Iterator[Floats]:
        for rows, values in self._pieces:
            places = self._places[rows] if len(rows) < len(self._places) else self._places
            whole = len(places) == places[-1] + 1
            for weights in values.T:
                column = np.zeros(self._width)
                column[slice(len(places)) if whole else places] = weights
                yield column

    def _level(self, level: int) -> tuple[Limbs, DenseProduct]:
        with self._lock:
            if level not in self._levels:
                limbs = quantise(self._columns(), self._fine, self._width, level, self._rounds[0])
                self._levels[level] = limbs, self._product(limbs.weights)
            return self._levels[level]

    def read(self, rows: Rows, levels: list[int] | None = None, coarser: Floats | None = None) -> "_Reading":
        """At the panel's first level, or at the first of `levels` given the sums of the one before."""
        level, *coming = levels or self._rounds
        (limbs, multiply), count = self._level(level), len(rows)
        moments = _uncounted(self._samples, count)
        dense = np.empty(count + 1, np.int64)
        products = np.empty((2, count, limbs.weights.shape[1]), np.int32)
        sparse.sparse_products(
            rows.addresses,
            self._mask,
            self._glimpsed,
            multiply.sparse_share,
            limbs.weights,
            limbs.weight_totals,
            np.empty(self._samples + sparse.SPARE_ENTRIES, np.int32),
            moments.sums,
            dense,
            products,
        )
        if dense[-1] and len(limbs.columns):
            chosen = filled(dense[: dense[-1]], TILE_VARIANTS)
            multiply(rows.addresses[chosen], chosen, len(limbs.columns), products[0])
        kinds = 1 if moments.observed.min(initial=self._samples) == self._samples else 2
        sums = np.zeros((kinds, len(limbs.totals), count)) if coarser is None else coarser
        add_limbs(
            products, moments.observed, self._samples, limbs.weight_totals, limbs.columns, limbs.scales, sums
        )
        return _Reading(moments, Products(sums, limbs.totals, limbs.steps), self, rows, level, coming)


@dataclass(frozen=True)
class _Reading:
    moments: Moments
    products: Products
    _panel: _Panel
    _rows: Rows
    _level: int
    _coming: list[int]

    def refined(self, variants: Ints) -> "_Reading | None":
        if not self._coming:
            return None
        rows, sums = self._rows.take(variants), self.products.sums.take(variants, axis=2)
        if self._coming[0] != self._level:
            return self._panel.read(rows, self._coming, sums)
        products = replace(self.products, sums=sums)
        return _Reading(
            self.moments.take(variants), products, self._panel, rows, self._level, self._coming[1:]
        )


class Panels:
    def __init__(self, weights: Weights) -> None:
        self._file_samples, count = weights.file_samples, len(weights.samples)
        shared = weights.columns[0][1]
        # In a small study, one limb for each covariate would be too coarse for most variants.
        levels = list(range(int(count**2 < 7e6 * shared.shape[1]), len(LEVELS)))
        # A small subset adds little of the error, so it waits for one round.
        at_once, later = [*levels, levels[-1]], [levels[0], *levels]
        self._whole: _Panel | None = None
        self._gathered: list[tuple[int, _Panel]] = []
        lists: list[Ints] = []

        def add(
            samples: Ints, pieces: list[tuple[Ints, Floats]], fine: list[bool], rounds: list[int]
        ) -> None:
            panel = _Panel(np.arange(len(samples)), len(samples), pieces, fine, rounds)
            self._gathered.append((sum(map(len, lists)) // 4, panel))
            lists.append(filled(samples, 16))

        if count >= _GATHERED_SHARE * weights.file_samples:
            self._whole = _Panel(
                weights.samples, weights.file_samples, weights.columns, weights.fine, at_once
            )
        else:
            add(weights.samples, weights.columns, weights.fine, at_once)
        for rows in weights.subsets:
            rounds = later if len(rows) < _SMALL_SUBSET_SHARE * count else at_once
            add(weights.samples[rows], [(np.arange(len(rows)), shared[rows])], weights.fine[:1], rounds)
        self._samples = np.concatenate(lists) if lists else None

    def read(self, block: PackedBlock) -> list[Reading]:
        rows = Rows.of(block.rows)
        readings: list[Reading] = [self._whole.read(rows)] if self._whole else []
        if self._samples is not None:
            gathered = Rows.of(gather(rows, self._samples, self._file_samples))
            readings += [panel.read(gathered.after(byte)) for byte, panel in self._gathered]
        return readings


class Counter:
    """The moments and the carriers of some samples."""

    def __init__(self, samples: Ints, file_samples: int) -> None:
        self._samples, self._mask = samples, sample_mask(samples, file_samples)
        self._rank = np.zeros(file_samples, np.int32)
        self._rank[samples] = np.arange(len(samples))

    def moments(self, block: PackedBlock) -> Moments:
        rows, moments = Rows.of(block.rows), _uncounted(len(self._samples), len(block))
        bits.count_calls(rows.addresses, self._mask, moments.samples, moments.sums)
        return moments

    def carriers(
        self, block: PackedBlock, variants: Ints, major: Ints, moments: Moments
    ) -> tuple[Ints, Ints, Floats]:
        """For `variants`, the dosages that differ from `major` (0 or 2): row starts, samples and values."""
        two = (moments.sums[SQUARES] - moments.sums[TOTAL]) / 2
        differing = np.where(major == 2, moments.samples - two, moments.sums[TOTAL] - two + moments.missing)
        starts = np.append(0, np.cumsum(differing)).astype(np.int64)
        entries = np.empty(starts[-1] + sparse.SPARE_ENTRIES, np.int32)
        rows = Rows.of(block.rows).take(variants)
        sparse.list_carriers(rows.addresses, self._mask, np.where(major == 2, TWO_COPIES, NO_COPY), entries)
        entries = entries[: starts[-1]]
        return starts, self._rank.take(entries >> 2), DOSAGE_OF_CODE.take(entries & 3)


def blanker(heterozygous: Ints, every: Ints, file_samples: int) -> Callable[[PackedBlock], None]:
    """A function that makes missing the heterozygous calls of some samples, and every call of others."""
    masks = sample_mask(heterozygous, file_samples), sample_mask(every, file_samples)
    return lambda block: bits.blank_calls(block.rows, *masks)
