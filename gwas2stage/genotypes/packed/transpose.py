"""Packed rows transposed, so that one vector holds a sample's calls at sixteen variants."""

import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Bytes, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.compiled.vectors import I32, I64, Emitter, Value, at, emitted, like
from gwas2stage.genotypes.packed.layout import LANES, Rows, aligned_zeros, filled, padded


def transposed_scratch(samples: int) -> Ints:
    return aligned_zeros((padded(samples, 128) // 16, LANES), np.int32)


def _swap_upper_codes(e: Emitter, words: Value) -> Value:
    return e.xor(words, e.and_(e.lshr(words, like(words, 1)), like(words, 0x55555555)))


@emitted
def _transpose_square(e: Emitter, addresses: Value, byte: Value, target: Value) -> None:
    """Eight words of eight rows, transposed, and recoded to the dosage or 3 for a missing call."""
    kind = ir.VectorType(I32, 8)
    rows = [e.not_(e.read(kind, e.add(e.read(I64, addresses, 8 * lane), byte))) for lane in range(8)]
    rows = [_swap_upper_codes(e, row) for row in rows]
    for span in (1, 2, 4):
        kept = [lane if not lane & span else 8 + lane - span for lane in range(8)]
        for low in (low for low in range(8) if not low & span):
            pair = rows[low], rows[low + span]
            rows[low], rows[low + span] = e.lanes(kept, *pair), e.lanes([i + span for i in kept], *pair)
    for word, row in enumerate(rows):
        e.write(row, target, 4 * LANES * word)


@inline
def transpose(addresses: Ints, first: int, transposed: Ints) -> None:
    for word in range(0, len(transposed), 8):
        for lane in range(0, LANES, 8):
            _transpose_square(at(addresses, first + lane), 4 * word, at(transposed, word, lane))


def word_address(e: Emitter, transposed: Value, place: Value) -> Value:
    return e.step(transposed, e.lshr(place, I64(4)), 4 * LANES)


@emitted
def _gather_word(e: Emitter, transposed: Value, samples: Value, targets: Value, byte: Value) -> None:
    """Sixteen samples of sixteen variants, back in BED's codes."""
    kind = ir.VectorType(I32, LANES)
    word = kind(None)
    for place in range(16):
        sample = e.read(I32, samples, 4 * place)
        source = e.read(kind, word_address(e, transposed, e.zext(sample, I64)))
        shift = e.spread(e.shl(e.and_(sample, I32(15)), I32(1)), LANES)
        word = e.or_(e.lshr(word, like(word, 2)), e.shl(e.lshr(source, shift), like(word, 30)))
    word = e.not_(_swap_upper_codes(e, word))
    for lane in range(LANES):
        e.write(e.extract_element(word, I32(lane)), e.add(e.read(I64, targets, 8 * lane), byte))


@kernel("int64[::1], int32[::1], int32[:, ::1], int64[::1]")
def _gather_samples(addresses: Ints, samples: Ints, transposed: Ints, targets: Ints) -> None:
    for first in range(0, len(addresses), LANES):
        transpose(addresses, first, transposed)
        for sample in range(0, len(samples), 16):
            _gather_word(at(transposed, 0), at(samples, sample), at(targets, first), sample // 4)


def gather(rows: Rows, samples: Ints, file_samples: int) -> Bytes:
    """The calls of `samples` as new packed rows, each padded to a multiple of four bytes."""
    chosen = filled(samples, 16).astype(np.int32)
    out = np.empty((len(rows), len(chosen) // 4), np.uint8)
    targets = filled(out.ctypes.data + np.arange(len(out)) * out.strides[0], LANES)
    _gather_samples(filled(rows.addresses, LANES), chosen, transposed_scratch(file_samples), targets)
    return out
