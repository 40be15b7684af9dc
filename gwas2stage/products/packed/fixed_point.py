"""Float weights as sums of int16 limbs.

Each limb rounds what the earlier ones left. The rounding is random, so its errors are independent of any
genotype, and the error of a product is at most that of a normal variable with SD step x |dosages| / 2.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.products.packed.layout import GROUP_LIMBS, GROUP_SAMPLES, LANES, aligned_zeros, padded

# The limbs of a covariate and of an outcome, at each level of precision.
LEVELS = ((1, 2), (2, 2), (3, 3), (4, 4))
_LARGEST_WEIGHT = 127 * 256 + 127  # So that a weight is also a pair of signed bytes.


@dataclass(frozen=True)
class Limbs:
    """What one level of precision adds to the one before."""

    weights: Ints  # (samples, limbs) int16, padded to whole groups of both
    weight_totals: Ints  # (limbs,)
    columns: Ints  # (limbs,): the column that each belongs to
    scales: Floats  # (limbs,)
    totals: Floats  # (columns,), with all the earlier levels
    steps: Floats  # (columns,), likewise


def _limbs_of(column: Floats, noise: Floats) -> Iterator[tuple[Floats, float]]:
    groups = len(column) // GROUP_SAMPLES
    # A group's sum must fit 16 bits and a column's 32, even if every weight is rounded away from zero.
    limit = min(_LARGEST_WEIGHT, (2**31 - 1) // groups) - GROUP_SAMPLES
    ones = np.ones(GROUP_SAMPLES)
    for start in range(0, len(noise) - len(column), 97):
        step = float((np.abs(column).reshape(groups, GROUP_SAMPLES) @ ones).max()) / limit
        column = column / (step or 1)
        limb = np.floor(column + noise[start : start + len(column)])
        yield limb, step
        column = (column - limb) * step


def quantise(
    columns: Iterator[Floats], fine: list[bool], samples: int, level: int, first_level: int
) -> Limbs:
    """`columns` each have `samples` values, a multiple of GROUP_SAMPLES. There may be no columns."""
    wanted = [LEVELS[level][is_fine] for is_fine in fine]
    have = [LEVELS[level - 1][is_fine] if level > first_level else 0 for is_fine in fine]
    owners = np.repeat(np.arange(len(fine)), np.array(wanted, int) - np.array(have, int))
    sideways = np.zeros((padded(len(owners), GROUP_LIMBS), samples), np.int16)
    scales, totals, steps = np.zeros(len(owners)), np.zeros(len(fine)), np.zeros(len(fine))
    noise = np.random.default_rng(0).random(samples + 400 * (len(fine) + 1))
    place = 0
    for index, column in enumerate(columns):
        for depth, (limb, step) in zip(
            range(wanted[index]), _limbs_of(column, noise[400 * index :]), strict=False
        ):
            totals[index] += limb.sum() * step
            steps[index] = step
            if depth >= have[index]:
                sideways[place], scales[place] = limb, step
                place += 1
    weights = aligned_zeros(sideways.shape[::-1], np.int16)
    weights[:] = sideways.T
    return Limbs(weights, sideways[: len(owners)].sum(axis=1, dtype=np.int64), owners, scales, totals, steps)


@kernel()
def add_limbs(
    products: Ints, observed: Floats, samples: int, totals: Ints, columns: Ints, scales: Floats, sums: Floats
) -> None:
    """Add each limb's scaled `products` to its column of `Products.sums`, for calls that are not centred."""
    for first in range(0, len(observed), LANES):
        for limb in range(len(columns)):
            column, scale, total = columns[limb], scales[limb], totals[limb]
            for variant in range(first, min(first + LANES, len(observed))):
                missing = 0
                if observed[variant] < samples:
                    missing = products[1, variant, limb]
                    sums[1, column, variant] += scale * missing
                sums[0, column, variant] += scale * (products[0, variant, limb] + total - missing)
