"""What a command gives the engine: a plan makes a job, whose passes are cut into chunks.

A group is one trait and approach, numbered as in `RunRecord.groups`.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from gwas2stage.results.tally import OpenTally
from gwas2stage.study.fitting import Study


class Chunk(Protocol):
    """A chunk is some consecutive variants or sets of one pass."""

    size: int

    def tasks(self) -> Sequence[Callable[[], int]]:
        """Return tasks that may run at once. Each gives how many variants or sets it did."""

    def table(self, group: int, tally: OpenTally) -> pa.Table | None:
        """Once the tasks are done, add a group's tests to its tally, and return the rows to write, if any."""

    def counts(self) -> Counter[str]:
        """Return the counts of things to warn of."""


class Pass(NamedTuple):
    """A pass tests some groups on `size` variants or sets. Memory follows a pass, and not the whole run."""

    groups: range  # It starts at a multiple of 16, as tallies must.
    size: int


class Job(Protocol):
    """A job is one shard's share of a run, once the null models are known."""

    size: int  # Variants or sets.
    passes: list[Pass]
    chunk_size: int
    output_bytes: int  # For each group, on average.
    working_bytes: int

    def chunks(self, number: int, done: int) -> Iterator[Chunk]:
        """Give the chunks of that pass after its first `done` variants or sets. An empty pass has one."""


class Plan(Protocol):
    """A plan says what a shard will test. It needs the variant records, and no null model."""

    conventions: dict[str, Any]  # For run.json, as is the next.
    windows: list[int | None] | None
    chromosomes: set[str]
    notes: list[str]

    def job(self, study: Study) -> Job: ...


def work_of(job: Job) -> int:
    """Return the variants or sets of all passes together, which is what a shard's progress counts."""
    return sum(size for _, size in job.passes)


def chunks_after(job: Job, done: int) -> Iterator[Chunk]:
    """Give the chunks that are left. A job with no work has an empty one, so that its table has a part."""
    if not work_of(job):
        yield from job.chunks(0, 0)
    for number, (_, size) in enumerate(job.passes):
        if done < size:
            yield from job.chunks(number, done)
        done = max(done - size, 0)
