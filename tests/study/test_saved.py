"""`fit`, and scans from the file that it writes."""

import json
import stat
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import gwas2stage
from gwas2stage.genome import HUMAN
from gwas2stage.study.saved import SavedStudy
from tests import formats, naive
from tests.runs import SCAN, SETS, assert_same_run, with_x
from tests.support import (
    assert_same_results,
    make_study,
    needs,
    read_record,
    read_results,
    refusal,
    succeed,
)


@pytest.fixture
def fitted(study, tmp_path):
    """A study with X and with missing values, and its saved models. One trait is measured in women only."""
    study.pheno.loc[:9, "normal"] = np.nan
    study.pheno.loc[study.fam.sex == 1, "skewed"] = np.nan
    study.covar.loc[20:24, "age"] = np.nan
    succeed("fit", *with_x(study).inputs, "--out", tmp_path / "null.zip")
    return study, tmp_path / "null.zip"


def scan_saved(null, *words, command=SCAN):
    succeed(*command, *words, "--null", null, "--out", null.parent / "saved", "--overwrite")
    return read_results(null.parent / "saved", "variants" if command == SCAN else "sets")


def rearranged(study, rows):
    fam = study.fam.iloc[rows].reset_index(drop=True)
    return replace(
        study, directory=study.directory / "other", genotypes=study.genotypes[rows], fam=fam
    ).write()


@pytest.mark.parametrize("command", [SCAN, SETS], ids=["scan", "sets"])
def test_saved_models_give_the_run_that_the_tables_give(fitted, tmp_path, command):
    study, null = fitted
    succeed(*command, *study.inputs, "--out", tmp_path / "whole")
    (tmp_path / "pheno.tsv").unlink()
    scan_saved(null, "--bfile", study.prefix, command=command)
    assert_same_run(tmp_path / "saved", tmp_path / "whole")
    saved, whole = read_record(tmp_path / "saved"), read_record(tmp_path / "whole")
    for key in ("null_models", "chromosome_x_null_models", "samples", "conventions"):
        assert saved[key] == whole[key]
    assert "pheno.tsv" in saved["saved_null_models"]["command"]
    assert "Dropped 5: missing covariate age" in (tmp_path / "saved/run.log").read_text()


def test_saved_models_agree_with_the_definition(study, tmp_path):
    null = gwas2stage.fit(
        bfile=study.prefix, pheno=study.tables[1], covar=study.tables[3], out=tmp_path / "a/b"
    )
    found = scan_saved(null, "--bfile", study.prefix).query(
        "trait == 'skewed' and approach == 'RN-Resid-Adj'"
    )
    naive.assert_accurate(found, naive.scan(study, "skewed", "RN-Resid-Adj"))


def test_the_file_is_private_reproducible_and_shares_what_the_models_share(fitted, tmp_path):
    study, null = fitted
    succeed("fit", *study.inputs, "--out", tmp_path / "again.zip", "--threads", 1)
    assert null.read_bytes() == (tmp_path / "again.zip").read_bytes()
    assert stat.S_IMODE(null.stat().st_mode) == 0o600
    assert "s20" not in SavedStudy(null).ids.individual.to_pylist()
    saved = SavedStudy(null)
    loaded = saved.load(np.arange(len(saved.ids)), saved.genome, saved.ids.sex)
    assert loaded.models[0].design.covariates is loaded.models[1].design.covariates
    assert [x is model for x, model in zip(loaded.models_for("X"), loaded.models, strict=True)] == [
        False,
        True,
    ]


@pytest.mark.parametrize("kernel", ["dosage", "packed"])
@pytest.mark.parametrize("command", [SCAN, SETS], ids=["scan", "sets"])
@pytest.mark.parametrize("shuffled", [False, True], ids=["more", "shuffled"])
def test_genotypes_with_more_samples_or_another_order(fitted, command, kernel, shuffled):
    study, null = fitted
    expected = study.run(*command)
    rows = np.random.default_rng(1).permutation(230) if shuffled else np.arange(-9, 221)
    other = rearranged(study, rows % 203)
    extra = (rows < 0) | (rows >= 203)
    other.fam.loc[extra, "IID"] += "x"
    found = scan_saved(null, "--bfile", other.write().prefix, "--kernel", kernel, command=command)
    assert_same_results(found, expected)


@needs("plink2")
@needs("bcftools")
def test_other_formats_take_the_saved_sex(fitted, tmp_path):
    study, null = fitted
    expected = study.scan()
    other = rearranged(study, np.arange(203)[::-1])
    other.fam["sex"] = 0
    converted = formats.convert(["--bfile", other.write().prefix], tmp_path / "formats", dosages=False)
    for name in ("pgen", "vcf", "bgen-1.3-indexed"):
        found = scan_saved(null, *converted[name], "--threads", 1)
        assert_same_results(found.drop(columns="info"), expected.drop(columns="info"))


