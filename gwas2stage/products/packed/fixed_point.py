"""Float weights as sums of a few terms, each an int16 times a scale.

Each term rounds what the earlier ones left. The rounding is random, so its errors are independent of any
genotype, and the error of a product is at most that of a normal variable with SD step x |dosages| / 2.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.genotypes.packed.layout import GROUP_SAMPLES, GROUP_TERMS, LANES, aligned_zeros, padded

# The terms of a covariate and of an outcome, at each level of precision.
LEVELS = ((1, 1), (1, 2), (2, 2), (3, 3), (4, 4))
_LARGEST_WEIGHT = 127 * 256 + 127  # So that a weight is also a pair of signed bytes.


@dataclass(frozen=True)
class Terms:
    """One level of precision adds these terms to those of the level before."""

    weights: Ints  # (samples, terms) int16, padded to whole groups of both
    weight_totals: Ints  # (terms,)
    columns: Ints  # (terms,): the column that each belongs to
    scales: Floats  # (terms,)
    totals: Floats  # (columns,), with all the earlier levels
    steps: Floats  # (columns,), likewise


def _terms_of(column: Floats, noise: Floats) -> Iterator[tuple[Floats, float]]:
    groups = len(column) // GROUP_SAMPLES
    # A group's sum must fit 16 bits and a column's 32, even if every weight is rounded away from zero.
    limit = min(_LARGEST_WEIGHT, (2**31 - 1) // groups) - GROUP_SAMPLES
    ones = np.ones(GROUP_SAMPLES)
    for start in range(0, len(noise) - len(column), 97):
        step = float((np.abs(column).reshape(groups, GROUP_SAMPLES) @ ones).max()) / limit
        column = column / (step or 1)
        term = np.floor(column + noise[start : start + len(column)])
        yield term, step
        column = (column - term) * step


def quantise(
    columns: Iterator[Floats], fine: list[bool], samples: int, level: int, earlier: int | None
) -> Terms:
    """`columns` each have `samples` values, a multiple of GROUP_SAMPLES. There may be no columns.

    The terms of the `earlier` level are left out.
    """
    wanted = [LEVELS[level][is_fine] for is_fine in fine]
    have = [0 if earlier is None else LEVELS[earlier][is_fine] for is_fine in fine]
    owners = np.repeat(np.arange(len(fine)), np.array(wanted, int) - np.array(have, int))
    by_term = np.zeros((padded(len(owners), GROUP_TERMS), samples), np.int16)
    scales, totals, steps = np.zeros(len(owners)), np.zeros(len(fine)), np.zeros(len(fine))
    noise = np.random.default_rng(0).random(samples + 400 * (len(fine) + 1))
    place = 0
    for index, column in enumerate(columns):
        for depth, (term, step) in zip(
            range(wanted[index]), _terms_of(column, noise[400 * index :]), strict=False
        ):
            totals[index] += term.sum() * step
            steps[index] = step
            if depth >= have[index]:
                by_term[place], scales[place] = term, step
                place += 1
    weights = aligned_zeros(by_term.shape[::-1], np.int16)
    weights[:] = by_term.T
    return Terms(weights, by_term[: len(owners)].sum(axis=1, dtype=np.int64), owners, scales, totals, steps)


@kernel()
def add_terms(
    products: Ints, observed: Floats, samples: int, totals: Ints, columns: Ints, scales: Floats, sums: Floats
) -> None:
    """Add each term's scaled `products` to its column of `Products.sums`, for calls that are not centred."""
    for first in range(0, len(observed), LANES):
        for term in range(len(columns)):
            column, scale, total = columns[term], scales[term], totals[term]
            for variant in range(first, min(first + LANES, len(observed))):
                missing = 0
                if observed[variant] < samples:
                    missing = products[1, variant, term]
                    sums[1, column, variant] += scale * missing
                sums[0, column, variant] += scale * (products[0, variant, term] + total - missing)
