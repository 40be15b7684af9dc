"""The model of Sofer et al. (2019), and two kinds of trait that it leaves out."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from gwas2stage.arrays import Floats
from gwas2stage.models.design import build_design, encode
from gwas2stage.models.regression import LeastSquares
from gwas2stage.models.stages import People, TwoStages
from gwas2stage.samples.cohort import Factor

_OUTLIER_SHARE, _OUTLIER_SD = 0.01, 3.0
_GROUP_SHARE, _GROUP_SD = 0.1, 1.5
_SPARSE_BELOW = 0.06  # The allele frequency at which the sparse and dense products cost about the same.


def stream(*key: str | float) -> np.random.Generator:
    """Random numbers that depend on the key alone, and so not on the threads or on the rest of the grid."""
    words = " ".join(part if isinstance(part, str) else repr(float(part) + 0.0) for part in key)
    return np.random.default_rng(int.from_bytes(hashlib.sha256(words.encode()).digest()))


@dataclass(frozen=True)
class VariantModel:
    gamma0: float
    gamma_x: float

    def draw(self, covariate: Floats, count: int, rng: np.random.Generator) -> Any:
        """(count, samples) Binomial(2, p) genotypes in float32: a `csc_array` if rare, or else dense."""
        log_odds, samples = self.gamma0 + self.gamma_x * covariate, len(covariate)
        frequency = expit(log_odds)
        if frequency.mean() >= _SPARSE_BELOW:
            draws = rng.random((count, samples), np.float32)
            one, two = (frequency * (2 - frequency)).astype(np.float32), (frequency**2).astype(np.float32)
            return np.add(draws < one, draws < two, out=draws, dtype=np.float32)
        # Poisson hits at rate -log(1 - p) land on a chromosome at least once with probability p.
        hits = rng.poisson(2 * count * np.logaddexp(0, log_odds))
        chromosomes = np.repeat(np.arange(samples) * 2 * count, hits) + rng.integers(
            2 * count, size=hits.sum()
        )
        chromosomes.sort()
        carrier, variant = np.divmod(chromosomes[np.diff(chromosomes, prepend=-1) > 0] // 2, count)
        return sparse.csc_array((np.ones(len(carrier), np.float32), (variant, carrier)), (count, samples))


@dataclass(frozen=True)
class TraitModel:
    errors: str
    covariate_effect: float

    @property
    def zeros(self) -> float:
        return int(self.errors.removeprefix("zeros-")) / 100 if self.errors.startswith("zeros-") else 0.0


@dataclass(frozen=True)
class Sample:
    """One draw of the covariate, as a trait model sees it."""

    model: TraitModel
    covariate: Floats

    @cached_property
    def _factors(self) -> list[Factor]:
        """The noisy group is the top tenth of the covariate, where confounded variants are enriched."""
        if self.model.errors != "unequal-variances":
            return []
        noisy = self.covariate > np.quantile(self.covariate, 1 - _GROUP_SHARE)
        return [Factor("group", ("quiet", "noisy"), noisy.astype(np.intp))]

    @cached_property
    def regression(self) -> LeastSquares:
        rows = np.arange(len(self.covariate))
        covariates = encode(rows, {"x": self.covariate}, self._factors)
        return LeastSquares(build_design(covariates, rows, range(len(covariates.names))).basis())

    def _errors(self, rng: np.random.Generator) -> Floats:
        samples = len(self.covariate)
        if self.model.errors == "non-normal":
            return 2 * rng.standard_exponential(samples)  # Chi-squared with 2 degrees of freedom.
        errors = rng.standard_normal(samples)
        if self.model.errors == "outlier":
            errors[rng.random(samples) < _OUTLIER_SHARE] *= _OUTLIER_SD
        for factor in self._factors:
            errors[factor.codes == 1] *= _GROUP_SD
        return errors

    def draw(self, rng: np.random.Generator, genetic: Floats | float = 0.0) -> TwoStages:
        effect = self.model.covariate_effect
        trait = effect * self.covariate + genetic + self._errors(rng)
        if self.model.zeros:
            trait = np.maximum(trait - np.quantile(trait, self.model.zeros), 0)
        # Seeded now, so that the next trait is the same whether or not ties are broken.
        seed = rng.integers(2**63)
        people = People(lambda: np.random.default_rng(seed).random(len(trait)), self._factors)
        return TwoStages(trait, self.regression, people)
