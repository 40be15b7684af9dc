"""A species' chromosomes: their spellings, who has one copy of each, and the pseudo-autosomal regions."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Ints, to_numpy
from gwas2stage.errors import InputError, UsageError

HUMAN_AUTOSOMES = 22
UNPLACED = "0"
# By build, the last position of PAR1 and the first of PAR2 on X.
PAR_BOUNDS = {"hg19": (2_699_520, 154_931_044), "hg38": (2_781_479, 155_701_383)}
AFTER_AUTOSOMES = ("X", "Y", "XY", "MT")  # PLINK numbers these on from the last autosome.
UNORDERED = 2, 0  # The `chromosome_order` of any other name.
Span = tuple[int, int]  # Two positions, both included.
_SYNONYMS = {"PAR1": "XY", "PAR2": "XY", "M": "MT"}


class Copies(Enum):
    """How many copies of a chromosome a sample has."""

    TWO = "two in everyone"
    ONE = "one in everyone"
    X = "one in males, and two in females"
    Y = "one in males, and none in females"


def _bare(name: str) -> str:
    bare = name.upper().removeprefix("CHR") or UNPLACED  # BGEN allows a blank.
    return (bare.lstrip("0") or "0") if bare.isdecimal() else _SYNONYMS.get(bare, bare)


def _number(bare: str) -> int:
    """Zero for a name that is no number."""
    return int(bare) if bare.isdecimal() and len(bare) < 19 else 0


def chromosome_order(name: str) -> tuple[int, int]:
    """A sorting key for canonical names: the numbers, then X, Y, XY and MT, and then all others alike."""
    if number := _number(name):
        return 0, number
    return (1, AFTER_AUTOSOMES.index(name)) if name in AFTER_AUTOSOMES else UNORDERED


def united(spans: Iterable[Span], gap: int = 0) -> list[Span]:
    """Return the spans in order, with those that overlap or are within `gap` made one."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + gap:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged


def encode_chromosomes(column: pa.ChunkedArray) -> tuple[list[str], Ints]:
    """The names in a column, as spelt there, and each row's index among them."""
    if len(column) and column[1:].equals(column[:-1]):  # It is usual, and far quicker to see than to hash.
        return [column[0].as_py()], np.zeros(len(column), np.int32)
    encoded = column.combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), to_numpy(encoded.indices)


def stated_chr_set(header_line: bytes) -> int | None:
    """What a ##chrSet line, as PLINK 2 writes it in a PVAR or VCF header, gives for `Genome.chr_set`."""
    found = re.match(rb"##chrSet=<.*?(autosomePair|haploidAutosome)Ct=([1-9]\d{0,8})\b", header_line)
    return None if found is None else int(found[2]) * (1 if found[1] == b"autosomePair" else -1)


@dataclass(frozen=True)
class Genome:
    """A genome says what each chromosome name means. A name that it does not know is an autosome's."""

    chr_set: int | None = None  # The number of autosomes, negated if they are haploid. None assumes human.
    split_par: str | None = None  # The build whose pseudo-autosomal regions are to be found within X.

    @property
    def autosomes(self) -> int:
        return abs(self.chr_set or HUMAN_AUTOSOMES)

    @property
    def is_human(self) -> bool:
        return self.chr_set in (None, HUMAN_AUTOSOMES)

    @property
    def is_haploid(self) -> bool:
        return (self.chr_set or 0) < 0

    def canonical(self, name: str) -> str:
        """An autosome's number, X, Y, XY for the pseudo-autosomal regions, MT, or the name in capitals."""
        bare = _bare(name)
        past = _number(bare) - self.autosomes
        return AFTER_AUTOSOMES[past - 1] if 0 < past <= len(AFTER_AUTOSOMES) else bare

    def expand(self, names: Iterable[str]) -> set[str]:
        """The canonical names in a list that may hold ranges such as 1-22."""
        chosen: list[str] = []
        for name in names:
            if span := re.fullmatch(r"(?:chr)?(\d{1,3})-(?:chr)?(\d{1,3})", name, re.IGNORECASE):
                if int(span[1]) > int(span[2]):
                    raise UsageError(f"the chromosome range {name!r} runs backwards")
                chosen += map(str, range(int(span[1]), int(span[2]) + 1))
            else:
                chosen.append(name)
        return set(map(self.canonical, chosen))

    def is_standard(self, name: str) -> bool:
        """Whether the species is sure to have a chromosome of this name."""
        name = self.canonical(name)
        return name in AFTER_AUTOSOMES or 0 < _number(name) <= self.autosomes

    def is_autosome(self, name: str) -> bool:
        # A haploid species has no sex chromosomes: yeast's chrX is its tenth.
        others = ("MT",) if self.is_haploid else AFTER_AUTOSOMES
        return self.canonical(name) not in (UNPLACED, *others)

    def copies(self, name: str) -> Copies:
        if self.is_haploid:
            return Copies.ONE
        return {"X": Copies.X, "Y": Copies.Y, "MT": Copies.ONE}.get(self.canonical(name), Copies.TWO)

    def in_par(self, positions: Any) -> Any:
        """Whether a position on X, or each of many, is pseudo-autosomal. Without `split_par`, none is."""
        last, first = PAR_BOUNDS[self.split_par] if self.split_par else (0, np.inf)
        return (positions > 0) & ((positions <= last) | (positions >= first))

    def classify(self, variants: pa.Table) -> tuple[list[str], Ints]:
        """Canonical names, and each variant's index among them. A pseudo-autosomal variant is on XY."""
        spelt, codes = encode_chromosomes(variants["chromosome"])
        names = list(map(self.canonical, spelt))
        if not self.split_par or "X" not in names:
            return names, codes
        split = np.equal(names, "X")[codes] & self.in_par(to_numpy(variants["base_pair_location"]))
        used, codes = np.unique(np.where(split, len(names), codes), return_inverse=True)
        return [[*names, "XY"][code] for code in used], codes

    def check(self, names: Collection[str], source: object) -> None:
        """Refuse the chromosome names of a file that is only assumed to be human, and cannot be."""
        if self.chr_set is not None:
            return
        bare = {_bare(name): name for name in names}
        last = HUMAN_AUTOSOMES + len(AFTER_AUTOSOMES)
        signs = [f"chromosome {name}" for key, name in sorted(bare.items()) if _number(key) > last]
        signs += [
            f"both chromosome {bare[str(number)]} and {bare[key]}"
            for number, key in enumerate(AFTER_AUTOSOMES, HUMAN_AUTOSOMES + 1)
            if str(number) in bare and key in bare
        ]
        if signs:
            raise InputError(
                f"{source} has {signs[0]}, so 23 to 26 may not be the human X, Y, XY and MT: give the"
                " species' number of autosomes with --chr-set, such as 29 for cattle or 22 for humans"
            )


HUMAN = Genome()
