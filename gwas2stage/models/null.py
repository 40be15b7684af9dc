"""A cohort to the null models of each trait."""

from dataclasses import dataclass

import numpy as np

from gwas2stage.approaches import APPROACHES, RECOMMENDED
from gwas2stage.arrays import Floats, Ints
from gwas2stage.errors import InputError
from gwas2stage.models.aligned.ties import personal_draws
from gwas2stage.models.describe import describe_fit, describe_residuals, describe_trait
from gwas2stage.models.design import COLLINEAR_LENGTH, Covariates, Design, build_design
from gwas2stage.models.regression import Fit, LeastSquares, Regression
from gwas2stage.models.stages import Ranking, TwoStages
from gwas2stage.models.trust import doubt
from gwas2stage.options.model import ApproachOptions
from gwas2stage.record import TraitRecord
from gwas2stage.samples.cohort import Cohort, Factor

MIN_RESIDUAL_DF = 3


@dataclass(frozen=True, eq=False)
class Fits:
    """All that the tests of one trait need."""

    design: Design
    fits: dict[str, Fit]  # By approach, in the order of the results.


@dataclass(frozen=True, eq=False)
class NullModel(Fits):
    """The fits of a named trait, with their description."""

    trait: str
    record: TraitRecord
    aligned_scores: Floats | None = None  # They are kept only if they are to be written.


def _candidate_columns(cohort: Cohort, covariates: Covariates, rows: Ints) -> list[int]:
    """The numeric columns, and an indicator for each level in use but the first."""
    first_level = len(covariates.names) - sum(len(factor.levels) for factor in cohort.categorical)
    columns = list(range(first_level))
    for factor in cohort.categorical:
        columns += (first_level + np.flatnonzero(np.bincount(factor.codes[rows]))[1:]).tolist()
        first_level += len(factor.levels)
    return columns


def _on(factor: Factor | None, rows: Ints) -> Factor | None:
    return None if factor is None else factor.take(rows)


def _regression(cohort: Cohort, design: Design) -> Regression:
    if not (cohort.relatedness or cohort.random_effects or cohort.variance_group):
        return LeastSquares(design.basis())
    from gwas2stage.models.mixed import mixed_regression  # Its SciPy modules are slow to import.

    rows = design.rows
    return mixed_regression(
        design.basis(),
        [matrix.take(rows) for matrix in cohort.relatedness],
        [factor.take(rows) for factor in cohort.random_effects],
        _on(cohort.variance_group, rows),
    )


def _ranking(cohort: Cohort, rows: Ints, options: ApproachOptions) -> Ranking:
    groups, rescale = _on(cohort.rank_within, rows), options.rescale == "residual-sd"
    if groups is None:
        return Ranking(options.rank_offset, None, rescale)
    sizes = np.bincount(groups.codes)
    if sizes.min() < 2:
        level = groups.levels[sizes.argmin()]
        raise InputError(f"level {level!r} of --rank-within {groups.name} has one sample, too few to rank")
    return Ranking(options.rank_offset, groups.codes, rescale)


def fit_null_model(
    cohort: Cohort,
    covariates: Covariates,
    trait: str,
    options: ApproachOptions,
) -> NullModel:
    """Fit both stages of each approach on the samples that have the trait."""
    rows = np.flatnonzero(~np.isnan(cohort.traits[trait]))
    values = cohort.traits[trait][rows]
    candidates = _candidate_columns(cohort, covariates, rows)
    design = build_design(covariates, rows, candidates) if len(rows) else None
    if design is None or len(rows) - design.rank < MIN_RESIDUAL_DF:
        raise InputError(f"{len(rows)} samples are too few for {len(candidates)} covariate columns")
    stages = TwoStages(
        values,
        _regression(cohort, design),
        covariates.matrix[rows] if len(rows) < len(covariates.matrix) else covariates.matrix,
        lambda: personal_draws(cohort.ids.take(rows)),
        _ranking(cohort, rows, options),
    )
    unexplained = LeastSquares(stages.regression.basis).fit(values, adjusted=True).projected
    if unexplained.std() <= 10 * COLLINEAR_LENGTH * values.std():
        raise InputError("the covariates explain it wholly: leave it, or its copy among them, out")

    names, groups = options.approach or APPROACHES, _on(cohort.variance_group, rows)
    fits = {name: stages.fit(approach) for name, approach in APPROACHES.items() if name in names}
    record = TraitRecord(
        n=len(rows),
        covariates=design.names,
        dropped_covariates=[covariates.names[c] for c in candidates if c not in design.columns]
        + [factor.name for factor in cohort.categorical if np.ptp(factor.codes[rows]) == 0],
        recommended=RECOMMENDED,
        reason=doubt(stages, covariates.names, groups.codes if groups else None),
        descriptives=describe_trait(stages),
        residuals=describe_residuals(stages),
        stage_1=describe_fit(design, stages, stages.first_stage),
        approaches={name: describe_fit(design, stages, fit, name) for name, fit in fits.items()},
    )
    scores = stages.outcome("aligned rank") if options.write_scores else None
    return NullModel(design, fits, trait, record, scores)
