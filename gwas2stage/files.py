"""Files: writing them so that nobody reads half of one, checksums, and pipes that can be read again."""

import errno
import io
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PosixPath
from typing import Any, NamedTuple

import deflate

from gwas2stage.errors import InputError
from gwas2stage.threads import lazy

_READ_BYTES = 2**20  # They stay in the cache for their checksum.


class Pipe(PosixPath):
    """The path of a pipe, such as `<(...)`. It is read once, and `open` and `read_bytes` give those bytes."""

    @lazy
    def _content(self) -> bytes:
        return Path(self).read_bytes()

    def open(self, mode: str = "r", *args: Any, **settings: Any) -> Any:
        return io.BytesIO(self._content) if mode == "rb" else super().open(mode, *args, **settings)


def keeping_pipes(path: Path) -> Path:
    with suppress(OSError):  # Whoever opens the file says what is wrong with it.
        if path.is_fifo():
            return Pipe(path)
    return path


class Checksum(NamedTuple):
    """The length and the CRC-32 of a file."""

    size: int = 0
    crc32: int = 0


def checksum(path: Path, start: Checksum = Checksum()) -> Checksum:  # noqa: B008
    """Read a file for its checksum. If `start` is that of its beginning, only the rest is read."""
    size, crc32 = start
    with path.open("rb", buffering=0) as stream:
        stream.seek(size)
        while piece := stream.read(_READ_BYTES):
            size, crc32 = size + len(piece), deflate.crc32(piece, crc32)
    return Checksum(size, crc32)


def sync(path: Path) -> None:
    """Wait until a file's bytes, or a folder's names, would survive a power cut."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Some file systems cannot sync a folder, and a folder may be writable without being readable.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise OSError(error.errno, error.strerror, str(path)) from None


def start_writing_out(path: Path, size: int) -> None:
    """Send a file's first bytes on their way to the disk, so that `sync` will have little to wait for.

    What has arrived there leaves the page cache, where it would only push out the genotypes.
    """
    if sys.platform == "linux":
        with path.open("rb", buffering=0) as stream:
            os.posix_fadvise(stream.fileno(), 0, size, os.POSIX_FADV_DONTNEED)


@contextmanager
def replacing(path: Path, *, synced: bool = True) -> Iterator[Path]:
    """A temporary name beside `path`, which becomes `path` only if the `with` body succeeds."""
    temporary = path.with_name(f".{path.name[:100]}.{secrets.token_hex(6)}.tmp")
    try:
        yield temporary
        if synced:
            sync(temporary)
        os.replace(temporary, path)
        if synced:
            sync(path.parent)
    except OSError as error:
        if error.filename is not None and Path(error.filename) != temporary:
            raise
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(f"{path}: cannot be written: {reason}") from None
    finally:
        temporary.unlink(missing_ok=True)


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists: choose another --out, or replace it with --overwrite")


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ignore Ctrl-C and SIGTERM during the few renames that finish a run."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = [signal.signal(number, signal.SIG_IGN) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
