"""Whitespace-delimited records, such as BIM and FAM lines, streamed as Arrow columns."""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from llvmlite import ir

from gwas2stage.arrays import Bytes, Ints, to_arrow, to_numpy
from gwas2stage.compiled.jit import kernel
from gwas2stage.compiled.vectors import I8, Emitter, Value, at, bit_count, emitted, like, lowest_bit
from gwas2stage.errors import InputError
from gwas2stage.options.genotypes import MAX_POSITION

MAX_LINE_BYTES = 2**26  # Room for a structural variant's spelt-out allele.
_READ_BYTES = 2**20
_STEP = 32
_STANDARD_FIELDS = 6  # Later ones may be free text.


@dataclass(frozen=True)
class Records:
    """Some non-blank lines of a file."""

    path: Path
    lines: Ints  # Their numbers, from 1.
    widths: Ints  # Their field counts.
    _pieces: pa.Array  # Fields, alternating with the gaps between them.
    _firsts: Ints  # The piece that starts each line.

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {cause}")

    def take(self, rows: Ints | slice) -> "Records":
        return Records(self.path, self.lines[rows], self.widths[rows], self._pieces, self._firsts[rows])

    def column(self, index: int) -> pa.Array:
        """A field that every line has, as text."""
        return self._pieces.take(to_arrow(self._firsts + 2 * index))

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


def _compared(operator: str, byte: bytes) -> Callable[..., int]:
    """For kernels: a bit for each of the `_STEP` bytes at an address."""

    def emit(e: Emitter, address: Value) -> Value:
        found = e.read(ir.VectorType(I8, _STEP), address)
        return e.bits_of(e.icmp_unsigned(operator, found, like(found, ord(byte))))

    return emitted(emit)


_letters, _returns, _newlines = _compared(">", b" "), _compared("==", b"\r"), _compared("==", b"\n")


@kernel("uint8[::1], int32[::1], int32[::1], int64[::1]")
def _find_edges(text: Bytes, edges: Ints, ends: Ints, counts: Ints) -> None:
    """Where each field starts and stops, how many edges come before each line's end, and both counts.

    `text` has a spare byte at its start, and `_STEP` at its end.
    """
    edge = line = 0
    for first in range(0, len(text) - 1 - _STEP, _STEP):
        before, here = at(text, first), at(text, first + 1)
        changes = _letters(here) ^ _letters(before)
        breaks = _returns(here) | _newlines(here) & ~_returns(before)
        while breaks:
            ends[line] = edge + bit_count(changes & (breaks ^ breaks - 1))
            breaks, line = breaks & breaks - 1, line + 1
        while changes:
            edges[edge] = first + lowest_bit(changes)
            changes, edge = changes & changes - 1, edge + 1
    counts[0], counts[1] = edge, line


def _split(path: Path, text: bytes, lines_before: int) -> tuple[Records, int]:
    """The records of `text`, which ends with a newline, and its count of lines."""
    try:
        text.decode()
    except UnicodeDecodeError as error:
        line = lines_before + len(text[: error.start + 1].splitlines())
        raise InputError(f"{path}, line {line}: not UTF-8 text: save the file as UTF-8") from None
    edges = np.empty(len(text) + 1, np.int32)
    ends = np.empty(len(text) + 1, np.int32)
    counts = np.empty(2, np.int64)
    _find_edges(np.frombuffer(b"".join([b" ", text, b" " * _STEP]), np.uint8), edges, ends, counts)
    edges, ends = edges[: counts[0]], ends[: counts[1]]
    widths = np.diff(ends, prepend=0) // 2
    rows = np.flatnonzero(widths)
    firsts = ends[rows] - 2 * widths[rows]
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(text)]
    pieces = pa.Array.from_buffers(pa.string(), max(len(edges) - 1, 0), buffers)
    return Records(path, lines_before + rows + 1, widths[rows], pieces, firsts), len(ends)


def _refuse_quoted(first: Records) -> None:
    fields = (first.column(index)[0].as_py() for index in range(min(first.widths[0], _STANDARD_FIELDS)))
    if any(field.startswith('"') for field in fields):
        raise first.error(0, "its fields are in quotes: write the file without them")


def read_records(path: Path, stream: BinaryIO, least_fields: int, header: bool = True) -> Iterator[Records]:
    """The lines that are not blank, below any `header` of # lines. All have as many fields as the first."""
    lines_before, width = 0, None
    while text := stream.read(_READ_BYTES):
        rest = stream.readline(MAX_LINE_BYTES)
        if len(rest) == MAX_LINE_BYTES:
            line = lines_before + text.count(b"\n") + 1
            raise InputError(f"{path}, line {line}: longer than the limit of {MAX_LINE_BYTES // 2**20} MiB")
        text = (text + rest).removeprefix(codecs.BOM_UTF8) + b"\n" * (not (rest or text).endswith(b"\n"))
        records, lines = _split(path, text, lines_before)
        lines_before += lines
        if header and width is None:
            marked = to_numpy(pc.starts_with(records.column(0), "#"))
            records = records.take(slice(np.append(marked, False).argmin(), None))
        if not len(records):
            continue
        if width is None:
            _refuse_quoted(records.take(slice(1)))
            width = max(records.widths[0], least_fields)
        if (odd := np.flatnonzero(records.widths != width)).size:
            raise records.error(odd[0], f"{records.widths[odd[0]]} fields where {width} are expected")
        yield records
