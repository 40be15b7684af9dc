"""What BGEN and VCF share: variant records that lie among the genotypes, and an optional index to them."""

import math
import os
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Ints, evenly_spaced, texts, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.genome import PAR_BOUNDS, Genome, united
from gwas2stage.genotypes import workers
from gwas2stage.genotypes.coding import HALF_CALLED
from gwas2stage.genotypes.selection import within
from gwas2stage.genotypes.source import NO_VARIANTS, Source, Stretch, variant_table
from gwas2stage.options.genotypes import MAX_POSITION, Region
from gwas2stage.progress import log
from gwas2stage.samples.ids import FEMALE, MALE, UNKNOWN_SEX
from gwas2stage.threads import lazy

_SITES_IN_TABLE = 2**15
_MOST_SITES_REMEMBERED = 2**21
_SITES_FOR_SEX = 100
_LEAST_SPREAD_BYTES = 2**16  # Variants that are to lie closer than this are chosen from a list of them all.
_OUTSIDE_PAR = Region("X", PAR_BOUNDS["hg38"][0] + 1, PAR_BOUNDS["hg19"][1] - 1)  # In both builds.


class Site(NamedTuple):
    """A site is one record of a file. It has a variant for each alternative allele."""

    offset: int  # Where its record starts.
    end: int  # Where the next one does.
    chromosome: str
    position: int
    id: str
    reference: str
    alternatives: list[str]  # At least one.
    genotypes: int = 0  # Where those start, if the format tells.


@dataclass(frozen=True)
class Contig:
    """A chromosome in an index, as landmarks in file order."""

    name: str  # As the file spells it, once the index has been checked.
    key: str  # As the index spells it.
    offsets: Ints  # Of some records, the first included.
    least: Ints  # The least position that each of those can have.
    bounds: Ints  # Ascending. No record up to that one has a greater position.


class StaleIndexError(Exception):
    """An index is damaged, or was made for another file."""


ContigSpan = tuple[Contig, int, int]  # Its first and last positions.


def _split(contigs: list[Contig], end: int, parts: int) -> list[list[Region]]:
    first = int(contigs[0].offsets[0])
    shares: list[list[Region]] = [[] for _ in range(parts)]
    for contig in contigs:
        owners = ((contig.offsets - first) / (end - first) * parts).astype(int)
        lasts = np.flatnonzero(np.diff(owners))
        stops = [*contig.bounds[lasts].tolist(), MAX_POSITION]
        start = -MAX_POSITION
        for owner, stop in zip([*owners[lasts], owners[-1]], stops, strict=True):
            if start <= stop:
                shares[owner].append(Region(contig.name, start, stop))
                start = stop + 1
    return shares


def _vote(ploidies: Ints) -> Ints:
    """Each sample's sex, by majority over the X sites at which somebody is haploid."""
    # Some programs write a male as 0/. throughout. Anyone else's half call is a failed one.
    halves = ploidies == HALF_CALLED
    habitual = halves.sum(axis=0) > (ploidies == 2).sum(axis=0)
    haploid, diploid = (ploidies == 1) | halves & habitual, ploidies == 2
    telling = haploid.any(axis=1)
    votes = haploid[telling].sum(axis=0) - diploid[telling].sum(axis=0)
    sex = np.select([votes > 0, votes < 0], [MALE, FEMALE], UNKNOWN_SEX).astype(np.int8)
    return sex * (sex == MALE).any()


