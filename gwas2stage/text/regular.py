"""The quick way through a regular text table: Arrow parses it many lines at a time.

It gives up on anything doubtful. Reading row by row then gives the answer, or names the line at fault.
"""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gwas2stage.arrays import Floats, to_arrow
from gwas2stage.text.cells import are_filled
from gwas2stage.text.lines import BLANKS, MAX_LINE_LENGTH, TextFile

# Arrow builds a search tree of these for every column. It reads NaN itself, and a rarer one comes as text.
_COMMONLY_MISSING = ["", ".", "NA", "N/A", "na", "None", "NONE"]
_UNEVEN_GAPS = (b"  ", b"\t", b"\n ", b"\r ", b" \n", b" \r")


def _single_spaced(piece: bytes) -> bytes:
    """Aligned columns, with one space between cells and none at the ends of lines."""
    data = np.frombuffer(b"\n" + piece.replace(b"\t", b" ").replace(b"\r", b"\n") + b"\n", np.uint8)
    space, newline = data == ord(" "), data == ord("\n")
    if (needless := space[1:] & (space | newline)[:-1]).any():
        data = data[1:][~needless]
    return data.tobytes().replace(b" \n", b"\n")


class _Parser:
    def __init__(
        self, delimiter: str, width: int, named: int, text: Collection[int], floats: Collection[int]
    ) -> None:
        self._delimiter, self._text, self._surplus = delimiter, text, range(named, width)
        self._blank_rows = re.compile(rf"(?m)^[ \t\r{delimiter}]*(\n|\Z)".encode())
        types = {str(at): pa.string() for at in (*text, *self._surplus)}
        types |= {str(at): pa.float64() for at in floats}
        self._options = (
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2 * MAX_LINE_LENGTH, column_names=list(map(str, range(width)))
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=_COMMONLY_MISSING
            ),
        )

    def without_blank_rows(self, piece: bytes) -> bytes:
        return self._blank_rows.sub(b"", piece)

    def parse(self, piece: bytes) -> tuple[list[pa.ChunkedArray], Floats] | None:
        """The columns of text, and the numbers as one (columns, rows) array, since there may be thousands."""
        quoted = b'"' in piece
        if self._delimiter == BLANKS and not quoted:
            piece = _single_spaced(piece)
        elif self._delimiter == BLANKS and any(gap in b"\n" + piece + b"\n" for gap in _UNEVEN_GAPS):
            return None
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(piece), *self._options)
        except pa.ArrowInvalid:
            return None
        if quoted and len(table) != piece.strip(b"\r\n").count(b"\n") + 1:  # A quote may have swallowed rows.
            return None
        columns, filled = [], np.zeros(len(table), bool)
        for at in (*self._text, *self._surplus):
            columns.append(cells := pc.utf8_trim_whitespace(table[str(at)]))
            has_text = are_filled(cells)
            if at in self._surplus and has_text.any():
                return None
            if quoted and pc.any(pc.match_substring_regex(cells, '^"|[\r\n]')).as_py():
                return None
            filled |= has_text
        if not filled.all():
            return None
        numbers = table.select(range(len(columns), table.num_columns))
        if not (numbers.num_columns and numbers.num_rows):
            return columns, np.empty((numbers.num_columns, len(table)))
        (batch,) = numbers.combine_chunks().to_batches()
        return columns, batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T


def read_regular(
    file: TextFile,
    delimiter: str,
    first_line: int,
    width: int,
    named: int,
    text: Collection[int],
    floats: Collection[int] = (),
) -> dict[int, pa.ChunkedArray] | None:
    """Columns by position, if every row has `width` cells and those past the first `named` are empty."""
    parser, parts = _Parser(delimiter, width, named, text, floats), []
    for piece in file.pieces(first_line, len(text) + len(floats)):
        if piece is None:
            return None
        part = parser.parse(piece)
        if part is None and not (piece := parser.without_blank_rows(piece)):
            continue
        if part is None and (part := parser.parse(piece)) is None:
            return None
        parts.append(part)
    if not parts:
        return None
    words, numbers = zip(*parts, strict=True)
    columns = {at: [chunk for own in words for chunk in own[index].chunks] for index, at in enumerate(text)}
    found = {at: pa.chunked_array(chunks, pa.string()) for at, chunks in columns.items()}
    rows = zip(floats, np.concatenate(numbers, axis=1), strict=True)
    return found | {at: pa.chunked_array([to_arrow(values)]) for at, values in rows}
