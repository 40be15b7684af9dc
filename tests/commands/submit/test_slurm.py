"""`submit` on a real one-node Slurm."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.runs import assert_same_run
from tests.support import COMMAND, ROOT, make_study, succeed

# Runs inside Slurm's network namespace, one command for each line.
_RELAY = """
import json, os, subprocess, sys
print(flush=True)
for line in sys.stdin:
    words, cwd, env = json.loads(line)
    done = subprocess.run(words, cwd=cwd, env=os.environ | env, capture_output=True, text=True, input="")
    print(json.dumps([done.returncode, done.stdout, done.stderr]), flush=True)
"""

# Jobs inherit this as sitecustomize. Midway through, task 2 is killed and task 3 is requeued, once each.
_MISHAPS = """
import os, signal, subprocess, sys, time
task, renames = os.environ.get("SLURM_ARRAY_TASK_ID"), []
marker = f"{__file__}.{task}"

def strike(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(".json"):
        renames.append(event)
        if len(renames) == 3:
            open(marker, "w").close()
            if task == "3":
                subprocess.run(["scontrol", "requeue", os.environ["SLURM_ARRAY_JOB_ID"] + "_3"])
                time.sleep(60)
            os.kill(os.getpid(), signal.SIGKILL)

if task in ("2", "3") and not os.path.exists(marker):
    sys.addaudithook(strike)
"""


@pytest.fixture(scope="module")
def slurm():
    for program in ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare"):
        if not shutil.which(program):
            pytest.skip(f"Slurm's test needs {program}, which is not installed")
    if os.geteuid() or subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode:
        pytest.skip("Slurm's test needs root, and a network namespace of its own")
    words = [ROOT / "tests/with_slurm.sh", sys.executable, "-c", _RELAY]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as relay:
        assert relay.stdout.readline(), "Slurm did not start"

        def run(*words, directory="/", **variables):
            print(
                json.dumps([["timeout", "300", *map(str, words)], str(directory), variables]),
                file=relay.stdin,
            )
            relay.stdin.flush()
            return json.loads(relay.stdout.readline())

        yield run


def queued(slurm):
    return slurm("squeue", "--noheader", "--format=%F")[1].split()


def test_a_run_with_a_failed_and_a_requeued_task(slurm, tmp_path):
    study = make_study(tmp_path / 'my study\'s "100%j" $HOME')
    (tmp_path / "sitecustomize.py").write_text(_MISHAPS)
    words = ["scan", "--bfile", "study", *study.tables, "--chunk-size", 5, "--out", "the 'result' %a"]
    out, submit = (
        study.directory / words[-1],
        [*COMMAND, "submit", "--shards", 3, "--mem", "1G", "--wait", "--"],
    )
    inherited = {"PYTHONPATH": str(tmp_path), "SLURM_MEM_PER_CPU": "1", "SQUEUE_PARTITION": "other"}

    status, _, errors = slurm(*submit, *words, directory=study.directory, **inherited)
    assert status == 1 and "Error: shards 2 of 3 did not finish" in errors
    assert not queued(slurm) and not (out / "summary.tsv").exists()
    status, _, errors = slurm(*submit, *words, directory=study.directory, **inherited)
    assert status == 0 and ": shards 2\n" in errors and ": fit" not in errors

    logs = [(out / f"gwas2stage-slurm/shard-{number}.log").read_text() for number in (1, 2, 3)]
    assert ["Resuming after 5 of 20" in log for log in logs] == [False, True, True]
    assert not any("may use only" in log for log in logs)
    succeed("scan", *study.inputs, "--out", tmp_path / "whole")
    assert_same_run(out, tmp_path / "whole", ["gwas2stage-slurm"])


def test_a_failed_fit_leaves_no_job_pending(slurm, tmp_path):
    study = make_study(tmp_path / "back\\slash\nand %j")
    study.pheno["normal"] = 2 * study.covar.age  # Only a fit finds this out.
    words = ["scan", *study.write().inputs, "--out", study.directory / "out"]
    status, _, errors = slurm(*COMMAND, "submit", "--shards", 2, "--wait", "--", *words)
    assert status == 1 and "Error: the fit did not finish" in errors and not queued(slurm)
    assert "explain it wholly" in (study.directory / "out/gwas2stage-slurm/fit.log").read_text()


def test_submissions_that_cannot_go_ahead(slurm, study, tmp_path):
    def submit(*options):
        return slurm(
            *COMMAND, "submit", *options, "--", "scan", *study.inputs, "--out", tmp_path / "out", "--quiet"
        )

    status, _, errors = submit("--shards", 11)
    assert status == 1 and "at most 10 tasks" in errors

    # Slurm takes the fit, and refuses the array.
    status, _, errors = submit("--shards", 2, "--fit-time", 5, "--time", "9-0", "--sbatch-option=--hold")
    assert status == 1 and errors.startswith("Error: sbatch failed") and errors.count("\n") == 1
    assert (tmp_path / "out/gwas2stage-slurm/jobs.txt").read_text().strip() and not queued(slurm)

    status, merge_job, _ = submit("--shards", 10, "--sbatch-option=--hold")
    jobs = sorted(queued(slurm), key=int)
    assert status == 0 and len(jobs) == 3 and merge_job == f"{jobs[-1]}\n"
    status, _, errors = submit("--shards", 10)
    assert status == 1 and errors.endswith(f"run scancel {' '.join(jobs)}\n")
    assert slurm("scancel", *jobs)[0] == 0
