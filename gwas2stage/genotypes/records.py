"""The text files of PLINK filesets, whose fields are separated by white space: FAM, BIM and PVAR."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Ints, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.genome import stated_chr_set
from gwas2stage.options.genotypes import MAX_POSITION
from gwas2stage.threads import shared_map

Converted = TypeVar("Converted")
_MOST_LINE_BYTES = 2**26  # Room for a structural variant's spelt-out allele.
_READ_BYTES = 2**20
_STANDARD_FIELDS = 6  # Later ones may be free text.
_HEADER_LINE = re.compile(rb"\s*(#|CHROM\s|$)", re.IGNORECASE)
_PVAR_NAMES = "POS", "ID", "ALT", "REF"  # CHROM comes first.
_BIM_COLUMNS = {5: (0, 2, 1, 3, 4), 6: (0, 3, 1, 4, 5)}  # Without a header, by the number of fields.


@dataclass(frozen=True)
class Records:
    """Some non-blank lines of a file."""

    path: Path
    lines: Ints  # Their numbers, from 1.
    numbers: Ints  # Their places among the records, from 0.
    width: int  # The fields of each.
    fields: pa.Array  # Of all the lines, in order.
    firsts: Ints  # Where each line starts among them.

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {cause}")

    def column(self, index: int) -> pa.Array:
        """A field that every line has, as text."""
        return self.fields.take(to_arrow(self.firsts + index))

    def positions(self, index: int) -> pa.Array:
        """A field as whole numbers, which R may have written as 1e+05."""
        text = self.column(index)
        values = _whole_numbers(text)
        if values is not None:
            return to_arrow(values)
        low, high = 0, len(text)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if _whole_numbers(text[low:middle]) is None else (middle, high)
        raise self.error(low, f"the position {text[low].as_py()[:40]!r} is not a whole number")


def _whole_numbers(text: pa.Array) -> Ints | None:
    try:
        values = to_numpy(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    return (
        values.astype(np.int64) if ((abs(values) < MAX_POSITION) & (values == values.round())).all() else None
    )


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    with path.open("rb") as file:
        try:
            yield io.BufferedReader(pa.CompressedInputStream(file, "zstd")) if path.suffix == ".zst" else file
        except OSError:
            raise InputError(f"{path} is truncated or corrupt") from None


def _pieces(path: Path) -> Iterator[bytes]:
    with _opened(path) as stream:
        while text := stream.read(_READ_BYTES):
            yield text + stream.readline(_MOST_LINE_BYTES)


class _Lines(NamedTuple):
    """These lines each end with a newline."""

    text: pa.Array
    filled: Ints  # The rows that are not blank.
    fault: tuple[int, str] | None  # A row, and what is wrong with it.

    @classmethod
    def of(cls, piece: bytes) -> "_Lines":
        text, fault = piece.removeprefix(codecs.BOM_UTF8), None
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
        text += b"\n" * (not text.endswith(b"\n"))
        edges = np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1)
        try:
            text.decode()
        except UnicodeDecodeError as error:
            fault = (
                int(np.searchsorted(edges, error.start, "right")) - 1,
                "not UTF-8 text: save the file as UTF-8",
            )
        if edges[-1] - edges[-2] >= _MOST_LINE_BYTES:
            fault = len(edges) - 2, f"longer than the limit of {_MOST_LINE_BYTES // 2**20} MiB"
        buffers = [None, pa.py_buffer(edges.astype(np.int32)), pa.py_buffer(text)]
        lines = pa.Array.from_buffers(pa.string(), len(edges) - 1, buffers)
        return cls(lines, np.flatnonzero(~to_numpy(pc.ascii_is_space(lines))), fault)


class _Chosen(NamedTuple):
    """These rows of some lines are the records of these numbers."""

    text: pa.Array
    rows: Ints
    numbers: Ints
    lines_before: int


class RecordFile:
    """Its records are the lines that are not blank, below any `header` of # lines.

    All have as many fields as the first. Threads share the work, since a BIM file can have gigabytes.
    """

    def __init__(self, path: Path, least_fields: int, header: bool = True) -> None:
        self._path, self._least_fields, self._header = path, least_fields, header
        self._width = self.count = 0  # The count is whole once the file has been read.

    def _chosen(self, batches: Iterator[_Lines], only: Ints | None) -> Iterator[_Chosen]:
        before = 0
        for text, rows, fault in batches:
            if fault:
                raise InputError(f"{self._path}, line {before + fault[0] + 1}: {fault[1]}")
            if self._header and not self.count:
                marked = to_numpy(pc.starts_with(pc.ascii_ltrim_whitespace(text), "#"))[rows]
                rows = rows[np.append(marked, False).argmin() :]
            first, self.count = self.count, self.count + len(rows)
            ends = first, self.count
            numbers = np.arange(*ends) if only is None else only[slice(*np.searchsorted(only, ends))]
            if len(numbers):
                rows = rows[numbers - first]
                self._width = self._width or self._first_width(text[rows[0]].as_py(), before + rows[0] + 1)
                yield _Chosen(text, rows, numbers, before)
            before += len(text)

    def _first_width(self, text: str, line: int) -> int:
        fields = text.encode().split()
        if any(field.startswith(b'"') for field in fields[:_STANDARD_FIELDS]):
            raise InputError(
                f"{self._path}, line {line}: its fields are in quotes: write the file without them"
            )
        return max(len(fields), self._least_fields)

    def _split(self, chosen: _Chosen) -> Records:
        text, rows, numbers, before = chosen
        split = pc.ascii_split_whitespace(text if len(rows) == len(text) else text.take(to_arrow(rows)))
        # Arrow gives an empty field for a line's newline, and another if the line is indented.
        starts = to_numpy(split.offsets)
        firsts = starts[:-1] + (to_numpy(pc.binary_length(split.values))[starts[:-1]] == 0)
        records = Records(self._path, before + rows + 1, numbers, self._width, split.values, firsts)
        widths = starts[1:] - 1 - firsts
        if (odd := np.flatnonzero(widths != self._width)).size:
            raise records.error(odd[0], f"{widths[odd[0]]} fields where {self._width} are expected")
        return records

    def read(self, convert: Callable[[Records], Converted], only: Ints | None = None) -> Iterator[Converted]:
        """Give each batch converted. Records outside the ascending numbers of `only` are just counted."""
        with shared_map() as in_order:
            chosen = self._chosen(in_order(_Lines.of, _pieces(self._path)), only)
            yield from in_order(lambda batch: convert(self._split(batch)), chosen)


def _header_lines(path: Path) -> Iterator[bytes]:
    with _opened(path) as stream:
        lines = iter(lambda: stream.readline(_MOST_LINE_BYTES).removeprefix(codecs.BOM_UTF8), b"")
        yield from takewhile(_HEADER_LINE.match, lines)


def read_chr_set(pvar: Path) -> int | None:
    return next(filter(None, map(stated_chr_set, _header_lines(pvar))), None)


def _named_columns(pvar: Path) -> tuple[int, ...] | None:
    for line in _header_lines(pvar):
        names = line.decode(errors="replace").upper().split()
        if names[:1] == ["CHROM"]:
            raise InputError(f"{pvar}: the header must start with #CHROM")
        if names[:1] == ["#CHROM"]:
            if absent := [name for name in _PVAR_NAMES if name not in names]:
                raise InputError(f"{pvar}: the header has no {absent[0]} column")
            return 0, *map(names.index, _PVAR_NAMES)
    return None


def read_variants(
    path: Path, count: int, miscounted: Callable[[int], InputError], only: Ints | None = None
) -> Iterator[tuple[list[pa.Array], Ints]]:
    """A BIM or PVAR file of `count` records, in batches with the records' numbers.

    The columns are chromosomes, positions, IDs, ALT lists as text, and REF alleles.
    """
    named = _BIM_COLUMNS[6] if path.suffix == ".bim" else _named_columns(path)
    file = RecordFile(path, max(named) + 1 if named else min(_BIM_COLUMNS))

    def columns(records: Records) -> tuple[list[pa.Array], Ints]:
        chromosome, position, *rest = named or _BIM_COLUMNS[min(records.width, 6)]
        found = [records.column(chromosome), records.positions(position), *map(records.column, rest)]
        return found, records.numbers

    yield from (batch for batch in file.read(columns, only) if batch[1][-1] < count)
    if file.count != count:
        raise miscounted(file.count)
