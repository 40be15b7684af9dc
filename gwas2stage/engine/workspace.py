"""Work in progress, and how it becomes a result.

    DIR/gwas2stage-unfinished/
        null.zip               the null models of a submitted run
        shards/I-of-N.json     what a shard has finished. An unsharded run is shard 1 of 1
        shards/CRC.record      what run.json will say, which is too large to save with each state
        FINGERPRINT-N/         the parts and tallies of all N shards with those inputs and options
        staged/OWNER/          a finished run on its way into DIR, and the old result on its way out

Nothing is locked. Every file appears by a rename, and a run removes none of its own before it finishes, so
even two processes on one shard each leave a state whose parts all exist. Files are synced before the
state that lists them is saved, and it holds their checksums.

Only one process can rename a folder to `staged`. Each later step is a rename into or out of `staged/OWNER`,
and can be repeated. The next command takes over from a killed one by renaming that folder, after which
an owner that was only slow can change nothing.
"""

import errno
import filecmp
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

import deflate

from gwas2stage.errors import InputError
from gwas2stage.files import Checksum, checksum, replacing, sync, uninterrupted
from gwas2stage.options.run import Shard
from gwas2stage.record import RunRecord
from gwas2stage.results.finished import read_record
from gwas2stage.results.parts import PART_NAME, files_of_shard
from gwas2stage.results.report_files import remove_report
from gwas2stage.results.schema import HITS, LOG, RECORD, SETS, SUMMARY, UNFINISHED, VARIANTS
from gwas2stage.results.tables.loci import remove_loci

_STATE_NAME = re.compile(r"(\d+)-of-(\d+)\.json")
_RUN_NAME = re.compile(r"[0-9a-f]+-(\d+)")
_NEW, _OLD, _SPENT = "new", "old", "spent"


@dataclass
class ShardState:
    """A shard saves this whenever it has closed some parts."""

    shard: Shard
    record: RunRecord  # What run.json will say of the run.
    overwrite: bool
    done: int = 0  # Variants or sets.
    finished: bool = False
    parts: dict[str, Checksum] = field(default_factory=dict)
    tallies: dict[str, Checksum] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    resources: dict[str, Any] = field(default_factory=dict)
    log: list[str] = field(default_factory=list)
    record_crc32: int = 0  # It names the file that holds the record.
    coverage: list[Any] = field(default_factory=list)  # As `Source.coverage` gives it.

    @property
    def fingerprint(self) -> str:
        return self.record.fingerprint

    @property
    def files(self) -> dict[str, Checksum]:
        return self.parts | self.tallies


def _result_names(record: RunRecord) -> list[str]:
    """What a result has in DIR beside run.json."""
    return [SUMMARY, record.table, HITS, LOG, *record.files]


