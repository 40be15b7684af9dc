"""BGEN files. The `bgen` library holds the GIL, so it runs in worker processes."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from gwas2stage.arrays import Ints, texts
from gwas2stage.errors import InputError
from gwas2stage.genotypes import workers
from gwas2stage.genotypes.bgen import decoding as bgen_decoding
from gwas2stage.genotypes.bgen import index as bgen_index
from gwas2stage.genotypes.coding import read_steps
from gwas2stage.genotypes.sample_files import read_oxford_sample
from gwas2stage.genotypes.sites import Contig, Site, SiteSource, StaleIndexError
from gwas2stage.genotypes.source import DosageBlock, gather_flags
from gwas2stage.genotypes.workers import require
from gwas2stage.progress import log
from gwas2stage.samples.ids import SampleIds, unsexed

_MAGIC = b"bgen", bytes(4)
_SITES_IN_CALL = 2**13
_CALLS_AT_ONCE = 160_000  # Their intermediates stay in the cache.


class BgenSource(SiteSource):
    has_dosages = True
    has_packed = False

    def __init__(self, path: Path, sample: Path | None, ref: str, threads: int) -> None:
        require("bgen", "bgen", "deflate")
        with path.open("rb") as file:
            if file.read(20)[16:] not in _MAGIC:
                raise InputError(f"{path} is not a BGEN file")
        index = path.with_name(f"{path.name}.bgi")
        super().__init__(path, index if index.is_file() else None)
        self.files += [sample] if sample else []
        self._name = str(path.absolute())
        self._size = path.stat().st_size
        self._reference_first = ref == "first"
        with ExitStack() as unless_opened:
            unless_opened.callback(self.close)
            workers.warm_up(1)  # Others start if unusual records need them.
            listed = read_oxford_sample(sample) if sample else None
            with self._worker() as worker:
                self._header = worker.call(bgen_decoding.header, self._name)
            self.samples = self._reconcile(listed)
            unless_opened.pop_all()
        other = "last" if self._reference_first else "first"
        log.info(
            f"{path}: the {ref} allele is the reference (--bgen-ref {ref}), and the {other} has the effect"
        )

    def _reconcile(self, listed: SampleIds | None) -> SampleIds:
        embedded, count = self._header.sample_ids, self._header.samples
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

    def _site(self, record: bgen_decoding.Record) -> Site:
        offset, chromosome, position, name, alleles = record
        reference = alleles.pop(0 if self._reference_first else -1) if alleles else "."
        return Site(offset, chromosome or "0", position, name, reference, alleles or ["."])

    def _all_sites(self) -> Iterator[Site]:
        offset, count = self._header.first_offset, 0
        while count < self._header.variants and offset < self._size:
            most = min(_SITES_IN_CALL, self._header.variants - count)
            with self._worker() as worker:
                records, offset = worker.call(bgen_decoding.records_from, self._name, offset, most)
            count += len(records)
            yield from map(self._site, records)
        if (count, offset) != (self._header.variants, self._size):
            raise InputError(
                f"{self._path} is truncated or corrupt: its header lists {self._header.variants:,} variants"
            )

    def _read_index(self, index: Path) -> tuple[list[Contig], int]:
        contigs = bgen_index.read_contigs(index, self._path)
        with self._worker() as worker:
            firsts = worker.call(bgen_decoding.records_at, self._name, [int(c.offsets[0]) for c in contigs])
        if not all(map(self._is_on, firsts, contigs)):  # An index may name what the file leaves blank.
            raise StaleIndexError
        return contigs, self._size

    def _is_on(self, record: bgen_decoding.Record, contig: Contig) -> bool:
        return self.genome.canonical(record[1]) == self.genome.canonical(contig.name)

    def _sites_between(self, contig: Contig, start: int, end: int) -> Iterator[Site]:
        assert self._index
        mismatch = InputError(f"{self._index} does not match {self._path.name}: make it again with bgenix")
        try:
            offsets = bgen_index.offsets_between(self._index, contig.name, start, end)
        except (sqlite3.Error, ValueError, TypeError):
            raise mismatch from None
        for first in range(0, len(offsets), _SITES_IN_CALL):
            with self._worker() as worker:
                chosen = offsets[first : first + _SITES_IN_CALL].tolist()
                records = worker.call(bgen_decoding.records_at, self._name, chosen)
            if not all(self._is_on(record, contig) and start <= record[2] <= end for record in records):
                raise mismatch
            yield from map(self._site, records)

    def _ploidies(self, offsets: Ints) -> Ints:
        with self._worker() as worker:
            return worker.call(bgen_decoding.ploidies, self._name, offsets.tolist())

    def read(self, locators: Ints) -> DosageBlock:
        from gwas2stage.genotypes.bgen.biallelic import fill_usual  # It needs the extra.

        offsets, places = (numbers.tolist() for numbers in self._locate(locators))
        values, first = np.empty((len(locators), len(self.samples))), self._reference_first
        step, compression = max(1, _CALLS_AT_ONCE // len(self.samples)), self._header.compression
        haploid = []
        with self._path.open("rb") as file:
            for rows in (slice(start, start + step) for start in range(0, len(values), step)):
                if not (compression and fill_usual(file, offsets[rows], compression, first, values[rows])):
                    with self._worker() as worker:
                        flags = worker.call(
                            bgen_decoding.dosages, self._name, offsets[rows], places[rows], first
                        )
                        haploid.append((rows, flags))
                        read_steps(worker.shared, bgen_decoding.STEPS, values[rows])
        return DosageBlock(values, gather_flags(haploid, len(values)))
