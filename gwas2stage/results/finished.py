"""A finished run, as the commands and the Python API give it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.record import FORMAT_VERSION, PROGRAM, RunRecord
from gwas2stage.results.parts import PART_NAME, group_of, row_groups
from gwas2stage.results.schema import HITS, RECORD, SUMMARY, TALLIES
from gwas2stage.results.tables import scheme_of
from gwas2stage.results.tally import OpenTally
from gwas2stage.results.tally_files import Totals, read_totals

if TYPE_CHECKING:
    import pandas as pd


def _read_json(directory: Path) -> dict[str, Any] | None:
    try:
        given = json.loads((directory / RECORD).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    if not isinstance(given, dict) or given.get("program") != PROGRAM:
        return None
    if given["format_version"] > FORMAT_VERSION:
        raise InputError(f"{directory} was written by a later gwas2stage: upgrade to read it")
    return given


def read_record(directory: Path) -> RunRecord | None:
    """run.json, if the directory has one that gwas2stage wrote."""
    given = _read_json(directory)
    return None if given is None else RunRecord.from_json(given)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError):
        raise InputError(f"{path} is missing or damaged: copy it again, or repeat the run") from None


class Results:
    """This reads the output directory of a run. A shard's has nothing to read until it is merged."""

    def __init__(self, directory: str | PathLike[str]) -> None:
        self.directory = Path(directory)

    def __repr__(self) -> str:
        return f"Results({str(self.directory)!r})"

    @property
    def is_finished(self) -> bool:
        return (self.directory / SUMMARY).exists() and _read_json(self.directory) is not None

    @cached_property
    def record(self) -> dict[str, Any]:
        """run.json, as it is written."""
        given = _read_json(self.directory)
        if given is None or not (self.directory / SUMMARY).exists():
            raise InputError(f"{self.directory} holds no finished run: resume it, or merge its shards")
        return given

    @cached_property
    def run(self) -> RunRecord:
        """run.json, as typed objects."""
        return RunRecord.from_json(self.record)

    def parts(self, trait: str | None = None, approach: str | None = None) -> list[Path]:
        """The Parquet files, in order."""
        groups = {
            number
            for number, (name, method) in enumerate(self.run.groups)
            if trait in (None, name) and (approach or method).lower() == method.lower()
        }
        if not groups:
            wanted = " and ".join(repr(name) for name in (trait, approach) if name is not None)
            raise InputError(f"{self.directory} has no results for {wanted}")
        folder = self.directory / self.run.table
        names = [name for name in self.run.parts if PART_NAME.fullmatch(name) and group_of(name) in groups]
        return [folder / name for name in sorted(names)]

    def table(
        self, trait: str | None = None, approach: str | None = None, columns: Sequence[str] | None = None
    ) -> "pd.DataFrame":
        """The variants or the sets."""
        pieces = (
            file.read_row_group(index, columns)
            for path in self.parts(trait, approach)
            for file, index in row_groups(path)
        )
        return pa.concat_tables(pieces).to_pandas()

    def tallies(self, trait: str | None = None) -> Iterator[Totals]:
        """The tally of each approach of a trait, or of every trait, in the order of `run.groups`."""
        scheme, groups, path = scheme_of(self.run), self.run.groups, self.directory / TALLIES
        if TALLIES in self.run.files:
            with _reading(path):
                stored = zip(groups, read_totals([path], scheme, len(groups)), strict=True)
                yield from (totals for (name, _), totals in stored if trait in (None, name))
            return
        for group in (group for group in groups if trait in (None, group[0])):  # Release 0.2.0 stored none.
            tally, totals = OpenTally(scheme), np.zeros(scheme.binned_cells + scheme.extra_cells, np.uint32)
            for table in stream(self, *group):
                tally.add(table)
            cells, counts, candidates = tally.counts()
            np.add.at(totals, cells, counts.astype(np.uint32))
            yield Totals(totals, candidates)

    def summary(self) -> "pd.DataFrame":
        return self._text_table(SUMMARY)

    def hits(self) -> "pd.DataFrame":
        return self._text_table(HITS)

    def _text_table(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        words = [field.name for field in scheme_of(self.run).schema if field.type == "string"]
        table = pd.read_csv(self.directory / name, sep="\t", dtype=dict.fromkeys(words, str), na_filter=False)
        for column in table:
            if column in words:  # NA is a name like any other.
                table[column] = table[column].str.replace(r"^'(?=[=+@-].)", "", regex=True)
            elif column not in ("test", "verdict"):
                table[column] = pd.to_numeric(table[column].replace("NA", None))
        return table


def check_trait(results: Results, trait: str) -> None:
    if trait not in results.run.null_models:
        raise InputError(f"{results.directory} has no trait {trait!r}: choose from {list_traits(results)}")


def list_traits(results: Results) -> str:
    traits = list(results.run.null_models)
    return ", ".join(traits[:10]) + (f" and {len(traits) - 10:,} more" if len(traits) > 10 else "")


def shareable(table: pa.Table, mac: float) -> Bools:
    """The rows with at least `mac` minor alleles. A singleton's beta or p-value gives its carrier's value."""
    return to_numpy(table["minor_allele_count"]) >= mac


def stream(
    results: Results,
    trait: str,
    approach: str,
    columns: Sequence[str] | None = None,
    where: tuple[str, Sequence[Any]] | None = None,
) -> Iterator[pa.Table]:
    """The row groups of a trait and approach, or only their rows `where` a column has one of some values."""
    for path in results.parts(trait, approach):
        with _reading(path):
            for file, index in row_groups(path):
                if where is None:
                    yield file.read_row_group(index, columns, use_threads=False)
                elif (rows := np.isin(file.read_row_group(index, [where[0]])[0], where[1])).any():
                    yield file.read_row_group(index, columns, use_threads=False).filter(rows)
