"""Variational Bayes for the effects of all variants at once, a block at a time.

A visit to a block takes X'r once, sweeps over its variants on their correlations alone, and subtracts X times
the changes once. So a pass over the genome is two products with the genotypes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.models.polygenic.prior import (
    FREQUENCY_CLASSES,
    STEPS_PER_Z,
    first_weights,
    learnt_weights,
    shrinkage,
)
from gwas2stage.models.polygenic.variants import AdjustedVariants
from gwas2stage.threads import lazy

_REGION_BLOCKS = 4
_SWEEPS = 3
# A fit has converged when a pass moves its residuals by less than this share of their variance.
_SETTLED, _MOST_PASSES = 0.002, 50
# Treating linked variants as independent makes their effects look smaller than they are. A little less
# noise than is estimated makes up for it.
_TEMPER = 0.92
_LEAST_NOISE = 0.05
_NEGLIGIBLE_Z = 1e-3


@kernel()
def _sweep(
    correlations: Floats, shares: Floats, classes: Ints, scores: Floats, effects: Floats, z: Floats
) -> None:
    """Update (columns, variants) `effects` one by one, and keep the `scores` of the residuals in step."""
    for column in range(len(scores)):
        own_scores, own_effects = scores[column], effects[column]
        for _ in range(_SWEEPS):
            for variant in range(len(correlations)):
                z[column, variant] = statistic = own_scores[variant] + own_effects[variant]
                place = min(abs(statistic) * np.float32(STEPS_PER_Z), np.float32(shares.shape[1] - 1.001))
                below, table = np.uint32(place), shares[classes[variant]]
                share = table[below] + (place - np.float32(below)) * (table[below + 1] - table[below])
                change = statistic * share - own_effects[variant]
                if abs(change) > _NEGLIGIBLE_Z:
                    own_effects[variant] += change
                    linked = correlations[variant]
                    for other in range(len(own_scores)):
                        own_scores[other] -= change * linked[other]


@dataclass(frozen=True)
class Target:
    """A trait to predict, over all the people of the model's calls."""

    values: Floats  # (people,): with a variance near 1, the covariates projected out, and zero if absent
    present: Bools  # (people,)
    basis: Floats  # (present people, k): of the trait's own covariates, less the intercept

    def adjust(self, residuals: Floats) -> None:
        """Project the covariates out of (people, columns) `residuals`, in place."""
        own = residuals[self.present]
        own -= own.mean(axis=0, dtype=float).astype(own.dtype)
        basis = self.basis.astype(own.dtype)
        residuals[self.present] = own - basis @ (basis.T @ own)


@dataclass
class Chain:
    """How far one trait's fit has come. It has one column, and then one for each chromosome left out."""

    effects: Floats  # (variants, columns): of the scaled variants
    residuals: Floats  # (people, columns)
    weights: Floats  # Of the prior.
    noise: float  # The variance that no variant explains.
    passes: int = 0
    settled: bool = False


