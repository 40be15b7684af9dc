"""The batch scripts of a submitted run, and the calls that queue and follow them."""

import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gwas2stage.commands.merge.shards import as_ranges
from gwas2stage.commands.submit.options import SlurmOptions
from gwas2stage.errors import InputError
from gwas2stage.files import replacing
from gwas2stage.options.declare import Options
from gwas2stage.progress import log
from gwas2stage.resources import ALLOCATION_VARIABLES

FOLDER = "gwas2stage-slurm"
# These would hide jobs from squeue and scancel, or make sbatch wait or repeat a job.
_MISLEADING = re.compile(r"SQUEUE_.*|SCANCEL_.*|SBATCH_(ARRAY_INX|WAIT)")
_FIRST_PAUSE, _LONGEST_PAUSE, _MOST_FAILED_POLLS = 0.5, 60.0, 10


def option_lines(groups: Iterable[Options]) -> list[str]:
    """Shell text, one option a line."""
    lines: list[str] = []
    for word in (word for group in groups for word in group.arguments()):
        lines.append(shlex.quote(word) if word.startswith("-") else f"{lines.pop()} {shlex.quote(word)}")
    return lines


@dataclass(frozen=True)
class Step:
    """A step is one job or job array: the fit, the shards or the merge."""

    name: str
    command: str
    lines: list[str]  # Its options, as shell text.
    shards: Sequence[int] = ()  # Those of an array.

    def script(self, folder: Path) -> Path:
        return folder / f"{self.name}.sh"

    def write(self, folder: Path) -> None:
        # -P keeps a module in the working directory from standing in for an installed one.
        program = f"exec {shlex.quote(sys.executable)} -P -m gwas2stage {self.command}"
        command = " \\\n    ".join([program, *self.lines])
        with replacing(self.script(folder)) as temporary:
            temporary.write_bytes(
                os.fsencode(f"#!/bin/sh\nset -eu\ncd {shlex.quote(os.getcwd())}\n{command}\n")
            )

    def _log_pattern(self, folder: Path) -> str:
        if "\\" in str(folder):  # Slurm then expands no %, so the tasks share a log.
            return str(folder / f"{self.name}.log").replace("\\", "\\\\")
        return f"{str(folder).replace('%', '%%')}/{'shard-%a' if self.shards else self.name}.log"

    def arguments(self, folder: Path, options: SlurmOptions) -> list[str]:
        """For sbatch, before the dependency and the script. As #SBATCH lines they would yield to SBATCH_*."""
        fitting = self.name == "fit"
        wanted = {
            "job-name": f"gwas2stage-{self.name}",
            "cpus-per-task": options.cpus,
            "mem": (fitting and options.fit_mem) or options.mem,
            "time": (fitting and options.fit_time) or options.time,
            "partition": options.partition,
            "account": options.account,
        }
        words = ["--parsable", "--ntasks=1", "--requeue"]
        words += [f"--{name}={value}" for name, value in wanted.items() if value]
        words += [f"--output={self._log_pattern(folder)}", "--open-mode=append", *options.sbatch_words()]
        if self.shards:
            at_once = f"%{options.max_parallel}" if options.max_parallel else ""
            words.append(f"--array={as_ranges(self.shards)}{at_once}")
        return words


def after(job: str | None) -> list[str]:
    """A job whose predecessor fails is cancelled, and does not stay pending."""
    return [f"--dependency=afterok:{job}", "--kill-on-invalid-dep=yes"] if job else []


def shell_commands(steps: Sequence[Step], folder: Path, options: SlurmOptions) -> list[str]:
    commands, before = [], None
    for step in steps:
        words = [
            shlex.join(step.arguments(folder, options)),
            *after(before),
            shlex.quote(str(step.script(folder))),
        ]
        commands.append(f"{step.name}=$(sbatch {' '.join(words)})")
        before = f'"${{{step.name}%;*}}"'
    return commands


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
