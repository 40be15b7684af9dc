"""The batch scripts of a submitted run, and the sbatch arguments of each."""

import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gwas2stage.commands.merge import as_ranges
from gwas2stage.commands.submit.options import SlurmOptions
from gwas2stage.files import replacing
from gwas2stage.options.declare import Options

FOLDER = "gwas2stage-slurm"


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
