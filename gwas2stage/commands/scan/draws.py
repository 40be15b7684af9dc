"""Null draws: traits of pure noise, whose best p-values in a window show what chance gives under its LD.

They stand in for permutations. Unlike those, they serve every trait on nearly the same samples at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints, evenly_spaced
from gwas2stage.compiled.jit import kernel
from gwas2stage.genotypes.source import Block
from gwas2stage.models.design import Design
from gwas2stage.products.interface import Kernel, Weights, products_about, squares_about
from gwas2stage.stats.tails import neg_log10_p

DRAWS = 500
_MOST_SAMPLES = 2000  # More would show the LD no better.
_LEAST_SQUARES = 5  # In a subset of the samples, about so many carriers are needed to show a variant's LD.
_LEAST_UNEXPLAINED = 0.01  # Rough products blur a variant that the covariates leave less of.
_LEAST_SHARED_SAMPLES = 0.6


class Extremes(NamedTuple):
    """This is what the draws find among some of a trait's cis variants."""

    maxima: Floats  # (DRAWS,): the largest -log10 p
    unlinked: int  # The variants whose LD the draws cannot show.


@kernel(fastmath=True)
def _run_maxima(
    sums: Floats, totals: Floats, means: Floats, weights: Floats, bounds: Ints, out: Floats
) -> None:
    """`out` is (runs, draws): the largest weighted square of a draw's centred products in each run."""
    has_missing = len(sums) - 1
    for draw in range(out.shape[1]):
        for run in range(len(out)):
            first, largest = bounds[run], 0.0
            products, missing = sums[0, draw, first : bounds[run + 1]], sums[-1, draw, first:]
            own_means, own_weights = means[first:], weights[first:]
            for place in range(len(products)):
                centred = products[place] - (totals[draw] - has_missing * missing[place]) * own_means[place]
                largest = max(largest, centred * centred * own_weights[place])
            out[run, draw] = largest


class Draws:
    """These are normal outcomes on one design, with its covariates projected out."""

    def __init__(self, kernel: Kernel, file_samples: int, design: Design) -> None:
        rows = evenly_spaced(len(design.rows), max(_MOST_SAMPLES, 4 * design.rank))
        basis = np.linalg.qr(np.column_stack([np.ones(len(rows)), design.basis()[rows]])).Q
        outcomes = np.random.default_rng(0).standard_normal((len(rows), DRAWS))
        outcomes -= basis @ (basis.T @ outcomes)
        columns = np.hstack([outcomes / np.linalg.norm(outcomes, axis=0), basis[:, 1:]])
        pieces: list[tuple[Ints, Floats]] = [(np.arange(len(rows)), columns)]
        self._panels = kernel.Panels(
            Weights(file_samples, design.samples[rows], pieces, [False], [], rough=True)
        )
        self._df, self._basis = len(rows) - design.rank - 1, slice(DRAWS, columns.shape[1])
        self._least_squares = _LEAST_SQUARES if len(rows) < len(design.rows) else 1e-9

    def extremes(self, block: Block, tested: Bools) -> list[Extremes]:
        """Return what the draws find for some traits. `tested` is (traits, variants), for their cis tests."""
        (reading,) = self._panels.read(block)
        moments, products = reading.moments, reading.products
        means = moments.mean - moments.baseline
        squares = squares_about(means, *moments.sums)
        left = squares - np.square(products_about(reading, moments.mean, self._basis)).sum(axis=0)
        linked = (left > _LEAST_UNEXPLAINED * squares) & (squares > self._least_squares)
        used = np.flatnonzero(tested.any(axis=0))
        weights = np.zeros(len(block))
        weights[used] = 1 / np.where(linked, left, np.inf)[used]
        # Windows overlap, so each run of variants that the same traits test is searched once.
        starts = used[np.diff(tested[:, used], axis=1, prepend=False).any(axis=0)]
        largest = np.empty((len(starts), DRAWS))
        _run_maxima(products.sums, products.totals, means, weights, np.append(starts, len(block)), largest)
        found = []
        for own in tested:
            r2 = np.minimum(largest[own[starts]].max(axis=0, initial=0), 1 - 1e-7)
            t = np.sqrt(self._df * r2 / (1 - r2))
            found.append(Extremes(neg_log10_p(t, self._df), int(np.count_nonzero(own & ~linked))))
        return found


def stand_ins(designs: Sequence[Design]) -> list[Design]:
    """Return the design whose draws serve each: the largest with its covariates and mostly its samples."""
    chosen: dict[Design, Design] = {}
    leaders: list[tuple[Design, Bools]] = []
    for design in sorted(designs, key=lambda design: -len(design.rows)):
        for leader, members in leaders:
            if (
                leader.covariates is design.covariates
                and leader.columns == design.columns
                and np.count_nonzero(members[design.rows]) >= _LEAST_SHARED_SAMPLES * len(leader.rows)
            ):
                break
        else:
            leader = design
            leaders.append((design, np.bincount(design.rows, minlength=len(design.covariates.samples)) > 0))
        chosen[design] = leader
    return [chosen[design] for design in designs]
