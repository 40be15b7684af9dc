"""g'Wg for a W of small families, and for one held as a sparse factor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from gwas2stage.arrays import Floats, Ints
from gwas2stage.genotypes.packed.layout import LANES, Rows, aligned_zeros, filled, padded
from gwas2stage.genotypes.packed.transpose import transposed_scratch
from gwas2stage.genotypes.source import Block, PackedBlock
from gwas2stage.models.mixed.factor import SparseFactor
from gwas2stage.models.mixed.sparse import Families
from gwas2stage.scores.quadratic import tiles

_CACHED_BYTES = 2**20
_LARGEST_SINGLE_FAMILY = 8  # The runs of larger families have too many terms for single precision.
_SPAN_TOLERANCE = 5e-8


def suits_single_precision(samples: int, inflation: float) -> bool:
    """It gives about 1e-7 where the terms hardly cancel, and there are enough of them to average over."""
    return inflation <= 4 and samples >= 1000


def _batch_size(rows: int) -> int:
    return max(_CACHED_BYTES // (8 * rows * LANES), 1) * LANES


def _spanning_rows(rows: Floats, tolerances: Floats) -> tuple[Floats, Floats]:
    """Few rows, and the coefficients that give every entry of `rows` from them, within each row's tolerance.

    The fits of a trait differ only in a few variance ratios, so some of them are mixtures of the others.
    """
    rest, span, coefficients = rows.copy(), [], []
    while (errors := abs(rest).max(axis=1) / tolerances).max() > 1:
        span.append(rest[errors.argmax()].copy())
        coefficients.append(rest @ span[-1] / (span[-1] @ span[-1]))
        rest -= np.outer(coefficients[-1], span[-1])
    return np.array(span), np.transpose(coefficients)


class _SinglePrecisionFamilies:
    """All the fits in one pass over packed rows."""

    def __init__(self, places: Ints, starts: Ints, columns: Ints, weights: Floats) -> None:
        """The entries are in compressed rows, each of which ends on the diagonal."""
        span, self._coefficients = _spanning_rows(
            weights, _SPAN_TOLERANCE * weights[:, starts[1:] - 1].min(axis=1)
        )
        self._totals = span.sum(axis=1)
        self._places = np.pad(places, (0, -len(places) % tiles.RUN + tiles.RUN)).astype(np.int32)
        self._starts = np.append(starts[: -1 : tiles.RUN], starts[-1]).astype(np.int64)
        pairs = np.column_stack([np.repeat(np.arange(len(places)), np.diff(starts)), columns])
        self._pairs = (pairs % (2 * tiles.RUN) * 4 * LANES).astype(np.int16)
        # Equal weights would round the same way everywhere. A scale for each run makes the errors cancel.
        self._scales = 2 ** (np.arange(len(self._starts) - 1) * (5**0.5 - 1) / 2 % 1)
        scaled = span / np.repeat(self._scales, np.diff(self._starts))
        panels = np.array_split(scaled, -(-len(span) // tiles.MOST_COLUMNS))
        self._panels = [np.ascontiguousarray(panel.T, np.float32) for panel in panels]

    def __call__(self, block: PackedBlock, means: Floats) -> Floats:
        means = filled(means, LANES).astype(np.float32)
        # The product of two common homozygotes is taken out of every term. Otherwise a rare variant's many
        # tiny terms would be lost in rounding beside its few large ones.
        common = np.square(np.round(means) - means)
        centres = np.stack([means.reshape(-1, LANES), -common.reshape(-1, LANES)], axis=1)
        rows, sums = Rows.of(block.rows), []
        addresses, transposed = filled(rows.addresses, LANES), transposed_scratch(block.samples)
        scratch = aligned_zeros((2 * tiles.RUN, LANES), np.float32)
        layout = self._places, self._starts, self._pairs
        for panel in self._panels:
            totals = np.zeros((len(centres), panel.shape[1], LANES))
            tiles.family_sums(addresses, transposed, *layout, panel, self._scales, centres, scratch, totals)
            sums.append(totals.transpose(1, 0, 2).reshape(-1, len(means)))
        return (self._coefficients @ (np.concatenate(sums) + np.outer(self._totals, common)))[:, : len(block)]


class FamilySquares:
    """It gives g'Wg for each fit's `entries` of W, which are zero between families."""

    def __init__(self, samples: Ints, families: Families, entries: Floats, inflation: float) -> None:
        self._places, self._weights = samples[families.members], entries * families.multiplicities
        self._starts = np.append(0, families.on_diagonal + 1).astype(np.int32)
        self._indices = families.member_columns.astype(np.int32)
        self._single = None
        if (
            suits_single_precision(len(self._places), inflation)
            and families.sizes[-1] <= _LARGEST_SINGLE_FAMILY
        ):
            self._single = _SinglePrecisionFamilies(self._places, self._starts, self._indices, self._weights)
        self._batch = _batch_size(len(self._places))
        self.working_bytes = 8 * len(self._places) * self._batch

    def __call__(self, block: Block, means: Floats, exact: bool) -> Floats:
        if self._single and not exact and isinstance(block, PackedBlock):
            return self._single(block, means)
        out, scratch = np.zeros((len(self._weights), padded(len(block), LANES))), np.empty(LANES)
        for start in range(0, len(block), self._batch):
            batch = slice(start, start + self._batch)
            dosages = tiles.centred(block, batch, self._places, means)
            for weights, sums in zip(self._weights, out, strict=True):
                tiles.quadratic_forms(self._starts, self._indices, weights, dosages, scratch, sums[batch])
        return out[:, : len(block)]


def family_squares(
    samples: Ints, families: Families, entries: Floats, inflation: float
) -> list[FamilySquares]:
    """For the small families and for the others, given each fit's `entries`."""
    sizes = np.split(families.sizes, [np.searchsorted(families.sizes, _LARGEST_SINGLE_FAMILY, "right")])
    members = np.split(families.members, [sizes[0].sum()])
    parts = np.split(entries, [sizes[0] @ (sizes[0] + 1) // 2], axis=1)
    return [
        FamilySquares(samples, Families(families.samples, members[half], sizes[half]), parts[half], inflation)
        for half in (0, 1)
        if len(sizes[half])
    ]


class Solver:
    """It gives g'(L D L')^-1 g for each column g, from D and what a unit L has below its diagonal."""

    def __init__(self, below: Any, pivots: Floats) -> None:
        below = sparse.csr_array(below)
        self._arrays = below.indptr.astype(np.int32), below.indices.astype(np.int32), below.data, 1 / pivots

    def __call__(self, dosages: Floats) -> Floats:
        out = np.zeros(dosages.shape[1])
        tiles.solved_squares(*self._arrays, dosages, aligned_zeros((len(dosages), LANES), np.float64), out)
        return out


class FactorSquares:
    """It gives g'Wg for each fit, by solving with the sparse factor of its covariance."""

    def __init__(self, samples: Ints, factors: Sequence[SparseFactor]) -> None:
        # Fits of one pattern are eliminated in one order.
        nodes = factors[0].nodes[np.argsort(factors[0].lu.perm_c)]
        self._places = np.where(nodes < 0, -1, samples[nodes])
        self._solvers = [Solver(sparse.tril(factor.lu.L, -1), factor.lu.U.diagonal()) for factor in factors]
        self._batch = _batch_size(len(nodes))
        self.working_bytes = 8 * len(nodes) * (self._batch + LANES)

    def __call__(self, block: Block, means: Floats, exact: bool) -> Floats:
        parts = []
        for start in range(0, len(block), self._batch):
            dosages = tiles.centred(block, slice(start, start + self._batch), self._places, means)
            parts.append([solver(dosages) for solver in self._solvers])
        return np.concatenate(parts, axis=1)[:, : len(block)]
