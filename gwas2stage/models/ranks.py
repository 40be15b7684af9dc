"""Rank-normalisation."""

import numpy as np
from scipy.special import ndtri

from gwas2stage.arrays import Floats, Ints


def tie_tolerance(trait: Floats) -> float:
    """How far apart rounding can leave residuals of `trait` that are equal in exact arithmetic."""
    return float(1e-12 * trait.std() + 4 * np.finfo(float).eps * np.abs(trait).max())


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
    edges = np.flatnonzero(np.diff(values[order], prepend=-np.inf, append=np.inf) > tolerance)
    average_ranks = (edges[:-1] + edges[1:] + 1) / 2
    quantiles = (average_ranks - offset) / (len(values) - 2 * offset + 1)
    scores[order] = np.repeat(ndtri(quantiles), np.diff(edges))
    return scores


def group_members(groups: Ints) -> list[Ints]:
    """The rows of each group, for codes that count from 0."""
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
