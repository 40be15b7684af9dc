"""`sets`: tests of windows, genes and other sets of variants."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gwas2stage.arrays import Ints
from gwas2stage.commands.scan.catalogue import check_filters
from gwas2stage.commands.sets.annotations import Masks, read_definitions
from gwas2stage.commands.sets.chunk import SetChunk
from gwas2stage.commands.sets.layout import SetLayout
from gwas2stage.commands.sets.options import GROUPS, SINGLETON, SetOptions
from gwas2stage.commands.sets.reader import SetReader
from gwas2stage.engine.blocks import Blocks
from gwas2stage.engine.execute import execute
from gwas2stage.engine.job import Pass
from gwas2stage.engine.request import Request
from gwas2stage.errors import InputError
from gwas2stage.genotypes.selection import NOTHING_SELECTED, VariantSelection
from gwas2stage.genotypes.source import Source, Stretch
from gwas2stage.options.genotypes import Region
from gwas2stage.options.run import Shard
from gwas2stage.products import choose_kernel
from gwas2stage.results.finished import Results, with_temporary_out
from gwas2stage.stats.spectrum import MOST_EXACT_VARIANTS
from gwas2stage.study.fitting import Study

_CHUNK_MEMBERS, _CHUNK_CELLS = 2**16, 2**21  # For each thread; and the p-values of all traits.
_ROW_BYTES, _TEST_BYTES = 50, 35
_SET_COST, _EIGENVALUE_COST = 20, 1e-5  # Beside 1 for reading a variant: per set, and per variant cubed.


class _SetJob:
    """This cuts a shard's sets into chunks."""

    def __init__(self, plan: "_SetPlan", study: Study) -> None:
        request, layout, self._first = plan.request, plan.layout, plan.first
        blocks = Blocks(plan.source, plan.kernel, study, plan.chromosomes)
        # With masks, --mac applies to a row's total, so that a mask keeps its ultra-rare variants.
        options, least_count = plan.options, request.quality.mac * plan.options.has_masks
        filters = replace(request.quality, mac=0) if options.has_masks else request.quality
        reader = SetReader(blocks, layout.sites, filters, options.max_maf)
        self._chunk = partial(SetChunk, reader, layout, plan.definitions, options, least_count)
        rows = len(plan.definitions.masks) * len(options.max_maf)
        self.size = plan.end - plan.first
        fitting = min(
            _CHUNK_MEMBERS * request.threads * len(layout) / max(layout.sizes.sum(), 1),
            _CHUNK_CELLS / (len(study.groups) * rows * len(options.tests)),
        )
        self.chunk_size = request.run.chunk_size or max(int(fitting), request.threads)
        self.passes = [Pass(range(len(study.groups)), self.size)]
        self.output_bytes = (
            self.size * rows * (_ROW_BYTES + _TEST_BYTES * len(options.tests)) // (1 + options.by_gene)
        )
        matrices = 8 * 5 * min(int(layout.sizes.max(initial=0)), MOST_EXACT_VARIANTS) ** 2
        self.working_bytes = request.threads * (4 * blocks.bytes + matrices)

    def chunks(self, number: int, done: int) -> Iterator[SetChunk]:
        for start in range(done, max(self.size, 1), self.chunk_size):
            yield self._chunk(
                range(self._first + start, self._first + min(start + self.chunk_size, self.size))
            )


def _notes(counts: dict[str, int]) -> Iterator[str]:
    if unplaced := counts["unplaced_variants"]:
        yield f"{unplaced:,} variants on chromosome 0 or without a position are in no region"
    if listed := counts["listed_variants"]:
        yield f"{counts['listed_variants_not_found']:,} of {listed:,} listed variants were not found"
    if annotated := counts["annotations"]:
        yield f"{counts['annotations_not_found']:,} of {annotated:,} annotated variants were not found"
    if named := counts["named_sets"]:
        yield (
            f"{counts['named_sets_without_variants']:,} of {named:,} named sets hold no variant"
            + " of a mask" * bool(annotated)
        )


def _share(sizes: Ints, shard: Shard) -> tuple[int, int]:
    """Return the first and the end of a shard's sets, for shards of equal cost."""
    costs = np.cumsum(_SET_COST + sizes + _EIGENVALUE_COST * np.minimum(sizes, MOST_EXACT_VARIANTS) ** 3.0)
    first, end = np.searchsorted(
        costs / costs[-1], np.array([shard.number - 1, shard.number]) / shard.total, "right"
    )
    return int(first), int(end)


def _conventions(options: SetOptions, masks: Masks) -> dict[str, Any]:
    """Return the settings for run.json. Only a gene-based run has `masks`."""
    settings: dict[str, Any] = {"max_maf": list(options.max_maf), "weights": options.weights}
    settings |= {"set_tests": options.tests, "collapse_mac": options.ultra_rare_count}
    if options.by_gene:
        return settings | {"masks": masks}
    return settings | {"max_maf": SINGLETON if options.max_maf[0] == SINGLETON else float(options.max_maf[0])}


class _SetPlan:
    """This lays out the sets from the variant records, and chooses a shard's share of them."""

    def __init__(self, request: Request, source: Source) -> None:
        self.request, self.source, self.options = request, source, request.options(SetOptions)
        check_filters(request.quality, source)
        options, selection = self.options, VariantSelection.read(request.variants)
        self.definitions = read_definitions(options)
        regions = None if options.set_file or options.by_gene else request.shard_regions(source)
        if regions is not None:  # With the rest of each window that reaches into them.
            margin = max(self.options.window)
            selection = selection.inside([Region(name, a - margin, b + margin) for name, a, b in regions])
        is_narrowed = bool(request.variants.extract or request.variants.exclude or request.variants.region)
        self.layout = layout = SetLayout(
            selection.variants(source), source.genome, options, self.definitions, regions, is_narrowed
        )
        self.notes = list(_notes(layout.counts))
        if regions is None and not len(layout):
            cause = "; ".join(self.notes) if len(layout.sites.locators) else NOTHING_SELECTED
            raise InputError(
                f"{options.set_file or options.anno_file or '--window'}: no set holds a variant: {cause}"
            )
        self.first, self.end = _share(layout.sizes, request.shard) if regions is None else (0, len(layout))
        if regions is None:
            source.cover(Stretch("the sets", self.first, self.end, 0, len(layout)))
        self.notes.append(f"Sets: {self.end - self.first:,}")
        self.chromosomes = set(layout.sites.class_names)
        self.kernel = choose_kernel(source, request.run.kernel, int(layout.sizes.sum()))
        self.conventions = _conventions(options, self.definitions.masks)
        if (annotations := self.definitions.annotations) and not np.isnan(annotations.weights).all():
            self.conventions["weights"] = "file"
        self.windows: list[int | None] | None = (
            [None] if options.by_gene else [*options.window, *[None] * bool(options.set_file)]
        )

    def job(self, study: Study) -> _SetJob:
        return _SetJob(self, study)


def check_set_files(options: SetOptions) -> None:
    """Read the files that define the sets, so that a fault in them shows before any job is queued."""
    read_definitions(options)


@with_temporary_out
def sets(**options: Any) -> Results:
    """Test every window, named set or gene for every trait and approach.

    The keywords are the command's options: `sets(bfile="wgs", pheno="p.tsv", window=[5000], out="results")`.
    """
    return execute(Request.parse("sets", GROUPS, options), _SetPlan)
