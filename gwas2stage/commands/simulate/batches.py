"""One batch: a fresh covariate, traits and genotypes, tested as a scan would test them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Bools, Floats
from gwas2stage.commands.simulate.draws import Sample, TraitModel, VariantModel, stream
from gwas2stage.commands.simulate.rates import Cell, Findings, Rejections
from gwas2stage.genotypes.source import PackedBlock
from gwas2stage.models.null import Fits
from gwas2stage.products.packed import panels as packed
from gwas2stage.scores.projection import COLLINEAR_SHARE
from gwas2stage.scores.scorer import Scorer
from gwas2stage.stats.single import estimate

_FEWEST_BATCHES = 20
_VARIANTS_PER_TRAIT = 10  # A trait costs about as much to fit as ten variants do to draw in every cell.
_MOST_TRAITS, _MOST_POWER_TESTS = 100, 50
_MOST_TRAIT_VALUES, _MOST_GENOTYPES = 1_000_000, 10_000_000  # Held at once by a thread.


class _Traits:
    """The null models of some traits on one sample, ready for a scan's own kernel."""

    def __init__(self, models: Sequence[Fits]) -> None:
        self._models, self._scorer = models, Scorer(packed, len(models[0].design.rows), models)

    def test(self, genotypes: PackedBlock, pairs: Bools, findings: Findings, alpha: float) -> None:
        """Add the tests of the (variants, traits) `pairs`."""
        found = self._scorer(genotypes)
        testable = (found[0].squares > 0) & (found[0].unexplained > COLLINEAR_SHARE * found[0].squares)
        chosen = pairs.T & testable
        findings.replicates += int(pairs.sum())
        for row, (name, fit) in enumerate(self._models[0].fits.items()):
            squares = np.array([model.fits[name].outcome_squares for model in self._models])
            estimates = estimate(
                np.array([trait.scores[row] for trait in found])[chosen],
                np.array([trait.variances[row] for trait in found])[chosen],
                np.repeat(squares, chosen.sum(axis=1)),
                fit.residual_df,
            )
            tests = [("wald", estimates.wald_t, fit.residual_df - 1), ("score", estimates.score_z, None)]
            for test, statistics, df in tests:
                findings.rejections.setdefault((name, test), Rejections(alpha, df)).add(statistics)


@dataclass(frozen=True)
class Batch:
    """A batch holds some of the tests of every cell with one sample size and beta."""

    seed: int
    alpha: float
    approaches: tuple[str, ...]
    n: int
    traits: Sequence[TraitModel]
    variants: Sequence[VariantModel]
    beta: float
    number: int
    tests: int  # In each cell.

    def _stream(self, *key: str | float) -> np.random.Generator:
        return stream(self.seed, self.n, self.beta, self.number, *key)

    def run(self) -> dict[Cell, Findings]:
        covariate = self._stream("covariate").standard_normal(self.n)
        samples = [Sample(model, covariate, self.approaches) for model in self.traits]
        return dict((self._power if self.beta else self._null)(covariate, samples))

    def _null(self, covariate: Floats, samples: Sequence[Sample]) -> Iterator[tuple[Cell, Findings]]:
        """Under the null a trait owes nothing to the genotypes, so all traits meet all variants."""
        count = math.ceil(math.sqrt(self.tests / _VARIANTS_PER_TRAIT))
        fitted = []
        for sample in samples:
            rng = self._stream(sample.model.errors)
            fitted.append(_Traits([sample.draw(rng) for _ in range(count)]))
        for variant in self.variants:
            rng = self._stream(variant.gamma0, variant.gamma_x)
            cells = [Findings() for _ in fitted]
            step = count * (_MOST_GENOTYPES // self.n)
            for done in range(0, self.tests, step):
                tests = min(step, self.tests - done)
                pairs = np.arange(math.ceil(tests / count) * count).reshape(-1, count) < tests
                genotypes = variant.draw(covariate, len(pairs), rng)
                for traits, findings in zip(fitted, cells, strict=True):
                    traits.test(genotypes, pairs, findings, self.alpha)
            for model, findings in zip(self.traits, cells, strict=True):
                yield Cell(model, self.n, variant, self.beta), findings

    def _power(self, covariate: Floats, samples: Sequence[Sample]) -> Iterator[tuple[Cell, Findings]]:
        """Each variant has a trait of its own, with both stages fitted to it."""
        for variant in self.variants:
            genotypes = variant.draw(covariate, self.tests, self._stream(variant.gamma0, variant.gamma_x))
            for sample in samples:
                rng = self._stream(variant.gamma0, variant.gamma_x, sample.model.errors)
                traits = _Traits([sample.draw(rng, self.beta * row) for row in genotypes.unpacked().values])
                findings = Findings()
                traits.test(genotypes, np.eye(self.tests, dtype=bool), findings, self.alpha)
                yield Cell(sample.model, self.n, variant, self.beta), findings


def _most_traits(samples: int) -> int:
    return min(_MOST_TRAITS, _MOST_TRAIT_VALUES // samples)


def batch_sizes(replicates: int, samples: int, beta: float) -> Iterator[int]:
    """Nearly equal numbers of tests that add up to `replicates`."""
    traits = _most_traits(samples)
    most = min(_MOST_POWER_TESTS, traits) if beta else _VARIANTS_PER_TRAIT * traits**2
    batches = min(replicates, max(_FEWEST_BATCHES, math.ceil(replicates / most)))
    return (replicates // batches + (number < replicates % batches) for number in range(batches))
