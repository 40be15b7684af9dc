"""What a cell means: a number, a word or nothing."""

import re
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, texts, to_numpy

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


def matching(cells: pa.Array, pattern: str) -> Bools:
    return to_numpy(pc.match_substring_regex(cells, pattern))
