"""The dense product of packed rows and int16 weights, by table look-up.

With a call coded -1, 0 or 1, two samples can add only eight non-zero amounts to a column. Those fill one
16-byte table, and one byte shuffle looks them up for 16 variants, or for 32 with AVX-512: twice the work of a
multiply instruction. A CPU without that shuffle multiplies instead, and gets the same integers.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from itertools import product

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.compiled.vectors import (
    I8,
    I16,
    I32,
    I64,
    Emitter,
    Value,
    at,
    emitted,
    like,
    prefetch,
    target_machine,
)
from gwas2stage.genotypes.packed.layout import (
    CENTRED_CALLS,
    GROUP_SAMPLES,
    TILE_VARIANTS,
    aligned_empty,
    aligned_zeros,
    padded,
)
from gwas2stage.products.packed import plain

_TILE_COLUMNS = 5  # Their sums for a tile of variants stay in registers.
_STRIDE_SAMPLES = 256  # Their keys stay in the L1 cache.
_PASS_PANELS = 20  # Their tables stay in the L2 cache.
_KEYED_SAMPLES = 64
_TABLE = ir.VectorType(I16, 8)
_KEY_BYTES, _TABLE_BYTES = 2 * TILE_VARIANTS, 16
_PAIRS = [(1, 0), (0, 1), (1, 1), (1, -1), (-1, 0), (0, -1), (-1, -1), (-1, 1)]
_BIAS = 2**15  # Keeps an even lane's sum positive, so that it borrows nothing from the odd lane above it.


@cache
def _register() -> str:
    """x, y or z, by the x86 registers in which the target adds words. Its name may imply its features."""
    words = f"<{TILE_VARIANTS} x i16>"
    adding = f"define {words} @f({words} %a, {words} %b) {{ %c = add {words} %a, %b ret {words} %c }}"
    found = re.search(r"vpaddw.*%([yz])mm", target_machine().emit_assembly(llvm.parse_assembly(adding)))
    return found[1] if found else "x"


def _can_shuffle() -> bool:
    return _register() != "x"


def _vector() -> ir.VectorType:
    return ir.VectorType(I16, 32 if _register() == "z" else 16)


def _vector_offsets() -> range:
    """Of the vectors of a tile, in bytes."""
    return range(0, _KEY_BYTES, 2 * _vector().count)


def _shuffle(e: Emitter, table: Value, keys: Value) -> Value:
    name = "llvm.x86.avx512.pshuf.b.512" if _register() == "z" else "llvm.x86.avx2.pshuf.b"
    kind = ir.VectorType(I8, 2 * _vector().count)
    return e.builtin(name, kind, e.bitcast(table, kind), e.bitcast(keys, kind))


def _pair_keys(e: Emitter, words: Value) -> list[Value]:
    """For the four pairs of samples in each 16-bit lane, what `_pair_sums` needs to know of them."""
    if not _can_shuffle():
        return [e.lshr(words, like(words, 4 * pair)) for pair in range(4)]
    size = 2 * _vector().count
    pairs = [(CENTRED_CALLS[nibble & 3], CENTRED_CALLS[nibble >> 2]) for nibble in range(16)]
    # A key with its top bit set looks up zero.
    first_bytes = [2 * _PAIRS.index(pair) if any(pair) else -128 for pair in pairs]
    table = ir.VectorType(I8, size)(first_bytes * (size // 16))
    keys = [
        _shuffle(e, table, e.and_(e.lshr(words, like(words, shift)), like(words, 0x0F0F))) for shift in (0, 4)
    ]
    doubled = [e.lanes((lane & ~1 | byte for lane in range(size)), key) for byte in (0, 1) for key in keys]
    return [e.or_(e.bitcast(key, words.type), like(words, 0x0100)) for key in doubled]


def _pair_sums(e: Emitter, tables: Value, offset: int, keys: list[Value]) -> list[Value]:
    """What one pair of samples adds to one column, for each vector of keys."""
    kind = _vector()
    if _can_shuffle():
        table = e.lanes((lane % 8 for lane in range(kind.count)), e.read(_TABLE, tables, offset))
        return [e.bitcast(_shuffle(e, table, key), kind) for key in keys]

    def term(key: Value, sample: int) -> Value:
        low, high = (e.and_(e.lshr(key, like(key, 2 * sample + bit)), like(key, 1)) for bit in (0, 1))
        weight = e.spread(e.read(I16, tables, offset + 2 * sample), kind.count)
        return e.mul(e.sub(e.sub(like(key, 1), low), high), weight)

    return [e.add(term(key, 0), term(key, 1)) for key in keys]


@emitted
def _write_keys(e: Emitter, addresses: Value, byte: Value, keys: Value) -> None:
    """Transpose 64 samples of a tile's rows into the keys of each pair of samples."""
    lanes = _vector().count
    for offset in _vector_offsets():
        vectors = [
            e.read(_TABLE, e.add(e.read(I64, addresses, 4 * offset + 8 * row), byte)) for row in range(lanes)
        ]
        while len(vectors) > 8:  # Rows 8 apart share a vector.
            joined = range(2 * vectors[0].type.count)
            vectors = [
                e.lanes(joined, *vectors[row : row + 9 : 8]) for row in range(len(vectors)) if not row & 8
            ]
        places = [8 * part + word + lanes * other for part, word, other in np.ndindex(lanes // 8, 4, 2)]
        for _ in range(3):  # Three rounds of interleaving transpose 8 by 8 words.
            vectors = [
                e.lanes((place + 4 * side for place in places), vectors[index], vectors[index + 4])
                for index, side in np.ndindex(4, 2)
            ]
        for pair, key in enumerate(key for words in vectors for key in _pair_keys(e, words)):
            e.write(key, keys, pair * _KEY_BYTES + offset)


@emitted
def _write_tables(e: Emitter, first_weights: Value, second_weights: Value, tables: Value) -> None:
    terms = []
    for sample, address in enumerate((first_weights, second_weights)):
        weights = e.lanes((lane // 8 for lane in range(8 * _TILE_COLUMNS)), e.read(_TABLE, address))
        terms.append(e.mul(weights, weights.type([pair[sample] for pair in _PAIRS] * _TILE_COLUMNS)))
    e.write(e.add(*terms), tables)


def _pinned(e: Emitter, total: Value) -> Value:
    """Empty assembly keeps the sums in their order. LLVM would otherwise spill them to memory."""
    signature = ir.FunctionType(total.type, [total.type])
    return e.asm(signature, "", "=x,0", [total], True) if _can_shuffle() else total


def _add_group(e: Emitter, tables: Value, all_keys: Value, totals: Value, columns: int) -> None:
    kind, offsets = _vector(), _vector_offsets()
    sums = dict.fromkeys(product(range(columns), offsets), kind([-_BIAS, 0] * (kind.count // 2)))
    for pair in range(GROUP_SAMPLES // 2):
        keys = [e.read(kind, all_keys, pair * _KEY_BYTES + offset) for offset in offsets]
        for column in range(columns):
            terms = _pair_sums(e, tables, (pair * _TILE_COLUMNS + column) * _TABLE_BYTES, keys)
            for offset, term in zip(offsets, terms, strict=True):
                sums[column, offset] = _pinned(e, e.add(sums[column, offset], term))
    for (column, offset), total in sums.items():
        both = e.bitcast(total, ir.VectorType(I32, kind.count // 2))
        e.increase(both, totals, 2 * column * _KEY_BYTES + offset)
        e.increase(e.ashr(both, like(both, 16)), totals, (2 * column + 1) * _KEY_BYTES + offset)


@emitted
def _add_groups(e: Emitter, tables: Value, keys: Value, totals: Value, groups: Value, columns: Value) -> None:
    """One panel, whose code is written out for each width."""
    pairs = GROUP_SAMPLES // 2
    for width in range(1, _TILE_COLUMNS + 1):
        with e.if_then(e.icmp_signed("==", columns, I64(width))), e.loop(I64(0), groups) as group:
            own_tables = e.step(tables, group, pairs * _TILE_COLUMNS * _TABLE_BYTES)
            _add_group(e, own_tables, e.step(keys, group, pairs * _KEY_BYTES), totals, width)


@inline
def _add_stride(
    addresses: Ints, first: int, samples: int, columns: int, tables: Ints, keys: Ints, totals: Ints
) -> None:
    for tile in range(len(totals)):
        for sample in range(0, samples, _KEYED_SAMPLES):
            _write_keys(at(addresses, tile * TILE_VARIANTS), (first + sample) // 4, at(keys, sample // 2))
        # No CPU follows so many rows by itself. The last tile asks for the first one's next stride.
        following = (tile + 1) % len(totals)
        byte = (first + (0 if following else samples) + _STRIDE_SAMPLES) // 4 - 1
        for row in range(TILE_VARIANTS):
            prefetch(addresses[following * TILE_VARIANTS + row] + byte)
        for panel in range(-(-columns // _TILE_COLUMNS)):
            width = min(_TILE_COLUMNS, columns - panel * _TILE_COLUMNS)
            _add_groups(
                at(tables, panel),
                at(keys, 0),
                at(totals, tile, panel * _TILE_COLUMNS),
                samples // GROUP_SAMPLES,
                width,
            )


@kernel(
    "int64[::1], int64[::1], int64, int16[:, ::1], int16[:, :, :, ::1], int16[:, ::1],"
    " int32[:, :, ::1], int32[:, ::1]",
    check=lambda multiply: plain.matches(partial(Product, multiply=multiply)),
)
def _multiply(
    addresses: Ints, rows: Ints, terms: int, weights: Ints, tables: Ints, keys: Ints, totals: Ints, out: Ints
) -> None:
    """`totals` start at zero. A column's has 16 pairs of variants' sums overlaid, and then the odd ones'."""
    bias, half = _BIAS * (len(weights) // GROUP_SAMPLES), TILE_VARIANTS // 2
    for first_column in range(0, terms, _PASS_PANELS * _TILE_COLUMNS):
        columns = min(totals.shape[1], terms - first_column)
        for first in range(0, len(weights), _STRIDE_SAMPLES):
            samples = min(_STRIDE_SAMPLES, len(weights) - first)
            for pair in range(samples // 2):
                for panel in range(-(-columns // _TILE_COLUMNS)):
                    sample, column = first + 2 * pair, first_column + panel * _TILE_COLUMNS
                    _write_tables(
                        at(weights, sample, column), at(weights, sample + 1, column), at(tables, panel, pair)
                    )
            _add_stride(addresses, first, samples, columns, tables, keys, totals)
        for tile in range(len(totals)):
            for pair in range(half):
                even_row, odd_row = rows[2 * (tile * half + pair)], rows[2 * (tile * half + pair) + 1]
                for column in range(columns):
                    both, odd = totals[tile, column, pair], totals[tile, column, half + pair]
                    totals[tile, column, pair] = totals[tile, column, half + pair] = 0
                    out[even_row, first_column + column] = both - (odd << 16) - bias  # Exact modulo 2**32.
                    out[odd_row, first_column + column] = odd


class Product:
    """This `DenseProduct` runs on any CPU."""

    sparse_share = 0.03

    def __init__(self, weights: Ints, multiply: Callable[..., None] = _multiply) -> None:
        self._multiply = multiply
        self._weights = weights

    def __call__(self, addresses: Ints, rows: Ints, terms: int, out: Ints) -> None:
        panels = min(padded(terms, _TILE_COLUMNS) // _TILE_COLUMNS, _PASS_PANELS)
        pairs = _STRIDE_SAMPLES // 2
        tables = aligned_empty((panels, pairs, _TILE_COLUMNS, 8), np.int16)
        keys = aligned_empty((pairs, TILE_VARIANTS), np.int16)
        totals = aligned_zeros((len(rows) // TILE_VARIANTS, panels * _TILE_COLUMNS, TILE_VARIANTS), np.int32)
        self._multiply(addresses, rows, terms, self._weights, tables, keys, totals, out)
