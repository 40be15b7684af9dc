"""The null models of X, which adjust for sex, and of Y, which is tested in males."""

from dataclasses import replace
from functools import cache

from gwas2stage.arrays import Bools
from gwas2stage.models.design import Design, build_design
from gwas2stage.models.null import NullModel, fit_null_models
from gwas2stage.options.model import ApproachOptions
from gwas2stage.progress import log
from gwas2stage.samples.brief_log import brief_log
from gwas2stage.samples.cohort import Cohort, encode
from gwas2stage.samples.columns.traits import refuse_traits
from gwas2stage.samples.ids import MALE, UNKNOWN_SEX

_SEX_COVARIATE = "male (for chromosome X)"


def x_models(
    cohort: Cohort, doubted: Bools, models: tuple[NullModel, ...], options: ApproachOptions, threads: int
) -> dict[str, NullModel]:
    """New models for the traits whose covariates do not hold sex, or that have a sample of `doubted` sex."""
    known = cohort.ids.sex != UNKNOWN_SEX
    if not known.any():
        log.warning(
            "the genotypes give no sample's sex, so chromosome X is counted as diploid in everyone, and is"
            " adjusted for the covariates alone: name a column that gives sex with --sex"
        )
        known = ~doubted
    sex = {_SEX_COVARIATE: (cohort.ids.sex == MALE).astype(float)}
    with_sex = {c: encode(c.samples, c.numeric | sex, c.factors) for c in set(cohort.covariates.values())}

    @cache
    def needs_refit(design: Design) -> bool:
        rows, added = design.rows[known[design.rows]], len(design.covariates.numeric)
        columns = [*(column + (column >= added) for column in design.columns), added]
        adds_sex = len(rows) and added in build_design(with_sex[design.covariates], rows, columns).columns
        return bool(adds_sex or doubted[design.rows].any())

    traits = [model.trait for model in models if needs_refit(model.design)]
    covariates = {trait: with_sex[cohort.covariates[trait]] for trait in traits}
    fitted = fit_null_models(replace(cohort.among(known, traits), covariates=covariates), options, threads)
    context = "on chromosome X, in the samples of known sex"
    refuse_traits({trait: f"trait {trait!r} {context}: {cause}" for trait, cause in fitted.failures.items()})
    return fitted.models


def y_models(
    cohort: Cohort, models: tuple[NullModel, ...], options: ApproachOptions, threads: int
) -> dict[str, NullModel]:
    """A trait with too few males keeps the autosomes' model, under which Y gets rows and no tests."""
    male = cohort.ids.sex == MALE
    traits = [model.trait for model in models if not male[model.design.rows].all()]
    fitted = fit_null_models(cohort.among(male, traits), options, threads)
    with brief_log():
        for trait, cause in fitted.failures.items():
            log.warning(f"chromosome Y is not tested for {trait}: in its males, {cause}")
    return fitted.models
