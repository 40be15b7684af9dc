"""What the report knows of one trait and test: its calibration and hits from the tallies, and its rows."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import special

from gwas2stage.approaches import APPROACHES, RECOMMENDED
from gwas2stage.arrays import Bools, Ints, to_numpy
from gwas2stage.commands.report.families import Family
from gwas2stage.record import TraitRecord
from gwas2stage.results.finished import Results, shareable
from gwas2stage.results.tables.variants import FEW_MINOR_ALLELES
from gwas2stage.results.tally_files import Totals
from gwas2stage.stats.inflation import bins_of, lambda_gc
from gwas2stage.threads import lazy

ALL = "All"
_TAILS = (2, 3, 4)  # As -log10 p.
_LEAST_EXPECTED = 20
# The lambda_gc of m independent null tests has a standard error of this over sqrt(m).
_MEDIAN_ERROR = 2.333
_ERRORS_BEYOND_CHANCE, _CHANCE = 3, 0.00135
_LEAST_LAMBDA_DEPARTURE, LEAST_TAIL_DEPARTURE = 1.05, 1.5


@dataclass(frozen=True)
class Calibration:
    """This says how the p-values of one approach in one stratum compare with those of a true null."""

    tested: int
    lambda_gc: float | None
    tail_p: float = 0
    in_tail: int = 0
    histogram: Ints = field(default_factory=lambda: np.zeros(0, int))  # In the bins of `stats.inflation`.

    @classmethod
    def of(cls, histogram: Ints, tail: int) -> "Calibration":
        """`tail` is the -log10 p at which the tail begins. A whole number is an edge of the bins."""
        in_tail = int(histogram[bins_of(np.float64(tail)) :].sum())
        return cls(int(histogram.sum()), lambda_gc(histogram), 10.0**-tail, in_tail, histogram)

    @property
    def expected(self) -> float:
        return self.tested * self.tail_p

    @property
    def tail_ratio(self) -> float:
        return self.in_tail / self.expected

    @property
    def lambda_range(self) -> tuple[float, float]:
        """The values that chance allows."""
        factor = math.exp(_ERRORS_BEYOND_CHANCE * _MEDIAN_ERROR / math.sqrt(max(self.tested, 1)))
        return 1 / factor, factor

    @property
    def tail_range(self) -> tuple[float, float]:
        """The ratios that chance allows."""
        low, high = np.ceil(special.pdtrik([_CHANCE, 1 - _CHANCE], self.expected)) / self.expected
        return low, high

    @property
    def lambda_verdict(self) -> int:
        """1 if inflated, -1 if deflated: by more than chance, and by enough to matter."""
        if self.lambda_gc is None:
            return 0
        factor = max(self.lambda_range[1], _LEAST_LAMBDA_DEPARTURE)
        return (self.lambda_gc > factor) - (self.lambda_gc < 1 / factor)

    @property
    def tail_verdict(self) -> int:
        if not self.tested:
            return 0
        low, high = self.tail_range
        many = int(self.tail_ratio > max(high, LEAST_TAIL_DEPARTURE))
        return many - int(self.tail_ratio < min(low, 1 / LEAST_TAIL_DEPARTURE))


def focus_of(model: TraitRecord) -> str:
    """The recommended approach if it was run, or else the best stand-in."""
    names = list(model.approaches)
    preferred = [model.recommended, RECOMMENDED, *(name for name in names if APPROACHES[name].adjusted)]
    return next(name for name in [*preferred, *names] if name in names)


class Digest:
    """A digest holds one trait's results in one family of tests, under every approach.

    A row with fewer than `mac` minor alleles is hidden: it is counted, and never shown by itself.
    """

    def __init__(self, trait: str, family: Family, totals: Mapping[str, Totals], mac: float) -> None:
        """`totals` has the tally of each approach that is wanted."""
        self.results, self.trait, self.family, self.mac = family.results, trait, family, mac
        self.model = self.results.run.null_models[trait]
        self.focus, test = focus_of(self.model), family.scheme.tests.index(family.test)
        histograms = {name: family.scheme.histograms(item.counts)[test] for name, item in totals.items()}
        if histograms[self.focus].any():  # The unadjusted approaches have no interaction tests.
            histograms = {name: counts for name, counts in histograms.items() if counts.any()}
        self.approaches, self._histograms = list(histograms), histograms
        self._totals = {name: totals[name] for name in histograms}
        tested = {name: counts.sum(axis=1, dtype=np.int64) for name, counts in histograms.items()}
        self.counts = most = np.max(list(tested.values()), axis=0)  # Of the tests in each stratum.
        self.tested = int(most.sum())
        # The farthest tail in which enough p-values are expected for their count to say something.
        tail = max((tail for tail in _TAILS if self.tested >= _LEAST_EXPECTED * 10**tail), default=_TAILS[0])
        self.tail_p = 10.0**-tail
        used = {label: [index] for label, index in family.strata.items() if most[index]}
        self.strata = {ALL: list(family.strata.values())} | (used if len(used) > 1 else {})
        self.calibrations = {
            label: {
                name: Calibration.of(item[indices].sum(axis=0), tail) for name, item in histograms.items()
            }
            for label, indices in self.strata.items()
        }
        self.overall = self.calibrations[ALL]
        self.thresholds = {name: family.thresholds(counts) for name, counts in tested.items()}

    @lazy
    def hits(self) -> pd.DataFrame:
        """A row for each hit under each approach."""
        family, frames = self.family, []
        for name, totals in self._totals.items():
            rows = family.possible_hits(self.trait, name, totals)
            passing = to_numpy(rows[family.column]) > self.thresholds[name][family.strata_of(rows)]
            frames.append(self.frame(rows.filter(passing)))
        return pd.concat(frames)

    @lazy
    def _hidden(self) -> dict[str, Ints]:
        """By approach, the (strata, BINS) histograms of the hidden rows."""
        family, hidden = self.family, {name: np.zeros_like(item) for name, item in self._histograms.items()}
        for name, counts in hidden.items() if self.mac else ():
            for table in family.rows(self.trait, name, [family.column, *family.stratifiers, *family.counts]):
                values = to_numpy(table[family.column])
                rows = ~shareable(table, self.mac) & ~np.isnan(values)
                np.add.at(counts, (family.strata_of(table)[rows], bins_of(values[rows])), 1)
        return hidden

    @property
    def hidden(self) -> int:
        return max(int(counts.sum()) for counts in self._hidden.values())

    def shown_bins(self, approach: str, stratum: str) -> Bools:
        """The bins of p-values that hold a row which may be shown."""
        return (self._histograms[approach] > self._hidden[approach])[self.strata[stratum]].any(axis=0)

    def frame(self, rows: pa.Table) -> pd.DataFrame:
        """The rows, with each one's `key` and whether it may be `shown`."""
        keyed = rows.append_column("key", self.family.keys(rows))
        return keyed.to_pandas().assign(shown=shareable(rows, self.mac))

    def hits_under(self, approach: str) -> pd.DataFrame:
        return self.hits[self.hits["approach"] == approach]

    def sparse_hits(self, approach: str) -> int:
        return int((self.hits_under(approach)["minor_allele_count"] < FEW_MINOR_ALLELES).sum())

    @property
    def unconfirmed(self) -> pd.DataFrame:
        """The hits of other approaches that the focus does not find."""
        return self.hits[~self.hits["key"].isin(self.hits_under(self.focus)["key"])]

    @property
    def disputed(self) -> int:
        """The number of rows that are hits under only some approaches."""
        return int((self.hits["key"].value_counts() < len(self.approaches)).sum())

    def shown_rows(self, approach: str, *columns: str) -> Iterator[pa.Table]:
        """The row groups without their hidden rows, with the test's -log10 p and these columns."""
        wanted = list(dict.fromkeys([self.family.column, *self.family.counts, *columns]))
        for table in self.family.rows(self.trait, approach, wanted):
            yield table.filter(shareable(table, self.mac))


def totals_of(results: Results, trait: str) -> dict[str, Totals]:
    return dict(zip(results.run.null_models[trait].approaches, results.tallies(trait), strict=True))