@dataclass(frozen=True)
class Solver:
    """The passes over one set of variants. Traits share a pass, and none affects another."""

    variants: AdjustedVariants

    @lazy
    def _classes(self) -> Ints:
        """Each variant's class in the prior: its region, and its frequency within that."""
        calls, regions = self.variants.calls, np.empty(len(self.variants.sds), np.int64)
        region = held = -1
        for block in calls.blocks:
            if held in (-1, _REGION_BLOCKS) or calls.chromosomes[block[0]] != calls.chromosomes[block[0] - 1]:
                region, held = region + 1, 0
            regions[block], held = region, held + 1
        cuts = np.quantile(calls.variances, np.arange(1, FREQUENCY_CLASSES) / FREQUENCY_CLASSES)
        return regions * FREQUENCY_CLASSES + np.searchsorted(cuts, calls.variances)

    def start(self, target: Target) -> Chain:
        weights = first_weights(int(self._classes[-1]) // FREQUENCY_CLASSES + 1)
        effects = np.zeros((len(self._classes), 1), np.float32)
        return Chain(effects, target.values[:, None].astype(np.float32), weights, 1.0)

    def without_each_chromosome(self, targets: Sequence[Target], chains: Sequence[Chain]) -> list[Chain]:
        """Chains that start from the whole fits, less each chromosome's own part."""
        calls, effects = self.variants.calls, np.hstack([chain.effects for chain in chains])
        present = np.transpose([target.present for target in targets])
        parts = np.empty((len(chains), calls.people, calls.chromosomes[-1] + 1), np.float32)
        for chromosome in range(parts.shape[2]):
            part = calls.residuals(np.zeros(present.shape), present)
            for block, rows in calls.stream(b for b in calls.blocks if calls.chromosomes[b[0]] == chromosome):
                part.subtract(rows, calls.means[block], -effects[block] / self.variants.sds[block, None])
            parts[:, :, chromosome] = part.values().T
        others = calls.chromosomes[:, None] != np.arange(parts.shape[2])
        for target, part_of_each in zip(targets, parts, strict=True):
            target.adjust(part_of_each)
        return [
            Chain(chain.effects * others, chain.residuals + own, chain.weights, chain.noise)
            for chain, own in zip(chains, parts, strict=True)
        ]

    def advance(self, targets: Sequence[Target], chains: Sequence[Chain]) -> None:
        """Make one pass. A chain of one column also learns its prior and its noise."""
        variants, calls, width = self.variants, self.variants.calls, chains[0].effects.shape[1]
        spans = [slice(first, first + width) for first in range(0, width * len(chains), width)]
        present = np.repeat(np.transpose([target.present for target in targets]), width, axis=1)
        residuals = calls.residuals(np.hstack([chain.residuals for chain in chains]), present)
        effects = np.hstack([chain.effects for chain in chains])
        z = np.empty((len(chains), len(variants.sds)))
        people, shares = present.sum(axis=0), [shrinkage(chain.weights) for chain in chains]
        errors = np.sqrt(np.repeat([_TEMPER * chain.noise for chain in chains], width) / people)
        # The residuals are adjusted only after the pass. Until then this follows what they owe the
        # covariates.
        owed = np.zeros((variants.along.shape[1], len(people)))
        for (block, rows), correlations in zip(calls.stream(), variants.correlations, strict=True):
            means, sds, along = calls.means[block], variants.sds[block, None], variants.along[block]
            sums = residuals.times(rows, means) / sds + along @ owed
            scores, updated = (
                np.ascontiguousarray((values / errors).T, np.float32)
                for values in (sums / people, effects[block])
            )
            statistics, classes = np.empty_like(scores), self._classes[block]
            for span, table in zip(spans, shares, strict=True):
                _sweep(correlations, table, classes, scores[span], updated[span], statistics[span])
            if width == 1:
                z[:, block] = statistics
            else:
                updated[calls.chromosomes[block[0]] :: width] = 0
            changes = residuals.subtract(rows, means, (updated.T * errors - effects[block]) / sds) * sds
            effects[block] += changes
            owed += along.T @ changes * (people / calls.people)
        left = residuals.values()
        for target, chain, span, own_z in zip(targets, chains, spans, z, strict=True):
            target.adjust(own := left[:, span].copy())
            moved = np.square(own - chain.residuals).sum(axis=0) / np.square(own).sum(axis=0)
            chain.effects, chain.residuals, chain.passes = effects[:, span].copy(), own, chain.passes + 1
            chain.settled = bool(moved.max() < _SETTLED) or chain.passes == _MOST_PASSES
            if width == 1 and not chain.settled:
                chain.weights = learnt_weights(chain.weights, self._classes, own_z)
                chain.noise = max(float(own[:, 0] @ target.values / target.present.sum()), _LEAST_NOISE)
