"""What a run says of each trait: whether RN-Resid-Adj holds, and whether structure is left out."""

import stat

import numpy as np
import pandas as pd
import pytest

from tests import naive
from tests.support import SIXTH, make_study, read_record, read_summary, refusal, succeed


def test_the_paper_s_approach_is_doubted_where_it_fails_and_for_the_right_reason(tmp_path):
    study, rng = make_study(tmp_path, samples=3000, variants=8), np.random.default_rng(2)
    pc, errors = study.covar.pc, rng.normal(size=(4, 3000))
    study.pheno["by_clinic"] = errors[0] * (1 + (study.covar.clinic == "east") / 2)
    study.pheno["curved"] = 0.03 * study.covar.age + 0.15 * pc**2 + errors[1]
    study.pheno["zeros"] = (0.3 * pc + errors[2]).clip(0)
    study.write().scan()
    summary = read_summary(tmp_path / "out")
    assert set(summary[summary.recommended].approach) == {SIXTH} and summary.recommended.sum() == 10
    said = summary.groupby("trait").verdict.first()
    assert "can be trusted too" in said["normal"]
    assert "spread of its scores varies with clinic:east" in said["by_clinic"]
    assert "follow pc along a curve" in said["curved"] and "share one value" in said["zeros"]
    study.scan("--variance-group", "clinic", "--pheno-name", "by_clinic", "--approach", "recommended")
    assert "can be trusted too" in read_summary(tmp_path / "out").verdict[0]


def cohort(directory, kind, samples=1200, variants=1500):
    """A heritable trait and one of pure noise, in unrelated people, families of six, or two populations."""
    study, rng = make_study(directory, samples, variants), np.random.default_rng(3)
    frequencies, group = rng.uniform(0.1, 0.9, variants), np.arange(samples) % 2
    if kind == "populations":
        frequencies = frequencies + np.outer(group, rng.normal(0, 0.03, variants)).clip(-0.09, 0.09)
    alleles = rng.random((4, samples, variants)) < frequencies
    if kind == "families":
        alleles = alleles[:, np.arange(samples) // 6]
    inherited = rng.random((2, samples, variants)) < 0.5
    study.genotypes = np.where(inherited, alleles[:2], alleles[2:]).sum(axis=0).astype(float)
    genetic = study.genotypes @ rng.normal(size=variants)
    heritable = 1.5 * genetic / genetic.std() + rng.normal(size=samples) + 3 * group * (kind == "populations")
    study.pheno = study.pheno[["FID", "IID"]].assign(heritable=heritable, noise=rng.normal(size=samples))
    study.bim["chromosome"] = 1 + np.arange(variants) // 150
    return study.write()


@pytest.mark.parametrize("kind", ["families", "populations"])
def test_structure_that_inflates_a_trait_withdraws_its_recommendation(tmp_path, kind):
    study, out = cohort(tmp_path, kind), tmp_path / "out"
    said = succeed("scan", *study.inputs, "--out", out, "--kernel", "packed").stderr
    summary = read_summary(out)
    assert set(summary[summary.recommended].trait) == {"noise"}
    assert "heritable: No approach is recommended" in said and "--grm" in said
    words = ["export", out, "--trait", "heritable", "--format", "metal", "--out", tmp_path / "e.tsv"]
    assert "give --approach" in refusal(*words)
    succeed(*words, "--approach", "recommended")
    # Neither a filter nor a shard changes the verdict, and the remedy lifts it.
    found = read_record(out)["null_models"]["heritable"]["structure"]
    study.scan("--chr", "3", "--pheno-name", "heritable")
    assert read_record(out)["null_models"]["heritable"]["structure"] == pytest.approx(found, rel=1e-4)
    succeed("grm", "--bfile", study.prefix, "--out", tmp_path / "k")
    study.scan("--grm", tmp_path / "k.grm.bin", "--approach", "recommended")
    assert read_summary(out).recommended.all()


def test_polygenic_signal_in_unrelated_people_keeps_the_recommendation(tmp_path):
    cohort(tmp_path, "unrelated").scan("--approach", "recommended", "--pheno-name", "heritable")
    summary = read_summary(tmp_path / "out")
    assert summary.lambda_gc[0] > 1.4 and summary.recommended.all()


def test_the_written_scores_give_the_recommended_results_by_ordinary_regression(study):
    study.pheno["skewed"] = study.pheno.skewed.round().mask(np.arange(203) % 9 == 0)
    path = study.directory / "scores.tsv"
    found = study.write().scan("--approach", "recommended", "--write-scores", path).query("trait == 'skewed'")
    study.pheno = pd.read_csv(path, sep="\t")
    assert study.pheno.skewed.count() == 180 and stat.S_IMODE(path.stat().st_mode) == 0o600
    naive.assert_accurate(found, naive.scan(study, "skewed", "Resid-Adj"))
    words = ["fit", *study.inputs, "--write-scores", path, "--out"]
    succeed(*words, study.directory / "same.zip")
    assert "--overwrite" in refusal(*words, study.directory / "other.zip", "--pheno-name", "normal")
