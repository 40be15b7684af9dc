"""--genetic-model and --interaction, against least squares and PLINK 2."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.runs import with_x
from tests.support import (
    assert_same_results,
    make_study,
    needs,
    plink2,
    read_results,
    read_summary,
    refusal,
    succeed,
)

each_kernel = pytest.mark.parametrize("kernel", ["dosage", "packed"])
CODES = {"additive": [0, 1, 2], "dominant": [0, 1, 1], "recessive": [0, 0, 1]}


def coded(genotypes, model):
    return np.interp(genotypes, [0, 1, 2], CODES[model])


@each_kernel
@pytest.mark.parametrize("model", ["dominant", "recessive"])
def test_a_genetic_model_is_a_scan_of_recoded_calls_with_the_alleles_own_counts(study, kernel, model):
    additive = with_x(study).scan("--kernel", kernel, "--maf", 0.05)
    rows = study.scan("--kernel", kernel, "--maf", 0.05, "--genetic-model", model)
    counts = ["id", "n_missing", "effect_allele_frequency", "minor_allele_count"]
    assert_same_results(rows[counts], additive[counts])
    study.genotypes = 2 * coded(study.genotypes, model)
    expected = study.write().scan().merge(rows[["trait", "approach", "id"]])
    expected[["beta", "standard_error"]] *= 2
    tests = ["beta", "standard_error", "neg_log_10_p_value", "score_z", "status"]
    assert_same_results(rows[tests], expected[tests])
    on_1 = rows.chromosome == "1"
    np.testing.assert_allclose(rows.minor_group_count[on_1], expected.minor_allele_count[on_1] / 2)


@each_kernel
@pytest.mark.parametrize(
    ("column", "model"), [("age", "additive"), ("smoker", "additive"), ("pc", "dominant")]
)
def test_an_interaction_equals_least_squares(tmp_path, kernel, column, model):
    study, rng = make_study(tmp_path, variants=25), np.random.default_rng(3)
    study.covar["smoker"] = rng.choice(["no", "yes"], 203)
    smoker = (study.covar.smoker == "yes").to_numpy(float)
    study.genotypes[:, 1], study.genotypes[:, 2] = np.arange(203) == 7, 2 - (np.arange(203) < 6)
    study.pheno["normal"] += 2 * np.nan_to_num(study.genotypes[:, 4]) * (smoker + study.covar.pc)
    study.pheno["skewed"] = study.pheno.skewed.mask(rng.random(203) < 0.1)
    rows = study.write().scan("--kernel", kernel, "--interaction", column, "--genetic-model", model)
    assert rows.interaction_beta[rows.approach.str.endswith("Unadj") | (rows.id == "v1")].isna().all()
    plain = study.scan("--kernel", kernel, "--genetic-model", model, out="plain")
    assert_same_results(rows[["beta", "standard_error"]], plain[["beta", "standard_error"]])
    design = pd.get_dummies(study.covar.iloc[:, 2:].assign(smoker=smoker, one=1), drop_first=True).astype(
        float
    )
    tested = rows[(rows.approach == "Resid-Adj") & rows.interaction_beta.notna()]
    assert len(tested) >= 44
    for row in tested.itertuples():
        used = study.pheno[row.trait].notna().to_numpy()
        calls, y = coded(study.genotypes[used, int(row.id[1:])], model), study.pheno[row.trait][used]
        g = np.nan_to_num(calls, nan=np.nanmean(calls))
        full = np.column_stack([design[used], g, g * design[column][used]])
        (beta, (squares,), *_), df = np.linalg.lstsq(full, y), len(y) - full.shape[1]
        error = np.sqrt(squares / df * np.square(np.linalg.pinv(full)[-1]).sum())
        f = (np.linalg.lstsq(full[:, :-2], y)[1][0] / squares - 1) * df / 2
        assert row.interaction_standard_error == pytest.approx(error, rel=1e-6)
        assert row.interaction_beta == pytest.approx(beta[-1], rel=1e-6, abs=1e-6 * error)
        assert row.interaction_p_value == pytest.approx(2 * stats.t.sf(abs(beta[-1]) / error, df), rel=1e-4)
        assert row.joint_neg_log_10_p_value == pytest.approx(-np.log10(stats.f.sf(f, 2, df)), 1e-5, 1e-6)
        if column == "smoker":
            levels = [calls[smoker[used] == level] for level in (0, 1)]
            fewest = min(np.nansum(side) for own in levels for side in (own, 2 - own))
            assert row.minor_group_count == pytest.approx(fewest)
    summary = read_summary(tmp_path / "out").query("approach == 'Resid-Adj' and test == 'joint'")
    assert (summary.n_tested.sum(), summary.n_hits.sum()) == (len(tested), sum(tested.joint_p_value < 5e-8))


@needs("plink2")
def test_both_equal_plink_2(tmp_path):
    study = make_study(tmp_path, variants=20, missing=0, frequencies=(0.3, 0.7))
    study.covar = study.covar.drop(columns="clinic")
    inputs = [*study.write().inputs, "--pheno-name", "skewed"]

    def theirs(test, *words):
        plink2(*inputs, "--glm", "omit-ref", *words, "--out", tmp_path / "p")
        return pd.read_csv(tmp_path / "p.skewed.glm.linear", sep="\t").query("TEST == @test")

    for model, test in [("dominant", "DOM"), ("recessive", "REC")]:
        ours = study.scan("--pheno-name", "skewed", "--approach", "Resid-Adj", "--genetic-model", model)
        expected = theirs(test, model)[["BETA", "SE", "P"]]
        np.testing.assert_allclose(ours[["beta", "standard_error", "p_value"]], expected, 1e-5)
    succeed("fit", *inputs, "--approach", "Resid-Adj", "--out", tmp_path / "null.zip")
    saved = ["--bfile", study.prefix, "--null", tmp_path / "null.zip"]
    succeed("scan", *saved, "--interaction", "pc", "--max-p", 1, "--out", tmp_path / "saved")
    ours, words = read_results(tmp_path / "saved"), ["interaction", "--parameters", "1-3,5", "--tests", "1,4"]
    columns = ["interaction_beta", "interaction_standard_error", "interaction_p_value"]
    np.testing.assert_allclose(ours[columns], theirs("ADDxpc", *words)[["BETA", "SE", "P"]], 1e-5)
    # PLINK 2 refers its F to as many degrees of freedom as samples, and not to those that the model leaves.
    f = theirs("USER_2DF", *words).filter(like="_STAT").squeeze()
    np.testing.assert_allclose(ours.joint_p_value, stats.f.sf(f, 2, 203 - 5), 1e-4)
    np.testing.assert_allclose(theirs("USER_2DF", *words).P, stats.f.sf(f, 2, 203), 1e-4)


@pytest.mark.parametrize("binary", [True, False])
def test_the_recommended_interaction_is_calibrated_when_the_variance_follows_the_exposure(tmp_path, binary):
    study, rng = make_study(tmp_path, 1000, 3000, frequencies=(0.1, 0.5)), np.random.default_rng(4)
    exposure = study.covar["exposure"] = 1.0 * (rng.random(1000) < 0.2) if binary else rng.normal(size=1000)
    study.pheno["normal"] = exposure + rng.normal(size=1000) * (3 if binary else 1.5) ** exposure
    study.write().scan("--pheno-name", "normal", "--interaction", "exposure")
    inflation = read_summary(tmp_path / "out").query("test == 'interaction'").set_index("approach").lambda_gc
    assert inflation["Resid-Adj"] > 1.4 and inflation["RN-Aligned-Adj"] == pytest.approx(1, abs=0.13)


@pytest.mark.parametrize(
    ("words", "message", "status"),
    [
        (["weight"], "'weight' is not among the covariates", 1),
        (["clinic"], "has 3 levels: name one, as in 'clinic:north'", 1),
        (["age", "--random-effect", "clinic"], "needs independent samples", 2),
    ],
)
def test_an_interaction_that_cannot_be_tested(study, tmp_path, words, message, status):
    assert message in refusal(
        "scan", *study.inputs, "--interaction", *words, "--out", tmp_path / "o", status=status
    )
