"""Parquet parts. A group is one trait and approach, and a part holds the rows of a range of groups.

With few groups each has parts of its own, whose names sort into the table's order.
"""

import os
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gwas2stage.files import Checksum, checksum, replacing, start_writing_out

PART_NAME = re.compile(r"part-\d{6}-\d{6}-\d{12}-\d{12}(-to-\d{6})?\.parquet")
_PAGE_ROWS = 2**17
LEAST_GROUP_ROWS = 2**13  # A smaller row group costs more to describe than to write.
_UNSENT_BYTES = 2**20
_FEW_VALUES = ["trait", "approach", "chromosome", "effect_allele", "other_allele", "status", "window"]
_SMALL_STEPS = ["base_pair_location", "n", "n_missing"]
_FILTERED_ON = ["trait", "approach", "chromosome", "base_pair_location", "window"]


def part_name(groups: range, shard: int, first: int, end: int) -> str:
    """Return a part's name. `first` and `end` count the shard's variants or sets, over all its passes."""
    shared = f"-to-{groups[-1]:06}" if len(groups) > 1 else ""
    return f"part-{groups[0]:06}-{shard:06}-{first:012}-{end:012}{shared}.parquet"


def tally_name(shard: int) -> str:
    """A new name for the tallies of the parts that a shard has just closed."""
    return f"tally-{shard:06}-{secrets.token_hex(8)}.arrow"


def files_of_shard(folder: Path, shard: int) -> list[Path]:
    """Its parts and tallies, with those of abandoned attempts."""
    return [*folder.glob(f"part-??????-{shard:06}-*"), *folder.glob(f"tally-{shard:06}-*")]


def groups_of(name: str) -> range:
    """Return the groups whose rows a part may hold."""
    fields = name.removesuffix(".parquet").split("-")
    return range(int(fields[1]), int(fields[-1 if "to" in fields else 1]) + 1)


class PartWriter:
    """This writes rows under a temporary name, until `close` gives them the part's. The caller syncs it."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._schema, self._sent_bytes = schema, 0
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0
        self.path = path
        self.checksum = Checksum()
        self._open = ExitStack()
        self._writer: pq.ParquetWriter | None = None

    def _start(self, schema: pa.Schema) -> pq.ParquetWriter:
        self._temporary = self._open.enter_context(replacing(self.path, synced=False))
        stream = self._open.enter_context(pa.OSFile(os.fsencode(self._temporary), "wb"))
        self._open.callback(self._read_back)  # For the footer.
        writer = pq.ParquetWriter(
            stream,
            schema,
            # Most of a row is floats, which no codec shrinks.
            compression="none",
            use_dictionary=_FEW_VALUES,
            column_encoding=dict.fromkeys(_SMALL_STEPS, "DELTA_BINARY_PACKED"),
            write_statistics=_FILTERED_ON,
            # So that columns written from dictionaries are read back as plain text.
            store_schema=False,
            write_batch_size=_PAGE_ROWS,
            max_rows_per_page=_PAGE_ROWS,
        )
        return self._open.enter_context(writer)

    def _read_back(self) -> None:
        self.checksum = checksum(self._temporary, self.checksum)

    def write(self, table: pa.Table) -> None:
        """Add rows. Small tables wait until they fill a row group."""
        if len(table):
            self._waiting.append(table)
            self._waiting_rows += len(table)
        if self._waiting_rows >= LEAST_GROUP_ROWS:
            self._write_waiting()

    def _write_waiting(self) -> None:
        table = pa.concat_tables(self._waiting or [pa.Table.from_batches([], self._schema)]).combine_chunks()
        self._waiting, self._waiting_rows = [], 0
        try:
            self._writer = self._writer or self._start(table.schema)
            self._writer.write_table(table)
            self._read_back()  # While the bytes are still in memory.
        except BaseException as error:
            self.abandon(error)
            raise

    @property
    def has_much_unsent(self) -> bool:
        return self.checksum.size > self._sent_bytes + _UNSENT_BYTES

    def send_to_disk(self) -> None:
        """Let the disk take a part as it grows, so that the end of the run need not wait for all of it."""
        self._sent_bytes = self.checksum.size
        for path in self._temporary, self.path:  # It may be closed at any moment.
            with suppress(FileNotFoundError):
                start_writing_out(path, self._sent_bytes)

    def close(self) -> None:
        if self._waiting or not self._writer:
            self._write_waiting()
        self._open.close()

    def abandon(self, error: BaseException) -> None:
        """Remove the temporary file. A failed write is raised again as an InputError."""
        self._open.__exit__(type(error), error, None)


def read_part(
    path: Path, wanted: Mapping[str, Sequence[Any]], columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """Give a part's row groups, with only the rows whose columns have one of the `wanted` values."""
    with pq.ParquetFile(pa.OSFile(os.fsencode(path))) as file:
        for index in range(file.num_row_groups):
            chosen = None
            for name, values in wanted.items():
                column = file.read_row_group(index, [name], use_threads=False)[0]
                found = pc.is_in(column, pa.array(values, column.type))
                chosen = found if chosen is None else pc.and_(chosen, found)
                if not pc.any(chosen).as_py():
                    break
            else:
                table = file.read_row_group(index, columns, use_threads=False)
                yield table if chosen is None else table.filter(chosen)
