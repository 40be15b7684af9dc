"""Array types, and conversions between NumPy and Arrow.

`pa.array`, `pa.scalar`, `to_numpy` and Python values passed to `pyarrow.compute` all import pandas,
which would be a quarter of a small scan's time. These conversions go through buffers instead.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Numbers = TypeVar("Numbers", float, Floats)


def evenly_spaced(total: int, count: int) -> Ints:
    """Up to `count` ascending indices below `total`."""
    count = min(count, total)
    return np.arange(count) * total // max(count, 1)


def _bitmap(flags: Bools) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def to_arrow(values: NDArray[Any], valid: Bools | None = None) -> pa.Array:
    """Numbers or booleans as an Arrow array, null where `valid` is false."""
    data = _bitmap(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None or valid.all() else _bitmap(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def to_numpy(array: pa.Array | pa.ChunkedArray, null: float = np.nan) -> NDArray[Any]:
    """Numbers or booleans as a NumPy array that may be read-only, with `null` in place of nulls."""
    if isinstance(array, pa.ChunkedArray):
        array = (
            array.chunk(0)
            if array.num_chunks == 1
            else pa.concat_arrays([pa.nulls(0, array.type), *array.chunks])
        )
    if array.type == pa.bool_():
        return to_numpy(array.cast(pa.uint8()), null).astype(bool)
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    dtype = np.dtype(f"{kind}{array.type.byte_width}")
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    return np.where(to_numpy(array.is_valid()), values, null) if array.null_count else values


def texts(values: Iterable[str]) -> pa.Array:
    """Python strings as an Arrow array. `texts([word])[0]` is a scalar for `pyarrow.compute`."""
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)
