"""The tail of y'y for a normal vector y with covariance T: a mixture of chi-squared(1) variables.

With f(s) = -1/2 log det(I - 2 s T) - s q - log |s|, either tail is an integral of exp(f) along a path that
crosses the real axis at f's minimum: right of zero for the upper tail, and left of it for the lower. On a
hyperbola the integrand is smooth and falls fast, so the trapezoid rule converges geometrically, and the
error is relative however small the tail is. T is tridiagonal, so its determinant needs no eigenvalues. If y's
last entry has mean d, f gains s d^2 over the last pivot of I - 2 s T.

Householder reflections make T tridiagonal. LAPACK's dsytrd calls BLAS several times for each row. Here a
single pass over the lower triangle applies a reflection, and multiplies by the next one's vector.

In the kernels, `matrix` is T's diagonal, whose largest entry is 1, next to the squared entries beside it.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Floats, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.compiled.vectors import I64, Emitter, Value, at, emitted
from gwas2stage.genotypes.packed.layout import aligned_empty, padded

_PATH_LENGTH = 40  # In the hyperbola's own parameter, of which the distance is the exponential.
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
        beside[row] = 0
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
    "float64[:, :, ::1], int64[::1], float64[::1], int64[::1], float64[:, ::1], float64[:, ::1],"
    " float64[:, :, ::1], float64[:, ::1]",
    fastmath=True,
)
def _reduce_parts(
    matrices: Floats,
    members: Ints,
    weights: Floats,
    starts: Ints,
    triangle: Floats,
    vectors: Floats,
    out: Floats,
    units: Floats,
) -> None:
    for index in range(len(matrices)):
        for part in range(len(starts) - 1):
            first, stop = starts[part], starts[part + 1]
            chosen, own, size, largest = members[first:stop], weights[first:stop], stop - first, 0.0
            for row in range(size):
                largest = max(largest, matrices[index, chosen[row], chosen[row]] * own[row] ** 2)
            # A border of ones comes last, so that the first reflection makes the sum a coordinate.
            for row in range((size // _SIDE + 1) * _SIDE):
                source, start = matrices[index, chosen[min(row, size - 1)]], _row_start(row)
                factor = own[min(row, size - 1)] / largest
                for column in range(row // _SIDE * _SIDE + _SIDE):
                    if max(row, column) < size:
                        entry = source[chosen[column]] * own[column] * factor
                    else:
                        entry = 1.0 if max(row, column) == size else 0.0
                    triangle[start + column // _SIDE * _SIDE, column % _SIDE] = entry
                for vector in range(len(vectors)):
                    vectors[vector, row] = 0
            units[index, part] = largest
            _reduce(size + 1, triangle, vectors, out[index, 0, first:], out[index, 1, first:])


class Tridiagonals(NamedTuple):
    """Some covariance matrices, each in a basis whose last vector has equal entries."""

    bands: Floats  # (matrices, 2, entries): the diagonals, and the square of the entry to the left of each
    units: Floats  # (matrices, parts): what an entry of 1 stands for
    sizes: Ints  # (parts,): the entries of each part, which lie one after another


def tridiagonals(matrices: Floats, members: Ints, weights: Floats, starts: Ints) -> Tridiagonals:
    """Reduce the parts of each matrix whose rows are the weighted `members`, from one start to the next."""
    sizes = np.diff(starts)
    side = padded(int(sizes.max()) + 1, _SIDE)
    out, units = np.empty((len(matrices), 2, len(members) + 1)), np.empty((len(matrices), len(sizes)))
    triangle, vectors = (aligned_empty(shape, np.float64) for shape in [(_row_start(side), _SIDE), (4, side)])
    _reduce_parts(matrices, members, weights, starts, triangle, vectors, out, units)
    out[:, 1] **= 2
    return Tridiagonals(out[:, :, :-1], units, sizes)


@inline
def _on_real_axis(matrix: Floats, shift: float, s: float) -> tuple[float, float, float]:
    """Return -2 log E exp(s y'y) and its two derivatives, or NaN past a zero of the determinant."""
    inverse, first, second = 0.0, 0.0, 0.0  # 1 over the last pivot, and its derivatives over it
    product, logarithm, slope, curvature = 1.0, 0.0, 0.0, 0.0
    for place in range(len(matrix)):
        coupling = 4 * matrix[place, 1] * inverse
        pivot = 1 - 2 * s * matrix[place, 0] - s * s * coupling
        if not pivot > 0:
            return math.nan, math.nan, math.nan
        inverse = 1 / pivot
        second = coupling * (4 * s * first - 2 + s * s * (second - 2 * first * first)) * inverse
        first = (coupling * s * (s * first - 2) - 2 * matrix[place, 0]) * inverse
        product, slope, curvature = product * pivot, slope + first, curvature + second - first * first
        if not 1e-100 < product < 1e100:
            product, logarithm = 1.0, logarithm + math.log(product)
    pull = 2 * shift * inverse
    return (
        logarithm + math.log(product) - pull * s,
        slope - pull * (1 - s * first),
        curvature - pull * (s * (2 * first * first - second) - 2 * first),
    )


@inline
def _saddle(matrix: Floats, shift: float, q: float, upper: bool, floor: float) -> tuple[float, float, float]:
    """Find f's minimum by Newton's method inside a bracket. Return the point, -2 log E exp(s y'y), and f''.

    The search ends early where Chernoff's bound shows that the tail's logarithm is below `floor`.
    """
    low, high = (0.0, 0.5) if upper else (-(len(matrix) / 2 + 1) / q * (1e12 if shift else 1), -1 / q)
    s, logarithm, curvature = (low + high) / 2 if upper else high, 0.0, 0.0
    for _ in range(200):
        logarithm, first, second = _on_real_axis(matrix, shift, s)
        slope, curvature = -first / 2 - q - 1 / s, -second / 2 + 1 / (s * s)
        if slope * slope < 1e-3 * curvature or -logarithm / 2 - s * q < floor:
            break
        low, high = (low, s) if slope > 0 or (upper and math.isnan(slope)) else (s, high)
        s -= slope / curvature
        if not low < s < high:
            s = (low + high) / 2
    return s, logarithm, curvature


@inline
def _determinants(matrix: Floats, nodes: Floats) -> None:
    """det(w I - T) at each node, by its recurrence. Its logarithm needs a count of its turns around zero."""
    for node in range(_NODES):
        nodes[_REAL, node] = 1
        for row in range(_IMAGINARY, _TURNS + 1):
            nodes[row, node] = 0
    for place in range(len(matrix)):
        diagonal, beside = matrix[place, 0], matrix[place, 1]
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
                if not 1e-100 < size < 1e100:
                    for row in range(_REAL, _LOG_SCALE):
                        nodes[row, node] /= size
                    nodes[_LOG_SCALE, node] += math.log(size)


@inline
def _path_sums(
    matrix: Floats,
    shift: float,
    q: float,
    saddle: float,
    at_saddle: float,
    width: float,
    step: float,
    negligible: float,
    nodes: Floats,
) -> tuple[float, float]:
    """Return the trapezoid sums of the tail and the density, relative to their integrands at the saddle."""
    tail, density, order, growth, ratio = 0.5, 0.5, len(matrix), 1.0, math.exp(step)
    for _ in range(0, int(_PATH_LENGTH / step), _NODES):
        for node in range(_NODES):
            growth *= ratio
            x, y = width * _BEND * ((growth + 1 / growth) / 2 - 1), width * (growth - 1 / growth) / 2
            nodes[_X, node], nodes[_Y, node], square = x, y, 2 * ((saddle + x) ** 2 + y * y)
            nodes[_W_REAL, node], nodes[_W_IMAGINARY, node] = (saddle + x) / square, -y / square  # 1 / 2s
        _determinants(matrix, nodes)
        for node in range(_NODES):
            x, y = nodes[_X, node], nodes[_Y, node]
            length = math.hypot(nodes[_REAL, node], nodes[_IMAGINARY, node])
            real, imaginary = nodes[_REAL, node] / length, nodes[_IMAGINARY, node] / length
            radius, bearing = math.sqrt((saddle + x) ** 2 + y * y), math.atan2(y, saddle + x)
            log_size = nodes[_LOG_SCALE, node] + math.log(length) + order * math.log(2 * radius)
            angle = math.atan2(imaginary, real) - 2 * math.pi * nodes[_TURNS, node] + order * bearing
            # The mean's term is a ratio of the last two determinants.
            last_real, last_imaginary = nodes[_LAST_REAL, node], nodes[_LAST_IMAGINARY, node]
            log_size -= shift * (last_real * real + last_imaginary * imaginary) / length
            angle -= shift * (last_imaginary * real - last_real * imaginary) / length
            size = math.exp((at_saddle - log_size) / 2 - x * q) * saddle / radius
            phase, cosh, sinh = -angle / 2 - y * q - bearing, x / (width * _BEND) + 1, y / width
            along = size * (cosh * math.cos(phase) + _BEND * sinh * math.sin(phase))
            across = size * (cosh * math.sin(phase) - _BEND * sinh * math.cos(phase))
            tail, density = tail + along, density + (along * (saddle + x) - across * y) / saddle
            if abs(size) * cosh < negligible:
                return tail, density
    return tail, density


@kernel()
def _log_tails(
    bands: Floats,
    places: Ints,
    numbers: Floats,
    step: float,
    negligible: float,
    work: Floats,
    nodes: Floats,
    out: Floats,
) -> None:
    for row in range(places.shape[1]):
        first, order = places[0, row], places[1, row]
        matrix = work[:order]
        for place in range(order):
            matrix[place, 0], matrix[place, 1] = bands[0, first + place], bands[1, first + place]
        matrix[order - 1, 0], matrix[order - 1, 1] = numbers[0, row], numbers[1, row]
        unit, mean = 0.0, numbers[2, row]
        for place in range(order):
            unit, mean = max(unit, matrix[place, 0]), mean + matrix[place, 0]
        for place in range(order):
            matrix[place, 0] *= 1 / unit
            matrix[place, 1] *= 1 / (unit * unit)
        shift, q = numbers[2, row] / unit, max(numbers[3, row] / unit, _LEAST_POINT)
        upper = q >= mean / unit
        floor = numbers[4, row] if upper else math.log(negligible)
        saddle, at_saddle, curvature = _saddle(matrix, shift, q, upper, floor)
        bound = -at_saddle / 2 - saddle * q
        if bound < floor:
            out[0, row], out[1, row] = -math.inf if upper else 0.0, -math.inf
            continue
        width = 1 / math.sqrt(curvature)
        tail, density = _path_sums(matrix, shift, q, saddle, at_saddle, width, step, negligible, nodes)
        log_tail = bound + math.log(tail * step * width / (math.pi * abs(saddle)))
        out[0, row] = log_tail if upper else math.log1p(-math.exp(log_tail))
        out[1, row] = bound + math.log(density * step * width / (math.pi * unit))


class Accuracy(NamedTuple):
    """The trapezoid rule takes steps of this length, until the integrand falls to a negligible share."""

    step: float
    negligible: float


FINE, COARSE = Accuracy(0.1, 1e-13), Accuracy(0.2, 1e-6)


class Tails(NamedTuple):
    """These are the natural logarithms of some upper tails, and of the densities at their points."""

    log_p: Floats
    log_density: Floats


@dataclass(frozen=True)
class Mixtures:
    """Each is the distribution of y'y, where y's covariance is a stretch of `bands` with its own last row."""

    bands: Floats  # (2, entries), as in `Tridiagonals`
    first: Ints  # (mixtures,), as are the rest
    size: Ints
    corner: Floats  # The last diagonal entry.
    beside: Floats  # The square of the entry to its left.

    @classmethod
    def of(cls, bands: Floats, first: Ints, size: Ints) -> "Mixtures":
        corner, beside = bands[:, first + size - 1]
        return cls(bands, first, size, corner, beside)

    def take(self, rows: Ints) -> "Mixtures":
        return Mixtures(self.bands, self.first[rows], self.size[rows], self.corner[rows], self.beside[rows])

    def tails(
        self,
        points: Floats,
        accuracy: Accuracy = FINE,
        squared_means: Floats | float = 0.0,
        floors: Floats | float = -math.inf,
    ) -> Tails:
        """Compute P(y'y > point). y's last entry may have a mean, and a log p below its floor may be -inf."""
        numbers, out = np.empty((5, len(points))), np.empty((2, len(points)))
        for row, values in enumerate((self.corner, self.beside, squared_means, points, floors)):
            numbers[row] = values
        work, nodes = np.empty((self.size.max(initial=0), 2)), np.empty((_TURNS + 1, _NODES))
        _log_tails(self.bands, np.array([self.first, self.size]), numbers, *accuracy, work, nodes, out)
        return Tails(*out)
