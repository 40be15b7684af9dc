"""The scan against its definitions, the 2011 paper's identities, and PLINK 2."""

import os
import pty
import subprocess

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
from scipy import stats

import gwas2stage
from gwas2stage.results.tables.variants import SCHEMA
from tests import naive
from tests.commands.support import both_kernels, modules_after, rows, with_gaps
from tests.stats.exact import exact_tail
from tests.support import (
    COMMAND,
    FIVE,
    ROOT,
    SIXTH,
    assert_same_results,
    invoke,
    make_study,
    needs,
    plink2,
    read_record,
    read_results,
    read_summary,
    refusal,
    succeed,
)


@both_kernels
@pytest.mark.parametrize("offset", [0.5, 0.375])
def test_every_approach_meets_its_definition(study, kernel, offset):
    found = with_gaps(study).scan("--kernel", kernel, "--rank-offset", offset)
    assert list(zip(found.trait, found.approach, strict=True))[::60] == [
        (t, a) for t in ("normal", "skewed") for a in [*FIVE, SIXTH]
    ]
    for (trait, approach), part in found.groupby(["trait", "approach"]):
        expected = naive.scan(study, trait, approach, offset)
        naive.assert_accurate(part, expected)
        np.testing.assert_allclose(part.p_value, expected.p_value, rtol=2e-5)
        np.testing.assert_allclose(part.score_p_value, 2 * stats.norm.sf(abs(part.score_z)), rtol=1e-10)
        np.testing.assert_allclose(part.neg_log_10_p_value, -np.log10(part.p_value), atol=1e-12)
        assert list(part.id) == list(study.bim.id) and (part.n == study.pheno[trait].count()).all()


def test_resid_adj_is_multiple_regression(study):
    found = rows(study.scan(), "skewed", "Resid-Adj")
    design = naive.design_matrix(study.covar)
    for index, g in enumerate(naive.impute(study.genotypes).T[:10]):
        fit = sm.OLS(study.pheno.skewed.to_numpy(), np.column_stack([design, g])).fit()
        mine = found.loc[index, ["beta", "standard_error", "p_value", "covariate_r2"]].to_numpy(float)
        np.testing.assert_allclose(
            mine, [fit.params[-1], fit.bse[-1], fit.pvalues[-1], sm.OLS(g, design).fit().rsquared], 1e-8
        )


@needs("plink2")
@both_kernels
def test_resid_adj_equals_plink2(tmp_path, kernel):
    study = with_gaps(make_study(tmp_path, samples=500, missing=0))
    plink2(*study.inputs, "--glm", "hide-covar", "omit-ref", "--out", tmp_path / "peer")
    peer = pd.read_csv(tmp_path / "peer.skewed.glm.linear", sep="\t")
    found = rows(study.scan("--kernel", kernel), "skewed", "Resid-Adj")
    assert list(found.effect_allele) == list(peer.A1) and list(found.n) == list(peer.OBS_CT)
    np.testing.assert_allclose(
        found[["beta", "standard_error", "p_value"]], peer[["BETA", "SE", "P"]], 2e-5, 1e-7
    )


@both_kernels
def test_the_shortcut_shrinks_beta_and_the_f_statistic(study, kernel):
    table = study.scan("--kernel", kernel)
    full, short = (rows(table, "normal", name) for name in ("Resid-Adj", "Resid-Unadj"))
    r2, n, rank = full.covariate_r2, 203, 5
    assert r2.max() > 0.15
    np.testing.assert_allclose(short.beta, full.beta * (1 - r2), rtol=1e-9)
    f_full, f_short = ((part.beta / part.standard_error) ** 2 for part in (full, short))
    partial = f_full / (f_full + n - rank - 1)
    m = 1 + r2 * partial - partial
    np.testing.assert_allclose(f_short / (n - 2), f_full / (n - rank - 1) * (m - r2) / m, rtol=1e-9)


