"""Choosing variants by their records, before any genotype is read."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, texts, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.genome import Genome, encode_chromosomes
from gwas2stage.genotypes.source import NO_VARIANTS, Source
from gwas2stage.options.genotypes import Region, VariantOptions
from gwas2stage.progress import log
from gwas2stage.samples.lists import read_words
from gwas2stage.text.tables import listing

_GENOME_VARIANTS = 512
NOTHING_SELECTED = "no variant passes --extract, --exclude, --chr and --region"


def within(table: pa.Table, regions: Sequence[Region], genome: Genome) -> Bools:
    names, codes = encode_chromosomes(table["chromosome"])
    positions = to_numpy(table["base_pair_location"])
    canonical_names = [genome.canonical(name) for name in names]
    inside = np.zeros(len(table), bool)
    for region in regions:
        matches = np.equal(canonical_names, genome.canonical(region.chromosome))
        if matches.any():
            inside |= matches[codes] & (positions >= region.start) & (positions <= region.end)
    return inside


def _listed(paths: Sequence[Path]) -> pa.Array | None:
    lists = [read_words(path).cast(pa.string()) for path in paths]
    return pa.concat_arrays(lists).unique() if lists else None


def gathered(tables: Iterator[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Tables of more than `rows` rows, since each look-up in a list of IDs first hashes the whole list."""
    waiting, count = [], 0
    for table in tables:
        waiting.append(table)
        count += len(table)
        if count > rows:
            yield pa.concat_tables(waiting)
            waiting, count = [], 0
    if count:
        yield pa.concat_tables(waiting)


def _check_chromosomes(wanted: Collection[str], present: Collection[str], genome: Genome) -> None:
    """One list, such as 1-22,X, may serve a file for each chromosome. So a single match is enough."""
    absent = sorted(set(wanted).difference(map(genome.canonical, present)))
    if wanted and len(absent) == len(wanted):
        raise InputError(f"no variant passes --chr: the genotypes are on {listing(list(present))}")
    if strange := [name for name in absent if not genome.is_standard(name)]:
        log.warning(f"--chr names chromosomes that the genotypes do not have: {listing(strange)}")


@dataclass(frozen=True)
class VariantSelection:
    """A variant is selected if it passes all of these filters."""

    extract: pa.Array | None = None
    exclude: pa.Array | None = None
    chromosomes: Sequence[str] = ()  # As --chr gives them.
    region_lists: tuple[Sequence[Region], ...] = ()  # A variant is inside a region of each list.
    records: range | None = None  # As `Source.numbered` counts them.
    tells: bool = False  # Whether to say which of the user's IDs were not found.

    @classmethod
    def read(cls, options: VariantOptions) -> "VariantSelection":
        regions = ([options.region],) if options.region else ()
        return cls(_listed(options.extract), _listed(options.exclude), options.chr, regions, tells=True)

    def inside(self, regions: Sequence[Region]) -> "VariantSelection":
        return replace(self, region_lists=(regions, *self.region_lists), tells=False)

    def among(self, records: range) -> "VariantSelection":
        return replace(self, records=records, tells=False)

    def variants(self, source: Source) -> Iterator[pa.Table]:
        """Non-empty tables of the chosen records."""
        genome, wanted = source.genome, sorted(source.genome.expand(self.chromosomes))
        region_lists = [*self.region_lists, *([[Region(name) for name in wanted]] if wanted else [])]
        listed = sum(len(ids) for ids in (self.extract, self.exclude) if ids is not None)
        found, excluded = np.zeros(0 if self.extract is None else len(self.extract), bool), 0
        present = dict.fromkeys(source.indexed_chromosomes())
        if self.records is None:
            tables = source.variants(region_lists[0] if region_lists else None)
        else:  # Whether the genome can be human is judged by the whole file.
            present |= dict.fromkeys(source.spread(_GENOME_VARIANTS)["chromosome"].unique().to_pylist())
            tables = source.numbered(np.arange(self.records.start, self.records.stop))
        genome.check(present, source.files[0])
        for table in gathered(tables, listed):
            if fresh := [name for name in encode_chromosomes(table["chromosome"])[0] if name not in present]:
                present |= dict.fromkeys(fresh)
                genome.check(present, source.files[0])
            keep = np.ones(len(table), bool)
            for regions in region_lists:
                keep &= within(table, regions, genome)
            if self.extract is not None and keep.any():
                places = to_numpy(pc.index_in(table["id"], self.extract), null=-1)
                keep &= places >= 0
                found[places[keep]] = True
            if self.exclude is not None and keep.any():
                unwanted = keep & to_numpy(pc.is_in(table["id"], self.exclude))
                excluded += int(unwanted.sum())
                keep &= ~unwanted
            if keep.any():
                yield table if keep.all() else table.filter(to_arrow(keep))
        _check_chromosomes(wanted, present, genome)
        if self.tells and self.extract is not None and not found.all():
            log.warning(
                f"{(~found).sum():,} of the {len(found):,} --extract IDs were not found"
                f"{' within --chr and --region' if region_lists else ''},"
                f" such as {self.extract[int(found.argmin())].as_py()[:60]!r}"
            )
        if self.tells and self.exclude is not None and not excluded:
            log.warning("--exclude removes no variant")

    def sex_chromosomes(self, source: Source) -> set[str]:
        """Those of X and Y that hold a chosen variant."""
        tables = self.inside([Region("X"), Region("Y")]).variants(source)
        return {name for table in tables for name in source.genome.classify(table)[0]} - {"XY"}


def find_variants(source: Source, ids: Sequence[str]) -> pa.Table:
    """The one record of each ID, in file order, whatever the filters."""
    tables = list(VariantSelection(texts(ids)).variants(source))
    found = pa.concat_tables([NO_VARIANTS, *tables])
    counts = {entry["values"]: entry["counts"] for entry in found["id"].value_counts().to_pylist()}
    for name in ids:
        if name not in counts:
            raise InputError(f"the conditioning variant {name!r} is not in the genotype files")
        if counts[name] > 1:
            raise InputError(
                f"the conditioning variant {name!r} is ambiguous: {counts[name]} variants have that ID"
            )
    return found
