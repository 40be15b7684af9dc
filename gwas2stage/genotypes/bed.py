"""PLINK 1 filesets."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap
from pathlib import Path

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Ints
from gwas2stage.errors import InputError
from gwas2stage.genotypes.records import RecordFile, read_variants
from gwas2stage.genotypes.sample_files import read_fam
from gwas2stage.genotypes.source import DOSAGE_OF_CODE, PackedBlock, Source, variant_table
from gwas2stage.options.genotypes import Region
from gwas2stage.progress import log

_MAGIC, _VARIANT_MAJOR = b"\x6c\x1b", b"\x01"
_HEADER_BYTES, _PAGE_BYTES = 3, 4096
_ROWS_CHECKED = 256
_MOST_MISSING_SHARE = 0.1  # Of a person's calls. Stray bits read as missing a quarter of the time.
_MOST_CHANCE = 1e-8
_ENDINGS = (".bed", ".bim", ".fam")


class BedSource(Source):
    """A BED file has a row of two-bit calls for each line of its BIM file. That number is the locator."""

    has_dosages = False
    has_packed = True

    def __init__(self, prefix: Path) -> None:
        stem = str(prefix)
        if prefix.suffix in _ENDINGS and not Path(f"{stem}.bed").exists():
            stem = stem.removesuffix(prefix.suffix)
        self.files = self._bed, self._bim, self._fam = [Path(stem + ending) for ending in _ENDINGS]
        with self._bed.open("rb") as bed:
            header = bed.read(_HEADER_BYTES)
        if header == _MAGIC + b"\x00":
            raise InputError(f"{self._bed}: in the old sample-major mode: rewrite it with plink --make-bed")
        if header != _MAGIC + _VARIANT_MAJOR:
            raise InputError(f"{self._bed}: not a PLINK 1 BED file: its first three (magic) bytes are wrong")
        self.samples = read_fam(self._fam)
        self._width = -(-len(self.samples) // 4)
        self._size = self._bed.stat().st_size
        self._count, rest = divmod(self._size - _HEADER_BYTES, self._width)
        if rest or not self._count:
            raise self._miscounted(sum(RecordFile(self._bim, 6).read(len)))
        self.record_count = self._count
        self._check_padding()
        self._check_last_sample()

    def _check_last_sample(self) -> None:
        """A FAM file can also gain lines and fit. Its last sample then reads the padding: all zeros."""
        earlier, shift = self._width - 1, 2 * ((len(self.samples) - 1) % 4)
        if not (earlier and shift):
            return
        for count in (_ROWS_CHECKED // 32, _ROWS_CHECKED):  # A few rows clear nearly every file.
            rows = self.read(np.arange(0, self._count, -(-self._count // count))).rows
            if (rows[:, -1] >> shift).any():
                return
        # Real samples have only zeros too, where the first allele is the common one or the region is short.
        zeros = (rows[:, : min(earlier, 1000), None] >> np.arange(0, 8, 2, dtype=np.uint8) & 3) == 0
        shares = (zeros.sum((1, 2)) + 1) / (zeros[0].size + 1)
        if shares.prod() < _MOST_CHANCE and not zeros.all(0).any():
            raise InputError(
                f"{self._fam} has a line too many: {self._bed.name} has only padding for its last sample, "
                "who would be homozygous throughout: remove the line that was added"
            )

    def _check_padding(self) -> None:
        """A FAM file can lose up to three lines and still fit the size, but their calls stay behind."""
        if used := len(self.samples) % 4:
            spare = self.read(np.arange(min(self._count, _ROWS_CHECKED))).rows[:, -1] >> 2 * used
            if (spare == spare[0]).all():
                return
            fault = (
                f"{self._bed} has calls past the last sample of {self._fam.name}, where there should be zeros"
            )
            if np.isnan(DOSAGE_OF_CODE[spare & 3]).mean() < _MOST_MISSING_SHARE:
                raise InputError(f"{fault}: restore the line that the FAM file has lost")
            log.warning(f"{fault}: has that file lost a line?")

    def _miscounted(self, variants: int) -> InputError:
        expected = _HEADER_BYTES + variants * self._width
        if self._size == expected:
            return InputError(f"{self._bim}: no variants")
        return InputError(
            f"{self._bed}: its size is {self._size:,} bytes, but the {variants:,} variants of"
            f" {self._bim.name} and {len(self.samples):,} samples of {self._fam.name} need {expected:,}"
        )

    def variants(self, regions: Sequence[Region] | None = None) -> Iterator[pa.Table]:
        return self.numbered(None)

    def numbered(self, numbers: Ints | None) -> Iterator[pa.Table]:
        return starmap(variant_table, read_variants(self._bim, self._count, self._miscounted, numbers))

    def read(self, locators: Ints) -> PackedBlock:
        offsets = _HEADER_BYTES + locators * self._width
        size = len(locators) * self._width
        # Arrow's pool reuses a block's pages, where malloc may hand them back to the system each time.
        memory = np.frombuffer(pa.allocate_buffer(size + _PAGE_BYTES), np.uint8)
        # AMD Zen 3 copies six times slower when the target is just past the source, modulo a page.
        start = (int(offsets[0]) + _PAGE_BYTES // 2 - memory.ctypes.data) % _PAGE_BYTES if size else 0
        rows = memory[start : start + size].reshape(len(locators), self._width)
        runs = [*np.flatnonzero(np.diff(locators, prepend=-2) != 1).tolist(), len(locators)]
        with self._bed.open("rb") as bed:
            for first, end in pairwise(runs):
                bed.seek(offsets[first])
                if bed.readinto(rows[first:end].data) != (end - first) * self._width:
                    raise InputError(f"{self._bed}: the file shrank or changed while it was being read")
        return PackedBlock(rows, len(self.samples))
