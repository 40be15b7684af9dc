"""Compiled passes over every call of packed rows: counting them, and making some missing.

A mask is a packed row of whole strides, with the low bit set for each sample that counts.
"""

from llvmlite import ir

from gwas2stage.arrays import Bytes, Floats, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.compiled.vectors import I8, I32, I64, Emitter, Value, at, emitted, like
from gwas2stage.products.interface import OBSERVED, SQUARES, TOTAL
from gwas2stage.products.packed.layout import STRIDE_BYTES

_HALF = STRIDE_BYTES // 2
_WORDS, _BYTES = ir.VectorType(I64, _HALF // 8), ir.VectorType(I8, _HALF)
_RUN_STRIDES = 31  # A byte can hold their count of its bits.
_FIELD_BITS = 16  # Likewise for a run's count.


@emitted
def _count_run(e: Emitter, row: Value, mask: Value, step: Value, strides: Value) -> Value:
    """Side by side, the counts of codes with the low bit clear, the high bit clear, and both."""
    totals = [e.running_sum(_BYTES) for _ in range(3)]
    with e.loop(I64(0), strides) as stride:
        # The two halves of a stride share each word, one in the low bits and one in the high.
        first, second = (e.not_(e.read(_WORDS, e.add(row, e.mul(stride, step)), half)) for half in (0, _HALF))
        masks = [e.read(_WORDS, e.add(mask, e.mul(stride, step)), half) for half in (0, _HALF)]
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
def count_row(address: int, mask: Bytes, step: int) -> tuple[int, int, int]:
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
def store_moments(counts: tuple[int, int, int], samples: int, moments: Floats, variant: int) -> None:
    two, missing, one = counts
    moments[OBSERVED, variant] = samples - missing
    moments[TOTAL, variant], moments[SQUARES, variant] = 2 * two + one, 4 * two + one


@kernel("int64[::1], uint8[::1], int64, float64[:, ::1]")
def count_calls(addresses: Ints, mask: Bytes, samples: int, moments: Floats) -> None:
    for variant in range(len(addresses)):
        store_moments(count_row(addresses[variant], mask, STRIDE_BYTES), samples, moments, variant)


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
