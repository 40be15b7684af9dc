"""Work in progress, and how it becomes a result.

    DIR/gwas2stage-unfinished/
        null.zip               the null models of a submitted run
        shards/I-of-N.json     what a shard has finished. An unsharded run is shard 1 of 1
        FINGERPRINT-N/         the parts of all N shards with those inputs and options
        staged/OWNER/          a finished run on its way into DIR, and the old result on its way out

Nothing is locked. Every file appears by a rename, and a run removes none of its own before it finishes, so
even two processes on one shard each leave a state whose parts all exist.

Only one process can rename a folder to `staged`. Each later step is a rename into or out of `staged/OWNER`,
and can be repeated. The next command takes over from a killed one by renaming that folder, after which
an owner that was only slow can change nothing.
"""

import errno
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gwas2stage.errors import InputError
from gwas2stage.files import replacing, uninterrupted
from gwas2stage.options.study import Shard
from gwas2stage.results.finished import read_record
from gwas2stage.results.parts import PART_NAME
from gwas2stage.results.report_files import remove_report
from gwas2stage.results.schema import HITS, LOG, RECORD, SETS, SUMMARY, VARIANTS

UNFINISHED = "gwas2stage-unfinished"
_STATE_NAME = re.compile(r"(\d+)-of-(\d+)\.json")
_NEW, _OLD, _SPENT = "new", "old", "spent"


@dataclass
class ShardState:
    shard: Shard
    record: dict[str, Any]  # What run.json will say of the run.
    overwrite: bool
    done: int = 0  # Variants or sets.
    finished: bool = False
    parts: dict[str, int] = field(default_factory=dict)  # Names and sizes.
    counts: dict[str, int] = field(default_factory=dict)
    resources: dict[str, Any] = field(default_factory=dict)
    log: list[str] = field(default_factory=list)

    @property
    def fingerprint(self) -> str:
        return self.record["fingerprint"]


