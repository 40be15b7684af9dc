"""`loci`: a finished scan's hits as loci, independent signals and credible sets."""

from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os import PathLike
from typing import Any

import pyarrow as pa

from gwas2stage.commands.loci.genes import Genes
from gwas2stage.commands.loci.genotypes import TraitGenotypes, Variants
from gwas2stage.commands.loci.locus import Locus, resolve
from gwas2stage.commands.loci.options import GROUPS, LociOptions, MovedOptions
from gwas2stage.commands.loci.origin import Origin, reopened
from gwas2stage.commands.loci.regions import Hits, Records, check_hits, clump, join_shadows, read_hits
from gwas2stage.engine.blocks import Blocks, Treatment
from gwas2stage.engine.request import Request
from gwas2stage.errors import InputError
from gwas2stage.genome import Span, chromosome_order
from gwas2stage.genotypes.selection import VariantSelection
from gwas2stage.genotypes.source import Source
from gwas2stage.options.declare import refuse_unknown
from gwas2stage.options.run import CommonOptions
from gwas2stage.products import choose_kernel
from gwas2stage.progress import Progress, counted, log, messages
from gwas2stage.record import RunRecord
from gwas2stage.resources import allowed_cpus, thread_limit
from gwas2stage.results.finished import Results, check_trait
from gwas2stage.results.schema import VARIANTS
from gwas2stage.results.tables.loci import LOCI, STEPS, LociWriter, check_replaceable, writing_loci
from gwas2stage.results.verdict import advice
from gwas2stage.study.fitting import Study
from gwas2stage.text.tables import listing
from gwas2stage.threads import lazy

_VARIANTS_PER_HIT = 200  # A guess at the work, by which the kernel is chosen.

AllHits = Mapping[str, Mapping[str, Hits]]  # By chromosome, and then by trait.


def _approaches(results: Results, options: LociOptions) -> dict[str, str]:
    """Return the approach of each trait that is to be analysed, in the run's order."""
    for trait in options.trait:
        check_trait(results, trait)
    chosen, causes = {}, {}
    for trait, model in results.run.null_models.items():
        if options.trait and trait not in options.trait:
            continue
        if (approach := options.approach or model.recommended) in model.approaches:
            chosen[trait] = approach
        elif approach is None:
            causes[trait] = f"{advice(model)} To find its loci all the same, give --approach"
        else:
            causes[trait] = f"{approach} was not run: choose --approach from {', '.join(model.approaches)}"
    for trait, cause in causes.items():
        if options.trait or not chosen:
            raise InputError(f"{trait!r}: {cause}")
    if causes:
        log.warning(f"no loci are sought for {listing(list(causes))}: {next(iter(causes.values()))}")
    return chosen


def _threshold(results: Results, options: LociOptions) -> float:
    threshold = options.hit_threshold or results.run.hit_threshold
    if threshold > (kept := results.run.max_p or 1):
        raise InputError(f"the run kept only rows up to --max-p {kept:g}: give that as --hit-threshold")
    return threshold


def _origins(run: RunRecord, hits: AllHits) -> list[tuple[Origin, AllHits]]:
    """Return the run, or each of those that were joined into it, with its share of the hits if it has any."""
    if not run.joined:
        return [(run, hits)] if hits else []
    shares: list[tuple[Origin, AllHits]] = []
    for part in run.joined:
        own = {
            name: found
            for name in part.chromosomes
            if (found := {trait: hits[name][trait] for trait in hits.get(name, {}).keys() & part.traits})
        }
        shares += [(part, own)] if own else []
    return sorted(shares, key=lambda share: min(map(chromosome_order, share[1])))


