"""The variants of a polygenic score, and what its fit needs to know of them given the covariates."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gwas2stage.arrays import Bools, Bytes, Floats, Ints
from gwas2stage.genotypes.packed.layout import CENTRED_CALLS
from gwas2stage.products.packed.residuals import BLOCK_VARIANTS, Mapper, Residuals
from gwas2stage.threads import lazy

# LD only guides the steps, and does not move the point where they end. So a part of the people will do.
_LD_SHARE, _LD_PEOPLE = 1 / 8, (4096, 16384)
_CALLS_OF_BYTE = np.array(CENTRED_CALLS, np.float32)[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]


def unpacked(calls: Bytes, people: int) -> Floats:
    """(variants, people): the first people's allele counts less one."""
    return _CALLS_OF_BYTE.take(calls[:, : -(-people // 4)], axis=0).reshape(len(calls), -1)[:, :people]


@dataclass(frozen=True)
class ModelCalls:
    """Hard calls with none missing, in the order of their chromosomes."""

    people: int
    chromosomes: Ints  # (variants,), ascending from 0. Many small contigs may count as one.
    means: Floats  # (variants,): of the allele count less one
    variances: Floats  # (variants,)
    read: Callable[[Ints], Bytes]  # The packed rows of up to a block of variants, padded to a whole block.
    threads: int
    map: Mapper

    @lazy
    def blocks(self) -> list[Ints]:
        """Consecutive variants of one chromosome."""
        edges = np.flatnonzero(np.diff(self.chromosomes, prepend=-1, append=-1))
        spans = [np.arange(first, end) for first, end in pairwise(edges)]
        return [part for span in spans for part in np.array_split(span, -(-len(span) // BLOCK_VARIANTS))]

    def stream(self, blocks: Iterable[Ints] | None = None) -> Iterator[tuple[Ints, Bytes]]:
        return ((variants, self.read(variants)) for variants in (self.blocks if blocks is None else blocks))

    def residuals(self, values: Floats, present: Bools | None = None) -> Residuals:
        """(people, columns) `values`, ready for products with these calls."""
        mask = np.ones(values.shape, bool) if present is None else present
        return Residuals(values, mask, self.threads, self.map)


@dataclass(frozen=True)
class AdjustedVariants:
    """The variants with the covariates projected out, and scaled to a variance of 1."""

    calls: ModelCalls
    sds: Floats  # (variants,): before the scaling
    along: Floats  # (variants, covariates): each scaled variant's coordinates on the covariates' basis
    correlations: list[Floats]  # For each block.

    @classmethod
    def of(cls, calls: ModelCalls, basis: Floats) -> "AdjustedVariants":
        """`basis` is (people, covariates): orthonormal, and orthogonal to the intercept."""
        along = np.zeros((len(calls.means), basis.shape[1]))
        if basis.size:
            columns = calls.residuals(basis)
            for variants, rows in calls.stream():
                along[variants] = columns.times(rows, calls.means[variants])
        # A variant that the covariates all but explain would otherwise be scaled up without bound.
        left = calls.variances - np.square(along).sum(axis=1) / calls.people
        sds = np.sqrt(np.maximum(left, 0.05 * calls.variances))
        people = min(int(np.clip(calls.people * _LD_SHARE, *_LD_PEOPLE)), calls.people)
        vectors, lengths, _ = np.linalg.svd(np.column_stack([np.ones(people), basis[:people]]), False)
        design = vectors[:, lengths > 1e-8 * lengths[0]].astype(np.float32)

        def correlate(variants: Ints) -> Floats:
            values = unpacked(calls.read(variants)[: len(variants)], people)
            explained = values @ design
            covariances = values @ values.T - explained @ explained.T
            units = np.maximum(covariances.diagonal(), 0.01 * people * calls.variances[variants]) ** -0.5
            correlations = (covariances * np.outer(units, units)).astype(np.float32)
            np.fill_diagonal(correlations, 1)
            return correlations

        return cls(calls, sds, along / sds[:, None], list(calls.map(correlate, calls.blocks)))
