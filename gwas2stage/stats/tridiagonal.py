"""Parts of symmetric matrices to tridiagonal ones with the same eigenvalues, by Householder reflections.

LAPACK's dsytrd calls BLAS several times for each row, and threads then queue for OpenBLAS's one lock. Here a
single pass over the lower triangle applies a reflection, and multiplies by the next one's vector.
"""

import math
from functools import reduce

import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Floats, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.compiled.vectors import I64, Emitter, Value, at, emitted
from gwas2stage.products.packed.layout import aligned_empty, padded

_SIDE = 4  # The triangle is held as squares of this side, row by row, and whole on the diagonal.
_DOUBLE = ir.DoubleType()
_ROW, _ROW_BYTES = ir.VectorType(_DOUBLE, _SIDE), 8 * _SIDE
# The work vectors. The matrix still lacks the term -(last x update' + update x last').
_LAST, _UPDATE, _NEXT, _PRODUCT = range(4)
_NEGLIGIBLE = 1e-200  # Of a row's squares, where the largest diagonal entry is 1.


@emitted
def _pass_band(e: Emitter, squares: Value, band: Value, vectors: Value, apart: Value) -> None:
    """Bring a band of rows up to date, and add its share of the matrix times the next vector."""

    def place(vector: int, square: Value) -> Value:
        return e.step(e.step(vectors, apart, vector), square, _ROW_BYTES)

    own = [
        [e.spread(e.read(_DOUBLE, place(vector, band), 8 * row), _SIDE) for vector in range(3)]
        for row in range(_SIDE)
    ]
    sums = [e.running_sum(_ROW) for _ in range(_SIDE)]
    with e.loop(I64(0), e.add(band, I64(1))) as square:
        last, update, following, product = (e.read(_ROW, place(vector, square)) for vector in range(4))
        address = e.step(squares, square, _SIDE * _ROW_BYTES)
        for row, (scalars, total) in enumerate(zip(own, sums, strict=True)):
            entries = e.multiply_add(e.fneg(scalars[_LAST]), update, e.read(_ROW, address, row * _ROW_BYTES))
            entries = e.multiply_add(e.fneg(scalars[_UPDATE]), last, entries)
            e.write(entries, address, row * _ROW_BYTES)
            e.store(e.multiply_add(entries, following, e.load(total)), total)
            product = e.multiply_add(entries, scalars[_NEXT], product)
        e.write(product, place(_PRODUCT, square))
    # This replaces the diagonal square's share as columns, which its rows have given already.
    for row, total in enumerate(sums):
        lanes = [e.extract_element(e.load(total), I64(lane)) for lane in range(_SIDE)]
        e.write(reduce(e.fadd, lanes), place(_PRODUCT, band), 8 * row)


@inline
def _row_start(row: int) -> int:
    band = row // _SIDE
    return band * (band + 1) // 2 * _SIDE + row % _SIDE


@inline
def _dot(left: Floats, right: Floats, count: int) -> float:
    total = 0.0
    for place in range(count):
        total += left[place] * right[place]
    return total


@inline
def _reduce(size: int, triangle: Floats, vectors: Floats, diagonal: Floats, beside: Floats) -> None:
    """From the last row up. `vectors` start at zero."""
    last, update, following, product = vectors[_LAST], vectors[_UPDATE], vectors[_NEXT], vectors[_PRODUCT]
    for row in range(size - 1, -1, -1):
        start, own_last, own_update = _row_start(row), last[row], update[row]
        for square in range(row // _SIDE + 1):
            for lane in range(_SIDE):
                following[_SIDE * square + lane] = triangle[start + _SIDE * square, lane]
        for column in range(row + 1):
            following[column] -= own_last * update[column] + own_update * last[column]
        diagonal[row], squares, scale = following[row], _dot(following, following, row), 0.0
        for column in range(row, row // _SIDE * _SIDE + _SIDE):
            following[column] = 0
        if squares > _NEGLIGIBLE:
            beside[row] = -math.copysign(math.sqrt(squares), following[row - 1])
            scale = 1 / (squares - following[row - 1] * beside[row])
            following[row - 1] -= beside[row]
        for band in range(-(-row // _SIDE)):
            _pass_band(at(triangle, _row_start(_SIDE * band)), band, at(vectors, 0), vectors.strides[0])
        along = scale * _dot(following, product, row) / 2
        for column in range(row):
            last[column] = following[column]
            update[column] = scale * (product[column] - along * following[column])


@kernel(
    "float64[:, :, ::1], int64[::1], int64[::1], float64[:, ::1], float64[:, ::1], float64[:, :, ::1],"
    " float64[:, :, ::1]",
    fastmath=True,
)
def _reduce_parts(
    matrices: Floats,
    members: Ints,
    starts: Ints,
    triangle: Floats,
    vectors: Floats,
    out: Floats,
    sizes: Floats,
) -> None:
    for index in range(len(matrices)):
        for part in range(len(starts) - 1):
            first, chosen = starts[part], members[starts[part] : starts[part + 1]]
            size, largest, total = len(chosen), 0.0, 0.0
            for member in chosen:
                largest = max(largest, matrices[index, member, member])
            for row in range(-(-size // _SIDE) * _SIDE):
                source, start = matrices[index, chosen[min(row, size - 1)]], _row_start(row)
                for column in range(row // _SIDE * _SIDE + _SIDE):
                    entry = source[chosen[column]] if max(row, column) < size else 0.0
                    triangle[start + column // _SIDE * _SIDE, column % _SIDE] = entry * (1 / largest)
                    total += entry * ((column < row) + (column <= row))
                for vector in range(len(vectors)):
                    vectors[vector, row] = 0
            sizes[0, index, part], sizes[1, index, part] = largest, total
            _reduce(size, triangle, vectors, out[index, 0, first:], out[index, 1, first:])


def tridiagonals(matrices: Floats, members: Ints, starts: Ints) -> tuple[Floats, Floats, Floats]:
    """Of the parts of each matrix whose rows and columns are `members`, from each of `starts` to the next.

    (matrices, 2, members): the diagonals, and the entry to the left of each, with 0 for a part's first.
    (matrices, parts): the unit of those, which is the part's largest diagonal entry; and its sum of entries.
    """
    size = padded(int(np.diff(starts).max()), _SIDE)
    out, sizes = np.zeros((len(matrices), 2, len(members))), np.empty((2, len(matrices), len(starts) - 1))
    triangle, vectors = (aligned_empty(shape, np.float64) for shape in [(_row_start(size), _SIDE), (4, size)])
    _reduce_parts(matrices, members, starts, triangle, vectors, out, sizes)
    return out, sizes[0], sizes[1]
