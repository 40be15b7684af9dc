"""Parquet parts. Each holds one trait and approach, and their names sort into the table's order."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gwas2stage.files import Checksum, checksum, replacing

PART_NAME = re.compile(r"part-\d{6}-\d{6}-\d{12}-\d{12}\.parquet")
_PAGE_ROWS = 2**17
_FEW_VALUES = ["trait", "approach", "chromosome", "effect_allele", "other_allele", "status", "window"]
_SMALL_STEPS = ["base_pair_location", "n", "n_missing"]
_FILTERED_ON = ["trait", "approach", "chromosome", "base_pair_location", "window"]


def part_name(group: int, shard: int, first: int, end: int) -> str:
    """`group` numbers the traits' approaches. `first` and `end` count the shard's variants or sets."""
    return f"part-{group:06}-{shard:06}-{first:012}-{end:012}.parquet"


def tally_name(shard: int) -> str:
    """A new name for the tallies of the parts that a shard has just closed."""
    return f"tally-{shard:06}-{secrets.token_hex(8)}.arrow"


def files_of_shard(folder: Path, shard: int) -> list[Path]:
    """Its parts and tallies, with those of abandoned attempts."""
    return [*folder.glob(f"part-??????-{shard:06}-*"), *folder.glob(f"tally-{shard:06}-*")]


def group_of(name: str) -> int:
    return int(name.split("-")[1])


class PartWriter:
    """Row groups under a temporary name, until `close` gives them the part's. The caller syncs it."""

    def __init__(self, path: Path) -> None:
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
        try:
            self._writer = self._writer or self._start(table.schema)
            self._writer.write_table(table)
            self._read_back()  # While the bytes are still in memory.
        except BaseException as error:
            self.abandon(error)
            raise

    def close(self) -> None:
        self._open.close()

    def abandon(self, error: BaseException) -> None:
        """Remove the temporary file. A failed write is raised again as an InputError."""
        self._open.__exit__(type(error), error, None)


def row_groups(path: Path) -> Iterator[tuple[pq.ParquetFile, int]]:
    with pq.ParquetFile(pa.OSFile(os.fsencode(path))) as file:
        yield from ((file, index) for index in range(file.num_row_groups))
