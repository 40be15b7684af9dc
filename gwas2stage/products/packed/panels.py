"""The packed kernel: exact integer products of two-bit rows and fixed-point weights."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.compiled.jit import MiscompiledError
from gwas2stage.genotypes.packed.layout import (
    GROUP_SAMPLES,
    GROUP_TERMS,
    NO_COPY,
    STRIDE_BYTES,
    TILE_VARIANTS,
    TWO_COPIES,
    Rows,
    filled,
    padded,
    sample_mask,
)
from gwas2stage.genotypes.packed.transpose import gather
from gwas2stage.genotypes.source import DOSAGE_OF_CODE, Block, PackedBlock, Source
from gwas2stage.products.interface import SQUARES, TOTAL, DenseProduct, Moments, Products, Reading, Weights
from gwas2stage.products.packed import amx, calls, lookup, plain
from gwas2stage.products.packed.fixed_point import LEVELS, Terms, add_terms, quantise
from gwas2stage.progress import log

NAME, BLOCK_BYTES_PER_CALL, LEAST_BLOCK_VARIANTS = "packed", 0.25, 512
_SMALL_SUBSET_SHARE = 0.15
_GATHERED_SHARE = 0.7  # Below this share of the file's samples, it pays to gather them first.


@cache
def fastest_product() -> type[DenseProduct]:
    """Choose among the products that are right on this CPU. All give the same integers."""
    nothing = np.empty(0, np.int64)
    for unit in [amx, lookup] if amx.is_usable() else [lookup]:
        product: type[DenseProduct] = unit.Product
        try:  # The first call loads the kernel, or compiles and checks it.
            product(np.zeros((GROUP_SAMPLES, GROUP_TERMS), np.int16))(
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
        self._levels: dict[int, tuple[Terms, DenseProduct]] = {}
        self._sampled = int((places // 4 % calls.sampling_step(len(self._mask)) < STRIDE_BYTES).sum())
        self._product, self._lock = fastest_product(), threading.Lock()

    def _columns(self) -> Iterator[Floats]:
        for rows, values in self._pieces:
            places = self._places[rows] if len(rows) < len(self._places) else self._places
            whole = len(places) == places[-1] + 1
            for weights in values.T:
                column = np.zeros(self._width)
                column[slice(len(places)) if whole else places] = weights
                yield column

    def _level(self, level: int) -> tuple[Terms, DenseProduct]:
        with self._lock:
            if level not in self._levels:
                earlier = max((other for other in self._rounds if other < level), default=None)
                terms = quantise(self._columns(), self._fine, self._width, level, earlier)
                self._levels[level] = terms, self._product(terms.weights)
            return self._levels[level]

    def read(self, rows: Rows, levels: list[int] | None = None, coarser: Floats | None = None) -> "_Reading":
        """At the panel's first level, or at the first of `levels` given the sums of the one before."""
        level, *coming = levels or self._rounds
        (terms, multiply), count = self._level(level), len(rows)
        moments = _uncounted(self._samples, count)
        dense = np.empty(count + 1, np.int64)
        products = np.empty((2, count, terms.weights.shape[1]), np.int32)
        entries = np.empty(self._samples + calls.SPARE_ENTRIES, np.int32)
        rarity, weights = (self._sampled, multiply.sparse_share), (terms.weights, terms.weight_totals)
        calls.sparse_products(
            rows.addresses, self._mask, *rarity, *weights, entries, moments.sums, dense, products
        )
        if dense[-1] and len(terms.columns):
            chosen = filled(dense[: dense[-1]], TILE_VARIANTS)
            multiply(rows.addresses[chosen], chosen, len(terms.columns), products[0])
        kinds = 1 if moments.observed.min(initial=self._samples) == self._samples else 2
        sums = np.zeros((kinds, len(terms.totals), count)) if coarser is None else coarser
        add_terms(
            products, moments.observed, self._samples, terms.weight_totals, terms.columns, terms.scales, sums
        )
        return _Reading(moments, Products(sums, terms.totals, terms.steps), self, rows, level, coming)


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
    """The weights lie on the file's own rows or, for few of its samples, on rows gathered from them."""

    def __init__(self, weights: Weights) -> None:
        self._file_samples, count = weights.file_samples, len(weights.samples)
        shared = weights.columns[0][1]
        # In a small study, one term for each covariate would be too coarse for most variants.
        first = 1 + int(count**2 < 7e6 * shared.shape[1])
        levels = [0] * weights.rough + list(range(first, len(LEVELS)))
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
            if count**3 >= 7e6 * shared.shape[1] * 4 * len(rows):  # One term will mostly do.
                rounds = [min(rounds[0], 1), *rounds[1:]]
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
    """It counts the calls of some samples, and lists their carriers."""

    def __init__(self, samples: Ints, file_samples: int) -> None:
        self._samples, self._mask = samples, sample_mask(samples, file_samples)
        self._rank = np.zeros(file_samples, np.int32)
        self._rank[samples] = np.arange(len(samples))

    def moments(self, block: PackedBlock) -> Moments:
        rows, moments = Rows.of(block.rows), _uncounted(len(self._samples), len(block))
        calls.count_calls(rows.addresses, self._mask, moments.samples, moments.sums)
        return moments

    def carriers(
        self, block: PackedBlock, variants: Ints, major: Ints, moments: Moments
    ) -> tuple[Ints, Ints, Floats]:
        two = (moments.sums[SQUARES] - moments.sums[TOTAL]) / 2
        differing = np.where(major == 2, moments.samples - two, moments.sums[TOTAL] - two + moments.missing)
        starts = np.append(0, np.cumsum(differing)).astype(np.int64)
        entries = np.empty(starts[-1] + calls.SPARE_ENTRIES, np.int32)
        rows = Rows.of(block.rows).take(variants)
        calls.list_carriers(rows.addresses, self._mask, np.where(major == 2, TWO_COPIES, NO_COPY), entries)
        entries = entries[: starts[-1]]
        return starts, self._rank.take(entries >> 2), DOSAGE_OF_CODE.take(entries & 3)


def blanker(heterozygous: Ints, every: Ints, file_samples: int) -> Callable[[PackedBlock], None]:
    """A function that makes missing the heterozygous calls of some samples, and every call of others."""
    masks = sample_mask(heterozygous, file_samples), sample_mask(every, file_samples)
    return lambda block: calls.blank_calls(block.rows, *masks)
