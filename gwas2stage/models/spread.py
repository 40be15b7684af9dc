"""Groups whose residual variances differ, and the cells that are ranked apart because they may."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.ranks import group_members
from gwas2stage.samples.cohort import Factor

# docs/approaches.md has the evidence for these thresholds.
CLEAR_RATIO = 1.15  # Of a level's variance to everyone's, or the reverse.
FALSE_ALARMS = 1e-3  # For one trait, over all levels of all factors.
SMALLEST_LEVEL = 10
_LEAST_MEAN_CELL = (50, 10, 1)  # For a factor that is none, one or both of: the first, and unequal.
_CAPPED_SHARE = 0.02  # Of the distances, so that one outlier does not make a level noisy.


@dataclass(frozen=True)
class Spread:
    """The level of a factor that differs most clearly from the rest."""

    factor: Factor
    level: str
    variance_ratio: float  # Of its normal scores, to everyone's.
    z: float


@dataclass(frozen=True)
class Strata:
    """The cells that RN-Aligned-Adj ranks within."""

    cells: Ints | None
    factors: list[str]


def _brown_forsythe_z(residuals: Floats, codes: Ints, sizes: Ints) -> Floats:
    """Each level's mean distance from its median, against the others'. Skew does not pass for spread."""
    medians = [np.partition(residuals[rows], len(rows) // 2)[len(rows) // 2] for rows in group_members(codes)]
    distances = np.abs(residuals - np.take(medians, codes))
    cap = int(len(distances) * (1 - _CAPPED_SHARE))
    distances = np.minimum(distances, np.partition(distances, cap)[cap])
    distances -= distances.mean()
    distances /= distances.std() or 1
    shares = sizes / len(codes)
    z = np.bincount(codes, distances) / np.sqrt(sizes * (1 - shares))
    # The mean of a small level is skewed too. This is Wilson and Hilferty's cube root, for any skewness.
    skew = (distances * distances) @ distances / len(codes) * (1 - 2 * shares) / np.sqrt(sizes * (1 - shares))
    root = np.cbrt(1 + skew * z / 2)
    return 3 * z / (root * root + root + 1) + skew / 6


def unequal_spreads(residuals: Floats, scores: Floats, factors: Sequence[Factor]) -> list[Spread]:
    """The factors with a level whose variance differs both much and surely, the surest first."""
    factors = [factor for factor in factors if len(factor.levels) > 1]
    if not factors:
        return []
    squares, found = scores * scores, []
    for factor in factors:
        sure = -ndtri(FALSE_ALARMS / (2 * len(factors) * len(factor.levels)))
        sizes = np.bincount(factor.codes)
        ratios = np.bincount(factor.codes, squares) / (sizes * (squares.mean() or 1))
        suspect = (sizes >= SMALLEST_LEVEL) & ((ratios >= CLEAR_RATIO) | (ratios <= 1 / CLEAR_RATIO))
        # The test needs medians, which a level that is two standard errors off at most is not worth.
        if not (suspect & (np.abs(ratios - 1) * np.sqrt(sizes / 2) > 2)).any():
            continue
        z = _brown_forsythe_z(residuals, factor.codes, sizes) * np.sign(ratios - 1) * suspect
        if z[worst := z.argmax()] > sure:
            found.append(Spread(factor, factor.levels[worst], float(ratios[worst]), float(z[worst])))
    return sorted(found, key=lambda spread: (-round(spread.z, 6), spread.factor.name))


def strata(first: Ints | None, factors: Sequence[Factor], spreads: Sequence[Spread]) -> Strata:
    """`first` crossed with each factor that leaves the cells large enough to rank in.

    Factors whose variances differ come first. The others are taken too, since
    ranking in large cells costs little, and a difference too small to detect can still inflate a test.
    """
    unequal = [spread.factor for spread in spreads]
    others = [
        factor
        for factor in sorted(factors, key=lambda factor: (-len(factor.levels), factor.name))
        if all(factor is not other for other in unequal)
        and (np.bincount(factor.codes) >= SMALLEST_LEVEL).sum() > 1
    ]
    cells, names = first, []
    for place, factor in enumerate(unequal + others):
        codes = factor.codes
        if cells is not None:
            codes = np.unique(cells.astype(np.int64) * len(factor.levels) + codes, return_inverse=True)[1]
        reasons = (cells is None) + (place < len(unequal))
        if len(codes) >= _LEAST_MEAN_CELL[reasons] * (int(codes.max()) + 1):
            cells = codes
            names.append(factor.name)
    return Strata(cells, names)
