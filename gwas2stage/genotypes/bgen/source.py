"""BGEN files, and the SQLite index that bgenix writes."""

import heapq
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from gwas2stage.arrays import Ints, texts
from gwas2stage.errors import InputError, require
from gwas2stage.genotypes.bgen import decoding
from gwas2stage.genotypes.bgen.records import BgenFile, list_simple
from gwas2stage.genotypes.sample_files import read_oxford_sample
from gwas2stage.genotypes.sites import Contig, ContigSpan, Site, SiteSource, StaleIndexError
from gwas2stage.genotypes.source import DosageBlock, gather_flags
from gwas2stage.genotypes.sparse import Lister
from gwas2stage.progress import log
from gwas2stage.samples.ids import SampleIds, unsexed

_CALLS_AT_ONCE = 160_000  # Their intermediates stay in the cache.
_LANDMARKS = 2048  # In a file.


@contextmanager
def _database(index: Path) -> Iterator[sqlite3.Connection]:
    try:  # Immutable: no lock is taken, and no journal is written beside it.
        with closing(sqlite3.connect(f"{index.absolute().as_uri()}?mode=ro&immutable=1", uri=True)) as opened:
            yield opened
    except (sqlite3.Error, TypeError, ValueError, OverflowError):
        raise StaleIndexError from None


def _names(database: sqlite3.Connection) -> Iterator[str]:
    query = "SELECT min(chromosome) FROM Variant"
    name = database.execute(query).fetchone()[0]
    while name is not None:
        yield name
        name = database.execute(f"{query} WHERE chromosome > ?", [name]).fetchone()[0]


def _contig(database: sqlite3.Connection, name: str, landmarks: int | None) -> Contig:
    """Every record is a landmark unless their number is given. The index's key makes these look-ups quick."""
    query = "SELECT position, file_start_position FROM Variant WHERE chromosome = ?"
    if landmarks is None:
        rows = set(database.execute(query, [name]))
    else:
        ends = "SELECT {}(position) FROM Variant WHERE chromosome = ?"
        low, high = (database.execute(ends.format(end), [name]).fetchone()[0] for end in ("min", "max"))
        query += " AND position >= ? ORDER BY position LIMIT 1"
        probes = np.linspace(low, high, landmarks).astype(int).tolist()
        rows = {database.execute(query, [name, position]).fetchone() for position in probes}
    positions, offsets = np.array(sorted(rows), np.int64).T
    return Contig(name, name, offsets, positions, positions)


