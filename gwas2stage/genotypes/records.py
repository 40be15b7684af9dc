"""The text files of PLINK filesets, whose fields are separated by white space: FAM, BIM and PVAR."""

import codecs
import io
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Ints, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.genome import stated_chr_set
from gwas2stage.options.genotypes import MAX_POSITION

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
    widths: Ints  # Their field counts.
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


def _lines(path: Path) -> Iterator[tuple[pa.Array, int]]:
    """Batches of lines, each of which ends with a newline, and the number of lines before each batch."""
    before = 0
    with _opened(path) as stream:
        while text := stream.read(_READ_BYTES):
            text = (text + (rest := stream.readline(_MOST_LINE_BYTES))).removeprefix(codecs.BOM_UTF8)
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
            text += b"\n" * (not text.endswith(b"\n"))
            edges = np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1)
            try:
                if len(rest) == _MOST_LINE_BYTES:
                    limit = f"longer than the limit of {_MOST_LINE_BYTES // 2**20} MiB"
                    raise InputError(f"{path}, line {before + len(edges) - 1}: {limit}")
                text.decode()
            except UnicodeDecodeError as error:
                line = before + np.searchsorted(edges, error.start, "right")
                raise InputError(f"{path}, line {line}: not UTF-8 text: save the file as UTF-8") from None
            buffers = [None, pa.py_buffer(edges.astype(np.int32)), pa.py_buffer(text)]
            yield pa.Array.from_buffers(pa.string(), len(edges) - 1, buffers), before
            before += len(edges) - 1


def read_records(
    path: Path, least_fields: int, header: bool = True, only: Ints | None = None
) -> Generator[Records, None, int]:
    """The lines that are not blank, below any `header` of # lines. All have as many fields as the first.

    Those that are not among the ascending numbers of `only` are counted, and not split. It returns the count.
    """
    width, seen = None, 0
    for lines, before in _lines(path):
        rows = np.flatnonzero(~to_numpy(pc.ascii_is_space(lines)))
        if header and not seen:
            marked = to_numpy(pc.starts_with(pc.ascii_ltrim_whitespace(lines), "#"))[rows]
            rows = rows[np.append(marked, False).argmin() :]
        numbers: Ints = np.arange(seen, seen + len(rows))
        if only is not None:
            numbers = only[slice(*np.searchsorted(only, [seen, seen + len(rows)]))]
        rows, seen = rows[numbers - seen], seen + len(rows)
        if not len(rows):
            continue
        split = pc.ascii_split_whitespace(lines if len(rows) == len(lines) else lines.take(to_arrow(rows)))
        # Arrow gives an empty field for a line's newline, and another if the line is indented.
        starts = to_numpy(split.offsets)
        firsts = starts[:-1] + (to_numpy(pc.binary_length(split.values))[starts[:-1]] == 0)
        records = Records(path, before + rows + 1, numbers, starts[1:] - 1 - firsts, split.values, firsts)
        if width is None:
            standard = split.values[firsts[0] :][: min(records.widths[0], _STANDARD_FIELDS)]
            if any(field.startswith('"') for field in standard.to_pylist()):
                raise records.error(0, "its fields are in quotes: write the file without them")
            width = max(records.widths[0], least_fields)
        if (odd := np.flatnonzero(records.widths != width)).size:
            raise records.error(odd[0], f"{records.widths[odd[0]]} fields where {width} are expected")
        yield records
    return seen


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
    batches = read_records(path, max(named) + 1 if named else min(_BIM_COLUMNS), only=only)
    try:
        while records := next(batches):
            chromosome, position, *rest = named or _BIM_COLUMNS[min(records.widths[0], 6)]
            columns = [records.column(chromosome), records.positions(position), *map(records.column, rest)]
            if records.numbers[-1] < count:
                yield columns, records.numbers
    except StopIteration as end:
        if end.value != count:
            raise miscounted(end.value) from None
