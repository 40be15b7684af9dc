"""Finished runs, joined, give the result of one run over them all."""

import shutil

import numpy as np
import pandas as pd
import pytest

import gwas2stage
from tests.runs import SETS, assert_same_run, with_x
from tests.support import ROOT, make_study, read_record, read_results, read_summary, refusal, succeed

TWO = ["--approach", "Resid-Adj,RN-Resid-Adj", "--threads", "1"]
OLD = ROOT / "tests/data/results-v1"


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    study = make_study(tmp_path_factory.mktemp("merge"))
    study.bim["chromosome"] = np.repeat(["2", "10"], [20, 40])
    study.pheno["skewed"] += 9 * np.nan_to_num(study.genotypes[:, 25])
    return with_x(study)


def run(cohort, out, *options, command=("scan",)):
    succeed(*command, *cohort.inputs, *TWO, *options, "--out", out)
    return out


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", [["scan"], ["scan", "--max-p", "0.2"], SETS])
def test_chromosomes_and_traits_join_to_the_whole_run(cohort, tmp_path, command):
    whole = run(cohort, tmp_path / "whole", command=command)
    pieces = [
        run(cohort, tmp_path / "a", "--chr", "10,X", "--pheno-name", "normal", command=command),
        run(cohort, tmp_path / "b", "--chr", "2", "--pheno-name", "skewed,normal", command=command),
        run(cohort, tmp_path / "c", "--chr", "10,X", "--pheno-name", "skewed", command=command),
    ]
    before = contents(*pieces)
    succeed("merge", *pieces[:2], "--out", tmp_path / "half")
    joined = gwas2stage.merge(gwas2stage.Results(tmp_path / "half"), pieces[2], out=tmp_path / "joined")
    assert_same_run(joined.directory, whole)
    assert contents(*pieces) == before and len(joined.hits()) and len(joined.run.joined) == 3
    assert read_summary(joined.directory).lambda_gc.equals(read_summary(whole).lambda_gc)
    assert joined.run.chromosome_x_null_models.keys() == {"normal", "skewed"}
    assert len(joined.table("skewed", "Resid-Adj")) == len(
        gwas2stage.Results(whole).table("skewed", "Resid-Adj")
    )


def test_overlaps_and_other_models_are_refused(cohort, tmp_path):
    first, out = run(cohort, tmp_path / "first", "--chr", "2"), ["--out", tmp_path / "out"]
    cohort.fam[:150].to_csv(tmp_path / "keep", sep=" ", header=False, index=False)
    cohort.pheno.assign(normal=cohort.pheno.normal * 1.01).to_csv(tmp_path / "other.csv", index=False)
    others = {
        "overlap: both test 'normal' on chromosome 2": ["--chr", "2,10"],
        "the covariates differ": ["--chr", "10", "--covar-name", "age"],
        "the samples (203 and 150) differ": ["--chr", "10", "--keep", tmp_path / "keep"],
        "differ in rank_offset": ["--chr", "10", "--rank-offset", "0.375"],
    }
    for number, (cause, options) in enumerate(others.items()):
        assert cause in refusal("merge", first, run(cohort, tmp_path / str(number), *options), *out)
    words = ["--bfile", cohort.prefix, "--pheno", tmp_path / "other.csv", *cohort.tables[2:], *TWO]
    succeed("scan", *words, "--chr", "10", "--out", tmp_path / "rescaled")
    assert "the values differ" in refusal("merge", first, tmp_path / "rescaled", *out)
    assert "overlap" in refusal("merge", first, first, *out)
    assert "no finished run" in refusal("merge", first, tmp_path / "absent", *out)
    assert "--out" in refusal("merge", first, tmp_path / "1", status=2)

    x = run(cohort, tmp_path / "x", "--chr", "X", "--keep", tmp_path / "keep")  # X may have other people.
    assert "one of the runs" in refusal("merge", first, x, "--out", x, "--overwrite")
    part = next((shutil.copytree(x, tmp_path / "damaged") / "variants").iterdir())
    part.write_bytes(part.read_bytes()[:-9])
    assert "is missing or damaged" in refusal("merge", first, tmp_path / "damaged", *out)
    assert not any((tmp_path / "out").glob("*"))
    joined = gwas2stage.merge(x, first, out=tmp_path / "out").run
    assert (joined.null_models["normal"].n, joined.chromosome_x_null_models["normal"].n) == (203, 150)
    assert "--overwrite" in refusal("merge", first, x, *out)


@pytest.mark.parametrize("table", ["variants", "sets"])
def test_results_of_the_first_format_open_whole(tmp_path, table):
    pieces = [shutil.copytree(OLD / f"{table}-{name}", tmp_path / name) for name in ("1", "2")]
    assert read_record(pieces[0])["format_version"] == 1
    succeed("merge", pieces[0])
    joined = gwas2stage.merge(*pieces, out=tmp_path / "joined")
    # The same release wrote this summary for both chromosomes at once.
    expected = pd.read_csv(OLD / f"{table}-summary.tsv", sep="\t")
    numbers = [name for name in expected if name.startswith(("n_", "lambda_gc"))]
    pd.testing.assert_frame_equal(read_summary(joined.directory)[numbers], expected[numbers], rtol=1e-3)
    assert len(joined.hits()) == sum(len(gwas2stage.Results(piece).hits()) for piece in pieces) > 0
    for results, folders in (gwas2stage.Results(pieces[0]), pieces[:1]), (joined, pieces):
        rows = pd.concat([read_results(folder, table) for folder in folders]).query(
            "approach == 'RN-Resid-Adj'"
        )
        pd.testing.assert_frame_equal(
            results.table("height", "recommended"), rows.reset_index(drop=True), check_dtype=False
        )
        succeed("report", results.directory)
        assert "RN-Resid-Adj" in (results.directory / "report.html").read_text()
        if table == "variants":
            succeed(
                "export", results.directory, "--format", "metal", "--out", tmp_path / "a.tsv", "--overwrite"
            )
            assert len(pd.read_csv(tmp_path / "a.tsv", sep="\t")) == (rows.minor_allele_count >= 5).sum() > 0
