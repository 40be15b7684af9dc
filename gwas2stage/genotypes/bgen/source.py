"""BGEN files, and the SQLite index that bgenix writes."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from gwas2stage.arrays import Ints, texts
from gwas2stage.errors import InputError
from gwas2stage.genotypes.bgen import decoding
from gwas2stage.genotypes.bgen.records import BgenFile, fill_simple
from gwas2stage.genotypes.coding import read_steps
from gwas2stage.genotypes.sample_files import read_oxford_sample
from gwas2stage.genotypes.sites import Contig, Site, SiteSource, StaleIndexError
from gwas2stage.genotypes.source import DosageBlock, gather_flags
from gwas2stage.genotypes.workers import require
from gwas2stage.progress import log
from gwas2stage.samples.ids import SampleIds, unsexed

_CALLS_AT_ONCE = 160_000  # Their intermediates stay in the cache.
_LANDMARKS = 1024  # On each chromosome.


@contextmanager
def _database(index: Path) -> Iterator[sqlite3.Connection]:
    try:  # Immutable: no lock is taken, and no journal is written beside it.
        with closing(sqlite3.connect(f"{index.absolute().as_uri()}?mode=ro&immutable=1", uri=True)) as opened:
            yield opened
    except (sqlite3.Error, TypeError, ValueError, OverflowError):
        raise StaleIndexError from None


def _contig(database: sqlite3.Connection, name: str) -> Contig:
    """The index's key starts with chromosome and position, so these look-ups are quick."""
    ends = "SELECT {}(position) FROM Variant WHERE chromosome = ?"
    low, high = (database.execute(ends.format(end), [name]).fetchone()[0] for end in ("min", "max"))
    query = (
        "SELECT position, file_start_position FROM Variant WHERE chromosome = ? AND position >= ?"
        " ORDER BY position LIMIT 1"
    )
    probes = np.unique(np.linspace(low, high, _LANDMARKS).astype(int)).tolist()
    landmarks = sorted({database.execute(query, [name, position]).fetchone() for position in probes})
    positions, offsets = np.array(landmarks, np.int64).T
    return Contig(name, offsets, positions)


class BgenSource(SiteSource):
    """A BGEN file always has probabilities, which are read as dosages."""

    has_dosages = True
    has_packed = False

    def __init__(self, path: Path, sample: Path | None, ref: str) -> None:
        require("bgen", "bgen", "deflate")
        index = path.with_name(f"{path.name}.bgi")
        super().__init__(path, index if index.is_file() else None)
        self.files += [sample] if sample else []
        self._name, self._reference_first = str(path.absolute()), ref == "first"
        with self._opened() as file:
            if not file.variants:
                raise InputError(f"{path}: no variants")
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
        chromosome, position, name, alleles, _, end = file.record(offset)
        reference = alleles.pop(0 if self._reference_first else -1) if alleles else "."
        return Site(offset, end, chromosome or "0", position, name, reference, alleles or ["."])

    def _all_sites(self) -> Iterator[Site]:
        with self._opened() as file:
            offset = file.first
            for _ in range(file.variants):
                yield (site := self._site(file, offset))
                offset = site.end
            if offset != file.size:
                raise InputError(f"{file.damaged()}: its header lists {file.variants:,} variants")

    def _read_index(self, index: Path) -> tuple[list[Contig], int]:
        with _database(index) as database, self._opened() as file, self._path.open("rb") as stream:
            size, start = database.execute("SELECT file_size, first_1000_bytes FROM Metadata").fetchone()
            if size != file.size or start != stream.read(len(start)):
                raise StaleIndexError
            contigs, query = [], "SELECT min(chromosome) FROM Variant"
            name = database.execute(query).fetchone()[0]
            while name is not None:
                contigs.append(_contig(database, name))
                if not self._is_on(self._site(file, int(contigs[-1].offsets[0])), contigs[-1]):
                    raise StaleIndexError  # An index may name what the file leaves blank.
                name = database.execute(f"{query} WHERE chromosome > ?", [name]).fetchone()[0]
        return sorted(contigs, key=lambda contig: contig.offsets[0]), size

    def _is_on(self, site: Site, contig: Contig) -> bool:
        return self.genome.canonical(site.chromosome) == self.genome.canonical(contig.name)

    def _sites_between(self, contig: Contig, start: int, end: int) -> Iterator[Site]:
        assert self._index
        query = "SELECT file_start_position FROM Variant WHERE chromosome = ? AND position BETWEEN ? AND ?"
        with _database(self._index) as database, self._opened() as file:
            for (offset,) in sorted(database.execute(query, [contig.name, start, end])):
                if not (
                    self._is_on(site := self._site(file, offset), contig) and start <= site.position <= end
                ):
                    raise InputError(f"{self._index} does not match {self._path.name}: make it again")
                yield site

    def _ploidies(self, offsets: Ints) -> Ints:
        with self._worker() as worker:
            return worker.call(decoding.ploidies, self._name, offsets.tolist())

    def read(self, locators: Ints) -> DosageBlock:
        offsets, places = (numbers.tolist() for numbers in self._locate(locators))
        values, first = np.empty((len(locators), len(self.samples))), self._reference_first
        step, haploid = max(1, _CALLS_AT_ONCE // len(self.samples)), []
        with self._opened() as file:
            for rows in (slice(start, start + step) for start in range(0, len(values), step)):
                if not fill_simple(file, offsets[rows], first, values[rows]):
                    with self._worker() as worker:
                        flags = worker.call(decoding.dosages, self._name, offsets[rows], places[rows], first)
                        haploid.append((rows, flags))
                        read_steps(worker.shared, decoding.STEPS, values[rows])
        return DosageBlock(values, gather_flags(haploid, len(values)))
