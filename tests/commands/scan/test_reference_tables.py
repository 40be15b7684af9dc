"""The tables from GENESIS and R's lm(), through the command line."""

import numpy as np
import pandas as pd
import pytest

from tests import naive, reference
from tests.support import FIVE, read_results, succeed

KERNELS = ["packed", "dosage"]
SET_OPTIONS = {"rare": ["--window", 10_000], "eur": ["--window", 5_000_000, "--max-maf", 0.049]}


def run(command, fileset, analysis, out, *options):
    words = reference.options(fileset, *analysis)
    succeed(command, *words, *options, "--approach", ",".join(FIVE), "--out", out, "--overwrite")
    return read_results(out, "variants" if command == "scan" else "sets")


def matched(expected, found, key):
    expected = expected.assign(approach=expected.approach.map(reference.approach_name))
    return expected.merge(found, on=["trait", "approach", key], how="left", suffixes=("_true", ""))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("fileset", reference.FILESETS)
def test_score_and_wald_tables(fileset, kernel, tmp_path):
    scores, walds = (reference.table(fileset, name) for name in ("ols_score", "ols_wald"))
    expected = scores.merge(walds, on=[*reference.KEY, "id"], suffixes=("_score", "_wald"), how="outer")
    for analysis, rows in expected.groupby(["model", "norm", "rescale"]):
        both = matched(rows, run("scan", fileset, analysis, tmp_path, "--kernel", kernel), "id")
        truth = pd.DataFrame({"beta": both.beta_true, "standard_error": both.se})
        naive.assert_accurate(both, truth.assign(score_z=both.score / both.score_se))
        np.testing.assert_allclose(both.p_value, both.p_wald, rtol=2e-5)
        np.testing.assert_allclose(both.score_p_value, both.p_score, rtol=2e-5)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("fileset", reference.FILESETS)
def test_counts_and_untested_variants(fileset, kernel, tmp_path):
    found = run("scan", fileset, ["ols"], tmp_path, "--kernel", kernel)
    both = matched(reference.table(fileset, "variants").assign(approach="RN-Resid-Adj"), found, "id")
    assert (both.n - both.n_missing == both.n_obs).all()
    np.testing.assert_allclose(both.effect_allele_frequency, both.a1_count / 2 / both.n_obs, rtol=1e-14)
    assert (both.minor_allele_count == np.minimum(both.a1_count, 2 * both.n_obs - both.a1_count)).all()
    assert (both.status == np.where(both.tested, "ok", "monomorphic")).all()
    assert (both.beta.notna() == both.tested).all()


@pytest.mark.parametrize(("weights", "kernel"), [("beta_1_25", "packed"), ("flat", "dosage")])
@pytest.mark.parametrize("fileset", reference.FILESETS)
def test_set_tables(fileset, weights, kernel, tmp_path):
    expected = reference.table(fileset, "sets_genesis")
    expected = expected[expected.weights == weights]
    assert len(expected)
    for analysis, rows in expected.groupby(["model", "norm", "rescale"]):
        options = [
            "--weights",
            weights[:4],
            "--kernel",
            kernel,
            "--pheno-name",
            ",".join(rows.trait.unique()),
        ]
        found = run("sets", fileset, analysis, tmp_path, *SET_OPTIONS[fileset], *options)
        both = matched(rows, found, "set")
        assert set(found.set) == set(rows.set)
        assert (both.n_variants == both.n_variants_true).all() and (both.status == "ok").all()
        for mine, truth in (("skat_q", "q"), ("skat_p_value", "p_exact"), ("burden_p_value", "burden_p")):
            np.testing.assert_allclose(both[mine], both[truth], rtol=1e-5, err_msg=f"{analysis} {mine}")
        np.testing.assert_allclose(both.burden_beta, both.burden_est, rtol=1e-5)
        np.testing.assert_allclose(both.burden_standard_error, 1 / both.burden_se, rtol=1e-5)
