"""What differs between the report of a scan and that of a set run."""

from abc import ABC, abstractmethod

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Floats, Ints, to_numpy
from gwas2stage.record import (
    RunRecord,
)
from gwas2stage.results.schema import GENOME_WIDE_P, GENOME_WIDE_STRENGTH, VARIANTS
from gwas2stage.results.tables.sets import bonferroni_strength
from gwas2stage.results.tables.variants import frequency_bins


class Family(ABC):
    """One test of every row. The rows fall into strata, in each of which calibration is judged."""

    test: str
    unit: str
    strength: str  # The column of -log10 p.
    beta: str | None
    position: str
    name: str  # The column that names a row.
    stratifier: str
    strata_title: str
    strata: list[str]
    significance: str

    @abstractmethod
    def strata_of(self, table: pa.Table) -> Ints: ...

    @abstractmethod
    def thresholds(self, tested: Ints) -> Floats:
        """The -log10 p that a hit passes, in each family of that many tests."""


class Variants(Family):
    test, unit, strength, beta = "Wald", "variant", "neg_log_10_p_value", "beta"
    position, name, stratifier = "base_pair_location", "id", "effect_allele_frequency"
    strata_title, significance = "Minor allele frequency", f"p < {GENOME_WIDE_P:.0e}".replace("-0", "-")

    def __init__(self) -> None:
        self.strata = ["MAF ≥ 5%", "MAF 1 to 5%", "MAF < 1%"]

    def strata_of(self, table: pa.Table) -> Ints:
        return 2 - frequency_bins(to_numpy(table[self.stratifier]))

    def thresholds(self, tested: Ints) -> Floats:
        return np.full(tested.shape, GENOME_WIDE_STRENGTH)


def _window_label(size: int) -> str:
    if not size:
        return "Named sets"
    return f"{size / 1000:,.10g} kb" if size >= 1000 else f"{size} bp"


class Sets(Family):
    unit, position, name, stratifier = "set", "start", "set", "window"
    strata_title, significance = "Window size", "Bonferroni at 5% within each kind of set"

    def __init__(self, test: str, windows: list[int | None]) -> None:
        self.test, self.strength = test, f"{test.lower()}_neg_log_10_p_value"
        self.beta = "burden_beta" if test == "Burden" else None
        self._sizes = sorted(size or 0 for size in windows)
        self.strata = [_window_label(size) for size in self._sizes]

    def strata_of(self, table: pa.Table) -> Ints:
        return np.searchsorted(self._sizes, to_numpy(table[self.stratifier], null=0))

    def thresholds(self, tested: Ints) -> Floats:
        return bonferroni_strength(tested)


def families_of(record: RunRecord) -> list[Family]:
    if record.table == VARIANTS:
        return [Variants()]
    return [Sets(test, record.windows or []) for test in ("SKAT", "Burden")]
