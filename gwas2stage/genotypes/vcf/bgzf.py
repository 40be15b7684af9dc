"""Random access to the bytes of a plain or BGZF-compressed file."""

import gzip
import os
import shutil
import struct
import tempfile
import zlib
from concurrent.futures import Executor
from pathlib import Path
from typing import IO

from gwas2stage.arrays import Ints
from gwas2stage.errors import InputError

_BLOCK_BYTES = 2**16  # The most that a block holds, compressed or not.
_GREATEST_RATIO = 1032  # Of DEFLATE.
_HEADER = struct.Struct("<4s8x4sH")
_MARKS = b"\x1f\x8b\x08\x04", b"BC\x02\x00"
_END_BLOCK = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_BLOCKS_IN_TASK = 16


class BlockFile:
    """An offset is BGZF's: a block's address times 2**16, plus a place in its contents."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.is_fifo():
            raise InputError(
                f"{path} is a pipe, and the genotypes are read more than once: save them to a file"
            )
        self._file: IO[bytes] = path.open("rb", buffering=0)
        try:
            start = self._bytes(0, _HEADER.size).ljust(_HEADER.size)
            self.is_bgzf = _HEADER.unpack(start)[:2] == _MARKS
            if start.startswith(b"\x1f\x8b") and not self.is_bgzf:
                self._expand()
            self.size = os.fstat(self._file.fileno()).st_size
            if (
                self.is_bgzf
                and self._bytes(max(self.size - len(_END_BLOCK), 0), len(_END_BLOCK)) != _END_BLOCK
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

    def _bytes(self, address: int, count: int) -> bytes:
        return os.pread(self._file.fileno(), count, address)

    def truncated(self) -> InputError:
        return InputError(f"{self.path} is truncated or corrupt")

    def ranks(self, offsets: Ints) -> Ints:
        """Numbers that rise by at least one with each byte, in fewer bits than offsets take."""
        return (offsets >> 16) * (_GREATEST_RATIO if self.is_bgzf else 1) + (offsets & 0xFFFF)

    def raw_block(self, address: int) -> bytes:
        size = min(_BLOCK_BYTES, self.size - address)
        if self.is_bgzf:
            *marks, size = _HEADER.unpack(self._bytes(address, _HEADER.size).ljust(_HEADER.size))
            if tuple(marks) != _MARKS:
                raise self.truncated()
            size += 1
        raw = self._bytes(address, size)
        if len(raw) < size:
            raise self.truncated()
        return raw

    def contents(self, raw: bytes) -> bytes | bytearray:
        import deflate  # Part of an extra.

        try:
            return deflate.gzip_decompress(raw, _BLOCK_BYTES) if self.is_bgzf else raw
        except (deflate.DeflateError, ValueError):
            raise self.truncated() from None

    def ends_at(self, offset: int) -> bool:
        address, place = divmod(offset, _BLOCK_BYTES)
        if address >= self.size:
            return (address, place) == (self.size, 0)
        return place == len(self.contents(self.raw_block(address))) and Cursor(self, offset).at_end()

    def close(self) -> None:
        self._file.close()


class Cursor:
    """One thread's place in a file. With a pool, it decompresses that many tasks ahead."""

    def __init__(self, file: BlockFile, offset: int, pool: Executor | None = None, tasks: int = 1) -> None:
        self._file, self._pool, self._tasks = file, pool, tasks
        self._ahead: dict[int, tuple[int, bytes | bytearray]] = {}
        self._address = self._next_address = self._place = -1
        self._contents: bytes | bytearray = b""
        self.seek(offset)

    def _fetch(self, address: int) -> None:
        raws: dict[int, bytes] = {}
        while address < self._file.size and len(raws) < (self._tasks * _BLOCKS_IN_TASK if self._pool else 1):
            raws[address] = raw = self._file.raw_block(address)
            address += len(raw)

        def expand(addresses: list[int]) -> None:
            self._ahead.update({at: (len(raws[at]), self._file.contents(raws[at])) for at in addresses})

        shares = [list(raws)[first :: self._tasks] for first in range(self._tasks)]
        list((self._pool.map if self._pool else map)(expand, shares))

    def seek(self, offset: int) -> None:
        address, self._place = divmod(offset, _BLOCK_BYTES)
        if address != self._address:
            if address not in self._ahead:
                self._fetch(address)
            size, self._contents = self._ahead.pop(address, (0, b""))
            self._address, self._next_address = address, address + size

    def at_end(self) -> bool:
        while self._place >= len(self._contents):
            if self._next_address >= self._file.size:
                return True
            self.seek(self._next_address * _BLOCK_BYTES)
        return False

    def tell(self) -> int:
        self.at_end()
        return self._address * _BLOCK_BYTES + self._place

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
            pieces.append(self._piece(stop or _BLOCK_BYTES))
            most -= len(pieces[-1])
        return b"".join(pieces)
