"""The product of a variant g with an exposure e, which is one of the covariates.

With P the null model's projection, h = e * g and c = g'Ph / g'Pg, the product given the variant has
U = h'Pr - c g'Pr and V = h'Ph - c g'Ph. These are the U and V of h in a model that also holds g.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gwas2stage.arrays import Bools, Floats
from gwas2stage.errors import InputError
from gwas2stage.genotypes.source import Block, DosageBlock, PackedBlock
from gwas2stage.models.design import Covariates, Design
from gwas2stage.models.regression import Fit
from gwas2stage.products.alleles import recoded
from gwas2stage.products.interface import Moments, Reading, products_about, squares_about
from gwas2stage.scores.projection import ALLOWED_ERROR, ProductScores, Scores

NO_MIXED_INTERACTION = (
    "--interaction needs independent samples, and these null models are mixed (--grm, --random-effect,"
    " --variance-group, or --polygenic in a small study): leave one of them out"
)
_LEAST_PRODUCT_SHARE = 1e-4  # Of the variant's variance. Less is left if its carriers share one exposure.


def exposure_name(covariates: Covariates, column: str) -> str:
    """Return the covariate that a user means. For a category with two levels, it marks the second."""
    if column in covariates.names:
        return column
    levels = [
        name
        for name, values in zip(covariates.names, covariates.matrix.T, strict=True)
        if name.startswith(f"{column}:") and name.count(":") == column.count(":") + 1
        if np.isin(values, (0, 1)).all()
    ]
    if not levels:
        raise InputError(f"--interaction {column!r} is not among the covariates: add it to them")
    if len(levels) > 2:
        raise InputError(f"--interaction {column!r} has {len(levels)} levels: name one, as in {levels[1]!r}")
    return levels[-1]


class Exposure(NamedTuple):
    """This is an exposure on the rows of a design, standardised so that its products keep their digits."""

    values: Floats
    sd: float
    levels: Floats  # The lower and the higher of `values`, or NaN if there are more than two.

    @classmethod
    def of(cls, design: Design, basis: Floats, column: str) -> "Exposure":
        covariates = design.covariates
        given = covariates.matrix[design.rows, covariates.names.index(exposure_name(covariates, column))]
        sd = float(given.std()) if np.ptp(given) else np.inf
        values = (given - given.mean()) / sd
        if np.square(values - basis @ (values @ basis)).mean() > 1e-10:
            raise InputError(f"--interaction {column!r} must be a covariate of every trait")
        levels = np.unique(values)
        return cls(values, sd, levels if len(levels) == 2 else np.full(2, np.nan))

    @property
    def powers(self) -> Floats:
        """(rows, 2): e and its square."""
        return np.column_stack([self.values, self.values**2])


def pair_counts(block: Block) -> Block:
    """Return g (g - 1) / 2, which gives sums of g squared. For hard calls it marks the homozygotes."""
    if isinstance(block, PackedBlock):
        return recoded(block, "recessive")
    values = block.unpacked().values.astype(float, copy=False)
    return DosageBlock(values * (values - 1) / 2)


class Interaction:
    """This gives the product's U and V for the fits of one `Projection`.

    It needs three lists of readings. The first is the `Projection`'s own, whose shared columns are a basis
    B and then e * B. The others are of the `powers`, with the block and with its `pair_counts`.
    """

    def __init__(
        self, exposure: Exposure, basis_means: Floats, subset: int | None, whitening: Floats
    ) -> None:
        self._exposure, self._basis_means, self._whitening = exposure, basis_means[:, None], whitening
        self._subset, self._magnification = subset, np.linalg.norm(whitening, 2) if whitening.size else 1.0
        self._columns: list[int] = []
        self._sds: list[float] = []

    def add_fit(self, fit: Fit, column: int | None) -> None:
        """`column` has e * Pr. A fit without the covariates has none: it lacks the exposure's own effect."""
        self._columns.append(column or 0)
        self._sds.append(np.nan if column is None else fit.dispersion**0.5)

    def _own(self, readings: Sequence[Reading], centre: Floats, count: int) -> tuple[Floats, float]:
        """Return the first `count` columns' products on the fits' own samples, and their coarsest step."""
        used = [readings[0]] if self._subset is None else [readings[0], readings[self._subset + 1]]
        whole, *lacked = (products_about(reading, centre, slice(count)) for reading in used)
        step = sum(reading.products.steps[:count].max(initial=0) for reading in used)
        return whole - lacked[0] if lacked else whole, step

    def _level_count(self, moments: Moments, exposed: Floats, centred: Floats) -> Floats:
        """Return the smaller minor allele count of two levels, from the sums of e and of e (g - mean)."""
        low, high = self._exposure.levels
        called = (exposed - low * moments.observed) / (high - low)  # At the higher level.
        effect = centred / (high - low) + moments.mean * called
        others = moments.allele_sum - effect
        return np.min(
            [effect, 2 * called - effect, others, 2 * (moments.observed - called) - others], 0
        ).round(3)

    def scores(self, readings: Sequence[Sequence[Reading]], found: Scores, coarse: Bools) -> ProductScores:
        """Set `coarse` where the weights need more digits."""
        (main, powers, pairs), mean, rank = readings, found.moments.mean, len(self._whitening)
        along, step = self._own(main, mean, 2 * rank)
        linear, fine_step = self._own(powers, mean, 2)
        # The sums of e and its square, weighted by the squared centred dosage.
        squared = 2 * self._own(pairs, mean * (mean - 1) / 2, 2)[0] + (1 - 2 * mean) * linear
        variant = self._whitening @ along[:rank]
        product = self._whitening @ (along[rank:] - self._basis_means * linear[0])
        variant_length, product_length = (np.einsum("kv,kv->v", own, own) for own in (variant, product))
        cross = squared[0] - np.einsum("kv,kv->v", variant, product)
        slope = cross / found.unexplained
        left = squared[1] - linear[0] ** 2 / found.moments.samples - product_length - slope * cross
        columns, sds = np.array(self._columns), np.array(self._sds)[:, None]
        scores = products_about(main[0], mean, columns) - slope * found.scores

        # Each weight is off by up to a step, at random, so each product has an SD of at most step * spread.
        whole, least = main[0].moments, _LEAST_PRODUCT_SHARE * found.squares
        spread = np.sqrt(squares_about(mean - whole.baseline, *whole.sums)) / 2 * (1 + np.abs(slope)) ** 2
        lengths = self._magnification * np.sqrt(variant_length + product_length)
        smallest = np.maximum(np.minimum(left, found.unexplained), least)
        outcome_step = np.fmax.reduce(main[0].products.steps[columns, None] / sds)
        error = spread * np.fmax((step * lengths + fine_step) / smallest, outcome_step / np.sqrt(smallest))
        coarse |= (error > ALLOWED_ERROR) & (left + 100 * error * smallest > least) & (found.squares > 0)

        exposed = self._own(powers, mean - 1, 1)[0][0] - linear[0]  # The sum of e over the observed calls.
        counts = np.where(left > least, self._level_count(found.moments, exposed, linear[0]), np.nan)
        variances = np.where((left > least) & ~np.isnan(sds), left * self._exposure.sd**2, np.nan)
        return ProductScores(scores * self._exposure.sd, variances, counts)
