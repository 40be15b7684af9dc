"""Tied trait values: how heavy the ties are, and how RN-Aligned-Adj breaks them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.ranks import ascending_scores, fenced, group_scales
from gwas2stage.samples.ids import SampleIds

# docs/approaches.md has the evidence for both thresholds.
HEAVY_SHARE = 0.15
HEAVY_PILE = 5.0  # Of n times the cube of a pile's share, which RN-Resid-Adj's inflation follows.

_SEED = np.uint64(0x9E3779B97F4A7C15)  # Another value would change every result for a tied trait.
_ROUNDS, _KNOTS, _FARTHEST_SCORE = 12, 33, 6.0


@dataclass(frozen=True)
class Ties:
    values: Floats  # Distinct and ascending.
    counts: Ints

    @classmethod
    def of(cls, trait: Floats) -> "Ties":
        return cls(*np.unique(trait, return_counts=True))

    @property
    def largest_share(self) -> float:
        return float(self.counts.max() / self.counts.sum())

    @property
    def heavy(self) -> bool:
        """A pile is what a value holds beyond both its neighbours: a floor makes one, and rounding none."""
        if self.counts.max() == 1:
            return False
        padded, samples = np.pad(self.counts, 1), self.counts.sum()
        pile = (self.counts - np.maximum(padded[:-2], padded[2:])).max() / samples
        return bool(self.largest_share >= HEAVY_SHARE or samples * pile**3 >= HEAVY_PILE)


def _mixed(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output function of SplitMix64."""
    keys = keys + _SEED
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def _hashed(names: pa.Array) -> NDArray[np.uint64]:
    names = names.cast(pa.large_string())
    _, offsets, text = names.buffers()
    ends = np.frombuffer(offsets, np.int64, len(names) + 1, 8 * names.offset)
    letters = np.frombuffer(text, np.uint8)[ends[0] : ends[-1]]
    places = np.arange(ends[0], ends[-1]) - np.repeat(ends[:-1], np.diff(ends))
    sums = np.zeros(len(letters) + 1, np.uint64)
    np.cumsum(_mixed((places * 256 + letters).astype(np.uint64)), out=sums[1:])
    return _mixed(np.diff(sums[ends - ends[0]]))


def personal_draws(ids: SampleIds) -> Floats:
    """A uniform draw for each sample, fixed by its IID. Samples that share an IID differ by their FID."""
    keys = _hashed(ids.individual)
    _, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
    if counts.max() > 1:
        families = np.arange(len(ids), dtype=np.uint64) if ids.family is None else _hashed(ids.family)
        keys = np.where(counts[which] > 1, _mixed(_mixed(keys) + families), keys)
    return ((keys >> 12) + 0.5) / 2.0**52


def _along(points: Floats, knots: Floats, heights: Floats, slope: float) -> Floats:
    """A broken line through the knots, which goes on at `slope` beyond them."""
    return np.interp(points, knots, heights) + slope * (points - np.clip(points, knots[0], knots[-1]))


def _normal_between(lower: Floats, upper: Floats, draws: Floats) -> Floats:
    below, above = (ndtr(np.clip(end, -_FARTHEST_SCORE, _FARTHEST_SCORE)) for end in (lower, upper))
    return ndtri(below + draws * (above - below))


def _redrawn(errors: Floats, lower: Floats, upper: Floats, draws: Floats) -> Floats:
    """Draws from the distribution of `errors`, each between its own bounds."""
    scores = ascending_scores(len(errors), 0.5)
    picks = np.unique(np.searchsorted(scores, 0.8 * np.linspace(scores[0], scores[-1], _KNOTS)))
    knots, scores, sd = np.sort(errors)[picks], scores[picks], fenced(errors).std()
    lower, upper = (_along(end, knots, scores, 1 / sd) for end in (lower, upper))
    return _along(_normal_between(lower, upper, draws), scores, knots, sd)


def untie(
    trait: Floats,
    ties: Ties,
    draws: Floats,
    residuals: Callable[[Floats], Floats],
    groups: Ints | None,
    *,
    ranked: bool,
) -> Floats:
    """The trait, or its normal scores if `ranked`, with each tie spread over the interval that it stands for.

    A tied sample takes the quantile `draws` of what the null model expects of it in that interval. The lowest
    and highest intervals are open. The model and the values are fitted to each other in turn, as in EM.
    """
    level = np.searchsorted(ties.values, trait)
    score_cuts = ndtri(np.cumsum(ties.counts)[:-1] / len(trait))
    cuts = score_cuts if ranked else (ties.values[:-1] + ties.values[1:]) / 2
    tied = np.flatnonzero(ties.counts[level] > 1)

    def intervals(inner: Floats) -> tuple[Floats, Floats]:
        ends = np.concatenate([[-np.inf], inner, [np.inf]])
        return ends[level[tied]], ends[level[tied] + 1]

    values = ascending_scores(len(trait), 0.5)[np.cumsum(ties.counts) - 1][level] if ranked else trait.copy()
    start = _normal_between(*intervals(score_cuts), draws[tied])
    values[tied] = start if ranked else _along(start, score_cuts, cuts, fenced(trait).std())
    lower, upper = intervals(cuts)
    for _ in range(_ROUNDS):
        errors = residuals(values)
        scales = np.ones(len(trait)) if groups is None else group_scales(errors, groups)
        fitted, scale = (values - errors)[tied], scales[tied]
        redrawn = _redrawn(errors / scales, (lower - fitted) / scale, (upper - fitted) / scale, draws[tied])
        values[tied] = np.clip(fitted + scale * redrawn, lower, upper)
    # Samples far from what the model expects end on the edge of their interval, and would still tie.
    values[tied] += 1e-6 * fenced(values).std() * draws[tied]
    return values
