"""The tail of a sum of independent chi-squared(1) variables, weighted by the eigenvalues of a matrix T.

With f(s) = -1/2 log det(I - 2 s T) - s q - log |s|, either tail is an integral of exp(f) along a path that
crosses the real axis at f's minimum: right of zero for the upper tail, and left of it for the lower. On a
hyperbola the integrand is smooth and falls fast, so the trapezoid rule converges geometrically, and the
error is relative however small the tail is. T is tridiagonal, so its determinant needs no eigenvalues.

Householder reflections make it so. LAPACK's dsytrd calls BLAS several times for each row. Here a single
pass over the lower triangle applies a reflection, and multiplies by the next one's vector.

In the kernels, `matrix` is T's diagonal, whose largest entry is 1, above the squared entries beside it.
"""

import math
from functools import reduce

import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Floats, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.compiled.vectors import I64, Emitter, Value, at, emitted
from gwas2stage.genotypes.packed.layout import aligned_empty, padded
from gwas2stage.stats.tails import LN10

_STEP, _MOST_NODES, _NEGLIGIBLE = 0.1, 400, 1e-13
_NODES = 32  # At a time, side by side in the vector registers.
_X, _Y, _W_REAL, _W_IMAGINARY, _REAL, _IMAGINARY, _LAST_REAL, _LAST_IMAGINARY, _LOG_SCALE, _TURNS = range(10)
_BEND = 1 / math.tan(math.pi / 3)
_LEAST_POINT = 1e-14  # Below it, rounding in the eigenvalues that should be zero would show.
_SIDE = 4  # The triangle is held as squares of this side, row by row, and whole on the diagonal.
_DOUBLE = ir.DoubleType()
_ROW, _ROW_BYTES = ir.VectorType(_DOUBLE, _SIDE), 8 * _SIDE
# The work vectors. The matrix still lacks the term -(last x update' + update x last').
_LAST, _UPDATE, _NEXT, _PRODUCT = range(4)
_EMPTY_ROW = 1e-200  # Of a row's squares, where the largest diagonal entry is 1.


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
        if squares > _EMPTY_ROW:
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


@inline
def _on_real_axis(matrix: Floats, s: float) -> tuple[float, float, float]:
    """log det(I - 2 s T), from its pivots, and its two derivatives. NaN past a zero of the determinant."""
    inverse, first, second = 0.0, 0.0, 0.0  # 1 over the last pivot, and its derivatives over it
    product, logarithm, slope, curvature = 1.0, 0.0, 0.0, 0.0
    for place in range(matrix.shape[1]):
        coupling = 4 * matrix[1, place] * inverse
        pivot = 1 - 2 * s * matrix[0, place] - s * s * coupling
        if not pivot > 0:
            return math.nan, math.nan, math.nan
        inverse = 1 / pivot
        second = coupling * (4 * s * first - 2 + s * s * (second - 2 * first * first)) * inverse
        first = (coupling * s * (s * first - 2) - 2 * matrix[0, place]) * inverse
        product, slope, curvature = product * pivot, slope + first, curvature + second - first * first
        if not 1e-100 < product < 1e100:
            product, logarithm = 1.0, logarithm + math.log(product)
    return logarithm + math.log(product), slope, curvature


@inline
def _saddle(matrix: Floats, q: float, upper: bool) -> tuple[float, float, float]:
    """Near f's minimum, by Newton's method inside a bracket: the point, its log determinant, and f''."""
    low, high = (0.0, 0.5) if upper else (-(matrix.shape[1] / 2 + 1) / q, -1 / q)
    s, log_determinant, curvature = (low + high) / 2 if upper else high, 0.0, 0.0
    for _ in range(200):
        log_determinant, first, second = _on_real_axis(matrix, s)
        slope, curvature = -first / 2 - q - 1 / s, -second / 2 + 1 / (s * s)
        if slope * slope < 1e-3 * curvature:
            break
        low, high = (low, s) if slope > 0 or (upper and math.isnan(slope)) else (s, high)
        s -= slope / curvature
        if not low < s < high:
            s = (low + high) / 2
    return s, log_determinant, curvature