class SiteSource(Source):
    """A source whose variants are the alternative alleles of sites. It reads only what it has listed.

    An index is checked against the file before it is used, and with each record that it leads to. If it
    fails, the whole file is listed in its place.
    """

    _first: int  # The offset of the first record.
    _whole: tuple[int, int]  # The offsets between which `split` has cut.
    _LANDMARKS_CHECKED: int

    def __init__(self, path: Path, index: Path | None) -> None:
        index = index if index and index.is_file() and os.access(index, os.R_OK) else None
        self._path, self._index, self._size = path, index, path.stat().st_size
        self.files = [path, index] if index else [path]  # The index decides where shards part.
        self._listings: dict[tuple[Region, ...] | None, list[pa.Table]] = {}
        self._lock = threading.Lock()
        self._extents: Ints = np.empty(
            (3, 0), np.int64
        )  # Each listed site's `offset`, `end` and `genotypes`.
        self._new_extents: list[Ints] = []
        self._first_locators = self._extents[0]
        self._ploidy_sex: Ints | None = None
        self._claimed: Sequence[Region] | None = None
        self._claimed_locators: list[Ints] = []

    def use_genome(self, genome: Genome) -> None:
        self.genome, self._ploidy_sex = genome, None
        self._listings = {key: tables for key, tables in self._listings.items() if key is None}
        if not self.samples.sex.any():
            self.samples = replace(self.samples, sex=self.sex_by_ploidy())

    def indexed_chromosomes(self) -> list[str]:
        return [contig.name for contig in self._indexed[0]] if self._indexed else []

    @contextmanager
    def _worker(self) -> Iterator[workers.Worker]:
        try:
            with workers.borrowed() as worker:
                yield worker
        except workers.WorkerError as error:
            raise InputError(f"{self._path} cannot be read: {error}") from None

    def close(self) -> None:
        workers.stop_idle()

    @abstractmethod
    def _all_sites(self) -> Iterator[Site]: ...

    @abstractmethod
    def _sites_from(self, offset: int) -> Iterator[Site]:
        """The sites from the record at `offset` to the end of the file."""

    @abstractmethod
    def _sites_in(self, spans: Sequence[ContigSpan]) -> Iterator[Site]:
        """The sites of spans that do not overlap, in file order, by the index."""

    @abstractmethod
    def _offset_of_byte(self, address: Ints) -> Ints: ...

    @abstractmethod
    def _read_index(self, index: Path) -> tuple[list[Contig], int]:
        """The contigs in file order, and the offset past the last record."""

    @abstractmethod
    def _ploidies(self, offsets: Ints) -> Ints:
        """(sites, samples), 0 where the genotype is missing, or `HALF_CALLED`."""

    def _locators(self, offsets: Ints) -> Ints:
        """Of each site's first variant. The others follow it, and a record has more bytes than alleles."""
        return offsets

    def _find(self, locators: Ints) -> tuple[Ints, Ints]:
        """Each variant's column of `_extents`, and its place among its site's alternative alleles."""
        with self._lock:
            if self._new_extents:
                extents = np.hstack([self._extents, *self._new_extents])
                self._extents = extents[:, np.unique(extents[0], return_index=True)[1]]
                self._first_locators, self._new_extents = self._locators(self._extents[0]), []
            sites = np.searchsorted(self._first_locators, locators, "right") - 1
            return self._extents[:, sites], locators - self._first_locators[sites]

    def _locate(self, locators: Ints) -> tuple[Ints, Ints]:
        """Each variant's site offset, and its place among that site's alternative alleles."""
        extents, places = self._find(locators)
        return extents[0], places

    def _drop_index(self) -> None:
        log.warning(f"{self._index} does not match {self._path.name}, so it is not used: make it again")
        self._indexed = None

    def _checked(self, contig: Contig, share: float) -> Contig:
        """The contig under the file's own name for it, if a share of its landmarks are true."""
        last, names = len(contig.offsets) - 1, set()
        for mark in {*evenly_spaced(last, math.ceil(share * last)).tolist(), last}:
            site = next(self._sites_from(int(contig.offsets[mark])), None)
            if not site or not contig.least[mark] <= site.position <= contig.bounds[mark]:
                raise StaleIndexError
            names.add(site.chromosome)
        if len(names) > 1:
            raise StaleIndexError
        return replace(contig, name=names.pop())

    @lazy
    def _indexed(self) -> tuple[list[Contig], int] | None:
        if not self._index:
            return None
        try:
            contigs, end = self._read_index(self._index)
            share = self._LANDMARKS_CHECKED / max(sum(len(contig.offsets) for contig in contigs), 1)
            return [self._checked(contig, share) for contig in contigs], end
        except (StaleIndexError, InputError, OSError):
            self._drop_index()
            return None

    def _by_index(self, regions: Sequence[Region], most: int | None = None) -> list[pa.Table] | None:
        """The variants of up to `most` sites. None are given until all are known to match the index."""
        if not (indexed := self._indexed):
            return None
        wanted: dict[str, list[tuple[int, int]]] = {}
        for name, start, end in regions:
            wanted.setdefault(self.genome.canonical(name), []).append((start, end))
        spans = [
            (contig, start, end)
            for contig in indexed[0]
            for start, end in united(wanted.get(self.genome.canonical(contig.name), []))
        ]
        try:
            return list(self._tables(islice(self._sites_in(spans), most)))
        except (StaleIndexError, InputError):  # If the file itself is damaged, listing it will say so.
            self._drop_index()
            return None

    def _tables(self, sites: Iterator[Site]) -> Iterator[pa.Table]:
        while batch := list(islice(sites, _SITES_IN_TABLE)):
            yield self._table(batch)

    def _table(self, sites: list[Site]) -> pa.Table:
        offsets, ends, chromosomes, positions, ids, references, alternatives, bodies = zip(
            *sites, strict=True
        )
        starts, counts = np.array(offsets, np.int64), np.array(list(map(len, alternatives)))
        with self._lock:
            self._new_extents.append(np.array([starts, ends, bodies]))
        rows = np.repeat(np.arange(len(sites)), counts)
        places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        columns = [
            texts(chromosomes).take(to_arrow(rows)),
            to_arrow(np.array(positions, np.int64)[rows]),
            texts(ids).take(to_arrow(rows)),
            texts(allele for alleles in alternatives for allele in alleles),
            texts(references).take(to_arrow(rows)),
        ]
        return variant_table(columns, self._locators(starts)[rows] + places)

    def variants(self, regions: Sequence[Region] | None = None) -> Iterator[pa.Table]:
        key = None if regions is None or not self._indexed else tuple(regions)
        known = self._listings.get(key)
        found = self._by_index(key) if known is None and key is not None else known
        tables, count = [], 0
        for table in self._tables(self._all_sites()) if found is None else found:
            if (count := count + len(table)) <= _MOST_SITES_REMEMBERED:
                tables.append(table)
            if regions is not None and self._claimed is not None:
                self._claimed_locators.append(
                    to_numpy(table["locator"])[within(table, self._claimed, self.genome)]
                )
            yield table
        if count <= _MOST_SITES_REMEMBERED:
            self._listings[None if found is None else key] = tables

    def _sites_reaching(self, marks: Ints, contigs: list[Contig]) -> Iterator[Site]:
        """For each of these ascending locators, the site of the first variant that has it or a later one."""
        landmarks = np.unique(np.concatenate([[self._first], *(contig.offsets for contig in contigs)]))
        starts = landmarks[np.maximum(np.searchsorted(self._locators(landmarks), marks, "right") - 1, 0)]
        sites: Iterator[Site] = iter(())
        offset = reached = -1
        for mark, start in zip(marks.tolist(), starts.tolist(), strict=True):
            if start > offset:
                sites = self._sites_from(start)
            while reached < mark and (site := next(sites, None)):
                offset, reached = site.offset, int(self._locators(np.array(site.offset)))
                if (reached := reached + len(site.alternatives) - 1) >= mark:
                    yield site

    def spread(self, count: int) -> pa.Table:
        """In a large file, the first variants after evenly spaced bytes, which an index can lead to."""
        if self._size < count * _LEAST_SPREAD_BYTES:
            return super().spread(count)
        marks, found = self._locators(self._offset_of_byte(evenly_spaced(self._size, count))), None
        if (indexed := self._indexed) and None not in self._listings:
            try:
                found = list(self._tables(self._sites_reaching(marks, indexed[0])))
            except InputError:
                self._drop_index()
        chosen = [NO_VARIANTS]
        for table in self.variants() if found is None else found:
            rows = np.searchsorted(to_numpy(table["locator"]), marks)
            chosen.append(table.take(to_arrow(np.unique(rows[rows < len(table)]))))
            marks = marks[rows == len(table)]
        return pa.concat_tables(chosen)

    def split(self, parts: int) -> list[list[Region]] | None:
        if not self._indexed:
            return None
        contigs, end = self._indexed
        # Regions cannot tell apart two names of one chromosome, such as PAR1 and PAR2.
        distinct = len({self.genome.canonical(contig.name) for contig in contigs}) == len(contigs)
        if not contigs or not distinct or (np.diff(np.concatenate([c.offsets for c in contigs])) <= 0).any():
            return None
        self._whole = self._first, end
        return _split(contigs, end, parts)

    def claim(self, regions: Sequence[Region]) -> None:
        self._claimed, self._claimed_locators = regions, [np.empty(0, np.int64)]

    def coverage(self) -> list[Stretch]:
        if self._claimed is None:
            return super().coverage()
        firsts, ends, _ = self._find(np.unique(np.concatenate(self._claimed_locators)))[0]
        firsts, ends = np.setdiff1d(firsts, ends).tolist(), np.setdiff1d(ends, firsts).tolist()
        spans = list(zip(firsts, ends, strict=True)) or [(self._first, self._first)]
        return [Stretch(self._path.name, *span, *self._whole) for span in spans]

    def _x_offsets(self) -> Ints:
        """Of the first sites of X outside the pseudo-autosomal regions or, failing those, of any on X."""
        for region in _OUTSIDE_PAR, Region("X"):
            tables = self._by_index([region], _SITES_FOR_SEX)
            locators = [
                to_numpy(table["locator"])[within(table, [region], self.genome)]
                for table in (self.variants() if tables is None else tables)
            ]
            if sum(map(len, locators)):
                return np.unique(self._locate(np.concatenate(locators))[0])[:_SITES_FOR_SEX]
        return np.empty(0, np.int64)

    def sex_by_ploidy(self) -> Ints:
        if self._ploidy_sex is None:
            offsets = np.empty(0, np.int64) if self.genome.is_haploid else self._x_offsets()
            self._ploidy_sex = _vote(self._ploidies(offsets)) if len(offsets) else super().sex_by_ploidy()
        return self._ploidy_sex
