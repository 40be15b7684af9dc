"""Tables and genotypes to the fitted null models of a study."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gwas2stage.approaches import APPROACHES
from gwas2stage.arrays import Floats, Ints
from gwas2stage.errors import InputError
from gwas2stage.genome import Copies, Genome
from gwas2stage.genotypes.selection import find_variants
from gwas2stage.genotypes.source import Source
from gwas2stage.models.null import NullModel, fit_null_models
from gwas2stage.options.model import NULL_GROUPS, ApproachOptions, MixedOptions, PolygenicOptions
from gwas2stage.options.run import CommonOptions
from gwas2stage.options.tables import SampleOptions, TableOptions
from gwas2stage.products import dosage
from gwas2stage.products.alleles import Ploidy
from gwas2stage.progress import log
from gwas2stage.record import Estimate, StudyRecord
from gwas2stage.resources import allowed_cpus
from gwas2stage.results.provenance import option_files
from gwas2stage.samples.assemble import assemble_cohort
from gwas2stage.samples.brief_log import brief_log
from gwas2stage.samples.cohort import Cohort
from gwas2stage.samples.columns.traits import skip_traits
from gwas2stage.samples.ids import UNKNOWN_SEX
from gwas2stage.samples.lists import read_words
from gwas2stage.samples.relatedness.memory import refuse_too_many_fits
from gwas2stage.samples.sex import agreed_sex, doubted_sex, read_sex
from gwas2stage.study.score_file import write_scores
from gwas2stage.study.sex_chromosomes import x_models, y_models
from gwas2stage.study.structure import check_structure

MAX_CONDITIONS = 1000
SEX_CHROMOSOMES = ("X", "Y")

Models = tuple[NullModel, ...]  # One for each trait.


class NullOptions(NamedTuple):
    """All that decides the null models, beside the genotypes."""

    model: TableOptions
    approach: ApproachOptions
    mixed: MixedOptions
    samples: SampleOptions
    polygenic: PolygenicOptions

    @classmethod
    def among(cls, keywords: Mapping[str, Any]) -> "NullOptions":
        return cls._make(group.among(keywords) for group in NULL_GROUPS)

    def files(self) -> list[Path]:
        files = option_files([self.model, self.samples])
        if self.mixed.grm:
            from gwas2stage.samples.relatedness.formats import relatedness_files

            files += [file for path in self.mixed.grm for file in relatedness_files(path)]
        if self.polygenic.given():
            from gwas2stage.study.polygenic import model_files

            files += model_files(self.polygenic)
        return files


@dataclass(frozen=True)
class Study:
    """A study is the fitted null models of every trait, with all that the tests need to know of them."""

    models: Models  # For every chromosome that has none of its own.
    own_models: Mapping[str, Models]  # By canonical name. A trait that needs nothing else keeps its model.
    genome: Genome
    sex: Ints  # Of every sample of the genotypes.
    record: StudyRecord

    def models_for(self, chromosome: str) -> Models:
        """The null models that test a chromosome, by its canonical name."""
        if chromosome not in self.own_models and depends_on_sex(self.genome, [chromosome]):
            refuse_unfitted(chromosome, self.sex, "the study")
        return self.own_models.get(chromosome, self.models)

    @property
    def groups(self) -> list[tuple[int, int, str]]:
        """For each trait and approach: the trait's index, and the approach's index and name."""
        return [(t, a, name) for t, model in enumerate(self.models) for a, name in enumerate(model.fits)]


def depends_on_sex(genome: Genome, chromosomes: Collection[str]) -> list[str]:
    return [name for name in SEX_CHROMOSOMES if name in chromosomes and not genome.is_haploid]


def refuse_unfitted(chromosome: str, sex: Ints, holder: object) -> NoReturn:
    if chromosome == "Y" and not sex.any():
        raise InputError(
            "chromosome Y is tested in males alone, and no sample's sex is known: give --sex, leave it out"
            " with --chr 1-22,X, or give --chr-set if the species is not human"
        )
    raise InputError(f"{holder} has no models for chromosome {chromosome}: fit them with its genotypes")


def states_ploidy(source: Source, copies: Copies) -> bool:
    return copies is Copies.X and bool(source.sex_by_ploidy().any())


def conditioning_records(source: Source, options: TableOptions) -> list[dict[str, Any]]:
    listed = read_words(options.condition_list).to_pylist() if options.condition_list else []
    if options.condition_list and not listed:
        raise InputError(
            f"{options.condition_list} lists no variant, so --condition-list would adjust for none"
        )
    ids = list(dict.fromkeys([*options.condition, *listed]))
    if len(ids) > MAX_CONDITIONS:
        raise InputError(f"{len(ids):,} conditioning variants are past the limit of {MAX_CONDITIONS:,}")
    if not ids:
        return []
    found = find_variants(source, ids)
    names, codes = source.genome.classify(found)
    return [
        record | {"chromosome": names[code]} for record, code in zip(found.to_pylist(), codes, strict=True)
    ]


def _conditions(source: Source, options: TableOptions, sex: Ints) -> dict[str, Floats]:
    conditions = {}
    for variant in conditioning_records(source, options):
        if variant["unreadable"]:
            raise InputError(f"the conditioning variant {variant['id']!r} is at a site that cannot be read")
        block = source.read(np.array([variant["locator"]])).unpacked()
        if (copies := source.genome.copies(variant["chromosome"])) is not Copies.TWO:
            everyone = [np.arange(len(source.samples))]
            ploidy = Ploidy(dosage, copies, sex, everyone, states_ploidy(source, copies))
            if ploidy.clean(block)[0].look_diploid[0]:
                raise InputError(
                    f"the conditioning variant {variant['id']!r} is heterozygous in many haploid samples:"
                    " give --split-par or --chr-set, or correct the sex codes"
                )
        conditions[variant["id"]] = block.values[0].astype(float)
    return conditions


@brief_log()
def _log_models(models: Collection[NullModel], context: str = "") -> None:
    dropped = defaultdict(list)
    for model in models:
        if names := ", ".join(model.record.dropped_covariates):
            # Strata, and the models of X and Y, drop what stands for their samples as a matter of course.
            dropped[names, bool(context or model.record.stratum)].append(model.trait)
        lines = [
            f"Null model of {model.trait}{context}: {model.record.n:,} samples, rank {model.design.rank}"
        ]
        for name, fit in {"stage 1": model.record.stage_1, **model.record.approaches}.items():
            if fit.variance_components:
                terms = ", ".join(map(_describe_component, fit.variance_components))
                lines.append(f"  {name}: {terms}; REML converged in {fit.iterations} iterations")
        log.info("\n".join(lines))
    for (names, expected), traits in dropped.items():
        which = ", ".join(traits[:10]) + (f" and {len(traits) - 10:,} more" if len(traits) > 10 else "")
        (log.info if expected else log.warning)(
            f"dropped as constant or collinear for {which}{context}: {names}"
        )


def _describe_component(component: Estimate) -> str:
    error = component.standard_error
    return f"{component.term} {component.estimate:.4g} (SE {'NA' if error is None else f'{error:.2g}'})"


@dataclass(frozen=True)
class Autosomal:
    """The part of a study that needs no variant records, and so can be fitted while they are read."""

    source: Source
    options: NullOptions
    cohort: Cohort
    sexes: dict[str, Ints]  # Of every sample of the genotypes, by where it comes from.
    conditions: list[str]
    models: Models


def fit_autosomes(source: Source, options: NullOptions, threads: int) -> Autosomal:
    """Read the tables, and fit each trait's null models."""
    sexes = {source.samples.source: source.samples.sex, **read_sex(source.samples, options.model)}
    conditions = _conditions(source, options.model, agreed_sex(sexes))
    model, approach, mixed, samples, polygenic = options
    cohort = assemble_cohort(source.samples, model, samples, approach, mixed, conditions, polygenic.polygenic)
    refuse_too_many_fits(cohort, len(approach.approach or APPROACHES))
    fitted = fit_null_models(cohort, approach, threads)
    causes = {trait: f"trait {trait!r}: {cause}" for trait, cause in fitted.failures.items()}
    with brief_log():
        skip_traits(causes, model.skip_bad_traits and bool(fitted.models))
    cohort = cohort.without(causes)
    models = tuple(fitted.models.values())
    _log_models(models)
    return Autosomal(source, options, cohort, sexes, list(conditions), models)


