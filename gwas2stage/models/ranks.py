"""Rank-normalisation."""

import math
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from gwas2stage.arrays import Floats, Ints


def standard_deviation(values: Floats) -> float:
    """With n - 1 in the denominator. It is several times quicker than NumPy's, which counts for a panel."""
    centred = values - values.sum() / len(values)
    return math.sqrt(centred @ centred / (len(values) - 1))


def tie_tolerance(trait: Floats) -> float:
    """How far apart rounding can leave residuals of `trait` that are equal in exact arithmetic."""
    return float(1e-12 * standard_deviation(trait) + 4 * np.finfo(float).eps * np.abs(trait).max())


def _scores_of(ranks: Floats, count: int, offset: float) -> Floats:
    return ndtri((ranks - offset) / (count - 2 * offset + 1))


@lru_cache(maxsize=4)
def ascending_scores(count: int, offset: float) -> Floats:
    """The normal scores of that many distinct values. Read-only."""
    scores = _scores_of(np.arange(1.0, count + 1), count, offset)
    scores.flags.writeable = False
    return scores


def rank_normalise(
    values: Floats, offset: float, tolerance: float = 0.0, groups: Ints | None = None
) -> Floats:
    """Normal scores, within each group. Neighbours at most `tolerance` apart share their average rank."""
    scores = np.empty(len(values))
    if groups is not None:
        for members in group_members(groups):
            scores[members] = rank_normalise(values[members], offset, tolerance)
        return scores
    order = np.argsort(values)
    ascending = values.take(order)
    apart = ascending[1:] - ascending[:-1] > tolerance
    if apart.all():
        scores[order] = ascending_scores(len(values), offset)
    else:
        edges = np.flatnonzero(np.concatenate([[True], apart, [True]]))
        average_ranks = (edges[:-1] + edges[1:] + 1) / 2
        scores[order] = np.repeat(_scores_of(average_ranks, len(values), offset), np.diff(edges))
    return scores


def group_members(groups: Ints) -> list[Ints]:
    """The rows of each group, for codes that count from 0."""
    sizes = np.bincount(groups)
    narrow = groups.astype(np.min_scalar_type(len(sizes)))  # NumPy sorts 8 and 16 bits by radix.
    return np.split(np.argsort(narrow, kind="stable"), np.cumsum(sizes)[:-1])


def fenced(values: Floats) -> Floats:
    """With wild values, such as a typing slip, pulled in to about 14 SDs of the others."""
    tenth = len(values) // 10
    low, high = np.sort(values)[[tenth, -1 - tenth]]
    return np.clip(values, low - 5 * (high - low), high + 5 * (high - low)) if high > low else values
