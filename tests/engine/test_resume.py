"""Runs that are killed, and runs that meet each other."""

import itertools
import shutil

import numpy as np
import pytest

from tests.interrupt import Run, contents, killed
from tests.runs import SCAN, SETS, assert_same_run, looks_finished
from tests.support import read_record, refusal, succeed

SMALL = ["--approach", "RN-Resid-Adj", "--threads", "2"]


def reference(study, *words):
    succeed(*words, "--out", study.directory / "whole")
    return study.directory / "whole"


@pytest.mark.parametrize(("command", "seed"), [(SCAN, 0), (SETS, 1)], ids=["scan", "sets"])
def test_a_run_killed_again_and_again_resumes_to_the_same_table(study, tmp_path, command, seed):
    study.pheno["normal"] += 2 * np.nan_to_num(study.genotypes[:, 3])  # A hit in an early part.
    words, out = [*command, *study.write().inputs, *SMALL], tmp_path / "out"
    whole, rng, kills = reference(study, *words), np.random.default_rng(seed), 0
    while killed(*words, "--out", out, "--resume", "--chunk-size", rng.integers(2, 5), step=rng.integers(30)):
        kills += 1
    assert kills >= 2
    assert len((whole / "hits.tsv").read_text().splitlines()) > 1
    for leftover in out.glob("gwas2stage-unfinished"):
        leftover.rmdir()
    assert_same_run(out, whole)


def test_resuming_keeps_the_finished_parts(study, tmp_path):
    words = ["scan", *study.inputs, *SMALL, "--chunk-size", 10, "--out", tmp_path / "out"]
    assert killed(*words, step=26)
    assert not looks_finished(tmp_path / "out")
    first = {path.name: path.stat().st_ino for path in tmp_path.glob("out/*/*/part-*-000000000010.parquet")}
    assert "Resuming after " in succeed(*words, "--resume").stderr
    assert len(first) == 2
    assert first == {name: (tmp_path / "out/variants" / name).stat().st_ino for name in first}
    before = contents(tmp_path / "out")
    assert "already finished" in succeed(*words, "--resume").stderr
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("change", ["option", "table", "genotypes"])
def test_resuming_refuses_other_inputs(study, tmp_path, change):
    words, out = ["scan", *study.inputs, *SMALL, "--chunk-size", 10], tmp_path / "out"
    assert killed(*words, "--out", out, step=26)
    if change == "table":
        study.covar.loc[5, "age"] += 1
    if change == "genotypes":
        study.genotypes[:, 0] = 2 - study.genotypes[:, 0]
    study.write()
    words += ["--maf", 0.1] * (change == "option")
    before = contents(out)
    assert "begun with other inputs or options" in refusal(*words, "--out", out, "--resume")
    assert "discard its work with --overwrite" in refusal(*words, "--out", out)
    assert contents(out) == before
    succeed(*words, "--out", out, "--overwrite")
    assert_same_run(out, reference(study, *words))


def test_starting_again_with_other_options_frees_the_old_parts(study, tmp_path):
    words = ["scan", *study.inputs, *SMALL, "--out", tmp_path / "out", "--shard", "1/2"]
    succeed(*words)
    old = set(tmp_path.rglob("*.parquet"))
    succeed(*words, "--maf", 0.1, "--overwrite")
    assert old and not old & set(tmp_path.rglob("*.parquet"))


def test_resuming_starts_again_after_a_part_was_cut_short(study, tmp_path):
    words = ["scan", *study.inputs, *SMALL, "--chunk-size", 10]
    assert killed(*words, "--out", tmp_path / "out", step=26)
    min(tmp_path.glob("out/*/*/part-*")).write_bytes(b"")
    succeed(*words, "--out", tmp_path / "out", "--resume")
    assert_same_run(tmp_path / "out", reference(study, *words))


