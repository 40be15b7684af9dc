"""Loci, signals and credible sets, against multiple regression on the genotypes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import gwas2stage
from gwas2stage.commands.loci import genotypes
from gwas2stage.stats.signals import LocusSums, select_signals
from tests import naive
from tests.commands.loci.support import CAUSAL, ONE, SAMPLES, linked_study, loci_of, steps_of
from tests.support import read_record


@pytest.fixture
def study(tmp_path):
    return linked_study(tmp_path)


def regression(study, approach, chromosome="1", whiten=None):
    """The outcome, the design and the genotypes by ID, on the trait's samples."""
    used = study.pheno.normal.notna().to_numpy()
    design = naive.design_matrix(
        (study.covar.assign(sex=study.fam.sex) if chromosome == "X" else study.covar)[used]
    )
    outcome, design = naive.stage_two(approach, study.pheno.normal[used].to_numpy(), design, whiten=whiten)
    return outcome, design, pd.DataFrame(naive.impute(study.genotypes[used]), columns=study.bim.id)


def assert_joint(signals, fit):
    count = len(signals)
    np.testing.assert_allclose(signals.conditional_beta, fit.params[-count:], rtol=1e-8)
    np.testing.assert_allclose(signals.conditional_standard_error, fit.bse[-count:], rtol=1e-8)
    np.testing.assert_allclose(signals.conditional_p_value, fit.pvalues[-count:], rtol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "approach"), [("packed", "RN-Resid-Adj"), ("dosage", "Resid-Adj"), ("packed", "Resid-Unadj")]
)
def test_every_step_is_a_multiple_regression(study, kernel, approach):
    scanned = study.scan(*ONE, "--kernel", kernel, "--approach", approach).set_index("id")
    found, steps = loci_of(study.directory / "out", "--approach", approach), steps_of(study.directory / "out")
    assert found[["locus", "signal"]].to_numpy().tolist() == [[1, 1], [1, 2], [2, 1], [3, 1]]
    assert all(any(name in text.split(",") for text in found.credible_set) for name in CAUSAL)
    naive.assert_accurate(found, scanned.loc[found.id, ["beta", "standard_error"]])
    for name in "n", "minor_allele_count", "effect_allele_frequency":
        np.testing.assert_allclose(found[name], scanned.loc[found.id, name])
    for locus, signals in found.groupby("locus"):
        outcome, design, dosages = regression(study, approach, signals.chromosome.iloc[0])
        leads = list(signals.id)
        assert_joint(signals, sm.OLS(outcome, np.column_stack([design, dosages[leads]])).fit())
        assert set(steps[steps.locus == locus].step) == set(range(len(leads) + 1))
        for step, rows in steps[steps.locus == locus].groupby("step"):
            assert set(rows.id[rows.beta.isna()]) == set(leads[:step])
            tested, given = rows[rows.beta.notna()], np.column_stack([design, dosages[leads[:step]]])
            expected = naive.regress(outcome, given, dosages[tested.id].to_numpy()).drop(columns="score_z")
            naive.assert_accurate(tested, expected, 1e-5)
            assert list(rows.id[rows.is_lead]) == leads[step : step + 1]
            if step < len(leads):
                np.testing.assert_allclose(
                    rows.r2, dosages[rows.id].corrwith(dosages[leads[step]]) ** 2, atol=1e-6
                )
                assert set(rows.id[rows.in_credible_set]) == set(signals.credible_set.iloc[step].split(","))
            else:
                assert rows.p_value.min() > 5e-8


def test_posteriors_are_bayes_factors_beside_the_other_signals(study):
    study.genotypes[:, 7] = 2 - study.genotypes[:, 5]
    study.write().scan(*ONE, "--approach", "Resid-Adj")
    signals = loci_of(study.directory / "out", "--approach", "Resid-Adj").query("locus == 1")
    assert signals.id.iloc[0] == "v5" and {"v5", "v7"} <= set(signals.credible_set.iloc[0].split(","))
    outcome, design, dosages = regression(study, "Resid-Adj")
    rows = steps_of(study.directory / "out").query("locus == 1 and step == 0 and posterior > 0")
    tests = naive.regress(
        outcome, np.column_stack([design, dosages[signals.id.iloc[1]]]), dosages[rows.id].to_numpy()
    )
    spread, error = sm.OLS(outcome, design).fit().scale ** 0.5, tests.standard_error
    factors = sum(
        stats.norm.pdf(tests.beta, 0, np.hypot(error, share * spread)) / stats.norm.pdf(tests.beta, 0, error)
        for share in (0.05, 0.2, 0.8)
    )
    np.testing.assert_allclose(rows.posterior, factors / factors.sum(), rtol=0.05)
    inside = rows.posterior[rows.in_credible_set]
    assert inside.sum() >= 0.95 and inside.min() > rows.posterior[~rows.in_credible_set].max()


