"""`--polygenic` and `--pred`: the products, the calibration and gain, the exact model, and saved fits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed

from gwas2stage.genotypes.coding import bed_rows
from gwas2stage.models.polygenic.solver import Solver
from gwas2stage.products.packed.residuals import Residuals
from tests import naive
from tests.support import (
    SIXTH,
    assert_same_results,
    make_study,
    read_record,
    read_results,
    refusal,
    succeed,
)

PAIRS, EACH = 1100, 300
RECOMMENDED = ["--approach", "recommended"]


def siblings(directory, pairs=PAIRS, each=EACH):
    """Sibling pairs with four chromosomes, of which the last affects nothing, and the true effects."""
    study, rng = make_study(directory, 2 * pairs, 4 * each, missing=0), np.random.default_rng(1)
    parents = np.repeat(rng.random((4, pairs, 4 * each)) < rng.uniform(0.1, 0.5, 4 * each), 2, axis=1)
    calls = np.where(rng.random((2, 2 * pairs, 4 * each)) < 0.5, parents[:2], parents[2:]).sum(axis=0)
    effects = rng.normal(size=4 * each) * (rng.random(4 * each) < 0.06) * (np.arange(4 * each) < 3 * each)
    effects *= 0.8 / (calls @ effects).std()
    errors = 0.6 * np.repeat(rng.normal(size=pairs), 2) + 0.4 * rng.normal(size=2 * pairs)
    traits = {"y": calls @ effects + 0.3 * study.covar.pc + errors, "noise": rng.normal(size=2 * pairs)}
    study.pheno = study.pheno[["FID", "IID"]].assign(**traits)
    study.genotypes = np.where(rng.random(calls.shape) < 0.005, np.nan, calls)
    study.genotypes[:, 5] = 0
    study.bim["chromosome"] = (1 + np.arange(4 * each) // each).astype(str)
    return study.write(), effects


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    study, effects = siblings(tmp_path_factory.mktemp("siblings"))
    return study, effects, study.scan("--polygenic", "--kernel", "packed", out="whole")


def rows(table, trait="y", approach=SIXTH):
    return table.query("trait == @trait and approach == @approach").reset_index(drop=True)


def copy_of(study, directory):
    tables = {name: getattr(study, name).copy() for name in ("genotypes", "fam", "bim", "pheno", "covar")}
    return replace(study, directory=directory, **tables)


@pytest.mark.parametrize(("people", "columns", "threads"), [(37, 1, 1), (9000, 11, 2)])
def test_both_products_are_the_plain_ones(people, columns, threads):
    rng = np.random.default_rng(people)
    counts = rng.integers(0, 3, (256, -(-people // 256) * 256), np.int8)
    centred = (counts[:200, :people] - 1.0) - (means := counts[:200, :people].mean(axis=1) - 1)[:, None]
    present = rng.random((people, columns)) < 0.8
    values, calls = rng.normal(size=present.shape) * present, bed_rows(counts)
    residuals = Residuals(values, present, threads, map)
    effects = residuals.subtract(calls, means, rng.normal(0, 0.02, (200, columns)))
    values -= present * (centred.T @ effects)
    np.testing.assert_allclose(residuals.times(calls, means), centred @ values, atol=0.005 * people**0.5)
    np.testing.assert_allclose(residuals.values(), values, atol=1e-5)


def test_the_score_gains_power_and_leaves_beta_unshrunk_and_siblings_calibrated(fitted):
    study, effects, found = fitted
    plain, record = study.scan(out="plain"), read_record(study.directory / "whole")["null_models"]
    score = record["y"]["polygenic"]
    assert score["related_pairs"] == pytest.approx(PAIRS, rel=0.1) and score["gain"] > 1.3
    assert score["heritability"] == pytest.approx(0.55, abs=0.1) and score["variants"] == 4 * EACH - 1
    for approach in ("Resid-Adj", SIXTH, "RN-Resid-Unadj"):
        ours, before = (rows(table, "y", approach) for table in (found, plain))
        assert (before.score_z[-EACH:] ** 2).mean() > 1.2
        assert (ours.score_z[-EACH:] ** 2).mean() == pytest.approx(1, abs=0.17)
    ours, before = (rows(table, "y", "Resid-Adj").fillna({"beta": 0}) for table in (found, plain))
    assert ours.beta @ effects / (before.beta @ effects) == pytest.approx(1, abs=0.05)
    assert ((ours.beta - effects) / ours.standard_error).std() == pytest.approx(1, abs=0.08)
    assert not record["noise"]["polygenic"]["used"]
    assert_same_results(rows(found, "noise"), rows(plain, "noise"))


def test_sample_order_threads_other_traits_and_streaming_change_nothing(fitted, tmp_path, monkeypatch):
    study, order = copy_of(fitted[0], tmp_path), np.random.default_rng(0).permutation(2 * PAIRS)
    study.fam, study.genotypes = study.fam.iloc[order], study.genotypes[order]
    monkeypatch.setattr("gwas2stage.study.polygenic.genotypes._MOST_HELD_BYTES", 0)
    found = study.write().scan("--polygenic", *RECOMMENDED, "--pheno-name", "y", "--threads", 1)
    assert "streamed" in (tmp_path / "out/run.log").read_text()
    assert_same_results(found, rows(fitted[2]))


def test_a_fit_resumes_after_a_kill_and_its_file_serves_shards_and_sets(fitted, tmp_path, monkeypatch):
    study, null, out, passes = fitted[0], tmp_path / "null.zip", tmp_path / "out", []
    advance = Solver.advance

    def interrupted(*arguments):
        passes.append(None)
        if len(passes) == 3:
            raise KeyboardInterrupt
        advance(*arguments)

    monkeypatch.setattr(Solver, "advance", interrupted)
    monkeypatch.setattr("gwas2stage.study.polygenic.scores.SECONDS_BETWEEN_CHECKPOINTS", 0)
    words = ["fit", *study.inputs, "--polygenic", "--out", null]
    assert "stopped" in refusal(*words)
    assert "Resuming a polygenic fit after pass 2" in succeed(*words).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["null.zip"]
    saved = ["--bfile", study.prefix, "--null", null]
    for shard in ("1/2", "2/2"):
        succeed("scan", *saved, "--shard", shard, "--kernel", "dosage", "--out", out)
    succeed("merge", out)
    assert_same_results(read_results(out), fitted[2])
    # A window of one variant is that variant's score test.
    succeed("sets", *saved, "--window", 130, "--max-maf", 0.5, "--chr", 2, "--out", tmp_path / "sets")
    sets, variants = rows(read_results(tmp_path / "sets", "sets")), rows(fitted[2]).query("chromosome == '2'")
    np.testing.assert_allclose(np.log(sets.burden_p_value), np.log(variants.score_p_value), 1e-4, 1e-5)


def test_other_genotypes_missing_values_x_and_a_mixed_model_work_together(fitted, tmp_path):
    study = copy_of(fitted[0], tmp_path)
    array = {"fid": study.fam.FID[9:], "iid": study.fam.IID[9:], "chromosome": "chr" + study.bim.chromosome}
    to_bed(tmp_path / "array.bed", study.genotypes[9:].copy(), properties=array)
    study.pheno["gaps"] = study.pheno.y.mask(np.arange(2 * PAIRS) % 3 == 0)
    study.covar["home"] = [f"h{index // 2}" for index in range(2 * PAIRS)]
    study.bim.loc[3 * EACH + 150 :, "chromosome"] = "X"
    on_x = study.genotypes[:, -150:]
    on_x[(study.fam.sex == 1).to_numpy()[:, None] & (on_x == 1)] = 2
    options = ["--polygenic", "--model-bfile", tmp_path / "array", *RECOMMENDED, "--pheno-name", "y,gaps"]
    for more in ([], ["--random-effect", "home"]):
        found = study.write().scan(*options, "--covar-name", "age,pc", *more)
        for trait in ("y", "gaps"):
            ours = rows(found, trait)
            assert (ours.score_z[-EACH:] ** 2).mean() == pytest.approx(1, abs=0.2)
            assert ours.score_z[:-EACH].corr(rows(fitted[2]).score_z[:-EACH]) > 0.8
    assert "lacks 9 of the 2,200 samples" in (tmp_path / "out/run.log").read_text()


def test_a_small_study_gets_the_mixed_model_of_the_other_chromosomes(tmp_path):
    study, _ = siblings(tmp_path, 150, 100)
    study.genotypes = np.nan_to_num(study.genotypes)
    succeed("fit", *study.write().inputs, "--polygenic", "--pheno-name", "y", "--out", tmp_path / "null.zip")
    succeed("scan", "--bfile", study.prefix, "--null", tmp_path / "null.zip", "--out", tmp_path / "loco")
    succeed("grm", "--bfile", study.prefix, "--not-chr", 2, "--out", tmp_path / "k")
    expected = study.scan("--grm", tmp_path / "k.grm.bin", "--chr", 2, "--pheno-name", "y")
    assert_same_results(read_results(tmp_path / "loco").query("chromosome == '2'"), expected, 1e-4)
    plain, loco = rows(study.scan(out="plain")), rows(read_results(tmp_path / "loco"))
    gain = read_record(tmp_path / "loco")["null_models"]["y"]["polygenic"]["gain"]
    assert gain == pytest.approx((loco.standard_error**-2).sum() / (plain.standard_error**-2).sum(), rel=0.04)


def test_regenie_s_predictions_are_an_offset_for_their_own_chromosome(fitted, tmp_path):
    study, effects = copy_of(fitted[0], tmp_path), fitted[1]
    study.genotypes, study.bim = study.genotypes[::2, :EACH], study.bim[:EACH]
    study.fam, study.pheno, study.covar = (table[::2] for table in (study.fam, study.pheno, study.covar))
    others = np.nan_to_num(fitted[0].genotypes[::2, EACH:]) @ effects[EACH:]
    table = pd.DataFrame(0.0, range(1, 24), study.fam.FID + "_" + study.fam.IID)
    table.loc[1] = others / 3
    table.iloc[:, ::-1].to_csv(tmp_path / "fit_1.loco.gz", sep=" ", index_label="FID_IID")
    (listing := tmp_path / "fit_pred.list").write_text("y /moved/since/fit_1.loco.gz\n")
    found = rows(study.write().scan("--pred", listing, "--pheno-name", "y"), "y", "Resid-Adj")
    study.covar["score"], study.genotypes = others, np.delete(study.genotypes, 5, axis=1)
    expected = naive.scan(study, "y", "Resid-Adj")
    np.testing.assert_allclose(found.score_z.dropna(), expected.score_z, atol=0.25, rtol=0.02)
    assert "no line for the trait 'noise'" in refusal(
        "scan", *study.inputs, "--pred", listing, "--out", tmp_path / "b"
    )


def test_one_chromosome_and_stray_options_are_refused(study):
    words = ["scan", *study.inputs, "--out", study.directory / "out"]
    assert "two autosomes" in refusal(*words, "--polygenic")
    assert "goes with --polygenic" in refusal(*words, "--model-bfile", study.prefix, status=2)
