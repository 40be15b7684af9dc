"""Messages and progress, on standard error."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

log = logging.getLogger("gwas2stage")
log.setLevel(logging.INFO)
log.propagate = False

_BAR_WIDTH = 30
_SECONDS_BETWEEN_BARS = 0.2
_SECONDS_BETWEEN_LINES = 30.0


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno == logging.WARNING else "") + record.getMessage()


@contextmanager
def _logging_to(handler: logging.Handler) -> Iterator[None]:
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()


@contextmanager
def messages(quiet: bool) -> Iterator[None]:
    """Show the log on standard error: all of it, or only the warnings."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setLevel(logging.WARNING if quiet else logging.INFO)
    with _logging_to(handler):
        yield


@contextmanager
def transcript() -> Iterator[list[str]]:
    """Give a list that receives all that is logged."""
    lines: list[str] = []
    handler = logging.StreamHandler(SimpleNamespace(write=lines.append))
    handler.terminator = ""
    with _logging_to(handler):
        yield lines


class Progress:
    """This draws a bar on a terminal. Elsewhere it logs each tenth of the work, at most twice a minute."""

    def __init__(self, total: int, unit: str, quiet: bool) -> None:
        self._total, self._unit = max(total, 1), unit
        self._draws_bar = not quiet and sys.stderr.isatty()
        self._done = self._tenths_shown = 0
        self._start = self._shown_at = time.monotonic()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._draws_bar:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def advance(self, count: int) -> None:
        self._done += count
        now, share = time.monotonic(), self._done / self._total
        if not count or (share < 1 and now - self._shown_at < _SECONDS_BETWEEN_BARS):
            return
        left = (now - self._start) * (1 - share) / share
        text = f"{share:4.0%} of {self._total:,} {self._unit}, {left // 60:.0f}:{int(left % 60):02} left"
        if self._draws_bar:
            bar = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
            print(f"\r[{bar}] {text}\x1b[K", end="", file=sys.stderr, flush=True)
            self._shown_at = now
        elif int(share * 10) > self._tenths_shown and now - self._shown_at >= _SECONDS_BETWEEN_LINES:
            log.info(text)
            self._shown_at, self._tenths_shown = now, int(share * 10)
