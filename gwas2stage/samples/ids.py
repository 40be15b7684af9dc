"""The samples of a genotype file."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, Ints, texts, to_arrow, to_numpy
from gwas2stage.text.cells import repeats
from gwas2stage.threads import lazy

UNKNOWN_SEX, MALE, FEMALE = 0, 1, 2
_SEX_CODES = {"1": MALE, "M": MALE, "MALE": MALE, "2": FEMALE, "F": FEMALE, "FEMALE": FEMALE}
_SEX_CODES |= {"1.0": MALE, "2.0": FEMALE}  # As pandas writes a column that has a missing value.


def sex_codes(words: pa.Array) -> Ints:
    found = to_numpy(pc.index_in(pc.utf8_upper(words), texts(_SEX_CODES)), null=-1)
    return np.array([*_SEX_CODES.values(), UNKNOWN_SEX])[found]


@dataclass(frozen=True)
class SampleIds:
    """The samples that a file lists, in its order."""

    source: str  # The file that lists them, for messages.
    family: pa.Array | None  # FID as text; None where the format has none.
    individual: pa.Array  # IID as text
    sex: Ints
    phenotype: pa.Array | None = None  # The FAM file's sixth column, as text.

    def __len__(self) -> int:
        return len(self.individual)

    @lazy
    def repeated_iids(self) -> Bools:
        return repeats(self.individual)

    def take(self, rows: Ints) -> "SampleIds":
        chosen = to_arrow(rows)
        family = None if self.family is None else self.family.take(chosen)
        return SampleIds(self.source, family, self.individual.take(chosen), self.sex[rows])


def unsexed(source: str, family: pa.Array | None, individual: pa.Array) -> SampleIds:
    """The samples of a file that gives IDs alone."""
    return SampleIds(source, family, individual, np.full(len(individual), UNKNOWN_SEX, np.int8))
