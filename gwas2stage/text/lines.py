"""Text files as lines and rows of cells, however they are delimited, quoted or compressed."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import cast

import pyarrow as pa

from gwas2stage.errors import InputError

MAX_LINE_LENGTH = 16_000_000
BLANKS = " "  # As a delimiter: any run of spaces and tabs.
DELIMITERS = ("\t", ";", ",", BLANKS)

Line = tuple[int, str]
Row = tuple[int, list[str]]

_PIECE_BYTES = 2**21
_OTHER_FORMATS = {
    (b"\xff\xfe", b"\xfe\xff"): "UTF-16 text: save it as UTF-8",
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "an Excel workbook or a zip archive: save the sheet as CSV (UTF-8)",
    (b"\xfd7zXZ", b"BZh9"): "compressed, but not by gzip or zstd: unpack it",
    (b"PAR1",): "Parquet, where text is needed",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_BETWEEN_WORDS = re.compile("[ \t]+")


def shown(cell: str) -> str:
    """A cell as a message quotes it: on one line, and short."""
    return repr(cell if len(cell) <= 40 else cell[:40] + "...")


def unpacked_name(path: Path) -> str:
    return path.name.removesuffix(".gz").removesuffix(".zst")


def split(line: str, delimiter: str, more: Iterator[Line] | None = None) -> list[str]:
    """The cells of a line, without quotes or padding. A quoted cell may run on into `more` lines."""
    if '"' not in line:
        if delimiter != BLANKS:
            return [cell.strip() for cell in line.split(delimiter)]
        if line.isascii():
            return line.split()
        return [cell.strip() for cell in _BETWEEN_WORDS.split(line.strip(" \t\n"))]
    if delimiter == BLANKS:
        line = line.strip(" \t\n").replace("\t", " ") + "\n"
    lines = chain([line], (text for _, text in more or ()))
    return [cell.strip() for cell in next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))]


class TextFile:
    """A file that can be read more than once, even if it is a pipe."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explaining():
            self._piped = None if path.is_file() else path.read_bytes()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise InputError(f"{self.path}: the gzip data are damaged or cut short") from None
        except OSError as error:
            raise InputError(f"{self.path}: cannot be read: {error.strerror or error}") from None

    @contextmanager
    def binary(self) -> Iterator[io.BufferedReader]:
        """The bytes, unpacked."""
        with (
            self._explaining(),
            self.path.open("rb")
            if self._piped is None
            else io.BufferedReader(io.BytesIO(self._piped)) as raw,
        ):
            if raw.peek().startswith(b"\x28\xb5\x2f\xfd"):
                yield io.BufferedReader(pa.CompressedInputStream(raw, "zstd"))
                return
            with gzip.open(raw) if raw.peek().startswith(b"\x1f\x8b") else nullcontext(raw) as stream:
                yield cast(io.BufferedReader, stream)

    def starts_with(self, magic: bytes) -> bool:
        with self.binary() as stream:
            return stream.read(len(magic)) == magic

    def fault(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}")

    def lines(self) -> Iterator[Line]:
        with self.binary() as stream:
            start = stream.peek(8)
            for magic, name in _OTHER_FORMATS.items():
                if start.startswith(magic):
                    raise InputError(f"{self.path} is {name}")
            with io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape") as text:
                for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 1), ""), 1):
                    if len(line) > MAX_LINE_LENGTH:
                        raise self.fault(number, f"longer than the limit of {MAX_LINE_LENGTH:,} characters")
                    if "\0" in line:
                        raise self.fault(
                            number, "has zero bytes, as UTF-16 and binary files do: save as UTF-8"
                        )
                    if not line.isascii() and _UNDECODED.search(line):
                        raise self.fault(number, "the encoding is not UTF-8: save the file as UTF-8")
                    yield number, line

    def pieces(self, first_line: int = 1, columns: int = 1) -> Iterator[bytes | None]:
        """Whole lines, many at a time and not yet decoded. None: only `lines` can judge the file."""
        next(self.lines(), None)  # Refuses other formats.
        size = _PIECE_BYTES * min(1 + columns // 500, 6)  # Each column of each piece has a fixed cost.
        with self.binary() as stream:
            if stream.peek(3).startswith(codecs.BOM_UTF8):
                stream.read(3)
            for _ in range(first_line - 1):
                line = stream.readline(MAX_LINE_LENGTH)
                if b"\r" in line.removesuffix(b"\r\n") or not line.endswith(b"\n"):
                    yield None
            while piece := stream.read(size) + stream.readline(MAX_LINE_LENGTH - size):
                yield None if len(piece) >= MAX_LINE_LENGTH or b"\0" in piece else piece

    def rows(self, delimiter: str, first_line: int = 1, ragged: bool = False) -> Iterator[Row]:
        """Each row that is not blank, with the line on which it starts."""
        lines = self.lines()
        for number, line in lines:
            if number < first_line:
                continue
            try:
                cells = split(line, delimiter, lines)
            except csv.Error:
                raise self.fault(number, "a quote is not closed") from None
            # A cell may hold a line break, but one that holds a whole row has swallowed that row.
            if '"' in line and any(
                "\n" in cell and (ragged or delimiter == BLANKS or cell.count(delimiter) >= len(cells) - 1)
                for cell in cells
            ):
                raise self.fault(number, "a quote is not closed")
            if any(cells):
                yield number, cells
