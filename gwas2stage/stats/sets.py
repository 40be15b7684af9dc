"""The tests of sets of variants, from their scores U = G P r and covariances V = G P G'."""

import math
from collections.abc import Sequence

import numpy as np

from gwas2stage.approaches import SET_TESTS
from gwas2stage.arrays import Floats, Ints
from gwas2stage.scores.carriers import CarrierScores, Members
from gwas2stage.stats.skato import skato_log_p
from gwas2stage.stats.spectrum import Spectra, spectra
from gwas2stage.stats.tails import LN10, neg_log10_p, p_value
from gwas2stage.threads import lazy

_CANCELLED_SHARE = 1e-8
# Cauchy's transform of a p-value near 1 falls without bound, and would cancel any signal. So it is capped.
_LEAST_NEG_LOG10_P = -math.log10(0.999)
_DEEP = 200  # From this -log10 p on, the Cauchy tail is the reciprocal of its point.


def cauchy(neg_log10: Floats, starts: Ints, weights: Floats | float = 1.0) -> Floats:
    """Combine -log10 p along the last axis, from each of `starts` to the next (Liu and Xie 2020).

    The weighted mean of cot(pi p) is taken as a Cauchy variable. NaN is no test. The terms are relative to
    the strongest, so that nothing underflows.
    """
    weights, neg_log10 = weights * ~np.isnan(neg_log10), np.fmax(neg_log10, _LEAST_NEG_LOG10_P)
    top = np.maximum.reduceat(neg_log10, starts[:-1], axis=-1)
    angles = math.pi * p_value(np.minimum(neg_log10, _DEEP))
    terms = weights * angles / np.tan(angles) * 10 ** (neg_log10 - np.repeat(top, np.diff(starts), axis=-1))
    with np.errstate(invalid="ignore"):
        mean = np.add.reduceat(terms, starts[:-1], axis=-1) / np.add.reduceat(weights, starts[:-1], axis=-1)
    shallow = np.minimum(top, _DEEP)
    return top - shallow - np.log10(np.arctan2(math.pi * p_value(shallow), mean) / math.pi)


def cauchy_of_tests(tests: Sequence[Floats]) -> Floats:
    """Combine several tests of the same sets, with equal weights."""
    return cauchy(np.stack(tests, axis=-1), np.array([0, len(tests)]))[..., 0]


def score_tests(scores: Floats, variances: Floats, dispersions: Floats) -> tuple[Floats, Floats, Floats]:
    """Return beta, its standard error and -log10 p, from U, V and each fit's r'Pr / (n - p)."""
    beta, error = scores / variances, np.sqrt(dispersions / variances)
    return beta, error, neg_log10_p((beta / error).ravel()).reshape(beta.shape)


def _collapsed(
    found: CarrierScores, frequencies: Floats, sets: Members, is_ultra_rare: np.ndarray
) -> tuple[CarrierScores, Floats, Members]:
    """Replace the ultra-rare members of each set by one variant, which has their mean weight."""
    owners = np.repeat(np.arange(len(sets.sizes)), sets.sizes)
    counts = np.bincount(owners[is_ultra_rare], minlength=len(sets.sizes))
    if not len(chosen := np.flatnonzero(counts > 1)):
        return found, frequencies, sets
    rare, counts = np.flatnonzero(is_ultra_rare & (counts > 1)[owners]), counts[chosen]
    pools = Members(np.append(0, np.cumsum(counts)), sets.variants[rare], sets.weights[rare])
    means = pools.sums(pools.weights) / counts
    pooled = found.pooled(
        pools._replace(weights=np.nan_to_num(pools.weights / np.repeat(means, counts), nan=1))
    )
    # Where the design explains a pool, its members stay apart.
    usable, stays = ~pooled.is_collinear(), np.ones(len(owners), bool)
    stays[rare] = np.repeat(~usable, counts)
    owners = np.append(owners[stays], chosen[usable])
    variants = np.append(sets.variants[stays], len(frequencies) + np.flatnonzero(usable))
    weights, order = np.append(sets.weights[stays], means[usable]), np.argsort(owners, kind="stable")
    members = Members(np.append(0, np.cumsum(np.bincount(owners))), variants[order], weights[order])
    return found.joined(pooled), np.append(frequencies, np.minimum(pooled.means / 2, 0.5)), members


