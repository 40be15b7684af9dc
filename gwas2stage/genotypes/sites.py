"""What BGEN and VCF share: variant records that lie among the genotypes, and an optional index to them."""

import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Ints, texts, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.genome import PAR_BOUNDS, Genome
from gwas2stage.genotypes import workers
from gwas2stage.genotypes.coding import HALF_CALLED
from gwas2stage.genotypes.selection import within
from gwas2stage.genotypes.source import Source, variant_table
from gwas2stage.options.genotypes import MAX_POSITION, Region
from gwas2stage.progress import log
from gwas2stage.samples.ids import FEMALE, MALE, UNKNOWN_SEX

_SITES_IN_TABLE = 2**15
_MOST_SITES_REMEMBERED = 2**21
_SITES_FOR_SEX = 100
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


@dataclass(frozen=True)
class Contig:
    """A chromosome in an index, as landmarks in file order."""

    name: str
    offsets: Ints  # Of some records, the first included.
    bounds: Ints  # Ascending. No record up to that one has a greater position.


class StaleIndexError(Exception):
    """An index is damaged, or was made for another file."""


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


def _merged(regions: Iterable[Region]) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for start, end in sorted(region[1:] for region in regions):
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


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
    """A source whose variants are the alternative alleles of sites. It reads only what it has listed."""

    def __init__(self, path: Path, index: Path | None) -> None:
        self._path, self._index = path, index
        self.files = [path, index] if index else [path]  # The index decides where shards part.
        self._listings: dict[tuple[Region, ...] | None, list[pa.Table]] = {}
        self._lock = threading.Lock()
        self._new_offsets: list[Ints] = []
        self._offsets: Ints = np.empty(0, np.int64)
        self._first_locators: Ints = self._offsets
        self._ploidy_sex: Ints | None = None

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
    def _sites_between(self, contig: Contig, start: int, end: int) -> Iterator[Site]:
        """In file order."""

    @abstractmethod
    def _read_index(self, index: Path) -> tuple[list[Contig], int]:
        """The contigs in file order, and the offset past the last record."""

    @abstractmethod
    def _ploidies(self, offsets: Ints) -> Ints:
        """(sites, samples), 0 where the genotype is missing, or `HALF_CALLED`."""

    def _locators(self, offsets: Ints) -> Ints:
        """Of each site's first variant. The others follow it, and a record has more bytes than alleles."""
        return offsets

    def _locate(self, locators: Ints) -> tuple[Ints, Ints]:
        """Each variant's site offset, and its place among that site's alternative alleles."""
        with self._lock:
            if self._new_offsets:
                self._offsets = np.unique(np.concatenate([self._offsets, *self._new_offsets]))
                self._first_locators, self._new_offsets = self._locators(self._offsets), []
            sites = np.searchsorted(self._first_locators, locators, "right") - 1
            return self._offsets[sites], locators - self._first_locators[sites]

    @cached_property
    def _indexed(self) -> tuple[list[Contig], int] | None:
        try:
            return self._read_index(self._index) if self._index else None
        except StaleIndexError:
            log.warning(f"{self._index} does not match {self._path.name}, so it is not used: make it again")
            return None

    def _sites(self, regions: Sequence[Region] | None) -> Iterator[Site]:
        if regions is None or not self._indexed:
            yield from self._all_sites()
            return
        wanted: dict[str, list[Region]] = {}
        for region in regions:
            wanted.setdefault(self.genome.canonical(region.chromosome), []).append(region)
        for contig in self._indexed[0]:
            for start, end in _merged(wanted.get(self.genome.canonical(contig.name), [])):
                yield from self._sites_between(contig, start, end)

    def _table(self, sites: list[Site]) -> pa.Table:
        offsets, _, chromosomes, positions, ids, references, alternatives = zip(*sites, strict=True)
        starts, counts = np.array(offsets, np.int64), np.array(list(map(len, alternatives)))
        with self._lock:
            self._new_offsets.append(starts)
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
        key = tuple(regions) if regions is not None and self._indexed else None
        if key in self._listings:
            yield from self._listings[key]
            return
        sites, tables, count = self._sites(key), [], 0
        while batch := list(islice(sites, _SITES_IN_TABLE)):
            table, count = self._table(batch), count + len(batch)
            if count <= _MOST_SITES_REMEMBERED:
                tables.append(table)
            yield table
        if count <= _MOST_SITES_REMEMBERED:
            self._listings[key] = tables

    def split(self, parts: int) -> list[list[Region]] | None:
        if not self._indexed:
            return None
        contigs, end = self._indexed
        # Regions cannot tell apart two names of one chromosome, such as PAR1 and PAR2.
        distinct = len({self.genome.canonical(contig.name) for contig in contigs}) == len(contigs)
        if not contigs or not distinct or (np.diff(np.concatenate([c.offsets for c in contigs])) <= 0).any():
            return None
        return _split(contigs, end, parts)

    def _x_offsets(self) -> Ints:
        """Of the first sites of X outside the pseudo-autosomal regions or, failing those, of any on X."""
        for region in _OUTSIDE_PAR, Region("X"):
            if self._indexed:
                found = [site.offset for site in islice(self._sites([region]), _SITES_FOR_SEX)]
            else:
                chosen = (to_numpy(t["locator"])[within(t, [region], self.genome)] for t in self.variants())
                found = np.unique(self._locate(np.concatenate(list(chosen)))[0])[:_SITES_FOR_SEX].tolist()
            if found:
                break
        return np.array(found, np.int64)

    def sex_by_ploidy(self) -> Ints:
        if self._ploidy_sex is None:
            offsets = np.empty(0, np.int64) if self.genome.is_haploid else self._x_offsets()
            self._ploidy_sex = _vote(self._ploidies(offsets)) if len(offsets) else super().sex_by_ploidy()
        return self._ploidy_sex
