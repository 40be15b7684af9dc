"""How the mean, spread and shape of normal scores depend on the covariates, and how that is removed.

A test is exact for any genotype if the scores are independent of the covariates. The first four Hermite
polynomials of standard normal scores r have mean 0 and variance 1, so their sums against a unit-length
function of the covariates are z statistics: one each for the mean, spread, skew and tails of r.
"""

import math
from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.models.ranks import rank_normalise

_MOMENTS = 4
# Dependence within so many standard errors is left alone, since removing noise costs power. A row is a
# moment, and the columns are for a covariate and for a bend in it. Spread does most harm to rare variants.
_TOLERATED = np.array([[0, 1.5], [0.7, 1], [1.25, 2], [1.5, 2.5]])
_STEP_SHARE = np.array([[1], [0.85], [0.85], [0.85]])  # The moments interact, and whole steps overshoot.
_CLOSE_ENOUGH, _MOST_ROUNDS = 0.35, 12
_STRIP = 256  # Samples at a time, so that their numbers stay in the cache.
_NEW_VARIANCE = 1e-6  # A direction with less than this share of a column's variance is only rounding.


@kernel(fastmath=True)
def _bends(columns: Floats, out: Floats) -> None:
    """Fill (2 k, samples) `out` with an S-shaped and a U-shaped function of each of k centred `columns`.

    They are close to a cubic and a square, but grow no faster than a line, so outliers do not rule them.
    """
    count, samples = columns.shape
    for column in range(count):
        deviation = odd = even = 0.0
        for sample in range(samples):
            deviation += abs(columns[column, sample])
        unit = samples / (2.5 * deviation) if deviation else 0.0  # About 1 over two SDs.
        for sample in range(samples):
            z = columns[column, sample] * unit
            out[column, sample] = bounded = z / math.sqrt(1 + z * z)
            out[count + column, sample] = bounded * z
            odd, even = odd + bounded, even + bounded * z
        for sample in range(samples):
            out[column, sample] -= odd / samples
            out[count + column, sample] -= even / samples


def decorrelating(gram: Floats, variances: Floats | None = None) -> Floats:
    """T such that the columns of F T are as near to orthonormal, and to those of F, as they can be.

    `gram` is F'F. Unlike Gram and Schmidt's, the result does not depend on the order of the columns, and
    collinear ones share their direction. A column is dropped if little is left of its `variances`.
    """
    squares = gram.diagonal()
    real = squares > _NEW_VARIANCE * (squares if variances is None else variances)
    units = np.where(real, 1 / np.sqrt(np.where(real, squares, 1)), 0)
    values, vectors = np.linalg.eigh(gram * np.outer(units, units))
    kept = vectors[:, values > _NEW_VARIANCE]
    return units[:, None] * (kept / np.sqrt(values[values > _NEW_VARIANCE])) @ kept.T


@kernel(fastmath=True)
def _add_sums(scores: Floats, variances: Floats, functions: Floats, work: Floats, sums: Floats) -> None:
    """Add each Hermite polynomial's sum against each function. BLAS is slow on so thin a product."""
    for first in range(0, len(scores), _STRIP):
        count = min(_STRIP, len(scores) - first)
        own_scores, own_variances = scores[first:], variances[first:]
        for sample in range(count):
            r, v = own_scores[sample], own_variances[sample]
            work[1, sample] = (r * r - v) / math.sqrt(2)
            work[2, sample] = r * (r * r - 3 * v) / math.sqrt(6)
            work[3, sample] = (r * r * (r * r - 6 * v) + 3 * v * v) / math.sqrt(24)
        for row in range(len(functions)):
            values, mean, spread, skew, tails = functions[row, first:], 0.0, 0.0, 0.0, 0.0
            for sample in range(count):
                mean += values[sample] * own_scores[sample]
                spread += values[sample] * work[1, sample]
                skew += values[sample] * work[2, sample]
                tails += values[sample] * work[3, sample]
            for moment, total in enumerate((mean, spread, skew, tails)):
                sums[moment, row] += total


