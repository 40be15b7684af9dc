"""The header and the records of a BGEN file, and the dosages of its simple records.

A simple record is compressed, biallelic, diploid, unphased, and of 8 or 16 bits. These are decoded without
the GIL, and sooner than the `bgen` library does. Any other record, or a damaged one, is left to that library.
"""

import os
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

import deflate
import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bytes, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.errors import InputError
from gwas2stage.genotypes.bgen.decoding import STEPS
from gwas2stage.genotypes.coding import Singles
from gwas2stage.genotypes.sparse import Lister, list_differing

_HEADER = struct.Struct("<IIII4s")  # The first record's offset, its own length, variants, samples and magic.
_START = struct.Struct("<IHBB")  # Of the probabilities: samples, alleles, and least and greatest ploidy.
_SHORT, _LONG, _PLACE = map(struct.Struct, ("<H", "<I", "<IH"))  # The last is a position, and alleles.
_USUAL_HEAD_BYTES, _MOST_HEAD_BYTES = 256, 2**26  # Of a record, before its probabilities.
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
        self.first, flags = offset + 4, int.from_bytes(stream.read(4), "little")
        self._compression, self._layout = (None, "zlib", "zstd", None)[flags & 3], flags >> 2 & 15
        if self._layout not in (1, 2) or flags & 3 == 3 or not self.samples:
            raise self.damaged()
        self._sample_ids_at = length + 12 if flags >> 31 else None
        self._bits_by_size = {_START.size + 2 + self.samples * (1 + bits // 4): bits for bits in (8, 16)}

    def damaged(self) -> InputError:
        return InputError(f"{self._path} is truncated or corrupt")

    def sample_ids(self) -> list[str] | None:
        if self._sample_ids_at is None:
            return None
        self._stream.seek(self._sample_ids_at)
        stored = self._stream.read(max(min(self.first, self.size) - self._sample_ids_at, 0))
        try:
            return _texts(stored, 0, _SHORT, self.samples)[0]
        except (struct.error, UnicodeDecodeError):
            raise self.damaged() from None

    def record(self, offset: int) -> Record:
        if not self.first <= offset < self.size:
            raise self.damaged()
        wanted = _USUAL_HEAD_BYTES
        while True:
            head = os.pread(self._stream.fileno(), wanted, offset)
            try:
                return self._parsed(head, offset)
            except (struct.error, UnicodeDecodeError):  # It may only be longer than what was read.
                if len(head) < wanted or wanted > _MOST_HEAD_BYTES:
                    raise self.damaged() from None
                wanted *= 16

    def _parsed(self, head: bytes, offset: int) -> Record:
        old = self._layout == 1
        (name, rsid, chromosome), place = _texts(head, 4 * old, _SHORT, 3)
        position, count = (*_LONG.unpack_from(head, place), 2) if old else _PLACE.unpack_from(head, place)
        alleles, place = _texts(head, place + (4 if old else 6), _LONG, count)
        if old and not self._compression:
            start, stored = offset + place, 6 * self.samples
        else:
            start, (stored,) = offset + place + 4, _LONG.unpack_from(head, place)
        if start + stored > self.size:
            raise self.damaged()
        name = rsid if rsid not in ("", ".") else name or "."
        return Record(chromosome, position, name, alleles, start, start + stored)

    def simple_contents(self, start: int, end: int) -> tuple[Bytes, Ints] | None:
        """The ploidies and the pairs of probabilities that are stored between these bytes, if simple."""
        if self._layout == 1 or not self._compression:
            return None
        stored, samples = memoryview(os.pread(self._stream.fileno(), end - start, start)), self.samples
        if not (bits := self._bits_by_size.get(size := int.from_bytes(stored[:4], "little"))):
            return None
        try:
            if self._compression == "zlib":
                contents = deflate.zlib_decompress(stored[4:], size)
            else:
                contents = pa.decompress(stored[4:], size, "zstd")
        except (deflate.DeflateError, ValueError, OSError):
            return None
        if len(contents) != size or _START.unpack_from(contents) != (samples, 2, _DIPLOID, _DIPLOID):
            return None
        if _SHORT.unpack_from(contents, _START.size + samples) != (bits << 8,):  # After a flag for phased.
            return None
        return (
            np.frombuffer(contents, np.uint8, samples, _START.size),
            np.frombuffer(contents, _GENOTYPES[bits, True].dtype, samples, _START.size + samples + 2),
        )


def _texts(head: bytes, place: int, length: struct.Struct, count: int) -> tuple[list[str], int]:
    """Some texts that each follow their length, and the place after them."""
    found = []
    for _ in range(count):
        start = place + length.size
        place = start + length.unpack_from(head, place)[0]
        found.append(head[start:place].decode())
    if place > len(head):
        raise struct.error
    return found, place


@kernel()
def _list_pairs(
    ploidies: Bytes, pairs: Ints, genotypes: Ints, samples: Ints, steps: Singles, result: Ints
) -> None:
    """`result` gets the common genotype, the carriers' count, and that of pairs that sum to more than 1."""
    bits, flags, missing = np.uint32(4 * pairs.itemsize), np.uint8(0), 0
    whole = np.int32((1 << bits) - 1)
    for sample in range(len(ploidies)):
        flags = np.uint8(flags | ploidies[sample])
    for sample in range(len(ploidies) if flags & _MISSING else 0):
        if ploidies[sample] & _MISSING:
            pairs[sample], missing = whole << bits | whole, missing + 1
    result[0], result[1] = _, count = list_differing(pairs, genotypes, samples)
    found, scale, impossible = steps.view(np.int32), np.int32(STEPS // whole), np.int32(0)
    for entry in range(count):
        found[entry] = pairs[np.uint32(samples[entry])]
    reference_first = genotypes[0] != 0
    for entry in range(count):  # In a loop of its own, this is done by vectors.
        homozygous, heterozygous = np.int32(found[entry] & whole), np.int32(found[entry] >> bits & whole)
        first, absent = np.int32((2 * homozygous + heterozygous) * scale), homozygous + heterozygous > whole
        effect = np.float32(np.int32(2 * STEPS - first) if reference_first else first)
        found[entry] = np.float32(np.nan if absent else effect).view(np.int32)
        impossible = np.int32(impossible + absent)
    result[2] = impossible - missing


def list_simple(contents: tuple[Bytes, Ints], reference_first: bool, lister: Lister, variant: int) -> bool:
    """List the carriers of the effect allele in `simple_contents`, unless a probability is impossible."""
    result = np.empty(3, np.int64)
    _list_pairs(*contents, _GENOTYPES[4 * contents[1].itemsize, reference_first], *lister.room(), result)
    common, carriers, impossible = result.tolist()
    if not impossible:
        lister.keep(variant, common, carriers)
    return not impossible
