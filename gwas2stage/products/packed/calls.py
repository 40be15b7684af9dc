"""Compiled passes over packed rows: counting calls, making some missing, and summing over the few carriers.

A mask is a packed row of whole strides, with the low bit set for each sample that counts.
A listing names the samples whose calls differ from the rest of a row. Its entry is 4 x sample + code.
"""

import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Bytes, Floats, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.compiled.vectors import (
    I8,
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
from gwas2stage.genotypes.packed.layout import (
    CENTRED_CALLS,
    GROUP_TERMS,
    MISSING,
    NO_COPY,
    ONE_COPY,
    STRIDE_BYTES,
    TWO_COPIES,
)
from gwas2stage.products.interface import OBSERVED, SQUARES, TOTAL

_HALF = STRIDE_BYTES // 2
_LINE, _BYTES = ir.VectorType(I64, _HALF // 8), ir.VectorType(I8, _HALF)
_RUN_STRIDES = 31  # A byte can hold their count of its bits.
_FIELD_BITS = 16  # Likewise for a run's count.
SPARE_ENTRIES = 2  # A listing may write so many past its last.
_PASS_GROUPS = 6  # Of terms, whose sums stay in registers.
# A hexadecimal digit for each code: how far a listed call is from either homozygote, and 1 if it is missing.
_FROM_BASELINE, _ONLY_MISSING = 0x2112, 1 << 4 * MISSING
_LOW_BITS = 0x5555555555555555
_WORDS = STRIDE_BYTES // 8


@emitted
def _count_run(e: Emitter, row: Value, mask: Value, step: Value, strides: Value) -> Value:
    """Side by side, the counts of codes with the low bit clear, the high bit clear, and both."""
    totals = [e.running_sum(_BYTES) for _ in range(3)]
    with e.loop(I64(0), strides) as stride:
        # The two halves of a stride share each word, one in the low bits and one in the high.
        first, second = (e.not_(e.read(_LINE, e.add(row, e.mul(stride, step)), half)) for half in (0, _HALF))
        masks = [e.read(_LINE, e.add(mask, e.mul(stride, step)), half) for half in (0, _HALF)]
        one = like(first, 1)
        low = e.or_(e.and_(first, masks[0]), e.shl(e.and_(second, masks[1]), one))
        high = e.or_(e.and_(e.lshr(first, one), masks[0]), e.and_(second, e.shl(masks[1], one)))
        for total, bits in zip(totals, (low, high, e.and_(low, high)), strict=True):
            e.store(
                e.add(e.load(total), e.builtin(f"llvm.ctpop.v{_HALF}i8", _BYTES, e.bitcast(bits, _BYTES))),
                total,
            )
    counts, wide = I64(0), ir.VectorType(I32, _HALF)
    for field, total in enumerate(totals):
        count = e.builtin(f"llvm.vector.reduce.add.v{_HALF}i32", I32, e.zext(e.load(total), wide))
        counts = e.or_(counts, e.shl(e.zext(count, I64), I64(field * _FIELD_BITS)))
    return counts


@inline
def _count_row(address: int, mask: Bytes, step: int) -> tuple[int, int, int]:
    """How many calls have two copies, are missing, and have one, in a stride of every `step` bytes."""
    byte = carriers = two_or_missing = two = 0
    while byte < len(mask):
        strides = min(_RUN_STRIDES, (len(mask) - byte + step - 1) // step)
        counts = _count_run(address + byte, at(mask, byte), step, strides)
        carriers += counts & (1 << _FIELD_BITS) - 1
        two_or_missing += (counts >> _FIELD_BITS) & (1 << _FIELD_BITS) - 1
        two += counts >> 2 * _FIELD_BITS
        byte += _RUN_STRIDES * step
    return two, two_or_missing - two, carriers - two


@inline
def _store_moments(counts: tuple[int, int, int], samples: int, moments: Floats, variant: int) -> None:
    two, missing, one = counts
    moments[OBSERVED, variant] = samples - missing
    moments[TOTAL, variant], moments[SQUARES, variant] = 2 * two + one, 4 * two + one


@kernel("int64[::1], uint8[::1], int64, float64[:, ::1]")
def count_calls(addresses: Ints, mask: Bytes, samples: int, moments: Floats) -> None:
    for variant in range(len(addresses)):
        _store_moments(_count_row(addresses[variant], mask, STRIDE_BYTES), samples, moments, variant)


@kernel("uint8[:, ::1], uint8[::1], uint8[::1]")
def blank_calls(rows: Bytes, heterozygous: Bytes, every: Bytes) -> None:
    """Make missing the heterozygous calls under one mask, and every call under the other."""
    for variant in range(len(rows)):
        row = rows[variant]
        for byte in range(len(row)):
            blanked = row[byte] >> 1 & ~row[byte] & heterozygous[byte] | every[byte]
            row[byte] = (row[byte] | blanked) & ~(blanked << 1)


@inline
def sampling_step(row_bytes: int) -> int:
    """One stride in each so many bytes tells a rare variant from a common one."""
    return STRIDE_BYTES * (16 if row_bytes > 8 * STRIDE_BYTES else 1)


@emitted
def _words_to_list(e: Emitter, row: Value, mask: Value, pattern: Value, flip: Value) -> Value:
    """A bit for each word of a stride in which a code differs from the pattern's or, flipped, equals it."""
    words, masks = (e.read(ir.VectorType(I64, _WORDS), address) for address in (row, mask))
    differing = e.xor(words, e.spread(pattern, _WORDS))
    bits = e.and_(e.xor(e.or_(differing, e.lshr(differing, like(words, 1))), e.spread(flip, _WORDS)), masks)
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
            bits = ((word ^ pattern | (word ^ pattern) >> 1) ^ flip) & word_at(at(mask, byte))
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
    narrow, wide = ir.VectorType(I16, GROUP_TERMS), ir.VectorType(I32, GROUP_TERMS)
    for width in range(1, _PASS_GROUPS + 1):
        with e.if_then(e.icmp_signed("==", groups, I64(width))):
            sums = [e.running_sum(wide) for _ in range(width)]
            with e.loop(I64(0), count) as index:
                entry = e.zext(e.read(I32, e.step(entries, index, 4)), I64)
                factor = e.and_(e.lshr(factors, e.shl(e.and_(entry, I64(3)), I64(2))), I64(3))
                spread = e.spread(e.trunc(factor, I32), GROUP_TERMS)
                row = e.add(weights, e.mul(e.lshr(entry, I64(2)), row_bytes))
                for group, total in enumerate(sums):
                    term = e.sext(e.read(narrow, row, 2 * GROUP_TERMS * group), wide)
                    e.store(e.add(e.load(total), e.mul(term, spread)), total)
            for group, total in enumerate(sums):
                e.write(e.load(total), out, 4 * GROUP_TERMS * group)


@inline
def _sum_listed(entries: Ints, count: int, factors: int, weights: Ints, out: Ints) -> None:
    """The listed samples' weights, each times the hexadecimal digit of `factors` for its code."""
    for term in range(0, weights.shape[1], _PASS_GROUPS * GROUP_TERMS):
        groups = min(_PASS_GROUPS, (weights.shape[1] - term) // GROUP_TERMS)
        _sum_groups(
            at(entries, 0), count, factors, at(weights, 0, term), weights.strides[0], groups, at(out, term)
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
    sampled: int,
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
    `sampled` counts the samples that `sampling_step` reaches. `entries` has room for all, and spares.
    """
    samples, dense[-1] = len(entries) - SPARE_ENTRIES, 0
    for variant in range(len(addresses)):
        address, baseline, count = addresses[variant], MISSING, 0
        two, missing, one = _count_row(address, mask, sampling_step(len(mask)))
        none = sampled - two - missing - one
        if one + min(two, none) < sparse_share * sampled:
            baseline = TWO_COPIES if two > none else NO_COPY
        else:
            if sampled < samples:
                two, missing, one = _count_row(address, mask, STRIDE_BYTES)
            dense[dense[-1]] = variant
            dense[-1] += 1
        if missing or baseline != MISSING:
            count = _list_samples(address, mask, baseline, entries, 0)
        if baseline != MISSING:
            two, missing, one = _count_listed(entries, count, baseline, samples)
            _sum_listed(entries, count, _FROM_BASELINE, weights, out[0, variant])
            for term in range(len(totals)):
                out[0, variant, term] = CENTRED_CALLS[baseline] * (totals[term] - out[0, variant, term])
        if missing:
            _sum_listed(entries, count, _ONLY_MISSING, weights, out[1, variant])
        _store_moments((two, missing, one), samples, moments, variant)