@dataclass(frozen=True)
class Workspace:
    directory: Path

    @property
    def root(self) -> Path:
        return self.directory / UNFINISHED

    @property
    def null_path(self) -> Path:
        return self.root / "null.zip"

    @property
    def _states(self) -> Path:
        return self.root / "shards"

    @property
    def _staged(self) -> Path:
        return self.root / "staged"

    def _parts_folder(self, fingerprint: str, shards: int) -> Path:
        # A part's name counts variants from the start of its shard, so it means others for another N.
        return self.root / f"{fingerprint}-{shards}"

    def parts_folder(self, state: ShardState) -> Path:
        return self._parts_folder(state.fingerprint, state.shard.total)

    def _state_path(self, shard: Shard) -> Path:
        return self._states / f"{shard.number}-of-{shard.total}.json"

    def check_replaceable(self, table: str, overwrite: bool) -> None:
        self.complete_publishing()
        record = read_record(self.directory)
        ours = [] if record is None else [SUMMARY, HITS, LOG, RECORD, record["table"]]
        for name in (SUMMARY, table, HITS, LOG, RECORD):
            if name not in ours and os.path.lexists(self.directory / name):
                raise InputError(f"{self.directory / name} is not from gwas2stage: choose another --out")
        if ours and not overwrite:
            raise InputError(f"{self.directory} holds a result: choose another --out, or add --overwrite")

    def prepare(self, state: ShardState) -> None:
        earlier = self.load(state.shard)
        if earlier and earlier.fingerprint != state.fingerprint:  # Its parts may be what filled the disk.
            for name in earlier.parts:
                remove(self.parts_folder(earlier) / name)
        for folder in (self._states, self.parts_folder(state)):
            folder.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def in_use(self, state: ShardState) -> Iterator[None]:
        """Say why, if the block fails because the work area has gone."""
        try:
            yield
        except (InputError, OSError):
            if self.parts_folder(state).exists():
                raise
            raise self._overtaken() from None

    def _overtaken(self) -> InputError:
        return InputError(
            f"{self.directory}: another process finished a run here, or removed this one's work"
        )

    def save(self, state: ShardState) -> None:
        with replacing(self._state_path(state.shard)) as temporary:
            temporary.write_text(json.dumps(vars(state)))

    def load(self, shard: Shard) -> ShardState | None:
        try:
            saved = json.loads(self._state_path(shard).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return ShardState(**saved | {"shard": shard})

    def forget(self, shard: Shard) -> None:
        self._state_path(shard).unlink(missing_ok=True)

    def shards(self) -> list[Shard]:
        """Those that have started, the most recently active last."""
        paths = sorted(self._states.glob("*.json"), key=lambda path: path.stat().st_mtime_ns)
        names = filter(None, (_STATE_NAME.fullmatch(path.name) for path in paths))
        return [Shard(int(name[1]), int(name[2])) for name in names]

    def is_intact(self, state: ShardState) -> bool:
        """A node that lost power can leave a renamed file short."""
        folder = self.parts_folder(state)
        try:
            return all((folder / name).stat().st_size == size for name, size in state.parts.items())
        except FileNotFoundError:
            return False

    def paths_of(self, state: ShardState) -> list[Path]:
        """A shard's state, and the parts of its whole run."""
        return [self._state_path(state.shard), self.parts_folder(state)]

    @contextmanager
    def publishing(self, record: dict[str, Any]) -> Iterator[Path]:
        """A folder for the small files. When the block ends, they and the parts replace DIR's result."""
        owner = secrets.token_hex(6)
        staging = self.root / f"staging-{owner}"
        try:
            staging.mkdir()
            for name in ("", _NEW, _OLD, _SPENT):
                (staging / owner / name).mkdir()
            yield staging / owner / _NEW
            (staging / owner / _NEW / RECORD).write_text(json.dumps(record, indent=1) + "\n")
            with uninterrupted():
                staging.rename(self._staged)
                self._publish(self._staged / owner)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
                raise self._overtaken() from None
            raise InputError(f"{self.directory}: cannot be written: {error.strerror}") from None
        finally:
            remove(staging)
            self._remove_if_empty()  # The staging folder may have kept a faster process from doing so.

    def complete_publishing(self) -> bool:
        """Finish what a killed command began, and say whether one had."""
        if self.directory.exists() and not self.directory.is_dir():
            raise InputError(f"{self.directory} is a file, and results need a directory")
        if not self._staged.exists():
            return False
        for begun in list(self._staged.glob("*")):
            with uninterrupted():
                _move(begun, own := self._staged / secrets.token_hex(6))
                self._publish(own)
        self._remove_if_empty()
        return True

    def _publish(self, own: Path) -> None:
        with suppress(FileNotFoundError):  # Another process has taken over.
            if record := read_record(own / _NEW):
                self._take_parts(record, own)
                if before := read_record(self.directory):
                    for name in (SUMMARY, before["table"], HITS, LOG):
                        _move(self.directory / name, own / _OLD / name)
                    remove_report(self.directory)
            for name in (RECORD, VARIANTS, SETS, LOG, HITS):
                _move(own / _NEW / name, self.directory / name)
            for name in (VARIANTS, SETS):
                _keep_foreign_files(own / _OLD / name, self.directory / name)
            if (own / _NEW / SUMMARY).exists():  # Per-person data go before it says that the run is finished.
                for path in set(self.root.iterdir()) - {self._staged}:
                    _move(path, own / _SPENT / secrets.token_hex(6))
                for path in (own / _SPENT).glob("*"):
                    remove(path)
                _move(own / _NEW / SUMMARY, self.directory / SUMMARY)
            remove(own)
        self._remove_if_empty()

    def _take_parts(self, record: dict[str, Any], own: Path) -> None:
        """Out of the reach of any process that still writes, and without those of abandoned attempts."""
        folder, listed = own / _NEW / record["table"], set(record["parts"])
        if not folder.exists():
            _move(self._parts_folder(record["fingerprint"], record["resources"]["shards"]), folder)
        present = {path.name for path in folder.glob("*")}
        if not listed <= present:
            (own / _NEW).rename(own / _SPENT / _NEW)
            remove(own)
            self._remove_if_empty()
            raise self._overtaken()
        for name in present - listed:
            remove(folder / name)

    def _remove_if_empty(self) -> None:
        for folder in (self._staged, self.root):
            with suppress(OSError):
                folder.rmdir()


def _move(source: Path, target: Path) -> None:
    with suppress(FileNotFoundError):
        source.replace(target)


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):  # NFS keeps a file that is open elsewhere, under a hidden name.
        path.unlink()


def _keep_foreign_files(old_table: Path, place: Path) -> None:
    for path in old_table.glob("*"):
        if not PART_NAME.fullmatch(path.name):
            place.mkdir(exist_ok=True)
            shutil.move(path, place / path.name)
