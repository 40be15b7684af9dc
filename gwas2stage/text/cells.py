"""Questions about cells of text: which are numbers, missing or repeated."""

import re
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, Ints, texts, to_numpy

MISSING_SPELLINGS = sorted(
    {
        "".join(letters)
        for word in ("", ".", "na", "nan", "n/a", "none")
        for letters in product(*zip(word, word.upper(), strict=True))
    }
)
NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"

_MISSING = frozenset(MISSING_SPELLINGS)
_NUMBER = re.compile(NUMBER)


def is_number_or_missing(cell: str) -> bool:
    return cell in _MISSING or (len(cell) < 400 and _NUMBER.match(cell) is not None)


def are_missing(cells: pa.Array) -> Bools:
    return to_numpy(pc.is_in(cells, texts(MISSING_SPELLINGS)))


def where_matches(cells: pa.Array, pattern: str) -> Bools:
    return to_numpy(pc.match_substring_regex(cells, pattern))


def are_filled(cells: pa.Array | pa.ChunkedArray) -> Bools:
    return to_numpy(pc.binary_length(cells)) > 0


def rows_in(keys: pa.Array, others: pa.Array) -> Ints:
    """The first place of each key among `others`, or -1."""
    return to_numpy(pc.index_in(keys, others), -1).astype(np.intp)


def repeats(keys: pa.Array) -> Bools:
    """Where a key has been seen before."""
    codes = to_numpy(keys.dictionary_encode().indices)  # Numbered in order of first appearance.
    return codes <= np.maximum.accumulate(np.append(-1, codes))[:-1]
