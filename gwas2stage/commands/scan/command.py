"""`scan`: single-variant tests."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from gwas2stage.commands.scan.catalogue import Catalogue, check_filters
from gwas2stage.commands.scan.chunk import Scorers, VariantChunk
from gwas2stage.commands.scan.options import GROUPS
from gwas2stage.commands.scan.traits import TraitScores
from gwas2stage.engine.blocks import Blocks
from gwas2stage.engine.execute import execute
from gwas2stage.engine.request import Request
from gwas2stage.errors import InputError
from gwas2stage.genotypes.selection import NOTHING_SELECTED, VariantSelection
from gwas2stage.genotypes.source import VARIANT_SCHEMA, Source
from gwas2stage.options.run import TestOptions
from gwas2stage.products import choose_kernel
from gwas2stage.results.finished import Results, with_temporary_out
from gwas2stage.study.fitting import Study

_CHUNK_VARIANTS, _CHUNK_BYTES, _CHUNK_CALLS = 2**16, 2**26, 4e9
_ROW_BYTES, _RECORD_BYTES_NOT_WRITTEN = 76, 28


class _ScanJob:
    def __init__(self, plan: "_ScanPlan", study: Study) -> None:
        request, source, self._plan = plan.request, plan.source, plan
        blocks = Blocks(source, plan.kernel, study, plan.chromosomes)
        scorers = Scorers(blocks)
        self._chunk, groups = partial(VariantChunk, request, blocks, scorers), study.groups
        variant_bytes = sum(TraitScores.bytes_per_variant(len(model.fits)) for model in study.models)
        largest = min(_CHUNK_VARIANTS, _CHUNK_BYTES / variant_bytes, _CHUNK_CALLS / len(source.samples))
        rounds = max(
            round(largest / blocks.size / request.threads), 1
        )  # Whole blocks, as many for each thread.
        self.size = plan.end - plan.first
        self.chunk_size = request.run.chunk_size or rounds * blocks.size * request.threads
        record_bytes = plan.catalogue.bytes / max(plan.catalogue.count, 1) - _RECORD_BYTES_NOT_WRITTEN
        self.output_bytes = int(self.size * (_ROW_BYTES + record_bytes))
        chunk = min(self.chunk_size, self.size)
        scorer_bytes = scorers.working_bytes(min(blocks.size, chunk), request.threads)
        thread_bytes = 3 * blocks.bytes + 300 * chunk
        self.working_bytes = (
            2 * chunk * variant_bytes + request.threads * thread_bytes + scorer_bytes + 2**17 * len(groups)
        )

    def chunks(self, done: int) -> Iterator[VariantChunk]:
        plan = self._plan
        if not self.size:
            yield self._chunk(pa.Table.from_batches([], VARIANT_SCHEMA))
        for records in plan.catalogue.chunks(plan.first + done, plan.end, self.chunk_size):
            yield self._chunk(records)


class _ScanPlan:
    def __init__(self, request: Request, source: Source) -> None:
        self.request, self.source = request, source
        check_filters(request.quality, source)
        selection, (number, total) = VariantSelection.read(request.variants), request.shard
        regions = request.shard_regions(source)
        if regions is None:
            self.catalogue = Catalogue(source, selection)
            self.first, self.end = (self.catalogue.count * part // total for part in (number - 1, number))
            if not self.catalogue.count:
                raise InputError(NOTHING_SELECTED)
        else:
            self.catalogue = Catalogue(source, selection.inside(regions))
            self.first, self.end = 0, self.catalogue.count
        self.chromosomes = self.catalogue.chromosomes
        self.kernel = choose_kernel(source, request.run.kernel, self.end - self.first)
        self.conventions: dict[str, Any] = {"wald_reference": request.options(TestOptions).wald_reference}
        self.windows: list[int | None] | None = None
        self.notes = [f"Variants: {self.end - self.first:,}, on the {self.kernel.NAME} kernel"]

    def job(self, study: Study) -> _ScanJob:
        return _ScanJob(self, study)


@with_temporary_out
def scan(**options: Any) -> Results:
    """Wald and score tests of every variant, trait and approach.

    The keywords are the command's options: `scan(bfile="cohort", pheno="pheno.tsv", out="results")`.
    """
    return execute(Request.parse("scan", GROUPS, options), _ScanPlan)
