"""From a run's hits to the stretches of the genome that are its loci."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Floats, Ints, to_arrow, to_numpy
from gwas2stage.commands.loci.genotypes import Variants
from gwas2stage.commands.loci.options import LociOptions
from gwas2stage.errors import InputError
from gwas2stage.genome import UNPLACED, Span, united
from gwas2stage.genotypes.selection import VariantSelection
from gwas2stage.genotypes.source import VARIANT_SCHEMA, Source
from gwas2stage.options.genotypes import Region
from gwas2stage.progress import log
from gwas2stage.results.finished import CARRIER_COUNTS, Results, shareable, stream
from gwas2stage.results.tables import scheme_of

_LISTED_GAP = 100_000  # Spans this close are looked up as one, since each look-up has a cost.
_EXPLAINED_SHARE = 0.5  # A lead whose LD alone would give a hit this much of its z score takes that hit in.
_NEARBY = 10_000_000  # Further apart, only signals are compared, so the work does not grow with all pairs.
_SHADOW_SHARE = 0.75  # A hit near the threshold may fall below it by chance, but keeps this much of its t.
_SAME_T = 1e-3
# A variant that just misses the threshold may be the causal one, so a locus must reach such close proxies.
_NEAR_HIT_RATIO, _WEAKEST_NEAR_HIT, _PROXY_R2 = 1000, 1e-3, 0.5
_COLUMNS = ("trait", "chromosome", "base_pair_location", "beta", "standard_error", "p_value")
_FEW_TRAITS = 100


@dataclass(frozen=True)
class Hits:
    """These are one trait's hits and near hits on one chromosome, as the run gave them."""

    positions: Ints
    wald_t: Floats


def _rows_below(results: Results, approaches: Mapping[str, str], limit: float) -> Iterator[pa.Table]:
    """Give the rows of each trait under its approach with a p-value below `limit`, in one table a trait."""
    columns = [name for name in scheme_of(results.run).schema.names if name in (*_COLUMNS, *CARRIER_COUNTS)]
    groups: list[tuple[str | None, str]] = list(approaches.items())
    if len(groups) > _FEW_TRAITS and len(names := set(approaches.values())) == 1:
        groups = [(None, names.pop())]  # Many traits share their files, which one pass then reads once.
    for trait, approach in groups:
        tables = stream(results, trait, approach, columns)
        below = [table.filter(to_arrow(to_numpy(table["p_value"]) < limit)) for table in tables]
        if below := list(filter(len, below)):
            rows = pa.concat_tables(below).sort_by("trait")
            ends = to_numpy(pc.run_end_encode(rows["trait"].combine_chunks()).run_ends)
            yield from (rows.slice(start, end - start) for start, end in pairwise([0, *ends]))


def read_hits(
    results: Results, approaches: Mapping[str, str], threshold: float, mac: float
) -> dict[str, dict[str, Hits]]:
    """Return the hits of each trait under its approach, by canonical chromosome and then by trait."""
    hits: dict[str, dict[str, Hits]] = defaultdict(dict)
    rare = unplaced = 0
    near = max(threshold, min(threshold * _NEAR_HIT_RATIO, _WEAKEST_NEAR_HIT))
    for table in _rows_below(results, approaches, near):
        if (trait := table["trait"][0].as_py()) not in approaches:
            continue
        names, codes = results.run.genome.classify(table)
        positions, common = to_numpy(table["base_pair_location"]), shareable(table, mac)
        placed = (positions > 0) & np.not_equal(names, UNPLACED)[codes]
        is_hit = to_numpy(table["p_value"]) < threshold
        rare, unplaced = rare + int((is_hit & ~common).sum()), unplaced + int((is_hit & ~placed).sum())
        wald_t = to_numpy(pc.divide(table["beta"], table["standard_error"]))
        for name in set(names):  # Two spellings may have one name.
            if is_hit[own := common & placed & np.equal(names, name)[codes]].any():
                hits[name][trait] = Hits(positions[own], wald_t[own])
    if rare:
        log.warning(f"{rare:,} hits with fewer than {mac:g} minor alleles are left out: --mac 0 keeps them")
    if unplaced:
        log.warning(f"{unplaced:,} hits have no chromosome or position, and are in no locus")
    return hits


