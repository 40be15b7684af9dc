"""Which variants each window and named set holds. The variants need not be sorted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Ints, texts, to_arrow, to_numpy
from gwas2stage.commands.sets.set_file import NamedSets
from gwas2stage.genome import UNPLACED, Genome, encode_chromosomes
from gwas2stage.genotypes.selection import gathered, within
from gwas2stage.options.genotypes import Region

# `first` and `stop` bound the set's members. A named set has no window size, and an index into the names.
_SET = np.dtype(
    [(name, np.int64) for name in ("first", "stop", "window", "name", "chromosome", "start", "end")]
)
_NOWHERE = -1  # The chromosome of a set that spans several.


class Sites:
    """What sets need of the variant records, in file order."""

    def __init__(self, tables: Iterator[pa.Table], wanted_ids: Sequence[str], genome: Genome) -> None:
        self.genome = genome
        classes: dict[str, int] = {}
        spellings: dict[str, int] = {}
        pieces = [tuple(np.empty(0, kind) for kind in (np.int32, np.int32, np.int64, np.int64, bool))]
        wanted, count = texts(wanted_ids), 0
        self.by_id: dict[str, list[int]] = defaultdict(list)
        for table in gathered(tables, len(wanted)):
            names, codes = encode_chromosomes(table["chromosome"])
            numbers = np.array([spellings.setdefault(name, len(spellings)) for name in names], np.int32)
            effect_first = pc.less(table["effect_allele"], table["other_allele"])
            columns = map(to_numpy, (table["locator"], table["base_pair_location"], effect_first))
            labels, labelled = genome.classify(table)
            places = np.array([classes.setdefault(label, len(classes)) for label in labels], np.int32)
            pieces.append((numbers[codes], places[labelled], *columns))
            if len(wanted):
                found = to_numpy(pc.index_in(table["id"], wanted), null=-1)
                for row in np.flatnonzero(found >= 0).tolist():
                    self.by_id[wanted_ids[found[row]]].append(count + row)
            count += len(table)
        spelt, self.classes, self.locators, self.positions, self.effect_first = map(
            np.concatenate, zip(*pieces, strict=True)
        )
        self.class_names = list(classes)  # With `classes`, as `Genome.classify` gives them.
        # A chromosome goes by its first spelling.
        self.names = list(spellings)
        self.numbers: dict[str, int] = {}
        merged = [
            self.numbers.setdefault(genome.canonical(name), number) for name, number in spellings.items()
        ]
        self.chromosomes = np.array(merged, np.int32)[spelt]

    def places(self, variants: Ints) -> pa.Table:
        chromosomes = texts(self.names).take(to_arrow(self.chromosomes[variants]))
        return pa.table({"chromosome": chromosomes, "base_pair_location": to_arrow(self.positions[variants])})


@dataclass(frozen=True)
class _Placed:
    """The variants that have a chromosome and a position, sorted by them."""

    variants: Ints
    chromosomes: Ints
    positions: Ints

    @classmethod
    def of(cls, sites: Sites) -> "_Placed":
        placed = np.flatnonzero(
            (sites.positions > 0) & (sites.chromosomes != sites.numbers.get(UNPLACED, _NOWHERE))
        )
        order = placed[np.lexsort((sites.positions[placed], sites.chromosomes[placed]))]
        return cls(order, sites.chromosomes[order], sites.positions[order])

    def windows(self, size: int) -> np.ndarray:
        index = (self.positions - 1) // size
        firsts = np.flatnonzero(np.diff(index, prepend=-1) | np.diff(self.chromosomes, prepend=-1))
        sets = np.zeros(len(firsts), _SET)
        sets["first"], sets["stop"] = firsts, np.append(firsts, len(index))[1:]
        sets["window"], sets["chromosome"] = size, self.chromosomes[firsts]
        sets["start"], sets["end"] = index[firsts] * size + 1, (index[firsts] + 1) * size
        return sets

    def between(self, chromosome: int, start: int, end: int) -> Ints:
        first, stop = np.searchsorted(self.chromosomes, np.array([chromosome, chromosome + 1], np.int32))
        low, high = np.searchsorted(self.positions[first:stop], [start, end + 1])
        return self.variants[first + low : first + high]


def _named_members(
    sites: Sites, placed: _Placed, named: NamedSets
) -> Iterator[tuple[str, Ints, Sequence[int]]]:
    """Each set's name, its variants, and positions that span it."""
    for name, regions in named.regions.items():
        numbered = [(sites.numbers.get(sites.genome.canonical(at), _NOWHERE), *span) for at, *span in regions]
        found = [placed.between(*region) for region in numbered]
        used = {sites.chromosomes[members[0]] for members in found if len(members)}
        ends = [end for number, *span in numbered if number in used for end in span]
        yield name, np.unique(np.concatenate(found)), ends
    for name, ids in named.variant_ids.items():
        members = np.unique(np.array([row for word in ids for row in sites.by_id.get(word, ())], np.int64))
        yield name, members, sites.positions[members].tolist()


