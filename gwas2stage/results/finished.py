"""A finished run, as the commands and the Python API give it."""

import json
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gwas2stage.errors import InputError
from gwas2stage.results.parts import PART_NAME, group_of, row_groups
from gwas2stage.results.schema import FORMAT_VERSION, HITS, RECORD, SCHEMAS, SUMMARY
from gwas2stage.results.tally import groups_of

if TYPE_CHECKING:
    import pandas as pd


def read_record(directory: Path) -> dict[str, Any] | None:
    """run.json, if the directory has one that gwas2stage wrote."""
    try:
        record = json.loads((directory / RECORD).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    return record if isinstance(record, dict) and record.get("program") == "gwas2stage" else None


class Results:
    """The output directory of a run. A shard's has nothing to read until it is merged."""

    def __init__(self, directory: str | PathLike[str]) -> None:
        self.directory = Path(directory)

    def __repr__(self) -> str:
        return f"Results({str(self.directory)!r})"

    @property
    def is_finished(self) -> bool:
        return (self.directory / SUMMARY).exists() and read_record(self.directory) is not None

    @cached_property
    def record(self) -> dict[str, Any]:
        """run.json."""
        record = read_record(self.directory)
        if record is None or not (self.directory / SUMMARY).exists():
            raise InputError(f"{self.directory} holds no finished run: resume it, or merge its shards")
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.directory} was written by a later gwas2stage: upgrade to read it")
        return record

    def parts(self, trait: str | None = None, approach: str | None = None) -> list[Path]:
        """The Parquet files, in order."""
        groups = {
            number
            for number, (name, method) in enumerate(groups_of(self.record))
            if trait in (None, name) and (approach or method).lower() == method.lower()
        }
        if not groups:
            wanted = " and ".join(repr(name) for name in (trait, approach) if name is not None)
            raise InputError(f"{self.directory} has no results for {wanted}")
        folder = self.directory / self.record["table"]
        names = [
            name for name in self.record["parts"] if PART_NAME.fullmatch(name) and group_of(name) in groups
        ]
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

    def summary(self) -> "pd.DataFrame":
        return self._text_table(SUMMARY)

    def hits(self) -> "pd.DataFrame":
        return self._text_table(HITS)

    def _text_table(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        words = [field.name for field in SCHEMAS[self.record["table"]] if field.type == "string"]
        table = pd.read_csv(self.directory / name, sep="\t", dtype=dict.fromkeys(words, str), na_filter=False)
        for column in table:
            if column in words:  # NA is a name like any other.
                table[column] = table[column].str.replace(r"^'(?=[=+@-].)", "", regex=True)
            elif column not in ("test", "verdict"):
                table[column] = pd.to_numeric(table[column].replace("NA", None))
        return table
