"""Tail probabilities and lambda_gc against arbitrary-precision and exact definitions."""

import mpmath
import numpy as np
import pytest
from scipy import linalg, stats

from gwas2stage.stats.inflation import BINS, bins_of, lambda_gc
from gwas2stage.stats.mixture import Mixtures, tridiagonals
from gwas2stage.stats.tails import neg_log10_p
from tests.stats.exact import exact_tail

mpmath.mp.dps = 25


def neg_log10_tail(weights, points):
    """For a matrix with these eigenvalues: a full one, unless that would be slow."""
    size, unit, bands = len(weights), 1, np.array([weights, np.zeros(len(weights))])
    if size < 600:
        rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
        matrix = rotation * weights @ rotation.T
        [bands], [[unit]], _ = tridiagonals(matrix[None], np.arange(size), np.ones(size), np.array([0, size]))
    mixtures = Mixtures.of(bands.copy(), np.zeros(len(points), int), np.full(len(points), size))
    return mixtures.tails(points / unit).log_p / -np.log(10)


@pytest.mark.parametrize("seed", range(12))
def test_tridiagonal_parts_keep_their_eigenvalues_and_sums(seed):
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(2, 70, rng.choice([1, 9, 200]))) * np.exp(rng.normal(0, 3, (70, 1)))
    factors[:, :, 1:] *= rng.random(factors[:, :, 1:].shape) < rng.choice([0.01, 1])
    matrices = factors @ factors.transpose(0, 2, 1) if seed else np.tile(np.eye(70), (2, 1, 1))
    matrices *= rng.choice([1e-190, 1, 1e190])
    parts = [rng.permutation(70)[:size] for size in (70, 1, 2, 3, 4, 5, 8, 33)]
    starts = np.cumsum([0, *map(len, parts)])
    weights = rng.uniform(0.5, 2, 70)
    members = np.concatenate(parts)
    bands, units, _ = tridiagonals(matrices, members, weights[members], starts)
    for index, part in np.ndindex(units.shape):
        matrix = (matrices[index] * np.outer(weights, weights))[np.ix_(parts[part], parts[part])] / units[
            index, part
        ]
        diagonal, beside = bands[index, :, starts[part] : starts[part + 1]]
        assert beside[0] == 0 and diagonal[-1] * len(matrix) == pytest.approx(matrix.sum())
        found = linalg.eigvalsh_tridiagonal(diagonal, np.sqrt(beside[1:]))
        np.testing.assert_allclose(found, np.linalg.eigvalsh(matrix), rtol=0, atol=1e-13)


@pytest.mark.parametrize("df", [None, 2, 7, 354, 2000, 100_000, 5_000_000])
def test_normal_and_t_tails(df):
    points = np.array([1e-3, 0.3, 1.96, 5.4321, 7.999, 8.001, 20, 36, 38.5, 45, 200, 1e4])
    np.testing.assert_allclose(neg_log10_p(-points, df), [exact_tail(t, df) for t in points], rtol=1e-9)


def test_zero_and_missing_statistics():
    np.testing.assert_array_equal(neg_log10_p(np.array([0.0, np.nan]), 50), [0, np.nan])


@pytest.mark.parametrize("count", [1, 2, 3, 10, 400, 5000])
def test_equal_weights_give_a_chi_squared(count):
    points = stats.chi2.isf([1 - 1e-9, 0.99, 0.6, 0.4, 0.05, 1e-8, 1e-100, 1e-300], count)
    points = np.append(points, [1e-12, 1e5, 1e8])
    with mpmath.workdps(60):
        exact = [float(-mpmath.log10(mpmath.gammainc(count / 2, q / 2, regularized=True))) for q in points]
    weights = np.append(np.full(count, 7.0), [0, -1e-15, 1e-15])
    np.testing.assert_allclose(neg_log10_tail(weights, 7 * points), exact, rtol=1e-13, atol=1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_paired_weights_give_a_sum_of_exponentials(seed):
    rng = np.random.default_rng(seed)
    count = rng.choice([2, 5, 30, 100])
    weights = np.append(
        1, rng.choice([0.99, 1e-2, 1e-4]) * np.exp(-rng.uniform(0, rng.choice([0.1, 3, 15]), count))
    )
    points = 2 * weights.sum() * np.array([1e-3, 0.3, 0.7, 0.95, 1, 1.05, 1.3, 2, 5, 30, 600])
    with mpmath.workdps(400):
        means = [2 * mpmath.mpf(weight) for weight in weights]
        shares = [mpmath.fprod(a / (a - b) for b in means if b != a) for a in means]
        tails = [mpmath.fdot(shares, [mpmath.exp(-mpmath.mpf(q) / mean) for mean in means]) for q in points]
        exact = [float(-mpmath.log10(tail)) for tail in tails]
    np.testing.assert_allclose(neg_log10_tail(np.repeat(weights, 2), points), exact, rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    "weights", [[1.0], [1, 1e-9], [1] + [0] * 300, [1] + [1e-3] * 3000, [1] + [0.03] * 500, [1] * 40]
)
def test_mixture_tail_is_a_falling_probability(weights):
    points = np.append(0, np.sum(weights) * np.geomspace(1e-9, 1e4, 1500))
    strengths = neg_log10_tail(np.array(weights, float), points)
    assert np.isfinite(strengths).all() and strengths[0] >= 0 and (np.diff(strengths) >= 0).all()


@pytest.mark.parametrize(
    ("count", "inflation"), [(1, 1), (2, 1), (7, 0.1), (500, 1), (20_001, 8), (20_000, 1.02)]
)
def test_lambda_gc_is_that_of_the_exact_median(count, inflation):
    p = stats.chi2.sf(inflation * np.random.default_rng(count).chisquare(1, count), 1)
    found = lambda_gc(np.bincount(bins_of(-np.log10(p)), minlength=BINS))
    assert found == pytest.approx(stats.chi2.isf(np.median(p), 1) / stats.chi2.isf(0.5, 1), abs=1e-3)