def complete_study(
    autosomal: Autosomal, chromosomes: Collection[str], common: CommonOptions, out: Path
) -> Study:
    """Add the models of X and Y if they are among the `chromosomes`, and what needs the genotypes.

    A polygenic fit keeps its temporary files in the work area of the folder `out`.
    """
    options, threads = autosomal.options, common.threads or allowed_cpus()
    autosomal.source.refuse_lacking(autosomal.cohort.samples)
    if options.approach.write_scores:
        path = Path(options.approach.write_scores)
        write_scores(path, autosomal.cohort.ids, autosomal.models, common.overwrite)
    complete = partial(_with_sex_chromosomes, chromosomes=chromosomes, threads=threads)
    if options.polygenic.given():
        from gwas2stage.study.polygenic import polygenic_study

        return polygenic_study(autosomal, complete, common, out)
    check_structure(
        autosomal.source, autosomal.models, bool(options.mixed.grm or options.mixed.random_effect)
    )
    return complete(autosomal)


def _with_sex_chromosomes(autosomal: Autosomal, chromosomes: Collection[str], threads: int) -> Study:
    source, options, cohort, models = autosomal.source, autosomal.options, autosomal.cohort, autosomal.models
    sex = agreed_sex(autosomal.sexes)
    refitted: dict[str, dict[str, NullModel]] = {}
    if sexed := depends_on_sex(source.genome, chromosomes):
        sexes = autosomal.sexes | {"their ploidy on X": source.sex_by_ploidy()}
        sex, doubted = agreed_sex(sexes), doubted_sex(cohort, sexes)
        doubted = doubted | source.lacking("X")[cohort.samples]  # X's own model can leave them out exactly.
        sex[cohort.samples[doubted]] = UNKNOWN_SEX
        cohort = replace(cohort, ids=replace(cohort.ids, sex=sex[cohort.samples]))
        if "X" in sexed:
            refitted["X"] = x_models(cohort, doubted, models, options.approach, threads)
            _log_models(refitted["X"].values(), " on chromosome X, with sex")
        if "Y" in sexed and sex.any():
            on_y = np.where(source.lacking("Y"), UNKNOWN_SEX, sex)[cohort.samples]
            refitted["Y"] = y_models(
                replace(cohort, ids=replace(cohort.ids, sex=on_y)), models, options.approach, threads
            )
            _log_models(refitted["Y"].values(), " on chromosome Y, in males")
    own_models = {name: tuple(own.get(m.trait, m) for m in models) for name, own in refitted.items()}
    record = StudyRecord(
        conventions={
            "rank_offset": options.approach.rank_offset,
            "rank_within": options.approach.rank_within,
            "rescale": options.approach.rescale,
            "permutation_seed": options.model.permute,
            "conditioning_variants": autosomal.conditions,
            "missing_calls": "the mean of the trait's samples",
            "haploid_calls": "0 or 2, counted once in frequencies",
        },
        genome=source.genome,
        samples=cohort.accounting,
        skipped_traits=cohort.skipped,
        null_models={model.trait: model.record for model in models},
        chromosome_x_null_models={trait: model.record for trait, model in refitted.get("X", {}).items()},
        chromosome_y_null_models={trait: model.record for trait, model in refitted.get("Y", {}).items()},
    )
    return Study(models, own_models, source.genome, sex, record)
