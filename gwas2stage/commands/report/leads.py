"""The hits of a trait's approaches side by side, and the few that stand for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gwas2stage.arrays import Bools, Floats, Ints, to_arrow
from gwas2stage.commands.report.families import Family, Variants
from gwas2stage.commands.report.points import Genome
from gwas2stage.results.finished import Results, stream
from gwas2stage.results.tables.variants import FEW_MINOR_ALLELES

LOCUS_BP = 500_000
MOST_LEADS, MOST_DISPUTED_LEADS, _FEWEST_LEADS = 20, 10, 5
_STRONGEST_OF_GROUP = 50  # Kept even if they are no hits, so that a trait without any has leads.


@dataclass(frozen=True)
class Lead:
    rows: dict[str, dict[str, Any]]  # By approach.
    hit_under: set[str]


@dataclass(frozen=True)
class Hits:
    family: Family
    approaches: Sequence[str]
    focus: str
    records: NDArray[np.void]  # As `Candidates` makes them.
    thresholds: Floats  # (approaches, strata)
    passing: Bools  # (approaches, records)

    def under(self, approach: str) -> Bools:
        return self.passing[self.approaches.index(approach)]

    def strengths(self, approach: str) -> Floats:
        return self.records["strengths"][:, self.approaches.index(approach)]

    def count(self, approach: str) -> int:
        return int(self.under(approach).sum())

    def count_sparse(self, approach: str) -> int:
        return int((self.under(approach) & (self.records["minor_count"] < FEW_MINOR_ALLELES)).sum())

    def count_beyond_focus(self, approach: str) -> int:
        return int((self.under(approach) & ~self.under(self.focus)).sum())

    @property
    def under_any(self) -> int:
        return int(self.passing.any(axis=0).sum())

    @property
    def hidden(self) -> int:
        """Those under any approach that may not be shown."""
        return int((self.passing.any(axis=0) & ~self.records["shown"]).sum())

    @property
    def under_all(self) -> int:
        return int(self.passing.all(axis=0).sum())

    def _choose(self, genome: Genome) -> list[int]:
        """The focus's hits, then those of the other approaches alone, then the focus's next strongest."""
        places, contigs = self.records["place"], genome.contigs_at(self.records["place"])
        own, strongest = self.strengths(self.focus), np.fmax.reduce(self.records["strengths"], axis=1)
        free, chosen = self.records["shown"].copy(), list[int]()

        def take(among: Bools, strengths: Floats, count: int) -> None:
            for _ in range(count):
                if not len(open_rows := np.flatnonzero(among & free)):
                    return
                lead = int(open_rows[strengths[open_rows].argmax()])
                chosen.append(lead)
                free[lead] = False
                is_placed = not np.isnan(places[lead]) and genome.labels[contigs[lead]] != "0"
                if is_placed and isinstance(self.family, Variants):
                    free[(contigs == contigs[lead]) & (np.abs(places - places[lead]) <= LOCUS_BP)] = False

        is_hit, is_own_hit = self.passing.any(axis=0), self.under(self.focus)
        take(is_own_hit, own, MOST_LEADS)
        take(is_hit & ~is_own_hit, strongest, MOST_DISPUTED_LEADS)
        take(~is_hit & ~np.isnan(own), own, _FEWEST_LEADS - len(chosen))
        return chosen

    def leads(self, results: Results, trait: str, genome: Genome) -> list[Lead]:
        """Only the row groups that hold them are read again."""
        chosen = self._choose(genome)
        records = self.records[chosen]
        leads = [Lead({}, set(compress(self.approaches, self.passing[:, lead]))) for lead in chosen]
        groups = sorted(set(records["group"].tolist()))
        for name in self.approaches:
            columns = (
                None if name == self.focus else [self.family.strength, *filter(None, [self.family.beta])]
            )
            for group, table in zip(groups, stream(results, trait, name, columns, groups), strict=False):
                wanted = np.flatnonzero(records["group"] == group)
                for index, row in zip(
                    wanted, table.take(to_arrow(records["row"][wanted])).to_pylist(), strict=True
                ):
                    leads[index].rows[name] = row
        return leads


class Candidates:
    """The rows that may prove to be hits: a Bonferroni threshold only tightens as rows are added."""

    def __init__(self, family: Family, approaches: Sequence[str], focus: str) -> None:
        self._family, self._approaches, self._focus = family, approaches, focus
        whole = [(name, np.int32) for name in ("group", "row", "stratum")]
        self._type = np.dtype(
            [
                *whole,
                ("place", float),
                ("minor_count", float),
                ("shown", bool),
                ("strengths", float, (len(approaches),)),
            ]
        )
        self._kept = [np.empty(0, self._type)]

    def add(
        self,
        group: int,
        strengths: Floats,
        strata: Ints,
        places: Floats,
        minor_counts: Floats,
        shown: Bools,
        tested: Ints,
    ) -> None:
        """`strengths` is (approaches, rows), and `tested` counts (approaches, strata) so far."""
        keep = np.logical_or.reduce(strengths > self._family.thresholds(tested)[:, strata])
        own = np.where(shown, strengths[self._approaches.index(self._focus)], np.nan)
        keep[np.argpartition(-own, min(_STRONGEST_OF_GROUP, len(own) - 1))[:_STRONGEST_OF_GROUP]] = True
        rows = np.flatnonzero(keep)
        records = np.empty(len(rows), self._type)
        values = (
            group,
            rows,
            strata[rows],
            places[rows],
            minor_counts[rows],
            shown[rows],
            strengths[:, rows].T,
        )
        for name, column in zip(self._type.names or (), values, strict=True):
            records[name] = column
        self._kept.append(records)

    def hits(self, tested: Ints) -> Hits:
        records, thresholds = np.concatenate(self._kept), self._family.thresholds(tested)
        passing = thresholds[:, records["stratum"]] < records["strengths"].T
        return Hits(self._family, self._approaches, self._focus, records, thresholds, passing)
