"""Tables as tab-separated text that a spreadsheet will not run."""

from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import texts, to_numpy

_TAB, _NEWLINE, _NOTHING, _MISSING = texts(["\t", "\n", "", "NA"])
_ROWS_AT_ONCE = 2**15


def _as_text(cells: pa.Array) -> pa.Array:
    """Users' words: a formula gets a leading apostrophe, and a cell with quotes or separators is quoted."""
    if not to_numpy(pc.match_substring_regex(cells, r'^[=+@-].|["\t\r\n]'), null=0).any():
        return cells
    cells = pc.replace_substring_regex(cells, r"(?s)^([=+@-].)", r"'\1")
    cells = pc.replace_substring(cells, '"', '""')
    return pc.replace_substring_regex(cells, r'(?s)^(.*["\t\r\n].*)$', r'"\1"')


def write_rows(stream: BinaryIO, table: pa.Table) -> None:
    for batch in table.combine_chunks().to_batches(_ROWS_AT_ONCE):
        cells = [
            _as_text(column) if column.type == pa.string() else column.cast(pa.string()) for column in batch
        ]
        rows = pc.binary_join_element_wise(*(pc.coalesce(column, _MISSING) for column in cells), _TAB)
        lines = pc.binary_join_element_wise(rows, _NOTHING, _NEWLINE)
        stream.write(lines.buffers()[2][: int(to_numpy(pc.binary_length(lines)).sum())])


def write_header(stream: BinaryIO, names: list[str]) -> None:
    stream.write("\t".join(_as_text(texts(names)).to_pylist()).encode() + b"\n")


def write_table(path: Path, table: pa.Table) -> None:
    with path.open("wb") as stream:
        write_header(stream, table.column_names)
        write_rows(stream, table)
