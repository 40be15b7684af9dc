"""The variants that a run covers, checked and counted before any work starts."""

from collections.abc import Iterator

import pyarrow as pa

from gwas2stage.errors import InputError
from gwas2stage.genotypes.selection import VariantSelection
from gwas2stage.genotypes.source import Source
from gwas2stage.options.genotypes import QualityOptions

_KEPT_BYTES = 2**25  # More records than this are read again when they are needed.


def check_filters(filters: QualityOptions, source: Source) -> None:
    if filters.min_info and not source.has_dosages:
        raise InputError("--min-info needs dosages, and these genotypes are hard calls")


class Catalogue:
    """The catalogue lists the selected variants once to count them, and then gives them in chunks."""

    def __init__(self, source: Source, selection: VariantSelection) -> None:
        self._source, self._selection = source, selection
        self.count = self.bytes = 0
        self.chromosomes: set[str] = set()
        self._kept: list[pa.Table] = []
        for table in selection.variants(source):
            self.count += len(table)
            self.bytes += table.nbytes
            self.chromosomes.update(source.genome.classify(table)[0])
            if self.bytes <= _KEPT_BYTES:
                self._kept.append(table)
            else:
                self._kept.clear()

    def tables(self) -> Iterator[pa.Table]:
        return iter(self._kept) if self.bytes <= _KEPT_BYTES else self._selection.variants(self._source)

    def chunks(self, first: int, end: int, size: int) -> Iterator[pa.Table]:
        """The records from `first` to `end`, `size` at a time."""
        waiting: list[pa.Table] = []
        seen = 0
        for table in self.tables():
            waiting.append(table.slice(min(max(first - seen, 0), len(table)), max(end - max(first, seen), 0)))
            seen += len(table)
            rows = pa.concat_tables(waiting)
            while len(rows) >= size or (len(rows) and seen >= end):
                yield rows.slice(0, size).combine_chunks()
                rows = rows.slice(min(size, len(rows)))
            if seen >= end:
                return
            waiting = [rows] if len(rows) else []
