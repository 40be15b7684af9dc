"""Random access to a plain or BGZF-compressed file, and landmarks from its TBI or CSI index.

cyvcf2's region queries end without an error at a corrupt member, so the index serves only to find where to
start reading.
"""

import gzip
import os
import shutil
import struct
import tempfile
import zlib
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import IO

import deflate
import numpy as np

from gwas2stage.arrays import Ints
from gwas2stage.errors import InputError
from gwas2stage.genotypes.sites import Contig, StaleIndexError
from gwas2stage.genotypes.vcf.line_breaks import unbroken_bytes

_MEMBER_BYTES = 2**16  # The most that a member holds, compressed or not.
_GREATEST_RATIO = 1032  # Of DEFLATE.
_HEADER = struct.Struct("<4s8x4sH")
_MARKS = b"\x1f\x8b\x08\x04", b"BC\x02\x00"
_END_MEMBER = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_READ_BYTES = 4 * _MEMBER_BYTES
_TABIX_FIELDS = 28  # Bytes before the names.


class BgzfFile:
    """A file of gzip members, or a plain one. An offset is a member's address times 2**16, plus a place."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.is_fifo():
            raise InputError(
                f"{path} is a pipe, and the genotypes are read more than once: save them to a file"
            )
        self._file: IO[bytes] = path.open("rb", buffering=0)
        try:
            start = self.read(0, _HEADER.size).ljust(_HEADER.size)
            self.is_bgzf = _HEADER.unpack(start)[:2] == _MARKS
            if start.startswith(b"\x1f\x8b") and not self.is_bgzf:
                self._expand()
            self.size = os.fstat(self._file.fileno()).st_size
            if (
                self.is_bgzf
                and self.read(max(self.size - len(_END_MEMBER), 0), len(_END_MEMBER)) != _END_MEMBER
            ):
                raise self.truncated()
        except BaseException:
            self.close()
            raise

    def _expand(self) -> None:
        """Plain gzip cannot be entered in the middle, so a temporary copy is read in its place."""
        with self._file as compressed:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            try:
                shutil.copyfileobj(gzip.GzipFile(fileobj=compressed), self._file)
                self._file.flush()
            except (EOFError, zlib.error, gzip.BadGzipFile):
                raise self.truncated() from None
            except OSError as error:
                where = f"{self.path}: cannot be expanded in {tempfile.gettempdir()}"
                raise InputError(f"{where}: {error.strerror}. Compress it with bgzip, not gzip") from None

    def read(self, address: int, count: int) -> bytes:
        return os.pread(self._file.fileno(), count, address)

    def truncated(self) -> InputError:
        return InputError(f"{self.path} is truncated or corrupt")

    def ranks(self, offsets: Ints) -> Ints:
        """Numbers that rise by at least one with each byte, in fewer bits than offsets take."""
        return (offsets >> 16) * (_GREATEST_RATIO if self.is_bgzf else 1) + (offsets & 0xFFFF)

    def member(self, raw: bytes, start: int) -> memoryview:
        """The stored member at this place in some of the file's bytes."""
        if not self.is_bgzf:
            return memoryview(raw)[start : start + _MEMBER_BYTES]
        *marks, size = _HEADER.unpack(raw[start : start + _HEADER.size].ljust(_HEADER.size))
        if tuple(marks) != _MARKS or start + size >= len(raw):
            raise self.truncated()
        return memoryview(raw)[start : start + size + 1]

    def contents(self, raw: memoryview) -> bytes | bytearray:
        try:
            return deflate.gzip_decompress(raw, _MEMBER_BYTES) if self.is_bgzf else bytes(raw)
        except (deflate.DeflateError, ValueError):
            raise self.truncated() from None

    def ends_at(self, offset: int) -> bool:
        cursor = Cursor(self, offset)
        return offset >> 16 <= self.size and cursor.is_within_member() and cursor.at_end()

    def close(self) -> None:
        self._file.close()


