"""Finding a run's inputs again, and keeping the files of `loci` in step with its results."""

import json
import shutil

import pandas as pd
import pytest

import gwas2stage
from gwas2stage.results.tables.loci import read_loci
from tests.commands.loci.support import ONE, linked_study, loci_of
from tests.support import needs, plink2, refusal, succeed

QUICK = [*ONE, "--approach", "recommended"]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    study = linked_study(tmp_path_factory.mktemp("loci"))
    study.scan(*QUICK)
    return loci_of(study.directory / "out")


@pytest.fixture
def study(tmp_path):
    return linked_study(tmp_path / "in put")


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


def test_relative_paths_are_found_from_elsewhere_and_after_a_move(study, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(study.directory)
    inputs = ["--bfile", "study", "--pheno", "pheno.tsv", "--covar", "../in put/covar.tsv"]
    succeed("scan", *inputs, *QUICK, "--write-scores", "scores.tsv", "--out", out := tmp_path / "out")
    (study.directory / "scores.tsv").unlink()
    monkeypatch.chdir(tmp_path)
    assert_same(loci_of(out), expected)
    assert not list(tmp_path.rglob("scores.tsv"))

    moved = study.directory.rename(tmp_path / "moved")
    assert "--bfile again" in refusal("loci", out, "--overwrite")
    assert_same(loci_of(out, "--look-in", moved), expected)
    (moved / "pheno.tsv").rename(renamed := tmp_path / "traits.tsv")
    assert_same(
        loci_of(out, "--bfile", moved / "study", "--pheno", renamed, "--covar", moved / "covar.tsv"), expected
    )
    assert "without --vcf" in refusal("loci", out, "--overwrite", "--vcf", renamed)


@pytest.mark.parametrize("changed", ["pheno.tsv", "study.bed"])
def test_changed_inputs_are_refused_and_the_earlier_loci_stay(study, changed):
    study.scan(*QUICK)
    loci_of(out := study.directory / "out")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    if changed == "pheno.tsv":
        study.pheno.loc[30, "normal"] += 1
    else:
        study.genotypes[:, 5] = study.genotypes[::-1, 5]
    study.write()
    assert f"{changed} is not as the run read it" in refusal("loci", out, "--overwrite")
    assert before == {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_genotypes_too_large_to_hash_are_checked_by_their_hits(study, expected, monkeypatch):
    monkeypatch.setattr("gwas2stage.results.provenance._HASHED_BYTES", 0)
    study.scan(*QUICK)
    assert_same(loci_of(out := study.write().directory / "out"), expected)
    study.genotypes[:, 5] = study.genotypes[::-1, 5]
    assert "have changed" in refusal("loci", study.write().directory / "out", "--overwrite")
    assert (out / "loci.tsv").exists()


def test_saved_models_are_loaded_or_else_fitted_again(study, expected):
    null, out = study.directory / "null.zip", study.directory / "out"
    succeed("fit", *study.inputs, *QUICK, "--out", null)
    for shard in "1/2", "2/2":
        succeed("scan", "--bfile", study.prefix, "--null", null, "--shard", shard, "--out", out)
    succeed("merge", out)
    (study.directory / "pheno.tsv").unlink()
    assert_same(loci_of(out), expected)
    null.unlink()
    assert_same(loci_of(study.write().directory / "out"), expected)


@needs("plink2")
def test_joined_runs_each_have_their_own_genotypes(study, expected):
    for name, chosen in ("a", "1"), ("b", "2,X"):
        plink2(
            "--bfile", study.prefix, "--chr", chosen, "--make-pgen", "--out", prefix := study.directory / name
        )
        succeed("scan", "--pfile", prefix, *study.tables, *QUICK, "--out", f"{prefix}-out")
    succeed(
        "merge", *(study.directory / f"{name}-out" for name in "ba"), "--out", out := study.directory / "out"
    )
    assert_same(loci_of(out), expected)


def test_a_table_in_memory_is_given_again(study, expected):
    options = {"approach": "recommended", "pheno_name": "normal", "covar": study.directory / "covar.tsv"}
    results = gwas2stage.scan(bfile=study.prefix, pheno=study.pheno, quiet=True, **options)
    with pytest.raises(gwas2stage.InputError, match="give --pheno again"):
        gwas2stage.loci(results, quiet=True)
    found = gwas2stage.loci(results, pheno=study.pheno, quiet=True)
    assert found is results and list(found.loci().credible_set) == list(expected.credible_set)


def test_a_filtered_run_gives_the_same_signals(study, expected):
    study.scan(*QUICK, "--max-p", "1e-4")
    assert_same(loci_of(out := study.directory / "out"), expected)
    assert "--max-p" in refusal("loci", out, "--overwrite", "--hit-threshold", "1e-3")


def test_traits_and_approaches(study, expected):
    study.pheno["second"] = -study.pheno.normal
    study.write().scan("--approach", "recommended,Resid-Adj")
    found = loci_of(out := study.directory / "out")
    assert list(found.trait) == ["normal"] * 4 + ["second"] * 4 and list(found.id) == 2 * list(expected.id)
    assert set(loci_of(out, "--trait", "second").trait) == {"second"}
    assert loci_of(out, "--trait", "skewed").empty
    assert "was not run" in refusal("loci", out, "--overwrite", "--approach", "RN-Trait-Adj")
    assert "no trait" in refusal("loci", out, "--overwrite", "--trait", "third")

    run, structure = gwas2stage.Results(out).record, {"variants": 9, "mean_chi2": 2, "inflation": 2}
    run["null_models"]["normal"] |= {"recommended": None, "structure": structure}
    (out / "run.json").write_text(json.dumps(run))
    assert set(loci_of(out).trait) == {"second"}
    assert "No approach is recommended" in refusal("loci", out, "--overwrite", "--trait", "normal")
    assert len(loci_of(out, "--trait", "normal", "--approach", "Resid-Adj")) == 4


def test_loci_go_with_their_results_and_a_users_files_stay(study, tmp_path):
    study.scan(*QUICK)
    loci_of(out := study.directory / "out")
    assert "--overwrite" in refusal("loci", out)
    found = read_loci(gwas2stage.Results(out))
    assert len(found.signals) == 4 and set(found.variants("normal", 3)["chromosome"].to_pylist()) == {"X"}
    shutil.copytree(out / "loci", tmp_path / "earlier")
    (out / "loci/notes.txt").write_text("mine")
    study.scan(*QUICK, "--chr", "2")
    assert not (out / "loci.tsv").exists() and [path.name for path in (out / "loci").iterdir()] == [
        "notes.txt"
    ]
    shutil.copytree(tmp_path / "earlier", out / "loci", dirs_exist_ok=True)
    assert read_loci(gwas2stage.Results(out)) is None

    (out / "loci.tsv").write_text("mine")
    assert "is not from `gwas2stage loci`" in refusal("loci", out, "--overwrite")
    study.scan(*QUICK)
    assert (out / "loci.tsv").read_text() == "mine"
    study.run("sets", *QUICK, "--window", "50000", "--max-maf", "0.5", "--chr", "2")
    assert "set tests" in refusal("loci", out)
