"""DataFrames and sequences from Python, as files that are held in memory.

They then pass the same readers and checks as any file, and count by their content when a run is resumed.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterable
from typing import Any, Self

from gwas2stage.errors import InputError
from gwas2stage.files import Pipe

_FILE_NAME = re.compile(r"\.(txt|[ct]sv|list|ids?|keep|remove|fam|psam|snplist|in|out|gz|zst|parquet)$")


class InMemory(Pipe):
    """Its name describes its content and ends in a checksum, so equal paths have equal content."""

    @classmethod
    def holding(cls, description: str, content: bytes) -> Self:
        path = cls(f"<{description}, {hashlib.sha256(content).hexdigest()[:12]}>")
        path.__dict__["_content"] = content
        return path

    def stat(self, **_: Any) -> os.stat_result:
        return os.stat_result((stat.S_IFIFO, int(self.name[-13:-1], 16), *[0] * 8))

    def absolute(self) -> Self:
        return self


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def frame_file(frame: Any, description: str = "") -> InMemory:
    """A pandas DataFrame as Parquet. Its index is a column if it has a name, or else may be the IDs."""
    import pyarrow as pa
    import pyarrow.parquet

    columns = [(str(name), values) for name, values in frame.items()]
    for level, name in enumerate(frame.index.names):
        if name is None and frame.index.dtype.kind == "O" and frame.index.nlevels == 1:
            name = "IID"
        if name is not None and str(name).casefold() not in {
            own.lstrip("#").casefold() for own, _ in columns
        }:
            columns.insert(level, (str(name), frame.index.get_level_values(level)))
    fields, arrays = [], []
    for name, values in columns:
        is_category = values.dtype.name == "category"
        try:
            array = pa.array(values.astype(object) if is_category else values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # Words among numbers, which the reader will point to.
            array = pa.array(list(map(str, values)), mask=pa.array(values.isna()))
        fields.append(pa.field(name, array.type, metadata={"category": "yes"} if is_category else None))
        arrays.append(array)
    sink = pa.BufferOutputStream()
    try:
        table = pa.Table.from_arrays(arrays, schema=pa.schema(fields))
        pyarrow.parquet.write_table(
            table, sink, compression=None, use_dictionary=False, write_statistics=False
        )
    except pa.ArrowException as error:
        raise InputError(f"the DataFrame cannot be read: {error}") from None
    description = description or f"DataFrame of {len(frame)} rows and {len(columns)} columns"
    return InMemory.holding(description, sink.getvalue().to_pybytes())


def _listed_ids(value: Any) -> list[Any] | None:
    """The IDs in a sequence. None if it is a file, or a sequence of files."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return None
    items = sorted(value, key=str) if isinstance(value, set | frozenset) else list(value)
    are_files = (
        isinstance(item, os.PathLike)
        or (
            isinstance(item, str)
            and (_FILE_NAME.search(item) or (os.path.exists(item) and not os.path.isdir(item)))
        )
        for item in items[:100]
    )
    return None if any(are_files) or (isinstance(value, tuple) and not items) else items


def sample_files(value: Any) -> Any:
    """A DataFrame or a sequence of IIDs or (FID, IID) pairs becomes a file. Files stay as they are."""
    if is_frame(value):
        return frame_file(value)
    if (items := _listed_ids(value)) is None:
        return value
    import pandas as pd

    paired = bool(items) and all(isinstance(item, tuple | list) and len(item) == 2 for item in items)
    frame = pd.DataFrame(items, columns=["FID", "IID"]) if paired else pd.DataFrame({"IID": items})
    return frame_file(frame, f"{len(items)} samples")


def variant_files(value: Any) -> Any:
    """A sequence of variant IDs becomes a file. Files stay as they are."""
    if is_frame(value):
        raise InputError(
            "a list of variants is a file or a sequence of IDs: give one column of the DataFrame"
        )
    if (items := _listed_ids(value)) is None:
        return value
    return InMemory.holding(f"{len(items)} variants", "\n".join(map(str, items)).encode())
