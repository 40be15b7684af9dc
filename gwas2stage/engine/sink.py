"""All output goes through the sink. It tallies chunks, writes them into parts, and saves the shard's state.

A stretch is the consecutive chunks of one pass that share their parts. A kill loses only the open stretch.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

import pyarrow as pa

from gwas2stage.engine.job import Chunk, Job
from gwas2stage.engine.workspace import ShardState, Workspace
from gwas2stage.errors import InputError
from gwas2stage.files import checksum, replacing, sync
from gwas2stage.results.parts import LEAST_GROUP_ROWS, PartWriter, part_name, tally_name
from gwas2stage.results.tables import scheme_of
from gwas2stage.results.tally import Counts, OpenTally
from gwas2stage.results.tally_files import write_tallies

_MOST_UNSHARED_GROUPS = 128  # In a run with more, groups share their parts.
_SHARED_PART_BYTES, _MOST_SHARED_PARTS = 2**26, 16  # Several parts can be written at once.
_LEAST_SECONDS, _MOST_SECONDS = 60, 900  # Between these, a stretch takes a quarter of the time so far.
_MOST_ROW_GROUPS = 10_000  # A writer holds the metadata of each until its file closes.
_MOST_TESTS = 2**30  # An open tally lists one test in fifty.
_ROW_BYTES = 100
_SYNCING_THREADS = 4  # They only wait, and a disk serves several requests together.


@dataclass
class _Part:
    """A part takes a chunk's rows when all its groups have given theirs, so that they stay in order."""

    groups: range
    writer: PartWriter
    tables: dict[int, pa.Table | None] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, group: int, table: pa.Table | None, is_last_chunk: bool) -> None:
        with self.lock:
            self.tables[group] = table
            if len(self.tables) < len(self.groups):
                return
        for rows in map(self.tables.pop, self.groups):
            if rows is not None:
                self.writer.write(rows)
        if is_last_chunk:
            self.writer.close()


@dataclass
class _Stretch:
    groups: range
    end: int
    parts: list[_Part]
    open_tallies: dict[int, OpenTally] = field(default_factory=dict)
    closed_tallies: dict[int, Counts] = field(default_factory=dict)


class Sink(AbstractContextManager["Sink"]):
    """The sink of one shard takes its chunks in order. With `part_per_chunk`, each is a stretch."""

    def __init__(self, job: Job, workspace: Workspace, state: ShardState, part_per_chunk: bool):
        self._job, self._workspace, self._state, self._part_per_chunk = job, workspace, state, part_per_chunk
        self._folder, self._scheme = workspace.parts_folder(state), scheme_of(state.record)
        self._stretch: _Stretch | None = None
        self._written, self._warnings = state.done, Counter(state.counts)
        self._start_time, self._start = time.monotonic(), state.done
        self._disk = ThreadPoolExecutor(1)  # For all that waits for the disk, in order.
        self._saving: Future[None] | None = None

    def _stretch_chunks(self, groups: int, rows_per_chunk: float, first_chunk: int) -> int:
        """Foresee the next stretch's chunks from the speed so far, since its parts' names need its end."""
        seconds, chunk_size = time.monotonic() - self._start_time, self._job.chunk_size
        chunks_per_second = (self._written - self._start + first_chunk) / chunk_size / seconds
        limits = (
            chunks_per_second * min(max(seconds / 4, _LEAST_SECONDS), _MOST_SECONDS),
            _MOST_ROW_GROUPS / min(groups, 1 + rows_per_chunk / LEAST_GROUP_ROWS),
            _MOST_TESTS / groups / chunk_size,
        )
        return 1 if self._part_per_chunk else max(int(min(limits)), 1)

    def _open_stretch(self, chunk: Chunk) -> _Stretch:
        job, first = self._job, self._written
        ends = zip(job.passes, accumulate(size for _, size in job.passes), strict=True)
        (groups, size), pass_end = next((item for item in ends if first < item[1]), (job.passes[0], 0))
        unit_bytes = job.output_bytes * len(groups) / max(size, 1)  # For each variant or set.
        chunks = self._stretch_chunks(len(groups), unit_bytes * job.chunk_size / _ROW_BYTES, chunk.size)
        end, sharing = min(first + chunks * job.chunk_size, pass_end), 1
        if job.passes[-1].groups.stop > _MOST_UNSHARED_GROUPS:
            count = min(1 + int(unit_bytes * (end - first) / _SHARED_PART_BYTES), _MOST_SHARED_PARTS)
            sharing = -(-len(groups) // count)
        parts = []
        for own in (groups[start : start + sharing] for start in range(0, len(groups), sharing)):
            path = self._folder / part_name(own, self._state.shard.number, first, end)
            parts.append(_Part(own, PartWriter(path, self._scheme.schema)))
        return _Stretch(groups, end, parts)

    def tasks(self, chunk: Chunk) -> list[Callable[[], int]]:
        """Return the tasks that take a computed chunk's rows. They must end before the next chunk comes."""
        stretch = self._stretch = self._stretch or self._open_stretch(chunk)
        self._written += chunk.size
        self._warnings += chunk.counts()
        return [
            partial(self._take, stretch, chunk, part, group)
            for part in stretch.parts
            for group in part.groups
        ]

    def _take(self, stretch: _Stretch, chunk: Chunk, part: _Part, group: int) -> int:
        tally = stretch.open_tallies.pop(group, None) or OpenTally(self._scheme)
        part.add(group, chunk.table(group, tally), self._is_due)
        if part.writer.has_much_unsent:
            self._disk.submit(part.writer.send_to_disk)
        if self._is_due:
            stretch.closed_tallies[group] = tally.counts()
        else:
            stretch.open_tallies[group] = tally
        return 0

    @property
    def _is_due(self) -> bool:
        """Whether the open stretch has had its last chunk."""
        return self._stretch is not None and self._written == self._stretch.end

    def save_if_due(self) -> None:
        """Once a chunk's tasks have ended, begin to save its stretch if that is complete."""
        if self._saving and (self._is_due or self._saving.done()):
            self._saving.result()
        if self._stretch and self._is_due:
            self._saving = self._disk.submit(self._save, self._stretch, dict(self._warnings))
            self._stretch = None

    def _save(self, stretch: _Stretch, warnings: dict[str, int]) -> None:
        state, writers = self._state, [part.writer for part in stretch.parts]
        with ThreadPoolExecutor(_SYNCING_THREADS) as pool:
            syncing = pool.map(sync, (writer.path for writer in writers))
            # This also syncs the folder, and with it the parts' names.
            with replacing(path := self._folder / tally_name(state.shard.number)) as temporary:
                tallies = map(stretch.closed_tallies.pop, stretch.groups)
                write_tallies(temporary, self._scheme, tallies, stretch.groups.start)
            list(syncing)
        state.parts |= {writer.path.name: writer.checksum for writer in writers}
        state.tallies[path.name] = checksum(path)
        state.done, state.counts = stretch.end, warnings
        self._workspace.save(state)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Wait for what is being saved, and remove the temporary files of a stretch that was cut short."""
        self._disk.shutdown()
        if error is None:
            if self._saving:
                self._saving.result()
            return
        for part in self._stretch.parts if self._stretch else ():
            with suppress(InputError, OSError):
                part.writer.abandon(error)
