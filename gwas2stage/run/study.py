"""Tables and genotypes to the fitted null models of a study."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gwas2stage.approaches import PAPER_APPROACHES
from gwas2stage.arrays import Floats
from gwas2stage.errors import InputError
from gwas2stage.genotypes.chromosomes import HAPLOID, canonical
from gwas2stage.genotypes.selection import find_variants
from gwas2stage.genotypes.source import Source
from gwas2stage.kernels import dosage
from gwas2stage.kernels.alleles import Ploidy
from gwas2stage.models.design import build_design, encode
from gwas2stage.models.null import NullModel, fit_null_model
from gwas2stage.options.study import NULL_GROUPS, ApproachOptions, MixedOptions, ModelOptions, SampleOptions
from gwas2stage.progress import log
from gwas2stage.results.provenance import option_files
from gwas2stage.samples.assemble import assemble_cohort
from gwas2stage.samples.cohort import Cohort
from gwas2stage.samples.ids import MALE, UNKNOWN_SEX
from gwas2stage.samples.lists import read_words
from gwas2stage.samples.relatedness_memory import refuse_too_many_fits

MAX_CONDITIONS = 1000
_SEX_COVARIATE = "male (from the genotype file)"


class NullOptions(NamedTuple):
    """All that decides the null models, beside the genotypes."""

    model: ModelOptions
    approach: ApproachOptions
    mixed: MixedOptions
    samples: SampleOptions

    @classmethod
    def among(cls, keywords: Mapping[str, Any]) -> "NullOptions":
        return cls._make(group.among(keywords) for group in NULL_GROUPS)

    def files(self) -> list[Path]:
        files = option_files([self.model, self.samples])
        if self.mixed.grm:
            from gwas2stage.samples.relatedness import relatedness_files

            files += [file for path in self.mixed.grm for file in relatedness_files(path)]
        return files


@dataclass(frozen=True)
class Study:
    models: list[NullModel]  # One for each trait.
    x_models: (
        list[NullModel] | None
    )  # Likewise for chromosome X, and the same objects where sex adds nothing.
    record: dict[str, Any]  # For run.json: conventions, samples and null models.

    @property
    def groups(self) -> list[tuple[int, int, str]]:
        """For each trait and approach: the trait's index, and the approach's index and name."""
        return [(t, a, name) for t, model in enumerate(self.models) for a, name in enumerate(model.fits)]


def conditioning_records(source: Source, options: ModelOptions) -> list[dict[str, Any]]:
    listed = read_words(options.condition_list).to_pylist() if options.condition_list else []
    ids = list(dict.fromkeys([*options.condition, *listed]))
    if len(ids) > MAX_CONDITIONS:
        raise InputError(f"{len(ids):,} conditioning variants are past the limit of {MAX_CONDITIONS:,}")
    return find_variants(source, ids).to_pylist() if ids else []


def _conditions(source: Source, options: ModelOptions) -> dict[str, Floats]:
    conditions = {}
    for variant in conditioning_records(source, options):
        if variant["unreadable"]:
            raise InputError(f"the conditioning variant {variant['id']!r} is at a site that cannot be read")
        block = source.read(np.array([variant["locator"]])).unpacked()
        if (chromosome := canonical(variant["chromosome"])) in HAPLOID:
            everyone = [np.arange(len(source.samples))]
            if Ploidy(dosage, chromosome, source.samples.sex, everyone).clean(block)[0].look_diploid[0]:
                raise InputError(
                    f"the conditioning variant {variant['id']!r} is heterozygous in many haploid samples:"
                    " split off the pseudo-autosomal regions, or correct the sex codes"
                )
        conditions[variant["id"]] = block.values[0].astype(float)
    return conditions


def _each_trait(
    cohort: Cohort, fit: Callable[[str], NullModel], threads: int, context: str = ""
) -> list[NullModel]:
    def named(trait: str) -> NullModel:
        try:
            return fit(trait)
        except InputError as error:
            raise InputError(f"trait {trait!r}{context}: {error}") from None

    if cohort.relatedness or cohort.random_effects:  # One fit at a time: it is large, and BLAS has the cores.
        with threadpool_limits(threads):
            return [named(trait) for trait in cohort.traits]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(named, cohort.traits))


def _x_models(
    cohort: Cohort, models: list[NullModel], options: ApproachOptions, threads: int
) -> list[NullModel]:
    known = cohort.ids.sex != UNKNOWN_SEX
    if not known.any():
        log.warning(
            "no sample's sex is known, so chromosome X is counted as diploid and not adjusted for sex"
        )
        return models
    traits = {name: np.where(known, values, np.nan) for name, values in cohort.traits.items()}
    numeric = {**cohort.numeric, _SEX_COVARIATE: (cohort.ids.sex == MALE).astype(float)}
    with_sex = replace(cohort, traits=traits, numeric=numeric)
    covariates, sex_column = encode(cohort.samples, numeric, cohort.categorical), len(cohort.numeric)
    autosomal = {model.trait: model for model in models}

    def fit(trait: str) -> NullModel:
        model = autosomal[trait]
        rows = model.design.rows[known[model.design.rows]]
        columns = [column + (column >= sex_column) for column in model.design.columns]
        if not len(rows) or sex_column not in build_design(covariates, rows, [*columns, sex_column]).columns:
            return model
        return fit_null_model(with_sex, covariates, trait, options, list(model.fits))

    return _each_trait(cohort, fit, threads, " on chromosome X, in the samples of known sex")


def _log_models(models: list[NullModel], context: str = "") -> None:
    dropped = defaultdict(list)
    for model in models:
        if names := model.record["dropped_covariates"]:
            dropped[", ".join(names)].append(model.trait)
        log.info(
            f"Null model of {model.trait}{context}: {model.record['n']:,} samples, rank {model.design.rank}"
        )
        for name, fit in {"stage 1": model.record["stage_1"], **model.record["approaches"]}.items():
            if "variance_components" in fit:
                terms = ", ".join(map(_describe_component, fit["variance_components"]))
                log.info(f"  {name}: {terms}; REML converged in {fit['iterations']} iterations")
    for names, traits in dropped.items():
        log.warning(f"dropped as constant or collinear for {', '.join(traits)}{context}: {names}")


def _describe_component(component: dict[str, Any]) -> str:
    error = component["standard_error"]
    return f"{component['term']} {component['estimate']:.4g} (SE {'NA' if error is None else f'{error:.2g}'})"


def fit_study(source: Source, options: NullOptions, has_x: Callable[[], bool], threads: int) -> Study:
    """`has_x` is asked last, so that the variant records may still be being read."""
    conditions = _conditions(source, options.model)
    cohort = assemble_cohort(
        source.samples, options.model, options.samples, options.approach, options.mixed, conditions
    )
    refuse_too_many_fits(cohort, len(options.approach.approach or PAPER_APPROACHES))
    covariates = encode(cohort.samples, cohort.numeric, cohort.categorical)
    models = _each_trait(
        cohort, lambda trait: fit_null_model(cohort, covariates, trait, options.approach), threads
    )
    _log_models(models)
    x_models = _x_models(cohort, models, options.approach, threads) if has_x() else None
    own_x_models = [model for model in x_models or [] if model not in models]
    _log_models(own_x_models, " on chromosome X, with sex")
    record = {
        "conventions": {
            "rank_offset": options.approach.rank_offset,
            "rank_within": options.approach.rank_within,
            "rescale": options.approach.rescale,
            "permutation_seed": options.model.permute,
            "conditioning_variants": list(conditions),
            "missing_calls": "the mean of the trait's samples",
            "haploid_calls": "0 or 2, counted once in frequencies",
        },
        "samples": cohort.accounting,
        "null_models": {model.trait: model.record for model in models},
        "chromosome_x_null_models": {model.trait: model.record for model in own_x_models},
    }
    return Study(models, x_models, record)
