"""The names and types of a run's output, and NumPy results as its columns."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Floats, Ints, texts, to_arrow

VARIANTS, SETS = "variants", "sets"
SUMMARY, HITS, RECORD, LOG = "summary.tsv", "hits.tsv", "run.json", "run.log"
TALLIES, CIS = "tallies.arrow", "cis.tsv"
UNFINISHED = "gwas2stage-unfinished"  # The work area.

TEXT, COUNT, NUMBER = pa.string(), pa.int64(), pa.float64()
_WORDS = pa.dictionary(pa.int32(), pa.string())


def schema_of(types: dict[str, pa.DataType], never_null: Collection[str]) -> pa.Schema:
    """Return a table's schema. A column that cannot be null is written several times faster."""
    return pa.schema(pa.field(name, kind, nullable=name not in never_null) for name, kind in types.items())


@cache
def _vocabulary(*words: str) -> pa.Array:
    return texts(words)


def words(codes: Ints, vocabulary: Sequence[str]) -> pa.Array:
    """Text as a dictionary, which Parquet writes without looking at each row's text."""
    indices = to_arrow(codes.astype(np.int32, copy=False))
    return pa.DictionaryArray.from_arrays(indices, _vocabulary(*vocabulary), safe=False)


def repeated(word: str, count: int) -> pa.Array:
    return words(np.zeros(count, np.int32), [word])


def numbers(values: Floats) -> pa.Array:
    """NaN becomes null."""
    return to_arrow(values, ~np.isnan(values))


@cache
def _with_dictionaries(schema: pa.Schema, *kinds: int) -> pa.Schema:
    fields = zip(schema, kinds, strict=True)
    return pa.schema(field.with_type(_WORDS) if kind == _WORDS.id else field for field, kind in fields)


def row_group(schema: pa.Schema, columns: Mapping[str, pa.Array | pa.ChunkedArray]) -> pa.Table:
    """The columns in the schema's order. Text may come as a dictionary."""
    ordered = [columns[name] for name in schema.names]
    return pa.Table.from_arrays(
        ordered, schema=_with_dictionaries(schema, *(item.type.id for item in ordered))
    )
