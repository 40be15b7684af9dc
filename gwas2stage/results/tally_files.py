"""Tallies on disk: an Arrow IPC file with a row for each trait and approach, in the order of `groups`.

    steps         the cells that have counts, each as its difference from the one before
    counts        their counts
    candidates    the rows that may be hits

A stretch of a shard and a finished run have the same kind of file, but a stretch has only the groups of its
pass. Files are read a batch of rows at a time, so adding them takes little memory.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Ints, to_arrow, to_numpy
from gwas2stage.results.tally import Counts, Scheme, Tally
from gwas2stage.threads import shared_map

_BATCH_ROWS = 16  # Part of the format: the files that are added must be cut alike.
_FIRST = b"first_group"


class Totals(NamedTuple):
    """Some tallies of one trait and approach add up to this."""

    counts: Ints  # Of every cell.
    candidates: pa.Table


def _lists(arrays: Sequence[pa.Array]) -> pa.Array:
    return pa.LargeListArray.from_arrays(
        to_arrow(np.cumsum([0, *map(len, arrays)])), pa.concat_arrays(arrays)
    )


def write_tallies(path: Path, scheme: Scheme, tallies: Iterable[Counts], first_group: int = 0) -> None:
    """Write the tallies of consecutive groups. `first_group` must be a multiple of 16."""
    row_type, remaining = pa.struct(scheme.candidate_schema), iter(tallies)
    types = {"steps": pa.int32(), "counts": pa.uint32(), "candidates": row_type}
    schema = pa.schema(
        {name: pa.large_list(kind) for name, kind in types.items()}, {_FIRST: str(first_group)}
    )
    options = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", -1), use_threads=False)
    no_rows = pa.nulls(0, row_type)
    with (
        pa.OSFile(os.fsencode(path), "wb") as stream,
        pa.ipc.new_file(stream, schema, options=options) as file,
    ):
        while batch := list(islice(remaining, _BATCH_ROWS)):
            steps = [to_arrow(np.diff(tally.cells.astype(np.int32), prepend=np.int32(0))) for tally in batch]
            counts = [to_arrow(tally.counts.astype(np.uint32)) for tally in batch]
            rows = [
                pa.concat_arrays(
                    [no_rows, *(part.to_struct_array() for part in tally.candidates.to_batches())]
                )
                for tally in batch
            ]
            file.write_batch(
                pa.RecordBatch.from_arrays(list(map(_lists, (steps, counts, rows))), schema=schema)
            )


def _batches_of(paths: Sequence[Path]) -> dict[int, list[tuple[Path, int]]]:
    """Return, by the first group of a batch, the files that have it and its place in each."""
    places = defaultdict(list)
    for path in paths:
        with pa.OSFile(os.fsencode(path)) as stream:
            file = pa.ipc.open_file(stream)
            for index in range(file.num_record_batches):
                places[int(file.schema.metadata[_FIRST]) + index * _BATCH_ROWS].append((path, index))
    return places


def _batch_totals(places: Sequence[tuple[Path, int]], scheme: Scheme, groups: int) -> Iterator[Totals]:
    """Give the sum of these batches for each of their groups."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    totals = np.zeros((groups, scheme.binned_cells + scheme.extra_cells), np.uint32)
    candidates: list[list[pa.RecordBatch]] = [[] for _ in totals]
    for path, index in places:
        with pa.OSFile(os.fsencode(path)) as stream:
            batch = pa.ipc.open_file(stream, options=options).get_batch(index)
        for total, found, steps, counts, rows in zip(totals, candidates, *batch.columns, strict=True):
            if len(steps):
                np.add.at(total, to_numpy(steps.values).cumsum(), to_numpy(counts.values))
            if len(rows):
                found.append(pa.RecordBatch.from_struct_array(rows.values))
    for total, found in zip(totals, candidates, strict=True):
        yield Totals(total, pa.Table.from_batches(found, scheme.candidate_schema))


def read_totals(paths: Sequence[Path], scheme: Scheme, groups: int, start: int = 0) -> Iterator[Totals]:
    """Give the sum of the files for each of the run's `groups` traits and approaches, from `start` on."""
    places = _batches_of(paths)
    for first in range(start - start % _BATCH_ROWS, groups, _BATCH_ROWS):
        batch = _batch_totals(places[first], scheme, min(_BATCH_ROWS, groups - first))
        yield from islice(batch, max(start - first, 0), None)


def add_tallies(paths: Sequence[Path], scheme: Scheme, groups: int, out: Path) -> list[Tally]:
    """Write the sum of the files as `out`, and return what it comes to for each trait and approach."""
    places, tallies = _batches_of(paths), []

    def concluded(first: int) -> list[tuple[Tally, Counts]]:
        found = []
        for counts, candidates in _batch_totals(places[first], scheme, min(_BATCH_ROWS, groups - first)):
            cells = np.flatnonzero(counts != 0)
            found.append((scheme.conclude(counts, candidates), Counts(cells, counts[cells], candidates)))
        return found

    def summed() -> Iterator[Counts]:
        with shared_map() as in_order:
            for tally, counts in chain.from_iterable(in_order(concluded, range(0, groups, _BATCH_ROWS))):
                tallies.append(tally)
                yield counts

    write_tallies(out, scheme, summed())
    return tallies
