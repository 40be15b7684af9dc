"""A `scan` or `sets` run from start to finish: check, fit, loop, publish."""

import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from gwas2stage import __version__
from gwas2stage.engine.finish import finish
from gwas2stage.engine.job import Job, Plan, work_of
from gwas2stage.engine.loop import run_job
from gwas2stage.engine.request import Request
from gwas2stage.engine.sink import Sink
from gwas2stage.engine.workspace import ShardState, Workspace
from gwas2stage.errors import InputError
from gwas2stage.genotypes.formats import open_genotypes
from gwas2stage.genotypes.source import Source
from gwas2stage.options.genotypes import QualityOptions
from gwas2stage.progress import Progress, log, messages, transcript
from gwas2stage.record import RunRecord
from gwas2stage.resources import allowed_memory, format_bytes, peak_memory, thread_limit
from gwas2stage.results.finished import Results
from gwas2stage.results.provenance import versions
from gwas2stage.results.tables import scheme_of
from gwas2stage.study.fitting import Study, complete_study, fit_autosomes

_SURE_SHARE = 0.7  # Rows with null statistics are smaller than the estimate.


def _plan_and_study(
    request: Request, source: Source, make_plan: Callable[[Request, Source], Plan]
) -> tuple[Plan, Study]:
    if request.run.null:
        from gwas2stage.study.matching import MatchedStudy

        saved = MatchedStudy(request.run.null, source)
        plan = make_plan(request, saved.source)
        return plan, saved.load(plan.chromosomes)
    with ThreadPoolExecutor(1) as helper:
        planning = helper.submit(make_plan, request, source)
        if request.threads == 1 or request.null.mixed.given():  # Report bad genotypes before a long fit.
            planning.result()
        autosomal = fit_autosomes(source, request.null, request.threads)
        plan = planning.result()
    return plan, complete_study(autosomal, plan.chromosomes, request.common, request.run.out)


def _earlier_work(request: Request, workspace: Workspace, fingerprint: str) -> ShardState | None:
    """The state to resume from, if there is one and all of its files are as they were written."""
    path = workspace.state_path(request.shard)
    if not request.run.resume or not path.exists():
        return None
    state = workspace.load(request.shard)
    if state is not None and state.fingerprint != fingerprint:
        raise InputError(
            f"{workspace.directory} was begun with other inputs or options ({state.record.command}):"
            " restore them, or start again with --overwrite in place of --resume"
        )
    if damaged := workspace.damaged_files(state, request.threads) if state else [path]:
        log.warning(f"{damaged[0]} is damaged, so this run starts from the beginning")
        return None
    return state


def _check_nothing_is_lost(request: Request, workspace: Workspace, fingerprint: str) -> None:
    workspace.check_replaceable(request.table, request.common.overwrite)
    if not request.common.overwrite:
        workspace.refuse_other_work(fingerprint, request.shard.total)
        workspace.refuse_other_null(request.run.null)


def _check_room(request: Request, job: Job, groups: int, done: int) -> None:
    size = job.output_bytes * groups * (1 - done / max(work_of(job), 1))
    free = shutil.disk_usage(request.run.out).free
    memory = peak_memory() + job.working_bytes
    log.info(
        f"Expect up to {format_bytes(size)} of output, and a peak memory of about {format_bytes(memory)}"
    )
    if memory > allowed_memory():
        log.warning(f"this job may use only {format_bytes(allowed_memory())} of memory")
    if size * _SURE_SHARE > free:
        shortage = f"the output needs about {format_bytes(size)}, and {request.run.out} has"
        shortage += f" {format_bytes(free)} free"
        if request.quality == QualityOptions():
            raise InputError(f"{shortage}: free some space, or choose fewer traits or approaches")
        log.warning(f"{shortage}, unless the filters remove enough variants")


def _stamps(source: Source) -> dict[Path, tuple[int, int]]:
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in source.files}


def _run(
    request: Request, source: Source, make_plan: Callable[[Request, Source], Plan], lines: list[str]
) -> None:
    start, stamps, workspace = time.monotonic(), _stamps(source), Workspace(request.run.out)
    results = Results(workspace.directory)
    inputs = request.inputs(source)
    fingerprint = request.fingerprint(inputs)
    just_published = workspace.complete_publishing()
    state = _earlier_work(request, workspace, fingerprint)
    if (
        request.run.resume
        and not state
        and (just_published or not request.common.overwrite)
        and results.is_finished
        and results.run.fingerprint == fingerprint
    ):
        log.info(f"{workspace.directory} is already finished")
        return
    _check_nothing_is_lost(request, workspace, fingerprint)
    if state and state.finished and request.run.shard:
        log.info(f"Shard {state.shard} is already finished")
        return

    plan, study = _plan_and_study(request, source, make_plan)
    for note in plan.notes:
        log.info(note)
    job = plan.job(study)
    record = RunRecord(
        **vars(replace(study.record, conventions=study.record.conventions | plan.conventions)),
        command=request.command_line(),
        versions=versions(),
        fingerprint=fingerprint,
        inputs=inputs,
        table=request.table,
        windows=plan.windows,
        chromosomes=sorted(plan.chromosomes),
    )
    record.files = scheme_of(record).files
    workspace.check_replaceable(record.table, request.common.overwrite, record.files)
    _check_nothing_is_lost(request, workspace, fingerprint)  # The fit may have taken hours.
    unit = record.table + (f" in {len(job.passes):,} passes over the traits" if len(job.passes) > 1 else "")
    if state:
        log.info(f"Resuming after {state.done:,} of {work_of(job):,} {unit}")
    state = state or ShardState(request.shard, record, request.common.overwrite)
    state.log, state.overwrite = lines, request.common.overwrite
    workspace.prepare(state)
    _check_room(request, job, len(record.groups), state.done)

    with workspace.in_use(state), Progress(work_of(job) - state.done, unit, request.common.quiet) as progress:
        workspace.save(state)
        sink = Sink(job, workspace, state, part_per_chunk=request.run.chunk_size is not None)
        run_job(job, sink, state.done, request.threads, progress)
    if changed := [path for path, stamp in _stamps(source).items() if stamp != stamps[path]]:
        workspace.discard(state)  # Any part may be from either version.
        raise InputError(f"{changed[0]}: the file changed while it was being read")
    seconds = time.monotonic() - start
    state.resources = {"threads": request.threads, "seconds": seconds, "peak_memory_bytes": peak_memory()}
    state.finished, state.coverage = True, source.coverage()
    if request.run.shard:
        log.info(
            f"Shard {state.shard}: {job.size:,} {record.table} in {seconds:.1f} s. Merge when all are done"
        )
        workspace.save(state)
    else:
        log.info(f"Done: {job.size:,} {record.table} in {seconds:.1f} s on {request.threads} threads")
        _check_nothing_is_lost(request, workspace, fingerprint)
        finish(workspace, [state], lines)


def execute(request: Request, make_plan: Callable[[Request, Source], Plan]) -> Results:
    with messages(request.common.quiet), transcript() as lines, thread_limit(request.threads):
        log.info(f"gwas2stage {__version__}: {request.command_line()}")
        with open_genotypes(request.genotypes, request.threads) as source:
            _run(request, source, make_plan, lines)
    return Results(request.run.out)
