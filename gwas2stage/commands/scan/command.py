"""`scan`: single-variant tests."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Ints, to_arrow
from gwas2stage.commands.scan.catalogue import Catalogue, check_filters
from gwas2stage.commands.scan.chunk import VariantChunk
from gwas2stage.commands.scan.options import GROUPS, ScanOptions
from gwas2stage.commands.scan.passes import NEIGHBOURS, PASS_TRAITS, TraitPass
from gwas2stage.commands.scan.traits import TraitScores
from gwas2stage.commands.scan.windows import Windows, place_traits, read_positions
from gwas2stage.engine.blocks import Blocks
from gwas2stage.engine.execute import execute
from gwas2stage.engine.job import Pass
from gwas2stage.engine.request import Request
from gwas2stage.errors import UsageError
from gwas2stage.genotypes.source import VARIANT_SCHEMA, Source
from gwas2stage.options.run import TestOptions
from gwas2stage.products import choose_kernel
from gwas2stage.results.finished import Results, with_temporary_out
from gwas2stage.results.tables.variants import variant_schema
from gwas2stage.scores.interaction import NO_MIXED_INTERACTION, exposure_name
from gwas2stage.study.fitting import Study

_CHUNK_VARIANTS, _CHUNK_BYTES, _CHUNK_CALLS = 2**16, 2**26, 4e9
_CIS_BLOCK_VARIANTS = 2048  # A longer block would lie mostly outside the windows that it meets.
_ROW_BYTES, _RECORD_BYTES_NOT_WRITTEN, _TALLY_BYTES = 76, 28, 2**17


class _CisVariants:
    """This holds the records of a shard's variants that are in any window, and finds those of some traits."""

    def __init__(self, tables: Iterable[pa.Table], windows: Windows) -> None:
        near = (table.filter(to_arrow(windows.covers(windows.places(table)))) for table in tables)
        self.records = pa.concat_tables([pa.Table.from_batches([], VARIANT_SCHEMA), *near]).combine_chunks()
        places = windows.places(self.records)
        self._order = np.argsort(places, kind="stable")
        self.spans = windows.spans(places[self._order])

    def rows_of(self, traits: range) -> Ints:
        """Return the rows in any of these traits' windows, in the file's order."""
        firsts, ends = self.spans[traits.start : traits.stop].T
        pieces = map(slice, np.maximum(firsts, np.append(0, np.maximum.accumulate(ends)[:-1])), ends)
        return np.sort(np.concatenate([self._order[piece] for piece in pieces]))


