"""A cohort to the null models of each trait."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gwas2stage.approaches import APPROACHES, RECOMMENDED
from gwas2stage.arrays import Floats, Ints
from gwas2stage.errors import InputError
from gwas2stage.models.aligned.ties import personal_draws
from gwas2stage.models.describe import describe_fit, describe_residuals, describe_trait, doubt
from gwas2stage.models.design import COLLINEAR_LENGTH, Design, build_design
from gwas2stage.models.regression import Fit, LeastSquares, Regression
from gwas2stage.models.stages import Ranking, TwoStages
from gwas2stage.options.model import ApproachOptions
from gwas2stage.record import TraitRecord
from gwas2stage.samples.cohort import Cohort, Covariates, Factor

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


class Fitted(NamedTuple):
    """The null models of the traits that could be fitted, and the cause for each that could not."""

    models: dict[str, NullModel]
    failures: dict[str, str]


def _candidate_columns(covariates: Covariates, rows: Ints) -> tuple[list[int], list[str]]:
    """The numeric columns and an indicator for each level in use but the first; and the constant factors."""
    first_level = len(covariates.names) - sum(len(factor.levels) for factor in covariates.factors)
    columns, constant = list(range(first_level)), []
    for factor in covariates.factors:
        others = np.flatnonzero(np.bincount(factor.codes[rows]))[1:]
        columns += (first_level + others).tolist()
        constant += [] if len(others) else [factor.name]
        first_level += len(factor.levels)
    return columns, constant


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


def trait_stages(cohort: Cohort, model: NullModel, options: ApproachOptions) -> TwoStages:
    """A fitted trait's stages again, by least squares. Their `alignment` and `ranking` need no regression."""
    design, rows = model.design, model.design.rows
    return TwoStages(
        cohort.traits[model.trait][rows],
        LeastSquares(design.basis()),
        design.covariates.matrix[rows],
        lambda: personal_draws(cohort.ids.take(rows)),
        _ranking(cohort, rows, options),
    )


class _Batch:
    """Traits with the same covariates and samples share one design, and all else that it decides."""

    def __init__(self, cohort: Cohort, trait: str, options: ApproachOptions) -> None:
        self._cohort, self._options, covariates = cohort, options, cohort.covariates[trait]
        rows = np.flatnonzero(~np.isnan(cohort.traits[trait]))
        candidates, constant = _candidate_columns(covariates, rows)
        design = build_design(covariates, rows, candidates) if len(rows) else None
        if design is None or len(rows) - design.rank < MIN_RESIDUAL_DF:
            raise InputError(f"{len(rows)} samples are too few for {len(candidates)} covariate columns")
        self._design, self._ranking = design, _ranking(cohort, rows, options)
        self._dropped = [covariates.names[c] for c in candidates if c not in design.columns] + constant
        self._matrix = covariates.matrix[rows] if len(rows) < len(covariates.matrix) else covariates.matrix
        self._draws = cache(lambda: personal_draws(cohort.ids.take(rows)))

    def fit(self, trait: str) -> NullModel:
        """Fit both stages of each approach."""
        cohort, design, options = self._cohort, self._design, self._options
        values = cohort.traits[trait][design.rows]
        stages = TwoStages(values, _regression(cohort, design), self._matrix, self._draws, self._ranking)
        unexplained = LeastSquares(stages.regression.basis).fit(values, adjusted=True).projected
        if unexplained.std() <= 10 * COLLINEAR_LENGTH * values.std():
            raise InputError("the covariates explain it wholly: leave it, or its copy among them, out")
        names, groups = options.approach or APPROACHES, _on(cohort.variance_group, design.rows)
        fits = {name: stages.fit(approach) for name, approach in APPROACHES.items() if name in names}
        record = TraitRecord(
            n=len(values),
            covariates=design.names,
            dropped_covariates=self._dropped,
            recommended=RECOMMENDED,
            reason=doubt(stages, design.covariates.names, groups.codes if groups else None),
            descriptives=describe_trait(stages),
            stratum=cohort.strata.get(trait),
            residuals=describe_residuals(stages),
            stage_1=describe_fit(design, stages, stages.first_stage),
            approaches={name: describe_fit(design, stages, fit, name) for name, fit in fits.items()},
        )
        scores = stages.outcome("aligned rank") if options.write_scores else None
        return NullModel(design, fits, trait, record, scores)


def fit_null_models(cohort: Cohort, options: ApproachOptions, threads: int) -> Fitted:
    """Fit each trait of the cohort on the samples that have it. The results keep the traits' order."""
    alike = defaultdict(list)
    for trait, values in cohort.traits.items():
        alike[cohort.covariates[trait], np.packbits(np.isnan(values)).tobytes()].append(trait)
    found: dict[str, NullModel | str] = {}

    def fit(traits: list[str]) -> None:
        batch = None
        for trait in traits:
            try:
                batch = batch or _Batch(cohort, trait, options)
                found[trait] = batch.fit(trait)
            except InputError as error:
                found[trait] = str(error)

    if cohort.relatedness or cohort.random_effects:  # One fit at a time: it is large, and BLAS has the cores.
        with threadpool_limits(threads):
            list(map(fit, alike.values()))
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fit, [same[i::threads] for same in alike.values() for i in range(threads)]))
    return Fitted(
        {trait: model for trait in cohort.traits if isinstance(model := found[trait], NullModel)},
        {trait: cause for trait in cohort.traits if isinstance(cause := found[trait], str)},
    )