class Cursor:
    """One thread's place in a file."""

    def __init__(self, file: BgzfFile, offset: int) -> None:
        self._file, self._raw, self._raw_address = file, b"", 0
        self._address = self._next_address = self._place = -1
        self._contents: bytes | bytearray = b""
        self.seek(offset)

    def _raw_place(self, address: int) -> int:
        """Have the whole member at this address among the bytes that are held, and return its place there."""
        end = min(address + _MEMBER_BYTES, self._file.size)
        if address < self._raw_address or end > self._raw_address + len(self._raw):
            self._raw, self._raw_address = self._file.read(address, _READ_BYTES), address
            if address + len(self._raw) < end:  # It has shrunk since it was opened.
                raise self._file.truncated()
        return address - self._raw_address

    def seek(self, offset: int) -> None:
        address, self._place = divmod(offset, _MEMBER_BYTES)
        if address != self._address:
            self._address, self._next_address, self._contents = address, address, b""
            if address < self._file.size:
                start = self._raw_place(address)
                member = self._file.member(self._raw, start)
                self._next_address, self._contents = address + len(member), self._file.contents(member)

    def is_within_member(self) -> bool:
        return self._place <= len(self._contents)

    def at_end(self) -> bool:
        while self._place >= len(self._contents):
            if self._next_address >= self._file.size:
                return True
            self.seek(self._next_address * _MEMBER_BYTES)
        return False

    def tell(self) -> int:
        return (
            self._file.size * _MEMBER_BYTES if self.at_end() else self._address * _MEMBER_BYTES + self._place
        )

    def skip(self, these: bytes) -> None:
        while not self.at_end() and self._contents[self._place] in these:
            self._place += 1

    def _piece(self, stop: int) -> memoryview:
        piece = memoryview(self._contents)[self._place : stop]
        self._place += len(piece)
        return piece

    def read(self, count: int) -> bytes:
        pieces = []
        while count:
            if self.at_end():
                raise self._file.truncated()
            pieces.append(self._piece(self._place + count))
            count -= len(pieces[-1])
        return b"".join(pieces)

    def line(self, most: int) -> bytes:
        """Through the next line break, or to the end of the file, or some way past `most` bytes."""
        pieces, stop = [], 0
        while not stop and most > 0 and not self.at_end():
            stop = self._contents.find(b"\n", self._place) + 1
            pieces.append(self._piece(stop or _MEMBER_BYTES))
            most -= len(pieces[-1])
        return b"".join(pieces)

    def skip_line(self) -> bool:
        """Go past the next line break, and say whether there was one."""
        while not (stop := self._contents.find(b"\n", self._place) + 1):
            if (address := self._next_address) >= self._file.size:
                return False
            while self._file.is_bgzf:
                start = self._raw_place(address)
                if not (skipped := unbroken_bytes(self._raw, start)):
                    break
                address += skipped
            self.seek(address * _MEMBER_BYTES)
        self._place = stop
        return True


def _numbers(stream: BytesIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))


def _chunks(stream: BytesIO, is_tbi: bool, shift: int, depth: int) -> list[tuple[int, ...]]:
    """One chromosome's runs of records, as their two offsets and the two ends of their bin."""
    found: list[tuple[int, ...]] = []
    for _ in range(*_numbers(stream, "<I")):
        number, count = _numbers(stream, "<II" if is_tbi else "<I8xI")
        runs = struct.iter_unpack("<qq", stream.read(16 * count))
        level = ((7 * number + 1).bit_length() - 1) // 3
        if level <= depth:  # A bin past the last level holds statistics.
            width = 1 << shift + 3 * (depth - level)
            least = (number - (8**level - 1) // 7) * width
            found += [(start, end, least, least + width) for start, end in runs]
    if is_tbi:
        stream.read(8 * _numbers(stream, "<I")[0])
    return sorted(found)


def _parse_index(stream: BytesIO, names: Mapping[int, str]) -> tuple[list[Contig], int]:
    magic = stream.read(4)
    if is_tbi := magic == b"TBI\x01":
        shift, depth, (count, length) = 14, 5, _numbers(stream, "<I24xI")
        listed = stream.read(length)
    elif magic == b"CSI\x01":
        shift, depth, length = _numbers(stream, "<BxxxBxxxI")
        listed, (count,) = stream.read(length)[_TABIX_FIELDS:], _numbers(stream, "<I")
    else:
        raise StaleIndexError
    names = dict(enumerate(listed.decode().split("\0"))) if listed else names
    contigs, runs = [], []
    for number in range(count):
        if chunks := _chunks(stream, is_tbi, shift, depth):
            starts, _, least, bounds = np.array(chunks, np.int64).T
            # The records are sorted, so a later bound holds for an earlier record too.
            bounds = np.minimum.accumulate(bounds[::-1])[::-1]
            contigs.append(Contig(names[number], names[number], starts, least, bounds))
            runs += chunks
    starts, ends, *_ = np.array(sorted(runs), np.int64).T
    if (starts[1:] > np.maximum.accumulate(ends)[:-1]).any():  # Some records are in no bin.
        raise StaleIndexError
    return sorted(contigs, key=lambda contig: contig.offsets[0]), int(ends.max())


def read_index(path: Path, names: Mapping[int, str]) -> tuple[list[Contig], int]:
    """The contigs and the offset past the last record. A BCF's index takes its `names` from the header."""
    try:
        with gzip.open(path) as file:
            return _parse_index(BytesIO(file.read()), names)
    except (OSError, EOFError, zlib.error, struct.error, ValueError, KeyError, OverflowError):
        raise StaleIndexError from None
