"""Simulated variants, and the null models of simulated traits."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from gwas2stage.approaches import APPROACHES
from gwas2stage.arrays import Floats
from gwas2stage.commands.simulate.traits import at_site, family
from gwas2stage.genotypes.coding import bed_rows
from gwas2stage.genotypes.source import PackedBlock
from gwas2stage.models.design import Design, build_design, encode
from gwas2stage.models.null import Fits
from gwas2stage.models.regression import LeastSquares
from gwas2stage.models.stages import TwoStages

_RARE = 0.06  # Below this frequency it is quicker to draw the carriers than everyone.


def stream(*key: str | float) -> np.random.Generator:
    """Random numbers that depend on the key alone, and so not on the threads or on the rest of the grid."""
    words = " ".join(part if isinstance(part, str) else repr(float(part) + 0.0) for part in key)
    return np.random.default_rng(int.from_bytes(hashlib.sha256(words.encode()).digest()))


@dataclass(frozen=True)
class VariantModel:
    """Binomial(2, p) genotypes, with logit p = gamma0 + gamma_x x."""

    gamma0: float
    gamma_x: float

    def draw(self, covariate: Floats, count: int, rng: np.random.Generator) -> PackedBlock:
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
class TraitModel:
    """A family of traits, and the covariate's effect on them."""

    errors: str
    covariate_effect: float


@dataclass(frozen=True)
class Sample:
    """One draw of the covariate, as a trait model sees it."""

    model: TraitModel
    covariate: Floats
    approaches: tuple[str, ...]

    @cached_property
    def _design(self) -> Design:
        rows, columns = np.arange(len(self.covariate)), {"x": self.covariate}
        if family(self.model.errors).has_site:
            columns["site"] = at_site(self.covariate).astype(float)
        return build_design(encode(rows, columns, ()), rows, range(len(columns)))

    @cached_property
    def _regression(self) -> LeastSquares:
        return LeastSquares(self._design.basis())

    def draw(self, rng: np.random.Generator, genetic: Floats | float = 0.0) -> Fits:
        """Draw a trait, and fit both stages of each approach to it."""
        mean = self.model.covariate_effect * self.covariate + genetic
        trait = family(self.model.errors).draw(mean, self.covariate, rng)
        # Seeded now, so that the next trait is the same whether or not ties are broken.
        ties = np.random.default_rng(rng.integers(2**63))
        matrix = self._design.covariates.matrix
        stages = TwoStages(trait, self._regression, matrix, lambda: ties.random(len(trait)))
        fits = {name: stages.fit(APPROACHES[name]) for name in self.approaches}
        return Fits(self._design, fits)
