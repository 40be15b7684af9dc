"""Whatever stops a run, it says so in one line and leaves earlier results and the user's files alone."""

import os
import signal

import pandas as pd
import pytest

from tests.interrupt import Run, contents
from tests.runs import SCAN, SETS, assert_same_run, looks_finished
from tests.support import assert_same_results, make_study, read_results, refusal, succeed

SMALL = ["--approach", "RN-Resid-Adj", "--chunk-size", 2]
MIDWAY = 12
each_command = pytest.mark.parametrize("command", [SCAN, SETS], ids=["scan", "sets"])


def assert_resumes(words, out):
    assert not looks_finished(out)
    assert not list(out.rglob("*.tmp"))
    succeed(*words, "--out", out, "--resume")
    succeed(*words, "--out", out.with_name("whole"), "--overwrite")
    assert_same_run(out, out.with_name("whole"))


@each_command
@pytest.mark.parametrize(("number", "name"), [(signal.SIGINT, "Ctrl-C"), (signal.SIGTERM, "SIGTERM")])
def test_a_signal(study, tmp_path, command, number, name):
    words, out = [*command, *study.inputs, *SMALL], tmp_path / "out"
    outcome = Run(*words, "--out", out, step=MIDWAY).finish(number)
    assert outcome == (1, [f"Error: stopped by {name} before it finished"])
    assert_resumes(words, out)


def test_a_signal_during_publishing_waits_for_it(study, tmp_path):
    words = ["scan", *study.inputs, "--approach", "RN-Resid-Adj", "--out"]
    run = Run(*words, tmp_path / "out", step=2, since="staged")
    assert run.held and run.finish(signal.SIGTERM) == (0, [])
    succeed(*words, tmp_path / "whole")
    assert_same_run(tmp_path / "out", tmp_path / "whole")


@pytest.mark.parametrize(("file_bytes", "name"), [(1000, ".record"), (20_000, ".parquet")])
def test_a_write_that_fails(tmp_path, file_bytes, name):
    words = ["scan", *make_study(tmp_path, variants=400).inputs, "--approach", "RN-Resid-Adj"]
    status, (line,) = Run(*words, "--out", tmp_path / "out", file_bytes=file_bytes).finish()
    assert status == 1 and line.endswith(f"{name}: cannot be written: File too large")
    assert_resumes(words, tmp_path / "out")


def test_a_write_that_fails_in_merge_or_fit(study, tmp_path):
    words, out = ["scan", *study.inputs], tmp_path / "out"
    succeed(*words, "--out", out, "--shard", "1/1")
    before = contents(tmp_path)
    status, (line,) = Run("merge", out, file_bytes=500).finish()
    assert status == 1 and line.endswith("out: cannot be written: File too large")
    status, (line,) = Run("fit", *study.inputs, "--out", tmp_path / "null.zip", file_bytes=9000).finish()
    assert status == 1 and line.endswith("null.zip: cannot be written: File too large")
    assert contents(tmp_path) == before


@each_command
@pytest.mark.parametrize("kernel", ["dosage", "packed"])
def test_a_bed_that_shrinks(study, tmp_path, command, kernel):
    words, bed = [*command, *study.inputs, *SMALL, "--kernel", kernel], tmp_path / "study.bed"
    run = Run(*words, "--out", tmp_path / "out", step=4)
    os.truncate(bed, bed.stat().st_size - 100)
    assert run.finish() == (1, [f"Error: {bed}: the file shrank or changed while it was being read"])
    study.write()
    assert_resumes(words, tmp_path / "out")


def test_parts_from_a_bed_that_was_rewritten_are_not_kept(study, tmp_path):
    words = ["scan", *study.inputs, *SMALL]
    run = Run(*words, "--out", tmp_path / "out", step=MIDWAY)
    original = (tmp_path / "study.bed").read_bytes()
    with (tmp_path / "study.bed").open("r+b") as bed:  # Other threads may be reading, so it must not shrink.
        bed.write(original[:3] + original[:2:-1])
    status, (line,) = run.finish()
    assert status == 1 and "study.bed: the file changed" in line
    (tmp_path / "study.bed").write_bytes(original)
    assert_resumes(words, tmp_path / "out")


