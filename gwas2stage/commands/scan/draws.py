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
from gwas2stage.stats.tails import neg_log10_p

DRAWS = 500
_MOST_SAMPLES = 2000  # More would show the LD no better.
_LEAST_SQUARES = 5  # In a subset of the samples, about so many carriers are needed to show a variant's LD.
_LEAST_UNEXPLAINED = 1e-3  # Single precision blurs a variant that the covariates leave less of.
_LEAST_SHARED_SAMPLES = 0.6
_CALLS_AT_ONCE = 2**19


class Extremes(NamedTuple):
    """This is what the draws find among some of a trait's cis variants."""

    maxima: Floats  # (DRAWS,): the largest -log10 p
    unlinked: int  # The variants whose LD the draws cannot show.


@kernel(fastmath=True)
def _centre(values: Floats, observed: Bools, samples: Ints, out: Floats) -> None:
    for variant in range(len(values)):
        total, count = 0.0, 0
        for place in range(len(samples)):
            seen = observed[variant, samples[place]]
            out[variant, place] = value = values[variant, samples[place]] if seen else 0.0
            total, count = total + value, count + seen
        mean = total / max(count, 1)
        for place in range(len(samples)):
            out[variant, place] -= mean * observed[variant, samples[place]]


@kernel(fastmath=True)
def _column_maxima(values: Floats, chosen: Bools, out: Floats) -> None:
    for row in range(len(values)):
        if chosen[row]:
            for column in range(len(out)):
                out[column] = max(out[column], values[row, column])


class Draws:
    """These are normal outcomes on one design, with its covariates projected out."""

    def __init__(self, design: Design) -> None:
        rows = evenly_spaced(len(design.rows), max(_MOST_SAMPLES, 4 * design.rank))
        basis = np.linalg.qr(np.column_stack([np.ones(len(rows)), design.basis()[rows]])).Q
        outcomes = np.random.default_rng(0).standard_normal((len(rows), DRAWS))
        outcomes -= basis @ (basis.T @ outcomes)
        self._samples, self._df = design.samples[rows].astype(np.uint32), len(rows) - design.rank - 1
        self._basis = basis.astype(np.float32)
        self._outcomes = (outcomes / np.linalg.norm(outcomes, axis=0)).astype(np.float32)
        self._least_squares = _LEAST_SQUARES if len(rows) < len(design.rows) else 0

    def correlations(self, block: Block, file_samples: int) -> tuple[Floats, Bools]:
        """Return the (variants, DRAWS) squared partial correlations, and which variants have them."""
        centred = np.empty((len(block), len(self._samples)), np.float32)
        for first in range(0, len(block), step := max(_CALLS_AT_ONCE // file_samples, 1)):
            values = block.take(np.arange(first, min(first + step, len(block)))).unpacked().values
            values = np.ascontiguousarray(values, float)
            _centre(values, values == values, self._samples, centred[first : first + step])
        along, squares = centred @ self._basis, np.vecdot(centred, centred)
        left = squares - np.vecdot(along, along)
        linked = (left > _LEAST_UNEXPLAINED * squares) & (squares > self._least_squares)
        products = centred @ self._outcomes
        products *= products
        products /= np.where(linked, left, np.inf)[:, None]
        return products, linked

    def extremes(self, correlations: Floats, linked: Bools, tested: Bools) -> Extremes:
        largest = np.zeros(DRAWS, np.float32)
        _column_maxima(correlations, tested, largest)
        shares = np.minimum(largest.astype(float), 1 - 1e-7)
        t = np.sqrt(self._df * shares / (1 - shares))
        return Extremes(neg_log10_p(t, self._df), np.count_nonzero(tested & ~linked))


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