@pytest.mark.parametrize("shuffled", [False, True], ids=["same", "shuffled"])
@pytest.mark.parametrize("model", ["households", "groups", "grm"])
def test_mixed_models(study, tmp_path, model, shuffled):
    rng = np.random.default_rng(2)
    homes = rng.integers(0, 60, 203)
    study.pheno["home"] = [f"h{home}" for home in homes]
    study.pheno["normal"] += rng.normal(size=60)[homes]
    matrix = np.cov(np.column_stack([rng.normal(size=(60, 200))[homes], rng.normal(size=(203, 200))]))
    np.savetxt(tmp_path / "kin.rel", matrix, delimiter="\t")
    study.fam[["FID", "IID"]].to_csv(tmp_path / "kin.rel.id", sep="\t", index=False, header=False)
    options = {
        "households": ["--random-effect", "home"],
        "groups": ["--variance-group", "clinic"],
        "grm": ["--grm", tmp_path / "kin.rel"],
    }[model] + ["--pheno-name", "normal"]
    expected = study.write().scan(*options)
    succeed("fit", *study.inputs, *options, "--out", tmp_path / "null.zip")
    other = rearranged(study, rng.permutation(203)) if shuffled else study
    assert_same_results(scan_saved(tmp_path / "null.zip", "--bfile", other.prefix), expected, 1e-5)


def test_genotypes_that_lack_a_sample_are_refused(fitted, tmp_path):
    study, null = fitted
    other = rearranged(study, np.delete(np.arange(203), [20, 50, 51]))
    line = refusal("scan", "--bfile", other.prefix, "--null", null, "--out", tmp_path / "out")
    assert "lacks 2 of the " in line and "'s50'" in line


def test_chromosome_x_needs_its_models_and_the_same_sex(fitted, tmp_path):
    study, null = fitted
    words = ["scan", "--bfile", study.prefix, "--out", tmp_path / "out", "--overwrite"]
    succeed("fit", *study.inputs, "--chr", "1-22", "--out", tmp_path / "autosomes.zip")
    assert "no models for chromosome X" in refusal(*words, "--null", tmp_path / "autosomes.zip")
    study.fam.loc[100, "sex"] = 3 - study.fam.sex[100]
    study.pheno.loc[100, "normal"] = 1
    study.write()
    assert "sample 's100' another sex" in refusal(*words, "--null", null)
    succeed(*words, "--null", null, "--chr", 1)


def test_fit_refuses_before_it_works(fitted, tmp_path):
    study, null = fitted
    before = null.read_bytes()
    assert "--overwrite" in refusal("fit", *study.inputs, "--out", null)
    assert "is a directory" in refusal("fit", *study.inputs, "--out", tmp_path)
    assert "cannot be written" in refusal("fit", *study.inputs, "--out", null / "inside")
    refusal("fit", *study.inputs, "--pheno-name", "absent", "--out", null, "--overwrite")
    assert null.read_bytes() == before
    line = refusal("scan", *study.inputs, "--null", null, "--out", tmp_path / "out", status=2)
    assert "--pheno shapes the null models" in line


def rewritten(null, change):
    path = null.with_name("changed.zip")
    with zipfile.ZipFile(null) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))
    return path


def test_foreign_and_later_files_are_refused(fitted, tmp_path):
    study, null = fitted
    words = ["scan", "--bfile", study.prefix, "--out", tmp_path / "out", "--null"]
    np.savez(tmp_path / "other.npz", values=np.ones(3))
    (tmp_path / "empty").touch()
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    objects = (tmp_path / "objects.npy").read_bytes()
    pickled = rewritten(null, lambda name, data: objects if name.endswith("/0.npy") else data)
    for path in (tmp_path / "other.npz", tmp_path / "empty", tmp_path / "pheno.tsv", pickled):
        assert refusal(*words, path) == f"Error: {path} is damaged, or is not a file that `fit` wrote"
    assert "No such file" in refusal(*words, tmp_path / "absent")
    later = rewritten(null, lambda _, data: data.replace(b'"format_version": 2', b'"format_version": 99'))
    assert "later gwas2stage" in refusal(*words, later)


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    study, null, damaged = make_study(tmp_path, samples=600), tmp_path / "null.zip", tmp_path / "damaged.zip"
    succeed("fit", *study.inputs, "--approach", "Resid-Adj", "--pheno-name", "normal", "--out", null)

    def described(path):
        (model,) = SavedStudy(path).load(np.arange(600), HUMAN, np.zeros(600, int)).models
        return (
            model.design.basis().tobytes(),
            model.fits["Resid-Adj"].projected.tobytes(),
            json.dumps(model.record.to_json()),
        )

    data, expected, rng, refused = null.read_bytes(), described(null), np.random.default_rng(3), 0
    shorter = data.replace(b"(600,)", b"(100,)")
    places = [*rng.integers(0, len(data), 150), *rng.integers(len(data) - 600, len(data), 150)]
    flipped = (data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :] for at in places)
    for content in (shorter, data[:-30], data[: len(data) // 2], *flipped):
        damaged.write_bytes(content)
        try:
            assert described(damaged) == expected
        except gwas2stage.InputError:
            refused += 1
    assert refused > 150