def test_a_result_stays_until_its_replacement_is_complete(study, tmp_path):
    words, out = ["scan", *study.inputs, *SMALL], tmp_path / "out"
    succeed("scan", *study.inputs, "--out", out)
    before = contents(out)
    assert "add --overwrite" in refusal(*words, "--out", out)
    assert "add --overwrite" in refusal(*words, "--out", out, "--resume")
    refusal(*words, "--out", out, "--overwrite", "--pheno-name", "absent")
    assert contents(out) == before
    assert Run(*words, "--out", out, "--overwrite", step=MIDWAY).finish(signal.SIGKILL)[0] == -signal.SIGKILL
    assert before.items() < contents(out).items()
    succeed(*words, "--out", out, "--overwrite", "--resume")
    succeed(*words, "--out", tmp_path / "whole")
    assert_same_run(out, tmp_path / "whole")


def test_overwriting_keeps_the_users_files_and_drops_the_old_report(study, tmp_path):
    options, out = [*study.inputs, "--approach", "Resid-Adj", "--pheno-name", "normal"], tmp_path / "out"
    succeed("scan", *options, "--out", out)
    succeed("report", out)
    own = ["notes.txt", "variants/README", "variants/old/part.parquet", "figures/mine.png", "null.zip"]
    for name in own:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text(name)
    for command in (SCAN, SETS, SETS):
        succeed(*command, *options, "--out", out, "--overwrite")
    assert [(out / name).read_text() for name in own] == own
    others = {path.parts[0] for path in contents(out) if str(path) not in own}
    assert others == {"sets", "summary.tsv", "hits.tsv", "run.json", "run.log", "tallies.arrow"}


@pytest.mark.parametrize(
    "name", ["summary.tsv", "hits.tsv", "run.log", "run.json", "tallies.arrow", "variants/data.csv"]
)
def test_a_users_file_under_one_of_our_names_is_not_replaced(study, tmp_path, name):
    path = tmp_path / "out" / name
    path.parent.mkdir(parents=True)
    path.write_text("{}")
    assert "is not from gwas2stage" in refusal(
        "scan", *study.inputs, "--out", tmp_path / "out", "--overwrite"
    )
    assert list(contents(tmp_path / "out").values()) == [b"{}"]


def test_out_must_be_a_directory(study, tmp_path):
    assert "is a file" in refusal("scan", *study.inputs, "--out", tmp_path / "pheno.tsv", "--overwrite")
    assert "Not a directory" in refusal("scan", *study.inputs, "--out", tmp_path / "pheno.tsv/out")


def test_trait_names_stay_text(study, tmp_path):
    names = ["../../up", "=1+1", 'a "b" c\'s', "$(touch x)", "größe/m²", "NA", "007", "x" * 300]
    study.pheno["normal"] += 3 * pd.Series(study.genotypes[:, 3]).fillna(0)
    expected = study.write().scan("--pheno-name", "normal", "--approach", "Resid-Adj").drop(columns="trait")
    study.pheno = study.pheno[["FID", "IID"]].assign(**dict.fromkeys(names, study.pheno.normal))
    out, before = tmp_path / "deep/er/out", set(contents(study.write().directory))
    succeed("fit", *study.inputs, "--approach", "Resid-Adj", "--out", out / "null.zip")
    succeed("scan", "--bfile", study.prefix, "--null", out / "null.zip", "--out", out, "--shard", "1/1")
    succeed("merge", out)
    table = read_results(out)
    assert all(path.is_relative_to("deep/er/out") for path in set(contents(tmp_path)) - before)
    for name in names:
        assert_same_results(table[table.trait == name].drop(columns="trait"), expected)
    for file in ("summary.tsv", "hits.tsv"):
        cells = pd.read_csv(out / file, sep="\t", dtype=str, keep_default_na=False).trait
        assert set(cells) == {name.replace("=", "'=") for name in names}


@each_command
def test_a_finished_directory_names_no_person(study, tmp_path, command):
    study.fam["IID"] = study.pheno["IID"] = study.covar["IID"] = [f"person{i}" for i in range(203)]
    study.pheno.loc[7, "normal"] = 123.456789
    study.covar.loc[9, "age"] = None
    study.write().run(*command)
    assert not [
        path for path, data in contents(tmp_path / "out").items() if b"person" in data or b"123.45" in data
    ]
