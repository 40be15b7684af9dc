"""The dense product of packed rows and int16 weights, on the matrix unit of Intel's Xeons since 2023.

It multiplies signed bytes, so a weight is split into two and a call is unpacked into one. A tile register
holds 16 rows of 64 bytes: 16 variants at 64 samples, or those samples' weights for 8 terms, or the sums.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache, partial
from itertools import product

import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Bytes, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.compiled.vectors import I8, I16, I64, Emitter, Value, at, cpu, emitted, like, prefetch
from gwas2stage.genotypes.packed.layout import (
    CENTRED_CALLS,
    GROUP_TERMS,
    TILE_VARIANTS,
    aligned_empty,
    aligned_zeros,
    padded,
)
from gwas2stage.products.packed import plain

_ROWS, _LINE = 16, 64
_REGISTER_BYTES = _ROWS * _LINE
_STRIDE_LINES = 4  # Of a packed row. A tile of variants, unpacked, then stays in the L1 cache.
_PASS_TILES = 16  # Their sums stay in the L2 cache.
_CALLS, _WEIGHTS = 4, 6  # The first of two registers each. Those before them hold the sums.
# Palette 1, then the bytes in a row of each of the eight registers, and then their rows.
_CONFIGURATION = np.array([1, *[0] * 15, *[_LINE, 0] * 8, *[0] * 16, *[_ROWS] * 8, *[0] * 8], np.uint8)
_SYS_ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _XFEATURE_XTILEDATA = 158, 0x1023, 18


@cache
def is_usable() -> bool:
    """Linux lets a process use the tile registers only once it has asked."""
    if sys.platform != "linux" or not {"+amx-int8", "+avx512bw"} <= set(cpu()[1].split(",")):
        return False
    request = map(ctypes.c_long, (_SYS_ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _XFEATURE_XTILEDATA))
    return bool(ctypes.CDLL(None).syscall(*request) == 0)


def _instruction(e: Emitter, name: str, *arguments: Value) -> None:
    e.builtin(f"llvm.x86.{name}", ir.VoidType(), *arguments)


def _move(e: Emitter, name: str, register: int, address: Value) -> None:
    _instruction(e, name, I8(register), e.inttoptr(address, I8.as_pointer()), I64(_LINE))


_configure = emitted(lambda e, address: _instruction(e, "ldtilecfg", e.inttoptr(address, I8.as_pointer())))
_release = emitted(lambda e: _instruction(e, "tilerelease"))


@emitted
def _unpack_line(e: Emitter, packed: Value, calls: Value) -> None:
    """256 samples to a row in each of four steps: the first has every fourth from 0, the next from 1."""
    words, kind = e.read(ir.VectorType(I16, _LINE // 2), packed), ir.VectorType(I8, _LINE)
    for place in range(4):
        nibbles = e.bitcast(e.and_(e.lshr(words, like(words, place // 2 * 4)), like(words, 0x0F0F)), kind)
        table = kind([CENTRED_CALLS[nibble >> place % 2 * 2 & 3] for nibble in range(16)] * 4)
        found = e.builtin("llvm.x86.avx512.pshuf.b.512", kind, table, nibbles)
        e.write(found, calls, place * TILE_VARIANTS * _LINE)


@emitted
def _add_steps(
    e: Emitter, calls: Value, weights: Value, apart: Value, sums: Value, steps: Value, groups: Value
) -> None:
    """A tile of variants times one group of terms, or two whose weights are `apart`."""
    for count in (1, 2):
        with e.if_then(e.icmp_signed("==", groups, I64(count))):
            for register in range(2 * count):
                _move(e, "tileloadd64", register, e.step(sums, I64(register), _REGISTER_BYTES))
            with e.loop(I64(0), steps) as step:
                own_calls = e.step(calls, step, 2 * _REGISTER_BYTES)
                own_weights = e.step(weights, step, _REGISTER_BYTES)
                for group, half in product(range(count), range(2)):
                    if not group:
                        _move(e, "tileloadd64", _CALLS + half, e.step(own_calls, I64(half), _REGISTER_BYTES))
                    if not half:  # The hint keeps the weights from pushing the calls out of the cache.
                        _move(e, "tileloaddt164", _WEIGHTS + group, e.step(own_weights, apart, group))
                    _instruction(e, "tdpbssd", I8(2 * group + half), I8(_CALLS + half), I8(_WEIGHTS + group))
            for register in range(2 * count):
                _move(e, "tilestored64", register, e.step(sums, I64(register), _REGISTER_BYTES))


@inline
def _add_stride(
    addresses: Ints, first: int, tiles: int, line: int, weights: Ints, calls: Ints, sums: Ints
) -> None:
    """`tiles` of variants from `first`, at the samples from a `line` of their rows."""
    groups, lines = len(weights), min(_STRIDE_LINES, weights.shape[1] // 4 - line)
    for tile in range(tiles):
        following = (tile + 1) % tiles
        for row in range(TILE_VARIANTS):
            packed = addresses[first + tile * TILE_VARIANTS + row] + line * _LINE
            ahead = (
                addresses[first + following * TILE_VARIANTS + row]
                + (line + (0 if following else lines)) * _LINE
            )
            for place in range(lines):
                prefetch(ahead + place * _LINE + _LINE - 1)
                _unpack_line(packed + place * _LINE, at(calls, 4 * place, row))
        for group in range(0, groups, 2):
            own, apart = at(weights, group, 4 * line), weights.strides[0]
            _add_steps(at(calls, 0), own, apart, at(sums, tile, group), 4 * lines, min(2, groups - group))


@kernel(
    "int64[::1], int64[::1], int64, int8[:, :, ::1], uint8[::1], int8[:, :, ::1],"
    " int32[:, :, :, ::1], int32[:, ::1]",
    check=lambda multiply: plain.matches(partial(Product, multiply=multiply)),
)
def _multiply(
    addresses: Ints,
    rows: Ints,
    terms: int,
    weights: Ints,
    configuration: Bytes,
    calls: Ints,
    sums: Ints,
    out: Ints,
) -> None:
    """`sums` start at zero: (tiles, groups of terms, variants, a low and a high byte's for each term)."""
    _configure(at(configuration, 0))
    for first in range(0, len(rows), _PASS_TILES * TILE_VARIANTS):
        tiles = min(len(sums), (len(rows) - first) // TILE_VARIANTS)
        for line in range(0, weights.shape[1] // 4, _STRIDE_LINES):
            _add_stride(addresses, first, tiles, line, weights, calls, sums)
        for tile in range(tiles):
            for variant in range(TILE_VARIANTS):
                row = rows[first + tile * TILE_VARIANTS + variant]
                for term in range(terms):
                    group, low = term // GROUP_TERMS, 2 * (term % GROUP_TERMS)
                    out[row, term] = sums[tile, group, variant, low] + (
                        sums[tile, group, variant, low + 1] << 8
                    )
                    sums[tile, group, variant, low] = sums[tile, group, variant, low + 1] = 0
    _release()


class Product:
    """This `DenseProduct` runs only where `is_usable`."""

    sparse_share = 0.005

    def __init__(self, weights: Ints, multiply: Callable[..., None] = _multiply) -> None:
        self._multiply = multiply
        lines, groups = padded(len(weights), 4 * _LINE) // (4 * _LINE), weights.shape[1] // GROUP_TERMS
        halves = np.zeros((lines * 4 * _LINE, weights.shape[1]), "<i2")
        halves[: len(weights)] = (weights + 128) ^ 128  # The high byte makes up for a negative low one.
        # A register's row holds four samples, side by side for each byte of the terms.
        by_sample = halves.view(np.int8).reshape(lines, _ROWS, 4, 4, groups, 2 * GROUP_TERMS)
        arranged = by_sample.transpose(4, 0, 3, 1, 5, 2)
        self._weights = aligned_empty((groups, 4 * lines, _REGISTER_BYTES), np.int8)
        self._weights.reshape(arranged.shape)[:] = arranged

    def __call__(self, addresses: Ints, rows: Ints, terms: int, out: Ints) -> None:
        tiles = min(len(rows) // TILE_VARIANTS, _PASS_TILES)
        calls = aligned_empty((4 * _STRIDE_LINES, TILE_VARIANTS, _LINE), np.int8)
        sums = aligned_zeros((tiles, len(self._weights), TILE_VARIANTS, 2 * GROUP_TERMS), np.int32)
        self._multiply(addresses, rows, terms, self._weights, _CONFIGURATION, calls, sums, out)
