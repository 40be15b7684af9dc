"""g'Wg from packed rows and dosages, against W itself."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from scipy import sparse

from gwas2stage.genotypes.source import DosageBlock, PackedBlock
from gwas2stage.models.mixed import mixed_regression
from gwas2stage.samples.cohort import Relatedness
from gwas2stage.scores.quadratic import WeightedSquares
from tests.models.mixed import KINDS, Model, factor


def random_calls(rng, samples, variants=75):
    """From singletons to nearly fixed alleles, with missing calls in every third variant."""
    minor = np.geomspace(0.5 / samples, 0.5, variants)
    calls = rng.binomial(2, minor[:, None], (variants, samples)).astype(float)
    calls[np.arange(variants), rng.integers(samples, size=variants)] = 1
    calls[::2] = 2 - calls[::2]
    calls[::3][rng.random(calls[::3].shape) < 0.02] = np.nan
    return calls


def packed(calls):
    codes = np.choose(np.nan_to_num(calls, nan=3).astype(int), [3, 2, 0, 1])
    codes = np.pad(codes, ((0, 0), (0, -calls.shape[1] % 4))).reshape(len(calls), -1, 4)
    return PackedBlock((codes << np.arange(0, 8, 2)).sum(axis=2).astype(np.uint8), calls.shape[1])


def assert_accurate(precisions, samples, calls, tolerance=3e-7):
    means = np.nanmean(calls[:, samples], axis=1)
    centred = np.nan_to_num(calls[:, samples] - means[:, None]).T
    expected = np.array([(centred * precision.times(centred)).sum(axis=0) for precision in precisions])
    squares = WeightedSquares(samples, precisions)
    for block in (packed(calls), DosageBlock(calls), DosageBlock(calls.astype(np.float32))):
        np.testing.assert_allclose(squares(block, means), expected, rtol=tolerance)
        np.testing.assert_allclose(squares(block, means, exact=True), expected, rtol=1e-11)


@cache
def fitted(kind, count):
    model = Model(kind, count=count)
    regression, outcome = model.regression(), model.outcome()
    outcomes = [outcome, outcome, np.exp(outcome / 2), np.tanh(outcome - 5)]
    return [regression.fit(values, True).mixed.precision for values in outcomes]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [150, 1003])
@pytest.mark.parametrize("fits", [1, 4])
def test_squares_meet_the_definition(kind, count, fits):
    rng = np.random.default_rng(count)
    samples = np.sort(rng.choice(count + 38, count, replace=False))
    assert_accurate(fitted(kind, count)[:fits], samples, random_calls(rng, count + 38))


@pytest.mark.parametrize("size", [1, 2, 5, 8, 32])
@pytest.mark.parametrize("fits", [2, 7])
def test_equal_weights_do_not_pile_up_rounding_errors(size, fits):
    rng, count = np.random.default_rng(size), 9600
    family, study = np.arange(count) // size, np.arange(count) * 8 // count
    effects = [factor("family", family)] * (size > 1)
    regression = mixed_regression(np.empty((count, 0)), [], effects, factor("study", study))
    outcomes = rng.normal(size=(fits, count))[:, family] + rng.normal(size=(fits, count)) * (1 + study / 8)
    precisions = [regression.fit(outcome, True).mixed.precision for outcome in outcomes]
    assert_accurate(precisions, np.arange(count), random_calls(rng, count))


@pytest.mark.parametrize("form", [sparse.csr_array, np.asarray])
def test_twins_with_nearly_equal_traits_keep_their_digits(form):
    rng, pair = np.random.default_rng(0), np.arange(1100) // 2
    twins = Relatedness("twins", form(1.0 * (pair[:, None] == pair)))
    outcome = rng.normal(size=550)[pair] + rng.normal(0, 0.02, 1100)
    precision = mixed_regression(np.empty((1100, 0)), [twins], [], None).fit(outcome, True).mixed.precision
    assert_accurate([precision], np.arange(1100), random_calls(rng, 550)[:, pair], 1e-9)


@pytest.mark.parametrize("kind", ["families", "crossed", "dense"])
def test_threads_share_one_object(kind):
    calls = random_calls(np.random.default_rng(0), 1003, 400)
    block, means = packed(calls), np.nanmean(calls, axis=1)
    squares = WeightedSquares(np.arange(1003), fitted(kind, 1003))
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(
            lambda rows: squares(block.take(rows), means[rows]), np.array_split(np.arange(400), 13)
        )
    np.testing.assert_allclose(np.hstack(list(parts)), squares(block, means), rtol=3e-7)