class Records:
    """It lists the run's variants in some spans of each chromosome, in one pass over the file."""

    def __init__(self, source: Source, selection: VariantSelection, spans: Mapping[str, Iterable[Span]]):
        self._spans = {name: united(own, _LISTED_GAP) for name, own in spans.items()}
        regions = [
            Region(spelling, *span)
            for name, own in self._spans.items()
            for span in own
            for spelling in ([name, "X"] if name == "XY" else [name])
        ]
        found = defaultdict(list)
        for table in selection.inside(regions).variants(source):
            names, codes = source.genome.classify(table)
            for code, name in enumerate(names):
                found[name].append(table.filter(to_arrow(codes == code)))
        none = VARIANT_SCHEMA.empty_table()
        self._tables = {
            name: pa.concat_tables(found[name] or [none]).sort_by("base_pair_location").combine_chunks()
            for name in spans
        }

    def cover(self, chromosome: str, spans: Iterable[Span]) -> bool:
        """Return whether every variant of the spans was listed."""
        return united([*self._spans[chromosome], *spans]) == self._spans[chromosome]

    def within(self, chromosome: str, spans: Iterable[Span]) -> pa.Table:
        """Return the records in some spans that do not overlap, in file order."""
        table = self._tables[chromosome]
        edges = np.searchsorted(to_numpy(table["base_pair_location"]), np.add(list(spans), [0, 1]))
        return table.take(to_arrow(np.concatenate([np.arange(*pair) for pair in edges]))).sort_by("locator")


def check_hits(stretch: Variants, hits: Hits, where: str) -> None:
    """The strongest variant at each hit's position must give what it gave in the run."""
    places, tests = np.unique(hits.positions), stretch.sums.given([])
    then, now = np.zeros((2, len(places)))
    np.maximum.at(then, np.searchsorted(places, hits.positions), abs(hits.wald_t))
    np.maximum.at(now, np.searchsorted(places, stretch.positions), abs(tests.beta / tests.standard_error))
    if (differs := abs(now - then) > _SAME_T * then).any():
        first = differs.argmax()
        raise InputError(
            f"{where}:{places[first]} now has a t of {now[first]:.4g}, and had {then[first]:.4g} in the run:"
            " the genotypes or the null models have changed, so restore them, or repeat the scan"
        )


def clump(stretch: Variants, threshold: float, options: LociOptions) -> list[Span]:
    """Return the loci of the hits among some variants.

    The strongest hit that is still free takes in the free hits nearby that are in LD with it, and its close
    proxies among the near hits. It and they span a locus, with its flanks, and loci that overlap are one.
    """
    sums, positions, spans = stretch.sums, stretch.positions, []
    is_hit, z = sums.given([]).p_value < threshold, sums.scores / np.sqrt(sums.variances)
    free, reach = np.ones(len(z), bool), min(_NEARBY, options.ld_window or _NEARBY)
    for lead in np.argsort(-abs(z), kind="stable"):
        if not (is_hit[lead] and free[lead]):
            continue
        near = np.flatnonzero(free & (abs(positions - positions[lead]) <= reach))
        linkage = stretch.linkage_among(lead, near)
        expected = z[lead] * linkage.covariances / np.sqrt(sums.variances[near] * sums.variances[lead])
        linked = (linkage.r2 >= options.r2) | (expected / z[near] >= _EXPLAINED_SHARE) | (near == lead)
        members = near[linked & (is_hit[near] | (linkage.r2 >= _PROXY_R2))]
        free[members] = False
        first, last = int(positions[members].min()), int(positions[members].max())
        spans.append((max(first - options.flank, 1), last + options.flank))
    return united(spans)


def join_shadows(leads: Variants, spans: list[Span], threshold: float, options: LociOptions) -> list[Span]:
    """Return the loci, with each joined to any other whose signals explain one of its `leads` away."""
    sums, positions, bridges = leads.sums, leads.positions, []
    alone = sums.given([])
    for start, end in spans:
        own = (positions >= start) & (positions <= end)
        beside = sums.given(np.flatnonzero(own).tolist())
        kept = abs(beside.beta / beside.standard_error / (alone.beta / alone.standard_error)) > _SHADOW_SHARE
        shadows = ~own & (alone.p_value < threshold) & ~(beside.p_value < threshold) & ~kept
        shadows &= np.maximum(start - positions, positions - end) <= (options.ld_window or np.inf)
        bridges += [(min(start, place), max(end, place)) for place in positions[shadows].tolist()]
    return united([*spans, *bridges])
