"""A table with a row for each sample, lined up with the genotype file."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from gwas2stage.errors import InputError
from gwas2stage.options.tables import TableOptions
from gwas2stage.samples.columns.cells import Column
from gwas2stage.samples.columns.missing_codes import MissingCodes
from gwas2stage.samples.ids import SampleIds, unsexed
from gwas2stage.samples.matching import match_samples, starts_with_iids
from gwas2stage.text.cells import are_filled
from gwas2stage.text.lines import TextFile, shown
from gwas2stage.text.tables import (
    ID,
    NoHeaderError,
    Table,
    open_headerless_table,
    open_table,
    open_tassel_table,
)
from gwas2stage.text.transposed import open_transposed
from gwas2stage.threads import lazy

_PEERS_IDS = ("ID_2", "Taxa", "<Trait>")  # Of Oxford, GAPIT and older TASSEL tables.
_ADVICE = ": add a header, or name the ID column with --id-column"
_ROW_NUMBERS = re.compile(r"|X|index|Unnamed: \d+|\.\.\.\d+")  # As R and pandas name them.
_PEDIGREE = ({"PAT", "MAT"}, {"PID", "MID"}, {"FATID", "MATID"}, {"SID"}, {"IID"}, {"__INDEX_LEVEL_0__"})


def table_ids(table: Table, columns: Mapping[int, pa.ChunkedArray], iid: int, fid: int | None) -> SampleIds:
    individual = columns[iid].combine_chunks()
    if (empty := ~are_filled(individual)).any():
        raise InputError(f"{table.where(int(empty.argmax()))}: the sample ID is empty")
    return unsexed(str(table.path), None if fid is None else columns[fid].combine_chunks(), individual)


def open_keyed(file: TextFile, id_column: str | None) -> tuple[Table, int, int | None]:
    """A table with a header, and the positions of its IID and FID."""
    keys = [id_column, "IID"] if id_column else ["IID"]
    if table := open_tassel_table(file):
        keys += [name for name, kind in table.types.items() if kind == ID]
    else:
        try:
            table = open_table(file, keys, _ADVICE)
        except NoHeaderError:
            with suppress(NoHeaderError):
                table = open_table(file, _PEERS_IDS)
            if table is None:
                raise
    iid = table.find(*keys, *_PEERS_IDS)
    assert iid is not None
    fid = table.find("FID", "ID_1") if table.names[iid].upper() == "ID_2" else table.find("FID")
    return table, iid, None if fid == iid else fid


class SampleTable:
    """Choose among this table's `data_names`, `load` them, and then ask for each `column`."""

    def __init__(self, path: Path, ids: SampleIds, options: TableOptions, prefix: str) -> None:
        """Without a header, the columns after FID and IID are named PREFIX1 and so on, as in PLINK 2."""
        file, self._ids, self._options = TextFile(path), ids, options
        self._no_header: NoHeaderError | None = None
        try:
            self.table, self._iid, self._fid = open_keyed(file, options.id_column)
        except NoHeaderError as error:
            if table := open_transposed(file, ids.individual):
                self.table, self._iid, self._fid = table, 0, None
            elif table := open_headerless_table(file, prefix):
                self.table, self._iid, self._fid, self._no_header = table, 1, 0, error
            else:
                raise
        self._columns: dict[int, pa.ChunkedArray] = {}

    def is_id(self, name: str) -> bool:
        return any(at is not None and name == self.table.names[at] for at in (self._iid, self._fid))

    def _data_positions(self) -> Iterator[int]:
        names = self.table.names
        present = {name.upper() for name in names}
        pedigree = {name for group in _PEDIGREE if group <= present for name in group}
        for position, name in enumerate(names):
            row_numbers = position < self._iid and _ROW_NUMBERS.fullmatch(name)
            is_id = position in (self._iid, self._fid) or self.table.types.get(name) == ID
            if not is_id and not row_numbers and name.upper() not in pedigree:
                yield position

    def data_names(self) -> list[str]:
        """All but the IDs of the sample and its parents, row numbers and empty spacer columns."""
        names, positions = self.table.names, list(self._data_positions())
        if unnamed := [position for position in positions if not names[position]]:
            for position, cells in self.table.read([self._iid, *unnamed]).items():
                if position != self._iid and are_filled(cells).any():
                    raise InputError(f"{self.table.path}: column {position + 1} has values and no name")
        return [names[position] for position in positions if names[position]]

    def expand(self, lists: Iterable[str]) -> list[str]:
        """As in PLINK, commas part names and PC1-PC10 is a range of columns, unless they are in a name."""
        names = (name for text in lists for name in self._split(text))
        return list(dict.fromkeys(column for name in names for column in self._span(name)))

    @lazy
    def _most_parts(self) -> int:
        return 1 + max(name.count(",") for name in self.table.names)

    def _split(self, text: str) -> Iterator[str]:
        parts, most = text.split(","), self._most_parts
        while parts:
            runs = range(min(most, len(parts)), 1, -1)
            count = next((count for count in runs if ",".join(parts[:count]).strip() in self.table), 1)
            if name := ",".join(parts[:count]).strip():
                yield name
            del parts[:count]

    def _span(self, name: str) -> Sequence[str]:
        for dash in re.finditer("-", "" if name in self.table else name):
            first, last = name[: dash.start()], name[dash.end() :]
            if first and last and first in self.table and last in self.table:
                start, end = self.table.position(first), self.table.position(last)
                if start > end:
                    raise InputError(f"{self.table.path}: the range {shown(name)} runs from right to left")
                return [column for column in self.table.names[start : end + 1] if column]
        return [name]

    def load(self, text: Collection[str], numbers: Collection[str]) -> None:
        """Sets `size`, and `rows`: each genotype sample's row, or -1."""
        keys = [self._iid] if self._fid is None else [self._iid, self._fid]
        positions = [[self.table.position(name) for name in names] for names in (text, numbers)]
        self._columns = self.table.read({*keys, *positions[0]}, positions[1])
        own = table_ids(self.table, self._columns, self._iid, self._fid)
        if not len(own):
            raise InputError(f"{self.table.path} has a header and no rows")
        self.size = len(own)
        if self._no_header and starts_with_iids(own, self._ids):
            raise self._no_header
        try:
            self.rows = match_samples(self._ids, own, self.table.where)
        except InputError as error:
            note = "; having no header, it was read as FID, IID and values" if self._no_header else ""
            raise InputError(f"{error}{note}") from None
        self._absent = np.flatnonzero(self.rows < 0)

    def column(self, name: str, last_use: bool = False) -> Column:
        """After its `last_use` the table lets go of a column, to save memory."""
        position = self.table.position(name)
        cells = self._columns.pop(position) if last_use else self._columns[position]
        codes = MissingCodes.of(name, self._options.missing_code)
        where = partial(self.table.where, position=position)
        whole = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
        return Column(name, whole, where, self._options.minus_nine, codes)

    def aligned(self, values: np.ndarray, absent: float) -> np.ndarray:
        """A value for each row, to a value for each genotype sample."""
        aligned = values.take(self.rows)
        aligned[self._absent] = absent
        return aligned
