"""Tables as text or Parquet, read by column."""

import csv
import difflib
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice, product
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import texts
from gwas2stage.errors import InputError
from gwas2stage.options.in_memory import InMemory
from gwas2stage.text.cells import is_number_or_missing
from gwas2stage.text.lines import BLANKS, DELIMITERS, Line, Row, TextFile, shown, split
from gwas2stage.text.regular import read_regular

_HEAD_ROWS = 50
_HEAD_LINES = 1000
_HEAD_CELLS = 20_000
_CELLS_AT_ONCE = 500_000

ID, TRAIT, NUMERIC, CATEGORICAL = "ID", "trait", "numeric covariate", "categorical covariate"
_OXFORD_TYPES = {"0": ID, "P": TRAIT, "B": TRAIT, "C": NUMERIC, "D": CATEGORICAL}
_TASSEL_TYPES = {"taxa": ID, "data": TRAIT, "covariate": NUMERIC, "factor": CATEGORICAL}


class NoHeaderError(InputError):
    """None of the first lines names a key column."""


def _key(name: str) -> str:
    return name.lstrip("# ").casefold()


class Table(ABC):
    """A table knows the names of its columns, and reads those that are asked for."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self.path = path
        self.names = tuple(" ".join(name.splitlines()) for name in names)  # Empty where there is none.
        self.types: dict[str, str] = {}  # By name, where the file has a row of them.
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            self._positions.setdefault(name, []).append(position)

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def _only(self, name: str, positions: list[int]) -> int:
        if len(positions) > 1:
            first, second = positions[0] + 1, positions[1] + 1
            raise InputError(f"{self.path}: columns {first} and {second} are both named {shown(name)}")
        return positions[0]

    def position(self, name: str) -> int:
        """Of the column with exactly this name."""
        if name not in self:
            close = [other for other in self.names if _key(other) == _key(name)]
            close = close or difflib.get_close_matches(name, self.names, 1)
            hint = f"did you mean {shown(close[0])}?" if close else f"it has {listing(self.names)}"
            raise InputError(f"{self.path} has no column {shown(name)}: {hint}")
        return self._only(name, self._positions[name])

    def find(self, *keys: str) -> int | None:
        """The position of the first of `keys` that is there, in any letter case, with or without `#`."""
        for key in keys:
            if found := [position for position, name in enumerate(self.names) if _key(name) == _key(key)]:
                return self._only(key, found)
        return None

    @abstractmethod
    def read(self, text: Collection[int], numbers: Collection[int] = ()) -> dict[int, pa.ChunkedArray]:
        """Columns by position. Text is trimmed and never null.

        A column among `numbers` comes as float64, null or NaN where missing, if that is quick; else as text.
        """

    @abstractmethod
    def where(self, row: int, position: int = 0) -> str:
        """The file and line of a cell, for a message. It may read the file again."""


def listing(words: Sequence[str], most: int = 6) -> str:
    return ", ".join(map(shown, words[:most])) + (", ..." if len(words) > most else "")


class ParquetTable(Table):
    """A Parquet file is a table whose columns already have types."""

    def __init__(self, file: TextFile) -> None:
        import pyarrow.parquet

        self.path, self._file, self._open = file.path, file, pyarrow.parquet.ParquetFile
        with self._opened() as parquet:
            schema = parquet.schema_arrow
        self._stored_names = schema.names
        super().__init__(file.path, [name.strip() for name in self._stored_names])
        for field in schema if isinstance(file.path, InMemory) else ():  # pandas' categories are meant.
            self.types |= {field.name.strip(): CATEGORICAL} if field.metadata else {}

    @contextmanager
    def _opened(self) -> Iterator["pa.parquet.ParquetFile"]:
        with self._file.binary() as stream:
            try:
                yield self._open(stream, pre_buffer=False)
            except (pa.ArrowException, OSError, ValueError, KeyError) as error:
                cause = " ".join(str(error).split())
                raise InputError(f"{self.path}: cannot be read as Parquet: {cause}") from None

    def read(self, text: Collection[int], numbers: Collection[int] = ()) -> dict[int, pa.ChunkedArray]:
        columns = {}
        with self._opened() as parquet:
            names = {position: self._stored_names[position] for position in {*text, *numbers}}
            stored = parquet.read(list(names.values()), use_threads=False)
            for position, name in names.items():
                column = stored.column(name)
                if pa.types.is_nested(column.type):
                    raise InputError(
                        f"{self.path}: column {shown(self.names[position])} holds lists or records"
                    )
                floating = pa.types.is_floating(column.type)
                if position not in text and (floating or pa.types.is_integer(column.type)):
                    columns[position] = column.cast(pa.float64(), safe=False)
                    continue
                if floating:  # Whole numbers, as IDs and labels are, must not be spelt 1e+10.
                    with suppress(pa.ArrowInvalid):
                        column = column.cast(pa.int64())
                column = column.cast(pa.string())
                column.validate(full=True)
                columns[position] = pc.coalesce(pc.utf8_trim_whitespace(column), texts([""])[0])
        if len({len(column) for column in columns.values()}) > 1:
            raise InputError(f"{self.path}: cannot be read as Parquet: its columns differ in length")
        return columns

    def where(self, row: int, position: int = 0) -> str:
        return f"{self.path}, row {row + 1}"


class TextTable(Table):
    """A delimited text file is a table from its header, or its first row, on."""

    def __init__(self, file: TextFile, delimiter: str, header_line: int, names: Sequence[str] = ()) -> None:
        """With `names` there is no header, and the rows start on that line."""
        self._file, self.delimiter, self.header_line = file, delimiter, header_line
        self._head = list(islice(file.rows(delimiter, header_line), _HEAD_ROWS + 1))
        self._header_rows = 0
        self._lines: list[int] = []  # Of the first rows.
        super().__init__(file.path, names or self._header())
        if not names and _starts_with_oxford_types(self.names, [cells for _, cells in self._head]):
            types = zip(self.names, self._skip_row(), strict=False)
            self.types = {name: _OXFORD_TYPES[letter] for name, letter in types}

    def _skip_row(self) -> list[str]:
        self._header_rows += 1
        return self._head.pop(0)[1]

    def _header(self) -> list[str]:
        names, rows = self._skip_row(), [cells for _, cells in self._head]
        names[0] = names[0].removeprefix("#").strip()
        if names[0] == "" and self.delimiter == BLANKS and all(len(row) < len(names) for row in rows):
            del names[0]  # The header starts with "# ".
        if self.delimiter != "," and _have_row_names(len(names), rows):
            names.insert(0, "")
        while names and not names[-1]:
            names.pop()
        return names

    def _rows(self) -> Iterator[Row]:
        return islice(self._file.rows(self.delimiter, self.header_line), self._header_rows, None)

    def fits(self, cells: list[str]) -> bool:
        return len(cells) >= len(self.names) and not any(cells[len(self.names) :])

    def head_fits(self) -> bool:
        return all(self.fits(cells) for _, cells in self._head)

    def _misfit(self, line: int, cells: list[str]) -> InputError:
        if not self._header_rows:
            return self._file.fault(line, f"{len(cells)} cells where the first row has {len(self.names)}")
        if len(cells) < len(self.names):
            advice = "write NA for a missing value, and remove any note below the table"
        elif self.delimiter == ",":
            advice = "name every column, quote text that has commas, and use no decimal commas"
        else:
            advice = "name every column, and quote text that holds the delimiter"
        return self._file.fault(line, f"{len(cells)} cells where the header has {len(self.names)}: {advice}")

    def _read_by_row(self, positions: Sequence[int]) -> dict[int, pa.ChunkedArray]:
        chunks: list[list[pa.Array]] = [[] for _ in positions]

        def chosen_cells() -> Iterator[list[str]]:
            for line, cells in self._rows():
                if not self.fits(cells):
                    raise self._misfit(line, cells)
                yield [cells[position] for position in positions]

        rows = chosen_cells()
        while batch := list(islice(rows, _CELLS_AT_ONCE // len(positions) + 1)):
            for chunk, cells in zip(chunks, zip(*batch, strict=True), strict=True):
                chunk.append(texts(cells))
        return {at: pa.chunked_array(chunk, pa.string()) for at, chunk in zip(positions, chunks, strict=True)}

    def read(self, text: Collection[int], numbers: Collection[int] = ()) -> dict[int, pa.ChunkedArray]:
        wanted = {*text, *numbers}
        if not self._head:
            return self._read_by_row(sorted(wanted))
        first_line, first_cells = self._head[0]
        head = [cells for _, cells in self._head[: _HEAD_CELLS // len(wanted) + 1] if self.fits(cells)]
        likely = {at for at in wanted.difference(text) if all(is_number_or_missing(row[at]) for row in head)}
        width = len(self.names) if self.delimiter == BLANKS else max(len(first_cells), len(self.names))
        for floats in (likely, set()) if likely else (likely,):
            columns = read_regular(
                self._file, self.delimiter, first_line, width, len(self.names), wanted - floats, floats
            )
            if columns is not None:
                pa.default_memory_pool().release_unused()
                return columns
        return self._read_by_row(sorted(wanted))

    def where(self, row: int, position: int = 0) -> str:
        if row >= len(self._lines):  # Reading well ahead keeps the faults of many columns to a few passes.
            self._lines = [line for line, _ in islice(self._rows(), 4 * row + 1)]
        return f"{self.path}, line {self._lines[row] if row < len(self._lines) else 'unknown'}"


def _have_row_names(width: int, rows: list[list[str]]) -> bool:
    """R's write.table starts each row with its number or ID, and gives that column no name."""
    return (
        all(len(row) == width + 1 and (row[0].isdecimal() or row[0] in row[1:]) for row in rows)
        and len({row[0] for row in rows}) == len(rows)
        and 2 * sum(bool(row[-1]) for row in rows) > len(rows)
    )


