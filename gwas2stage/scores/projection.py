"""One null model's share of the products, to U = g'Pr and V = g'Pg, with a bound on their rounding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.models.regression import Fit
from gwas2stage.products.interface import (
    OBSERVED,
    SQUARES,
    TOTAL,
    Moments,
    Reading,
    centred_squares,
    mean_of,
    squares_about,
)

COLLINEAR_SHARE = 1e-8  # Of a variant's variance left by the design. Rounding blurs anything smaller.
_TOLERANCE, _MIXED_TOLERANCE = 0.9e-6, 6e-6
_ERROR_SDS = 5  # The SD is itself an upper bound, so this is about six true SDs.
ALLOWED_ERROR = _TOLERANCE / _ERROR_SDS  # The SD of the rounding in z, and in the standard error over itself.
_ROUGH_TOLERANCE = 0.01  # For a test that is only counted. Its error is random, so the median hardly moves.
_STRIP = 128  # Variants at a time, so that each step is a short vector loop on cached numbers.
_OUTCOME, _FIRST_OF_BASIS, _END_OF_BASIS, _ADJUSTED = range(4)  # Of a fit's places.
_MEAN, _CENTRED, _LEFT, _ERROR = range(4)  # Of what projecting out the covariates gives.
_NO_WHITENING, _NOT_MIXED = np.empty((0, 0)), np.empty((0, 0))


class ProductScores(NamedTuple):
    """These are the sums of the variants' products with an exposure, given the variants themselves."""

    scores: Floats  # U: (fits, variants)
    variances: Floats  # V: (fits, variants), NaN where there is no test.
    level_count: Floats  # With two levels of exposure, the smaller of their minor allele counts. Else NaN.


@dataclass(frozen=True)
class Scores:
    """These are a block's sums under one null model, with missing calls at the mean."""

    moments: Moments
    squares: Floats  # Of the centred dosages. Zero for a constant one.
    unexplained: Floats  # What the covariates leave of `squares`.
    scores: Floats  # U: (fits, variants)
    variances: Floats  # V: (fits, variants)
    interaction: ProductScores | None = None

    def of_fits(self, fits: slice) -> "Scores":
        product = self.interaction and ProductScores(
            self.interaction.scores[fits], self.interaction.variances[fits], self.interaction.level_count
        )
        return Scores(
            self.moments, self.squares, self.unexplained, self.scores[fits], self.variances[fits], product
        )

    def correct(self, variants: Ints, finer: "Scores") -> None:
        """Take more exact sums for some of the variants."""
        own, better = ((s.unexplained, s.scores, s.variances, *(s.interaction or ())) for s in (self, finer))
        for values, exact in zip(own, better, strict=True):
            values[..., variants] = exact


@inline
def _add_centred(
    out: Floats, sign: int, sums: Floats, totals: Floats, column: int, first: int, mean: Floats
) -> None:
    """A column's products with dosages that are centred, and zero where missing."""
    weighted, at_missing, total = sums[0, column, first:], sums[-1, column, first:], totals[column]
    has_missing = len(sums) - 1
    for place in range(len(mean)):
        out[place] += sign * (weighted[place] - (total - has_missing * at_missing[place]) * mean[place])


@inline
def _add_scaled(out: Floats, scale: float, values: Floats) -> None:
    for place in range(len(values)):
        out[place] += scale * values[place]


@inline
def _add_squared(out: Floats, scale: float, values: Floats) -> None:
    for place in range(len(values)):
        out[place] += scale * values[place] * values[place]


@inline
def _clear(values: Floats) -> None:
    for place in range(len(values)):
        values[place] = 0


