"""The tail of a weighted sum of independent chi-squared(1) variables.

With f(s) = -1/2 sum log(1 - 2 s weight) - s q - log |s|, either tail is an integral of exp(f) along a path
that crosses the real axis at f's minimum: right of zero for the upper tail, and left of it for the lower.
On a hyperbola the integrand is smooth and falls fast, so the trapezoid rule converges geometrically, and
the error is relative however small the tail is.
"""

import math

import numpy as np

from gwas2stage.arrays import Floats
from gwas2stage.kernels.jit import inline, kernel
from gwas2stage.stats.tails import LN10

_STEP, _MOST_NODES, _NEGLIGIBLE = 0.1, 400, 1e-13
_NODES = 32  # At a time, side by side in the vector registers.
_X, _Y, _REAL, _IMAGINARY, _LOG_SCALE, _TURNS = range(6)
_BEND = 1 / math.tan(math.pi / 3)
_NULL_WEIGHT = 1e-13  # Of the largest eigenvalue: rounding, where a matrix lacks full rank.


@inline
def _saddle(weights: Floats, q: float, upper: bool) -> float:
    low, high = (0.0, 0.5) if upper else (-(len(weights) / 2 + 1) / q, -1 / q)
    middle = (low + high) / 2
    for _ in range(100):
        slope = -q - 1 / middle
        for weight in weights:
            slope += weight / (1 - 2 * middle * weight)
        low, high = (low, middle) if slope > 0 else (middle, high)
        middle = (low + high) / 2
        if high - low < 1e-3 * min(abs(middle), 0.5 - middle):
            break
    return middle


@inline
def _products(rates: Floats, nodes: Floats) -> None:
    """At each node z, the product of 1 - z rate. Its logarithm needs a count of its turns around zero."""
    for node in range(_NODES):
        nodes[_REAL, node], nodes[_IMAGINARY, node], nodes[_LOG_SCALE, node], nodes[_TURNS, node] = 1, 0, 0, 0
    for place in range(len(rates)):
        rate = rates[place]
        for node in range(_NODES):
            real, imaginary = nodes[_REAL, node], nodes[_IMAGINARY, node]
            left, down = 1 - nodes[_X, node] * rate, nodes[_Y, node] * rate
            turned = imaginary * left - real * down
            nodes[_REAL, node], nodes[_IMAGINARY, node] = real * left + imaginary * down, turned
            nodes[_TURNS, node] += 1.0 if (imaginary < 0) & (turned >= 0) else 0.0
        if place % 8 == 7:
            for node in range(_NODES):
                size = abs(nodes[_REAL, node]) + abs(nodes[_IMAGINARY, node])
                if not 1e-100 < size < 1e100:
                    nodes[_REAL, node] /= size
                    nodes[_IMAGINARY, node] /= size
                    nodes[_LOG_SCALE, node] += math.log(size)


@inline
def _path_sum(rates: Floats, q: float, saddle: float, width: float, nodes: Floats) -> float:
    """The trapezoid sum along the hyperbola, relative to the integrand at the saddle."""
    total = 0.5
    for first in range(1, _MOST_NODES, _NODES):
        for node in range(_NODES):
            growth = math.exp((first + node) * _STEP)
            nodes[_X, node] = width * _BEND * ((growth + 1 / growth) / 2 - 1)
            nodes[_Y, node] = width * (growth - 1 / growth) / 2
        _products(rates, nodes)
        for node in range(_NODES):
            x, y, real, imaginary = (
                nodes[_X, node],
                nodes[_Y, node],
                nodes[_REAL, node],
                nodes[_IMAGINARY, node],
            )
            log_size = nodes[_LOG_SCALE, node] + math.log(math.hypot(real, imaginary))
            angle = math.atan2(imaginary, real) - 2 * math.pi * nodes[_TURNS, node]
            pole_x, pole_y = 1 + x / saddle, y / saddle
            size = math.exp(-log_size / 2 - x * q) / math.hypot(pole_x, pole_y)
            phase = -angle / 2 - y * q - math.atan2(pole_y, pole_x)
            cosh, sinh = x / (width * _BEND) + 1, y / width
            total += size * (cosh * math.cos(phase) + _BEND * sinh * math.sin(phase))
            if size * cosh < _NEGLIGIBLE:
                return total
    return total


@kernel("float64[:, ::1], float64[::1], float64[::1], float64[:, ::1], float64[::1]")
def _log_tails(all_weights: Floats, points: Floats, rates: Floats, nodes: Floats, out: Floats) -> None:
    """For rows of weights whose largest is 1. `rates` and `nodes` are scratch."""
    for index in range(len(points)):
        q, weights, mean = points[index], all_weights[index], 0.0
        for weight in weights:
            mean += weight
        upper = q >= mean
        saddle = _saddle(weights, q, upper)
        peak, curvature = -saddle * q, 1 / saddle**2
        for place in range(len(weights)):
            left = 1 - 2 * saddle * weights[place]
            rates[place] = 2 * weights[place] / left
            peak -= math.log(left) / 2
            curvature += rates[place] ** 2 / 2
        width = 1 / math.sqrt(curvature)
        total = _path_sum(rates, q, saddle, width, nodes)
        log_tail = peak + math.log(total * _STEP * width / (math.pi * abs(saddle)))
        out[index] = log_tail if upper else math.log1p(-math.exp(log_tail))


def neg_log10_tails(eigenvalues: Floats, points: Floats) -> Floats:
    """-log10 P(sum of eigenvalue x chi-squared(1) > point), for each row of eigenvalues and its point."""
    largest = eigenvalues.max(axis=1)
    weights = eigenvalues / largest[:, None]
    weights[weights < _NULL_WEIGHT] = 0
    out, scratch = np.empty(len(points)), (np.empty(weights.shape[1]), np.empty((6, _NODES)))
    _log_tails(weights, np.maximum(points / largest, 1e-100), *scratch, out)
    return out / -LN10
