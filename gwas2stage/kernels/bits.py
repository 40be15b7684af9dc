"""Compiled passes over the bits of packed rows: counts, carriers and sparse sums.

A mask is a packed row of whole strides, with the low bit set for each sample that counts.
"""

import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Bytes, Floats, Ints
from gwas2stage.kernels.jit import inline, kernel
from gwas2stage.kernels.layout import LANES, MISSING, NO_COPY, ONE_COPY, STRIDE_BYTES, TWO_COPIES
from gwas2stage.kernels.vectors import (
    I8,
    I16,
    I32,
    I64,
    Emitter,
    Value,
    at,
    emitted,
    like,
    lowest_bit,
    word_at,
)

_LOW_BITS = 0x5555555555555555
_WORDS = STRIDE_BYTES // 8
_HALF_STRIDE = ir.VectorType(I64, _WORDS // 2)


@emitted
def _count_stride(e: Emitter, row: Value, mask: Value, totals: Value) -> None:
    # The two halves of a stride share each word, one in the low bits and one in the high.
    first, second = (e.not_(e.read(_HALF_STRIDE, row, offset)) for offset in (0, STRIDE_BYTES // 2))
    first_mask, second_mask = (e.read(_HALF_STRIDE, mask, offset) for offset in (0, STRIDE_BYTES // 2))
    one = like(first, 1)
    low = e.or_(e.and_(first, first_mask), e.shl(e.and_(second, second_mask), one))
    high = e.or_(e.and_(e.lshr(first, one), first_mask), e.and_(second, e.shl(second_mask, one)))
    for index, bits in enumerate((low, high, e.and_(low, high))):
        counts = e.builtin(f"llvm.ctpop.v{_HALF_STRIDE.count}i64", _HALF_STRIDE, bits)
        e.increase(counts, totals, index * STRIDE_BYTES // 2)


@kernel("int64[::1], uint8[::1], int64[:, ::1], int64[:, ::1]")
def count_calls(addresses: Ints, mask: Bytes, scratch: Ints, counts: Ints) -> None:
    """counts[code, variant] for the first three codes. scratch: (3, STRIDE_BYTES / 16)."""
    for variant in range(len(addresses)):
        for index in range(3):
            for lane in range(_WORDS // 2):
                scratch[index, lane] = 0
        address = addresses[variant]
        for byte in range(0, len(mask), STRIDE_BYTES):
            _count_stride(address + byte, at(mask, byte), at(scratch, 0))
        carriers = two_or_missing = two = 0
        for lane in range(_WORDS // 2):
            carriers += scratch[0, lane]
            two_or_missing += scratch[1, lane]
            two += scratch[2, lane]
        counts[0, variant], counts[1, variant], counts[2, variant] = two, two_or_missing - two, carriers - two


def _listed(e: Emitter, words: Value, masks: Value, pattern: Value, flip: Value, one: Value) -> Value:
    """The low bit of each sample whose code differs from the pattern's or, flipped, equals it."""
    differing = e.xor(words, pattern)
    return e.and_(e.xor(e.or_(differing, e.lshr(differing, one)), flip), masks)


@emitted
def _listed_in_word(e: Emitter, word: Value, mask: Value, pattern: Value, flip: Value) -> Value:
    return _listed(e, word, e.read(I64, mask), pattern, flip, I64(1))


@emitted
def _words_to_list(e: Emitter, row: Value, mask: Value, pattern: Value, flip: Value) -> Value:
    words, masks = (e.read(ir.VectorType(I64, _WORDS), address) for address in (row, mask))
    bits = _listed(e, words, masks, e.spread(pattern, _WORDS), e.spread(flip, _WORDS), like(words, 1))
    return e.zext(e.bitcast(e.icmp_unsigned("!=", bits, like(bits, 0)), ir.IntType(_WORDS)), I64)


@inline
def _list_samples(address: int, mask: Bytes, baseline: int, entries: Ints, count: int) -> int:
    """Append 4 x sample + code to the first `count` entries, and give their new count."""
    pattern, flip = baseline * _LOW_BITS, -1 if baseline == MISSING else 0
    for first in range(0, len(mask), 512):
        words = 0
        for byte in range(first, min(first + 512, len(mask)), STRIDE_BYTES):
            words |= _words_to_list(address + byte, at(mask, byte), pattern, flip) << (byte - first) // 8
        while words:
            byte = first + 8 * lowest_bit(words)
            words &= words - 1
            word = word_at(address + byte)
            bits = _listed_in_word(word, at(mask, byte), pattern, flip)
            while bits:
                bit = lowest_bit(bits)
                bits &= bits - 1
                entries[count] = 16 * byte + 2 * bit + (word >> bit & 3)
                count += 1
    return count


@kernel("int64[::1], uint8[::1], int64[::1], int32[::1]")
def list_carriers(addresses: Ints, mask: Bytes, baselines: Ints, entries: Ints) -> None:
    """4 x sample + code, for each row in turn, of the samples that differ from its baseline."""
    count = 0
    for variant in range(len(addresses)):
        count = _list_samples(addresses[variant], mask, baselines[variant], entries, count)


@emitted
def _add_weights(e: Emitter, weights: Value, totals: Value) -> None:
    e.increase(e.sext(e.read(ir.VectorType(I16, 8), weights), ir.VectorType(I32, 8)), totals)


@kernel("int64[::1], uint8[::1], int64[::1], int16[:, ::1], int32[::1], int32[:, :, ::1]")
def sparse_sums(
    addresses: Ints, mask: Bytes, baselines: Ints, weights: Ints, entries: Ints, sums: Ints
) -> None:
    """sums[variant, code] += the weights of the listed samples with that code. `entries` is scratch."""
    for variant in range(len(addresses)):
        for index in range(_list_samples(addresses[variant], mask, baselines[variant], entries, 0)):
            entry = np.int64(entries[index])
            source, target = at(weights, entry >> 2), at(sums, variant, entry & 3)
            for column in range(0, weights.shape[1], 8):
                _add_weights(source + 2 * column, target + 4 * column)


@kernel(
    "int64[:, ::1], int32[:, ::1], int32[:, :, ::1], int64[::1], int64[::1], float64[::1], float64[:, :, ::1]"
)
def add_limbs(
    places: Ints, dense: Ints, by_code: Ints, totals: Ints, columns: Ints, scales: Floats, sums: Floats
) -> None:
    """Add each limb's scaled sums to its column: in sums[0] with the observed calls, in sums[1] the missing.

    places: each variant's baseline code, its row of `dense`, and its row of `by_code` or -1.
    """
    for first in range(0, places.shape[1], LANES):
        for limb in range(len(columns)):
            column, scale, total = columns[limb], scales[limb], totals[limb]
            for variant in range(first, min(first + LANES, places.shape[1])):
                baseline, listed = places[0, variant], places[2, variant]
                missing = 0 if listed < 0 else by_code[listed, MISSING, limb]
                if baseline == MISSING:  # The dense product took one from each call, and a missing one as 1.
                    observed = dense[places[1, variant], limb] + total - missing
                else:
                    one = by_code[listed, ONE_COPY, limb]
                    rest = total - missing - one - by_code[listed, NO_COPY, limb]
                    observed = one + 2 * (
                        rest if baseline == TWO_COPIES else by_code[listed, TWO_COPIES, limb]
                    )
                sums[0, column, variant] += scale * observed
                if missing:
                    sums[1, column, variant] += scale * missing


def _blank(e: Emitter, count: int, row: Value, heterozygous: Value, every: Value) -> None:
    calls, some, all_calls = (
        e.read(ir.VectorType(I8, count), address) for address in (row, heterozygous, every)
    )
    blanked = e.or_(e.and_(e.and_(e.lshr(calls, like(calls, 1)), e.not_(calls)), some), all_calls)
    e.write(e.and_(e.or_(calls, blanked), e.not_(e.add(blanked, blanked))), row)


_blank_line = emitted(lambda e, row, heterozygous, every: _blank(e, 64, row, heterozygous, every))
_blank_byte = emitted(lambda e, row, heterozygous, every: _blank(e, 1, row, heterozygous, every))


@kernel("uint8[:, ::1], uint8[::1], uint8[::1]")
def blank_calls(rows: Bytes, heterozygous: Bytes, every: Bytes) -> None:
    """Make missing the heterozygous calls under one mask, and every call under the other."""
    whole = rows.shape[1] // 64 * 64
    for variant in range(len(rows)):
        for byte in range(0, whole, 64):
            _blank_line(at(rows, variant, byte), at(heterozygous, byte), at(every, byte))
        for byte in range(whole, rows.shape[1]):
            _blank_byte(at(rows, variant, byte), at(heterozygous, byte), at(every, byte))
