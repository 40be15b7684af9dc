"""How RN-Aligned-Adj breaks ties: by a draw that is fixed for each person, given their covariates."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import expit, ndtri

from gwas2stage.arrays import Floats, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.models.aligned.location import rough_residuals
from gwas2stage.models.ranks import ascending_scores, fenced
from gwas2stage.samples.ids import SampleIds

_SEED = np.uint64(0x9E3779B97F4A7C15)  # Another value would change every result for a tied trait.
_KNOTS = 33  # One more than a power of two, for the search among them.
_TAIL_SLOPE, _FARTHEST_LOG_ODDS = 3.5, 20.0  # The first is about that of a normal tail, per SD.
_CLOSE_ENOUGH, _MOST_ROUNDS = 1.0, 30  # The first is in standard errors of a covariate's effect.


@dataclass(frozen=True)
class Ties:
    """The distinct values of a trait, and how many people have each."""

    values: Floats  # Distinct and ascending.
    counts: Ints

    @classmethod
    def of(cls, trait: Floats) -> "Ties":
        return cls(*np.unique(trait, return_counts=True))

    @property
    def largest_share(self) -> float:
        return float(self.counts.max() / self.counts.sum())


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


@inline
def _along(point: float, knots: Floats, heights: Floats, slope: float) -> float:
    """A broken line through the `_KNOTS` knots, which goes on at `slope` beyond them."""
    if not knots[0] < point < knots[-1]:
        end = 0 if point <= knots[0] else -1
        return heights[end] + slope * (point - knots[end])
    left, step = 0, _KNOTS // 2
    while step:
        left, step = left + step * (knots[left + step] < point), step // 2
    share = (point - knots[left]) / (knots[left + 1] - knots[left])
    return heights[left] + share * (heights[left + 1] - heights[left])


@inline
def _probability(log_odds: float) -> float:
    return 1 / (1 + math.exp(-min(max(log_odds, -_FARTHEST_LOG_ODDS), _FARTHEST_LOG_ODDS)))


@kernel()
def _redraw(
    knots: Floats, log_odds: Floats, sd: float, bounds: Floats, fitted: Floats, draws: Floats, out: Floats
) -> None:
    """Draw each value between its two `bounds`, from errors whose quantiles `knots` have those `log_odds`."""
    slope = _TAIL_SLOPE / sd
    for sample in range(len(out)):
        lower, upper, mean = bounds[0, sample], bounds[1, sample], fitted[sample]
        below = _probability(_along(lower - mean, knots, log_odds, slope))
        above = _probability(_along(upper - mean, knots, log_odds, slope))
        share = below + draws[sample] * (above - below)
        error = _along(math.log(share / (1 - share)), log_odds, knots, 1 / slope)
        out[sample] = min(max(mean + error, lower), upper)


def untie(trait: Floats, ties: Ties, draws: Floats, basis: Floats, *, ranked: bool) -> Floats:
    """The ascending `trait`, or its normal scores if `ranked`, with each tie spread over its interval.

    A tied sample takes the quantile `draws` of what the null model expects of it in that interval. The lowest
    and highest intervals are open. The model and the values are fitted to each other in turn, as in EM.
    """
    values = (ascending_scores(len(trait), 0.5) if ranked else trait).copy()
    if len(ties.values) == len(trait):
        return values
    level = np.repeat(np.arange(len(ties.counts)), ties.counts)
    tied = np.flatnonzero(ties.counts[level] > 1)
    level, draws = level[tied], draws[tied]
    shares = np.append(0, np.cumsum(ties.counts)) / len(trait)
    score_cuts = ndtri(shares[1:-1])
    cuts = score_cuts if ranked else (ties.values[:-1] + ties.values[1:]) / 2
    start = ndtri(shares[level] + draws * (shares[level + 1] - shares[level]))
    sd = 1.0 if ranked else fenced(trait).std()
    beyond = start - np.clip(start, score_cuts[0], score_cuts[-1])
    values[tied] = start if ranked else np.interp(start, score_cuts, cuts) + sd * beyond
    bounds = np.array([np.append(-np.inf, cuts)[level], np.append(cuts, np.inf)[level]])
    log_odds = np.linspace(-0.7, 0.7, _KNOTS) * math.log(2 * len(trait))
    places = (expit(log_odds) * len(trait)).astype(np.intp)
    fitted, redrawn = np.zeros((2, len(tied)))
    for _ in range(_MOST_ROUNDS):
        errors, before = rough_residuals(values, basis), fitted
        fitted, knots = (values - errors)[tied], np.sort(errors)[places]
        sd = errors.clip(knots[0], knots[-1]).std()
        _redraw(knots, log_odds, sd, bounds, fitted, draws, redrawn)
        values[tied] = redrawn
        if np.var(fitted - before) * len(trait) <= (_CLOSE_ENOUGH * sd) ** 2 * max(basis.shape[1], 1):
            break
    # Samples far from what the model expects end on the edge of their interval, and would still tie.
    values[tied] += 1e-6 * sd * draws
    return values
