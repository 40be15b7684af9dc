"""Work in progress, and how it becomes a result.

    DIR/gwas2stage-unfinished/
        shards/I-of-N.json     what a shard has finished. An unsharded run is shard 1 of 1
        FINGERPRINT/           the parts of all shards with those inputs and options
        staged/                the small files of a finished run, on their way into DIR

Nothing is locked. Every file appears by a rename, and none is removed before the run finishes, so even two
processes on one shard each leave a state whose parts all exist.
"""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gwas2stage.errors import InputError
from gwas2stage.files import replacing, uninterrupted
from gwas2stage.options.study import Shard
from gwas2stage.results.finished import read_record
from gwas2stage.results.parts import PART_NAME
from gwas2stage.results.schema import HITS, LOG, RECORD, SETS, SUMMARY, VARIANTS

UNFINISHED = "gwas2stage-unfinished"
_OUTPUTS = (SUMMARY, VARIANTS, SETS, HITS, LOG, RECORD)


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

    def parts_folder(self, fingerprint: str) -> Path:
        return self.root / fingerprint

    def _state_path(self, shard: Shard) -> Path:
        return self.root / "shards" / f"{shard.number}-of-{shard.total}.json"

    def check_replaceable(self, overwrite: bool) -> None:
        if self.directory.exists() and not self.directory.is_dir():
            raise InputError(f"{self.directory} is a file: --out takes a directory")
        self.complete_publishing()
        present = [name for name in _OUTPUTS if os.path.lexists(self.directory / name)]
        record = read_record(self.directory)
        ours = [] if record is None else [SUMMARY, HITS, LOG, RECORD, record["table"]]
        if foreign := [name for name in present if name not in ours]:
            raise InputError(f"{self.directory / foreign[0]} is not from gwas2stage: choose another --out")
        if present and not overwrite:
            raise InputError(f"{self.directory} holds a result: choose another --out, or add --overwrite")

    def prepare(self, fingerprint: str) -> None:
        for folder in (self.root / "shards", self.parts_folder(fingerprint)):
            folder.mkdir(parents=True, exist_ok=True)

    def save(self, state: ShardState) -> None:
        with replacing(self._state_path(state.shard)) as temporary:
            temporary.write_text(json.dumps(asdict(state)))

    def load(self, shard: Shard) -> ShardState | None:
        try:
            saved = json.loads(self._state_path(shard).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return ShardState(**saved | {"shard": Shard(*saved["shard"])})

    def shards(self) -> list[Shard]:
        """Those that have started, the most recently active last."""
        paths = sorted((self.root / "shards").glob("[0-9]*-of-*.json"), key=lambda path: path.stat().st_mtime)
        return [Shard(*map(int, path.stem.split("-of-"))) for path in paths]

    def is_intact(self, state: ShardState) -> bool:
        """A node that lost power can leave a renamed file short."""
        folder = self.parts_folder(state.fingerprint)
        try:
            return all((folder / name).stat().st_size == size for name, size in state.parts.items())
        except FileNotFoundError:
            return False

    @contextmanager
    def publishing(self, record: dict[str, Any]) -> Iterator[Path]:
        """A folder for the small files. When the block ends, they and the parts replace DIR's result."""
        folder = self.root / f"staging-{secrets.token_hex(6)}"
        folder.mkdir()
        yield folder
        (folder / RECORD).write_text(json.dumps(record, indent=1) + "\n")
        listed = set(record["parts"])
        for path in self.parts_folder(record["fingerprint"]).iterdir():
            if path.name not in listed:  # Left by a run that was killed or started over.
                path.unlink(missing_ok=True)
        folder.rename(self.root / "staged")
        self.complete_publishing()

    def complete_publishing(self) -> None:
        """Each step can be repeated, so the next command finishes what a killed one began."""
        staged, retired = self.root / "staged", self.root / "retired"
        if not staged.exists():
            return
        with uninterrupted():
            if (staged / RECORD).exists():
                retired.mkdir(exist_ok=True)
                if before := read_record(self.directory):
                    for name in (SUMMARY, before["table"], HITS, LOG):
                        _move(self.directory / name, retired / name)
                (staged / RECORD).replace(self.directory / RECORD)
            record = json.loads((self.directory / RECORD).read_bytes())
            _move(self.parts_folder(record["fingerprint"]), self.directory / record["table"])
            for name in (LOG, HITS, SUMMARY):
                _move(staged / name, self.directory / name)
            for name in (VARIANTS, SETS):
                _keep_foreign_files(retired / name, self.directory / name)
            shutil.rmtree(self.root, ignore_errors=True)


def _move(source: Path, target: Path) -> None:
    with suppress(FileNotFoundError):
        source.replace(target)


def _keep_foreign_files(old_table: Path, place: Path) -> None:
    for path in old_table.glob("*"):
        if not PART_NAME.fullmatch(path.name):
            place.mkdir(exist_ok=True)
            shutil.move(path, place / path.name)
