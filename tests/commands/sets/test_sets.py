"""Set tests: membership, invariance, calibration and limits. The reference tables check the statistics."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gwas2stage.commands.sets import chunk as set_chunk
from gwas2stage.stats import spectrum
from tests import naive
from tests.commands.support import both_kernels, rows, with_gaps, with_x
from tests.support import assert_same_results, make_study, read_summary, refusal, succeed

WIDE = ["--max-maf", 0.5]


@pytest.fixture
def rare(tmp_path):
    return make_study(tmp_path, samples=600, variants=120, missing=0.003, frequencies=(0.001, 0.012))


def naive_set(study, trait, approach, variants):
    """Flat weights: Q and the burden's beta and z."""
    design = naive.design_matrix(study.covar)
    outcome, design = naive.stage_two(approach, study.pheno[trait].to_numpy(), design)
    dosages = naive.impute(study.genotypes[:, variants])
    dosages = np.where(dosages.mean(axis=0) > 1, 2 - dosages, dosages)
    null = naive.residuals(outcome, design)
    burden = naive.regress(outcome, design, dosages.sum(axis=1, keepdims=True)).iloc[0]
    return (
        np.sum((dosages.T @ null * (len(null) - design.shape[1]) / (null @ null)) ** 2),
        burden.beta,
        burden.score_z,
    )


def assert_set(found, expected):
    mine = found.skat_q, found.burden_beta, found.burden_beta / found.burden_standard_error
    np.testing.assert_allclose(mine, expected, rtol=1e-8)


@both_kernels
def test_windows_of_any_sizes_hold_the_right_variants(study, kernel):
    table = study.run("sets", "--window", "260,1000,3000,700", *WIDE, "--weights", "flat", "--kernel", kernel)
    for approach in ("RN-Resid-Adj", "Resid-Unadj"):
        found = rows(table, "skewed", approach)
        assert (found.groupby("window").n_variants.sum() == 60).all()
        for row in found.itertuples():
            assert (
                row.set == f"1:{row.start}-{row.end}"
                and row.end % row.window == 0 == (row.start - 1) % row.window
            )
            members = np.flatnonzero(study.bim.position.between(row.start, row.end))
            assert row.n_variants == len(members)
            assert_set(row, naive_set(study, "skewed", approach, members))


def test_one_variant_is_its_score_test(rare):
    single = rare.scan().query("status == 'ok'")
    found = rare.run("sets", "--window", 1, *WIDE)
    for name in ("skat_p_value", "burden_p_value"):
        np.testing.assert_allclose(found[name], single.score_p_value, rtol=1e-7)


@both_kernels
def test_allele_order_file_order_and_chunks_change_nothing(rare, kernel):
    rare.bim["chromosome"] = np.repeat(["1", "2"], 60)
    rare.genotypes[:, 7] = np.arange(600) % 3  # A frequency of exactly one half.
    options = ["--window", "2000,5000", "--kernel", kernel, *WIDE]
    before = rare.write().run("sets", *options)
    swapped = np.arange(120) % 2 == 1
    rare.genotypes[:, swapped] = 2 - rare.genotypes[:, swapped]
    rare.bim.loc[swapped, ["effect", "other"]] = ["G", "A"]
    order = np.append(0, 1 + np.random.default_rng(0).permutation(119))
    rare.genotypes, rare.bim = rare.genotypes[:, order], rare.bim.iloc[order]
    assert_same_results(rare.write().run("sets", *options, "--chunk-size", 3, "--threads", 3), before, 1e-8)


def test_frequencies_and_filters_are_each_trait_s_own(rare):
    single = (
        with_gaps(rare, 0.3)
        .scan()
        .query("status == 'ok' and effect_allele_frequency <= 0.01 and minor_allele_count >= 2")
    )
    found = rare.run("sets", "--window", 100_000, "--mac", 2).set_index(["trait", "approach"])
    expected = single.groupby(["trait", "approach"]).minor_allele_count.agg(["size", "sum"]).loc[found.index]
    assert found[["n_variants", "minor_allele_count"]].to_numpy().tolist() == expected.to_numpy().tolist()
    assert found.n_variants.nunique() == 2


