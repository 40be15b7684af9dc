"""A table with a row for each sample, lined up with the genotype file."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from gwas2stage.errors import InputError
from gwas2stage.samples.cells import are_filled
from gwas2stage.samples.columns import Column
from gwas2stage.samples.ids import SampleIds, unsexed
from gwas2stage.samples.matching import match_samples
from gwas2stage.samples.tables import Table, open_table
from gwas2stage.samples.text import shown

_ROW_NUMBERS = re.compile(r"|X|index|Unnamed: \d+|\.\.\.\d+")  # As R and pandas name them.
_PEDIGREE = ({"PAT", "MAT"}, {"PID", "MID"}, {"SID"}, {"IID"}, {"__INDEX_LEVEL_0__"})


def table_ids(table: Table, columns: Mapping[int, pa.ChunkedArray], iid: int, fid: int | None) -> SampleIds:
    individual = columns[iid].combine_chunks()
    if (empty := ~are_filled(individual)).any():
        raise InputError(f"{table.where(int(empty.argmax()))}: the sample ID is empty")
    return unsexed(str(table.path), None if fid is None else columns[fid].combine_chunks(), individual)


class SampleTable:
    """Choose among its `data_names`, `load` them, and then `take` each once."""

    def __init__(self, path: Path, id_column: str | None) -> None:
        keys = [id_column, "IID"] if id_column else ["IID"]
        self.table = open_table(path, keys, ": add a header, or name the ID column with --id-column")
        iid, fid = self.table.find(*keys), self.table.find("FID")
        assert iid is not None
        self._iid, self._fid = iid, None if fid == iid else fid
        self._columns: dict[int, pa.ChunkedArray] = {}

    def is_id(self, name: str) -> bool:
        return any(at is not None and name == self.table.names[at] for at in (self._iid, self._fid))

    def _data_positions(self) -> Iterator[int]:
        names = self.table.names
        present = {name.upper() for name in names}
        pedigree = {name for group in _PEDIGREE if group <= present for name in group}
        for position, name in enumerate(names):
            row_numbers = position < self._iid and _ROW_NUMBERS.fullmatch(name)
            if position not in (self._iid, self._fid) and not row_numbers and name.upper() not in pedigree:
                yield position

    def data_names(self) -> list[str]:
        """All but the IDs of the sample and its parents, row numbers and empty spacer columns."""
        names, positions = self.table.names, list(self._data_positions())
        if unnamed := [position for position in positions if not names[position]]:
            for position, cells in self.table.read([self._iid, *unnamed]).items():
                if position != self._iid and are_filled(cells).any():
                    raise InputError(f"{self.table.path}: column {position + 1} has values and no name")
        return [names[position] for position in positions if names[position]]

    def expand(self, names: Iterable[str]) -> list[str]:
        """As in PLINK, PC1-PC10 stands for the columns from one to the other, unless it is a name itself."""
        return list(dict.fromkeys(column for name in names for column in self._span(name)))

    def _span(self, name: str) -> Sequence[str]:
        for dash in re.finditer("-", "" if name in self.table else name):
            first, last = name[: dash.start()], name[dash.end() :]
            if first and last and first in self.table and last in self.table:
                start, end = self.table.position(first), self.table.position(last)
                if start > end:
                    raise InputError(f"{self.table.path}: the range {shown(name)} runs from right to left")
                return [column for column in self.table.names[start : end + 1] if column]
        return [name]

    def load(self, ids: SampleIds, text: Collection[str], numbers: Collection[str]) -> None:
        """Sets `size`, and `rows`: each genotype sample's row, or -1."""
        keys = [self._iid] if self._fid is None else [self._iid, self._fid]
        positions = [[self.table.position(name) for name in names] for names in (text, numbers)]
        self._columns = self.table.read({*keys, *positions[0]}, positions[1])
        own = table_ids(self.table, self._columns, self._iid, self._fid)
        if not len(own):
            raise InputError(f"{self.table.path} has a header and no rows")
        self.size = len(own)
        self.rows = match_samples(ids, own, self.table.where)

    def take(self, name: str, minus_nine: str | None, again: bool = False) -> Column:
        """Unless it is needed `again`, the table lets go of the column, to save memory."""
        position = self.table.position(name)
        cells = self._columns[position] if again else self._columns.pop(position)
        return Column(name, cells.combine_chunks(), self.table.where, minus_nine)

    def aligned(self, values: np.ndarray, absent: float) -> np.ndarray:
        """A value for each row, to a value for each genotype sample."""
        return np.where(self.rows >= 0, values[self.rows], absent)
