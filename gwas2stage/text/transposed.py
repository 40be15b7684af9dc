"""Tables with a column for each sample, such as tensorQTL's phenotype BED and its covariates."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import texts, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.text.cells import rows_in
from gwas2stage.text.lines import BLANKS, DELIMITERS, TextFile, shown
from gwas2stage.text.tables import ParquetTable, Table, TextTable, first_lines

_BED_CHROMOSOMES = ("chr", "chrom", "chromosome")
_INDEX = "__index_level_0__"  # As pandas stores an unnamed index in Parquet.
_LEAST_SAMPLES = 5  # A few numbers in a row of data could be sample IDs by chance.


class _Transposed(Table):
    """Its first column is IID, from the file's header, and each row of the file is a further column."""

    def __init__(self, stored: Table, name_at: int, samples: list[int]) -> None:
        self._stored, self._samples = stored, [stored.names[position] for position in samples]
        columns = stored.read([name_at], samples)
        super().__init__(stored.path, ["IID", *columns.pop(name_at).to_pylist()])
        if "" in self:
            raise InputError(f"{stored.where(self.names.index('') - 1)}: this row has no name")
        self._numbers = np.full((len(self.names) - 1, len(samples)), np.nan)
        self._words: dict[int, pa.Array] = {}  # The cells of each sample that has some word among them.
        for sample, position in enumerate(samples):
            if (cells := columns.pop(position)).type == pa.string():
                self._words[sample] = cells.combine_chunks()
            else:
                self._numbers[:, sample] = to_numpy(cells)
        self._all_words = pa.concat_arrays([texts([]), *self._words.values()])

    def _row(self, row: int, as_text: bool) -> pa.Array:
        numbers = to_arrow(self._numbers[row])
        if not (as_text or self._words):
            return numbers
        places, worded = np.arange(len(numbers)), list(self._words)
        places[worded] = len(numbers) + np.arange(len(worded))
        words = self._all_words.take(to_arrow(row + len(self._numbers) * np.arange(len(worded))))
        return pa.concat_arrays([numbers.cast(pa.string()), words]).take(to_arrow(places))

    def read(self, text: Collection[int], numbers: Collection[int] = ()) -> dict[int, pa.ChunkedArray]:
        return {
            at: pa.chunked_array([self._row(at - 1, at in text) if at else texts(self._samples)])
            for at in {*text, *numbers}
        }

    def where(self, row: int, position: int = 0) -> str:
        place = self._stored.where(position - 1) if position else f"{self.path}, header"
        return f"{place}, sample {shown(self._samples[row])}"


def _stored_table(file: TextFile, known: pa.Array) -> Table | None:
    """The header is the first line of many cells that is not a comment."""
    if file.starts_with(b"PAR1"):
        return ParquetTable(file)
    for number, line in first_lines(file, 20):
        delimiter = next(mark for mark in DELIMITERS if mark in line or mark == BLANKS)
        if line.startswith(("##", "# ")) or len(line.split(delimiter)) < _LEAST_SAMPLES:
            continue
        table = TextTable(file, delimiter, number)
        if not table.head_fits() and rows_in(texts(table.names[:1]), known).max(initial=-1) >= 0:
            return TextTable(file, delimiter, number + 1, ["", *table.names])  # R names no corner cell.
        return table
    return None


def open_transposed(file: TextFile, known: pa.Array) -> Table | None:
    """The table, if it is a BED file or its header is mostly the `known` sample IDs."""
    if not (stored := _stored_table(file, known)):
        return None
    names = [name.lstrip("#").lower() for name in stored.names]
    is_bed = len(names) > 4 and names[0] in _BED_CHROMOSOMES and names[1:3] == ["start", "end"]
    name_at = 3 if is_bed else len(names) - 1 if names[-1:] == [_INDEX] else 0
    first = 0 if not is_bed else 6 if names[5:6] == ["strand"] else 4  # QTLtools adds a group and a strand.
    samples = [at for at in range(first, len(names)) if at != name_at and names[at] != _INDEX]
    header = {stored.names[at] for at in samples}
    found = int((rows_in(texts(header), known) >= 0).sum())
    if is_bed or (
        len(set(stored.names)) == len(names)
        and found >= max(min(len(header), len(known)) / 2, _LEAST_SAMPLES)
    ):
        if rows_in(texts([stored.names[name_at]]), known)[0] >= 0:
            raise InputError(f"{file.path}: its columns are samples, so the first must hold each row's name")
        return _Transposed(stored, name_at, samples)
    return None
