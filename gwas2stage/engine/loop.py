"""The loop that `scan` and `sets` share: compute one chunk while the one before is written."""

import resource
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import pyarrow as pa

from gwas2stage.engine.workspace import ShardState, Workspace
from gwas2stage.errors import InputError
from gwas2stage.files import checksum, replacing, sync
from gwas2stage.progress import Progress
from gwas2stage.results.parts import PartWriter, part_name, tally_name
from gwas2stage.results.tables import scheme_of
from gwas2stage.results.tally import Counts, OpenTally
from gwas2stage.results.tally_files import write_tallies

_MOST_PART_CHUNKS = 64
_MOST_OPEN_ROW_GROUPS = 4000  # A writer holds the metadata of each until its file closes.
_SPARE_FILES = 200
_SYNCING_THREADS = 4  # They only wait, and a disk serves several requests together.


class Chunk(Protocol):
    """A chunk is some consecutive variants or sets. It gives a row group for each trait and approach."""

    size: int

    def tasks(self) -> Sequence[Callable[[], int]]:
        """They may run at once. Each gives how many variants or sets it did."""

    def table(self, group: int) -> pa.Table:
        """The rows of one trait and approach, once the tasks are done."""

    def counts(self) -> Counter[str]:
        """Things to warn of."""


class Job(Protocol):
    """A job is one shard's share of a run, once the null models are known."""

    size: int  # Variants or sets.
    chunk_size: int
    output_bytes: int  # For each trait and approach.
    working_bytes: int

    def chunks(self, done: int) -> Iterator[Chunk]:
        """Those after the first `done` variants or sets. At least one, if none is done, even if empty."""


def _part_chunks(groups: int, chunks_done: int) -> int:
    """Parts grow as a run goes on, so that it has few files and a kill loses a small share of its work."""
    if groups + _SPARE_FILES > resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 0:
        return 1
    return max(
        min(max(groups // 10, chunks_done // 4), _MOST_PART_CHUNKS, _MOST_OPEN_ROW_GROUPS // groups), 1
    )


@dataclass
class _Stretch:
    """Consecutive chunks, which make one part and one tally for each trait and approach."""

    end: int
    writers: list[PartWriter]
    open_tallies: dict[int, OpenTally] = field(default_factory=dict)
    closed_tallies: dict[int, Counts] = field(default_factory=dict)


class _Sink:
    """All output goes here. It tallies rows, writes them into parts, and saves each finished stretch."""

    def __init__(self, job: Job, workspace: Workspace, state: ShardState, short: bool):
        self._job, self._workspace, self._state, self._short = job, workspace, state, short
        self._folder = workspace.parts_folder(state)
        self._scheme, self._groups = scheme_of(state.record), len(state.record.groups)
        self._stretch: _Stretch | None = None
        self._written = state.done
        self._warnings: Counter[str] = Counter(state.counts)

    def tasks(self, chunk: Chunk) -> list[Callable[[], int]]:
        job, first, groups = self._job, self._written, range(self._groups)
        if not self._stretch:
            chunks = 1 if self._short else _part_chunks(self._groups, first // job.chunk_size)
            end = min(first + chunks * job.chunk_size, job.size)
            names = (part_name(group, self._state.shard.number, first, end) for group in groups)
            self._stretch = _Stretch(end, [PartWriter(self._folder / name) for name in names])
        self._written += chunk.size
        self._warnings += chunk.counts()
        return [partial(self._write, self._stretch, chunk, group) for group in groups]

    def _write(self, stretch: _Stretch, chunk: Chunk, group: int) -> int:
        table, tally = chunk.table(group), stretch.open_tallies.pop(group, None) or OpenTally(self._scheme)
        tally.add(table)
        stretch.writers[group].write(table)
        if self._written == stretch.end:
            stretch.writers[group].close()
            stretch.closed_tallies[group] = tally.counts()
        else:
            stretch.open_tallies[group] = tally
        return 0

    def close_stretch(self) -> Callable[[], None] | None:
        """If the stretch is complete, return the task that saves it. Such tasks must run in order."""
        if not (stretch := self._stretch) or self._written != stretch.end:
            return None
        self._stretch = None
        return partial(self._save, stretch, dict(self._warnings))

    def _save(self, stretch: _Stretch, warnings: dict[str, int]) -> None:
        state = self._state
        with ThreadPoolExecutor(_SYNCING_THREADS) as pool:
            syncing = pool.map(sync, (writer.path for writer in stretch.writers))
            # This also syncs the folder, and with it the parts' names.
            with replacing(path := self._folder / tally_name(state.shard.number)) as temporary:
                write_tallies(temporary, self._scheme, map(stretch.closed_tallies.pop, range(self._groups)))
            list(syncing)
        state.parts |= {writer.path.name: writer.checksum for writer in stretch.writers}
        state.tallies[path.name] = checksum(path)
        state.done, state.counts = stretch.end, warnings
        self._workspace.save(state)

    def abandon(self, error: BaseException) -> None:
        for writer in self._stretch.writers if self._stretch else ():
            with suppress(InputError, OSError):
                writer.abandon(error)


def run_job(
    job: Job,
    workspace: Workspace,
    state: ShardState,
    *,
    threads: int,
    part_per_chunk: bool,
    progress: Progress,
) -> None:
    sink = _Sink(job, workspace, state, part_per_chunk)
    chunks = job.chunks(state.done) if state.done < job.size or not state.parts else iter(())
    # Saving waits for the disk, so it has a thread of its own.
    saving: Future[None] | None = None
    with ThreadPoolExecutor(threads) as pool, ThreadPoolExecutor(1) as saver:
        try:
            computed, chunk = None, next(chunks, None)
            while computed or chunk:
                # The long tasks go first, so that the threads finish together.
                tasks = [*(sink.tasks(computed) if computed else ()), *(chunk.tasks() if chunk else ())]
                futures = [pool.submit(task) for task in tasks]
                del tasks
                computed = chunk
                if threads > 1:  # Reading the next records meanwhile takes a second core.
                    chunk = next(chunks, None)
                for future in as_completed(futures):
                    progress.advance(future.result())
                if threads == 1:
                    chunk = next(chunks, None)
                if save := sink.close_stretch():
                    if saving:
                        saving.result()
                    saving = saver.submit(save)
            if saving:
                saving.result()
        except BaseException as error:
            pool.shutdown(cancel_futures=True)
            sink.abandon(error)
            raise
