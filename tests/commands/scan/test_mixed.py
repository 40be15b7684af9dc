"""Mixed models through the command line: the reference tables, calibration and refusals."""

import numpy as np
import pandas as pd
import pytest

from tests import reference
from tests.support import (
    assert_same_results,
    make_study,
    read_record,
    read_results,
    read_summary,
    refusal,
    succeed,
)

CASES = [
    pytest.param(fileset, model, *ranking, marks=[reference.needs_eur] * (fileset == "eur"))
    for fileset, model, rankings in [
        ("rare", "het", 3),
        ("rare", "hh_het", 3),
        ("eur", "het", 3),
        ("eur", "grm", 1),
        ("eur", "grm_hh", 2),
        ("eur", "grm_hh_het", 4),
    ]
    for ranking in [("all", "none"), ("all", "residSD"), ("by.group", "residSD"), ("by.group", "none")][
        :rankings
    ]
]


def rows_of(fileset, name, model, norm, rescale):
    table = reference.table(fileset, name)
    return table[(table.model == model) & (table.norm == norm) & (table.rescale == rescale)]


def assert_null_model(found, expected):
    values = expected.set_index(["kind", "term"])
    for kind, key in (("variance", "variance_components"), ("fixed", "fixed_effects")):
        mine, theirs = pd.DataFrame(found[key]).astype({"standard_error": float}), values.loc[kind]
        assert len(mine) == len(theirs)
        theirs = theirs.loc[["grm" if term.endswith(".grm.bin") else term for term in mine.term]]
        floor = 1e-5 * theirs.se.min() * (kind == "fixed")
        np.testing.assert_allclose(mine.estimate, theirs.estimate, rtol=1e-5, atol=floor)
        np.testing.assert_allclose(mine.standard_error, theirs.se, rtol=1e-5)
    assert found["on_boundary"] == values.estimate["fit", "on_boundary"]


@pytest.mark.parametrize(("fileset", "model", "norm", "rescale"), CASES)
def test_reference_tables_are_met(tmp_path, fileset, model, norm, rescale):
    succeed(
        "scan", *reference.options(fileset, model, norm, rescale), "--threads", 1, "--out", tmp_path / "out"
    )
    records = read_record(tmp_path / "out")["null_models"]
    nulls = rows_of(fileset, "null", model, norm, rescale)
    assert len(nulls)
    for (trait, approach), expected in nulls.groupby(["trait", "approach"]):
        record = records[trait]
        assert_null_model(
            record["stage_1"] if approach == "Trait-Adj" else record["approaches"][approach], expected
        )

    expected = rows_of(fileset, "mixed_score", model, norm, rescale)
    expected = expected.assign(approach=expected.approach.map(reference.approach_name))
    both = expected.merge(read_results(tmp_path / "out"), on=["trait", "approach", "id"])
    assert len(both) == len(expected)
    np.testing.assert_allclose(both.score_z, both.score / both.score_se, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(both.beta / both.est_se, both.est / both.est_se, rtol=1e-5, atol=1e-5)


@reference.needs_eur
def test_variance_components_agree_with_gemma(tmp_path):
    succeed("scan", *reference.options("eur", "grm"), "--approach", "Resid-Adj", "--out", tmp_path / "out")
    records = read_record(tmp_path / "out")["null_models"]
    for row in reference.table("eur", "gemma_null").itertuples():
        found = [item["estimate"] for item in records[row.trait]["stage_1"]["variance_components"]]
        np.testing.assert_allclose(found, [row.vg, row.ve], rtol=2e-5)


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    """300 sibships of four, with a heritable trait that none of the variants affects."""
    study = make_study(tmp_path_factory.mktemp("families"), samples=1200, variants=4000)
    rng, family = np.random.default_rng(1), np.arange(1200) // 4
    parents = rng.random((2, 2, 300, 4000)) < rng.uniform(0.1, 0.5, 4000)
    passed = np.where(rng.random((2, 1200, 4000)) < 0.5, parents[:, 0, family], parents[:, 1, family])
    study.genotypes = passed.sum(axis=0, dtype=float)
    study.genotypes[rng.random(passed.shape[1:]) < 0.005] = np.nan
    study.pheno["normal"] = 0.8 * rng.normal(size=300)[family] + rng.normal(size=1200) * 1.2
    study.pheno["skewed"] = np.where(rng.random(1200) < 0.05, np.nan, np.exp(study.pheno.normal / 2))
    study.pheno["family"] = study.covar["family"] = [f"h{label}" for label in family]
    pairs = [f"s{i} s{j} 0.25\n" for i in range(1200) for j in range(i - i % 4, i)]
    (study.directory / "sibs.kin0").write_text("".join(["ID1 ID2 Kinship\n", *pairs]))
    del study.covar["family"]
    return study.write()


def inflation(study, *options):
    study.scan("--pheno-name", "normal", *options)
    return read_summary(study.directory / "out").lambda_gc


def test_relatives_inflate_the_tests_unless_the_model_has_them(families):
    assert (inflation(families) > 1.3).all()
    succeed("grm", "--bfile", families.prefix, "--sparse", 0.2, "--out", families.directory / "close")
    succeed("grm", "--bfile", families.prefix, "--out", families.directory / "all")
    for name in ("sibs.kin0", "close", "all"):
        assert (abs(inflation(families, "--grm", families.directory / name) - 1) < 0.1).all(), name


def test_one_covariance_gives_one_result_however_it_is_given(families):
    as_pairs = families.scan("--pheno-name", "normal,skewed", "--grm", families.directory / "sibs.kin0")
    as_groups = families.scan("--random-effect", "family", "--kernel", "packed")
    assert_same_results(as_pairs, as_groups, 1e-5)


def test_a_component_that_cannot_be_fitted_is_named(study):
    study.covar["person"] = study.covar.IID + "x"
    words = ["scan", *study.write().inputs, "--covar-name", "age,clinic", "--out", study.directory / "out"]
    assert "'person' and 'residual' cannot be told apart" in refusal(*words, "--random-effect", "person")
    assert "'clinic' cannot be estimated" in refusal(*words, "--random-effect", "clinic")
    assert "has one sample" in refusal(*words, "--variance-group", "person")
