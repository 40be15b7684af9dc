"""The families of simulated traits: three from Sofer et al. (2019), and ordinary ones that it leaves out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from gwas2stage.arrays import Bools, Floats

_SITE_SHARE = 0.1


@dataclass(frozen=True)
class Family:
    """A way to draw a trait from its linear predictor m and the covariate x."""

    draw: Callable[[Floats, Floats, Generator], Floats]
    covariate_effect: float = 0.3  # Unless the user gives one.
    has_site: bool = False  # The site is then a covariate too.


def at_site(x: Floats) -> Bools:
    """The site is the top tenth of the covariate, where confounded variants are enriched."""
    return x > np.quantile(x, 1 - _SITE_SHARE)


def _normal(m: Floats, x: Floats, rng: Generator) -> Floats:
    return m + rng.standard_normal(len(m))


def _log_normal(m: Floats, x: Floats, rng: Generator) -> Floats:
    return np.exp(np.minimum(_normal(m, x, rng), 100))


def _outlier(m: Floats, x: Floats, rng: Generator) -> Floats:
    return m + rng.standard_normal(len(m)) * np.where(rng.random(len(m)) < 0.01, 3, 1)


def _noisy_site(sd: float, covariate_effect: float) -> Family:
    def draw(m: Floats, x: Floats, rng: Generator) -> Floats:
        return m + np.where(at_site(x), sd, 1) * rng.standard_normal(len(m))

    return Family(draw, covariate_effect, has_site=True)


def _shifting_skew(m: Floats, x: Floats, rng: Generator) -> Floats:
    shape = np.exp(2 - 0.7 * x)
    return m + (rng.gamma(shape) - shape) / np.sqrt(shape)


def _zeros(share: float) -> Family:
    def draw(m: Floats, x: Floats, rng: Generator) -> Floats:
        values = _normal(m, x, rng)
        return np.maximum(values - np.quantile(values, share), 0)

    return Family(draw, 0.0)


_FAMILIES = {
    "normal": Family(_normal, 1.0),
    "outlier": Family(_outlier, 1.0),
    "non-normal": Family(lambda m, x, rng: m + 2 * rng.standard_exponential(len(m)), 1.0),
    "unequal-variances": _noisy_site(1.5, 1.0),
    "skewed": Family(lambda m, x, rng: m + rng.chisquare(1, len(m))),
    "heavy-tailed": Family(lambda m, x, rng: m + rng.standard_t(2, len(m))),
    "log-normal": Family(_log_normal),
    "spread-follows-pc": Family(lambda m, x, rng: m + np.exp(0.1 * x) * rng.standard_normal(len(m))),
    "spread-at-one-site": _noisy_site(1.12, 0.3),
    "skew-follows-pc": Family(_shifting_skew),
    "curved-mean": Family(lambda m, x, rng: _normal(m + 0.1 * x * x, x, rng)),
    "counts": Family(lambda m, x, rng: rng.poisson(rng.gamma(2, np.exp(np.minimum(m, 30)) / 2)) * 1.0),
    "detection-limit": Family(lambda m, x, rng: np.maximum(_log_normal(m, x, rng), 0.8)),
    "two-part": Family(lambda m, x, rng: (rng.standard_normal(len(m)) < 0.4 * x) * _log_normal(m, x, rng)),
    "five-point": Family(lambda m, x, rng: np.digitize(_normal(m, x, rng), [-1.2, -0.4, 0.5, 1.4]) * 1.0),
}


def family(name: str) -> Family:
    """`zeros-P` is a normal trait whose lowest P% are tied at zero."""
    return _zeros(int(name.removeprefix("zeros-")) / 100) if name.startswith("zeros-") else _FAMILIES[name]