@both_kernels
def test_a_trait_does_not_depend_on_other_traits_order_threads_or_chunks(study, kernel):
    study.pheno["sparse"] = study.pheno.normal.where(np.arange(203) % 3 == 0)
    study.pheno["eastless"] = study.pheno.skewed.where(study.covar.clinic != "east")
    together = with_gaps(study).scan("--kernel", kernel, "--threads", 1)
    study.pheno, study.covar = study.pheno.sample(frac=1, random_state=1), study.covar[::-1]
    order = np.random.default_rng(2).permutation(203)
    study.fam, study.genotypes = study.fam.iloc[order], study.genotypes[order]
    study.write()
    for trait in together.trait.unique():
        alone = study.scan("--kernel", kernel, "--pheno-name", trait, "--threads", 3, "--chunk-size", 17)
        assert_same_results(alone, together[together.trait == trait])


@both_kernels
@pytest.mark.parametrize("factor", [1e6, 1e-6])
def test_units_change_no_p_value(study, kernel, factor):
    study.pheno["count"] = study.pheno.skewed.round()
    options = ["--kernel", kernel, "--covar-name", "age,clinic", "--minus-nine", "value"]
    before = study.write().scan(*options)
    study.covar["age"] = study.covar.age * factor
    study.pheno[["normal", "skewed", "count"]] *= factor
    after = study.write().scan(*options)
    np.testing.assert_allclose(
        after[["p_value", "score_p_value"]], before[["p_value", "score_p_value"]], rtol=1e-5
    )


@both_kernels
def test_untestable_variants_have_a_status_and_nulls(study, kernel):
    study.genotypes[:, 1:4] = [0, 1, np.nan]
    study.genotypes[:, 4] = study.covar.clinic == "east"
    study.genotypes[:, 5] = np.where(np.arange(203) < 5, 1, 2)
    study.pheno.loc[:4, "normal"] = np.nan
    table = study.write().scan("--kernel", kernel)
    for (trait, _), part in table.groupby(["trait", "approach"]):
        last = "monomorphic" if trait == "normal" else "ok"
        assert list(part.status[:6]) == ["ok", "monomorphic", "monomorphic", "no_calls", "collinear", last]
    statistics = table.loc[:, "beta":"score_p_value"]
    assert (statistics.notna().to_numpy() == (table.status == "ok").to_numpy()[:, None]).all()
    stored = pq.read_table(study.directory / "out" / "variants")
    assert stored["beta"].null_count == (table.status != "ok").sum()
    assert list(read_summary(study.directory / "out").groupby("trait").n_tested.max()) == [55, 56]


@both_kernels
def test_a_z_of_200_keeps_its_exact_p_value(tmp_path, kernel):
    study = make_study(tmp_path, samples=20_000, variants=3, missing=0, frequencies=(0.3, 0.5))
    study.pheno["normal"] += 2 * study.genotypes[:, 0]
    found = study.write().scan("--kernel", kernel, "--approach", "resid-adj", "--pheno-name", "normal")
    naive.assert_accurate(found, naive.scan(study, "normal", "Resid-Adj"))
    t = found.beta[0] / found.standard_error[0]
    assert t > 200 and found.p_value[0] == 0
    assert found.neg_log_10_p_value[0] == pytest.approx(exact_tail(t, 20_000 - 6), rel=1e-10)


def test_rank_within_and_rescale(study):
    design, groups = naive.design_matrix(study.covar), study.covar.clinic
    residuals = pd.Series(naive.residuals(study.pheno.skewed.to_numpy(), design))
    cases = {
        ("--rank-within", "clinic"): residuals.groupby(groups).transform(naive.rank_normalise),
        ("--rescale", "residual-sd"): naive.rank_normalise(residuals) * residuals.std(),
    }
    for options, outcome in cases.items():
        found = rows(study.scan(*options), "skewed", "RN-Resid-Adj")
        naive.assert_accurate(found, naive.regress(np.asarray(outcome), design, study.genotypes))