@pytest.fixture
def ready_to_merge(study, tmp_path):
    """Finished shards beside an older result and the user's own files, and what they should become."""
    words, out = ["scan", *study.inputs, *SMALL, "--pheno-name", "normal"], tmp_path / "ready"
    succeed(*words, "--maf", 0.3, "--out", out)
    (out / "notes.txt").write_text("mine")
    (out / "variants/_mine").write_text("mine too")
    succeed(*words, "--shard", "1/1", "--out", out, "--overwrite")
    (out / "gwas2stage-unfinished/null.zip").write_text("per-person data")
    return out, reference(study, *words)


def assert_merged(out, whole):
    assert (out / "notes.txt").read_text() == "mine" and (out / "variants/_mine").read_text() == "mine too"
    (out / "variants/_mine").unlink()
    for leftover in out.glob("gwas2stage-unfinished"):  # Only a kill before the very last step leaves it.
        leftover.rmdir()
    assert_same_run(out, whole, ["notes.txt"])


def test_a_kill_at_any_step_of_publishing_loses_nothing(ready_to_merge, tmp_path):
    ready, whole = ready_to_merge
    old = {path: data for path, data in contents(ready).items() if "unfinished" not in str(path)}
    for step in itertools.count():
        out = shutil.copytree(ready, tmp_path / f"out{step}")
        if not killed("merge", out, step=step):
            break
        if (out / "summary.tsv").exists():  # Then it is the whole of one result or of the other.
            if read_record(out)["fingerprint"] == read_record(whole)["fingerprint"]:
                assert b"per-person data" not in contents(out).values()
                assert all((out / "variants" / name).exists() for name in read_record(out)["parts"])
            else:
                assert old.items() <= contents(out).items()
        succeed("merge", out)
        assert_merged(out, whole)
    assert step > 20


def test_a_merge_overtaken_at_any_step_harms_nothing(ready_to_merge, tmp_path):
    ready, whole = ready_to_merge
    for step in itertools.count():
        out = shutil.copytree(ready, tmp_path / f"out{step}")
        slow = Run("merge", out, step=step)
        succeed("merge", out)
        status, errors = slow.finish()
        assert (status, len(errors)) == (0, 0) or (len(errors) == 1 and "another process" in errors[0])
        assert_merged(out, whole)
        if not slow.held:
            break
    assert step > 20


@pytest.mark.parametrize("seed", range(4))
def test_two_processes_on_one_shard(study, tmp_path, seed):
    words, out, rng = ["scan", *study.inputs, *SMALL], tmp_path / "out", np.random.default_rng(seed)
    shard = [*words, "--out", out, "--shard", "1/2", "--resume"]
    runs = [Run(*shard, "--chunk-size", rng.integers(3, 6), step=rng.integers(25)) for _ in range(2)]
    runs.append(Run(*shard, "--chunk-size", 4))
    assert runs[0].held
    assert [run.finish() for run in runs] == [(0, [])] * 3
    succeed(*words, "--out", out, "--shard", "2/2")
    succeed("merge", out)
    assert_same_run(out, reference(study, *words))


@pytest.mark.parametrize("overwrite", [[], ["--overwrite"]], ids=["plain", "overwrite"])
def test_two_processes_on_one_directory(study, tmp_path, overwrite):
    words = ["scan", *study.inputs, *SMALL]
    whole = reference(study, *words)
    for step in [0, 1, 2, *range(3 + 6 * len(overwrite), 50, 12)]:
        out = tmp_path / f"out{step}"
        slow = Run(*words, *overwrite, "--out", out, "--chunk-size", 25, step=step)
        outcomes = [Run(*words, *overwrite, "--out", out, "--chunk-size", 40).finish(), slow.finish()]
        assert all(len(errors) == status for status, errors in outcomes), outcomes
        # One that started writing only after the other had finished keeps its work.
        is_late = "holds a result" in str(outcomes[1]) and (step == 0 or any(out.glob("gwas2stage-*")))
        assert_same_run(out, whole, ["gwas2stage-unfinished"] if is_late else [])
