"""All that the report says of one trait and test, gathered from a stream of row groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pyarrow as pa

from gwas2stage.approaches import APPROACHES, RECOMMENDED
from gwas2stage.arrays import Bools, Floats, to_numpy
from gwas2stage.commands.report.calibration import Calibration, PValueCounts, farthest_tail
from gwas2stage.commands.report.families import Family
from gwas2stage.commands.report.leads import Candidates, Hits, Lead
from gwas2stage.commands.report.points import STRONGEST, Genome, Points, strength_share
from gwas2stage.errors import InputError
from gwas2stage.record import (
    TraitRecord,
)
from gwas2stage.results.finished import Results, shareable, stream
from gwas2stage.results.schema import VARIANTS

ALL = "All"
SHRINKAGE_P, SHRINKAGE_RANGE = 0.05, (-0.5, 2.5)


def _pairs(approaches: Sequence[str]) -> list[tuple[str, str]]:
    """The adjusted and the unadjusted approach of each outcome that has both."""
    rows = [APPROACHES[name] for name in approaches]
    return [
        (one.name, other.name)
        for one in rows
        for other in rows
        if one.outcome == other.outcome and one.adjusted and not other.adjusted
    ]


class Scatters:
    """The points of the figures. Pairs are (adjusted, unadjusted)."""

    def __init__(self, genome: Genome, approaches: Sequence[str], with_shrinkage: bool) -> None:
        self.genome, self.manhattan = genome, Points()
        self.comparisons = {pair: Points() for pair in _pairs(approaches)}
        self.shrinkage = {pair: Points() for pair in self.comparisons if with_shrinkage}

    def add(
        self,
        tables: dict[str, pa.Table],
        strengths: dict[str, Floats],
        places: Floats,
        focus: str,
        shown: Bools,
    ) -> None:
        strengths = {name: np.where(shown, values, np.nan) for name, values in strengths.items()}
        shares = {name: strength_share(values) for name, values in strengths.items()}
        self.manhattan.add(places, strengths[focus], places / self.genome.length, shares[focus])
        for (adjusted, unadjusted), points in self.comparisons.items():
            points.add(strengths[adjusted], strengths[unadjusted], shares[adjusted], shares[unadjusted])
        for (adjusted, unadjusted), points in self.shrinkage.items():
            # A ratio says nothing where its denominator is mostly noise.
            rows = strengths[adjusted] > -np.log10(SHRINKAGE_P)
            r2 = to_numpy(tables[focus]["covariate_r2"])[rows]
            ratios = to_numpy(tables[unadjusted]["beta"])[rows] / to_numpy(tables[adjusted]["beta"])[rows]
            low, high = SHRINKAGE_RANGE
            points.add(r2, ratios, np.sqrt(r2), (ratios - low) / (high - low))


@dataclass(frozen=True)
class Digest:
    trait: str
    model: TraitRecord
    family: Family
    focus: str  # The recommended approach if it was run, or else the best stand-in.
    calibrations: dict[str, dict[str, Calibration]]  # By stratum, ALL first, and then by approach.
    hits: Hits
    leads: list[Lead]
    scatters: Scatters | None
    mac: float  # A row with fewer minor alleles is counted, and never shown by itself.

    @property
    def approaches(self) -> list[str]:
        return list(self.model.approaches)

    @property
    def overall(self) -> dict[str, Calibration]:
        return self.calibrations[ALL]

    @property
    def tested(self) -> int:
        return max(item.tested for item in self.overall.values())

    @property
    def hidden(self) -> int:
        return max(item.tested - item.shown for item in self.overall.values())

    @property
    def tail_p(self) -> float:
        return self.overall[self.focus].tail_p


def _focus(model: TraitRecord) -> str:
    names = list(model.approaches)
    preferred = [model.recommended, RECOMMENDED, *(name for name in names if APPROACHES[name].adjusted)]
    return next(name for name in [*preferred, *names] if name in names)


def _calibrations(
    counts: dict[str, PValueCounts], family: Family, with_qq: bool
) -> dict[str, dict[str, Calibration]]:
    tested = np.max([item.tested for item in counts.values()], axis=0)
    tail, strata = farthest_tail(int(tested.sum())), {ALL: slice(None)}
    if np.count_nonzero(tested) > 1:
        strata |= {family.strata[index]: slice(index, index + 1) for index in np.flatnonzero(tested)}
    return {
        label: {name: item.calibration(span, tail, with_qq) for name, item in counts.items()}
        for label, span in strata.items()
    }


def digest(results: Results, trait: str, family: Family, with_figures: bool, mac: float) -> Digest:
    model = results.run.null_models[trait]
    approaches, focus = list(model.approaches), _focus(model)
    located = ["chromosome", family.position]
    genome = Genome(stream(results, trait, focus, located), family.position, results.run.genome)
    scatters = Scatters(genome, approaches, results.run.table == VARIANTS) if with_figures else None

    columns = {name: [family.strength] for name in approaches}
    columns[focus] += [*located, family.stratifier, "minor_allele_count"]
    if scatters and scatters.shrinkage:
        columns[focus].append("covariate_r2")
        for pair in scatters.shrinkage:
            for name in pair:
                columns[name].append("beta")

    counts = {name: PValueCounts(len(family.strata)) for name in approaches}
    candidates = Candidates(family, approaches, focus)
    streams = (stream(results, trait, name, columns[name]) for name in approaches)
    for number, group in enumerate(zip_longest(*streams, fillvalue=())):
        if len(set(map(len, group))) > 1:
            raise InputError(
                f"{results.directory}: the approaches of {trait!r} differ in rows: repeat the run"
            )
        if not len(group[0]):
            continue
        tables = dict(zip(approaches, group, strict=True))
        strengths = {
            name: np.clip(to_numpy(table[family.strength]), 0, STRONGEST) for name, table in tables.items()
        }
        strata, places = family.strata_of(tables[focus]), genome.locate(tables[focus])
        shown = shareable(tables[focus], mac)
        for name in approaches:
            counts[name].add(strata, strengths[name], shown)
        tested = np.array([item.tested for item in counts.values()])
        minor_counts = to_numpy(tables[focus]["minor_allele_count"])
        candidates.add(
            number, np.array(list(strengths.values())), strata, places, minor_counts, shown, tested
        )
        if scatters:
            scatters.add(tables, strengths, places, focus, shown)

    hits = candidates.hits(np.array([item.tested for item in counts.values()]))
    leads = hits.leads(results, trait, genome)
    return Digest(
        trait, model, family, focus, _calibrations(counts, family, with_figures), hits, leads, scatters, mac
    )
