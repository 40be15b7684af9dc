"""What the packed and the dosage kernel both provide."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gwas2stage.arrays import Floats, Ints


@dataclass(frozen=True)
class Moments:
    """Of each variant's observed dosages less its `baseline`, over some samples."""

    samples: int
    missing: Floats
    total: Floats
    squares: Floats
    baseline: Floats  # A whole number near the mean keeps the digits of a nearly constant dosage.

    @property
    def observed(self) -> Floats:
        return self.samples - self.missing

    @property
    def allele_sum(self) -> Floats:
        return self.total + self.baseline * self.observed

    @property
    def shifted_mean(self) -> Floats:
        return self.total / np.maximum(self.observed, 1)

    def squares_about(self, shifted_mean: Floats) -> Floats:
        return self.squares - shifted_mean * (2 * self.total - shifted_mean * self.observed)

    def take(self, variants: Ints) -> "Moments":
        arrays = (self.missing, self.total, self.squares, self.baseline)
        return Moments(self.samples, *(array[variants] for array in arrays))

    def __sub__(self, other: "Moments") -> "Moments":
        differences = self.missing - other.missing, self.total - other.total, self.squares - other.squares
        return Moments(self.samples - other.samples, *differences, self.baseline)


@dataclass(frozen=True)
class Products:
    """Each column of weights summed against the observed dosages less their baseline, and alone."""

    weighted: Floats  # (columns, variants)
    at_missing: Floats | None  # (columns, variants): the weights of the missing calls, if there are any
    totals: Floats  # (columns,): all the weights
    steps: Floats  # (columns,): each weight was rounded at random to a multiple of this

    def centred(self, columns: slice, shifted_mean: Floats) -> Floats:
        """The products with dosages that are centred, and zero where missing."""
        observed = self.totals[columns, None]
        if self.at_missing is not None:
            observed = observed - self.at_missing[columns]
        return self.weighted[columns] - observed * shifted_mean


class Reading(Protocol):
    """A block of genotypes on a panel's samples."""

    moments: Moments

    def products(self) -> Products:
        """At the panel's first level of precision."""

    def refine(self, variants: Ints) -> Products | None:
        """Narrow this reading to some of its variants, at the next level. None if there is no finer one."""


class Panels(Protocol):
    """Columns of weights on some samples, and the first few of those columns on subsets of them."""

    def read(self, block: Any) -> list[Reading]:
        """On all the samples, and then on each subset."""


@dataclass(frozen=True)
class Weights:
    """What a kernel builds its `Panels` from."""

    file_samples: int
    samples: Ints  # Positions in the genotype file.
    columns: list[tuple[Ints, Floats]]  # Pieces side by side: rows among `samples`, and (rows, k) weights.
    fine: list[bool]  # For each piece: an outcome, which needs more digits than a covariate.
    subsets: list[Ints]  # Rows among `samples`, for the first piece alone.