class SetLayout:
    """The sets that hold a variant, in the order of their first. Of nested sets the outer one leads."""

    def __init__(
        self,
        tables: Iterator[pa.Table],
        windows: Sequence[int],
        named: NamedSets | None,
        regions: Sequence[Region] | None,
        genome: Genome,
    ) -> None:
        """With `regions`, only the sets whose first variant is in one."""
        named = named or NamedSets({}, {})
        wanted = list(dict.fromkeys(name for ids in named.variant_ids.values() for name in ids))
        self.sites = sites = Sites(tables, wanted, genome)
        placed = _Placed.of(sites)
        members, rows = [placed.variants], []
        self._names: list[str] = []
        stop = len(placed.variants)
        for name, variants, span in _named_members(sites, placed, named):
            if len(variants):
                chromosomes = sites.chromosomes[variants]
                chromosome = chromosomes[0] if (chromosomes == chromosomes[0]).all() else _NOWHERE
                rows.append(
                    (stop, stop + len(variants), 0, len(self._names), chromosome, min(span), max(span))
                )
                stop += len(variants)
                members.append(variants)
                self._names.append(name)
        self._members = np.concatenate(members)
        sets = np.concatenate([*map(placed.windows, windows), np.array(rows, _SET)])
        leaders = self._members[sets["first"]]
        places = sites.positions[leaders], sites.chromosomes[leaders]
        order = np.lexsort((-sets["window"], sets["first"] - sets["stop"], *places))
        if regions is not None:
            order = order[within(sites.places(leaders[order]), regions, genome)]
        self._sets = sets[order]
        self.sizes = self._sets["stop"] - self._sets["first"]

        unplaced = len(sites.locators) - len(placed.variants)
        listed_sets = len(named.regions) + len(named.variant_ids)
        self.counts = {
            "unplaced_variants": unplaced if windows or named.regions else 0,
            "listed_variants": len(wanted),
            "listed_variants_not_found": len(wanted) - len(sites.by_id),
            "named_sets": listed_sets,
            "named_sets_without_variants": listed_sets - len(rows),
        }

    def __len__(self) -> int:
        return len(self._sets)

    def members(self, index: int) -> Ints:
        first, stop, *_ = self._sets[index].item()
        return self._members[first:stop]

    def columns(self, first: int, stop: int) -> dict[str, pa.Array]:
        """Those of the results that say what each set is."""
        sets, chromosomes = self._sets[first:stop], self.sites.names
        names = [
            f"{chromosomes[chromosome]}:{start}-{end}" if window else self._names[name]
            for _, _, window, name, chromosome, start, end in sets.tolist()
        ]
        somewhere = sets["chromosome"] != _NOWHERE
        return {
            "set": texts(names),
            "window": to_arrow(sets["window"], sets["window"] > 0),
            "chromosome": texts(chromosomes).take(to_arrow(sets["chromosome"], somewhere)),
            "start": to_arrow(sets["start"], somewhere),
            "end": to_arrow(sets["end"], somewhere),
        }
