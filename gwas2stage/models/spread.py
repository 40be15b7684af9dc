"""Groups whose residual variances differ."""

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
_CAPPED_SHARE = 0.02  # Of the distances, so that one outlier does not make a level noisy.


@dataclass(frozen=True)
class Spread:
    """The level of a factor that differs most clearly from the rest."""

    factor: Factor
    level: str
    variance_ratio: float  # Of its normal scores, to everyone's.
    z: float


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


def crossed(first: Ints | None, spreads: Sequence[Spread]) -> tuple[Ints | None, list[str]]:
    """`first` crossed with each factor that leaves the cells large enough to rank in, and their names."""
    cells, names = first, []
    for spread in spreads:
        codes = spread.factor.codes
        if cells is not None:
            codes = np.unique(
                cells.astype(np.int64) * len(spread.factor.levels) + codes, return_inverse=True
            )[1]
        if cells is None or len(codes) >= SMALLEST_LEVEL * (codes.max() + 1):
            cells = codes
            names.append(spread.factor.name)
    return cells, names
