"""What differs between the report of a scan and that of a set run."""

from abc import ABC, abstractmethod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Floats, Ints, to_numpy
from gwas2stage.record import GENOME_WIDE_P, RunRecord
from gwas2stage.results.schema import VARIANTS
from gwas2stage.results.tables.sets import bonferroni_strength
from gwas2stage.results.tables.variants import frequency_bins


class Family(ABC):
    """A family is one test of every row. Calibration is judged in each stratum of the rows."""

    test: str  # As the run's scheme names it.
    title: str
    unit: str
    prefix: str  # Of the test's columns.
    has_beta: bool
    position: str
    identity: tuple[str, ...]  # The columns that tell rows apart. The first does most of that alone.
    stratifiers: tuple[str, ...]
    strata_title: str
    strata: dict[str, int]  # Each label's index among the scheme's strata.
    significance: str

    @property
    def column(self) -> str:
        return f"{self.prefix}neg_log_10_p_value"

    def keys(self, table: pa.Table) -> pa.Array:
        """A text for each row, by which it is found under other approaches and traits."""
        words = (table[name].cast(pa.string()) for name in self.identity)
        return pc.binary_join_element_wise(*words, "\t", null_handling="replace")

    @abstractmethod
    def strata_of(self, table: pa.Table) -> Ints: ...

    @abstractmethod
    def thresholds(self, tested: Ints) -> Floats:
        """The -log10 p that a hit passes, in strata with these numbers of tests."""


class Variants(Family):
    """The Wald tests of a scan, by minor allele frequency."""

    test, title, unit, prefix, has_beta = "wald", "Wald", "variant", "", True
    position, stratifiers = "base_pair_location", ("effect_allele_frequency",)
    identity = ("base_pair_location", "chromosome", "id", "effect_allele", "other_allele")
    strata_title, significance = "Minor allele frequency", f"p < {GENOME_WIDE_P:.0e}".replace("-0", "-")

    def __init__(self) -> None:
        self.strata = {"MAF ≥ 5%": 2, "MAF 1 to 5%": 1, "MAF < 1%": 0}

    def strata_of(self, table: pa.Table) -> Ints:
        return frequency_bins(to_numpy(table["effect_allele_frequency"]))

    def thresholds(self, tested: Ints) -> Floats:
        return np.full(tested.shape, -np.log10(GENOME_WIDE_P))


def _window_label(size: int) -> str:
    if not size:
        return "Named sets"
    return f"{size / 1000:,.10g} kb" if size >= 1000 else f"{size} bp"


class Sets(Family):
    """One test of every set, by window size."""

    unit, position, identity, stratifiers = "set", "start", ("set", "window"), ("window",)
    strata_title, significance = "Window size", "Bonferroni at 5% within each kind of set"

    def __init__(self, title: str, windows: list[int | None]) -> None:
        self.test, self.title, self.prefix = title.lower(), title, f"{title.lower()}_"
        self.has_beta = title == "Burden"
        self._sizes = sorted(size or 0 for size in windows)
        self.strata = {_window_label(size): index for index, size in enumerate(self._sizes)}

    def strata_of(self, table: pa.Table) -> Ints:
        return np.searchsorted(self._sizes, to_numpy(table["window"], null=0))

    def thresholds(self, tested: Ints) -> Floats:
        return bonferroni_strength(tested)


def families_of(record: RunRecord) -> list[Family]:
    if record.table == VARIANTS:
        return [Variants()]
    return [Sets(title, record.windows or []) for title in ("SKAT", "Burden")]
