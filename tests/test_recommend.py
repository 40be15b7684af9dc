"""Which approach a default run recommends, and why."""

import numpy as np
import pytest

from gwas2stage.models.recommend import recommend
from gwas2stage.models.regression import LeastSquares
from gwas2stage.models.stages import People, TwoStages
from gwas2stage.samples.cohort import Factor
from tests import reference
from tests.support import FIVE, make_study, read_record, read_results, read_summary, succeed

SIXTH = "RN-Aligned-Adj"


def advice(trait, *groups):
    factors = [Factor(f"f{i}", tuple(map(str, np.unique(codes))), codes) for i, codes in enumerate(groups)]
    columns = [np.sin(np.arange(len(trait))), *(codes == k for codes in groups for k in np.unique(codes)[1:])]
    basis = np.linalg.qr((np.array(columns) - np.mean(columns, axis=1, keepdims=True)).T)[0]
    return [recommend(TwoStages(y, LeastSquares(basis), People(None, factors))) for y in trait.T]


@pytest.mark.parametrize(("samples", "sites", "traits"), [(200, 8, 100), (3000, 100, 25), (100_000, 8, 2)])
def test_ordinary_traits_raise_no_alarm(samples, sites, traits):
    rng, shape = np.random.default_rng(samples), (samples, traits)
    kinds = [rng.normal(size=shape), rng.chisquare(2, shape), rng.lognormal(size=shape)]
    kinds += [rng.normal(170, 8, shape).round(), rng.chisquare(2, shape).round(1)]
    found = advice(np.hstack(kinds), rng.permutation(samples) % sites, rng.integers(2, size=samples))
    assert sum(item.approach != "RN-Resid-Adj" for item in found) <= len(found) / 200


@pytest.mark.parametrize(
    ("samples", "zeros", "heavy"),
    [(500, 0.1, False), (500, 0.2, True), (10_000, 0.05, False), (10_000, 0.1, True), (200_000, 0.04, True)],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_floor_or_ceiling_matters_sooner_in_a_large_study(samples, zeros, heavy, sign):
    trait = np.random.default_rng(0).normal(size=(samples, 1))
    (found,) = advice(sign * np.maximum(trait, np.quantile(trait, zeros)))
    assert found.approach == (SIXTH if heavy else "RN-Resid-Adj")
    assert found.reason == (f"heavy ties: {zeros:.0%} of the samples share one value" if heavy else "")


@pytest.mark.parametrize(
    ("samples", "sd", "unequal"), [(3000, 1.5, True), (3000, 0.6, True), (200_000, 1.04, False)]
)
def test_a_difference_in_variance_must_be_large_as_well_as_sure(samples, sd, unequal):
    rng = np.random.default_rng(1)
    site = (np.arange(samples) % 10 == 0).astype(int)
    (found,) = advice(
        (rng.normal(size=samples) * np.where(site, sd, 1))[:, None], rng.integers(2, size=samples), site
    )
    assert found.reason == "residual variance differs between the levels of f1" * unequal


@pytest.fixture
def uneven(tmp_path):
    study, rng = make_study(tmp_path, samples=1500, variants=8), np.random.default_rng(2)
    study.covar["male"] = rng.integers(2, size=1500)
    study.covar["ward"] = study.covar.clinic + rng.choice(["1", "2"], 1500)
    study.pheno["by_sex"] = rng.normal(size=1500) * (1 + study.covar.male)
    study.pheno["by_clinic"] = rng.normal(size=1500) * (1 + (study.covar.clinic == "east"))
    study.pheno["zeros"] = rng.normal(size=1500).clip(0)
    return study.write()


def test_a_default_run_adds_the_sixth_approach_only_where_it_is_needed(uneven):
    out = uneven.directory / "out"
    said = succeed("scan", *uneven.inputs, "--covar-name", "age,pc,clinic,male", "--out", out).stderr
    approaches = read_results(out).groupby("trait").approach.unique()
    marked = read_summary(out).query("recommended and test == 'wald'").set_index("trait").approach
    for trait in ("normal", "skewed"):
        assert sorted(approaches[trait]) == sorted(FIVE) and marked[trait] == "RN-Resid-Adj"
    for trait, reason in [
        ("by_sex", "levels of male"),
        ("by_clinic", "levels of clinic"),
        ("zeros", "heavy ties"),
    ]:
        assert sorted(approaches[trait]) == sorted([*FIVE, SIXTH]) and marked[trait] == SIXTH
        assert any(trait in line and reason in line for line in said.splitlines())


def test_named_approaches_are_all_that_runs(uneven):
    assert set(uneven.scan("--approach", "RN-Resid-Adj", "--pheno-name", "zeros").approach) == {
        "RN-Resid-Adj"
    }
    assert not read_summary(uneven.directory / "out").recommended.any()


@pytest.mark.parametrize("option", ["--variance-group", "--rank-within"])
def test_variances_that_the_model_allows_for_are_no_reason_even_through_a_nested_factor(uneven, option):
    uneven.scan(option, "clinic", "--pheno-name", "by_clinic,by_sex")
    models = read_record(uneven.directory / "out")["null_models"]
    assert models["by_clinic"]["recommended"] == "RN-Resid-Adj"
    assert [item["factor"] for item in models["by_sex"]["unequal_variances"]] == ["male"]


def test_the_reference_study_s_ceiling_and_unequal_studies_are_found(tmp_path):
    succeed("scan", *reference.options("rare", "ols"), "--out", tmp_path / "out")
    reasons = {
        trait: model["reason"] for trait, model in read_record(tmp_path / "out")["null_models"].items()
    }
    assert "heavy ties" in reasons["y_count"]
    assert reasons["y_norm"] == reasons["y_skew"] == "residual variance differs between the levels of study"
