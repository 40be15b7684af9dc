"""Precisions as plain numeric arrays, with whatever fits share stored once.

Item i is either `array{i}`, or `object{i}`: the number of its class and then the item of each field,
with -1 for None. `precisions` lists the items asked for.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gwas2stage.models.regression import Precision

# Saved files depend on this order, and on the order of each class's fields: only ever append.
_HOMES = {
    "ScaledPrecision": "structure",
    "GroupPrecision": "groups",
    "SparsePrecision": "sparse",
    "Families": "sparse",
    "SparseFactor": "factor",
    "DensePrecision": "dense",
    "TridiagonalPrecision": "tridiagonal",
    "Reduction": "tridiagonal",
}


def pack_precisions(precisions: Sequence[Precision]) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    items, numbers = {id(None): -1}, count()

    def store(value: Any) -> int:
        if id(value) not in items:
            item = items[id(value)] = next(numbers)
            if is_dataclass(value):
                parts = [store(getattr(value, field.name)) for field in fields(value)]
                arrays[f"object{item}"] = np.array([list(_HOMES).index(type(value).__name__), *parts])
            else:
                arrays[f"array{item}"] = np.asarray(value)
        return items[id(value)]

    arrays["precisions"] = np.array([store(precision) for precision in precisions], np.int64)
    return arrays


def unpack_precisions(arrays: Mapping[str, NDArray[Any]]) -> list[Precision]:
    @cache
    def load(item: int) -> Any:
        if item < 0:
            return None
        if f"object{item}" not in arrays:
            array = arrays[f"array{item}"]
            return array if array.ndim else array.item()
        kind, *parts = arrays[f"object{item}"].tolist()
        name, home = list(_HOMES.items())[kind]
        return getattr(import_module(f"{__package__}.{home}"), name)(*map(load, parts))

    return [load(item) for item in arrays["precisions"].tolist()]
