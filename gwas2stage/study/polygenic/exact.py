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
from gwas2stage.progress import Progress
from gwas2stage.record import PolygenicRecord
from gwas2stage.resources import allowed_memory, format_bytes
from gwas2stage.samples.cohort import Cohort, Relatedness
from gwas2stage.samples.columns.traits import refuse_traits
from gwas2stage.study.fitting import Autosomal, Study
from gwas2stage.study.polygenic.scores import Genotyped

_TERM = "polygenic"
_BYTES_PER_PAIR = 24  # What a chromosome's model keeps: its matrix, and that matrix's decomposition.
_PROBES = 16  # Variants of each chromosome, at which the gain is measured.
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


def _judged(model: NullModel) -> str:
    return RECOMMENDED if RECOMMENDED in model.fits else next(iter(model.fits))


def _describe(mixed: NullModel, variants: int) -> PolygenicRecord:
    components = mixed.record.approaches[_judged(mixed)].variance_components or []
    genetic = next(item for item in components if item.term == _TERM)
    residual = [item.estimate for item in components if item.term.startswith("residual")]
    total = sum(item.estimate for item in components) - sum(residual) + float(np.mean(residual))
    used = genetic.estimate > _SURE_ERRORS * (genetic.standard_error or 0)
    return PolygenicRecord("exact mixed model", variants, genetic.estimate / total, 1.0, used)


def _precision(model: NullModel, probes: Floats) -> float:
    """The sum of 1 / se^2 over some (variants, people) `probes`."""
    rows = probes[:, model.design.rows].astype(float)
    basis = model.design.basis()
    fit = model.fits[_judged(model)]
    rows -= rows.mean(axis=1, keepdims=True) + rows @ basis @ basis.T
    return float(np.vdot(rows, weighted_rows(fit, rows)) / fit.dispersion)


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
        with_all = refit(whole, list(autosomal.models))
        records = {trait: _describe(mixed, len(chromosomes)) for trait, mixed in with_all.items()}
        gaining = [plain for plain in autosomal.models if records[plain.trait].used]
        by_number, gains = [], np.empty((count, len(gaining)))
        for number in range(count):
            variants = np.flatnonzero(chromosomes == number)
            others = everything - _sums(genotyped, people, number)
            own = refit(related_by(others, len(chromosomes) - len(variants)), gaining)
            by_number.append(tuple(own.get(plain.trait, plain) for plain in autosomal.models))
            probes = _standardised(genotyped, variants[evenly_spaced(len(variants), _PROBES)], people)
            gains[number] = [
                _precision(own[plain.trait], probes) / _precision(plain, probes) for plain in gaining
            ]
            progress.advance(1)
    for plain, gain in zip(gaining, gains.mean(axis=0), strict=True):
        records[plain.trait] = replace(records[plain.trait], gain=float(gain))
    models = [with_all[plain.trait] if plain in gaining else plain for plain in autosomal.models]
    for model in models:
        model.record.polygenic = records[model.trait]
    study = complete(replace(autosomal, cohort=whole, models=tuple(models)))
    by_name = {name: by_number[number] for name, number in genotyped.numbers.items()}
    return replace(study, own_models={**study.own_models, **by_name})