@dataclass(frozen=True)
class _Search:
    """This finds the loci of some hits, in the genotypes and null models that gave them."""

    request: Request
    source: Source
    study: Study
    hits: AllHits
    approaches: Mapping[str, str]
    threshold: float
    options: LociOptions

    @lazy
    def selection(self) -> VariantSelection:
        return VariantSelection.read(self.request.variants)

    def _traits(self) -> Iterator[tuple[str, str, TraitGenotypes]]:
        """Give each chromosome and trait with hits. A chromosome's models may be large, so one at a time."""
        request, source = self.request, self.source
        count = sum(len(hits.positions) for traits in self.hits.values() for hits in traits.values())
        kernel = choose_kernel(source, request.run.kernel, count * _VARIANTS_PER_HIT)
        for name in sorted(sorted(self.hits), key=chromosome_order):
            blocks = Blocks(source, kernel, self.study, [name])
            for model in self.study.models_for(name):
                if model.trait in self.hits[name]:
                    treatment = Treatment(source.genome.copies(name), (model,))
                    settings = self.approaches[model.trait], request, self.options.mac
                    yield name, model.trait, TraitGenotypes(blocks, treatment, *settings)

    def _records(self, spans: Mapping[tuple[str, str], list[Span]]) -> Records:
        wanted = {
            name: [span for trait in own for span in spans[name, trait]] for name, own in self.hits.items()
        }
        return Records(self.source, self.selection, wanted)

    def _spans(self) -> dict[tuple[str, str], list[Span]]:
        """Return the loci of each chromosome and trait."""
        spans = {
            (name, trait): [(place, place) for place in set(hits.positions.tolist())]
            for name, traits in self.hits.items()
            for trait, hits in traits.items()
        }
        records, checked = self._records(spans), set()
        for name, trait, genotypes in self._traits():
            stretch = Variants(genotypes, records.within(name, spans[name, trait]))
            check_hits(stretch, self.hits[name][trait], f"{trait!r} at {name}")
            spans[name, trait] = clump(stretch, self.threshold, self.options)
            checked.add((name, trait))
        if absent := spans.keys() - checked:
            raise InputError(
                f"the run's command no longer gives the trait {min(absent)[1]!r}: repeat the scan"
            )
        return spans

    def _resolved(
        self,
        pool: ThreadPoolExecutor,
        genotypes: TraitGenotypes,
        records: Records,
        name: str,
        spans: list[Span],
    ) -> dict[Span, Locus]:
        """Find the signals of one chromosome's loci, and again in those that their signals then join."""

        def signals_in(span: Span) -> Locus | None:
            variants = records.within(name, [span])
            return found.get(span) or resolve(genotypes, variants, self.threshold, self.options.max_signals)

        found: dict[Span, Locus] = {}
        while True:
            found = {
                span: locus for span, locus in zip(spans, pool.map(signals_in, spans), strict=True) if locus
            }
            if len(found) < 2:
                return found
            leads = pa.concat_tables(locus.leads for locus in found.values()).sort_by("locator")
            spans = join_shadows(Variants(genotypes, leads), list(found), self.threshold, self.options)
            if len(spans) == len(found):
                return found
            if not records.cover(name, spans):
                records = Records(self.source, self.selection, {name: spans})

    def loci(self) -> Iterator[tuple[str, Span, Locus]]:
        """Give each locus with its trait, in the order of the genome."""
        spans = self._spans()
        records, pool = self._records(spans), ThreadPoolExecutor(self.request.threads)
        try:
            with Progress(sum(map(len, spans.values())), "loci", self.request.common.quiet) as progress:
                for name, trait, genotypes in self._traits():
                    for span, locus in self._resolved(
                        pool, genotypes, records, name, spans[name, trait]
                    ).items():
                        yield trait, span, locus
                    progress.advance(len(spans[name, trait]))
        finally:
            pool.shutdown(cancel_futures=True)


def _write(writer: LociWriter, name: dict[str, Any], span: Span, locus: Locus, genes: Genes | None) -> None:
    """`name` has the locus's trait and number."""
    chromosome, ends = locus.signals[0]["chromosome"], {"locus_start": span[0], "locus_end": span[1]}
    signals = [
        name | ends | row | (genes.nearest(chromosome, row["base_pair_location"]) if genes else {})
        for row in locus.signals
    ]
    columns = [*(pa.repeat(value, len(locus.steps)) for value in name.values()), *locus.steps.columns]
    track = [name | gene._asdict() for gene in genes.overlapping(chromosome, *span)] if genes else []
    writer.add(signals, pa.Table.from_arrays(columns, schema=STEPS), track)


def _tell(results: Results, writer: LociWriter, options: LociOptions, threshold: float) -> None:
    if full := sum(row["signal"] == options.max_signals for row in writer.signals):
        log.warning(f"{full:,} loci reached --max-signals {options.max_signals}, and may have more")
    if results.run.permutation_seed is not None:
        log.warning("the trait was permuted, so these are null results")
    log.info(
        f"Wrote {results.directory / LOCI}: {counted(len(writer.signals), 'signal')} in"
        f" {counted(len(writer.row_groups), 'locus', 'loci')}, at p < {threshold:g}."
        " `gwas2stage report` now draws them"
    )


def loci(directory: str | PathLike[str], **keywords: Any) -> Results:
    """Group a finished scan's hits into loci, and find the independent signals and credible sets of each.

    The keywords are the command's options: `loci("results", genes="genes.gtf.gz").loci()`.
    """
    refuse_unknown(keywords, *GROUPS)
    options = LociOptions.among(keywords)
    moved = MovedOptions.among(keywords)
    common = CommonOptions.among(keywords)
    results = directory if isinstance(directory, Results) else Results(directory)
    if (run := results.run).table != VARIANTS:
        raise InputError(f"{results.directory} holds set tests, and loci come from a scan's variants")
    check_replaceable(results.directory, common.overwrite)
    with messages(common.quiet), thread_limit(common.threads or allowed_cpus()):
        approaches, threshold = _approaches(results, options), _threshold(results, options)
        hits = read_hits(results, approaches, threshold, options.mac)
        genes = Genes(options.genes, run.genome, hits) if options.genes else None
        if genes and genes.lacking:
            log.warning(f"{options.genes} has no gene on chromosome {listing(genes.lacking)}")
        settings = {
            name: getattr(options, name) for name in ("flank", "r2", "ld_window", "max_signals", "mac")
        }
        settings |= {"hit_threshold": threshold, "genes": options.genes and options.genes.name}
        counts = Counter[str]()
        with writing_loci(results, settings | {"traits": list(approaches)}) as writer:
            for origin, own in _origins(run, hits):
                with reopened(origin, run, results.directory, own, moved, common) as inputs:
                    for trait, span, locus in _Search(*inputs, own, approaches, threshold, options).loci():
                        counts[trait] += 1
                        _write(writer, {"trait": trait, "locus": counts[trait]}, span, locus, genes)
        _tell(results, writer, options, threshold)
    return results
