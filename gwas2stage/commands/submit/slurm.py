"""Talking to Slurm."""

import os
import re
import subprocess
import time
from collections.abc import Collection

from gwas2stage.errors import InputError
from gwas2stage.progress import log
from gwas2stage.resources import ALLOCATION_VARIABLES

# These would hide jobs from squeue and scancel, or make sbatch wait or repeat a job.
_MISLEADING = re.compile(r"SQUEUE_.*|SCANCEL_.*|SBATCH_(ARRAY_INX|WAIT)")
_FIRST_PAUSE, _LONGEST_PAUSE, _MOST_FAILED_POLLS = 0.5, 60.0, 10


def _call(*words: str) -> str:
    """Jobs inherit this environment, so it leaves out the allocation that `submit` itself may be in."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ALLOCATION_VARIABLES and not _MISLEADING.fullmatch(name)
    }
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=environment
        )
    except FileNotFoundError:
        raise InputError(f"{words[0]} was not found: submit needs Slurm. Elsewhere, use --shard") from None
    if done.returncode:
        raise InputError(f"{words[0]} failed: {'; '.join(done.stderr.strip().splitlines())}")
    if remarks := done.stderr.strip():
        log.info(remarks)
    return done.stdout


def check_array_size(shards: int) -> None:
    settings = _call("scontrol", "show", "config")
    # An index must be below MaxArraySize, and the shards count from 1.
    limits = [int(size) - 1 for size in re.findall(r"MaxArraySize\s*=\s*(\d+)", settings)]
    limits += map(int, re.findall(r"max_array_tasks=(\d+)", settings))
    if limits and shards > min(limits):
        raise InputError(
            f"this cluster's job arrays hold at most {max(min(limits), 0)} tasks: lower --shards"
        )


def sbatch(arguments: list[str]) -> str:
    """The job's ID. Some sites print a notice before it, and a cluster's name may follow it."""
    answer = _call("sbatch", *arguments)
    if not (found := re.findall(r"^(\d+)(?:;.*)?$", answer, re.MULTILINE)):
        raise InputError(f"sbatch gave no job ID: {answer.strip()}")
    return found[-1]


def cancel(jobs: Collection[str]) -> None:
    try:
        _call("scancel", *jobs)
    except InputError as error:
        log.warning(f"cancel jobs {' '.join(jobs)} yourself: {error}")


def unfinished(jobs: Collection[str]) -> list[str]:
    """Asking squeue by ID fails once Slurm has forgotten a job, so this asks by user."""
    queued = _call("squeue", "--all", "--noheader", "--format=%F", f"--user={os.getuid()}").split()
    return [job for job in jobs if job in queued]


def wait_for(jobs: Collection[str]) -> None:
    pause, failures = _FIRST_PAUSE, 0
    while jobs:
        time.sleep(pause)
        pause = min(1.1 * pause, _LONGEST_PAUSE)
        try:
            jobs, failures = unfinished(jobs), 0
        except InputError:  # A busy controller times out now and then.
            if (failures := failures + 1) == _MOST_FAILED_POLLS:
                raise
