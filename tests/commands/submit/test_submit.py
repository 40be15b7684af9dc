"""What `submit` checks and writes. Its scripts are run here as a scheduler would run them."""

import os
import shlex
import subprocess

import pytest

import gwas2stage
from tests.interrupt import contents
from tests.runs import assert_same_run, with_x
from tests.support import make_study, refusal, succeed

ONE = ["--approach", "RN-Resid-Adj"]
HOSTILE = 'it\'s "a" $(touch pwned) `touch pwned` %j \\ *\n#SBATCH --bad'


def planned(*words, shards=3, options=()):
    """The sbatch arguments of each job."""
    commands = succeed("submit", "--shards", shards, "--dry-run", *options, "--", *words).stdout
    lines = [line.partition("=$(sbatch ") for line in commands.splitlines()]
    return {name: shlex.split(rest[:-1]) for name, _, rest in lines if rest}


def run_script(out, name, task=""):
    script, environment = (
        out / "gwas2stage-slurm" / f"{name}.sh",
        os.environ | {"SLURM_ARRAY_TASK_ID": str(task)},
    )
    done = subprocess.run(["sh", script], cwd="/", env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def begin(study, out, shards):
    """What the jobs of a submitted scan would do."""
    null = out / "gwas2stage-unfinished/null.zip"
    succeed("fit", *study.inputs, *ONE, "--out", null)
    for number in shards:
        succeed("scan", "--bfile", study.prefix, "--null", null, "--out", out, "--shard", f"{number}/4")


def test_the_scripts_keep_odd_and_relative_paths_as_they_are(tmp_path, monkeypatch):
    study = make_study(tmp_path / HOSTILE)
    (study.directory / "numpy.py").write_text("raise SystemExit('the wrong numpy')")
    monkeypatch.chdir(study.directory)
    words = ["sets", "--bfile", "study", *study.tables, *ONE, "--window", 2000, "--max-maf", 0.5]
    succeed("submit", "--shards", 1, "--dry-run", "--", "gwas2stage", *words, f"--out=-{HOSTILE}")
    out = study.directory / f"-{HOSTILE}"
    for name in ("fit", "shards", "merge"):
        run_script(out, name, task=1)
    succeed(*words, "--out", "whole")
    assert_same_run(out, study.directory / "whole", ["gwas2stage-slurm"])
    assert not list(tmp_path.rglob("pwned"))


def test_each_job_gets_its_options_and_waits_for_the_one_before(study, tmp_path):
    options = shlex.split(
        "--cpus 4 --mem 8gb --fit-mem 60G --time 1:00:00 --max-parallel 2 --partition short --account lab"
        " --sbatch-option=--qos=long --sbatch-option '-C \"a&b\"'"
    )
    jobs = planned("scan", *study.inputs, "--out", tmp_path / "100%", options=options)
    assert list(jobs) == ["fit", "shards", "merge"]
    shared = {
        "--cpus-per-task=4",
        "--time=1:00:00",
        "--partition=short",
        "--account=lab",
        "--qos=long",
        "a&b",
    }
    assert all(shared < set(words) for words in jobs.values())
    assert "--mem=60G" in jobs["fit"] and not any("depend" in word for word in jobs["fit"])
    assert {"--mem=8G", "--array=1-3%2", "--dependency=afterok:${fit%;*}"} < set(jobs["shards"])
    assert f"--output={tmp_path}/100%%/gwas2stage-slurm/shard-%a.log" in jobs["shards"]
    assert {"--dependency=afterok:${shards%;*}", "--kill-on-invalid-dep=yes"} < set(jobs["merge"])


def test_submitting_again_plans_only_what_is_missing(study, tmp_path):
    out = tmp_path / "out"
    words = ["scan", *study.inputs, *ONE, "--out", out]
    begin(study, out, [1, 3])
    jobs = planned(*words, shards=4)
    assert list(jobs) == ["shards", "merge"] and "--array=2,4" in jobs["shards"]
    assert planned(*words, "--overwrite", shards=4) == jobs
    (out / "gwas2stage-unfinished/null.zip").unlink()
    begin(study, out, [2, 4])
    assert list(planned(*words, shards=4)) == ["merge"]
    succeed("merge", out)
    assert "add --overwrite" in refusal("submit", "--shards", 4, "--dry-run", "--", *words)


@pytest.mark.parametrize(
    ("change", "refits"),
    [("table", True), ("--rank-offset=0.375", True), ("--maf=0.1", False), ("shards", False)],
)
def test_work_on_other_inputs_is_neither_used_nor_lost(study, tmp_path, change, refits):
    out, shards = tmp_path / "out", 5 if change == "shards" else 4
    begin(study, out, [1, 3])
    study.pheno.loc[0, "normal"] += change == "table"
    words = ["scan", *study.write().inputs, *ONE, "--out", out, *[change] * change.startswith("--")]
    before = contents(out)
    assert "begun with other inputs" in refusal("submit", "--shards", shards, "--dry-run", "--", *words)
    jobs = planned(*words, "--overwrite", shards=shards)
    assert ("fit" in jobs) == refits and f"--array=1-{shards}" in jobs["shards"]
    assert before.items() < contents(out).items()


def test_a_stale_null_model_is_fitted_again(study, tmp_path):
    begin(study, tmp_path / "out", [])
    study.covar.loc[0, "age"] += 1
    words = ["scan", *study.write().inputs, *ONE, "--out", tmp_path / "out"]
    assert "null models of another run" in refusal("submit", "--shards", 3, "--dry-run", "--", *words)
    assert "fit" in planned(*words, "--overwrite")


def test_a_users_own_null_file_is_checked_and_kept(study, tmp_path):
    null = tmp_path / "out/null.zip"
    succeed("fit", *study.inputs, *ONE, "--out", null)
    found = gwas2stage.submit("scan", shards=1, dry_run=True, bfile=study.prefix, null=null, out=null.parent)
    assert [command.split("=")[0] for command in found.commands] == ["shards", "merge"] and not found.jobs
    words = ["scan", "--null", null, "--out", null.parent, "--bfile"]
    fewer = make_study(tmp_path / "fewer", samples=100).prefix
    assert "lacks 103" in refusal("submit", "--shards", 1, "--dry-run", "--", *words, fewer)
    other = with_x(make_study(tmp_path / "x")).prefix
    assert "no models for chromosome X" in refusal("submit", "--shards", 1, "--dry-run", "--", *words, other)
    succeed(*words, study.prefix, "--shard", "1/1")
    succeed("merge", null.parent)
    assert null.exists()


@pytest.mark.parametrize(
    ("options", "words", "status", "message"),
    [
        ("", "scan --pheno-name absent", 1, "absent"),
        ("", "scan --condition rs0", 1, "rs0"),
        ("", "scan --chr 9", 1, "no variant passes"),
        ("", "scan --grm absent", 1, "no such file"),
        ("", "scan --min-info 0.5", 1, "needs dosages"),
        ("", "scan --keep pipe", 1, "not a plain file"),
        ("", "sets --set-file absent", 1, "No such file"),
        ("", "scan --shard 1/2", 2, "leave out --shard"),
        ("", "fit", 2, "begins with scan or sets"),
        ("--cpus 2", "scan --threads 4", 2, "more than --cpus"),
        ("--mem 8", "scan", 2, "its unit"),
        ("--time 2h", "scan", 2, "HOURS:MM:SS"),
        ("--sbatch-option qos=long", "scan", 2, "such as --qos=long"),
        ("--sbatch-option=--array=1-9", "scan", 2, "its own jobs"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(study, monkeypatch, options, words, status, message):
    monkeypatch.chdir(study.directory)
    os.mkfifo("pipe")
    own, inner = (
        ["--shards", 2, "--dry-run", *options.split()],
        [*words.split(), *study.inputs, "--out", "out"],
    )
    assert message in refusal("submit", *own, "--", *inner, status=status)
    assert not os.path.exists("out")


def test_without_slurm(study, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs Slurm" in refusal(
        "submit", "--shards", 2, "--", "scan", *study.inputs, "--out", tmp_path / "out"
    )
