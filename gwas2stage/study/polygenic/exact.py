"""The exact leave-one-chromosome-out mixed model, for small or closely related samples."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from gwas2stage.approaches import RECOMMENDED
from gwas2stage.arrays import Floats, evenly_spaced
from gwas2stage.errors import InputError
from gwas2stage.models.null import NullModel, fit_null_models
from gwas2stage.models.polygenic.shifts import weighted_rows
from gwas2stage.models.polygenic.variants import unpacked
from gwas2stage.options.run import CommonOptions
from gwas2stage.products.packed.residuals import BLOCK_VARIANTS
from gwas2stage.progress import Progress
from gwas2stage.record import PolygenicRecord
from gwas2stage.resources import allowed_memory, format_bytes
from gwas2stage.samples.cohort import Cohort, Relatedness
from gwas2stage.samples.columns.traits import refuse_traits
from gwas2stage.study.fitting import Autosomal, Study
from gwas2stage.study.polygenic.scores import Genotyped

_TERM = "polygenic"
_BYTES_PER_PAIR = 24  # What a chromosome's model keeps: its matrix, and that matrix's decomposition.
_SURE_ERRORS = 1.28  # A genetic variance within so many standard errors of zero gains nothing.


def _standardised(genotyped: Genotyped, variants: np.ndarray, people: int) -> Floats:
    """(variants, people of the cohort), as `grm` scales them. Someone without calls is at the mean."""
    calls, values = genotyped.calls, np.zeros((len(variants), people), np.float32)
    means = calls.means[variants, None]
    own = unpacked(calls.read(variants)[: len(variants)], calls.people)
    values[:, genotyped.rows] = (own - means) / np.sqrt((1 - means * means) / 2)
    return values


def _sums(genotyped: Genotyped, people: int, chromosome: int | None) -> Floats:
    """Z'Z over one chromosome's variants, or over all."""
    sums = np.zeros((people, people))
    for block in genotyped.calls.blocks:
        if chromosome in (None, genotyped.calls.chromosomes[block[0]]):
            values = _standardised(genotyped, block, people)
            sums += values.T @ values
    return sums


def _describe(plain: NullModel, mixed: NullModel, probes: Floats, variants: int) -> PolygenicRecord:
    """The gain is the ratio of the squared standard errors, at some variants."""
    name = RECOMMENDED if RECOMMENDED in mixed.fits else next(iter(mixed.fits))
    components = mixed.record.approaches[name].variance_components or []
    genetic = next(item for item in components if item.term == _TERM)
    residual = [item.estimate for item in components if item.term.startswith("residual")]
    total = sum(item.estimate for item in components) - sum(residual) + float(np.mean(residual))
    rows, basis = probes[:, plain.design.rows].astype(float), plain.design.basis()
    rows -= rows.mean(axis=1, keepdims=True) + rows @ basis @ basis.T
    fits = mixed.fits[name], plain.fits[name]
    precisions = [np.vdot(rows, weighted_rows(fit, rows)) / fit.dispersion for fit in fits]
    used = genetic.estimate > _SURE_ERRORS * (genetic.standard_error or 0)
    gain = float(precisions[0] / precisions[1]) if used else 1.0
    return PolygenicRecord("exact mixed model", variants, genetic.estimate / total, gain, used)


def exact_study(
    autosomal: Autosomal, genotyped: Genotyped, complete: Callable[[Autosomal], Study], common: CommonOptions
) -> Study:
    """Each chromosome is tested under the relationship matrix of the others."""
    cohort, chromosomes = autosomal.cohort, genotyped.calls.chromosomes
    people, count = len(cohort.samples), int(chromosomes[-1]) + 1
    sample_sets = {model.design.rows.tobytes(): len(model.design.rows) for model in autosomal.models}
    needed = (count + 1) * _BYTES_PER_PAIR * sum(size**2 for size in sample_sets.values())
    if needed > (allowed := allowed_memory()):
        raise InputError(
            f"the exact polygenic models need about {format_bytes(needed)} of memory, and this job has"
            f" {format_bytes(allowed)}: ask for more, or take fewer traits at a time"
        )
    ungenotyped = np.setdiff1d(np.arange(people), genotyped.rows)

    def related_by(sums: Floats, variants: int) -> Cohort:
        matrix = (sums / variants).astype(np.float32)
        matrix[ungenotyped, ungenotyped] = 1
        return replace(cohort, relatedness=(*cohort.relatedness, Relatedness(_TERM, matrix)))

    def refit(related: Cohort, models: list[NullModel]) -> dict[str, NullModel]:
        chosen = related.among(np.ones(people, bool), [model.trait for model in models])
        fitted = fit_null_models(chosen, autosomal.options.approach, genotyped.calls.threads)
        refuse_traits(
            {trait: f"trait {trait!r}, with --polygenic: {cause}" for trait, cause in fitted.failures.items()}
        )
        return fitted.models

    with threadpool_limits(genotyped.calls.threads), Progress(count, "chromosomes", common.quiet) as progress:
        whole = related_by(everything := _sums(genotyped, people, None), len(chromosomes))
        probes = _standardised(genotyped, evenly_spaced(len(chromosomes), BLOCK_VARIANTS), people)
        models, with_all = [], refit(whole, list(autosomal.models))
        for plain in autosomal.models:
            record = _describe(plain, mixed := with_all[plain.trait], probes, len(chromosomes))
            models.append(mixed if record.used else plain)
            models[-1].record.polygenic = record
        by_number = []
        for number in range(count):
            others = related_by(
                everything - _sums(genotyped, people, number), int((chromosomes != number).sum())
            )
            own = refit(others, [model for model in models if model not in autosomal.models])
            by_number.append(tuple(own.get(model.trait, model) for model in models))
            progress.advance(1)
    study = complete(replace(autosomal, cohort=whole, models=tuple(models)))
    by_name = {name: by_number[number] for name, number in genotyped.numbers.items()}
    return replace(study, own_models={**study.own_models, **by_name})
