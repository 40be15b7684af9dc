"""`submit`: a `scan` or `sets` run as Slurm jobs that fit, test in shards, and merge."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from gwas2stage.commands import COMMANDS
from gwas2stage.commands.fit import FitRequest
from gwas2stage.commands.merge.shards import as_ranges, load_states
from gwas2stage.commands.submit import slurm
from gwas2stage.commands.submit.checks import Remaining, check_inputs, remaining_work
from gwas2stage.commands.submit.options import SlurmOptions
from gwas2stage.commands.submit.slurm import FOLDER, Step, after, option_lines, shell_commands
from gwas2stage.engine.request import Request
from gwas2stage.engine.workspace import Workspace, remove
from gwas2stage.errors import InputError, UsageError
from gwas2stage.genotypes.formats import open_genotypes
from gwas2stage.options.run import FitOptions
from gwas2stage.progress import log, messages
from gwas2stage.record import RunRecord
from gwas2stage.resources import thread_limit
from gwas2stage.results.finished import Results, read_record
from gwas2stage.study.fitting import NullOptions

_JOB_LIST = "jobs.txt"


@dataclass(frozen=True)
class Submission:
    """`submit` queued these jobs or, with `dry_run`, would have."""

    jobs: dict[str, str]  # Slurm's IDs of `fit`, `shards` and `merge`, for those that were submitted.
    commands: list[str]  # The shell commands that submit them.


def _parse(command: str, keywords: dict[str, Any]) -> tuple[SlurmOptions, Request]:
    if command not in ("scan", "sets"):
        raise UsageError(f"submit runs scan or sets, not {command!r}")
    options, own = SlurmOptions.among(keywords), {item.name for item in fields(SlurmOptions)}
    others = {name: value for name, value in keywords.items() if name not in own}
    request = Request.parse(command, COMMANDS[command].groups, others)
    if request.run.shard:
        raise UsageError("leave out --shard: submit gives each task its own")
    threads = request.common.threads or 1
    if threads > (cpus := options.cpus or threads):
        raise UsageError(f"--threads {threads} is more than --cpus {cpus}")
    return replace(options, cpus=cpus), request


def _split(request: Request) -> tuple[FitRequest | None, Request]:
    """The fit, and what each shard then runs. Their logs go to files, so they are never quiet."""
    task = replace(request, common=replace(request.common, quiet=False))
    if request.run.null:
        return None, task
    chosen, null = request.variants, Workspace(request.run.out).null_path
    saved = FitOptions(out=null, chr=(chosen.region.chromosome,) if chosen.region else chosen.chr)
    task = replace(task, null=NullOptions.among({}), run=replace(task.run, null=null))
    return FitRequest(request.genotypes, request.null, saved), task


def _steps(task: Request, fit: FitRequest | None, remaining: Remaining, total: int) -> list[Step]:
    steps = []
    if fit and remaining.fit:
        groups = [fit.genotypes, *fit.null, fit.saved, replace(task.common, overwrite=True)]
        steps.append(Step("fit", "fit", option_lines(groups)))
    if remaining.shards:
        lines = [*option_lines(task.groups), f'--shard "$SLURM_ARRAY_TASK_ID/{total}"', "--resume"]
        steps.append(Step("shards", task.command, lines, remaining.shards))
    lines = [*option_lines([task.common]), f"-- {shlex.quote(str(task.run.out))}"]
    return [*steps, Step("merge", "merge", lines)]


def _refuse_running(folder: Path) -> None:
    listed = (folder / _JOB_LIST).read_text().split() if (folder / _JOB_LIST).exists() else []
    if jobs := " ".join(slurm.unfinished(listed)):
        raise InputError(f"{folder.parent} still has jobs queued or running: wait, or run scancel {jobs}")


def _queue(steps: Sequence[Step], folder: Path, options: SlurmOptions) -> dict[str, str]:
    jobs: dict[str, str] = {}
    before = None
    try:
        for step in steps:
            arguments = [*step.arguments(folder, options), *after(before), str(step.script(folder))]
            jobs[step.name] = before = slurm.sbatch(arguments)
            (folder / _JOB_LIST).write_text(" ".join(jobs.values()) + "\n")
    except BaseException:
        if jobs:
            slurm.cancel(jobs.values())
        raise
    return jobs


def _failed_step(task: Request, total: int) -> str:
    """As the start of a sentence that ends in the logs' folder."""
    states = load_states(Workspace(task.run.out))
    done = {shard.number for shard, state in states.items() if state.finished and shard.total == total}
    if task.run.null and not task.run.null.exists():
        return "the fit did not finish: see fit.log"
    if failed := as_ranges(number for number in range(1, total + 1) if number not in done):
        return f"shards {failed} of {total} did not finish: see their logs"
    return "the merge did not finish: see merge.log"


def _wait(task: Request, jobs: dict[str, str], total: int, earlier: RunRecord | None) -> None:
    try:
        slurm.wait_for(jobs.values())
    except KeyboardInterrupt:
        log.warning(f"the jobs carry on, unless you run scancel {' '.join(jobs.values())}")
        raise
    results = Results(task.run.out)
    if not results.is_finished or results.run == earlier:
        raise InputError(f"{_failed_step(task, total)} in {task.run.out / FOLDER}, then submit again")
    log.info(f"Results: {task.run.out}")


def submit(command: str, **keywords: Any) -> Submission:
    """Run "scan" or "sets" on Slurm, or what is missing of an earlier submission.

    The keywords are the options of both commands: `submit("scan", shards=50, bfile="cohort", out="results")`.
    """
    options, request = _parse(command, keywords)
    fit, task = _split(request)
    workspace, folder = Workspace(request.run.out), request.run.out.absolute() / FOLDER
    with messages(request.common.quiet):
        workspace.check_replaceable(request.table, request.common.overwrite)
        if not options.dry_run:
            slurm.check_array_size(options.shards)
            _refuse_running(folder)
        with thread_limit(1), open_genotypes(request.genotypes) as source:
            check_inputs(request, source)
            remaining = remaining_work(task, fit, source, options.shards)
            if not request.common.overwrite:
                fingerprint = "" if remaining.fit else task.fingerprint(task.inputs(source))
                workspace.refuse_other_work(fingerprint, options.shards)
                workspace.refuse_other_null(None if remaining.fit else task.run.null)
        steps = _steps(task, fit, remaining, options.shards)
        folder.mkdir(parents=True, exist_ok=True)
        for step in steps:
            step.write(folder)
        commands = shell_commands(steps, folder, options)
        if options.dry_run:
            commands[:0] = [shlex.join(["rm", "-r", str(path)]) for path in remaining.stale]
            log.info(f"Nothing was submitted. The scripts are in {folder}")
            return Submission({}, commands)
        for path in remaining.stale:
            remove(path)
        if remaining.fit:
            workspace.null_path.unlink(missing_ok=True)
        earlier, jobs = read_record(workspace.directory), _queue(steps, folder, options)
        for step in steps:
            log.info(f"Job {jobs[step.name]}: {step.name} {as_ranges(step.shards)}".rstrip())
        log.info(f"Scripts and logs: {folder}")
        if options.wait:
            _wait(task, jobs, options.shards, earlier)
    return Submission(jobs, commands)
