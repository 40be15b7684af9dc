"""NumPy results as the columns of a row group."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Floats, Ints, texts, to_arrow
from gwas2stage.results.schema import SCHEMAS


def words(codes: Ints, vocabulary: Sequence[str]) -> pa.Array:
    """Text as a dictionary, which Parquet writes without looking at each row's text."""
    return pa.DictionaryArray.from_arrays(to_arrow(codes.astype(np.int32)), texts(vocabulary), safe=False)


def repeated(word: str, count: int) -> pa.Array:
    return words(np.zeros(count, np.int32), [word])


def numbers(values: Floats) -> pa.Array:
    """NaN becomes null."""
    return to_arrow(values, ~np.isnan(values))


def row_group(table_name: str, columns: Mapping[str, pa.Array | pa.ChunkedArray]) -> pa.Table:
    fields = [field.with_type(columns[field.name].type) for field in SCHEMAS[table_name]]
    return pa.Table.from_arrays([columns[field.name] for field in fields], schema=pa.schema(fields))
