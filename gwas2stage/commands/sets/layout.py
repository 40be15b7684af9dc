"""Which variants each window and named set holds. The variants need not be sorted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Ints, texts, to_arrow, to_numpy
from gwas2stage.commands.sets.annotations import Coded, Definitions
from gwas2stage.commands.sets.options import SetOptions
from gwas2stage.errors import InputError
from gwas2stage.genome import UNPLACED, Genome, encode_chromosomes
from gwas2stage.genotypes.selection import gathered, within
from gwas2stage.options.genotypes import Region
from gwas2stage.text.lines import shown

# `first` and `stop` bound the set's members. A named set has no window size, and an index into the names.
_SET = np.dtype(
    [(name, np.int64) for name in ("first", "stop", "window", "name", "chromosome", "start", "end")]
)
_NOWHERE = -1  # The chromosome of a set that spans several.
# One variant in one set. A member outside every domain has -1, and one without a weight of its own has NaN.
MEMBER = np.dtype(
    [(name, np.int64) for name in ("set", "variant", "category", "domain")] + [("weight", float)]
)
_PLACE = ["chromosome", "base_pair_location", "other_allele", "effect_allele"]
_RECORD = ["id", *_PLACE]
_FEW_FOUND = 0.05


def _spans(firsts: Ints, stops: Ints) -> Ints:
    """Return all the numbers from each first up to its stop, in turn."""
    sizes = stops - firsts
    return np.repeat(stops - np.cumsum(sizes), sizes) + np.arange(sizes.sum())


class Sites:
    """This holds what sets need of the variant records, in file order."""

    def __init__(
        self, tables: Iterator[pa.Table], wanted: pa.Array, genome: Genome, keep_records: bool, by_place: bool
    ) -> None:
        """`wanted` has the distinct IDs to look up. With `by_place`, CHROM:POS:REF:ALT is an ID too."""
        self.genome, self._wanted = genome, wanted
        classes: dict[str, int] = {}
        spellings: dict[str, int] = {}
        pieces = [tuple(np.empty(0, kind) for kind in (np.int32, np.int32, np.int64, np.int64, bool))]
        records, found, count = [], [np.empty((2, 0), np.int64)], 0
        for table in gathered(tables, len(wanted)):
            names, codes = encode_chromosomes(table["chromosome"])
            numbers = np.array([spellings.setdefault(name, len(spellings)) for name in names], np.int32)
            effect_first = pc.less(table["effect_allele"], table["other_allele"])
            columns = map(to_numpy, (table["locator"], table["base_pair_location"], effect_first))
            labels, labelled = genome.classify(table)
            places = np.array([classes.setdefault(label, len(classes)) for label in labels], np.int32)
            pieces.append((numbers[codes], places[labelled], *columns))
            id_columns = [table["id"]] if len(wanted) else []
            if by_place:
                parts = (table[name].cast(pa.string()) for name in _PLACE)
                id_columns.append(pc.binary_join_element_wise(*parts, texts([":"])[0]))
            for ids in id_columns:
                listed = to_numpy(pc.index_in(ids, wanted), null=-1)
                found.append(np.array([listed[listed >= 0], count + np.flatnonzero(listed >= 0)]))
            if keep_records:
                records.append(table.select(_RECORD))
            count += len(table)
        spelt, self.classes, self.locators, self.positions, self.effect_first = map(
            np.concatenate, zip(*pieces, strict=True)
        )
        matches = np.hstack(found)
        self._found_ids, self._found = matches[:, np.argsort(matches[0], kind="stable")]
        self._records = pa.concat_tables(records) if records else None
        self.class_names = list(classes)  # With `classes`, as `Genome.classify` gives them.
        # A chromosome goes by its first spelling.
        self.names = list(spellings)
        self.numbers: dict[str, int] = {}
        merged = [
            self.numbers.setdefault(genome.canonical(name), number) for name, number in spellings.items()
        ]
        self.chromosomes = np.array(merged, np.int32)[spelt]

    def find(self, ids: pa.Array) -> tuple[Ints, Ints]:
        """Return pairs of a place among `ids` and a variant with that ID. Variants may share an ID."""
        codes = to_numpy(pc.index_in(ids, self._wanted))
        firsts, stops = (np.searchsorted(self._found_ids, codes + step) for step in (0, 1))
        return np.repeat(np.arange(len(ids)), stops - firsts), self._found[_spans(firsts, stops)]

    def records(self, variants: Ints) -> dict[str, pa.Array]:
        """Return the names, places and alleles of some ascending variants, if the records were kept."""
        assert self._records is not None
        stretch = self._records.slice(variants[0], variants[-1] + 1 - variants[0])
        table = stretch.take(to_arrow(variants - variants[0]))
        return {name: pa.concat_arrays(table[name].chunks) for name in _RECORD}

    def places(self, variants: Ints) -> pa.Table:
        chromosomes = texts(self.names).take(to_arrow(self.chromosomes[variants]))
        return pa.table({"chromosome": chromosomes, "base_pair_location": to_arrow(self.positions[variants])})


@dataclass(frozen=True)
class _Placed:
    """These variants have a chromosome and a position, and are sorted by them."""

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


def _in_regions(sites: Sites, placed: _Placed, regions: Sequence[Region]) -> tuple[Ints, Sequence[int]]:
    """Return the variants in some regions, and positions that span them."""
    numbered = [(sites.numbers.get(sites.genome.canonical(at), _NOWHERE), *span) for at, *span in regions]
    found = [placed.between(*region) for region in numbered]
    used = {sites.chromosomes[members[0]] for members in found if len(members)}
    return np.unique(np.concatenate(found)), [
        end for number, *span in numbered if number in used for end in span
    ]


def _listed_ids(definitions: Definitions) -> tuple[pa.Array, Coded]:
    """Return the IDs that make up the named sets, and the set of each."""
    if definitions.annotations and not definitions.named:
        return definitions.annotations.ids, definitions.annotations.sets
    lists = definitions.named.variant_ids if definitions.named else {}
    codes = np.repeat(np.arange(len(lists)), np.array(list(map(len, lists.values())), int))
    return texts(chain(*lists.values())), Coded(list(lists), codes)


def _by_set(sets: Coded, entries: Ints, variants: Ints) -> Iterator[tuple[str, Ints, Ints]]:
    """Yield each set's name, its distinct variants in order, and an entry that gave each."""
    owners, count = sets.codes[entries].astype(np.int64), int(variants.max(initial=0)) + 1
    _, firsts = np.unique(owners * count + variants, return_index=True)
    cuts = np.searchsorted(owners[firsts], np.arange(1, len(sets.names) + 1))
    for name, own in zip(sets.names, np.split(firsts, cuts)[:-1], strict=True):
        yield name, variants[own], entries[own]


