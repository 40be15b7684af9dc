"""SKAT-O and the Cauchy combination against simulation and arbitrary precision."""

import mpmath
import numpy as np
import pytest
from scipy import optimize, stats

from gwas2stage.stats.mixture import Mixtures, tridiagonals
from gwas2stage.stats.sets import cauchy
from gwas2stage.stats.skato import RHOS, skato_log_p


def mixtures_of(covariance, copies):
    size = len(covariance)
    bands, units, sizes = tridiagonals(covariance[None], np.arange(size), np.ones(size), np.array([0, size]))
    return Mixtures.of(bands[0].copy(), np.zeros(copies, int), sizes.repeat(copies)), units[0, 0]


def skato(covariance, scores):
    mixtures, unit = mixtures_of(covariance, len(scores))
    return skato_log_p(
        mixtures, mixtures.size, (scores**2).sum(axis=1) / unit, scores.sum(axis=1) / unit**0.5
    )


def statistics(scores):
    rhos = np.append(RHOS, 1)
    return (1 - rhos) * (scores**2).sum(axis=1)[:, None] + rhos * scores.sum(axis=1)[:, None] ** 2


@pytest.mark.parametrize(("size", "shared", "spread"), [(2, 0, 0.3), (5, 3, 0.5), (20, 0.2, 1)])
def test_skato_is_the_simulated_chance_of_its_least_p_value(size, shared, spread):
    rng, draws = np.random.default_rng(size), 400_000
    root = np.hstack([np.eye(size), shared * rng.normal(0.5, 1, (size, 1))]) * rng.lognormal(
        0, spread, (size, 1)
    )
    covariance, scores = root @ root.T, rng.normal(size=(draws, size + 1)) @ root.T
    # Each statistic's p-value is its rank among the draws, so the simulation shares nothing with the code.
    least = (np.argsort(np.argsort(-statistics(scores), axis=0), axis=0) + 1).min(axis=1)
    levels = np.array([0.002, 0.01, 0.05, 0.3, 0.7, 0.97])
    found = np.exp(skato(covariance, scores[np.argsort(least)[(levels * draws).astype(int)]]))
    assert (np.abs(found - levels) < 4 * np.sqrt(levels * (1 - levels) / draws)).all()


@pytest.mark.parametrize("scores", [(2.0, -1.0), (22.5, 3.0), (20.0, 12.0), (5.0, -22.0)])
def test_skato_of_two_variants_is_exact_at_1e_100(scores):
    """In polar coordinates, the chance of passing a radius r is exp(-r^2 / 2), which leaves the angle."""
    covariance, angles = np.array([[1, 0.2], [0.2, 0.5]]), (np.arange(20_000) + 0.5) * np.pi / 20_000
    on_circle = statistics(
        np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.cholesky(covariance).T
    )

    def log_mean(squared_radii):
        nearest = squared_radii.min()
        return np.log(np.exp((nearest - squared_radii) / 2).mean()) - nearest / 2

    least = min(map(log_mean, (statistics(np.array([scores])) / on_circle).T))
    quantiles = [
        optimize.brentq(lambda q, own=own: log_mean(q / own) - least, 1e-9, 1e4) for own in on_circle.T
    ]
    exact = log_mean((quantiles / on_circle).min(axis=1))
    assert exact < -100 * np.log(10) or scores[0] == 2
    assert skato(covariance, np.array([scores]))[0] == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize(("size", "shift"), [(11, 0.0), (11, 6.3), (40, 3.0)])
def test_skato_of_independent_variants_against_mpmath(size, shift):
    """The sum of squares is z^2 plus an independent chi-squared variable, with z the scaled sum."""
    scores = np.linspace(-4, 4, size) + shift
    z, rest = scores.sum() / size**0.5, ((scores - shift) ** 2).sum()
    slopes = 1 + size * RHOS / (1 - RHOS)
    places, weights = np.polynomial.legendre.leggauss(400)

    def tail(q, slope):
        end = (q / slope) ** 0.5
        x = (places + 1) / 2 * end
        return end * weights @ (
            stats.norm.pdf(x) * stats.chi2.sf(q - slope * x**2, size - 1)
        ) + 2 * stats.norm.sf(end)

    least = min(2 * stats.norm.sf(abs(z)), *(tail(rest + slope * z**2, slope) for slope in slopes))
    quantiles = [
        optimize.brentq(lambda q, slope=slope: np.log(tail(q, slope) / least), 1, 1200 * slope)
        for slope in slopes
    ]

    def integrand(x):
        limit = max(min(q - slope * x**2 for q, slope in zip(quantiles, slopes, strict=True)), 0)
        return 2 * mpmath.npdf(x) * mpmath.gammainc((size - 1) / 2, limit / 2, regularized=True) / least

    end, kinks = stats.norm.isf(least / 2), np.sqrt(np.abs(np.diff(quantiles) / np.diff(slopes)))
    edges = np.union1d(np.linspace(0, end, int(end / 2)), kinks[kinks < end])
    with mpmath.workdps(15):
        share = mpmath.quad(integrand, edges, method="gauss-legendre", maxdegree=3)
    assert least < 1e-95 or not shift
    assert skato(np.eye(size), scores[None])[0] == pytest.approx(np.log(least * (1 + float(share))), abs=1e-3)


@pytest.mark.parametrize(
    "neg_log10", [[0.3], [0.2, 1, 2.5], [100, 0, 3], [100, 99.5], [250, 199], [5000, 0.01]]
)
def test_cauchy_combination_at_any_depth(neg_log10):
    weights = np.arange(1.0, len(neg_log10) + 1)
    with mpmath.workdps(50):
        points = [mpmath.cot(mpmath.pi * min(mpmath.mpf(10) ** -value, 0.999)) for value in neg_log10]
        exact = -mpmath.log10(mpmath.atan2(1, mpmath.fdot(points, weights) / weights.sum()) / mpmath.pi)
    found = cauchy(
        np.append(neg_log10, [np.nan] * 2), np.cumsum([0, len(weights) + 1, 1]), np.append(weights, [1, 1])
    )
    assert found[0] == pytest.approx(float(exact), abs=1e-9) and np.isnan(found[1])


def test_a_p_value_of_one_cannot_cancel_a_signal():
    assert cauchy(np.array([6.0, 0.0]), np.array([0, 2]))[0] == pytest.approx(6 - np.log10(2), abs=1e-3)