class BgenSource(SiteSource):
    """A BGEN file always has probabilities, which are read as dosages."""

    has_dosages = has_lists = True
    has_packed = False
    _LANDMARKS_CHECKED = _LANDMARKS

    def __init__(self, path: Path, sample: Path | None, ref: str) -> None:
        require("bgen", "bgen")
        super().__init__(path, path.with_name(f"{path.name}.bgi"))
        self.files += [sample] if sample else []
        self._name, self._reference_first = str(path.absolute()), ref == "first"
        with self._opened() as file:
            if not file.variants:
                raise InputError(f"{path}: no variants")
            self._first = file.first
            self.samples = self._reconcile(read_oxford_sample(sample) if sample else None, file)
        other = "last" if self._reference_first else "first"
        log.info(
            f"{path}: the {ref} allele is the reference (--bgen-ref {ref}), and the {other} has the effect"
        )

    @contextmanager
    def _opened(self) -> Iterator[BgenFile]:
        with self._path.open("rb") as stream:
            yield BgenFile(self._path, stream)

    def _reconcile(self, listed: SampleIds | None, file: BgenFile) -> SampleIds:
        embedded, count = file.sample_ids(), file.samples
        if listed is None:
            if embedded is None:
                raise InputError(f"{self._path} holds no sample IDs: give its sample file with --sample")
            return unsexed(str(self._path), None, texts(embedded))
        if len(listed) != count:
            raise InputError(f"{listed.source} lists {len(listed):,} samples, but {self._path} has {count:,}")
        # Embedded IDs may be placeholders, or FID_IID as PLINK 2 writes them.
        spellings = [listed.individual.to_pylist()]
        if listed.family is not None:
            spellings.append(list(map("{}_{}".format, listed.family.to_pylist(), spellings[0])))
        if embedded and embedded not in spellings and any(set(embedded) == set(ids) for ids in spellings):
            raise InputError(f"{listed.source} lists the samples of {self._path} in another order")
        return listed

    def _site(self, file: BgenFile, offset: int) -> Site:
        chromosome, position, name, alleles, start, end = file.record(offset)
        reference = alleles.pop(0 if self._reference_first else -1) if alleles else "."
        return Site(offset, end, chromosome or "0", position, name, reference, alleles or ["."], start)

    def _sites_from(self, offset: int) -> Iterator[Site]:
        with self._opened() as file:
            while offset < file.size:
                yield (site := self._site(file, offset))
                offset = site.end

    def _all_sites(self) -> Iterator[Site]:
        count = 0
        for count, site in enumerate(self._sites_from(self._first), 1):  # noqa: B007
            yield site
        with self._opened() as file:
            if count != file.variants:
                raise InputError(f"{file.damaged()}: its header lists {file.variants:,} variants")

    def _offset_of_byte(self, address: Ints) -> Ints:
        return address

    def _read_index(self, index: Path) -> tuple[list[Contig], int]:
        with _database(index) as database, self._opened() as file, self._path.open("rb") as stream:
            size, start = database.execute("SELECT file_size, first_1000_bytes FROM Metadata").fetchone()
            (count,) = database.execute("SELECT count(*) FROM Variant").fetchone()
            if (size, start, count) != (file.size, stream.read(len(start)), file.variants):
                raise StaleIndexError
            names = list(_names(database))
            landmarks = None if count <= _LANDMARKS else _LANDMARKS // len(names) + 2
            contigs = [_contig(database, name, landmarks) for name in names]
        return sorted(contigs, key=lambda contig: contig.offsets[0]), size

    def _sites_in(self, spans: Sequence[ContigSpan]) -> Iterator[Site]:
        assert self._index
        query = (
            "SELECT file_start_position, position, ? FROM Variant"
            " WHERE chromosome = ? AND position BETWEEN ? AND ? ORDER BY file_start_position"
        )
        with _database(self._index) as database, self._opened() as file:
            found = [database.execute(query, [contig.name, contig.key, *ends]) for contig, *ends in spans]
            last = -1
            for offset, position, name in heapq.merge(*found):  # Chromosomes may be interleaved.
                site = self._site(file, offset)
                if offset <= last or (site.chromosome, site.position) != (name, position):
                    raise StaleIndexError
                yield site
                last = offset

    def _ploidies(self, offsets: Ints) -> Ints:
        with self._worker() as worker:
            return worker.call(decoding.ploidies, self._name, offsets.tolist())

    def read(self, locators: Ints) -> DosageBlock:
        ((offsets, ends, starts), places), first = self._find(locators), self._reference_first
        samples, haploid = len(self.samples), []
        lister = Lister(len(locators), samples, decoding.STEPS)
        with self._opened() as file:
            simple = enumerate(map(file.simple_contents, starts.tolist(), ends.tolist()))
            done = [bool(contents and list_simple(contents, first, lister, row)) for row, contents in simple]
        others, step = np.flatnonzero(np.logical_not(done)), max(1, _CALLS_AT_ONCE // samples)
        for rows in (others[start : start + step] for start in range(0, len(others), step)):
            with self._worker() as worker:
                wanted = offsets[rows].tolist(), places[rows].tolist()
                haploid.append((rows, worker.call(decoding.dosages, self._name, *wanted, first)))
                for row, steps in zip(
                    rows, np.ndarray((len(rows), samples), np.float32, worker.shared), strict=True
                ):
                    lister.add(row, steps)
        return lister.block(gather_flags(haploid, len(locators)))
