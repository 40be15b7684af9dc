"""A study as arrays: what the null models are fitted from."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.record import Accounting
from gwas2stage.samples.ids import SampleIds


@dataclass(frozen=True)
class Factor:
    name: str
    levels: tuple[str, ...]  # Sorted, and all in use.
    codes: Ints  # (samples,), into `levels`

    def take(self, rows: Ints) -> "Factor":
        codes = self.codes[rows]
        in_use = np.bincount(codes, minlength=len(self.levels)) > 0
        levels = tuple(level for level, used in zip(self.levels, in_use, strict=True) if used)
        return Factor(self.name, levels, (np.cumsum(in_use) - 1)[codes])

    def indicators(self) -> Any:
        """Z, (samples, levels) and sparse."""
        from scipy.sparse import csr_array  # A plain scan does without it.

        count = len(self.codes)
        return csr_array((np.ones(count), self.codes, np.arange(count + 1)), (count, len(self.levels)))


@dataclass(frozen=True)
class Relatedness:
    """A symmetric relationship matrix over a cohort's samples: twice the kinship."""

    name: str
    matrix: Any  # A dense array, or a `scipy.sparse.csr_array`.
    _subsets: dict[bytes, "Relatedness"] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def in_full(self) -> Any:
        """As a dense array, which is the same object for every trait that asks."""
        return self.matrix if isinstance(self.matrix, np.ndarray) else self.matrix.toarray()

    def take(self, rows: Ints) -> "Relatedness":
        """On ascending `rows`. Traits with the same rows get one object, and so share its decomposition."""
        if len(rows) == self.matrix.shape[0]:
            return self
        if (key := rows.tobytes()) not in self._subsets:
            dense = isinstance(self.matrix, np.ndarray)
            part = self.matrix[np.ix_(rows, rows)] if dense else self.matrix[rows][:, rows]
            self._subsets[key] = Relatedness(self.name, part)
        return self._subsets[key]


@dataclass(frozen=True)
class Cohort:
    """The samples that have genotypes, every covariate, group label and GRM entry, and some trait."""

    samples: Ints  # Ascending positions in the genotype file.
    ids: SampleIds
    traits: dict[str, Floats]  # NaN where missing.
    numeric: dict[str, Floats]  # Covariates, conditioning variants included.
    categorical: tuple[Factor, ...]
    rank_within: Factor | None
    variance_group: Factor | None
    random_effects: tuple[Factor, ...]
    relatedness: tuple[Relatedness, ...]
    accounting: Accounting