def _starts_with_oxford_types(names: Sequence[str], rows: list[list[str]]) -> bool:
    """A sample may be called 0 and be in batch B, so the names or the other rows must bear it out."""
    if len(rows) < 2 or rows[0][0] != "0" or not _OXFORD_TYPES.keys() >= set(rows[0][: len(names)]):
        return False
    columns = zip(*rows, strict=False)
    return "ID_1" in names or any(
        first.isalpha() and all(map(is_number_or_missing, others)) for first, *others in columns
    )


def _delimiters_naming(line: str, keys: set[str]) -> Iterator[str]:
    for delimiter in DELIMITERS:
        if delimiter == BLANKS or delimiter in line:
            with suppress(csv.Error):
                if keys.intersection(map(_key, split(line, delimiter))):
                    yield delimiter


def _is_title(line: str, delimiter: str) -> bool:
    """A comment, or a lone cell. Anything more could be a row of data."""
    cells = re.split(r"\s+" if delimiter == BLANKS else delimiter, re.sub('"[^"]*"', "text", line.strip()))
    return line.startswith("#") or not any(cells[1:])


def _table_from(file: TextFile, number: int, line: str, keys: Sequence[str]) -> TextTable | None:
    """The table that has this line as its header, with the delimiter that suits the first rows."""
    tables = []
    for delimiter in _delimiters_naming(line, set(map(_key, keys))):
        table = TextTable(file, delimiter, number)
        if table.find(*keys) is not None:
            if table.head_fits():
                return table
            tables.append(table)
    return next(iter(tables), None)