@kernel()
def _project_out_covariates(
    own: Floats,
    whole: Floats,
    lacked: Floats,
    sums: Floats,
    totals: Floats,
    lacked_sums: Floats,
    lacked_totals: Floats,
    whitening: Floats,
    noise: float,
    lacked_noise: float,
    scratch: Floats,
    out: Floats,
) -> None:
    """`out` gets the mean, the centred squares, what the covariates leave, and its squared relative error."""
    for first in range(0, own.shape[1], _STRIP):
        end = min(first + _STRIP, own.shape[1])
        mean, along, explained = out[_MEAN, first:end], scratch[-1, : end - first], scratch[-2, : end - first]
        for place in range(len(mean)):
            mean[place] = mean_of(own[TOTAL, first + place], own[OBSERVED, first + place])
        _clear(explained)
        for column in range(len(scratch) - 2):
            centred = scratch[column, : end - first]
            _clear(centred)
            _add_centred(centred, 1, sums, totals, column, first, mean)
            if len(whitening):
                _add_centred(centred, -1, lacked_sums, lacked_totals, column, first, mean)
                _clear(along)
                for earlier in range(column + 1):
                    _add_scaled(along, whitening[column, earlier], scratch[earlier, : end - first])
            _add_squared(explained, 1.0, along if len(whitening) else centred)
        for place in range(len(mean)):
            v, about = first + place, mean[place]
            squares = centred_squares(own[OBSERVED, v], own[TOTAL, v], own[SQUARES, v], whole[SQUARES, v])
            rounding = noise * squares_about(about, whole[OBSERVED, v], whole[TOTAL, v], whole[SQUARES, v])
            rounding += lacked_noise * squares_about(
                about, lacked[OBSERVED, v], lacked[TOTAL, v], lacked[SQUARES, v]
            )
            left = squares - explained[place]
            out[_CENTRED, v], out[_LEFT, v] = squares, left
            out[_ERROR, v] = rounding * explained[place] / 4 / max(left, COLLINEAR_SHARE * squares) ** 2


@kernel()
def _score_fits(
    projected: Floats,
    sums: Floats,
    totals: Floats,
    steps: Floats,
    places: Ints,
    dispersions: Floats,
    exact_from: Floats,
    weighted: Floats,
    scratch: Floats,
    all_scores: Floats,
    all_variances: Floats,
    coarse: Bools,
) -> None:
    """Fill in U and V, and set `coarse` where z or the standard error could be too far off.

    A fit's tests whose squared score statistic is below its `exact_from` may be rough.
    """
    rough_allowed = (_ROUGH_TOLERANCE / _ERROR_SDS) ** 2
    shared_allowed = rough_allowed if exact_from[0] else ALLOWED_ERROR**2
    for first in range(0, len(coarse), _STRIP):
        end, mixed_fits = min(first + _STRIP, len(coarse)), 0
        mean, squares, flags = projected[_MEAN, first:end], projected[_CENTRED, first:end], coarse[first:end]
        left, shared_error = projected[_LEFT, first:end], projected[_ERROR, first:end]
        along, error = scratch[0, : end - first], scratch[1, : end - first]
        for place in range(len(mean)):
            flags[place] |= (squares[place] > 0) & (shared_error[place] > shared_allowed)
        for fit in range(len(places)):
            scores, variances = all_scores[fit, first:end], all_variances[fit, first:end]
            _clear(scores)
            _clear(variances)
            _clear(error)
            _add_centred(scores, 1, sums, totals, places[fit, _OUTCOME], first, mean)
            mixed = places[fit, _END_OF_BASIS] > 0
            if mixed:
                _add_scaled(variances, 1.0, weighted[mixed_fits, first:end])
                mixed_fits += 1
                for column in range(places[fit, _FIRST_OF_BASIS], places[fit, _END_OF_BASIS]):
                    _clear(along)
                    _add_centred(along, 1, sums, totals, column, first, mean)
                    _add_squared(variances, -1.0, along)
                    _add_squared(error, steps[column] ** 2 / 4, along)
                for place in range(len(mean)):
                    error[place] *= squares[place] / variances[place] ** 2
            else:
                _add_scaled(variances, 1.0, left if places[fit, _ADJUSTED] else squares)
                _add_scaled(error, 1.0, shared_error)
            noise = steps[places[fit, _OUTCOME]] ** 2 / 4 / dispersions[fit]
            least = exact_from[fit] * dispersions[fit]
            allowed = ((_MIXED_TOLERANCE if mixed else _TOLERANCE) / _ERROR_SDS) ** 2
            for place in range(len(mean)):
                testable = (squares[place] > 0) & (left[place] > COLLINEAR_SHARE * squares[place])
                variance = abs(variances[place])
                exact = scores[place] ** 2 >= least * variance
                room = (allowed if exact else rough_allowed) - error[place]
                too_coarse = noise * squares[place] > room * variance
                flags[place] |= testable & (too_coarse | exact & (shared_error[place] > ALLOWED_ERROR**2))


