"""Simulated variants and traits. Three families of traits are from Sofer et al. (2019)."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from gwas2stage.approaches import APPROACHES
from gwas2stage.arrays import Bools, Floats
from gwas2stage.genotypes.coding import bed_rows
from gwas2stage.genotypes.source import PackedBlock
from gwas2stage.models.design import Design, build_design
from gwas2stage.models.null import Fits
from gwas2stage.models.regression import LeastSquares
from gwas2stage.models.stages import TwoStages
from gwas2stage.samples.cohort import encode
from gwas2stage.threads import lazy

_SITE_SHARE = 0.1
_RARE = 0.06  # Below this frequency it is quicker to draw the carriers than everyone.


def stream(*key: str | float) -> Generator:
    """Random numbers that depend on the key alone, and so not on the threads or on the rest of the grid."""
    words = " ".join(part if isinstance(part, str) else repr(float(part) + 0.0) for part in key)
    return np.random.default_rng(int.from_bytes(hashlib.sha256(words.encode()).digest()))


@dataclass(frozen=True)
class VariantModel:
    """Genotypes are binomial(2, p), with logit p = gamma0 + gamma_x x."""

    gamma0: float
    gamma_x: float

    def draw(self, covariate: Floats, count: int, rng: Generator) -> PackedBlock:
        log_odds, samples = self.gamma0 + self.gamma_x * covariate, len(covariate)
        frequency, calls = expit(log_odds), np.zeros((count, -(-samples // 4) * 4), np.int8)
        if frequency.mean() >= _RARE:
            draws = rng.random((count, samples), np.float32)
            one, two = (frequency * (2 - frequency)).astype(np.float32), (frequency**2).astype(np.float32)
            np.add(draws < one, draws < two, out=calls[:, :samples], dtype=np.int8)
        else:
            for _ in range(2):  # Poisson hits at rate -log(1 - p) mark a chromosome with probability p.
                carriers = np.repeat(np.arange(samples), rng.poisson(count * np.logaddexp(0, log_odds)))
                calls[rng.integers(count, size=len(carriers)), carriers] += 1  # Repeated hits count once.
        return PackedBlock(bed_rows(calls), samples)


@dataclass(frozen=True)
class Family:
    """A family draws a trait from its linear predictor m and the covariate x."""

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


@dataclass(frozen=True)
class TraitModel:
    """A trait model names a family of traits, and gives the covariate's effect on them."""

    errors: str
    covariate_effect: float


@dataclass(frozen=True)
class Sample:
    """A sample is one draw of the covariate, on which traits of one model are drawn and fitted."""

    model: TraitModel
    covariate: Floats
    approaches: tuple[str, ...]

    @lazy
    def _design(self) -> Design:
        rows, columns = np.arange(len(self.covariate)), {"x": self.covariate}
        if family(self.model.errors).has_site:
            columns["site"] = at_site(self.covariate).astype(float)
        return build_design(encode(rows, columns, ()), rows, range(len(columns)))

    @lazy
    def _regression(self) -> LeastSquares:
        return LeastSquares(self._design.basis())

    def draw(self, rng: Generator, genetic: Floats | float = 0.0) -> Fits:
        """Draw a trait, and fit both stages of each approach to it."""
        mean = self.model.covariate_effect * self.covariate + genetic
        trait = family(self.model.errors).draw(mean, self.covariate, rng)
        # Seeded now, so that the next trait is the same whether or not ties are broken.
        ties = np.random.default_rng(rng.integers(2**63))
        matrix = self._design.covariates.matrix
        stages = TwoStages(trait, self._regression, matrix, lambda: ties.random(len(trait)))
        fits = {name: stages.fit(APPROACHES[name]) for name in self.approaches}
        return Fits(self._design, fits)
