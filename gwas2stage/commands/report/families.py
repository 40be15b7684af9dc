"""The families of tests that a report follows, and what differs between them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Floats, Ints, to_numpy
from gwas2stage.results.finished import CARRIER_COUNTS, Results, stream
from gwas2stage.results.schema import VARIANTS
from gwas2stage.results.tables import scheme_of
from gwas2stage.results.tables.genes import GENE
from gwas2stage.results.tables.sets import SetScheme, bonferroni_strength
from gwas2stage.results.tables.variants import frequency_bins
from gwas2stage.results.tally_files import Totals

TITLES = {"skat": "SKAT", "skato": "SKAT-O", "acatv": "ACAT-V", "acato": "ACAT-O"}  # Others are plain words.
Where = tuple[str, Sequence[Any]] | None


class Family:
    """A family is one test of every row. Calibration is judged in each stratum of the rows."""

    unit: str
    position: str
    identity: tuple[str, ...]  # The columns that tell rows apart. The first does most of that alone.
    stratifiers: tuple[str, ...] = ()
    strata_title = ""
    strata: dict[str, int]  # Each label's index among the scheme's strata.
    significance: str

    def __init__(self, results: Results, test: str, prefix: str) -> None:
        """`test` is as the run's scheme names it, and `prefix` begins the names of its columns."""
        self.results, self.scheme, self.test, self.prefix = results, scheme_of(results.run), test, prefix
        self.title, self.column = TITLES.get(test, test.capitalize()), f"{prefix}neg_log_10_p_value"
        self.has_beta = f"{prefix}beta" in self.scheme.schema.names
        self.counts = [name for name in CARRIER_COUNTS if name in self.scheme.schema.names]

    def rows(
        self, trait: str, approach: str, columns: Sequence[str] | None = None, where: Where = None
    ) -> Iterator[pa.Table]:
        """The rows, a group at a time. `where` spares the reading of most that are not wanted."""
        return stream(self.results, trait, approach, columns, where)

    def possible_hits(self, trait: str, approach: str, totals: Totals) -> pa.Table:
        """The rows that are hits by this or another of the run's tests."""
        return self.scheme.conclude(*totals).hit_rows

    def keys(self, table: pa.Table) -> pa.Array:
        """A text for each row, by which it is found under other approaches and traits."""
        words = (table[name].cast(pa.string()) for name in self.identity)
        return pc.binary_join_element_wise(*words, "\t", null_handling="replace")

    def strata_of(self, table: pa.Table) -> Ints:
        assert isinstance(self.scheme, SetScheme)
        return self.scheme.strata_of(table)

    def thresholds(self, tested: Ints) -> Floats:
        """The -log10 p that a hit passes, in strata with these numbers of tests."""
        return bonferroni_strength(tested)


class Variants(Family):
    """A scan's Wald, interaction or joint tests are judged by minor allele frequency."""

    unit, position, stratifiers = "variant", "base_pair_location", ("effect_allele_frequency",)
    identity = ("base_pair_location", "chromosome", "id", "effect_allele", "other_allele")
    strata_title = "minor allele frequency"

    def __init__(self, results: Results, test: str) -> None:
        super().__init__(results, test, "" if test == "wald" else f"{test}_")
        self.strata = {"MAF ≥ 5%": 2, "MAF 1 to 5%": 1, "MAF < 1%": 0}
        self.significance = f"p < {results.run.hit_threshold:g}".replace("e-0", "e-")

    def strata_of(self, table: pa.Table) -> Ints:
        return frequency_bins(to_numpy(table["effect_allele_frequency"]))

    def thresholds(self, tested: Ints) -> Floats:
        return np.full(tested.shape, -np.log10(self.results.run.hit_threshold))


def window_label(size: float) -> str:
    if not size > 0:
        return "Named sets"
    return f"{size / 1000:,.10g} kb" if size >= 1000 else f"{size:.0f} bp"


class Sets(Family):
    """One test of every set is judged by window size."""

    unit, position, identity, stratifiers = "set", "start", ("set", "window"), ("window",)
    strata_title, significance = "window size", "Bonferroni at 5% within each kind of set"

    def __init__(self, results: Results, test: str) -> None:
        super().__init__(results, test, f"{test}_")
        sizes = sorted(size or 0 for size in results.run.windows or [])
        self.strata = {window_label(size): index for index, size in enumerate(sizes)}


class Masks(Family):
    """One test of a gene-based run is judged by mask, with the cut-offs and domains pooled."""

    unit, position, identity, stratifiers = "set", "start", ("set", "mask", "domain", "max_maf"), ("mask",)

    def __init__(self, results: Results, test: str) -> None:
        super().__init__(results, test, f"{test}_")
        self.strata = {name: index for index, name in enumerate(results.run.conventions["masks"])}


class Genes(Family):
    """Each gene has one p-value, over all its masks and tests. Its allele count is that of its best mask."""

    unit, position, identity, significance = "gene", "start", ("set",), "Bonferroni at 5% over the genes"

    def __init__(self, results: Results) -> None:
        super().__init__(results, GENE, "")
        self.strata, self._genes = {"Genes": 0}, results.genes()

    def rows(
        self, trait: str, approach: str, columns: Sequence[str] | None = None, where: Where = None
    ) -> Iterator[pa.Table]:
        own = self._genes[(self._genes["trait"] == trait) & (self._genes["approach"] == approach)]
        placed = own.assign(chromosome=own["chromosome"].where(own["start"].notna(), ""))
        yield pa.Table.from_pandas(placed, preserve_index=False)

    def possible_hits(self, trait: str, approach: str, totals: Totals) -> pa.Table:
        return next(self.rows(trait, approach))

    def strata_of(self, table: pa.Table) -> Ints:
        return np.zeros(len(table), np.intp)


def families_of(results: Results) -> list[Family]:
    """The families by which a run's hits are judged."""
    tests = scheme_of(results.run).tests
    if results.run.table == VARIANTS:
        return [Variants(results, test) for test in tests if test != "score"]
    return [Genes(results)] if GENE in tests else [Sets(results, test) for test in tests]
