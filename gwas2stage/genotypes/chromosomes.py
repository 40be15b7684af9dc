"""Chromosome names under their many spellings."""

import re
from collections.abc import Iterable

import pyarrow as pa

from gwas2stage.arrays import Ints, to_numpy
from gwas2stage.errors import UsageError

_SPELLINGS = {"23": "X", "24": "Y", "25": "XY", "PAR1": "XY", "PAR2": "XY", "26": "MT", "M": "MT"}
HAPLOID = ("X", "Y", "MT")  # In at least some samples.


def canonical(name: str) -> str:
    """1 to 22, X, Y, XY for the pseudo-autosomal regions, MT, or another contig's name in capitals."""
    bare = name.upper().removeprefix("CHR")
    if bare.isdecimal():
        bare = bare.lstrip("0") or "0"
    return _SPELLINGS.get(bare, bare)


def is_autosome(name: str) -> bool:
    bare = canonical(name)
    return bare.isdecimal() and bare != "0"


def expand(names: Iterable[str]) -> set[str]:
    """The canonical names in a list that may hold ranges such as 1-22."""
    chosen: set[str] = set()
    for name in names:
        if span := re.fullmatch(r"(?:chr)?(\d{1,3})-(?:chr)?(\d{1,3})", name, re.IGNORECASE):
            if int(span[1]) > int(span[2]):
                raise UsageError(f"the chromosome range {name!r} runs backwards")
            chosen.update(canonical(str(number)) for number in range(int(span[1]), int(span[2]) + 1))
        else:
            chosen.add(canonical(name))
    return chosen


def encode_chromosomes(column: pa.ChunkedArray) -> tuple[list[str], Ints]:
    """The names in a column, as spelt there, and each row's index among them."""
    encoded = column.combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), to_numpy(encoded.indices)
