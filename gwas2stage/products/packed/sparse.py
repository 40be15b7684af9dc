"""Compiled listings of the few calls that differ from the rest of a packed row, and sums over them.

A listing's entry is 4 x sample + code. Masks are as in `bits`.
"""

import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Bytes, Floats, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.compiled.vectors import (
    I16,
    I32,
    I64,
    Emitter,
    Value,
    at,
    bit_count,
    emitted,
    like,
    lowest_bit,
    word_at,
)
from gwas2stage.products.packed.bits import count_row, store_moments
from gwas2stage.products.packed.layout import (
    CENTRED_CALLS,
    GROUP_LIMBS,
    MISSING,
    NO_COPY,
    ONE_COPY,
    STRIDE_BYTES,
    TWO_COPIES,
)

SPARE_ENTRIES = 2  # A listing may write so many past its last.
_PASS_GROUPS = 6  # Of limbs, whose sums stay in registers.
# A hexadecimal digit for each code: how far a listed call is from either homozygote, and 1 if it is missing.
_FROM_BASELINE, _ONLY_MISSING = 0x2112, 1 << 4 * MISSING
_LOW_BITS = 0x5555555555555555
_WORDS = STRIDE_BYTES // 8


@inline
def glimpse_step(row_bytes: int) -> int:
    """One stride in each so many bytes tells a rare variant from a common one."""
    return STRIDE_BYTES * (16 if row_bytes > 8 * STRIDE_BYTES else 1)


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
    return e.bits_of(e.icmp_unsigned("!=", bits, like(bits, 0)))


@inline
def _list_samples(address: int, mask: Bytes, baseline: int, entries: Ints, count: int) -> int:
    """Append to the first `count` entries, and give their new count."""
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
            place, count = np.uint64(count), count + bit_count(bits)
            while True:  # Two at a time, there or not, so that the branch is easy to foresee.
                for _ in range(SPARE_ENTRIES):
                    bit = lowest_bit(bits) & 63
                    entries[place] = 16 * byte + 2 * bit + (word >> bit & 3)
                    bits, place = bits & bits - 1, place + np.uint64(1)
                if not bits:
                    break
    return count


@kernel("int64[::1], uint8[::1], int64[::1], int32[::1]")
def list_carriers(addresses: Ints, mask: Bytes, baselines: Ints, entries: Ints) -> None:
    """For each row in turn, the samples that differ from its baseline."""
    count = 0
    for variant in range(len(addresses)):
        count = _list_samples(addresses[variant], mask, baselines[variant], entries, count)


@emitted
def _sum_groups(
    e: Emitter,
    entries: Value,
    count: Value,
    factors: Value,
    weights: Value,
    row_bytes: Value,
    groups: Value,
    out: Value,
) -> None:
    narrow, wide = ir.VectorType(I16, GROUP_LIMBS), ir.VectorType(I32, GROUP_LIMBS)
    for width in range(1, _PASS_GROUPS + 1):
        with e.if_then(e.icmp_signed("==", groups, I64(width))):
            sums = [e.running_sum(wide) for _ in range(width)]
            with e.loop(I64(0), count) as index:
                entry = e.zext(e.read(I32, e.step(entries, index, 4)), I64)
                factor = e.and_(e.lshr(factors, e.shl(e.and_(entry, I64(3)), I64(2))), I64(3))
                spread = e.spread(e.trunc(factor, I32), GROUP_LIMBS)
                row = e.add(weights, e.mul(e.lshr(entry, I64(2)), row_bytes))
                for group, total in enumerate(sums):
                    term = e.sext(e.read(narrow, row, 2 * GROUP_LIMBS * group), wide)
                    e.store(e.add(e.load(total), e.mul(term, spread)), total)
            for group, total in enumerate(sums):
                e.write(e.load(total), out, 4 * GROUP_LIMBS * group)


@inline
def _sum_listed(entries: Ints, count: int, factors: int, weights: Ints, out: Ints) -> None:
    """The listed samples' weights, each times the hexadecimal digit of `factors` for its code."""
    for limb in range(0, weights.shape[1], _PASS_GROUPS * GROUP_LIMBS):
        groups = min(_PASS_GROUPS, (weights.shape[1] - limb) // GROUP_LIMBS)
        _sum_groups(
            at(entries, 0), count, factors, at(weights, 0, limb), weights.strides[0], groups, at(out, limb)
        )


@inline
def _count_listed(entries: Ints, count: int, baseline: int, samples: int) -> tuple[int, int, int]:
    missing = one = 0
    for index in range(count):
        missing += entries[index] & 3 == MISSING
        one += entries[index] & 3 == ONE_COPY
    return samples - count if baseline == TWO_COPIES else count - missing - one, missing, one


@kernel(
    "int64[::1], uint8[::1], int64, float64, int16[:, ::1], int64[::1], int32[::1],"
    " float64[:, ::1], int64[::1], int32[:, :, ::1]"
)
def sparse_products(
    addresses: Ints,
    mask: Bytes,
    glimpsed: int,
    sparse_share: float,
    weights: Ints,
    totals: Ints,
    entries: Ints,
    moments: Floats,
    dense: Ints,
    out: Ints,
) -> None:
    """Count each row, and do all that needs no dense product while the row is in the cache.

    out[0] gets what a `DenseProduct` would give, for the rows with few carriers. The others are listed in
    `dense`, whose last place gets their count. out[1] gets the weights of any missing calls.
    `glimpsed` counts the samples in a glimpse. `entries` has a place for each of the mask's, and the spares.
    """
    samples, dense[-1] = len(entries) - SPARE_ENTRIES, 0
    for variant in range(len(addresses)):
        address, baseline, count = addresses[variant], MISSING, 0
        two, missing, one = count_row(address, mask, glimpse_step(len(mask)))
        none = glimpsed - two - missing - one
        if one + min(two, none) < sparse_share * glimpsed:
            baseline = TWO_COPIES if two > none else NO_COPY
        else:
            if glimpsed < samples:
                two, missing, one = count_row(address, mask, STRIDE_BYTES)
            dense[dense[-1]] = variant
            dense[-1] += 1
        if missing or baseline != MISSING:
            count = _list_samples(address, mask, baseline, entries, 0)
        if baseline != MISSING:
            two, missing, one = _count_listed(entries, count, baseline, samples)
            _sum_listed(entries, count, _FROM_BASELINE, weights, out[0, variant])
            for limb in range(len(totals)):
                out[0, variant, limb] = CENTRED_CALLS[baseline] * (totals[limb] - out[0, variant, limb])
        if missing:
            _sum_listed(entries, count, _ONLY_MISSING, weights, out[1, variant])
        store_moments((two, missing, one), samples, moments, variant)
