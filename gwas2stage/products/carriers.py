"""Lists of carriers times columns of weights, in float64. The work is in proportion to the carriers."""

import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.compiled.vectors import I32, I64, Emitter, Value, at, emitted, prefetch
from gwas2stage.genotypes.packed.layout import aligned_zeros
from gwas2stage.genotypes.sparse import Lists
from gwas2stage.products.interface import Moments, Products

_WIDTH, _LANES = 20, 4  # The columns of a panel, whose sums stay in registers of so many lanes.
_FETCHED_AHEAD = 16  # Of a variant's carriers in the next tile, whose weights are seldom in the cache.
_TILE_SAMPLES = 1024  # Their weights stay in the cache for all of a block's variants.
_SQUARES, _MISSING = _WIDTH, _WIDTH + 1  # After a panel's sums.
_DOUBLE = ir.DoubleType()


@emitted
def _add_carriers(
    e: Emitter,
    samples: Value,
    steps: Value,
    count: Value,
    rows: Value,
    panel: Value,
    common: Value,
    out: Value,
) -> None:
    """Add each carrier's steps, less the common ones, times its weights. A missing one is only counted.

    The squares are weighted by the panel's first column.
    """
    kind, zero, base = ir.VectorType(_DOUBLE, _LANES), _DOUBLE(0), e.sitofp(common, _DOUBLE)
    sums = {column: e.running_sum(kind) for column in range(0, _WIDTH, _LANES)}
    squares, missing = e.running_sum(_DOUBLE), e.running_sum(I64)
    with e.loop(I64(0), count) as entry:
        sample = e.zext(e.read(I32, e.step(samples, entry, 4)), I64)
        weights = e.step(panel, e.zext(e.read(I32, e.step(rows, sample, 4)), I64), 8 * _WIDTH)
        value = e.fsub(e.fpext(e.read(ir.FloatType(), e.step(steps, entry, 4)), _DOUBLE), base)
        absent = e.fcmp_unordered("uno", value, value)
        value = e.select(absent, zero, value)
        e.store(e.add(e.load(missing), e.zext(absent, I64)), missing)
        for column, total in sums.items():
            own = e.read(kind, weights, 8 * column)
            e.store(e.multiply_add(e.spread(value, _LANES), own, e.load(total)), total)
        e.store(e.multiply_add(e.fmul(value, value), e.read(_DOUBLE, weights), e.load(squares)), squares)
    totals = {place: e.load(total) for place, total in (sums | {_SQUARES: squares}).items()}
    for place, total in (totals | {_MISSING: e.sitofp(e.load(missing), _DOUBLE)}).items():
        e.write(e.fadd(e.read(total.type, out, 8 * place), total), out, 8 * place)


@kernel(
    "int64[::1], int64[::1], int32[::1], float32[::1], int64[::1], int32[::1], float64[:, :, ::1],"
    " float64[:, :, ::1]"
)
def _multiply(
    cursors: Ints,
    ends: Ints,
    samples: Ints,
    steps: Floats,
    common: Ints,
    rows: Ints,
    panels: Floats,
    out: Floats,
) -> None:
    """`cursors` begin at the lists' starts, and are used up. `out` is (variants, panels, `_WIDTH` + 2)."""
    for stop in range(_TILE_SAMPLES, len(rows) + _TILE_SAMPLES, _TILE_SAMPLES):
        for variant in range(len(ends)):
            first = low = cursors[variant]
            if first == ends[variant] or samples[first] >= stop:
                continue
            high = min(ends[variant], first + _TILE_SAMPLES)
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if samples[middle] < stop else (low, middle)
            cursors[variant], people, values = low, at(samples, first), at(steps, first)
            for panel in range(len(panels)):
                weights, sums = at(panels, panel), at(out, variant, panel)
                _add_carriers(people, values, low - first, at(rows, 0), weights, common[variant], sums)
                for ahead in range(low, min(low + _FETCHED_AHEAD, ends[variant])):
                    for line in range(0, 8 * _WIDTH, 64):
                        prefetch(at(panels, panel, rows[samples[ahead]]) + line)


class CarrierProduct:
    """This holds (samples, columns) weights whose last column is all ones, for some samples of a file."""

    def __init__(self, weights: Floats, samples: Ints, file_samples: int) -> None:
        count, self._columns = weights.shape
        self._samples, self._totals = count, weights.sum(axis=0)
        self._rows = np.full(file_samples, count, np.int32)  # Everyone else gets a row of zeros.
        self._rows[samples] = np.arange(count)
        self._panels = aligned_zeros((-(-self._columns // _WIDTH), count + 1, _WIDTH), np.float64)
        for panel, first in zip(self._panels, range(0, self._columns, _WIDTH), strict=True):
            own = weights[:, ::-1][:, first : first + _WIDTH]  # Reversed, so that the ones come first.
            panel[:count, : own.shape[1]] = own

    def _sums(
        self, starts: Ints, ends: Ints, samples: Ints, steps: Floats, common: Ints
    ) -> tuple[Floats, Floats]:
        """The (columns, variants) sums, and the (variants, 2) squares and counts of missing calls."""
        out = np.zeros((len(ends), len(self._panels), _WIDTH + 2))
        _multiply(starts.copy(), ends, samples, steps, common, self._rows, self._panels, out)
        sums = out[..., :_WIDTH].reshape(len(ends), _WIDTH * len(self._panels))
        return sums[:, : self._columns].T[::-1], out[:, 0, _WIDTH:]

    def __call__(self, lists: Lists) -> tuple[Moments, Products]:
        unit = lists.steps_per_allele
        common = (lists.common * unit).astype(np.int64)
        observed, rest = self._sums(lists.starts, lists.ends, lists.samples, lists.steps, common)
        kinds: list[Floats] = [observed / unit]
        if rest[:, 1].any():
            absent = np.flatnonzero(np.isnan(lists.steps[: lists.ends.max()]))
            edges = np.searchsorted(absent, [lists.starts, lists.ends])
            ones = np.ones(len(absent), np.float32)
            kinds.append(self._sums(edges[0], edges[1], lists.samples[absent], ones, 0 * common)[0])
        sums = np.array(kinds, order="C")
        moments = np.array([self._samples - sums[1:, -1].sum(axis=0), sums[0, -1], rest[:, 0] / unit**2])
        return Moments(self._samples, moments, lists.common), Products(sums, self._totals, 0 * self._totals)
