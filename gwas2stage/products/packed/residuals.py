"""Residuals that blocks of calls are multiplied with, and whose fitted part is subtracted in place.

Both products are the exact integer one of a scan. The second runs on the calls transposed, so that a row is a
person. The sums are exact, so they do not depend on how the people are shared among threads.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Bools, Bytes, Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.compiled.vectors import I64, Emitter, Value, at, emitted
from gwas2stage.genotypes.packed.layout import GROUP_TERMS, aligned_empty, aligned_zeros, padded
from gwas2stage.products.interface import DenseProduct
from gwas2stage.products.packed.panels import fastest_product

BLOCK_VARIANTS = 256
PEOPLE_MULTIPLE = 256  # A row of calls is padded to a multiple of so many people.
_WORDS = BLOCK_VARIANTS // 32  # Of one person's calls.
_LARGEST_WEIGHT = 2039  # Sixteen of them fit in 16 bits.
_HEADROOM = 1.3  # A product sees a residual that outgrows its column's largest by more as clipped.
_RUN = 16  # People whose columns the compiled loop takes as one long vector.
_CACHED_SUMS = 2**16
_MOST_STRIP_PEOPLE = 2**19  # Their sums fit in 32 bits.
_LEAST_STRIP_PEOPLE = 4096  # Fewer do not repay a thread.

Mapper = Callable[..., Iterable[Any]]  # Such as `map`, or that of a pool of threads.


@emitted
def _swap_corners(e: Emitter, upper: Value, lower: Value, bits: Value, mask: Value) -> None:
    first, second = (e.read(ir.VectorType(I64, _WORDS), address) for address in (upper, lower))
    shift = e.spread(bits, _WORDS)
    differing = e.and_(e.xor(e.lshr(first, shift), second), e.spread(mask, _WORDS))
    e.write(e.xor(first, e.shl(differing, shift)), upper)
    e.write(e.xor(second, differing), lower)


@kernel("int64[:, ::1], int64, int64[:, ::1]")
def _transpose(calls: Ints, first_word: int, out: Ints) -> None:
    """Give each person a row. A square of 32 by 32 calls is transposed by swapping ever smaller corners."""
    for word in range(len(out) // 32):
        square = out[32 * word :]
        for row in range(32):
            for group in range(_WORDS):
                square[row, group] = calls[32 * group + row, first_word + word]
        side, mask = 16, 0xFFFFFFFF
        while side:
            for pair in range(16):
                upper = pair + (pair & -side)
                _swap_corners(at(square, upper), at(square, upper + side), 2 * side, mask)
            side, mask = side // 2, mask ^ mask << side


@kernel()
def _subtract(
    sums: Ints, steps: Floats, shifts: Floats, present: Ints, values: Floats, rounded: Ints, totals: Ints
) -> None:
    limit = np.float32(_LARGEST_WEIGHT)
    for run in range(len(values)):
        for place in range(values.shape[1]):
            fitted = np.float32(sums[run, place]) * steps[place] - shifts[place]
            values[run, place] = value = values[run, place] - np.float32(present[run, place]) * fitted
            rounded[run, place] = weight = np.int32(np.rint(min(max(value, -limit), limit)))
            totals[place] += weight


class _Strip:
    """The residuals of some consecutive people, which one thread works on."""

    def __init__(self, first: int, values: Floats, present: Ints, columns: int) -> None:
        self._first, self._values, self._present, self._columns = first, values, present, columns
        self._rounded = aligned_zeros(values.shape, np.int16)
        self._totals = np.zeros(_RUN * values.shape[1], np.int32)
        at_once = min(padded(_CACHED_SUMS // values.shape[1], PEOPLE_MULTIPLE), len(values))
        self._by_person, self._rows = aligned_empty((at_once, _WORDS), np.int64), np.arange(at_once)
        self._addresses = self._by_person.ctypes.data + self._rows * self._by_person.strides[0]
        self._sums = aligned_zeros((at_once, values.shape[1]), np.int32)

    def subtract(
        self, calls: Bytes | None, effects: DenseProduct | None, steps: Floats, shifts: Floats
    ) -> None:
        self._totals[:] = 0
        for start in range(0, len(self._values), len(self._rows)):
            count = min(len(self._rows), len(self._values) - start)
            if calls is not None and effects:
                _transpose(calls.view(np.int64), (self._first + start) // 32, self._by_person[:count])
                effects(self._addresses[:count], self._rows[:count], self._columns, self._sums)
            own: tuple[Any, ...] = self._present, self._values, self._rounded
            present, values, rounded = (part[start : start + count].reshape(-1, len(steps)) for part in own)
            _subtract(
                self._sums.reshape(-1, len(steps)), steps, shifts, present, values, rounded, self._totals
            )

    def times(self, calls: Bytes) -> Ints:
        """The sums against each variant's calls, and in a last row the residuals' own."""
        sums = np.zeros((BLOCK_VARIANTS + 1, self._values.shape[1]), np.int32)
        rows = np.arange(BLOCK_VARIANTS)
        addresses = calls.ctypes.data + self._first // 4 + rows * calls.strides[0]
        fastest_product()(self._rounded)(addresses, rows, self._columns, sums)
        sums[-1] = self._totals.reshape(_RUN, -1).sum(axis=0)
        return sums


class Residuals:
    """Columns r over some people, for blocks X of `BLOCK_VARIANTS` packed rows with no missing call.

    A column stays zero where it is not `present`. X is centred by the `means` of its calls less one.
    """

    def __init__(self, values: Floats, present: Bools, threads: int, mapper: Mapper) -> None:
        """`values` and `present` are (people, columns)."""
        self._people, self._columns = values.shape
        largest = np.abs(values).max(axis=0).astype(float)
        self._units: Floats = _LARGEST_WEIGHT / _HEADROOM / np.where(largest > 0, largest, 1)
        shape = padded(self._people, PEOPLE_MULTIPLE), padded(self._columns, GROUP_TERMS)
        self._values, mask = np.zeros(shape, np.float32), np.zeros(shape, np.int8)
        self._values[: self._people, : self._columns] = values * self._units
        mask[: self._people, : self._columns] = present
        count = max(min(threads, shape[0] // _LEAST_STRIP_PEOPLE), -(-shape[0] // _MOST_STRIP_PEOPLE))
        edges = [padded(shape[0] * part // count, PEOPLE_MULTIPLE) for part in range(count + 1)]
        self._strips = [_Strip(a, self._values[a:b], mask[a:b], self._columns) for a, b in pairwise(edges)]
        self._map: Mapper = mapper if count > 1 else map
        nothing = self._tiled(np.zeros(self._columns))
        self._pending: tuple[Any, ...] | None = None, None, nothing, nothing  # This only rounds the values.

    def _tiled(self, numbers: Floats) -> Floats:
        tiles = np.zeros((_RUN, self._values.shape[1]), np.float32)
        tiles[:, : self._columns] = numbers * self._units
        return tiles.ravel()

    def _each_strip(self, calls: Bytes | None = None) -> list[Ints]:
        """A subtraction waits for the next product, so that the threads meet once for both."""
        pending, self._pending = self._pending, None

        def work(strip: _Strip) -> Ints | None:
            if pending:
                strip.subtract(*pending)
            return None if calls is None else strip.times(calls)

        return list(self._map(work, self._strips))

    def times(self, calls: Bytes, means: Floats) -> Floats:
        """X'r, as (variants, columns), for as many of the block's variants as have `means`."""
        sums = np.array(self._each_strip(calls), np.int64).sum(axis=0)[:, : self._columns]
        return (sums[: len(means)] - np.outer(means, sums[-1])) / self._units

    def subtract(self, calls: Bytes, means: Floats, effects: Floats) -> Floats:
        """Subtract X times (variants, columns) `effects`, and return them as they were rounded for it."""
        if self._pending:
            self._each_strip()
        steps = np.abs(effects).max(axis=0) / _LARGEST_WEIGHT + 1e-30
        weights = aligned_zeros((BLOCK_VARIANTS, self._values.shape[1]), np.int16)
        weights[: len(effects), : self._columns] = whole = np.rint(effects / steps)
        rounded = whole * steps
        shifts = (means[:, None] * rounded).sum(axis=0)
        self._pending = calls, fastest_product()(weights), self._tiled(steps), self._tiled(shifts)
        return rounded

    def values(self) -> Floats:
        """(people, columns)."""
        self._each_strip()
        return np.divide(self._values[: self._people, : self._columns], self._units, dtype=np.float32)
