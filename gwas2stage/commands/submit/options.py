"""The options of `submit`."""

import re
import shlex
from dataclasses import dataclass
from typing import Any

from gwas2stage.errors import UsageError
from gwas2stage.options.declare import Options, flag, many, number, option, required, verbatim
from gwas2stage.options.run import MAX_SHARDS

# With one of these, `submit` could not follow its own jobs.
_RESERVED = re.compile(r"-[aMW].*|--(array|clusters?|wait|wrap|test-only)(=.*)?")


def _memory(value: Any) -> str:
    if not (found := re.fullmatch(r"(\d+[KMGT])B?", str(value).upper())):
        raise ValueError("a whole number and its unit, such as 500M or 8G")
    return found[1]


def _duration(value: Any) -> str:
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", str(value)):
        raise ValueError("minutes, HOURS:MM:SS or DAYS-HOURS")
    return str(value)


@dataclass(frozen=True, kw_only=True)
class SlurmOptions(Options):
    title = "Slurm"
    shards: int = required("N", "Tasks in the job array.", number(1, MAX_SHARDS, whole=True))
    cpus: int | None = option("N", "CPUs of each job. Default: --threads, or 1.", number(1, 4096, whole=True))
    mem: str | None = option("SIZE", "Memory of each job, such as 8G.", _memory)
    time: str | None = option("TIME", "Time limit of each job, such as 2:00:00.", _duration)
    fit_mem: str | None = option("SIZE", "Memory of the fit. Default: --mem.", _memory)
    fit_time: str | None = option("TIME", "Time limit of the fit. Default: --time.", _duration)
    max_parallel: int | None = option("N", "Most tasks that run at once.", number(1, whole=True))
    partition: str | None = option("NAME", "Partition of every job.")
    account: str | None = option("NAME", "Account of every job.")
    sbatch_option: tuple[str, ...] = many("OPTION", "For sbatch, such as --qos=long. Repeatable.", verbatim)
    wait: bool = flag("Return when the jobs have ended, and fail if the run has.")
    dry_run: bool = flag("Check the inputs, write the scripts and print the sbatch commands.")

    def check(self) -> None:
        if reserved := [word for word in self.sbatch_words() if _RESERVED.fullmatch(word)]:
            raise UsageError(f"--sbatch-option cannot be {reserved[0]!r}: submit must manage its own jobs")

    def sbatch_words(self) -> list[str]:
        words = []
        for text in self.sbatch_option:
            try:
                if not text.startswith("-"):
                    raise ValueError
                words += shlex.split(text)
            except ValueError:
                raise UsageError(
                    f"--sbatch-option takes an option such as --qos=long, not {text!r}"
                ) from None
        return words
