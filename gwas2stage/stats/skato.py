"""SKAT-O (Lee et al. 2012): the chance of so small a least p-value among mixtures of SKAT and the burden.

For m weighted scores with sum of squares Q and sum B, the statistics are Q + B^2 rho / (1 - rho), and B^2.
If t is their least p-value and q(rho) the quantile of each at t, then with z = B / sd(B),

    p = t + 2 x the integral of phi(z) P(Q > least of q(rho) - B^2 rho / (1 - rho) | z), up to z's quantile.

Given z, Q is a noncentral mixture of chi-squared variables, so neither it nor a quantile needs matched
moments. The covariance's last coordinate is B / sqrt(m), so each rho changes its last row alone.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from gwas2stage.arrays import Floats, Ints
from gwas2stage.stats.mixture import COARSE, Mixtures, Tails

RHOS = np.array([0, 0.01, 0.04, 0.09, 0.16, 0.25, 0.5])  # And 1, which is the burden test.
_ODDS = RHOS / (1 - RHOS)
_LOG_2 = math.log(2)
_NEAR_ONE = math.log(0.9999)  # The answer lies between the least p-value and 1.
# Lobatto's rule of four points on (-1, 1), within Kronrod's extension of it (Gander and Gautschi 2000).
_POINTS = np.array([-1, -((2 / 3) ** 0.5), -(0.2**0.5), 0, 0.2**0.5, (2 / 3) ** 0.5, 1])
_KRONROD, _LOBATTO = np.array([77, 432, 625, 672, 625, 432, 77]) / 1470, np.array([1, 0, 5, 0, 5, 0, 1]) / 6
_RULES_AGREE = 3e-4  # As a share of the least p-value. The better rule is much closer than that.
_MOST_HALVINGS, _MOST_STEPS = 20, 60
_PIECE_FALL, _MOST_PIECES = 12, 64  # How far log phi(z) may fall within a piece, lest a peak be missed.
_LOG_NEGLIGIBLE = -14


def _log_odds(log_p: Floats) -> Floats:
    return log_p - np.log(-np.expm1(log_p))


def _quantiles(mixtures: Mixtures, points: Floats, tails: Tails, log_p: Floats) -> Floats:
    """Find where each tail is exp(`log_p`), from smaller `points` and their `tails`.

    This is Newton's method inside a bracket. The log odds are nearly straight in the point's square root.
    """
    roots, rows = np.sqrt(np.maximum(points, 1e-12)), np.arange(len(points))
    low, high = roots.copy(), np.full(len(roots), np.inf)
    for _ in range(_MOST_STEPS):
        root = roots[rows]
        with np.errstate(all="ignore"):  # A tail of 1 gives no step, and the bracket then takes over.
            excess = _log_odds(tails.log_p) - _log_odds(log_p[rows])
            slope = 2 * root * np.exp(tails.log_density - tails.log_p) / -np.expm1(tails.log_p)
            stepped = root + excess / slope
        low[rows], high[rows] = np.where(excess > 0, root, low[rows]), np.where(excess > 0, high[rows], root)
        close, ceiling = np.abs(excess) < 0.005, np.minimum(high[rows], 4 * root)
        inside = close | ((stepped > low[rows]) & (stepped < ceiling))
        roots[rows] = np.where(inside, stepped, (low[rows] + ceiling) / 2)
        if not len(rows := rows[~close]):
            break
        tails = mixtures.take(rows).tails(roots[rows] ** 2, COARSE)
    return roots**2


def _integrals(integrand: Callable[[Ints, Floats], Floats], edges: Floats) -> Floats:
    """Integrate over z for each row of `edges`, which are where its integrand has kinks."""
    widths = np.diff(edges).ravel()
    rows = np.repeat(np.arange(len(edges)), edges.shape[1] - 1)
    counts = np.minimum(np.ceil(widths * edges[rows, -1] / _PIECE_FALL), _MOST_PIECES).astype(int)
    stretches = np.repeat(np.arange(len(widths)), counts)
    places = np.arange(len(stretches)) - (np.cumsum(counts) - counts)[stretches]
    rows, radii = rows[stretches], widths[stretches] / counts[stretches] / 2
    centres, totals = edges[:, :-1].ravel()[stretches] + (2 * places + 1) * radii, np.zeros(len(edges))
    for halvings in range(_MOST_HALVINGS + 1):
        z = centres[:, None] + radii[:, None] * _POINTS
        values = integrand(np.repeat(rows, len(_POINTS)), z.ravel()).reshape(z.shape) * radii[:, None]
        rough = (np.abs(values @ (_KRONROD - _LOBATTO)) > _RULES_AGREE) & (halvings < _MOST_HALVINGS)
        totals += np.bincount(rows[~rough], values[~rough] @ _KRONROD, len(edges))
        if not rough.any():
            break
        rows, radii = np.repeat(rows[rough], 2), np.repeat(radii[rough] / 2, 2)
        centres = np.repeat(centres[rough], 2) + radii * np.tile([-1, 1], rough.sum())
    return totals


def skato_log_p(mixtures: Mixtures, counts: Ints, squares: Floats, sums: Floats) -> Floats:
    """Return log p for sets of `counts` scores, whose squares follow the `mixtures`. All are (sets,).

    Each covariance must have a rank of two or more, and the sum of the scores must vary.
    """
    each, odds = np.repeat(np.arange(len(counts)), len(_ODDS)), np.tile(_ODDS, len(counts))
    mixed, stretch = mixtures.take(each), 1 + counts[each] * odds
    mixed = replace(mixed, corner=mixed.corner * stretch, beside=mixed.beside * stretch)
    points, sum_variances = squares[each] + odds * sums[each] ** 2, counts * mixtures.corner
    tails = mixed.tails(points, COARSE)
    burden = log_ndtr(-np.abs(sums) / np.sqrt(sum_variances)) + _LOG_2
    least = np.minimum(tails.log_p.reshape(-1, len(_ODDS)).min(axis=1), burden)
    level = np.minimum(least, _NEAR_ONE)
    quantiles = _quantiles(mixed, points, tails, level[each]).reshape(-1, len(_ODDS))
    slopes, ends = np.outer(sum_variances, _ODDS), -ndtri_exp(level - _LOG_2)[:, None]

    # Given z, the other coordinates have the Schur complement as covariance, and the last of them a mean.
    pulls = mixtures.beside / mixtures.corner
    others = Mixtures.of(mixtures.bands, mixtures.first, mixtures.size - 1)
    others = replace(others, corner=others.corner - pulls)

    def integrand(rows: Ints, z: Floats) -> Floats:
        """This is relative to the least p-value."""
        limits = (quantiles[rows] - slopes[rows] * z[:, None] ** 2).min(axis=1) - mixtures.corner[rows] * z**2
        log_weights = math.log(2 / math.pi) / 2 - z**2 / 2 - level[rows]
        given_z = others.take(rows).tails(limits, COARSE, pulls[rows] * z**2, _LOG_NEGLIGIBLE - log_weights)
        return np.exp(log_weights + given_z.log_p)

    kinks = np.sqrt(np.clip(np.diff(quantiles) / np.diff(slopes), 0, ends**2))
    edges = np.sort(np.hstack([0 * ends, kinks, ends]))
    log_p = level + np.log1p(np.minimum(_integrals(integrand, edges), len(_ODDS)))  # Bonferroni's bound.
    return np.clip(log_p, least, 0)