@kernel(fastmath=True)
def _correct(scores: Floats, slopes: Floats, functions: Floats, excess: Floats, out: Floats) -> None:
    """Move each score so that its moments lose their excess: (moments, k) `slopes` times `functions`.

    By Stein's lemma, subtracting d times the polynomial of degree j - 1 lowers the mean of the one of degree
    j by d j!. Each move is bounded, and beyond 3 the polynomials go on as lines, so that it keeps the order
    of people with the same covariates.
    """
    for first in range(0, len(scores), _STRIP):
        count = min(_STRIP, len(scores) - first)
        for moment in range(len(excess)):
            total = excess[moment]
            for sample in range(count):
                total[sample] = 0
            for row in range(len(functions)):
                values, slope = functions[row, first:], slopes[moment, row]
                for sample in range(count):
                    total[sample] += slope * values[sample]
        own_scores, moved = scores[first:], out[first:]
        for sample in range(count):
            stretch = min(max(excess[1, sample] / math.sqrt(2), -0.5), 0.5)
            r = (own_scores[sample] - excess[0, sample]) * (2 - stretch) / (2 + stretch)
            skew, near = min(max(excess[2, sample] / math.sqrt(6), -0.15), 0.15), min(max(r, -3.0), 3.0)
            r -= skew * (near * (2 * r - near) - 1)
            tails, near = min(max(excess[3, sample] / math.sqrt(24), -0.04), 0.04), min(max(r, -3.0), 3.0)
            moved[sample] = r - tails * (near * near * (3 * r - 2 * near) - 3 * r)


@dataclass(frozen=True)
class Directions:
    """Uncorrelated functions of the covariates: each one itself, and two bends of each continuous one."""

    functions: Floats  # (directions, samples), centred
    transform: Floats  # (directions, directions): the directions are transform' functions
    lengths: Floats  # (directions,): 1, or less for those that share a direction
    owners: Ints  # (directions,): the covariate that each is a function of
    bent: Bools  # (directions,)
    variances: Floats  # (samples,): what the fit of the mean leaves of a score's variance

    @classmethod
    def of(cls, columns: Floats, continuous: Bools, leverages: Floats) -> "Directions":
        """For centred (covariates, samples) `columns`."""
        count, curved = len(columns), np.flatnonzero(continuous)
        functions = np.empty((count + 2 * len(curved), columns.shape[1]))
        functions[:count] = columns
        _bends(columns[curved], functions[count:])
        gram = functions @ functions.T
        transform = np.zeros(gram.shape)
        transform[:count, :count] = straight = decorrelating(gram[:count, :count])
        along = straight.T @ gram[:count, count:]  # What the lines explain of the bends.
        transform[count:, count:] = decorrelating(
            gram[count:, count:] - along.T @ along, gram.diagonal()[count:]
        )
        transform[:count, count:] = -straight @ along @ transform[count:, count:]
        return cls(
            functions,
            transform,
            np.sqrt(np.maximum(((gram @ transform) * transform).sum(axis=0), 0)),
            np.concatenate([np.arange(count), curved, curved]),
            np.arange(len(gram)) >= count,
            (1 - leverages) / (1 - leverages.mean()),
        )

    def sums(self, scores: Floats) -> Floats:
        """(moments, directions): for independent scores, normal with each direction's length as SD."""
        sums = np.zeros((_MOMENTS, len(self.functions)))
        _add_sums(scores, self.variances, self.functions, np.empty((_MOMENTS, _STRIP)), sums)
        return sums @ self.transform

    def z(self, scores: Floats) -> Floats:
        """(moments, directions): the sums over their standard errors."""
        return self.sums(scores) / np.maximum(self.lengths, 1e-3)

    def independent(self, scores: Floats, offset: float, groups: Ints | None) -> Floats:
        """Correct the scores and rank them again, within `groups`, until little dependence is left."""
        tolerated = np.square(_TOLERATED[:, self.bent.astype(int)] * self.lengths)
        removed, moved = np.zeros(tolerated.shape), np.empty(len(scores))
        for _ in range(_MOST_ROUNDS):
            # The garrote removes nearly all of a sure dependence, and nothing of a doubtful one.
            whole = removed + self.sums(scores)
            wanted = whole * np.maximum(1 - tolerated / np.maximum(whole * whole, 1e-30), 0)
            step = _STEP_SHARE * (wanted - removed)
            if np.abs(step).max(initial=0) < _CLOSE_ENOUGH:
                break
            removed += step
            _correct(scores, step @ self.transform.T, self.functions, np.empty((_MOMENTS, _STRIP)), moved)
            scores = rank_normalise(moved, offset, groups=groups)
        return scores
