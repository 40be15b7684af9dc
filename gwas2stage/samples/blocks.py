"""The quick way through a regular text table: Arrow parses it a block at a time.

It gives up on anything doubtful. Reading row by row then gives the answer, or names the line at fault.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gwas2stage.arrays import to_numpy
from gwas2stage.samples.cells import MISSING_SPELLINGS
from gwas2stage.samples.limits import MAX_LINE_LENGTH
from gwas2stage.samples.text import BLANKS, TextFile

_BLOCK_BYTES = 2**21


def _single_spaced(block: bytes) -> bytes:
    """Aligned columns, with one space between cells and none at the ends of lines."""
    data = np.frombuffer(b"\n" + block.replace(b"\t", b" ").replace(b"\r\n", b"\n") + b"\n", np.uint8)
    gap = (data == ord(" ")) | (data == ord("\n"))
    data = data[1:][(data[1:] != ord(" ")) | ~gap[:-1]]
    return data.tobytes().replace(b" \n", b"\n")


def _parse(block: bytes, delimiter: str, width: int, types: dict[str, pa.DataType]) -> pa.Table | None:
    quoted = b'"' in block
    if delimiter == BLANKS and not quoted:
        block = _single_spaced(block)
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 1, column_names=list(map(str, range(width)))
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=MISSING_SPELLINGS
            ),
        )
    except pa.ArrowInvalid:
        return None
    if quoted and len(table) != block.strip(b"\r\n").count(b"\n") + 1:  # A quote may have swallowed rows.
        return None
    if quoted and delimiter == BLANKS and (b"  " in block or b"\t" in block):
        return None
    return table


def read_regular(
    file: TextFile,
    delimiter: str,
    first_line: int,
    width: int,
    text: Collection[int],
    floats: Collection[int],
    surplus: Collection[int],
) -> dict[int, pa.ChunkedArray] | None:
    """Columns by position, if every row has `width` cells and the `surplus` ones are empty."""
    types = {str(at): pa.string() for at in (*text, *surplus)} | {str(at): pa.float64() for at in floats}
    parts = []
    with file.binary() as stream:
        if any(
            b"\r" in stream.readline(MAX_LINE_LENGTH).removesuffix(b"\r\n") for _ in range(first_line - 1)
        ):
            return None
        while block := stream.read(_BLOCK_BYTES) + stream.readline(MAX_LINE_LENGTH - _BLOCK_BYTES):
            if block.isspace():
                continue
            doubtful = len(block) >= MAX_LINE_LENGTH or b"\0" in block
            if doubtful or (part := _parse(block, delimiter, width, types)) is None:
                return None
            parts.append(part)
    if not parts:
        return None
    table = pa.concat_tables(parts)
    columns = {at: table[str(at)] for at in floats}
    filled = np.zeros(len(table), bool)
    for at in (*text, *surplus):
        column = pc.utf8_trim_whitespace(table[str(at)])
        lengths = to_numpy(pc.binary_length(column))
        if pc.any(pc.starts_with(column, '"')).as_py() or (at in surplus and lengths.any()):
            return None
        filled |= lengths > 0
        if at in text:
            columns[at] = column
    return columns if filled.all() else None
