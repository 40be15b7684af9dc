"""One batch: a fresh covariate, traits and genotypes, tested as a scan would test them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gwas2stage.approaches import APPROACHES
from gwas2stage.arrays import Bools, Floats
from gwas2stage.models.recommend import recommend
from gwas2stage.models.stages import TwoStages
from gwas2stage.simulation.draws import Sample, TraitModel, VariantModel, stream
from gwas2stage.simulation.tally import Tally
from gwas2stage.stats.single import estimate

_FEWEST_BATCHES = 20
_VARIANTS_PER_TRAIT = 10  # A trait costs about as much to fit as ten variants do to draw in every cell.
_MOST_TRAITS, _MOST_POWER_TESTS = 100, 50
_MOST_TRAIT_VALUES, _MOST_GENOTYPES = 2_000_000, 5_000_000  # Held at once by a thread.
_COLLINEAR = 1e-4  # The share of g'g below which float32 cannot tell g'Pg from zero.


class Cell(NamedTuple):
    trait: TraitModel
    n: int
    variant: VariantModel
    beta: float


@dataclass
class Findings:
    """Of one cell."""

    tallies: dict[tuple[str, str], Tally] = field(default_factory=dict)  # By approach and test.
    recommended: Counter[str] = field(default_factory=Counter)  # Traits, by approach.
    replicates: int = 0

    def add_batch(self, batch: "Findings") -> None:
        for key, tally in batch.tallies.items():
            self.tallies.setdefault(key, Tally(tally.alpha, tally.df)).add_batch(tally)
        self.recommended += batch.recommended
        self.replicates += batch.replicates


class _Traits:
    """The null fits of some traits on one sample."""

    def __init__(
        self, sample: Sample, drawn: Iterator[TwoStages], count: int, approaches: Sequence[str]
    ) -> None:
        basis = sample.regression.basis
        self.kinds = list(dict.fromkeys(APPROACHES[name].outcome for name in approaches))
        self.design = np.column_stack([np.ones(len(basis)), basis]).astype(np.float32)
        self.recommended: Counter[str] = Counter()
        outcomes = np.empty((len(self.kinds), count, len(basis)), np.float32)
        coefficients: dict[str, list[Floats]] = {name: [] for name in approaches}
        self.squares = {name: np.empty(count) for name in approaches}
        for index, stages in enumerate(drawn):
            outcomes[:, index] = [stages.outcome(kind) for kind in self.kinds]
            self.recommended[recommend(stages).approach] += 1
            for name in approaches:
                fit = stages.fit(APPROACHES[name])
                coefficients[name].append(fit.coefficients)
                self.squares[name][index] = fit.outcome_squares
        self.coefficients = {name: np.transpose(rows) for name, rows in coefficients.items()}
        self.outcomes = np.ascontiguousarray(outcomes.transpose(2, 0, 1))  # (samples, kinds, traits)

    def test(self, genotypes: Any, pairs: Bools, findings: Findings, alpha: float) -> None:
        """Add the tests of the (variants, traits) `pairs`. The products are float32, and the rest float64."""
        samples = len(self.design)
        on_design = (genotypes @ self.design).astype(float)
        squares = genotypes.power(2).sum(1) if sparse.issparse(genotypes) else np.vecdot(genotypes, genotypes)
        centred = squares - on_design[:, 0] ** 2 / samples
        variances = {False: centred, True: centred - (on_design[:, 1:] ** 2).sum(axis=1)}
        products = (genotypes @ self.outcomes.reshape(samples, -1)).reshape(len(squares), len(self.kinds), -1)
        testable = variances[True] > _COLLINEAR * squares
        chosen = pairs & testable[:, None]
        findings.replicates += int(pairs.sum())
        for name, coefficients in self.coefficients.items():
            approach, columns = APPROACHES[name], len(coefficients)
            scores = products[:, self.kinds.index(approach.outcome)] - on_design[:, :columns] @ coefficients
            variance = np.where(testable, variances[approach.adjusted], np.nan)[:, None]
            found = estimate(scores, variance, self.squares[name], samples - columns)
            tests = [("wald", found.wald_t, samples - columns - 1), ("score", found.score_z, None)]
            for test, statistics, df in tests:
                findings.tallies.setdefault((name, test), Tally(alpha, df)).add(statistics[chosen])


@dataclass(frozen=True)
class Batch:
    seed: int
    alpha: float
    approaches: Sequence[str]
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
        samples = [Sample(model, covariate) for model in self.traits]
        return dict((self._power if self.beta else self._null)(covariate, samples))

    def _null(self, covariate: Floats, samples: Sequence[Sample]) -> Iterator[tuple[Cell, Findings]]:
        """Under the null a trait owes nothing to the genotypes, so all traits meet all variants."""
        count = math.ceil(math.sqrt(self.tests / _VARIANTS_PER_TRAIT))
        fitted = []
        for sample in samples:
            rng = self._stream(sample.model.errors)
            fitted.append(_Traits(sample, (sample.draw(rng) for _ in range(count)), count, self.approaches))
        for variant in self.variants:
            rng = self._stream(variant.gamma0, variant.gamma_x)
            cells = [Findings(recommended=traits.recommended) for traits in fitted]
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
            genotypes = genotypes.toarray() if sparse.issparse(genotypes) else genotypes
            for sample in samples:
                rng = self._stream(variant.gamma0, variant.gamma_x, sample.model.errors)
                drawn = (sample.draw(rng, self.beta * row.astype(float)) for row in genotypes)
                traits = _Traits(sample, drawn, self.tests, self.approaches)
                findings = Findings(recommended=traits.recommended)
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
