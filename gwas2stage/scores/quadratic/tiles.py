"""Compiled quadratic forms of centred dosages, with sixteen variants in the lanes of a vector."""

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from gwas2stage.arrays import Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.compiled.vectors import I16, I32, I64, Emitter, Value, at, emitted, like
from gwas2stage.genotypes.packed.layout import LANES, Rows, aligned_zeros, filled
from gwas2stage.genotypes.packed.transpose import transpose, transposed_scratch, word_address
from gwas2stage.genotypes.source import Block, PackedBlock

Singles = NDArray[np.float32]

RUN = 32  # Samples whose terms are summed in single precision.
MOST_COLUMNS = 5  # Their sums fit in the registers.

_F32, _F64 = ir.FloatType(), ir.DoubleType()
_WORDS, _SINGLES, _DOUBLES = (ir.VectorType(kind, LANES) for kind in (I32, _F32, _F64))


def _index(e: Emitter, address: Value, position: Value) -> Value:
    return e.sext(e.read(I32, e.step(address, position, 4)), I64)


def _centred_calls(e: Emitter, codes: Value, place: Value, means: Value) -> Value:
    words = e.read(_WORDS, word_address(e, codes, place))
    shift = e.spread(e.trunc(e.shl(e.and_(place, I64(15)), I64(1)), I32), LANES)
    calls = e.and_(e.lshr(words, shift), like(words, 3))
    is_missing = e.icmp_signed("==", calls, like(calls, 3))
    return e.select(is_missing, means.type(None), e.fsub(e.sitofp(calls, means.type), means))


@emitted
def _decode_run(e: Emitter, codes: Value, places: Value, means: Value, target: Value) -> None:
    centre = e.read(_SINGLES, means)
    with e.loop(I64(0), I64(RUN)) as sample:
        later = word_address(e, codes, _index(e, places, e.add(sample, I64(RUN))))
        e.bring_in(later, cache=1)
        calls = _centred_calls(e, codes, _index(e, places, sample), centre)
        e.write(calls, e.step(target, sample, 4 * LANES))


@emitted
def _add_run(
    e: Emitter,
    decoded: Value,
    pairs: Value,
    weights: Value,
    entries: Value,
    columns: Value,
    offsets: Value,
    scale: Value,
    totals: Value,
) -> None:
    offset, factor = e.read(_SINGLES, offsets), e.spread(e.read(_F64, scale), LANES)
    for count in range(1, MOST_COLUMNS + 1):
        with e.if_then(e.icmp_signed("==", columns, I64(count))):
            sums = [e.running_sum(_SINGLES) for _ in range(count)]
            with e.loop(I64(0), entries) as entry:
                slots = (e.zext(e.read(I16, e.step(pairs, entry, 4), 2 * side), I64) for side in (0, 1))
                left, right = (e.read(_SINGLES, e.add(decoded, slot)) for slot in slots)
                product = e.multiply_add(left, right, offset)
                for column, total in enumerate(sums):
                    weight = e.spread(e.read(_F32, e.step(weights, entry, 4 * count), 4 * column), LANES)
                    e.store(e.multiply_add(product, weight, e.load(total)), total)
            for column, total in enumerate(sums):
                before = e.read(_DOUBLES, totals, 8 * LANES * column)
                after = e.multiply_add(e.fpext(e.load(total), _DOUBLES), factor, before)
                e.write(after, totals, 8 * LANES * column)


@kernel(
    "int64[::1], int32[:, ::1], int32[::1], int64[::1], int16[:, ::1], float32[:, ::1], float64[::1],"
    " float32[:, :, ::1], float32[:, ::1], float64[:, :, ::1]"
)
def family_sums(
    addresses: Ints,
    codes: Ints,
    places: Ints,
    starts: Ints,
    pairs: Ints,
    weights: Singles,
    scales: Floats,
    centres: Singles,
    decoded: Singles,
    totals: Floats,
) -> None:
    """totals[tile, column] += the sum over `pairs` of scale x weight x (g_i g_j + offset).

    Each run of `places` has a scale, and `starts` its pairs. A pair is two byte offsets into `decoded`, which
    holds the last two runs. `places` goes on for one more run. centres[tile]: the means, then the offsets.
    """
    for tile in range(len(totals)):
        transpose(addresses, tile * LANES, codes)
        for run in range(len(scales)):
            _decode_run(at(codes, 0), at(places, run * RUN), at(centres, tile), at(decoded, run % 2 * RUN))
            _add_run(
                at(decoded, 0),
                at(pairs, starts[run]),
                at(weights, starts[run]),
                starts[run + 1] - starts[run],
                weights.shape[1],
                at(centres, tile, 1),
                at(scales, run),
                at(totals, tile),
            )


