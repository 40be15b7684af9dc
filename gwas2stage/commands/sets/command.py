"""`sets`: SKAT and burden tests."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gwas2stage.arrays import Ints
from gwas2stage.commands.scan.catalogue import check_filters
from gwas2stage.commands.sets.chunk import MAX_SKAT_VARIANTS, SetChunk
from gwas2stage.commands.sets.layout import SetLayout
from gwas2stage.commands.sets.options import GROUPS, SetOptions
from gwas2stage.commands.sets.reader import SetReader
from gwas2stage.commands.sets.set_file import read_set_file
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
from gwas2stage.study.fitting import Study

_CHUNK_MEMBERS, _CHUNK_CELLS = 2**16, 2**20  # For each thread; and sets times traits times approaches.
_ROW_BYTES = 120
_SET_COST, _EIGENVALUE_COST = 20, 1e-5  # Beside 1 for reading a variant: per set, and per variant cubed.


class _SetJob:
    def __init__(self, plan: "_SetPlan", study: Study) -> None:
        request, layout, self._first = plan.request, plan.layout, plan.first
        blocks = Blocks(plan.source, plan.kernel, study, plan.chromosomes)
        reader = SetReader(blocks, layout.sites, request.quality, plan.options.max_maf)
        self._chunk = partial(SetChunk, reader, layout, plan.options.weights)
        self.size = plan.end - plan.first
        fitting = min(
            _CHUNK_MEMBERS * request.threads * len(layout) / max(layout.sizes.sum(), 1),
            _CHUNK_CELLS / len(study.groups),
        )
        self.chunk_size = request.run.chunk_size or max(int(fitting), request.threads)
        self.passes = [Pass(range(len(study.groups)), self.size)]
        self.output_bytes = self.size * _ROW_BYTES
        matrices = 8 * 5 * min(int(layout.sizes.max(initial=0)), MAX_SKAT_VARIANTS) ** 2
        self.working_bytes = request.threads * (4 * blocks.bytes + matrices)

    def chunks(self, number: int, done: int) -> Iterator[SetChunk]:
        for start in range(done, max(self.size, 1), self.chunk_size):
            yield self._chunk(self._first + start, min(self.chunk_size, self.size - start))


def _notes(counts: dict[str, int]) -> Iterator[str]:
    if unplaced := counts["unplaced_variants"]:
        yield f"{unplaced:,} variants on chromosome 0 or without a position are in no region"
    if listed := counts["listed_variants"]:
        yield f"{counts['listed_variants_not_found']:,} of {listed:,} listed variants were not found"
    if named := counts["named_sets"]:
        yield f"{counts['named_sets_without_variants']:,} of {named:,} named sets hold no variant"


def _share(sizes: Ints, shard: Shard) -> tuple[int, int]:
    """The first and the end of a shard's sets, for shards of equal cost."""
    costs = np.cumsum(_SET_COST + sizes + _EIGENVALUE_COST * np.minimum(sizes, MAX_SKAT_VARIANTS) ** 3.0)
    first, end = np.searchsorted(
        costs / costs[-1], np.array([shard.number - 1, shard.number]) / shard.total, "right"
    )
    return int(first), int(end)


class _SetPlan:
    def __init__(self, request: Request, source: Source) -> None:
        self.request, self.source, self.options = request, source, request.options(SetOptions)
        check_filters(request.quality, source)
        named = read_set_file(self.options.set_file) if self.options.set_file else None
        selection, regions = (
            VariantSelection.read(request.variants),
            None if named else request.shard_regions(source),
        )
        if regions is not None:  # With the rest of each window that reaches into them.
            margin = max(self.options.window)
            selection = selection.inside([Region(name, a - margin, b + margin) for name, a, b in regions])
        self.layout = layout = SetLayout(
            selection.variants(source), self.options.window, named, regions, source.genome
        )
        self.notes = list(_notes(layout.counts))
        if regions is None and not len(layout):
            cause = "; ".join(self.notes) if len(layout.sites.locators) else NOTHING_SELECTED
            raise InputError(f"{self.options.set_file or '--window'}: no set holds a variant: {cause}")
        self.first, self.end = _share(layout.sizes, request.shard) if regions is None else (0, len(layout))
        if regions is None:
            source.cover(Stretch("the sets", self.first, self.end, 0, len(layout)))
        self.notes.append(f"Sets: {self.end - self.first:,}")
        self.chromosomes = set(layout.sites.class_names)
        self.kernel = choose_kernel(source, request.run.kernel, int(layout.sizes.sum()))
        self.conventions: dict[str, Any] = {"max_maf": self.options.max_maf, "weights": self.options.weights}
        self.windows: list[int | None] | None = [*self.options.window, *([None] if named else [])]

    def job(self, study: Study) -> _SetJob:
        return _SetJob(self, study)


def check_set_files(options: SetOptions) -> None:
    """Read the files that define the sets, so that a fault in them shows before any job is queued."""
    if options.set_file:
        read_set_file(options.set_file)


@with_temporary_out
def sets(**options: Any) -> Results:
    """SKAT and burden tests of every window or named set, trait and approach.

    The keywords are the command's options: `sets(bfile="wgs", pheno="p.tsv", window=[5000], out="results")`.
    """
    return execute(Request.parse("sets", GROUPS, options), _SetPlan)