@dataclass(frozen=True)
class Workspace:
    """The workspace is the unfinished work in an output directory."""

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

    def state_path(self, shard: Shard) -> Path:
        return self._states / f"{shard.number}-of-{shard.total}.json"

    def _record_path(self, crc32: int) -> Path:
        return self._states / f"{crc32:08x}.record"

    def check_replaceable(self, table: str, overwrite: bool, files: Sequence[str] = ()) -> None:
        self.complete_publishing()
        record = read_record(self.directory)
        ours = [] if record is None else [RECORD, *_result_names(record)]
        for name in (SUMMARY, table, HITS, LOG, RECORD, *files):
            if name not in ours and os.path.lexists(self.directory / name):
                raise InputError(f"{self.directory / name} is not from gwas2stage: choose another --out")
        if ours and not overwrite:
            raise InputError(f"{self.directory} holds a result: choose another --out, or add --overwrite")

    def refuse_other_work(self, fingerprint: str, shards: int) -> None:
        """Stop if another run has parts here, since publishing this one would remove them."""
        for folder in self.root.glob("*-*"):
            name = _RUN_NAME.fullmatch(folder.name)
            if name and folder != self._parts_folder(fingerprint, shards) and any(folder.glob("part-*")):
                how = "without shards" if name[1] == "1" else f"in {name[1]} shards"
                raise InputError(
                    f"{self.directory} holds the unfinished work of another run, begun {how}: finish that"
                    " run, choose another --out, or discard its work with --overwrite"
                )

    def refuse_other_null(self, null: Path | None) -> None:
        """Stop if `submit` has fitted null models here, unless they are those of `null`."""
        if self.null_path.exists() and not (null and filecmp.cmp(null, self.null_path)):
            raise InputError(
                f"{self.directory} holds the null models of another run: finish that run, choose another"
                " --out, or discard its work with --overwrite"
            )

    def prepare(self, state: ShardState) -> None:
        earlier = self.load(state.shard)
        if earlier and earlier.fingerprint != state.fingerprint:  # Its parts may be what filled the disk.
            self.discard(earlier)
        for folder in (self._states, self.parts_folder(state)):
            folder.mkdir(parents=True, exist_ok=True)
        text = json.dumps(state.record.to_json()).encode()
        state.record_crc32 = deflate.crc32(text)
        with self.in_use(state):
            with replacing(self._record_path(state.record_crc32)) as temporary:
                temporary.write_bytes(text)
            sync(self.root)
            sync(self.directory)

    @contextmanager
    def in_use(self, state: ShardState) -> Iterator[None]:
        """Say why, if the `with` body fails because the work area has gone."""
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
        text = json.dumps(vars(state) | {"record": None}).encode()
        with replacing(self.state_path(state.shard)) as temporary:
            temporary.write_bytes(b'{"crc32": %d, "state": %b}' % (deflate.crc32(text), text))

    def load(self, shard: Shard) -> ShardState | None:
        """A shard's state, or None if it is absent or damaged."""
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            saved = json.loads(self.state_path(shard).read_bytes())
            if deflate.crc32(json.dumps(state := saved["state"]).encode()) == saved["crc32"]:
                for kind in ("parts", "tallies"):
                    state[kind] = {name: Checksum(*numbers) for name, numbers in state[kind].items()}
                text = self._record_path(state["record_crc32"]).read_bytes()
                if deflate.crc32(text) == state["record_crc32"]:
                    record = RunRecord.from_json(json.loads(text))
                    return ShardState(**state | {"shard": shard, "record": record})
        return None

    def discard(self, state: ShardState) -> None:
        """Remove the state and the files of one shard."""
        for path in (
            self.state_path(state.shard),
            *files_of_shard(self.parts_folder(state), state.shard.number),
        ):
            remove(path)

    def shards(self) -> list[Shard]:
        """Those that have started, the most recently active last."""
        paths = sorted(self._states.glob("*.json"), key=lambda path: path.stat().st_mtime_ns)
        names = filter(None, (_STATE_NAME.fullmatch(path.name) for path in paths))
        return [Shard(int(name[1]), int(name[2])) for name in names]

    def is_complete(self, state: ShardState) -> bool:
        """Whether every file is there at its full size. This reads none of them."""
        folder = self.parts_folder(state)
        try:
            return all((folder / name).stat().st_size == known.size for name, known in state.files.items())
        except FileNotFoundError:
            return False

    def damaged_files(self, state: ShardState, threads: int) -> list[Path]:
        """Those that have gone, or whose bytes have changed since the shard wrote them."""

        def is_damaged(path: Path) -> bool:
            try:
                return checksum(path) != files[path]
            except FileNotFoundError:
                return True

        files = {self.parts_folder(state) / name: known for name, known in state.files.items()}
        with ThreadPoolExecutor(threads) as pool:
            return list(compress(files, pool.map(is_damaged, files)))

    def paths_of(self, state: ShardState) -> list[Path]:
        """A shard's state, and the parts of its whole run."""
        return [self.state_path(state.shard), self.parts_folder(state)]

    @contextmanager
    def publishing(self, record: RunRecord) -> Iterator[Path]:
        """A folder for the small files. On leaving it, they and the parts replace DIR's result."""
        owner = secrets.token_hex(6)
        staging = self.root / f"staging-{owner}"
        try:
            staging.mkdir()
            for name in ("", _NEW, _OLD, _SPENT):
                (staging / owner / name).mkdir()
            yield staging / owner / _NEW
            (staging / owner / _NEW / RECORD).write_text(record.to_text())
            for path in (
                *(staging / owner / _NEW).iterdir(),
                staging / owner / _NEW,
                staging / owner,
                staging,
            ):
                sync(path)
            with uninterrupted():
                staging.rename(self._staged)
                self._publish(self._staged / owner)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
                raise self._overtaken() from None
            reason = os.strerror(error.errno) if error.errno else error
            raise InputError(f"{self.directory}: cannot be written: {reason}") from None
        finally:
            remove(staging)
            self.remove_if_empty()  # The staging folder may have kept a faster process from doing so.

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
        self.remove_if_empty()
        return True

    def _publish(self, own: Path) -> None:
        with suppress(FileNotFoundError):  # Another process has taken over.
            if record := read_record(own / _NEW):
                sync(self.root)
                self._take_parts(record, own)
                if before := read_record(self.directory):
                    for name in _result_names(before):
                        _move(self.directory / name, own / _OLD / name)
                    remove_report(self.directory)
                    remove_loci(self.directory)
            left = {path.name for path in (own / _NEW).glob("*")}  # None, if only clearing up was cut short.
            for name in (RECORD, *sorted(left - {RECORD, SUMMARY})):
                _move(own / _NEW / name, self.directory / name)
            for name in (VARIANTS, SETS):
                _keep_foreign_files(own / _OLD / name, self.directory / name)
            if (own / _NEW / SUMMARY).exists():  # Per-person data go before it says that the run is finished.
                for path in set(self.root.iterdir()) - {self._staged}:
                    _move(path, own / _SPENT / secrets.token_hex(6))
                for path in (own / _SPENT).glob("*"):
                    remove(path)
                sync(self.directory)
                _move(own / _NEW / SUMMARY, self.directory / SUMMARY)
                sync(self.directory)
            remove(own)
        self.remove_if_empty()

    def _take_parts(self, record: RunRecord, own: Path) -> None:
        """Out of the reach of any process that still writes, and without tallies or abandoned attempts."""
        folder, listed = own / _NEW / record.table, set(record.parts)
        if not folder.exists():
            _move(self._parts_folder(record.fingerprint, record.resources.shards), folder)
        present = {path.name for path in folder.glob("*")}
        if not listed <= present:
            (own / _NEW).rename(own / _SPENT / _NEW)
            remove(own)
            self.remove_if_empty()
            raise self._overtaken()
        for name in present - listed:
            remove(folder / name)
        sync(folder)

    def remove_if_empty(self) -> None:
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
