import numpy as np
import pandas as pd
import pytest

import gwas2stage
from tests.support import make_study, needs, plink2, refusal, succeed


@pytest.fixture
def study(tmp_path):
    study = make_study(tmp_path, samples=601, variants=1100, frequencies=(0.001, 0.999))
    study.genotypes[:, 5], study.genotypes[:, 6], study.genotypes[:, 7] = 0, np.nan, 1
    study.genotypes[:, 8] = np.arange(601) == 0
    study.genotypes[1], study.genotypes[3, :500] = study.genotypes[2], study.genotypes[4, :500]
    study.bim["chromosome"] = np.repeat(["1", "2", "22", "X"], [500, 300, 200, 100])
    return study.write()


def definition(genotypes, maf=0.001):
    genotypes = genotypes[:, ~np.isnan(genotypes).all(axis=0)]
    frequency = np.nanmean(genotypes, axis=0) / 2
    used = np.minimum(frequency, 1 - frequency) >= maf
    scores = (genotypes - 2 * frequency)[:, used] / np.sqrt(2 * frequency * (1 - frequency))[used]
    counts = (1.0 - np.isnan(scores)) @ (1.0 - np.isnan(scores)).T
    return np.nan_to_num(scores) @ np.nan_to_num(scores).T / counts, counts


def written(prefix, ending="bin"):
    return np.fromfile(f"{prefix}.grm.{ending}", "<f4")


def assert_matrix(prefix, genotypes, **settings):
    matrix, counts = definition(genotypes, **settings)
    lower = np.tril_indices(len(matrix))
    np.testing.assert_allclose(written(prefix), matrix[lower], atol=2e-6)
    np.testing.assert_array_equal(written(prefix, "N.bin"), counts[lower])


@pytest.mark.parametrize("memory", [10**10, 3 * 10**6])
def test_dense_matrix_meets_the_definition_in_one_pass_or_many(study, tmp_path, monkeypatch, memory):
    monkeypatch.setattr("gwas2stage.commands.grm.command.allowed_memory", lambda: memory)
    assert (
        gwas2stage.grm(bfile=study.prefix, out=tmp_path / "new" / "k.v1") == tmp_path / "new" / "k.v1.grm.bin"
    )
    assert_matrix(tmp_path / "new" / "k.v1", study.genotypes[:, :1000])


@needs("plink2")
def test_it_agrees_with_plink(study, tmp_path):
    succeed("grm", "--bfile", study.prefix, "--maf", 0.01, "--out", tmp_path / "mine")
    plink2(
        "--bfile",
        study.prefix,
        "--autosome",
        "--maf",
        0.01,
        "--geno",
        0.5,
        "--make-grm-bin",
        "--out",
        tmp_path / "p",
    )
    np.testing.assert_allclose(written(tmp_path / "mine"), written(tmp_path / "p"), atol=2e-6)
    for ending in ("N.bin", "id"):
        assert (tmp_path / f"mine.grm.{ending}").read_bytes() == (tmp_path / f"p.grm.{ending}").read_bytes()


def test_filters_choose_the_samples_and_variants(study, tmp_path):
    study.fam[["FID", "IID"]][::2].to_csv(tmp_path / "keep", sep=" ", index=False)
    words = ["--keep", tmp_path / "keep", "--not-chr", "chr2", "--maf", 0.1]
    succeed("grm", "--bfile", study.prefix, *words, "--out", tmp_path / "k")
    assert_matrix(tmp_path / "k", study.genotypes[::2, np.r_[:500, 800:1000]], maf=0.1)
    assert (tmp_path / "k.grm.id").read_text().splitlines()[:2] == ["f0\ts0", "f2\ts2"]


def test_sparse_matrix_keeps_the_diagonal_and_the_close_pairs(study, tmp_path):
    succeed("grm", "--bfile", study.prefix, "--sparse", 0.3, "--out", tmp_path / "k")
    row, column, values = pd.read_csv(tmp_path / "k.grm.sp", sep="\t", header=None).T.to_numpy()
    matrix = np.tril(definition(study.genotypes[:, :1000])[0])
    np.testing.assert_array_equal([row, column], np.nonzero(matrix >= 0.3))
    np.testing.assert_allclose(values, matrix[matrix >= 0.3], atol=2e-6)
    assert len(values) >= 603


def test_refusals_leave_earlier_files_whole(study, tmp_path):
    words = ["grm", "--bfile", study.prefix, "--out", tmp_path / "out" / "k"]
    succeed(*words)
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert "--overwrite" in refusal(*words)
    words.append("--overwrite")
    assert "would lose its list of samples" in refusal(*words, "--sparse", 0.05)
    assert "no variant on an autosome" in refusal(*words, "--not-chr", "1-22")
    assert "passes --maf and --geno" in refusal(*words, "--region", "1:1650-1780")
    study.genotypes[600] = np.nan
    study.write()
    assert "'s600' has no call" in refusal(*words)
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before
