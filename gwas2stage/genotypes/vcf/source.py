"""VCF, bgzipped VCF and BCF: a dosage where a sample has one, and otherwise GT.

cyvcf2 cannot seek to a record, so the wanted ones are copied to a worker's file in memory. That is all that
htslib ever opens: it would take a path such as s3://... for a URL.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from gwas2stage.arrays import Ints, texts
from gwas2stage.errors import InputError, require
from gwas2stage.genome import Genome
from gwas2stage.genotypes.coding import bed_rows
from gwas2stage.genotypes.sites import Contig, ContigSpan, Site, SiteSource, StaleIndexError
from gwas2stage.genotypes.source import Block, PackedBlock, gather_flags
from gwas2stage.genotypes.sparse import Lister
from gwas2stage.genotypes.vcf import decoding as vcf_decoding
from gwas2stage.genotypes.vcf.bgzf import BgzfFile, Cursor, read_index
from gwas2stage.genotypes.vcf.biallelic import fill_simple
from gwas2stage.genotypes.vcf.decoding import STEPS, Batch, Wanted
from gwas2stage.genotypes.vcf.records import TextRecords, open_records
from gwas2stage.genotypes.workers import Worker, warm_up
from gwas2stage.options.genotypes import MAX_POSITION
from gwas2stage.samples.ids import FEMALE, MALE, unsexed

_BATCH_BYTES = 2**24
_FILE_BYTES_FOR_WORKER = 2**22


def _wanted(site: Site, genome: Genome) -> Wanted:
    in_par = genome.canonical(site.chromosome) == "X" and genome.in_par(site.position)
    copies = genome.copies("XY" if in_par else site.chromosome)
    alternatives = len(site.alternatives) - (site.alternatives == ["."])
    return Wanted(f"{site.chromosome}:{site.position}", copies.name, alternatives, [])


class VcfSource(SiteSource):
    """A VCF or BCF file is read as dosages if it declares any, and otherwise as hard calls."""

    _LANDMARKS_CHECKED = 64  # Each costs a whole record.

    def __init__(self, path: Path, threads: int) -> None:
        require("vcf", "cyvcf2")
        indexes = (path.with_name(path.name + suffix) for suffix in (".csi", ".tbi"))
        self._file = BgzfFile(path)
        super().__init__(path, next(filter(Path.is_file, indexes), None) if self._file.is_bgzf else None)
        with ExitStack() as unless_opened:
            unless_opened.callback(self.close)
            self._records = open_records(self._file)
            if not isinstance(self._records, TextRecords):
                warm_up(min(threads, 1 + self._file.size // _FILE_BYTES_FOR_WORKER))
            self._first = self._records.first
            if Cursor(self._file, self._first).at_end():
                raise InputError(f"{path}: no variants")
            names = self._records.samples
            self.has_dosages = self.has_lists = self._records.has_dosages
            self.has_packed = not self.has_dosages
            self.samples = unsexed(str(path), None, texts(names))
            self.stated_chr_set = self._records.chr_set
            unless_opened.pop_all()

    def close(self) -> None:
        self._file.close()
        super().close()

    def _locators(self, offsets: Ints) -> Ints:
        return self._file.ranks(offsets)

    def _sites_from(self, offset: int) -> Iterator[Site]:
        cursor = Cursor(self._file, offset)
        while not cursor.at_end():
            offset = cursor.tell()
            if record := self._records.beginning(cursor):
                yield self._records.site(offset, cursor.tell(), record)

    def _all_sites(self) -> Iterator[Site]:
        return self._sites_from(self._first)

    def _offset_of_byte(self, address: Ints) -> Ints:
        return address << 16

    def _sites_in(self, spans: Sequence[ContigSpan]) -> Iterator[Site]:
        for contig, start, end in spans:
            landmark = max(int(np.searchsorted(contig.bounds, start)) - 1, 0)
            before = -MAX_POSITION
            for site in self._sites_from(int(contig.offsets[landmark])):
                if site.chromosome != contig.name and site.offset > contig.offsets[-1]:
                    break
                if site.chromosome != contig.name or site.position < before:
                    raise StaleIndexError
                if (before := site.position) > end:
                    break
                if site.position >= start:
                    yield site

    def _read_index(self, index: Path) -> tuple[list[Contig], int]:
        contigs, end = read_index(index, self._records.contigs)
        # An index records nothing about its file, so look where it says that the records start and end.
        if (
            not self._file.ends_at(end)
            or Cursor(self._file, int(contigs[0].offsets[0])).tell() != self._first
        ):
            raise StaleIndexError
        return contigs, Cursor(self._file, end).tell()

    def _batches(self, worker: Worker, offsets: Ints, places: Ints) -> Iterator[tuple[slice, Batch]]:
        """Copy the variants' records to the worker's file, some at a time."""
        cursor, copy, done = Cursor(self._file, self._first), worker.scratch, 0
        most_rows, sex = max(1, _BATCH_BYTES // (4 * len(self.samples))), self.samples.sex
        while done < len(offsets):
            copy.seek(0)
            copy.write(self._records.header)
            first, records, size = done, list[Wanted](), 0
            while done < min(len(offsets), first + most_rows) and size < _BATCH_BYTES:
                if done == first or offsets[done] != offsets[done - 1]:
                    cursor.seek(int(offsets[done]))
                    record = self._records.next(cursor)
                    records.append(_wanted(self._records.site(0, 0, record), self.genome))
                    size += copy.write(self._records.for_htslib(record))
                records[-1].places.append(int(places[done]))
                done += 1
            copy.truncate()
            copy.seek(0)  # Off Linux, the worker shares this position.
            yield (
                slice(first, done),
                Batch(copy.fileno(), records, sex == MALE, sex == FEMALE, self.has_dosages),
            )

    def _ploidies(self, offsets: Ints) -> Ints:
        with self._worker() as worker:
            batches = self._batches(worker, offsets, np.zeros_like(offsets))
            return np.concatenate([worker.call(vcf_decoding.ploidies, batch) for _, batch in batches])

    def _simple_rows(self, offsets: Ints, row: np.ndarray, others: list[int]) -> Iterator[int]:
        """Fill `row` with each record that needs no htslib, and give its index. The rest join `others`."""
        cursor, is_text = Cursor(self._file, self._first), isinstance(self._records, TextRecords)
        for index, offset in enumerate(offsets.tolist()):
            if is_text:
                cursor.seek(offset)
            if is_text and fill_simple(self._records.next(cursor), row):
                yield index
            else:
                others.append(index)

    def read(self, locators: Ints) -> Block:
        samples, (offsets, places) = len(self.samples), self._locate(locators)
        left, haploid, width = list[int](), [], -(-samples // 4)
        if self.has_dosages:
            lister, steps = Lister(len(locators), samples, STEPS), np.empty(samples, np.float32)
            for index in self._simple_rows(offsets, steps, left):
                lister.add(index, steps)
        else:
            packed, counts = np.empty((len(locators), width), np.uint8), np.zeros((1, 4 * width), np.int8)
            for index in self._simple_rows(offsets, counts[0, :samples], left):
                packed[index] = bed_rows(counts)
        if (others := np.array(left, np.int64)).size:
            with self._worker() as worker:
                for rows, batch in self._batches(worker, offsets[others], places[others]):
                    chosen = others[rows]
                    if self.has_dosages:
                        haploid.append((chosen, worker.call(vcf_decoding.dosages, batch)))
                        decoded = np.ndarray((len(chosen), samples), np.float32, worker.shared)
                        for index, steps in zip(chosen, decoded, strict=True):
                            lister.add(index, steps)
                    else:
                        haploid.append((chosen, worker.call(vcf_decoding.calls, batch)))
                        packed[chosen] = np.ndarray((len(chosen), width), np.uint8, worker.shared)
        flags = gather_flags(haploid, len(locators))
        return lister.block(flags) if self.has_dosages else PackedBlock(packed, samples, flags)
