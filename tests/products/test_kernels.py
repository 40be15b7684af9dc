"""The packed kernel on each of its paths, against float64."""

import os
import subprocess

import numpy as np
import pandas as pd
import pytest

from gwas2stage.compiled import vectors
from gwas2stage.genotypes.packed import layout
from gwas2stage.genotypes.source import PackedBlock
from gwas2stage.products.interface import Weights
from gwas2stage.products.packed import amx, lookup, plain
from gwas2stage.products.packed import panels as packed
from tests import naive
from tests.commands.support import modules_after
from tests.support import COMMAND, make_study, read_results


def random_block(rng, variants, samples):
    """Dosages, and their packed rows with random bits past the last sample."""
    frequencies = rng.choice([0, 0.002, 0.05, 0.5, 0.997, 1], (variants, 1))
    calls = rng.binomial(2, frequencies, (variants, -(-samples // 4) * 4))
    calls[rng.random(calls.shape) < rng.choice([0, 0, 0.02, 0.9], (variants, 1))] = 3
    calls[:, samples:] = rng.integers(0, 4, calls[:, samples:].shape)
    codes = np.array([3, 2, 0, 1], np.uint8)[calls].reshape(variants, -1, 4)
    rows = np.bitwise_or.reduce(codes << np.arange(0, 8, 2, dtype=np.uint8), axis=2)
    return np.where(calls == 3, np.nan, calls)[:, :samples], PackedBlock(rows, samples)


@pytest.mark.parametrize("seed", range(24))
def test_products_are_within_their_error_bound_at_every_level(seed):
    rng = np.random.default_rng(seed)
    samples = int(rng.choice([5, 16, 63, 511, 513, 2049, 9001]))
    dosages, block = random_block(rng, rng.integers(1, 70), samples)
    used = np.flatnonzero((rng.random(samples) < rng.choice([0.3, 0.8, 1])) | (np.arange(samples) < 2))
    rows, weights = np.arange(len(used)), rng.standard_t(2, (len(used), rng.choice([1, 4, 11, 43])))
    subsets = [rows[::7], rows[1::2]][: rng.integers(3)]
    readings = packed.Panels(Weights(samples, used, [(rows, weights)], [False], subsets)).read(block)
    for reading, chosen in zip(readings, [rows, *subsets], strict=True):
        values, moments = dosages[:, used[chosen]], reading.moments
        np.testing.assert_array_equal(moments.missing, np.isnan(values).sum(axis=1))
        np.testing.assert_array_equal(moments.sums[1:], [np.nansum(values**k, axis=1) for k in (1, 2)])
        centred, levels = np.nan_to_num(values - moments.mean[:, None]), 0
        while reading:
            products = reading.products
            observed = products.totals[:, None] - products.sums[1:].sum(axis=0)
            error = abs(products.sums[0] - observed * moments.mean - weights[chosen].T @ centred.T)
            bound = 5 * np.outer(products.steps, np.linalg.norm(centred, axis=1)) / 2
            assert (error <= bound + 1e-14 * abs(weights).sum(axis=0)[:, None]).all()
            finest, reading, levels = products.steps, reading.refined(np.arange(len(block))), levels + 1
        assert levels >= 3 and (finest < 1e-13 * abs(weights).max(axis=0)).all()


@pytest.mark.parametrize("unit", [lookup, amx, plain])
@pytest.mark.parametrize(
    ("samples", "variants", "terms"), [(16, 1, 1), (272, 33, 8), (1296, 700, 21), (4112, 64, 133)]
)
def test_dense_products_are_exact(unit, samples, variants, terms):
    if unit is amx and not amx.is_usable():
        pytest.skip("this CPU has no AMX")
    rng = np.random.default_rng(samples)
    dosages, block = random_block(rng, variants, samples)
    weights = layout.aligned_zeros((samples, layout.padded(terms, layout.GROUP_TERMS)), np.int16)
    weights[:, :terms] = rng.integers(-2047, 2048, (samples, terms))
    weights[:, 0] = np.resize([32639, *[0] * 15, -32639, *[0] * 15, *[2047] * 16, *[-128] * 16], samples)
    chosen = layout.filled(rng.permutation(variants), layout.TILE_VARIANTS)
    rows, out = layout.Rows.of(block.rows), np.zeros((variants, weights.shape[1]), np.int32)
    unit.Product(weights)(rows.addresses[chosen], chosen, terms, out)
    np.testing.assert_array_equal(out, np.nan_to_num(dosages - 1) @ weights)


def test_a_sampling_that_misleads_changes_no_sum():
    samples, rng = 20_000, np.random.default_rng(0)
    sampled, everyone = np.arange(samples) % 8192 < 512, np.arange(samples)
    noise = rng.integers(0, 256, (4, samples // 4), np.uint8)
    plain = np.array([[0b11111111], [0]] * 2, np.uint8)
    block = PackedBlock(
        np.where(np.equal.outer([True, True, False, False], sampled[::4]), plain, noise), samples
    )
    weights, dosages = rng.normal(size=(samples, 60)), block.unpacked().values
    reading = packed.Panels(Weights(samples, everyone, [(everyone, weights)], [True], [])).read(block)[0]
    np.testing.assert_array_equal(reading.moments.allele_sum, np.nansum(dosages, axis=1))
    expected = [(np.nan_to_num(dosages) @ weights).T, (np.isnan(dosages) @ weights).T]
    np.testing.assert_allclose(reading.products.sums, expected, atol=1e-3)


def test_sums_past_32_bits_do_not_overflow():
    samples = 2_200_000
    rows = np.tile(np.array([[0b00000000], [0b00100010], [0b11111110], [0b01010101]], np.uint8), samples // 4)
    everyone = np.arange(samples)
    panels = packed.Panels(Weights(samples, everyone, [(everyone, np.ones((samples, 1)))], [True], []))
    products = panels.read(PackedBlock(rows, samples))[0].products
    np.testing.assert_allclose(products.sums[0, 0] / samples, [2, 1.5, 0.25, 0], atol=1e-8)
    np.testing.assert_allclose(products.sums[1, 0] / samples, [0, 0, 0, 1], atol=1e-8)


def test_blanking_makes_only_the_impossible_calls_missing():
    dosages, block = random_block(np.random.default_rng(0), 40, 1101)
    haploid, absent = np.arange(0, 1101, 2), np.arange(1, 1101, 6)
    packed.blanker(haploid, absent, 1101)(block)
    dosages[:, haploid] = np.where(dosages[:, haploid] == 1, np.nan, dosages[:, haploid])
    dosages[:, absent] = np.nan
    np.testing.assert_array_equal(block.unpacked().values, dosages)


@pytest.fixture(scope="module")
def hard_study(tmp_path_factory):
    """Large enough for one term a covariate, with heavy tails and nearly collinear variants."""
    samples, rng = 24_001, np.random.default_rng(5)
    study = make_study(tmp_path_factory.mktemp("hard"), samples, 96, missing=0.002, frequencies=(0.001, 0.6))
    study.genotypes[:, 40:70] = rng.binomial(2, np.geomspace(2e-4, 0.999, 30), (samples, 30))
    study.covar["wild"] = rng.standard_cauchy(samples)
    for index, noise in enumerate([1, 0.1, 1e-2, 1e-3, 2e-4], start=1):
        study.genotypes[:, index] = rng.binomial(2, 0.3, samples)
        study.covar[f"proxy{index}"] = study.genotypes[:, index] + noise * rng.normal(size=samples)
    study.pheno["heavy"] = rng.standard_cauchy(samples) ** 2 + study.covar.pc
    study.pheno.loc[rng.random(samples) < 0.1, "skewed"] = np.nan
    study.pheno.loc[rng.random(samples) < 0.6, "normal"] = np.nan
    return study.write()


@pytest.mark.parametrize("kernel", ["packed", "dosage"])
@pytest.mark.parametrize("traits", ["normal", "normal,skewed,heavy"])
def test_accuracy_holds_where_it_is_hardest(hard_study, kernel, traits):
    options = ["--kernel", kernel, "--pheno-name", traits, "--minus-nine", "value"]
    table = hard_study.scan(*options).query("approach != 'RN-Aligned-Adj'")
    assert table.covariate_r2.max() > 1 - 2e-7 and (table.status == "ok").all()
    for (trait, approach), found in table.groupby(["trait", "approach"]):
        naive.assert_accurate(found, naive.scan(hard_study, trait, approach))


@pytest.mark.parametrize(
    ("name", "without"), [("generic", "all"), ("haswell", "avx512"), ("skylake-avx512", "amx")]
)
def test_a_lesser_cpu_gives_the_same_results(hard_study, tmp_path, name, without):
    if without != "all" and f"+{without}" not in vectors.cpu()[1]:
        pytest.skip(f"this CPU has no {without.upper()} to do without")
    options = ["--kernel", "packed", "--minus-nine", "value"]
    lesser = os.environ | {
        "NUMBA_CPU_NAME": name,
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
    }
    words = [*COMMAND, "scan", *hard_study.inputs, *options, "--out", tmp_path / "out"]
    subprocess.run(list(map(str, words)), env=lesser, check=True, capture_output=True)
    pd.testing.assert_frame_equal(read_results(tmp_path / "out"), hard_study.scan(*options), check_exact=True)


@pytest.mark.parametrize(
    "words", [["scan", "--variance-group", "clinic"], ["sets", "--window", "900", "--max-maf", "0.5"]]
)
def test_a_second_run_loads_the_kernels_without_numba(study, words):
    words = [*words, *study.inputs, "--kernel", "packed", "--overwrite", "--out", study.directory / "out"]
    modules_after(*words)
    loaded = modules_after(*words)
    assert "llvmlite" in loaded and not {"numba", "pandas"} & loaded
