"""The variants that a run covers, checked and counted before any work starts."""

from collections.abc import Iterator

import pyarrow as pa

from gwas2stage.engine.request import Request
from gwas2stage.errors import InputError
from gwas2stage.genotypes.selection import NOTHING_SELECTED, VariantSelection
from gwas2stage.genotypes.source import Source, Stretch
from gwas2stage.options.genotypes import QualityOptions

_KEPT_BYTES = 2**27  # More records than this are read again when they are needed.


def check_filters(filters: QualityOptions, source: Source) -> None:
    if filters.min_info and not source.has_dosages:
        raise InputError("--min-info needs dosages, and these genotypes are hard calls")


class Catalogue:
    """The catalogue lists the selected variants once to count them, and then gives them in chunks."""

    def __init__(self, request: Request, source: Source) -> None:
        """It is of the request's shard alone. `count` and `bytes` are of that shard's variant records."""
        selection, (number, total) = VariantSelection.read(request.variants), request.shard

        def share(of: str, count: int) -> range:
            first, end = count * (number - 1) // total, count * number // total
            source.cover(Stretch(of, first, end, 0, count))
            return range(first, end)

        self._source, self._first, self.count, self.bytes = source, 0, 0, 0
        if (regions := request.shard_regions(source)) is not None:
            self._list(selection.inside(regions))
        elif request.shards_whole_files and source.record_count:
            self._list(selection.among(share("the variant records", source.record_count)))
        else:
            self._list(selection)
            if not self.count:
                raise InputError(NOTHING_SELECTED)
            own = share("the selected variants", self.count)
            self._first, self.count, self.bytes = own.start, len(own), self.bytes * len(own) // self.count

    def _list(self, selection: VariantSelection) -> None:
        self._selection = selection
        self.chromosomes: set[str] = set()
        self._kept: list[pa.Table] | None = []
        for table in selection.variants(self._source):
            self.count += len(table)
            self.bytes += table.nbytes
            self.chromosomes.update(self._source.genome.classify(table)[0])
            self._kept = (
                [*self._kept, table] if self._kept is not None and self.bytes <= _KEPT_BYTES else None
            )

    def chunks(self, done: int, size: int) -> Iterator[pa.Table]:
        """The records after the first `done`, `size` at a time."""
        first, end = self._first + done, self._first + self.count
        waiting: list[pa.Table] = []
        seen = 0
        for table in self._selection.variants(self._source) if self._kept is None else self._kept:
            waiting.append(table.slice(min(max(first - seen, 0), len(table)), max(end - max(first, seen), 0)))
            seen += len(table)
            rows = pa.concat_tables(waiting)
            while len(rows) >= size or (len(rows) and seen >= end):
                yield rows.slice(0, size).combine_chunks()
                rows = rows.slice(min(size, len(rows)))
            if seen >= end:
                return
            waiting = [rows] if len(rows) else []