@pytest.mark.parametrize(
    "text",
    [
        "chr1\t1129\t1390\tA\n1\t1259\t1260\tB\n1\t1520\t1780\tB\n9\t1\t5\tC\n",
        "track name=genes\n# genes\nchrom start end name\n"
        "1 1129 1390 A 0 +\n1 1259 1260 B 0 -\n1 1520 1780 B 0 -\n9 1 5 C 0 +",
        "A v1 v2 v3 absent\nB v2 v5 v6 v2\nC gone\n",
        "A,v1\r\nB,v6\r\nA,v2\r\nA,v3\r\nB,v5\r\nB,v2\r\nC,gone\r\nA,absent",
        "A\tv1,v2,v3,absent\nB\tv2,v5,v6\nC\tgone\n",
        "A 1 1130 v1,v2,v3,absent\nB 1 1260 v2,v5,v6\nC 9 1 gone\n",
    ],
)
def test_named_sets(study, text):
    (path := study.directory / "sets.txt").write_text(text)
    found = rows(study.run("sets", "--set-file", path, *WIDE, "--weights", "flat"), "normal", "Resid-Adj")
    assert list(found.set) == ["A", "B"] and found.window.isna().all() and list(found.end) == [1390, 1780]
    for row, members in zip(found.itertuples(), ([1, 2, 3], [2, 5, 6]), strict=True):
        assert_set(row, naive_set(study, "normal", "Resid-Adj", members))
    log = (study.directory / "out" / "run.log").read_text()
    assert "1 of 3 named sets hold no variant" in log
    assert ("2 of 7 listed variants were not found" in log) == ("gone" in text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 10 2000 A\n1 x 30 B\n", "line 2: not a BED interval"),
        ("My genes\n1 10 2000 A\n", "line 1: not a BED interval"),
        ("1 1,100 2,000 A\n1 10 900 B\n", "line 1: not a BED interval"),
        ("1 2000 10 A\n", "line 1: not a BED interval"),
        ("v1\nv2\n", "line 1: a set's name must be followed"),
        ("\n# nothing\n", "no sets"),
        ("A rs1 rs2\n", "2 of 2 listed variants were not found"),
    ],
)
def test_bad_set_files(study, text, cause):
    (path := study.directory / "sets.txt").write_text(text)
    assert cause in refusal("sets", *study.inputs, "--set-file", path, "--out", study.directory / "out")


def test_conditioning_and_chromosome_x(study):
    study, _ = with_x(study)
    study.genotypes[:, 1] = np.nan_to_num(study.genotypes[:, 1])
    study.bim.loc[2, "position"] = 0
    table = study.write().run("sets", "--window", 100_000, *WIDE, "--weights", "flat", "--condition", "v1")
    autosome, x = rows(table, "normal", "RN-Resid-Unadj").itertuples()
    study.covar["lead"] = study.genotypes[:, 1]
    assert_set(autosome, naive_set(study, "normal", "RN-Resid-Unadj", [0, *range(3, 40)]))
    assert "1 variants on chromosome 0 or without" in (study.directory / "out" / "run.log").read_text()
    study.covar["sex"] = study.fam.sex
    assert x.skat_q == pytest.approx(naive_set(study, "normal", "RN-Resid-Unadj", range(40, 60))[0], rel=1e-8)


def test_null_p_values_are_uniform_if_adjusted_and_deflated_if_not(tmp_path):
    study, rng = make_study(tmp_path, samples=1000, variants=40, missing=0), np.random.default_rng(3)
    odds = np.exp(-4.5 + np.outer(study.covar.pc, np.full(40, 1.8)))
    study.genotypes = rng.binomial(2, odds / (1 + odds)).astype(float)
    # Sets that follow one covariate are correlated, so each p-value comes from a trait of its own.
    traits = pd.DataFrame(study.covar[["pc"]].to_numpy() + rng.normal(size=(1000, 250))).add_prefix("y")
    study.pheno = study.pheno[["FID", "IID"]].join(traits)
    approaches = ["Resid-Adj", "Resid-Unadj", "RN-Resid-Adj", "RN-Resid-Unadj"]
    table = study.write().run("sets", "--window", 10**5, *WIDE, "--approach", ",".join(approaches))
    for approach, part in table.groupby("approach"):
        for p in (part.skat_p_value, part.burden_p_value):
            if approach.endswith("-Adj"):
                assert stats.kstest(p, "uniform").pvalue > 0.01
            else:
                assert stats.chi2.isf(p.median(), 1) / 0.4549 < 0.7