def _open_text(file: TextFile, keys: Sequence[str], advice: str) -> Table:
    above: list[Line] = []
    misfits: list[tuple[TextTable, int]] = []  # Titles that mention a key, or headers over faulty rows.
    for number, line in islice(file.lines(), _HEAD_LINES):
        table = None if line.startswith("##") else _table_from(file, number, line, keys)
        if table and table.head_fits():
            return _below_titles(file, table, above)
        if table:
            misfits.append((table, len(above)))
        if line.strip():
            above.append((number, line[:1000]))
        if len(misfits) > 3 or sum(not text.startswith("#") for _, text in above) > _HEAD_ROWS:
            break
    if misfits:
        table, count = misfits[0]
        return _below_titles(file, table, above[:count])
    if not above:
        raise NoHeaderError(f"{file.path} is empty")
    number, line = next((entry for entry in above if not entry[1].startswith("##")), above[0])
    cause = f"no header with a column {' or '.join(keys)} in {shown(line.strip())}"
    raise NoHeaderError(f"{file.path}, line {number}: {cause}{advice}")


def _below_titles(file: TextFile, table: TextTable, above: list[Line]) -> Table:
    for number, line in above:
        if not _is_title(line, table.delimiter):
            raise file.fault(
                number, f"a title or row is above the header on line {table.header_line}: remove it"
            )
    return table