def test_normal_wald_reference_and_no_covariates(study):
    succeed("scan", *study.inputs[:4], "--wald-reference", "normal", "--out", study.directory / "out")
    found = rows(read_results(study.directory / "out"), "normal", "Resid-Adj")
    naive.assert_accurate(
        found, naive.regress(study.pheno.normal.to_numpy(), np.ones((203, 1)), study.genotypes)
    )
    np.testing.assert_allclose(
        found.p_value, 2 * stats.norm.sf(abs(found.beta / found.standard_error)), 1e-10
    )


def test_summary_hits_and_record(tmp_path):
    study = make_study(tmp_path, samples=800, variants=400, frequencies=(0.002, 0.12))
    study.genotypes[:, 1] = np.arange(800) < 6
    study.pheno["normal"] += 5 * study.genotypes[:, 1] + 1.2 * np.nan_to_num(study.genotypes[:, 2])
    table, out = study.write().scan("--chunk-size", 150), tmp_path / "out"
    assert set(os.listdir(out)) == {
        "hits.tsv",
        "run.json",
        "run.log",
        "summary.tsv",
        "tallies.arrow",
        "variants",
    }
    assert pq.read_table(out / "variants").schema == SCHEMA
    summary = read_summary(out)
    assert len(summary) == 24 and set(summary[summary.recommended].approach) == {SIXTH}
    for line in summary.itertuples():
        part = rows(table, line.trait, line.approach).query("status == 'ok'")
        p = part.p_value if line.test == "wald" else part.score_p_value
        maf = np.minimum(part.effect_allele_frequency, 1 - part.effect_allele_frequency)
        strata = [maf >= 0, maf >= 0.05, maf.between(0.01, 0.05, "left"), maf < 0.01]
        found = [line.lambda_gc, line.lambda_gc_common, line.lambda_gc_low_frequency, line.lambda_gc_rare]
        np.testing.assert_allclose(
            found, [stats.chi2.isf(p[s].median(), 1) / 0.454936423 for s in strata], atol=1e-3
        )
        hits = part.minor_allele_count[p < 5e-8]
        assert (line.n_tested, line.n_hits, line.n_hits_low_mac) == (len(part), len(hits), (hits < 20).sum())
    assert 0 < summary.n_hits_low_mac.sum() < summary.n_hits.sum()
    hits = pd.read_csv(out / "hits.tsv", sep="\t", dtype={"chromosome": str})
    assert hits.pop("recommended").equals(hits.approach == "RN-Aligned-Adj")
    strongest = table[table.p_value < 5e-8].sort_values("neg_log_10_p_value", ascending=False, kind="stable")
    pd.testing.assert_frame_equal(
        hits, strongest.reset_index(drop=True), check_dtype=False, rtol=1e-12, atol=0
    )
    approaches = read_record(out)["null_models"]["normal"]["approaches"]
    assert (
        "trait units" in approaches["Resid-Adj"]["beta_unit"]
        and "normal scores" in approaches["RN-Trait-Adj"]["beta_unit"]
    )
    assert SIXTH in next(line for line in (out / "run.log").read_text().splitlines() if "<- recom" in line)


def test_python_api_gives_the_command_s_results(study, tmp_path):
    tables = {"pheno": study.directory / "pheno.tsv", "covar": str(study.directory / "covar.tsv")}
    results = gwas2stage.scan(
        bfile=study.prefix, **tables, covar_name=["age", "pc"], maf=0.1, out=tmp_path / "api"
    )
    expected = study.scan("--covar-name", "age", "--covar-name", "pc", "--maf", 0.1)
    pd.testing.assert_frame_equal(results.table(), expected)
    pd.testing.assert_frame_equal(
        results.table("skewed", "rn-resid-adj"), rows(expected, "skewed", "RN-Resid-Adj")
    )
    pd.testing.assert_frame_equal(results.summary(), read_summary(tmp_path / "out"))
    with pytest.raises(gwas2stage.UsageError, match="no option 'mfa'"):
        gwas2stage.scan(bfile=study.prefix, mfa=0.1, out=tmp_path / "typo")