@inline
def _determinants(matrix: Floats, nodes: Floats) -> None:
    """det(w I - T) at each node, by its recurrence. Its logarithm needs a count of its turns around zero."""
    for node in range(_NODES):
        nodes[_REAL, node] = 1
        for row in range(_IMAGINARY, _TURNS + 1):
            nodes[row, node] = 0
    for place in range(matrix.shape[1]):
        diagonal, beside = matrix[0, place], matrix[1, place]
        for node in range(_NODES):
            real, imaginary = nodes[_REAL, node], nodes[_IMAGINARY, node]
            across, down = nodes[_W_REAL, node] - diagonal, nodes[_W_IMAGINARY, node]
            turned = imaginary * across + real * down - beside * nodes[_LAST_IMAGINARY, node]
            nodes[_REAL, node] = real * across - imaginary * down - beside * nodes[_LAST_REAL, node]
            nodes[_IMAGINARY, node] = turned
            nodes[_LAST_REAL, node], nodes[_LAST_IMAGINARY, node] = real, imaginary
            nodes[_TURNS, node] += 1.0 if (imaginary < 0) & (turned >= 0) else 0.0
        if place % 4 == 3:
            for node in range(_NODES):
                size = abs(nodes[_REAL, node]) + abs(nodes[_IMAGINARY, node])
                if not 1e-150 < size < 1e150:
                    for row in range(_REAL, _LOG_SCALE):
                        nodes[row, node] /= size
                    nodes[_LOG_SCALE, node] += math.log(size)


@inline
def _path_sum(
    matrix: Floats, q: float, saddle: float, at_saddle: float, width: float, nodes: Floats
) -> float:
    """The trapezoid sum along the hyperbola, relative to the integrand at the saddle."""
    total, order = 0.5, matrix.shape[1]
    for first in range(1, _MOST_NODES, _NODES):
        for node in range(_NODES):
            growth = math.exp((first + node) * _STEP)
            x, y = width * _BEND * ((growth + 1 / growth) / 2 - 1), width * (growth - 1 / growth) / 2
            nodes[_X, node], nodes[_Y, node], square = x, y, 2 * ((saddle + x) ** 2 + y * y)
            nodes[_W_REAL, node], nodes[_W_IMAGINARY, node] = (saddle + x) / square, -y / square  # 1 / 2s
        _determinants(matrix, nodes)
        for node in range(_NODES):
            x = nodes[_X, node]
            y = nodes[_Y, node]
            real = nodes[_REAL, node]
            imaginary = nodes[_IMAGINARY, node]
            radius, bearing = math.hypot(saddle + x, y), math.atan2(y, saddle + x)
            log_size = (
                nodes[_LOG_SCALE, node] + math.log(math.hypot(real, imaginary)) + order * math.log(2 * radius)
            )
            angle = math.atan2(imaginary, real) - 2 * math.pi * nodes[_TURNS, node] + order * bearing
            size = math.exp((at_saddle - log_size) / 2 - x * q) * saddle / radius
            phase, cosh, sinh = -angle / 2 - y * q - bearing, x / (width * _BEND) + 1, y / width
            total += size * (cosh * math.cos(phase) + _BEND * sinh * math.sin(phase))
            if abs(size) * cosh < _NEGLIGIBLE:
                return total
    return total


@kernel()
def _log_tails(
    matrices: Floats, starts: Ints, chosen: Ints, points: Floats, nodes: Floats, out: Floats
) -> None:
    for row in range(len(points)):
        for part in range(len(starts) - 1):
            q = points[row, part]
            matrix = matrices[chosen[row], :, starts[part] : starts[part + 1]]
            mean = 0.0
            for place in range(matrix.shape[1]):
                mean += matrix[0, place]
            saddle, at_saddle, curvature = _saddle(matrix, q, q >= mean)
            width = 1 / math.sqrt(curvature)
            area = _path_sum(matrix, q, saddle, at_saddle, width, nodes) * _STEP * width
            log_tail = -at_saddle / 2 - saddle * q + math.log(area / (math.pi * abs(saddle)))
            out[row, part] = log_tail if q >= mean else math.log1p(-math.exp(log_tail))


def neg_log10_tails(tridiagonals: Floats, starts: Ints, chosen: Ints, points: Floats) -> Floats:
    """-log10 P(sum of eigenvalue x chi-squared(1) > point), for (rows, parts) `points`.

    A row's parts are those of its `chosen` matrix, among what `tridiagonals` gives for those `starts`.
    """
    scales = np.maximum.reduceat(tridiagonals[:, 0], starts[:-1], axis=1)
    matrices, out = tridiagonals / np.repeat(scales, np.diff(starts), axis=1)[:, None], np.empty(points.shape)
    matrices[:, 1] **= 2
    scaled = np.maximum(points / scales[chosen], _LEAST_POINT)
    _log_tails(matrices, starts, chosen, scaled, np.empty((_TURNS + 1, _NODES)), out)
    return out / -LN10