class SetTests:
    """This tests some sets under the fits of one trait. Each row of `SET_TESTS` is one of its properties.

    A test gives its statistics and then its -log10 p, each as (fits, sets).
    """

    def __init__(
        self, found: CarrierScores, frequencies: Floats, sets: Members, is_ultra_rare: np.ndarray, flat: bool
    ) -> None:
        """A member whose weight is NaN gets the Beta(1, 25) density at its frequency, or 1 if `flat`."""
        self._uncollapsed = found, sets
        self._found, frequencies, sets = _collapsed(found, frequencies, sets, is_ultra_rare)
        self._frequencies = frequencies[sets.variants]
        default = 1.0 if flat else 25 * (1 - self._frequencies) ** 24
        self._sets = sets._replace(weights=np.where(np.isnan(sets.weights), default, sets.weights))
        self._dispersions = np.array([[fit.dispersion] for fit in found.fits])
        scores = self._found.scores[:, sets.variants] * self._sets.weights
        self._sums, self._squares = sets.sums(scores), sets.sums(scores**2)

    def columns(self, tests: Sequence[str]) -> dict[str, Floats]:
        """Run these tests, and name their results as the set table does."""
        return {
            f"{test}_{name}": values
            for test in tests
            for name, values in zip(
                (*SET_TESTS[test], "neg_log_10_p_value"), getattr(self, test), strict=True
            )
        }

    @lazy
    def _spectra(self) -> Spectra:
        return spectra(self._found, self._sets)

    @property
    def _points(self) -> Floats:
        """The sums of squares, on the scale of their mixtures."""
        return self._squares / (self._dispersions * self._spectra.units) - self._spectra.offsets

    @lazy
    def skat(self) -> tuple[Floats, Floats]:
        """Q is the sum of (w U)^2, with P scaled by the residual variance."""
        log_p = self._spectra.mixtures.tails(self._points.ravel()).log_p.reshape(self._squares.shape)
        return self._squares / self._dispersions**2, (0.0 - log_p) / LN10

    @lazy
    def burden(self) -> tuple[Floats, Floats, Floats]:
        """This is the score test of the weighted sum of dosages. It is NaN where the design explains that."""
        mixtures, units, _, traces = self._spectra
        variances = mixtures.corner.reshape(units.shape) * self._sets.sizes
        variances[variances <= _CANCELLED_SHARE * traces] = np.nan
        return score_tests(self._sums, variances * units, self._dispersions)

    @lazy
    def carrier(self) -> tuple[Floats, Floats, Floats]:
        """This is the score test of each person's greatest dosage in the set."""
        found, sets = self._uncollapsed
        pooled = found.pooled(sets._replace(weights=np.ones(len(sets.weights))))
        variances = pooled.variances(np.arange(len(sets.sizes)))[pooled.projections]
        return score_tests(
            pooled.scores, np.where(pooled.is_collinear(), np.nan, variances), self._dispersions
        )

    @lazy
    def skato(self) -> tuple[Floats]:
        """This is SKAT itself where the burden cannot be tested, or explains all the scores."""
        mixtures, units, _, traces = self._spectra
        result, traces = self.skat[-1].copy(), traces.ravel()
        corners = np.where(np.isnan(self.burden[-1]).ravel(), np.nan, mixtures.corner)
        rows = np.flatnonzero(traces - corners - mixtures.beside / corners > _CANCELLED_SHARE * traces)
        if len(rows):
            counts = np.tile(self._sets.sizes, len(units))
            sums = self._sums / np.sqrt(self._dispersions * units)
            log_p = skato_log_p(mixtures.take(rows), counts[rows], self._points.flat[rows], sums.flat[rows])
            result.flat[rows] = (0.0 - log_p) / LN10
        return (result,)

    @lazy
    def acatv(self) -> tuple[Floats]:
        """This combines the variants' own score tests, with weights w^2 MAF (1 - MAF)."""
        found, sets = self._found, self._sets
        distinct, places = np.unique(sets.variants, return_inverse=True)
        variances = found.variances(distinct)[found.projections]
        *_, single = score_tests(found.scores[:, distinct], variances, self._dispersions)
        weights = sets.weights**2 * self._frequencies * (1 - self._frequencies)
        return (cauchy(single[:, places], sets.starts, weights),)

    @lazy
    def acato(self) -> tuple[Floats]:
        """This combines SKAT, the burden test and ACAT-V."""
        return (cauchy_of_tests([self.skat[-1], self.burden[-1], self.acatv[-1]]),)