def test_odd_names_and_paths_come_back_unchanged(study, tmp_path):
    study.pheno = study.pheno.rename(columns={"normal": "NA", "skewed": "=1+1"})
    study.pheno[["NA", "=1+1"]] += 3 * np.nan_to_num(study.genotypes[:, [0]])
    out = tmp_path / os.fsdecode(b"r\xe9sultats")
    # In its own process, because pytest-xdist cannot pass on a captured log that holds this path.
    subprocess.run(
        [*COMMAND, "scan", *study.write().inputs[:4], "--out", out], check=True, capture_output=True
    )
    results = gwas2stage.Results(out)
    for table in (results.summary(), results.hits(), results.table()):
        assert set(table.trait) == {"NA", "=1+1"}
    assert results.summary().lambda_gc_rare.isna().all() and results.hits().p_value.max() < 5e-8


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--approach", "RN"], "--approach takes one of"),
        (["--maf", "5%"], "--maf takes a number from 0 to 0.5"),
        (["--region", "1:9-5"], "CHR:START-END"),
        (["--shard", "0/4"], "I from 1"),
        (["--threads", "1.5"], "whole number"),
        (["--vcf", "x.vcf"], "one of --bfile"),
        (["--chr", "9-2"], "backwards"),
    ],
)
def test_bad_usage_has_status_2(study, options, cause):
    assert cause in refusal("scan", *study.inputs, *options, "--out", study.directory / "out", status=2)


def test_a_repeated_single_option_is_refused(study):
    result = invoke("scan", *study.inputs, "--covar", "other.tsv", "--out", study.directory / "out")
    assert result.exit_code == 2 and "--covar takes one value" in result.stderr


def test_start_up_imports_only_what_it_needs(study):
    assert not {"numpy", "pyarrow", "scipy", "numba", "pandas"} & modules_after("--help")
    study.scan(out="first")  # The first run on a machine compiles.
    loaded = modules_after("scan", *study.inputs, "--out", study.directory / "out")
    assert "numpy" in loaded and not {"pandas", "numba", "scipy.stats", "matplotlib"} & loaded


def test_a_terminal_gets_a_bar_and_a_log_gets_plain_lines(tmp_path):
    words = [*COMMAND, "scan", *make_study(tmp_path).inputs, "--chunk-size", "30", "--overwrite"]
    words = [*map(str, words), "--out", str(tmp_path / "out")]
    batch = subprocess.run(words, capture_output=True, check=True)
    assert batch.stdout == b"" and b"\r" not in batch.stderr and b"<- recommended" in batch.stderr
    ours, theirs = pty.openpty()
    with subprocess.Popen(words, stderr=theirs), open(ours, "rb", buffering=0) as terminal:
        shown = b""
        while b"Results:" not in shown and b"Error" not in shown:
            shown += terminal.read(4096)
    os.close(theirs)
    assert b"\r[" in shown and b"of 60 variants" in shown


def test_the_example_shows_the_papers_point(tmp_path):
    examples = ROOT / "examples"
    results = gwas2stage.scan(
        bfile=examples / "cohort",
        pheno=examples / "pheno.tsv",
        covar=examples / "covar.tsv",
        out=tmp_path / "out",
    )
    inflation = (
        results.summary().query("trait == 'ferritin' and test == 'wald'").set_index("approach").lambda_gc
    )
    assert inflation["RN-Resid-Unadj"] > 2 and abs(inflation["RN-Resid-Adj"] - 1) < 0.05
    assert {"snp100", "snp460", "snp1180"} <= set(results.hits().id)
    assert sum(path.stat().st_size for path in examples.glob("*.*")) < 1e6
