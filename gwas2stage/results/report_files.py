"""Where a report's files lie, and how they are told from a user's own."""

import os
from collections.abc import Container, Mapping
from contextlib import suppress
from pathlib import Path

from gwas2stage.errors import InputError
from gwas2stage.files import replacing

REPORT, FIGURES = "report.html", "figures"
_HEAD_BYTES = 512


def signature(name: str) -> str:
    """What each file says near its start. It names the file, so a user's renamed copy is theirs."""
    return f"gwas2stage report ({name})"


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with suppress(OSError), path.open("rb") as file:
        return os.fsencode(signature(path.name)) in file.read(_HEAD_BYTES)
    return False


def check_replaceable(path: Path) -> None:
    if os.path.lexists(path) and not _is_ours(path):
        raise InputError(f"{path} is not from `gwas2stage report`: move it, and run again")


def _remove_figures(folder: Path, keep: Container[str] = ()) -> None:
    stale = [path for path in folder.glob("*.png") if path.name not in keep and _is_ours(path)]
    for path in stale:
        path.unlink(missing_ok=True)
    if stale:
        with suppress(OSError):  # Unless something is left in it.
            folder.rmdir()


def write_report(directory: Path, page: bytes, figures: Mapping[str, bytes]) -> None:
    """Replace the earlier report, or nothing if any name is taken by a file that is not ours."""
    folder = directory / FIGURES
    files = {folder / name: content for name, content in figures.items()} | {directory / REPORT: page}
    if figures and os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is not a directory: move it, and run again")
    for path in files:
        check_replaceable(path)
    if figures:
        folder.mkdir(exist_ok=True)
    for path, content in files.items():
        with replacing(path) as temporary:
            temporary.write_bytes(content)
    _remove_figures(folder, keep=figures)


def remove_report(directory: Path) -> None:
    """For when the results that it describes are replaced. A user's own files stay."""
    if _is_ours(directory / REPORT):
        (directory / REPORT).unlink(missing_ok=True)
    _remove_figures(directory / FIGURES)
