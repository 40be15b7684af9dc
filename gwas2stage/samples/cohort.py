"""A study as arrays: what the null models are fitted from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.record import Accounting, Stratum
from gwas2stage.samples.ids import SampleIds
from gwas2stage.threads import lazy


@dataclass(frozen=True)
class Factor:
    """A column of labels is held as its levels and a code for each sample."""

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


@dataclass(frozen=True, eq=False)
class Covariates:
    """The columns that some traits share: the numeric ones, and then an indicator for every level."""

    samples: Ints  # The cohort's, as ascending positions in the genotype file.
    names: tuple[str, ...]
    matrix: Floats  # (samples, columns). A sample that lacks a covariate has another's row, which is unused.
    factors: tuple[Factor, ...] = ()  # Saved null models do without them.

    def on(self, rows: Ints) -> Floats:
        """The matrix on some ascending rows. It is not a copy if they are all of them."""
        return self.matrix if len(rows) == len(self.matrix) else self.matrix.take(rows, axis=0)

    @property
    def numeric(self) -> dict[str, Floats]:
        count = len(self.names) - sum(len(factor.levels) for factor in self.factors)
        return dict(zip(self.names[:count], self.matrix.T, strict=False))


def encode(samples: Ints, numeric: Mapping[str, Floats], factors: Sequence[Factor]) -> Covariates:
    names = [*numeric, *(f"{factor.name}:{level}" for factor in factors for level in factor.levels)]
    matrix = np.zeros((len(samples), len(names)))
    for column, values in enumerate(numeric.values()):
        matrix[:, column] = values
    first = len(numeric)
    for factor in factors:
        matrix[np.arange(len(samples)), first + factor.codes] = 1
        first += len(factor.levels)
    return Covariates(samples, tuple(names), matrix, tuple(factors))


@dataclass(frozen=True)
class Relatedness:
    """A symmetric relationship matrix over a cohort's samples: twice the kinship."""

    name: str
    matrix: Any  # A dense array, or a `scipy.sparse.csr_array`.
    _subsets: dict[bytes, "Relatedness"] = field(default_factory=dict, repr=False, compare=False)

    @lazy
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
    """The samples that have genotypes, every group label and GRM entry, and a trait with its covariates."""

    samples: Ints  # Ascending positions in the genotype file.
    ids: SampleIds
    traits: dict[str, Floats]  # NaN where missing.
    covariates: dict[str, Covariates]  # By trait, conditioning variants included. Traits share the objects.
    eligible: dict[str, Bools]  # By trait: who has its covariates and is in its stratum, with a value or not.
    rank_within: Factor | None
    variance_group: Factor | None
    random_effects: tuple[Factor, ...]
    relatedness: tuple[Relatedness, ...]
    accounting: Accounting
    strata: dict[str, Stratum] = field(default_factory=dict)  # By trait.
    skipped: dict[str, str] = field(default_factory=dict)  # The traits that are left out, and why.

    def without(self, causes: Mapping[str, str]) -> "Cohort":
        """The same samples, with these traits skipped for these causes."""
        traits = {name: values for name, values in self.traits.items() if name not in causes}
        accounting = replace(self.accounting, traits={name: self.accounting.traits[name] for name in traits})
        return replace(self, traits=traits, accounting=accounting, skipped={**self.skipped, **causes})

    def among(self, chosen: Bools, traits: Sequence[str]) -> "Cohort":
        """The same samples, with only these traits, and their values only for those `chosen`."""
        values = {name: np.where(chosen, self.traits[name], np.nan) for name in traits}
        return replace(self, traits=values, eligible={name: self.eligible[name] & chosen for name in traits})
