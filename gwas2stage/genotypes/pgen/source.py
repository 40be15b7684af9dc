"""PLINK 2 filesets. pgenlib decodes without the GIL, with one reader for each thread."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from gwas2stage.arrays import Bools, Bytes, Ints, to_arrow, to_numpy
from gwas2stage.errors import InputError, require
from gwas2stage.genotypes.coding import pack_counts, recode_counts
from gwas2stage.genotypes.pgen import header as pgen_header
from gwas2stage.genotypes.records import read_chr_set, read_variants
from gwas2stage.genotypes.sample_files import read_psam
from gwas2stage.genotypes.source import Block, DosageBlock, PackedBlock, Source, variant_table
from gwas2stage.genotypes.sparse import Lister
from gwas2stage.options.genotypes import Region

_ENDINGS = ".pgen", ".pvar", ".psam", ".pvar.zst"
_ALLELE_BITS = 8  # A locator is a site's number, and then an allele's, which is below 255.
_MISSING = -9
_BITS_OF_TWO = np.float32(2).view(np.uint32)
_CACHED_BYTES = 2**19
# What reading a list of carriers costs, in samples of a dense decoding: for the call, and for each byte.
_LIST_CALL_COST, _LIST_BYTE_COST = 12_000, 40


def _fileset(prefix: Path) -> list[Path]:
    stem = str(prefix)
    if not Path(f"{stem}.pgen").exists():
        stem = next((stem.removesuffix(ending) for ending in _ENDINGS if stem.endswith(ending)), stem)
    pgen, pvar, psam, compressed = (Path(stem + ending) for ending in _ENDINGS)
    return [pgen, compressed if compressed.exists() and not pvar.exists() else pvar, psam]


def _runs(breaks: Bools) -> Iterator[slice]:
    """The stretches between the elements that start a new one, which the first must."""
    return (slice(*ends) for ends in pairwise([*np.flatnonzero(breaks).tolist(), len(breaks)]))


class PgenSource(Source):
    """A PGEN file has hard calls or dosages for each line of its PVAR file."""

    def __init__(self, prefix: Path) -> None:
        require("pgen", "pgenlib")
        self.files = self._pgen, self._pvar, psam = _fileset(prefix)
        self._header = pgen_header.read_header(self._pgen)
        self.samples = read_psam(psam)
        if len(self.samples) != self._header.samples:
            raise InputError(
                f"{psam} lists {len(self.samples):,} samples, but {self._pgen} has {self._header.samples:,}"
            )
        self.stated_chr_set = read_chr_set(self._pvar)
        self._width = -(-len(self.samples) // 4)
        self.has_dosages = bool((self._header.types & pgen_header.DOSAGE_BITS).any())
        self.has_lists, self.has_packed = self.has_dosages, not self.has_dosages
        self.record_count = len(self._header.types)
        self._alleles = np.full(self.record_count, 2, np.uint8)  # At each site that has been listed.
        self._lock, self._idle_readers = threading.Lock(), list[Any]()  # The readers know those counts.

    def close(self) -> None:
        self._idle_readers = []  # A reader closes when it is dropped.

    def _unreadable(self, sites: Ints, alleles: Ints) -> Bools:
        """pgenlib has no dosages for each allele of a multiallelic site."""
        return (alleles > 2) & (self._header.types[sites] & pgen_header.DOSAGE_BITS != 0)

    def _miscounted(self, listed: int) -> InputError:
        return InputError(
            f"{self._pvar} lists {listed:,} variants, but {self._pgen} has {self.record_count:,}"
        )

    def variants(self, regions: Sequence[Region] | None = None) -> Iterator[pa.Table]:
        return self.numbered(None)

    def numbered(self, numbers: Ints | None) -> Iterator[pa.Table]:
        for columns, sites in read_variants(self._pvar, len(self._alleles), self._miscounted, numbers):
            lists = pc.split_pattern(columns[3], ",")
            starts = to_numpy(lists.offsets)
            counts = np.diff(starts)
            pooled = (counts == 1) & (self._header.types[sites] & pgen_header.MULTIALLELIC_BIT != 0)
            if (wrong := np.flatnonzero(pooled | (counts + 1 >= 2**_ALLELE_BITS))).size:
                name = columns[2][wrong[0]].as_py()
                raise InputError(f"{self._pvar}: the ALT alleles of {name!r} do not match {self._pgen.name}")
            rows = np.repeat(np.arange(len(sites)), counts)
            if len(rows) > len(sites):
                columns = [column.take(to_arrow(rows)) for column in columns]
                self._learn_alleles(sites, counts + 1)
            locators = (sites[rows] << _ALLELE_BITS) + 1 + np.arange(len(rows)) - starts[rows]
            columns[3] = lists.values
            yield variant_table(columns, locators, self._unreadable(sites[rows], counts[rows] + 1))

    def _learn_alleles(self, sites: Ints, alleles: Ints) -> None:
        with self._lock:
            if (self._alleles[sites] != alleles).any():
                self._alleles[sites] = alleles
                self.close()

    def _damaged(self) -> InputError:
        return InputError(f"{self._pgen} is truncated or corrupt")

    def _open_reader(self) -> Any:
        from pgenlib import PgenReader

        # Without these offsets, pgenlib pools a site's ALT alleles.
        alleles, offsets = self._alleles.copy(), None
        if alleles.max() > 2:
            offsets = np.zeros(len(alleles) + 1, np.uintp)
            np.cumsum(alleles, dtype=np.uintp, out=offsets[1:])
        # An absolute path cannot be taken for a URL.
        return PgenReader(os.fsencode(self._pgen.absolute()), allele_idx_offsets=offsets)

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        with self._lock:
            idle = self._idle_readers
        try:
            try:
                reader = idle.pop()
            except IndexError:
                reader = self._open_reader()
            yield reader
        except RuntimeError:
            raise self._damaged() from None
        idle.append(reader)

    def read(self, locators: Ints) -> Block:
        sites, alleles = (locators >> _ALLELE_BITS).astype(np.uint32), locators & 2**_ALLELE_BITS - 1
        with self._reader() as reader:
            return (self._dosages if self.has_dosages else self._calls)(reader, sites, alleles)

    def _dosages(self, reader: Any, sites: Ints, alleles: Ints) -> DosageBlock:
        lister = Lister(len(sites), len(self.samples), 1)
        alleles = np.where(self._unreadable(sites, self._alleles[sites]), 0, alleles)
        listed = alleles == 1
        listed[listed] = list(map(reader.has_sparse_dosages, sites[listed].tolist()))
        for variant in np.flatnonzero(listed).tolist():
            carriers, dosages = reader.read_sparse_dosages32(sites[variant])
            if (count := len(carriers)) > len(self.samples):
                raise self._damaged()
            samples, steps = lister.room()
            samples[:count], steps[:count] = carriers, dosages
            lister.keep(variant, 0, count)
        if lister.all_carriers()[0].view(np.uint32).max(initial=0) >= len(self.samples):
            raise self._damaged()
        step, others = max(1, _CACHED_BYTES // (4 * len(self.samples))), np.flatnonzero(~listed)
        decoded = np.empty((step, len(self.samples)), np.float32)  # Multiples of 2**-14 are exact in it.
        for run in _runs((np.diff(alleles[others], prepend=-1) != 0) | (np.arange(len(others)) % step == 0)):
            rows, allele = decoded[: run.stop - run.start], alleles[others[run.start]]
            if allele:
                reader.read_dosages_list(sites[others[run]], rows, allele)
            else:
                rows[:] = _MISSING
            for variant, row in zip(others[run].tolist(), rows, strict=True):
                lister.add(variant, row)
        found = lister.all_carriers()[1]
        if found.view(np.uint32).max(initial=0) > _BITS_OF_TWO:  # One pass finds all that is outside 0 to 2.
            if found.max() > 2:
                raise self._damaged()
            np.copyto(found, np.nan, where=found == _MISSING)
        return lister.block()

    def _calls(self, reader: Any, sites: Ints, alleles: Ints) -> PackedBlock:
        rows = np.zeros((len(sites), self._width), np.uint8)
        storage, offsets = self._header.types[sites] & pgen_header.CALL_BITS, self._header.offsets
        list_costs = _LIST_CALL_COST + _LIST_BYTE_COST * (offsets[sites + 1] - offsets[sites])
        plain = (alleles == 1) & (storage == pgen_header.PLAIN_CALLS)
        listed = (alleles == 1) & (storage == pgen_header.LISTED_CARRIERS) & (list_costs < len(self.samples))
        self._copy_plain(offsets[sites[plain]], rows, np.flatnonzero(plain))
        self._set_carriers(reader, sites[listed], rows, np.flatnonzero(listed))
        step = max(1, _CACHED_BYTES // (4 * self._width))
        counts = np.empty((min(step, len(sites)), 4 * self._width), np.int8)
        for allele in np.unique(alleles[~(plain | listed)]):
            others = np.flatnonzero(~(plain | listed) & (alleles == allele))
            for first in range(0, len(others), step):
                chosen = others[first : first + step]
                reader.read_list(sites[chosen], counts, allele)
                rows[chosen] = pack_counts(counts[: len(chosen)])
        for first in range(0, len(rows), 2 * step):
            recode_counts(rows[first : first + 2 * step])
        return PackedBlock(rows, len(self.samples))

    def _copy_plain(self, offsets: Ints, rows: Bytes, chosen: Ints) -> None:
        """These records start with two bits a sample, which pgenlib would only spread out to a byte each."""
        with self._pgen.open("rb", buffering=0) as file:
            pieces = offsets // max(_CACHED_BYTES, self._width)
            for run in _runs(np.diff(pieces, prepend=-1) != 0):
                places = offsets[run] - offsets[run.start]
                stored = os.pread(file.fileno(), places[-1] + self._width, offsets[run.start])
                if len(stored) < places[-1] + self._width:
                    raise self._damaged()
                rows[chosen[run]] = sliding_window_view(np.frombuffer(stored, np.uint8), self._width)[places]

    def _set_carriers(self, reader: Any, sites: Ints, rows: Bytes, chosen: Ints) -> None:
        if not len(sites):
            return
        lists, calls = zip(*map(reader.read_sparse8, sites.tolist()), strict=True)
        samples, codes = np.concatenate(lists), np.concatenate(calls).view(np.uint8) & 3
        if samples.max(initial=0) >= len(self.samples):
            raise self._damaged()
        places = np.repeat(chosen * self._width, list(map(len, lists))) + (samples >> 2)
        np.add.at(rows.reshape(-1), places, codes << 2 * (samples & 3).astype(np.uint8))