class Projection:
    """It knows where the fits on one set of samples have their columns among the products."""

    def __init__(self, covariates: int, subset: int | None, whitening: Floats) -> None:
        """`subset` has the samples that the model lacks. `whitening`, which is lower triangular, makes the
        covariates orthonormal on the others."""
        self._covariates, self._subset = covariates, subset
        self._whitening = _NO_WHITENING if subset is None else np.ascontiguousarray(whitening)
        self._magnification = np.linalg.norm(self._whitening, 2) ** 2 if self._whitening.size else 1.0
        self._places, self._dispersions, self._dfs = np.empty((0, 4), np.int64), np.empty(0), np.empty(0)

    def add_fit(self, fit: Fit, outcome: int, basis: range) -> None:
        """The column of P r, and those of a mixed model's basis."""
        self._places = np.vstack([self._places, [outcome, basis.start, basis.stop, fit.rank > 1]])
        self._dispersions = np.append(self._dispersions, fit.dispersion)
        self._dfs = np.append(self._dfs, fit.residual_df)

    def __len__(self) -> int:
        return len(self._places)

    @property
    def mixed(self) -> Bools:
        return self._places[:, _END_OF_BASIS] > 0

    def moments(self, readings: Sequence[Reading]) -> Moments:
        whole = readings[0].moments
        return whole if self._subset is None else whole - readings[self._subset + 1].moments

    def _noise(self, reading: Reading) -> float:
        return float(
            self._magnification * max(reading.products.steps[: self._covariates].tolist(), default=0) ** 2
        )

    def scores(
        self,
        readings: Sequence[Reading],
        own: Moments,
        weighted: Floats | None,
        coarse: Bools,
        exact_z: float,
    ) -> Scores:
        """`weighted` is g'Wg for the mixed fits. `coarse` is set where the weights need more digits."""
        whole, lacked = readings[0], readings[0 if self._subset is None else self._subset + 1]
        sums, totals = whole.products.sums, whole.products.totals
        scratch = np.empty((self._covariates + 2, _STRIP))
        projected, (u, v) = np.empty((4, len(coarse))), np.empty((2, len(self._places), len(coarse)))
        moments = own.sums, whole.moments.sums, lacked.moments.sums
        products = sums, totals, lacked.products.sums, lacked.products.totals
        noise = self._noise(whole), 0.0 if lacked is whole else self._noise(lacked)
        _project_out_covariates(*moments, *products, self._whitening, *noise, scratch, projected)
        weighted = _NOT_MIXED if weighted is None else np.ascontiguousarray(weighted)
        # A Wald statistic of t goes with a squared score statistic of at least t^2 df / (df + t^2).
        exact_from = exact_z**2 * self._dfs / (self._dfs + exact_z**2)
        fits = self._places, self._dispersions, exact_from, weighted
        _score_fits(projected, sums, totals, whole.products.steps, *fits, scratch, u, v, coarse)
        return Scores(own, projected[_CENTRED], projected[_LEFT], scores=u, variances=v)
