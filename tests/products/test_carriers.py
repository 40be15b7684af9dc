"""Lists of carriers give the sums that their dosages do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gwas2stage.genotypes.sparse import Lister
from gwas2stage.products import dosage
from gwas2stage.products.interface import Weights


@pytest.mark.parametrize(("people", "columns", "missing"), [(5, 1, 0.2), (2500, 23, 0), (3001, 50, 0.01)])
def test_listed_carriers_agree_with_the_plain_definition(people, columns, missing):
    rng, shares = np.random.default_rng(people), np.repeat([0, 0.001, 0.1, 0.7, 1], 3)[:, None]
    steps = np.where(rng.random((15, people)) < shares, rng.integers(0, 511, (15, people)), 0)
    steps = np.where(steps == 0, 255 * (np.arange(15) % 3)[:, None], steps).astype(np.float32)
    steps[rng.random(steps.shape) < missing] = np.nan
    lister, values = Lister(15, people, 255), steps.astype(float) / 255
    for variant in rng.permutation(15):
        lister.add(variant, steps[variant])
    block, samples = lister.block(), np.flatnonzero(np.arange(people) % 5 != 1)
    weights, subset = rng.normal(size=(len(samples), columns)), np.arange(0, len(samples), 3)
    panels = dosage.Panels(Weights(people, samples, [(np.arange(len(samples)), weights)], [True], [subset]))
    for reading, rows in zip(panels.read(block), (slice(None), subset), strict=True):
        centred = values[:, samples[rows]] - reading.moments.baseline[:, None]
        absent, centred = np.isnan(centred), np.nan_to_num(centred)
        assert_allclose(
            reading.moments.sums, [(~absent).sum(1), centred.sum(1), (centred**2).sum(1)], 1e-12, 1e-11
        )
        expected = [(centred @ weights[rows]).T, (absent @ weights[rows]).T][: 1 + (missing > 0)]
        assert_allclose(reading.products.sums[:, :columns], expected, 0, 1e-11)
    assert block.lists is not None and (
        people < 100 or (block.lists.ends - block.lists.starts)[:6].max() < 60
    )
    assert_array_equal(block.values, values)
    block.values[:] = 1  # As ploidy changes calls in place.
    assert_array_equal(panels.read(block)[0].moments.mean, 1)
