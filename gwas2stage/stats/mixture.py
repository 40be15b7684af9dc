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
def _log_product(rates: Floats, x: float, y: float) -> tuple[float, float]:
    """The sum of log(1 - (x + iy) rate), for y > 0, from one product and a count of its turns."""
    real, imaginary, log_scale, turns = 1.0, 0.0, 0.0, 0
    for rate in rates:
        left, down = 1 - x * rate, y * rate
        was_below = imaginary < 0
        real, imaginary = real * left + imaginary * down, imaginary * left - real * down
        turns += was_below & (imaginary >= 0)
        size = abs(real) + abs(imaginary)
        if not 1e-100 < size < 1e100:
            real, imaginary, log_scale = real / size, imaginary / size, log_scale + math.log(size)
    log_size = log_scale + math.log(real * real + imaginary * imaginary) / 2
    return log_size, math.atan2(imaginary, real) - 2 * math.pi * turns


@kernel("float64[::1], float64[::1], float64[::1], float64[::1]")
def _log_tails(weights: Floats, points: Floats, rates: Floats, out: Floats) -> None:
    """For weights whose largest is 1. `rates` is scratch."""
    mean = 0.0
    for weight in weights:
        mean += weight
    for index in range(len(points)):
        q = points[index]
        upper = q >= mean
        saddle = _saddle(weights, q, upper)
        peak, curvature = -saddle * q, 1 / saddle**2
        for place in range(len(weights)):
            left = 1 - 2 * saddle * weights[place]
            rates[place] = 2 * weights[place] / left
            peak -= math.log(left) / 2
            curvature += rates[place] ** 2 / 2
        width, total = 1 / math.sqrt(curvature), 0.5
        for node in range(1, _MOST_NODES):
            cosh, sinh = math.cosh(node * _STEP), math.sinh(node * _STEP)
            x, y = width * _BEND * (cosh - 1), width * sinh
            log_size, angle = _log_product(rates, x, y)
            pole_x, pole_y = 1 + x / saddle, y / saddle
            size = math.exp(-log_size / 2 - x * q) / math.sqrt(pole_x * pole_x + pole_y * pole_y)
            phase = -angle / 2 - y * q - math.atan2(pole_y, pole_x)
            total += size * (cosh * math.cos(phase) + _BEND * sinh * math.sin(phase))
            if size * cosh < _NEGLIGIBLE:
                break
        log_tail = peak + math.log(total * _STEP * width / (math.pi * abs(saddle)))
        out[index] = log_tail if upper else math.log1p(-math.exp(log_tail))


def neg_log10_tail(eigenvalues: Floats, points: Floats) -> Floats:
    """-log10 P(sum of eigenvalue x chi-squared(1) > point), for each point."""
    largest = eigenvalues.max()
    weights = eigenvalues[eigenvalues > _NULL_WEIGHT * largest] / largest
    out = np.empty(len(points))
    _log_tails(weights, np.maximum(points / largest, 1e-100), np.empty(len(weights)), out)
    return out / -LN10