def test_hits_are_past_bonferroni_for_their_window_size(rare):
    rare.pheno["normal"] += np.nansum(rare.genotypes[:, 20:30], axis=1)
    table = rare.write().run("sets", "--window", "500,4000", "--chunk-size", 4)
    for line in read_summary(rare.directory / "out").itertuples():
        p = rows(table, line.trait, line.approach).query("window == @line.window")[f"{line.test}_p_value"]
        assert (line.n_tested, line.n_hits) == (len(p), (p < 0.05 / len(p)).sum())
        assert line.lambda_gc == pytest.approx(
            stats.chi2.isf(p.median(), 1) / 0.454936423, abs=1e-3, rel=2e-4
        )
    tests = table.groupby(["trait", "approach", "window"]).set.transform("size")
    expected = table[np.minimum(table.skat_p_value, table.burden_p_value) < 0.05 / tests]
    hits = pd.read_csv(rare.directory / "out" / "hits.tsv", sep="\t")
    key = ["trait", "approach", "set"]
    assert len(hits) > 5 and sorted(hits[key].to_numpy().tolist()) == sorted(
        expected[key].to_numpy().tolist()
    )
    assert np.minimum(hits.skat_p_value, hits.burden_p_value).is_monotonic_increasing


def test_a_set_of_6000_variants_is_tested(tmp_path):
    """With few samples, the eigenvalues come from the samples' side, and the sketch holds them all."""
    study = make_study(tmp_path, samples=120, variants=6000, missing=0, frequencies=(0.05, 0.1))
    options = [
        "--window",
        10**8,
        *WIDE,
        "--weights",
        "flat",
        "--pheno-name",
        "normal",
        "--approach",
        "Resid-Adj",
    ]
    [huge] = study.run("sets", *options).itertuples()
    assert_set(huge, naive_set(study, "normal", "Resid-Adj", range(6000)))
    design = naive.design_matrix(study.covar)
    left, null = (
        naive.residuals(values, design) for values in (study.genotypes, study.pheno.normal.to_numpy())
    )
    draws = np.random.default_rng(0).chisquare(1, (40_000, 120)) @ np.linalg.eigvalsh(left @ left.T)
    exceeding = draws > huge.skat_q * (null @ null) / (120 - design.shape[1])
    assert huge.status == "ok" and huge.skat_p_value == pytest.approx(exceeding.mean(), abs=0.01)


@pytest.mark.parametrize("model", [[], ["--variance-group", "clinic"]])
def test_the_sketch_of_a_huge_set_is_close_to_its_exact_tests(tmp_path, monkeypatch, model):
    study = make_study(tmp_path, samples=1000, variants=900, missing=0, frequencies=(0.001, 0.02))
    effects = np.random.default_rng(1).normal(0.02, 0.2, 900)
    study.pheno["normal"] += study.genotypes @ effects
    options = [
        "--window",
        10**8,
        *WIDE,
        "--set-tests",
        "skat,skato,burden",
        "--approach",
        "Resid-Adj",
        *model,
    ]
    exact = study.write().run("sets", *options).filter(like="neg_log")
    monkeypatch.setattr(spectrum, "MOST_EXACT_VARIANTS", 100)
    sketched = study.run("sets", *options).filter(like="neg_log")
    assert exact.max(axis=None) > 5 and not sketched.equals(exact)
    np.testing.assert_allclose(sketched, exact, rtol=0.01, atol=0.005)


def test_many_carriers_split_the_work_and_too_many_for_the_memory_are_refused(study, monkeypatch):
    options = ["--window", "500,100000", *WIDE, "--approach", "Resid-Adj"]
    whole = study.run("sets", *options)
    monkeypatch.setattr(set_chunk, "TASK_CARRIERS", 1000)
    assert_same_results(study.run("sets", *options), whole, 1e-9)
    monkeypatch.setattr(set_chunk, "allowed_memory", lambda: 100_000)
    assert "'1:1-100000' has over" in refusal("sets", *study.inputs, *options, "--out", study.directory / "o")


def test_a_burden_that_cancels_has_a_status(study):
    study.genotypes[:, :4] = np.arange(203)[:, None] % 4 == np.arange(4)
    succeed(
        "sets",
        *study.write().inputs,
        "--window",
        1400,
        *WIDE,
        "--weights",
        "flat",
        "--out",
        study.directory / "o",
    )
    first = pd.read_parquet(study.directory / "o" / "sets").iloc[0]
    assert (
        first.status == "burden_collinear" and np.isnan(first.burden_p_value) and 0 < first.skat_p_value < 1
    )
