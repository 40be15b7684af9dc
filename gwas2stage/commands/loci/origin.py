"""The genotypes and null models of a finished run, found again from its record."""

import glob
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from gwas2stage.commands.loci.options import MovedOptions
from gwas2stage.commands.scan.options import GROUPS
from gwas2stage.engine.request import Request
from gwas2stage.errors import InputError
from gwas2stage.genotypes.formats import open_genotypes
from gwas2stage.genotypes.source import Source
from gwas2stage.options.declare import Options, flag_name
from gwas2stage.options.model import NULL_GROUPS
from gwas2stage.options.run import CommonOptions
from gwas2stage.progress import log
from gwas2stage.record import JoinedRun, RunRecord
from gwas2stage.study.fitting import Study, complete_study, fit_autosomes
from gwas2stage.study.matching import MatchedStudy

Origin = RunRecord | JoinedRun
_OUTPUTS = ("out", "write_scores", "overwrite")


def _keywords(command: str, groups: Sequence[type[Options]]) -> dict[str, Any]:
    """Read a recorded command line back, and keep the converted values of the options in `groups`."""
    declared = {flag_name(item.name): item for group in GROUPS for item in fields(group)}
    wanted = {item.name for group in groups for item in fields(group)}.difference(_OUTPUTS)
    keywords: dict[str, Any] = {}
    words = iter(shlex.split(command)[2:])
    for word in words:
        name, joined, text = word.partition("=")
        if name not in declared:
            raise InputError(f"the run was made with {name}, which this release lacks: upgrade, or repeat it")
        keyword, declaration = declared[name].name, declared[name].metadata["option"]
        given = True if declaration.metavar is None else text if joined else next(words)
        if keyword in wanted:
            value = Path(given) if isinstance(declaration.convert(given), Path) else given  # type: ignore[arg-type]
            keywords[keyword] = [*keywords.get(keyword, ()), value] if declaration.many else value
    return keywords


def _paths(value: Any) -> list[Path]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Path)]


def _working_directory(keywords: dict[str, Any], inputs: Sequence[dict[str, Any]]) -> Path:
    """The command has each path or prefix as it was typed, and the list of inputs has it in full."""
    votes = Counter(
        base
        for typed in (path for value in keywords.values() for path in _paths(value) if not path.is_absolute())
        for full in (Path(item["path"]) for item in inputs)
        for base in full.parents[len(typed.parts) - 1 :][:1]
        if full == base / typed or str(full).startswith(f"{base / typed}.")
    )
    return max(votes, key=votes.__getitem__, default=Path())


def _find(typed: Path, then: Path, folders: Sequence[Path]) -> Path | None:
    """Look in the folders that the user names, where it was, and from here. It may be a prefix."""
    moved = [folder / name for folder in folders for name in (typed, typed.name) if folder / name != typed]
    places = [*moved, then / typed, typed]
    return next((path for path in places if path.is_file() or glob.glob(f"{glob.escape(str(path))}.*")), None)


def _request(run: Origin, directory: Path, moved: MovedOptions, common: CommonOptions) -> Request:
    keywords, given = _keywords(run.command, GROUPS), moved.given()
    then, folders = _working_directory(keywords, run.inputs), given.pop("look_in", ())
    saved = keywords.get("null") and run.saved_null_models
    if saved and not moved.null and not _find(keywords["null"], then, folders):  # As after `submit`.
        log.info(f"The saved null models {keywords.pop('null')} are gone, so they are fitted again")
        keywords |= _keywords(saved["command"], NULL_GROUPS)
    if (unused := sorted(given.keys() - keywords.keys())) and isinstance(run, RunRecord):
        raise InputError(f"the run was made without {flag_name(unused[0])}, so that cannot have moved")

    def found(name: str, typed: Path) -> Path:
        if not (path := _find(typed, then, folders)):
            way = f"{flag_name(name)} again, or " * hasattr(moved, name) + "its new folder as "
            place = typed if typed.name.startswith("<") else then / typed  # A table that was in memory.
            raise InputError(f"the run's {flag_name(name)} {place} is gone: give {way}--look-in")
        return path

    for name, value in keywords.items():
        if name not in given and (paths := [found(name, typed) for typed in _paths(value)]):
            keywords[name] = paths if isinstance(value, list) else paths[0]
    settings = {"out": directory, "threads": common.threads, "quiet": common.quiet}
    return Request.parse(
        "scan", GROUPS, keywords | {name: given[name] for name in given.keys() & keywords} | settings
    )


def _check_unchanged(inputs: Sequence[dict[str, Any]], recorded: Sequence[dict[str, Any]]) -> None:
    """A copy of a large file has another time, so its size must do. The hits are all computed again."""
    known = {(item["bytes"], item.get("sha256")) for item in recorded}
    for item in inputs:
        if (item["bytes"], item.get("sha256")) not in known:
            raise InputError(f"{item['path']} is not as the run read it: restore it, or repeat the scan")


@contextmanager
def reopened(
    origin: Origin,
    run: RunRecord,
    directory: Path,
    chromosomes: Collection[str],
    moved: MovedOptions,
    common: CommonOptions,
) -> Iterator[tuple[Request, Source, Study]]:
    """Give the options, genotypes and null models of `origin`, which is the run or one joined into it."""
    request = _request(origin, directory, moved, common)
    with open_genotypes(request.genotypes, request.threads) as source:
        runs: Sequence[Origin] = run.joined or [run]
        fits = [item for part in runs for item in (part.saved_null_models or {}).get("inputs", ())]
        recorded = [*fits, *(item for part in runs for item in part.inputs)]
        _check_unchanged(request.inputs(source), recorded)
        if request.run.null:
            saved = MatchedStudy(request.run.null, source)
            yield request, saved.source, saved.load(chromosomes)
        else:
            autosomal = fit_autosomes(source, request.null, request.threads)
            yield request, source, complete_study(autosomal, chromosomes, request.common, directory)
