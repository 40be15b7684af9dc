"""The variant records of a PLINK 2 fileset."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from gwas2stage.errors import InputError
from gwas2stage.genome import stated_chr_set
from gwas2stage.genotypes.records import MAX_LINE_BYTES, read_records

_NAMES = "CHROM", "POS", "ID", "ALT", "REF"
_BIM_COLUMNS = {5: (0, 2, 1, 3, 4), 6: (0, 3, 1, 4, 5)}  # Without a header, by the number of fields.


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    with path.open("rb") as file:
        try:
            yield io.BufferedReader(pa.CompressedInputStream(file, "zstd")) if path.suffix == ".zst" else file
        except OSError:
            raise InputError(f"{path} is truncated or corrupt") from None


def _named_columns(path: Path) -> tuple[int, ...] | None:
    with _opened(path) as stream:
        for line in iter(lambda: stream.readline(MAX_LINE_BYTES), b""):
            names = line.decode("utf-8-sig", "replace").upper().split()
            if names[:1] in (["#CHROM"], ["CHROM"]):
                if names[0] == "CHROM":
                    raise InputError(f"{path}: the header must start with #CHROM")
                if absent := [name for name in _NAMES[1:] if name not in names]:
                    raise InputError(f"{path}: the header has no {absent[0]} column")
                return 0, *map(names.index, _NAMES[1:])
            if names and not names[0].startswith("#"):
                break
    return None


def read_chr_set(path: Path) -> int | None:
    with _opened(path) as stream:
        lines = takewhile(lambda line: b"##" in line[:5], iter(lambda: stream.readline(MAX_LINE_BYTES), b""))
        return next(filter(None, map(stated_chr_set, lines)), None)


def read_pvar(path: Path) -> Iterator[list[pa.Array]]:
    """Batches of chromosomes, positions, IDs, ALT lists as text, and REF alleles."""
    named = _named_columns(path)
    with _opened(path) as stream:
        for records in read_records(path, stream, max(named) + 1 if named else min(_BIM_COLUMNS)):
            chromosome, position, *rest = named or _BIM_COLUMNS[min(records.widths[0], 6)]
            yield [records.column(chromosome), records.positions(position), *map(records.column, rest)]