class _Annotator:
    """This gives the variants of a named set their categories, domains and weights."""

    def __init__(self, definitions: Definitions, sites: Sites, is_narrowed: bool) -> None:
        """`is_narrowed` says that the user chose among the variants, so most annotated ones may be absent."""
        self._annotations = annotations = definitions.annotations
        self._unannotated = np.array((0, 0, len(definitions.categories) - 1, -1, np.nan), MEMBER)
        self._sets: dict[str, tuple[Ints, Ints]] = {}
        self.counts = {"annotations": 0, "annotations_not_found": 0}
        if annotations and len(sites.locators):
            entries, variants = sites.find(annotations.ids)
            self._sets = {
                name: (own, rows) for name, own, rows in _by_set(annotations.sets, entries, variants)
            }
            is_found = np.bincount(entries, minlength=len(annotations.ids)) > 0
            self.counts = {"annotations": len(is_found), "annotations_not_found": int((~is_found).sum())}
            # The genotypes may be one chromosome's, or a small cohort's. But then either they have most
            # variants of the sets that they reach, or many of their own are annotated.
            reached = np.isin(annotations.sets.codes, annotations.sets.codes[entries])
            few = is_found.sum() < _FEW_FOUND * min(len(is_found), len(sites.locators))
            if not len(entries) or (few and not is_narrowed and is_found[reached].mean() < 0.5):
                unmatched = np.bincount(variants, minlength=len(sites.locators)).argmin(0, keepdims=True)
                theirs, ours = annotations.ids[int(is_found.argmin())], sites.records(unmatched)["id"][0]
                otherwise = ", or list the variants to test in --extract" if len(entries) else ""
                raise InputError(
                    f"{annotations.path}: only {is_found.sum():,} of its {len(is_found):,} variants are"
                    f" among the genotypes. It has IDs such as {shown(theirs.as_py())}, and they have"
                    f" {shown(ours.as_py())}: make the IDs agree{otherwise}"
                )

    def members(self, name: str, variants: Ints) -> np.ndarray:
        members = np.full(len(variants), self._unannotated)
        members["variant"] = variants
        if (annotations := self._annotations) and name in self._sets:
            annotated, entries = self._sets[name]
            _, own, theirs = np.intersect1d(variants, annotated, assume_unique=True, return_indices=True)
            members["category"][own] = annotations.categories.codes[entries[theirs]]
            members["weight"][own] = annotations.weights[entries[theirs]]
            if annotations.domains:
                members["domain"][own] = annotations.domains.codes[entries[theirs]]
        return members


