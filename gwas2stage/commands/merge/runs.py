"""Finished runs become one result. Each plays a shard of it: its parts are copied, and its tallies added."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gwas2stage.commands.merge.record import Run, joined_record
from gwas2stage.engine.finish import finish
from gwas2stage.engine.workspace import ShardState, Workspace, remove
from gwas2stage.errors import InputError
from gwas2stage.files import Checksum, sync
from gwas2stage.genome import UNORDERED, chromosome_order
from gwas2stage.options.run import Shard
from gwas2stage.progress import log
from gwas2stage.record import RunRecord
from gwas2stage.results.finished import Results
from gwas2stage.results.parts import groups_of, part_name, tally_name
from gwas2stage.results.tables import scheme_of
from gwas2stage.results.tally import Counts, OpenTally
from gwas2stage.results.tally_files import write_tallies


def _place(run: Run) -> tuple[tuple[int, int], str]:
    """Where the run starts in the genome, since a shell lists chr10 before chr2."""
    return min(((chromosome_order(name), name) for name in run.chromosomes), default=(UNORDERED, ""))


def _copy_parts(run: Run, groups: Sequence[int], shards: Iterator[int], folder: Path) -> Iterator[str]:
    """Give the copies' names. `groups` are the run's own in the joined result, and `shards` new numbers."""
    parts = run.results.parts()
    numbers = {old: next(shards) for old in sorted({part.name.split("-")[2] for part in parts})}
    for part in parts:
        held, (shard, first, end) = [groups[old] for old in groups_of(part.name)], part.stem.split("-")[2:5]
        copy = folder / part_name(range(min(held), max(held) + 1), numbers[shard], int(first), int(end))
        try:
            pq.read_metadata(pa.OSFile(os.fsencode(part)))
        except (pa.ArrowException, OSError):
            raise InputError(f"{part} is missing or damaged: copy it again, or repeat the run") from None
        sync(shutil.copyfile(part, copy))
        yield copy.name


def _counts(run: Run, groups: Sequence[int], record: RunRecord) -> Iterator[Counts]:
    """The run's tally of each group of the joined result, which is empty for another run's trait."""
    stored = ((np.flatnonzero(totals.counts), totals) for totals in run.results.tallies())
    tallies = (Counts(cells, totals.counts[cells], totals.candidates) for cells, totals in stored)
    pairs: Iterable[tuple[int, Counts]] = zip(groups, tallies, strict=True)
    if list(groups) != sorted(groups):  # Only then must they all be in memory.
        pairs = sorted(pairs, key=lambda pair: pair[0])
    empty, done = OpenTally(scheme_of(record)).counts(), 0
    for group, tally in pairs:
        yield from [*[empty] * (group - done), tally]
        done = group + 1
    yield from [empty] * (len(record.groups) - done)


def join_runs(
    results: Sequence[Results], workspace: Workspace, command: str, overwrite: bool, lines: list[str]
) -> None:
    """Publish the runs as one result in the workspace, and change none of them."""
    runs, out = list(map(Run, results)), workspace.directory.resolve()
    for run in runs:
        if out.is_relative_to(run.results.directory.resolve()):
            raise InputError(f"--out may not be in {run}, which is one of the runs to join")
    record = joined_record(runs, command)
    workspace.check_replaceable(record.table, overwrite, record.files)
    if not overwrite:
        workspace.refuse_other_work(record.fingerprint, len(runs))
        workspace.refuse_other_null(None)
    numbers, shards = {group: number for number, group in enumerate(record.groups)}, count(1)
    states = [ShardState(Shard(number, len(runs)), record, overwrite) for number in range(1, len(runs) + 1)]
    (folder := workspace.parts_folder(states[0])).mkdir(parents=True, exist_ok=True)
    log.info(command)
    try:
        for run, state in zip(sorted(runs, key=_place), states, strict=True):
            log.info(f"{run}: {run.record.command}")
            groups, name = [numbers[group] for group in run.record.groups], tally_name(state.shard.number)
            state.parts = dict.fromkeys(_copy_parts(run, groups, shards, folder), Checksum())
            write_tallies(folder / name, scheme_of(record), _counts(run, groups, record))
            state.tallies, state.counts = {name: Checksum()}, run.record.warnings
            state.resources = vars(run.record.resources)
        finish(workspace, states, lines)
    except BaseException:
        remove(folder)  # Copies are no work to be resumed.
        workspace.remove_if_empty()
        raise
