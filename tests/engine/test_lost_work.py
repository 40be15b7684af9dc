"""Work in a folder is never lost to another run, and is never used once it is damaged."""

import os
import subprocess
import threading
from pathlib import Path

import pytest

import gwas2stage
from tests.interrupt import contents, killed
from tests.runs import assert_same_run, looks_finished
from tests.support import COMMAND, refusal, succeed

ONE = ["--approach", "RN-Resid-Adj", "--threads", 1]


@pytest.fixture
def sharded(study, tmp_path):
    """Two finished shards in `out`, the same run unsharded in `whole`, and their command."""
    words = ["scan", *study.inputs, *ONE]
    succeed(*words, "--out", tmp_path / "whole")
    for shard in ("1/2", "2/2"):
        succeed(*words, "--out", tmp_path / "out", "--shard", shard)
    return [*words, "--out", tmp_path / "out"]


def test_no_other_run_touches_unmerged_shards(sharded, tmp_path):
    before = contents(tmp_path / "out")
    for other in (
        sharded,
        [*sharded, "--resume"],
        [*sharded, "--shard", "1/3"],
        [*sharded, "--shard", "1/2", "--maf", 0.1],
        ["sets", *sharded[1:], "--window", 500],
        ["submit", "--shards", 2, "--dry-run", "--", *sharded],
    ):
        assert "--overwrite" in refusal(*other)
        assert contents(tmp_path / "out") == before
    succeed(*sharded, "--shard", "1/2")
    assert "already finished" in succeed(*sharded, "--shard", "2/2", "--resume").stderr
    succeed("merge", tmp_path / "out")
    assert_same_run(tmp_path / "out", tmp_path / "whole")


def test_overwrite_discards_unmerged_shards(sharded, tmp_path):
    succeed(*sharded, "--overwrite")
    assert_same_run(tmp_path / "out", tmp_path / "whole")


def test_a_run_leaves_the_null_models_of_a_submitted_one(study, tmp_path):
    null = tmp_path / "out/gwas2stage-unfinished/null.zip"
    succeed("fit", *study.inputs, *ONE, "--out", null)
    assert "null models of another run" in refusal("scan", *study.inputs, "--out", tmp_path / "out")
    assert null.exists()


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) * 2 // 3] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("pattern", ["part-000001-000002-*", "tally-000002-*"])
@pytest.mark.parametrize("merge_first", [True, False])
def test_a_changed_bit_is_found_and_mended(sharded, tmp_path, pattern, merge_first):
    out = tmp_path / "out"
    flip_a_bit(path := min(out.rglob(pattern)))
    if merge_first:
        assert f"run shards 2 of 2 again (2 with a damaged file, {path.name})" in refusal("merge", out)
        assert not looks_finished(out)
    assert f"{path.name} is damaged" in succeed(*sharded, "--shard", "2/2", "--resume").stderr
    succeed("merge", out)
    assert_same_run(out, tmp_path / "whole")


def test_a_damaged_state_file_is_named_and_mended(sharded, tmp_path):
    out = tmp_path / "out"
    state = out / "gwas2stage-unfinished/shards/2-of-2.json"
    good = state.read_bytes()
    for damage in (b"", b"[]", b"{}", b"7", b"\xff", good[:-9], good.replace(b'"done": 30', b'"done": 31')):
        state.write_bytes(damage)
        assert refusal("merge", out).endswith("run shards 2 of 2 again (2 with a damaged state file)")
    assert "2-of-2.json is damaged" in succeed(*sharded, "--shard", "2/2", "--resume").stderr
    succeed("merge", out)
    assert_same_run(out, tmp_path / "whole")


def test_files_are_synced_before_they_count(study, tmp_path, monkeypatch):
    synced, at_renames, fsync, replace = set(), {}, os.fsync, os.replace

    def noting_fsync(descriptor):
        fsync(descriptor)
        synced.add((os.fstat(descriptor).st_ino, os.fstat(descriptor).st_mtime_ns))

    def is_synced(path):
        return (os.stat(path).st_ino, os.stat(path).st_mtime_ns) in synced

    def noting_replace(source, target):
        if Path(target).name == "1-of-1.json":
            at_renames[source] = all(map(is_synced, [source, *tmp_path.rglob("*.parquet")]))
        elif Path(target).parent == tmp_path / "out" and os.path.exists(source):
            at_renames[Path(target).name] = is_synced(source)
        replace(source, target)

    monkeypatch.setattr(os, "fsync", noting_fsync)
    monkeypatch.setattr(os, "replace", noting_replace)
    succeed("scan", *study.inputs, *ONE, "--out", tmp_path / "out")
    assert all(at_renames.values()) and {"variants", "summary.tsv", "run.json"} < set(at_renames)


def test_a_piped_table_can_be_sharded_and_resumed(study, tmp_path):
    def run(pheno, *options):
        script = f'"$@" --pheno <({pheno} pheno.tsv) --covar <(gzip <covar.tsv)'
        words = [*COMMAND, "scan", "--bfile", "study", *map(str, ONE), "--out", "out", "--resume", *options]
        return subprocess.run(
            ["bash", "-c", script, "-", *words], cwd=tmp_path, capture_output=True, text=True
        )

    assert run("cat", "--shard", "1/2").returncode == run("cat", "--shard", "2/2").returncode == 0
    assert "other inputs" in run("head -100", "--shard", "2/2").stderr
    succeed("merge", tmp_path / "out")
    succeed("scan", *study.inputs, *ONE, "--out", tmp_path / "whole")
    assert_same_run(tmp_path / "out", tmp_path / "whole")


def test_one_pipe_as_both_tables_resumes_a_run_that_read_a_file(study, tmp_path):
    table, pipe = tmp_path / "both.tsv", tmp_path / "pipe"
    study.pheno.merge(study.covar).to_csv(table, sep="\t", index=False)
    words = ["scan", "--bfile", study.prefix, "--pheno-name", "normal", "--covar-name", "age", *ONE]
    words += ["--chunk-size", 5, "--out", tmp_path / "out"]
    assert killed(*words, "--pheno", table, "--covar", table, step=26)
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[table.read_bytes()], daemon=True).start()
    assert "Resuming after" in succeed(*words, "--pheno", pipe, "--covar", pipe, "--resume").stderr


@pytest.mark.parametrize("option", ["--rank-offset=0.5", "--rescale=none", "--allow-binary"])
def test_an_option_of_the_fit_is_refused_with_null_whatever_its_value(option):
    words = ["scan", "--bfile", "g", "--null", "null.zip", "--out", "out", option]
    assert f"{option.split('=')[0]} shapes the null models" in refusal(*words, status=2)
    assert "shapes the null models" in refusal("submit", "--shards", 1, "--", *words, status=2)


@pytest.mark.parametrize("keyword", [{"rank_offset": 0.5}, {"permute": 0}, {"allow_binary": False}])
def test_python_refuses_them_too(keyword):
    with pytest.raises(gwas2stage.UsageError, match="shapes the null models"):
        gwas2stage.sets(bfile="g", null="null.zip", window=100, out="out", **keyword)
