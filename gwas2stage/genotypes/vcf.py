"""VCF, bgzipped VCF and BCF: DS where a sample has it, and otherwise GT.

htslib parses without the GIL, but cyvcf2 cannot seek. So each thread copies the records that it wants to a
temporary file, and that is all that htslib ever opens.
"""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gwas2stage.arrays import Ints, texts
from gwas2stage.errors import InputError
from gwas2stage.genotypes.bgzf import BlockFile, Cursor
from gwas2stage.genotypes.coding import pack_counts, recode_counts
from gwas2stage.genotypes.extras import require
from gwas2stage.genotypes.sites import Contig, Site, SiteSource, StaleIndexError
from gwas2stage.genotypes.source import Block, DosageBlock, PackedBlock
from gwas2stage.genotypes.vcf_decoding import Genotypes, fault
from gwas2stage.genotypes.vcf_index import read_index
from gwas2stage.genotypes.vcf_records import open_records
from gwas2stage.samples.ids import unsexed

_BATCH_BYTES = 2**25


class VcfSource(SiteSource):
    def __init__(self, path: Path, threads: int) -> None:
        require("vcf", "cyvcf2", "deflate")
        indexes = (path.with_name(path.name + suffix) for suffix in (".csi", ".tbi"))
        self._file, self._threads = BlockFile(path), threads
        super().__init__(path, next(filter(Path.is_file, indexes), None) if self._file.is_bgzf else None)
        with ExitStack() as unless_opened:
            unless_opened.callback(self.close)
            self._records = open_records(self._file)
            self.files, names = [path], self._records.samples
            self.has_dosages, self.has_packed = self._records.has_dosages, not self._records.has_dosages
            self.samples = unsexed(str(path), None, texts(names))
            self.samples = replace(self.samples, sex=self._sex_from_ploidy(len(names)))
            unless_opened.pop_all()

    def close(self) -> None:
        self._file.close()

    def _locators(self, offsets: Ints) -> Ints:
        return self._file.ranks(offsets)

    def _sites_from(self, offset: int, threads: int) -> Iterator[Site]:
        with ThreadPoolExecutor(threads) as pool:
            cursor = Cursor(self._file, offset, pool if threads > 1 and self._file.is_bgzf else None, threads)
            while not cursor.at_end():
                offset = cursor.tell()
                if record := self._records.next(cursor):
                    yield self._records.site(offset, record)

    def _all_sites(self) -> Iterator[Site]:
        return self._sites_from(self._records.first, self._threads)

    def _sites_between(self, contig: Contig, start: int, end: int) -> Iterator[Site]:
        landmark = max(int(np.searchsorted(contig.bounds, start)) - 1, 0)
        last = min(int(np.searchsorted(contig.bounds, end)), len(contig.offsets) - 1)
        # Reading ahead is wasted on a short region.
        threads = self._threads if last - landmark > 16 else 1
        for site in self._sites_from(int(contig.offsets[landmark]), threads):
            if site.chromosome != contig.name or site.position > end:
                return
            if site.position >= start:
                yield site

    def _read_index(self, index: Path) -> tuple[list[Contig], int]:
        contigs, end = read_index(index, self._records.contigs)
        # An index records nothing about its file, so look where it says that the records start and end.
        with suppress(InputError, OSError):
            if contigs and self._file.ends_at(end):
                first = next(self._sites_from(int(contigs[0].offsets[0]), 1), None)
                if first and (first.offset, first.chromosome) == (self._records.first, contigs[0].name):
                    return contigs, end
        raise StaleIndexError

    def _parse(self, sites: list[Site], copy: IO[bytes]) -> Iterator[Genotypes]:
        from cyvcf2.cyvcf2 import VCF, set_htslib_log_level

        set_htslib_log_level(0)
        copy.seek(0)
        site = sites[0]
        try:
            with closing(VCF(f"/dev/fd/{copy.fileno()}")) as reader:
                for site in sites:
                    yield Genotypes(site, next(reader), self.samples, self.has_dosages)
        except InputError:
            raise
        except Exception:  # cyvcf2 raises nothing more particular.
            raise fault(self._path, site, "has a malformed genotype, dosage or other field") from None

    def _genotypes(self, offsets: Ints) -> Iterator[Genotypes]:
        cursor, waiting = Cursor(self._file, self._records.first), offsets.tolist()[::-1]
        while waiting:
            with tempfile.TemporaryFile() as copy:
                copy.write(self._records.header)
                sites, size = [], 0
                while waiting and size < _BATCH_BYTES:
                    cursor.seek(waiting[-1])
                    record = self._records.next(cursor)
                    sites.append(self._records.site(waiting.pop(), record))
                    size += copy.write(self._records.for_htslib(record))
                yield from self._parse(sites, copy)

    def _ploidies(self, offsets: Ints) -> Ints:
        return np.array([genotypes.ploidy() for genotypes in self._genotypes(offsets)])

    def _decode(
        self, locators: Ints, decode: Callable[[Genotypes, int, Any], None], rows: NDArray[Any]
    ) -> None:
        offsets, places = self._locate(locators)
        sites, counts = np.unique(offsets, return_counts=True)
        wanted = zip(places.tolist(), rows, strict=True)
        for genotypes, count in zip(self._genotypes(sites), counts.tolist(), strict=True):
            for place, row in islice(wanted, count):
                decode(genotypes, place, row)

    def read(self, locators: Ints) -> Block:
        samples = len(self.samples)
        if self.has_dosages:
            values = np.empty((len(locators), samples))
            self._decode(locators, Genotypes.dosage, values)
            return DosageBlock(values)
        counts = np.empty((len(locators), samples + -samples % 4), np.int8)
        self._decode(locators, Genotypes.count, counts[:, :samples])
        rows = pack_counts(counts)
        recode_counts(rows)
        return PackedBlock(rows, samples)