@pytest.mark.parametrize("kernel", ["packed", "dosage"])
def test_a_mixed_model_gives_generalised_least_squares(study, kernel):
    family = np.arange(SAMPLES) // 4
    study.pheno["normal"] += np.random.default_rng(0).normal(0, 0.7, SAMPLES)[family]
    study.pheno["family"] = [f"f{number}" for number in family]
    study.write().scan(*ONE, "--kernel", kernel, "--approach", "Resid-Adj", "--random-effect", "family")
    signals = loci_of(out := study.directory / "out", "--approach", "Resid-Adj").query("locus == 1")
    components = read_record(out)["null_models"]["normal"]["approaches"]["Resid-Adj"]["variance_components"]
    (shared, own), family = (item["estimate"] for item in components), family[10:]
    covariance = shared * np.equal.outer(family, family) + own * np.eye(len(family))
    outcome, design, dosages = regression(study, "Resid-Adj")
    assert len(signals) == 2 and shared > 0.1
    assert_joint(signals, sm.GLS(outcome, np.column_stack([design, dosages[signals.id]]), covariance).fit())


def test_a_backward_step_drops_a_lead_that_only_tags_two_signals():
    rng = np.random.default_rng(0)
    dosages = rng.normal(size=(2000, 3))
    dosages[:, 0] = dosages[:, 1] + dosages[:, 2] + 0.8 * dosages[:, 0]
    outcome, gram = (
        0.4 * dosages[:, 1] + 0.3 * dosages[:, 2] + rng.normal(size=2000),
        dosages.T @ dosages,
    )
    sums = LocusSums(
        outcome @ dosages, gram.diagonal().copy(), gram.__getitem__, outcome @ outcome, 2000, False
    )
    assert select_signals(sums, 5e-8, 1) == [0] and select_signals(sums, 5e-8, 20) == [1, 2]


def test_two_signals_are_found_behind_a_proxy_that_no_single_exchange_improves():
    found = []
    for seed in range(40):  # Mosaics of four founders, in which many variants tag sums of others.
        rng = np.random.default_rng(seed)
        dosages = rng.random((4, 30)).round()[rng.integers(4, size=(2, 1000))].sum(axis=0)
        dosages += rng.normal(0, 0.25, dosages.shape)
        dosages -= dosages.mean(axis=0)
        outcome, gram = dosages[:, :2].sum(axis=1) + rng.normal(size=1000), dosages.T @ dosages
        sums = LocusSums(
            outcome @ dosages, gram.diagonal().copy(), gram.__getitem__, outcome @ outcome, 999, False
        )
        found.append(set(select_signals(sums, 5e-8, 20)) == {0, 1})
    assert sum(found) >= 36


def test_a_distant_shadow_of_a_signal_is_no_locus_of_its_own(study):
    study.genotypes[:, 59] = np.where(np.arange(SAMPLES) % 10, study.genotypes[:, 5], 1)
    study.bim.loc[59, "position"] = 90_000_000
    study.write().scan(*ONE, "--approach", "recommended")
    assert "v59" not in set(loci_of(out := study.directory / "out").id)
    assert "v59" in set(loci_of(out, "--ld-window", "2e7").id)


def test_ld_joins_distant_hits_and_distance_alone_does_not(study):
    study.bim.loc[8:39, "position"] += 4_000_000
    study.write().scan(*ONE, "--approach", "recommended")
    found = loci_of(out := study.directory / "out").query("locus == 1")
    assert len(found) == 2 and found.locus_end.iloc[0] - found.locus_start.iloc[0] > 4_000_000
    assert loci_of(out, "--ld-window", "1e6").locus.max() == 4


def test_genotypes_that_are_not_kept_are_read_again(study, monkeypatch):
    study.scan(*ONE, "--approach", "recommended", "--kernel", "packed")
    expected, steps = loci_of(out := study.directory / "out"), steps_of(out)
    monkeypatch.setattr(genotypes, "_KEPT_BYTES", 0)
    monkeypatch.setattr("gwas2stage.engine.blocks._MOST_BLOCK_BYTES", 1)
    found = gwas2stage.loci(out, overwrite=True, threads=2, quiet=True).loci()
    assert list(found.credible_set) == list(expected.credible_set)
    pd.testing.assert_frame_equal(steps_of(out), steps, atol=1e-6)


def test_rare_variants_and_those_that_the_run_filtered_are_in_no_row(study):
    study.genotypes[:, 12] = np.arange(SAMPLES) == 20
    study.pheno.loc[20, "normal"] += 15
    (listed := study.directory / "exclude.txt").write_text("v6\n")
    study.write().scan(*ONE, "--approach", "Resid-Adj", "--exclude", listed)
    out = study.directory / "out"
    assert "v12" not in set(loci_of(out, "--approach", "Resid-Adj").id)
    assert {"v6", "v11", "v12"} & set(steps_of(out).id) == {"v11"}
    assert "v12" in set(loci_of(out, "--approach", "Resid-Adj", "--mac", "0").id)


@pytest.mark.parametrize(("model", "coded"), [("dominant", 1), ("recessive", 2)])
def test_signals_follow_the_genetic_model(study, model, coded):
    study.scan(*ONE, "--approach", "Resid-Adj", "--genetic-model", model, "--hit-threshold", "1e-4")
    signals = loci_of(study.directory / "out", "--approach", "Resid-Adj").query("locus == 1")
    frequencies = np.nanmean(study.genotypes[10:], axis=0) / 2
    np.testing.assert_allclose(
        signals.effect_allele_frequency, [frequencies[int(name[1:])] for name in signals.id]
    )
    study.genotypes = np.where(np.isnan(study.genotypes), np.nan, study.genotypes >= coded)
    outcome, design, dosages = regression(study, "Resid-Adj")
    assert len(signals) >= 2
    assert_joint(signals, sm.OLS(outcome, np.column_stack([design, dosages[signals.id]])).fit())
