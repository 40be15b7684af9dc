"""The loop that `scan` and `sets` share: compute one chunk while the one before is written."""

import resource
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from typing import Protocol

import pyarrow as pa

from gwas2stage.errors import InputError
from gwas2stage.progress import Progress
from gwas2stage.results.parts import PartWriter, part_name
from gwas2stage.results.tally import Tally
from gwas2stage.results.workspace import ShardState, Workspace

_MOST_PART_CHUNKS = 64
_MOST_OPEN_ROW_GROUPS = 4000  # A writer holds the metadata of each until its file closes.
_SPARE_FILES = 200


class Chunk(Protocol):
    """Consecutive variants or sets: one row group for each trait and approach."""

    size: int

    def tasks(self) -> Sequence[Callable[[], int]]:
        """They may run at once. Each gives how many variants or sets it did."""

    def table(self, group: int) -> pa.Table:
        """The rows of one trait and approach, once the tasks are done."""

    def counts(self) -> Counter[str]:
        """Things to warn of."""


class Job(Protocol):
    """One shard's share of a run."""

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


class _Output:
    """Writes chunks into parts, and records each finished part in the shard's state."""

    def __init__(
        self, job: Job, workspace: Workspace, state: ShardState, tallies: Sequence[Tally], short: bool
    ):
        self._job = job
        self._workspace = workspace
        self._state = state
        self._tallies = tallies
        self._short = short
        self._writers: list[PartWriter] = []
        self._written = self._part_end = state.done
        self._counts: Counter[str] = Counter(state.counts)

    def tasks(self, chunk: Chunk) -> list[Callable[[], int]]:
        state, job, groups = self._state, self._job, len(self._tallies)
        if not self._writers:
            chunks = 1 if self._short else _part_chunks(groups, state.done // job.chunk_size)
            self._part_end = min(state.done + chunks * job.chunk_size, job.size)
            folder = self._workspace.parts_folder(state)
            names = (
                part_name(group, state.shard.number, state.done, self._part_end) for group in range(groups)
            )
            self._writers = [PartWriter(folder / name) for name in names]
        self._written += chunk.size
        self._counts += chunk.counts()
        return [partial(self._write, chunk, group) for group in range(groups)]

    def _write(self, chunk: Chunk, group: int) -> int:
        table = chunk.table(group)
        self._tallies[group].add(table)
        self._writers[group].write(table)
        if self._written == self._part_end:
            self._writers[group].close()
        return 0

    def close_part(self) -> bool:
        """Enter the part in the state, if it is complete."""
        if complete := bool(self._writers) and self._written == self._part_end:
            self._state.parts |= {writer.path.name: writer.path.stat().st_size for writer in self._writers}
            self._state.done, self._state.counts, self._writers = self._written, dict(self._counts), []
        return complete

    def abandon(self, error: BaseException) -> None:
        for writer in self._writers:
            with suppress(InputError, OSError):
                writer.abandon(error)


def run_job(
    job: Job,
    workspace: Workspace,
    state: ShardState,
    tallies: Sequence[Tally],
    *,
    threads: int,
    part_per_chunk: bool,
    progress: Progress,
) -> None:
    output = _Output(job, workspace, state, tallies, part_per_chunk)
    chunks = job.chunks(state.done) if state.done < job.size or not state.parts else iter(())
    with ThreadPoolExecutor(threads) as pool:
        try:
            computed, chunk, unsaved = None, next(chunks, None), False
            while computed or chunk:
                # The long tasks go first, so that the threads finish together.
                tasks = [*(output.tasks(computed) if computed else ()), *(chunk.tasks() if chunk else ())]
                futures = [pool.submit(task) for task in tasks]
                del tasks
                if unsaved:  # Only now, because a rename can wait long for a busy disk.
                    workspace.save(state)
                computed = chunk
                if threads > 1:  # Reading the next records meanwhile takes a second core.
                    chunk = next(chunks, None)
                for future in as_completed(futures):
                    progress.advance(future.result())
                if threads == 1:
                    chunk = next(chunks, None)
                unsaved = output.close_part()
        except BaseException as error:
            pool.shutdown(cancel_futures=True)
            output.abandon(error)
            raise