class _ScanJob:
    """The job takes the traits in passes, each of which reads the genotypes that it needs."""

    def __init__(self, plan: "_ScanPlan", study: Study) -> None:
        self._plan, self._study, self.size = plan, study, plan.catalogue.count
        options, record = plan.options, study.record
        self._windows = self._cis = None
        if options.interaction:
            term = exposure_name(study.models[0].design.covariates, options.interaction)
            plan.conventions["interaction_scale"] = (
                f"the change in beta for each unit of {term}, on the scale of the approach's own outcome"
            )
        if options.cis:
            record.null_models = place_traits(record.null_models, plan.positions, options.cis)
            positions = [model.position for model in record.null_models.values()]
            self._windows = Windows(positions, options.cis_window, plan.source.genome)
        if self._windows and options.cis_only:
            self._cis = _CisVariants(plan.catalogue.chunks(0, _CHUNK_VARIANTS), self._windows)
        indices = {model.trait: index for index, model in enumerate(study.models)}
        self._order, everyone = [indices[trait] for trait in record.null_models], range(len(indices))
        self._traits = [everyone[first : first + PASS_TRAITS] for first in everyone[::PASS_TRAITS]]
        fits = len(study.models[0].fits)
        self.passes = [
            Pass(
                range(fits * own.start, fits * own.stop),
                len(self._cis.rows_of(own)) if self._cis else self.size,
            )
            for own in self._traits
        ]
        self._first_pass: TraitPass | None = self._pass(0)
        self._estimate_sizes(self._first_pass)

    def _pass(self, number: int) -> TraitPass:
        plan, traits = self._plan, self._traits[number]
        chosen = self._order[traits.start : traits.stop]
        plain = plan.options.genetic_model == "additive" and not plan.options.interaction
        blocks = Blocks(plan.source, plan.kernel, self._study, plan.chromosomes, chosen, takes_lists=plain)
        if self._cis:
            blocks.size = blocks.diploid_size = min(blocks.size, _CIS_BLOCK_VARIANTS)
        return TraitPass(plan.request, blocks, traits, self._windows, variant_schema(plan.conventions))

    def _estimate_sizes(self, first: TraitPass) -> None:
        plan, blocks, threads = self._plan, first.blocks, self._plan.request.threads
        traits = min(len(first.traits), NEIGHBOURS) if self._cis else len(first.traits)
        variant_bytes = traits * TraitScores.bytes_per_variant(len(first.approaches))
        largest = min(_CHUNK_VARIANTS, _CHUNK_BYTES / variant_bytes, _CHUNK_CALLS / len(plan.source.samples))
        rounds = max(
            round(largest / blocks.diploid_size / threads), 1
        )  # Whole blocks, as many for each thread.
        self.chunk_size = plan.request.run.chunk_size or rounds * blocks.diploid_size * threads
        rows = np.diff(self._cis.spans).mean() if self._cis else self.size * (plan.options.max_p or 1)
        record_bytes = plan.catalogue.bytes / max(plan.catalogue.count, 1) - _RECORD_BYTES_NOT_WRITTEN
        self.output_bytes = int(rows * (_ROW_BYTES + record_bytes))
        chunk = min(self.chunk_size, self.size)
        self.working_bytes = (
            2 * chunk * variant_bytes
            + threads * (3 * blocks.bytes + 300 * chunk)
            + first.working_bytes(min(blocks.diploid_size, chunk), threads)
            + _TALLY_BYTES * len(self.passes[0].groups)
        )

    def chunks(self, number: int, done: int) -> Iterator[VariantChunk]:
        work, self._first_pass = (not number and self._first_pass) or self._pass(number), None
        tables = self._plan.catalogue.chunks(done, self.chunk_size)
        if not self.passes[number].size:
            tables = iter([pa.Table.from_batches([], VARIANT_SCHEMA)])
        elif cis := self._cis:
            rows, size = cis.rows_of(work.traits), self.chunk_size
            tables = (cis.records.take(to_arrow(rows[at : at + size])) for at in range(done, len(rows), size))
        return map(partial(VariantChunk, work), tables)


class _ScanPlan:
    def __init__(self, request: Request, source: Source) -> None:
        self.request, self.source, self.options = request, source, request.options(ScanOptions)
        self.positions = read_positions(self.options.cis, source.genome) if self.options.cis else {}
        check_filters(request.quality, source)
        if self.options.interaction and request.null.mixed.given():
            raise UsageError(NO_MIXED_INTERACTION)
        self.catalogue = Catalogue(request, source)
        self.chromosomes = self.catalogue.chromosomes
        self.kernel = choose_kernel(source, request.run.kernel, self.catalogue.count)
        self.conventions: dict[str, Any] = {"wald_reference": request.options(TestOptions).wald_reference}
        self.conventions |= self.options.given()
        if self.conventions.pop("cis", None):
            self.conventions["cis_window"] = self.options.cis_window
        self.windows: list[int | None] | None = None
        self.notes = [f"Variants: {self.catalogue.count:,}, on the {self.kernel.NAME} kernel"]

    def job(self, study: Study) -> _ScanJob:
        return _ScanJob(self, study)


@with_temporary_out
def scan(**options: Any) -> Results:
    """Wald and score tests of every variant, trait and approach.

    The keywords are the command's options: `scan(bfile="cohort", pheno="pheno.tsv", out="results")`.
    """
    return execute(Request.parse("scan", GROUPS, options), _ScanPlan)
