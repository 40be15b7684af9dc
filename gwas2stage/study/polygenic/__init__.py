"""`--polygenic` and `--pred`: a study whose every chromosome is tested with what the others predict."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from gwas2stage.errors import InputError
from gwas2stage.genome import UNPLACED
from gwas2stage.genotypes.formats import open_genotypes
from gwas2stage.genotypes.selection import VariantSelection
from gwas2stage.genotypes.source import Source
from gwas2stage.models.aligned.ties import personal_draws
from gwas2stage.models.polygenic.relatives import NO_RELATIVES, find_relatives
from gwas2stage.models.polygenic.shifts import Shifts
from gwas2stage.options.genotypes import GenotypeOptions
from gwas2stage.options.model import PolygenicOptions
from gwas2stage.options.run import CommonOptions
from gwas2stage.progress import log
from gwas2stage.resources import allowed_cpus
from gwas2stage.results.finished import Results
from gwas2stage.results.schema import UNFINISHED
from gwas2stage.samples.lists import read_words
from gwas2stage.samples.matching import match_samples
from gwas2stage.study.fitting import Autosomal, Models, Study
from gwas2stage.study.polygenic.genotypes import MAX_MODEL_VARIANTS, CallReader, Candidates
from gwas2stage.study.polygenic.predictions import predicted_shifts, prediction_files
from gwas2stage.study.polygenic.scores import Genotyped, fitted_shifts, remove_checkpoints
from gwas2stage.study.structure import check_structure

EXACT_SAMPLES, EXACT_RELATED_SAMPLES = 2000, 5000  # Up to these, the mixed model is exact.
_CLOSELY_RELATED = 1.0  # As if everyone had four siblings in the sample.
_VARIANTS_FOR_RELATIVES = 10_000
LEAST_MAF, _GRM_MAF = 0.01, 0.001


def _own_genotypes(options: PolygenicOptions, stack: ExitStack, chr_set: int | None = None) -> Source | None:
    if not (options.model_bfile or options.model_pfile):
        return None
    given = GenotypeOptions(bfile=options.model_bfile, pfile=options.model_pfile, chr_set=chr_set)
    return stack.enter_context(open_genotypes(given))


def model_files(options: PolygenicOptions) -> list[Path]:
    """All that the score is made from, beside the tested genotypes and the tables."""
    with ExitStack() as stack:
        source = _own_genotypes(options, stack)
    files = [*(source.files if source else ()), *filter(None, [options.model_extract, options.pred])]
    return files + list(prediction_files(options.pred).values() if options.pred else ())


def _check_names(tested: Source, numbers: dict[str, int]) -> None:
    """A chromosome that goes by two names would be tested with a score that holds it."""
    names = set(filter(tested.genome.is_autosome, tested.genome.classify(tested.spread(64))[0]))
    if names and names.isdisjoint(numbers) and not all(map(tested.genome.is_standard, [*names, *numbers])):
        raise InputError(
            f"the tested genotypes have chromosome {min(names)}, and the score's have {min(numbers)}:"
            " give the chromosomes the same names in both"
        )


def _genotyped(
    autosomal: Autosomal, common: CommonOptions, scratch: Path, stack: ExitStack
) -> Genotyped | None:
    """None where --pred comes with too few genotypes to look for relatives in."""
    options, cohort, tested = autosomal.options.polygenic, autosomal.cohort, autosomal.source
    source = _own_genotypes(options, stack, tested.genome.chr_set) or tested
    places = cohort.samples if source is tested else match_samples(cohort.ids, source.samples)
    if absent := int((places < 0).sum()):
        lacking = f"{source.samples.source} lacks {absent:,} of the {len(places):,} samples"
        if absent > len(places) / 2:
            raise InputError(f"{lacking}: give the score their genotypes, or leave them out with --keep")
        log.warning(f"{lacking}, who get no polygenic score")
    # In an order that their IDs fix, the fit is the same however the files list the people.
    rows = np.argsort(personal_draws(cohort.ids))
    rows = rows[places[rows] >= 0]
    listed = read_words(options.model_extract).cast("string") if options.model_extract else None
    candidates, threads = Candidates.of(source, VariantSelection(listed)), common.threads or allowed_cpus()
    # A small sample's matrix is that of `grm`, which costs no more with the rarer variants.
    least_maf = _GRM_MAF if len(places) <= EXACT_SAMPLES else LEAST_MAF
    if len(candidates.numbers) > 1:
        reader = CallReader(
            source, places[rows], least_maf, threads, stack.enter_context(ThreadPoolExecutor(threads))
        )
        most = _VARIANTS_FOR_RELATIVES if options.pred else MAX_MODEL_VARIANTS
        calls, numbers = reader.calls(candidates, most, scratch, stack, common.quiet)
        if len(set(numbers.values())) > 1:
            log.info(f"Model variants: {len(calls.means):,} on {len(numbers):,} chromosomes")
            if source is not tested:
                _check_names(tested, numbers)
            return Genotyped(calls, rows, numbers)
    if options.pred:
        log.info(
            "No relatives were looked for, since that needs genome-wide genotypes, as from --model-bfile"
        )
        return None
    raise InputError(
        "--polygenic tests each chromosome with a score from the others, so it needs common variants on two"
        f" autosomes or more, and {source.files[0]} has fewer: give genome-wide genotypes with --model-bfile"
    )


def _shifted(study: Study, shifts: dict[str, Shifts], numbers: dict[str, int]) -> Study:
    """A chromosome with no model variant takes the whole score, and an unplaced variant takes none."""
    count = max(numbers.values()) + 1

    def each(models: Models, scores: list[int | None]) -> list[Models]:
        return list(zip(*(shifts[model.trait].shifted(model, scores) for model in models), strict=True))

    *by_number, whole, unplaced = each(study.models, [*range(count + 1), None])
    own = {name: each(models, [count])[0] for name, models in study.own_models.items()}
    own |= {name: by_number[number] for name, number in numbers.items()} | {UNPLACED: unplaced}
    return replace(study, models=whole, own_models=own)


def polygenic_study(
    autosomal: Autosomal, complete: Callable[[Autosomal], Study], common: CommonOptions, out: Path
) -> Study:
    """`complete` adds the models of X and Y. Temporary files and checkpoints go in the work area of `out`."""
    scratch = out / UNFINISHED
    cohort, pred, relatives = autosomal.cohort, autosomal.options.polygenic.pred, NO_RELATIVES
    with ExitStack() as stack:
        genotyped, people = _genotyped(autosomal, common, scratch, stack), len(cohort.samples)
        if genotyped and (pred or people > EXACT_SAMPLES):
            relatives = find_relatives(
                genotyped.calls, genotyped.basis(autosomal.models[0].design.covariates)
            )
            log.info(f"Close relatives: {len(relatives.pairs):,} pairs")
            relatives = replace(relatives, pairs=genotyped.rows[relatives.pairs])
        related = relatives.pervasive > _CLOSELY_RELATED
        if pred:
            if related or not genotyped:
                check_structure(
                    autosomal.source, autosomal.models, bool(cohort.relatedness or cohort.random_effects)
                )
            study = _shifted(complete(autosomal), *predicted_shifts(autosomal, pred, relatives))
        elif genotyped and people <= (EXACT_RELATED_SAMPLES if related else EXACT_SAMPLES):
            from gwas2stage.study.polygenic.exact import exact_study  # Its SciPy modules are slow to import.

            study = exact_study(autosomal, genotyped, complete, common)
        elif genotyped:
            shifts = fitted_shifts(autosomal, genotyped, relatives, related, scratch, common.quiet)
            study = _shifted(complete(autosomal), shifts, genotyped.numbers)
    if Results(out).is_finished:  # No later step would remove them, and they hold per-person data.
        remove_checkpoints(out)
    for trait, model in study.record.null_models.items():
        found = model.polygenic
        assert found
        heritability = "" if found.heritability is None else f"heritability {found.heritability:.2f}, "
        gain = f"effective sample size {found.gain:.2f} times the plain one" if found.used else "no gain"
        log.info(f"Polygenic score of {trait}: {heritability}{gain}")
    return study
