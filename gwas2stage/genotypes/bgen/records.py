"""The header and the records of a BGEN file, and the dosages of its simple records.

A simple record is compressed, biallelic, diploid, unphased, and of 8 or 16 bits. These are decoded without
the GIL, and sooner than the `bgen` library does. Any other record, or a damaged one, is left to that library.
"""

import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

import deflate
import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.errors import InputError
from gwas2stage.genotypes.bgen.decoding import STEPS
from gwas2stage.genotypes.coding import Singles
from gwas2stage.genotypes.sparse import Lister

_HEADER = struct.Struct("<IIII4s")  # The first record's offset, its own length, variants, samples and magic.
_START = struct.Struct("<IHBB")  # Of the probabilities: samples, alleles, and least and greatest ploidy.
_DIPLOID, _MISSING = 2, 0x80
# By bit depth and whether the reference is first: the pairs of probabilities of 0, 1 and 2 effect alleles.
_GENOTYPES = {
    (bits, first): np.array([whole * first, whole << bits, whole * (not first)], f"<u{bits // 4}")
    for bits, whole in ((8, 255), (16, 65535))
    for first in (True, False)
}


class Record(NamedTuple):
    """A record says what its variant is, and then has the stored probabilities from `start` to `end`."""

    chromosome: str
    position: int
    id: str
    alleles: list[str]
    start: int
    end: int


class BgenFile:
    """An open BGEN file, for one thread."""

    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self._path, self._stream, self.size = path, stream, path.stat().st_size
        offset, length, self.variants, self.samples, magic = _HEADER.unpack(stream.read(20).ljust(20))
        if magic not in (b"bgen", bytes(4)):
            raise InputError(f"{path} is not a BGEN file")
        stream.seek(length)
        self.first, flags = offset + 4, self._number(4)
        self._compression, self._layout = (None, "zlib", "zstd", None)[flags & 3], flags >> 2 & 15
        if self._layout not in (1, 2) or flags & 3 == 3 or not self.samples:
            raise self.damaged()
        self._sample_ids_at = length + 12 if flags >> 31 else None

    def damaged(self) -> InputError:
        return InputError(f"{self._path} is truncated or corrupt")

    def _bytes(self, count: int) -> bytes:
        if count > self.size or len(found := self._stream.read(count)) < count:
            raise self.damaged()
        return found

    def _number(self, width: int) -> int:
        return int.from_bytes(self._bytes(width), "little")

    def _text(self, width: int) -> str:
        try:
            return self._bytes(self._number(width)).decode()
        except UnicodeDecodeError:
            raise self.damaged() from None

    def sample_ids(self) -> list[str] | None:
        if self._sample_ids_at is None:
            return None
        self._stream.seek(self._sample_ids_at)
        return [self._text(2) for _ in range(self.samples)]

    def record(self, offset: int) -> Record:
        old = self._layout == 1
        if not self.first <= offset < self.size:
            raise self.damaged()
        self._stream.seek(offset + 4 * old)
        name, rsid, chromosome, position = self._text(2), self._text(2), self._text(2), self._number(4)
        alleles = [self._text(4) for _ in range(2 if old else self._number(2))]
        stored = 6 * self.samples if old and not self._compression else self._number(4)
        if (start := self._stream.tell()) + stored > self.size:
            raise self.damaged()
        name = rsid if rsid not in ("", ".") else name or "."
        return Record(chromosome, position, name, alleles, start, start + stored)

    def simple_contents(self, offset: int) -> memoryview | None:
        """A simple record's ploidies, phase flag, bit depth and probabilities."""
        record, samples = self.record(offset), self.samples
        if len(record.alleles) != 2 or self._layout == 1 or not self._compression:
            return None
        size = self._number(4)
        bits = {_START.size + samples + 2 + samples * bits // 4: bits for bits in (8, 16)}.get(size)
        if not bits or not 4 < record.end - record.start < 2 * size + 1000:
            return None
        data = self._bytes(record.end - record.start - 4)
        try:
            if self._compression == "zlib":
                contents = memoryview(deflate.zlib_decompress(data, size))
            else:
                contents = memoryview(pa.decompress(data, size, "zstd")).cast("B")
        except (deflate.DeflateError, ValueError, OSError):
            return None
        if len(contents) != size or _START.unpack_from(contents) != (samples, 2, _DIPLOID, _DIPLOID):
            return None
        contents = contents[_START.size :]
        return contents if tuple(contents[samples : samples + 2]) == (0, bits) else None


@kernel()
def _decode_pairs(pairs: Ints, steps: Singles, bits: int, reference_first: bool, count: Ints) -> None:
    """Turn the probabilities of two genotypes into `STEPS`, in the same memory.

    A pair that sums to more than 1 becomes NaN, and is counted.
    """
    whole, faults = np.int32((1 << bits) - 1), np.int32(0)
    scale = np.int32(STEPS // whole)
    for entry in range(len(pairs)):
        pair = pairs[entry]
        homozygous, heterozygous = np.int32(pair & whole), np.int32(pair >> bits)  # For the first allele.
        first, absent = (2 * homozygous + heterozygous) * scale, homozygous + heterozygous > whole
        steps[entry] = (
            np.float32(np.nan) if absent else np.float32(2 * STEPS - first if reference_first else first)
        )
        faults += absent
    count[0] = faults


def list_simple(file: BgenFile, offset: int, reference_first: bool, lister: Lister, variant: int) -> bool:
    """List the carriers of the effect allele, if the record is simple."""
    if (contents := file.simple_contents(offset)) is None:
        return False
    samples = file.samples
    bits, ploidies = contents[samples + 1], np.frombuffer(contents, np.uint8, samples)
    pairs, missing = np.frombuffer(contents, f"<u{bits // 4}", offset=samples + 2), 0
    if ploidies.max() >= _MISSING:
        flags = ploidies >= _MISSING
        pairs, missing = np.where(flags, ~pairs.dtype.type(0), pairs), int(flags.sum())
    steps = lister.add_words(variant, pairs, _GENOTYPES[bits, reference_first])
    impossible = np.empty(1, np.int64)
    _decode_pairs(steps.view(np.uint32), steps, bits, reference_first, impossible)
    if impossible[0] != missing:
        lister.withdraw(variant)
    return bool(impossible[0] == missing)