class SetLayout:
    """These sets hold a variant, and are in the order of their first. Of nested sets the outer one leads."""

    def __init__(
        self,
        tables: Iterator[pa.Table],
        genome: Genome,
        options: SetOptions,
        definitions: Definitions,
        regions: Sequence[Region] | None,
        is_narrowed: bool,
    ) -> None:
        """With `regions`, there are only the sets whose first variant is in one."""
        ids, listed = _listed_ids(definitions)
        annotated = [definitions.annotations.ids] if definitions.annotations and definitions.named else []
        wanted = pc.unique(pa.concat_arrays([ids, *annotated]))
        by_place = bool(definitions.annotations and definitions.annotations.by_place)
        self.sites = sites = Sites(tables, wanted, genome, options.by_gene, by_place)
        placed, annotator = _Placed.of(sites), _Annotator(definitions, sites, is_narrowed)
        intervals = definitions.named.regions if definitions.named else {}
        entries, found = sites.find(ids)
        named = chain(
            ((name, *_in_regions(sites, placed, own)) for name, own in intervals.items()),
            ((name, own, sites.positions[own].tolist()) for name, own, _ in _by_set(listed, entries, found)),
        )
        self.in_masks = definitions.in_masks()
        self._names: list[str] = []
        members, rows, stop = [np.empty(0, MEMBER)], [], len(placed.variants)
        is_wanted = self.in_masks.sum(axis=1) > 0
        for name, variants, span in named:
            own = annotator.members(name, variants)
            if len(own := own[is_wanted[own["category"]] & (own["weight"] != 0)]):
                chromosomes = sites.chromosomes[variants]
                chromosome = chromosomes[0] if (chromosomes == chromosomes[0]).all() else _NOWHERE
                rows.append((stop, stop + len(own), 0, len(self._names), chromosome, min(span), max(span)))
                stop += len(own)
                members.append(own)
                self._names.append(name)
        # The windows' variants come first. They may be a whole genome's, so they are not held as MEMBERs.
        self._named_members, self._first_named = np.concatenate(members), len(placed.variants)
        self._variants = np.concatenate([placed.variants, self._named_members["variant"]])
        sets = np.concatenate([*map(placed.windows, options.window), np.array(rows, _SET)])
        leaders = self._variants[sets["first"]]
        places = sites.positions[leaders], sites.chromosomes[leaders]
        order = np.lexsort((-sets["window"], sets["first"] - sets["stop"], *places))
        if regions is not None:
            order = order[within(sites.places(leaders[order]), regions, genome)]
        self._sets = sets[order]
        self.sizes = self._sets["stop"] - self._sets["first"]

        unplaced = len(sites.locators) - len(placed.variants)
        listed_sets = len(intervals) + len(listed.names)
        listed_ids, found_ids = len(pc.unique(ids)), len(pc.unique(ids.take(to_arrow(entries))))
        self.counts = annotator.counts | {
            "unplaced_variants": unplaced if options.window or intervals else 0,
            "listed_variants": listed_ids if definitions.named else 0,
            "listed_variants_not_found": listed_ids - found_ids,
            "named_sets": listed_sets,
            "named_sets_without_variants": listed_sets - len(rows),
        }

    def __len__(self) -> int:
        return len(self._sets)

    def variants(self, index: int) -> Ints:
        first, stop, *_ = self._sets[index].item()
        return self._variants[first:stop]

    def members(self, sets: range) -> np.ndarray:
        """Return the MEMBERs of some sets, one set after another."""
        own = self._sets[sets.start : sets.stop]
        places = _spans(own["first"], own["stop"])
        members = np.full(len(places), np.array((0, 0, 0, -1, np.nan), MEMBER))
        is_named = places >= self._first_named
        members[is_named] = self._named_members[places[is_named] - self._first_named]
        members["set"] = np.repeat(sets, own["stop"] - own["first"])
        members["variant"] = self._variants[places]
        return members

    def columns(self, first: int, stop: int) -> dict[str, pa.Array]:
        """Return the columns of the results that say what each set is."""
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
