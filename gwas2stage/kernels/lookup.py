"""The dense product of packed rows and int16 weights, by table look-up.

With a call coded -1, 0 or 1, two samples can add only eight non-zero amounts to a column. Those fill one
16-byte table, and one byte shuffle looks them up for 16 variants: twice the work of a multiply instruction.
A CPU without that shuffle multiplies instead, and gets the same integers.
"""

import re
from functools import cache
from itertools import product

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Ints
from gwas2stage.kernels.jit import kernel, target_machine
from gwas2stage.kernels.layout import (
    GROUP_SAMPLES,
    LANES,
    STRIDE_SAMPLES,
    TILE_COLUMNS,
    TILE_VARIANTS,
    TILE_VECTORS,
)
from gwas2stage.kernels.vectors import I8, I16, I32, I64, Emitter, Value, at, emitted, like

_SHORTS, _BYTES = ir.VectorType(I16, LANES), ir.VectorType(I8, 2 * LANES)
_INTS, _TABLE = ir.VectorType(I32, LANES // 2), ir.VectorType(I16, 8)
_VECTOR_BYTES, _TABLE_BYTES = 2 * LANES, 16
_CALL_OF_CODE = (1, 0, 0, -1)  # The effect allele count less one. The caller corrects for missing calls.
_PAIRS = [(1, 0), (0, 1), (1, 1), (1, -1), (-1, 0), (0, -1), (-1, -1), (-1, 1)]
_KEYED_SAMPLES = 64
_BIAS = 2**15  # Keeps an even lane's sum positive, so that it borrows nothing from the odd lane above it.


@cache
def _can_shuffle() -> bool:
    """Whether the target has AVX2, which its name may imply. Only then does LLVM add 16 words at once."""
    adding = (
        "define <16 x i16> @f(<16 x i16> %a, <16 x i16> %b) { %c = add <16 x i16> %a, %b ret <16 x i16> %c }"
    )
    return (
        re.search(r"vpaddw\s+%ymm", target_machine().emit_assembly(llvm.parse_assembly(adding))) is not None
    )


def _shuffle(e: Emitter, table: Value, keys: Value) -> Value:
    return e.builtin("llvm.x86.avx2.pshuf.b", _BYTES, e.bitcast(table, _BYTES), e.bitcast(keys, _BYTES))


def _pair_keys(e: Emitter, words: Value) -> list[Value]:
    """For the four pairs of samples in each 16-bit lane, what `_pair_sums` needs to know of them."""
    if not _can_shuffle():
        return [e.lshr(words, like(words, 4 * pair)) for pair in range(4)]
    pairs = [(_CALL_OF_CODE[nibble & 3], _CALL_OF_CODE[nibble >> 2]) for nibble in range(16)]
    # A key with its top bit set looks up zero.
    first_bytes = _BYTES([2 * _PAIRS.index(pair) if any(pair) else -128 for pair in pairs] * 2)
    keys = [
        _shuffle(e, first_bytes, e.and_(e.lshr(words, like(words, shift)), like(words, 0x0F0F)))
        for shift in (0, 4)
    ]
    doubled = [e.lanes((lane // 2 * 2 + byte for lane in range(32)), key) for byte in (0, 1) for key in keys]
    return [e.or_(e.bitcast(key, _SHORTS), like(words, 0x0100)) for key in doubled]


def _pair_sums(e: Emitter, tables: Value, offset: int, keys: list[Value]) -> list[Value]:
    """What one pair of samples adds to one column, for each vector of keys."""
    if _can_shuffle():
        table = e.lanes([*range(8)] * 2, e.read(_TABLE, tables, offset))
        return [e.bitcast(_shuffle(e, table, key), _SHORTS) for key in keys]

    def term(key: Value, sample: int) -> Value:
        low, high = (e.and_(e.lshr(key, like(key, 2 * sample + bit)), like(key, 1)) for bit in (0, 1))
        weight = e.spread(e.read(I16, tables, offset + 2 * sample), LANES)
        return e.mul(e.sub(e.sub(like(key, 1), low), high), weight)

    return [e.add(term(key, 0), term(key, 1)) for key in keys]


@emitted
def _write_keys(e: Emitter, addresses: Value, byte: Value, keys: Value) -> None:
    """Turn 64 samples of 16 rows on their side: a vector of keys for each pair of samples."""
    rows = [e.read(_TABLE, e.add(e.read(I64, addresses, 8 * row), byte)) for row in range(LANES)]
    vectors = [e.lanes(range(LANES), rows[row], rows[row + 8]) for row in range(8)]
    for _ in range(3):  # Three rounds of interleaving transpose 8 by 8 words.
        vectors = [
            e.lanes(
                (8 * half + 4 * side + word + LANES * other for half, word, other in np.ndindex(2, 4, 2)),
                vectors[index],
                vectors[index + 4],
            )
            for index, side in np.ndindex(4, 2)
        ]
    for pair, key in enumerate(key for words in vectors for key in _pair_keys(e, words)):
        e.write(key, keys, pair * TILE_VECTORS * _VECTOR_BYTES)


@emitted
def _write_tables(e: Emitter, first_weights: Value, second_weights: Value, tables: Value) -> None:
    terms = []
    for sample, address in enumerate((first_weights, second_weights)):
        weights = e.lanes((lane // 8 for lane in range(8 * TILE_COLUMNS)), e.read(_TABLE, address))
        terms.append(e.mul(weights, weights.type([pair[sample] for pair in _PAIRS] * TILE_COLUMNS)))
    e.write(e.add(*terms), tables)


def _pinned(e: Emitter, total: Value) -> Value:
    """Empty assembly keeps the sums in their order. LLVM would otherwise spill them to memory."""
    return e.asm(ir.FunctionType(_SHORTS, [_SHORTS]), "", "=x,0", [total], True) if _can_shuffle() else total


def _add_group(e: Emitter, tables: Value, all_keys: Value, totals: Value, columns: int) -> None:
    cells = list(product(range(columns), range(TILE_VECTORS)))
    sums = dict.fromkeys(cells, _SHORTS([-_BIAS, 0] * (LANES // 2)))
    for pair in range(GROUP_SAMPLES // 2):
        keys = [
            e.read(_SHORTS, all_keys, (pair * TILE_VECTORS + v) * _VECTOR_BYTES) for v in range(TILE_VECTORS)
        ]
        for column in range(columns):
            for vector, term in enumerate(
                _pair_sums(e, tables, (pair * TILE_COLUMNS + column) * _TABLE_BYTES, keys)
            ):
                sums[column, vector] = _pinned(e, e.add(sums[column, vector], term))
    for cell, total in enumerate(sums.values()):
        both = e.bitcast(total, _INTS)
        e.increase(both, totals, 2 * cell * _VECTOR_BYTES)
        e.increase(e.ashr(both, like(both, 16)), totals, (2 * cell + 1) * _VECTOR_BYTES)


@emitted
def _add_groups(e: Emitter, tables: Value, keys: Value, totals: Value, groups: Value, columns: Value) -> None:
    """One panel, whose code is written out for each width."""
    pairs = GROUP_SAMPLES // 2
    for width in range(1, TILE_COLUMNS + 1):
        with e.if_then(e.icmp_signed("==", columns, I64(width))), e.loop(I64(0), groups) as group:
            own_tables = e.step(tables, group, pairs * TILE_COLUMNS * _TABLE_BYTES)
            _add_group(
                e, own_tables, e.step(keys, group, pairs * TILE_VECTORS * _VECTOR_BYTES), totals, width
            )


@kernel(
    "int64[::1], int16[:, ::1], int64, int16[:, :, :, ::1], int16[:, :, ::1], int32[:, :, ::1], int32[:, ::1]"
)
def dense_product(
    addresses: Ints, weights: Ints, first_column: int, tables: Ints, keys: Ints, totals: Ints, out: Ints
) -> None:
    """out[variant, column] = the sum of (call - 1) x weight, for the columns that `totals` has room for.

    addresses: a multiple of TILE_VARIANTS.  weights: (samples, columns), in whole groups and panels.
    Scratch: tables (panels, STRIDE_SAMPLES / 2, TILE_COLUMNS, 8), keys (STRIDE_SAMPLES / 2, TILE_VECTORS,
    LANES), and zeroed totals (tiles, panels, TILE_COLUMNS x TILE_VARIANTS).
    """
    tiles, panels, _ = totals.shape
    for first in range(0, len(weights), STRIDE_SAMPLES):
        samples = min(STRIDE_SAMPLES, len(weights) - first)
        for pair in range(samples // 2):
            for panel in range(panels):
                column = first_column + panel * TILE_COLUMNS
                sample = first + 2 * pair
                _write_tables(
                    at(weights, sample, column), at(weights, sample + 1, column), at(tables, panel, pair)
                )
        for tile in range(tiles):
            for vector in range(TILE_VECTORS):
                rows = at(addresses, tile * TILE_VARIANTS + vector * LANES)
                for sample in range(0, samples, _KEYED_SAMPLES):
                    _write_keys(rows, (first + sample) // 4, at(keys, sample // 2, vector))
            for panel in range(panels):
                width = min(TILE_COLUMNS, out.shape[1] - first_column - panel * TILE_COLUMNS)
                _add_groups(
                    at(tables, panel), at(keys, 0), at(totals, tile, panel), samples // GROUP_SAMPLES, width
                )
    bias = _BIAS * (len(weights) // GROUP_SAMPLES)
    for tile in range(tiles):
        for panel in range(panels):
            for column in range(min(TILE_COLUMNS, out.shape[1] - first_column - panel * TILE_COLUMNS)):
                for variant in range(0, TILE_VARIANTS, 2):
                    cell = column * TILE_VARIANTS + variant // LANES * LANES + variant % LANES // 2
                    odd = totals[tile, panel, cell + LANES // 2]
                    row, place = tile * TILE_VARIANTS + variant, first_column + panel * TILE_COLUMNS + column
                    out[row, place] = totals[tile, panel, cell] - (odd << 16) - bias  # Exact modulo 2**32.
                    out[row + 1, place] = odd