@emitted
def _write_centred(e: Emitter, codes: Value, place: Value, means: Value, target: Value) -> None:
    e.write(_centred_calls(e, codes, place, e.read(_DOUBLES, means)), target)


@kernel("int64[::1], int32[:, ::1], int64[::1], float64[::1], float64[:, ::1]")
def _centre_calls(addresses: Ints, codes: Ints, places: Ints, means: Floats, out: Floats) -> None:
    for first in range(0, len(addresses), LANES):
        transpose(addresses, first, codes)
        for row in range(len(places)):
            if places[row] >= 0:
                _write_centred(at(codes, 0), places[row], at(means, first), at(out, row, first))


@kernel("float64[:, ::1], int64[::1], float64[::1], float64[:, ::1]")
def _centre_dosages(dosages: Floats, places: Ints, means: Floats, out: Floats) -> None:
    for first in range(0, len(dosages), LANES):
        for row in range(len(places)):
            if places[row] >= 0:
                for variant in range(first, min(first + LANES, len(dosages))):
                    value = dosages[variant, places[row]] - means[variant]
                    out[row, variant] = value if value == value else 0


def centred(block: Block, variants: slice, places: Ints, means: Floats) -> Floats:
    """(places, variants in whole vectors). Zero at missing calls, and at places of -1."""
    means = filled(means[variants].astype(float), LANES)
    out = aligned_zeros((len(places), len(means)), np.float64)
    if isinstance(block, PackedBlock):
        rows = Rows.of(block.rows[variants])
        _centre_calls(filled(rows.addresses, LANES), transposed_scratch(block.samples), places, means, out)
    else:
        _centre_dosages(np.require(block.values[variants], float, ["C", "W"]), places, means, out)
    return out


@emitted
def _row_product(
    e: Emitter, starts: Value, indices: Value, values: Value, matrix: Value, stride: Value, out: Value
) -> None:
    """One compressed row times sixteen columns of `matrix`."""
    total = e.running_sum(_DOUBLES)
    with e.loop(_index(e, starts, I64(0)), _index(e, starts, I64(1))) as entry:
        other = e.read(_DOUBLES, e.add(matrix, e.mul(_index(e, indices, entry), stride)))
        value = e.spread(e.read(_F64, e.step(values, entry, 8)), LANES)
        e.store(e.multiply_add(other, value, e.load(total)), total)
    e.write(e.load(total), out)


@emitted
def _add_product(e: Emitter, left: Value, right: Value, out: Value) -> None:
    e.write(e.multiply_add(*(e.read(_DOUBLES, address) for address in (left, right, out))), out)


@emitted
def _add_solved(e: Emitter, own: Value, solved: Value, weight: Value, out: Value) -> None:
    """`solved` holds the row's product, and then the row of the solution."""
    result = e.fsub(e.read(_DOUBLES, own), e.read(_DOUBLES, solved))
    e.write(result, solved)
    weighted = e.fmul(result, e.spread(e.read(_F64, weight), LANES))
    e.write(e.multiply_add(weighted, result, e.read(_DOUBLES, out)), out)


@kernel("int32[::1], int32[::1], float64[::1], float64[:, ::1], float64[::1], float64[::1]")
def quadratic_forms(
    starts: Ints, indices: Ints, values: Floats, g: Floats, scratch: Floats, out: Floats
) -> None:
    """out += g'Ag for each column of g, with A in compressed rows. `scratch` holds one vector."""
    product = at(scratch, 0)
    for first in range(0, len(out), LANES):
        for row in range(len(g)):
            _row_product(
                at(starts, row), at(indices, 0), at(values, 0), at(g, 0, first), g.strides[0], product
            )
            _add_product(product, at(g, row, first), at(out, first))


@kernel("int32[::1], int32[::1], float64[::1], float64[::1], float64[:, ::1], float64[:, ::1], float64[::1]")
def solved_squares(
    starts: Ints, indices: Ints, values: Floats, weights: Floats, dosages: Floats, solved: Floats, out: Floats
) -> None:
    """out += the weighted squares of (I + L)^-1 g, with L strictly lower. `solved` is scratch."""
    for first in range(0, len(out), LANES):
        for row in range(len(dosages)):
            own = at(solved, row)
            _row_product(at(starts, row), at(indices, 0), at(values, 0), at(solved, 0), 8 * LANES, own)
            _add_solved(at(dosages, row, first), own, at(weights, row), at(out, first))
