"""The header and the records of a BGEN file, and the dosages of its simple records.

A simple record is compressed, biallelic, diploid, unphased, and of 8 or 16 bits. These are decoded without
the GIL, and sooner than the `bgen` library does. Any other record, or a damaged one, is left to that library.
"""

import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Floats
from gwas2stage.errors import InputError

_HEADER = struct.Struct("<IIII4s")  # The first record's offset, its own length, variants, samples and magic.
_START = struct.Struct("<IHBB")  # Of the probabilities: samples, alleles, and least and greatest ploidy.
_DIPLOID, _MISSING = 2, 0x80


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
        import deflate  # Part of an extra.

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


def fill_simple(file: BgenFile, offsets: list[int], reference_first: bool, out: Floats) -> bool:
    """Write the effect allele's dosages, if all the records are simple."""
    samples, records = out.shape[1], list[memoryview]()
    for offset in offsets:
        record = file.simple_contents(offset)
        if record is None or (records and len(record) != len(records[0])):
            return False
        records.append(record)
    bits = records[0][samples + 1]
    whole = 2**bits - 1
    pairs = np.frombuffer(bytearray().join(record[samples + 2 :] for record in records), f"<u{bits // 4}")
    homozygous = pairs & whole  # For the first allele. The heterozygote's probability follows it.
    pairs >>= bits
    pairs += homozygous
    if pairs.max() > whole:
        return False
    pairs += homozygous
    if reference_first:
        np.subtract(2 * whole, pairs, out=pairs)
    np.divide(pairs.reshape(out.shape), whole, out=out)
    ploidies = np.frombuffer(b"".join(record[:samples] for record in records), np.uint8)
    if ploidies.max() >= _MISSING:
        out[ploidies.reshape(out.shape) >= _MISSING] = np.nan
    return True