def first_lines(file: TextFile, count: int) -> list[Line]:
    return list(islice((line for line in file.lines() if line[1].strip(" \t\n,;")), count))


def open_tassel_table(file: TextFile) -> Table | None:
    """TASSEL writes <Phenotype>, a line of column types, and then the header."""
    if file.starts_with(b"PAR1"):
        return None
    lines = first_lines(file, 3)
    if len(lines) < 3 or not lines[0][1].lstrip('" ').lower().startswith("<phenotype>"):
        return None
    (number, line), (header_line, _) = lines[1:]
    delimiter = next(_delimiters_naming(line, {"taxa"}), BLANKS)
    table, types = TextTable(file, delimiter, header_line), re.findall(r"\w+", line.lower())
    if "taxa" not in types or len(types) != len(table.names) or not _TASSEL_TYPES.keys() >= set(types):
        raise file.fault(number, f"this line must give each column's type, of {listing(list(_TASSEL_TYPES))}")
    table.types = {name: _TASSEL_TYPES[word] for name, word in zip(table.names, types, strict=True)}
    return table


def open_headerless_table(file: TextFile, prefix: str) -> Table | None:
    """FID, IID and values, as GCTA has them, named PREFIX1 and so on. None if the first row may be names."""
    if file.starts_with(b"PAR1"):
        return None
    for (number, line), delimiter in product(first_lines(file, 1), DELIMITERS):
        if line.startswith("#") or (delimiter != BLANKS and delimiter not in line):
            continue
        rows = [cells for _, cells in islice(file.rows(delimiter), _HEAD_LINES)]
        width = max(position for position, cell in enumerate(rows[0], 1) if cell)
        is_data = all(
            is_number_or_missing(cell) or any(cell in row[position : position + 1] for row in rows[1:])
            for position, cell in enumerate(rows[0][2:width], 2)
        )
        if width > 2 and is_data:
            names = ["FID", "IID", *(f"{prefix}{column}" for column in range(1, width - 1))]
            return TextTable(file, delimiter, number, names)
    return None


def open_table(source: Path | TextFile, keys: Sequence[str], advice: str = "") -> Table:
    """The table whose header names one of `keys`. `advice` ends the message if there is none."""
    file = source if isinstance(source, TextFile) else TextFile(source)
    if not file.starts_with(b"PAR1"):
        return _open_text(file, keys, advice)
    table = ParquetTable(file)
    if table.find(*keys) is None:
        raise NoHeaderError(
            f"{file.path} has no column {' or '.join(keys)}, only {listing(table.names)}{advice}"
        )
    return table
