"""What the packed and the dosage kernel both provide."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gwas2stage.arrays import Floats, Ints, Numbers
from gwas2stage.compiled.jit import inline
from gwas2stage.genotypes.source import Block, Source

OBSERVED, TOTAL, SQUARES = range(3)


@inline
def mean_of(total: Numbers, observed: Numbers) -> Numbers:
    return total / np.maximum(observed, 1)


@inline
def squares_about(mean: Numbers, observed: Numbers, total: Numbers, squares: Numbers) -> Numbers:
    return squares - mean * (2 * total - mean * observed)


@inline
def centred_squares(observed: float, total: float, squares: float, magnitude: float) -> float:
    """The sum of squares about the mean: zero where it is only the rounding of sums of that `magnitude`."""
    centred = squares_about(mean_of(total, observed), observed, total, squares)
    return centred if centred > 1e-12 * magnitude else 0.0


@dataclass(frozen=True)
class Moments:
    """These sums over some samples are of each variant's observed dosages less its `baseline`."""

    samples: int
    sums: Floats  # (3, variants): the count of observed calls, their total, and their sum of squares
    baseline: Floats  # A whole number near the mean keeps the digits of a nearly constant dosage.

    @property
    def observed(self) -> Floats:
        return self.sums[OBSERVED]

    @property
    def missing(self) -> Floats:
        return self.samples - self.observed

    @property
    def allele_sum(self) -> Floats:
        return self.sums[TOTAL] + self.baseline * self.observed

    @property
    def mean(self) -> Floats:
        return self.baseline + mean_of(self.sums[TOTAL], self.observed)

    def take(self, variants: Ints) -> "Moments":
        return Moments(self.samples, self.sums.take(variants, axis=1), self.baseline[variants])

    def __sub__(self, other: "Moments") -> "Moments":
        return Moments(self.samples - other.samples, self.sums - other.sums, self.baseline)


@dataclass(frozen=True)
class Products:
    """Each column w of weights gives w'(g - baseline) over the observed calls, and its own total."""

    # (kinds, columns, variants). If any call is missing, a second kind sums the weights of those.
    sums: Floats
    totals: Floats  # (columns,): all the weights
    steps: Floats  # (columns,): each weight was rounded at random to a multiple of this


class Reading(Protocol):
    """A reading is what one block of genotypes gives on a panel's samples."""

    @property
    def moments(self) -> Moments: ...

    @property
    def products(self) -> Products: ...

    def refined(self, variants: Ints) -> "Reading | None":
        """Some of its variants at the next level of precision, if there is one."""


def products_about(reading: Reading, centre: Floats, columns: slice | Ints) -> Floats:
    """Return (columns, variants): the products with the observed dosages less `centre`."""
    sums, totals = reading.products.sums[:, columns], reading.products.totals[columns, None]
    return sums[0] - (totals - sums[1] if len(sums) > 1 else totals) * (centre - reading.moments.baseline)


class DenseProduct(Protocol):
    """It multiplies packed rows by int16 weights of shape (samples, terms), exactly."""

    sparse_share: float  # Up to this share of carriers, listing them is faster.

    def __init__(self, weights: Ints) -> None: ...

    def __call__(self, addresses: Ints, rows: Ints, terms: int, out: Ints) -> None:
        """out[row] = the sums of centred call x weight, for whole tiles of `rows` and `addresses`."""


class Panels(Protocol):
    """Panels hold columns of weights on some samples, and the first few columns on subsets of them."""

    def read(self, block: Any) -> list[Reading]:
        """On all the samples, and then on each subset."""


@dataclass(frozen=True)
class Weights:
    """A kernel builds its `Panels` from these."""

    file_samples: int
    samples: Ints  # Positions in the genotype file.
    columns: list[tuple[Ints, Floats]]  # Pieces side by side: rows among `samples`, and (rows, k) weights.
    fine: list[bool]  # For each piece: an outcome, which needs more digits than a covariate.
    subsets: list[Ints]  # Rows among `samples`, for the first piece alone.
    rough: bool = False  # Start with few digits, since most variants will need no more.


class Counter(Protocol):
    """It counts the calls of some samples, and lists their carriers."""

    def moments(self, block: Any) -> Moments: ...

    def carriers(
        self, block: Any, variants: Ints, major: Ints, moments: Moments
    ) -> tuple[Ints, Ints, Floats]:
        """For `variants`, the dosages that differ from `major` (0 or 2): row starts, samples and values."""


class Kernel(Protocol):
    """A kernel is a way to multiply genotypes. The modules `dosage` and `packed.panels` are the two."""

    NAME: str
    BLOCK_BYTES_PER_CALL: float
    LEAST_BLOCK_VARIANTS: int  # Enough to repay a pass over the weights.

    def read(self, source: Source, locators: Ints) -> Block:
        """The genotypes, in the form that the rest takes."""

    @property
    def Panels(self) -> Callable[[Weights], Panels]: ...

    @property
    def Counter(self) -> Callable[[Ints, int], Counter]: ...

    def blanker(self, heterozygous: Ints, every: Ints, file_samples: int) -> Callable[[Any], None]:
        """A function that makes missing the heterozygous calls of some samples, and every call of others."""
