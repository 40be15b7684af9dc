"""Choosing variants by their records, before any genotype is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, texts, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.genotypes.chromosomes import canonical, encode_chromosomes, expand
from gwas2stage.genotypes.source import VARIANT_SCHEMA, Source
from gwas2stage.options.study import Region, VariantOptions
from gwas2stage.progress import log
from gwas2stage.samples.lists import read_words

NOTHING_SELECTED = "no variant passes --extract, --exclude, --chr and --region"


def within(table: pa.Table, regions: Sequence[Region]) -> Bools:
    names, codes = encode_chromosomes(table["chromosome"])
    positions = to_numpy(table["base_pair_location"])
    canonical_names = [canonical(name) for name in names]
    inside = np.zeros(len(table), bool)
    for region in regions:
        matches = np.equal(canonical_names, canonical(region.chromosome))
        if matches.any():
            inside |= matches[codes] & (positions >= region.start) & (positions <= region.end)
    return inside


def _listed(paths: Sequence[Path]) -> pa.Array | None:
    return pa.concat_arrays([read_words(path).cast(pa.string()) for path in paths]) if paths else None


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


@dataclass(frozen=True)
class VariantSelection:
    extract: pa.Array | None
    exclude: pa.Array | None
    region_lists: tuple[Sequence[Region], ...]  # A variant is inside a region of each list.

    @classmethod
    def read(cls, options: VariantOptions) -> "VariantSelection":
        chromosomes = [Region(name) for name in sorted(expand(options.chr))]
        regions = [options.region] if options.region else []
        return cls(
            _listed(options.extract), _listed(options.exclude), tuple(filter(None, (regions, chromosomes)))
        )

    def inside(self, regions: Sequence[Region]) -> "VariantSelection":
        return VariantSelection(self.extract, self.exclude, (regions, *self.region_lists))

    def variants(self, source: Source) -> Iterator[pa.Table]:
        """Non-empty tables of the chosen records."""
        tables = source.variants(self.region_lists[0] if self.region_lists else None)
        listed = sum(len(ids) for ids in (self.extract, self.exclude) if ids is not None)
        excluded = 0
        for table in gathered(tables, listed):
            keep = np.ones(len(table), bool)
            for regions in self.region_lists:
                keep &= within(table, regions)
            if self.extract is not None and keep.any():
                keep &= to_numpy(pc.is_in(table["id"], self.extract))
            if self.exclude is not None and keep.any():
                unwanted = keep & to_numpy(pc.is_in(table["id"], self.exclude))
                excluded += int(unwanted.sum())
                keep &= ~unwanted
            if keep.any():
                yield table if keep.all() else table.filter(to_arrow(keep))
        if self.exclude is not None and not excluded:
            log.warning("--exclude removes no variant")


def find_variants(source: Source, ids: Sequence[str]) -> pa.Table:
    """The one record of each ID, in file order, whatever the filters."""
    tables = list(VariantSelection(texts(ids), None, ()).variants(source))
    found = pa.concat_tables(tables) if tables else pa.Table.from_batches([], VARIANT_SCHEMA)
    counts = {entry["values"]: entry["counts"] for entry in found["id"].value_counts().to_pylist()}
    for name in ids:
        if name not in counts:
            raise InputError(f"the conditioning variant {name!r} is not in the genotype files")
        if counts[name] > 1:
            raise InputError(
                f"the conditioning variant {name!r} is ambiguous: {counts[name]} variants have that ID"
            )
    return found
