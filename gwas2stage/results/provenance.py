"""What a run was made from: for run.json, and to tell whether two shards belong together."""

import hashlib
import json
import platform
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gwas2stage import __version__
from gwas2stage.files import Pipe
from gwas2stage.options.declare import Options

_HASHED_BYTES = 2**25
_LIBRARIES = ("numpy", "scipy", "pyarrow", "llvmlite")


def identify(path: Path) -> dict[str, Any]:
    """A pipe or a small file by its content. A large file by its size and time, since hashing it is slow."""
    status = path.stat()
    identity: dict[str, Any] = {"path": str(path.absolute()), "bytes": status.st_size}
    if not isinstance(path, Pipe) and (status.st_size > _HASHED_BYTES or not path.is_file()):
        return identity | {"modified_ns": status.st_mtime_ns}
    content = path.read_bytes()
    return identity | {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def option_files(groups: Iterable[Options]) -> list[Path]:
    values = [value for group in groups for value in group.given().values()]
    return [item for value in values for item in _items(value) if isinstance(item, Path)]


def _items(value: Any) -> Sequence[Any]:
    return value if type(value) is tuple else [value]


def fingerprint(table: str, groups: Iterable[Options], inputs: Sequence[dict[str, Any]]) -> str:
    """Of all that decides the results. Files count by what they hold, so a node may read its own copy."""
    options = {
        name: ["file" if isinstance(item, Path) else str(item) for item in _items(value)]
        for group in groups
        for name, value in group.given().items()
    }
    files = [{key: value for key, value in identity.items() if key != "path"} for identity in inputs]
    return hashlib.sha256(json.dumps([__version__, table, options, files]).encode()).hexdigest()[:20]


def command_line(command: str, groups: Iterable[Options]) -> str:
    return shlex.join(["gwas2stage", command, *(word for group in groups for word in group.arguments())])


def versions() -> dict[str, str]:
    loaded = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    return {"gwas2stage": __version__, "python": platform.python_version(), **loaded}
