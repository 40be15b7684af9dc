"""A cohort to the null models of each trait."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gwas2stage.approaches import APPROACHES, RECOMMENDED
from gwas2stage.arrays import Floats, Ints
from gwas2stage.errors import InputError
from gwas2stage.models.aligned.ties import personal_draws
from gwas2stage.models.describe import describe_fit, describe_residuals, describe_trait, doubt
from gwas2stage.models.design import COLLINEAR_LENGTH, Design, design_and_basis
from gwas2stage.models.ranks import standard_deviation
from gwas2stage.models.regression import Fit, LeastSquares, Regression
from gwas2stage.models.stages import Ranking, TwoStages
from gwas2stage.options.model import ApproachOptions
from gwas2stage.record import TraitRecord
from gwas2stage.samples.cohort import Cohort, Covariates, Factor

MIN_RESIDUAL_DF = 3
_SAMPLES_PER_THREAD = 2500  # On shorter arrays, more threads would only queue for the GIL.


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


def _regression(cohort: Cohort, design: Design, independent: LeastSquares) -> Regression:
    if not (cohort.relatedness or cohort.random_effects or cohort.variance_group):
        return independent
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
        design.covariates.on(rows),
        lambda: personal_draws(cohort.ids.take(rows)),
        _ranking(cohort, rows, options),
    )


class _Batch:
    """Traits with the same covariates and samples share one design, and all else that it decides."""

    def __init__(
        self, cohort: Cohort, trait: str, options: ApproachOptions, draws: Callable[[Ints], Floats]
    ) -> None:
        self._cohort, self._options, covariates = cohort, options, cohort.covariates[trait]
        self._rows = rows = np.flatnonzero(~np.isnan(cohort.traits[trait]))
        candidates, constant = _candidate_columns(covariates, rows)
        too_few = InputError(f"{len(rows)} samples are too few for {len(candidates)} covariate columns")
        if not len(rows):
            raise too_few
        self._matrix, self._draws = covariates.on(rows), partial(draws, rows)
        # A panel keeps the rows of every trait, and so in half the memory.
        self._design, basis = design_and_basis(covariates, rows.astype(np.int32), candidates, self._matrix)
        if len(rows) - self._design.rank < MIN_RESIDUAL_DF:
            raise too_few
        self._least_squares, self._ranking = LeastSquares(basis), _ranking(cohort, rows, options)
        self._dropped = [covariates.names[c] for c in candidates if c not in self._design.columns] + constant

    def fit(self, trait: str) -> NullModel:
        """Fit both stages of each approach."""
        cohort, design, options = self._cohort, self._design, self._options
        values = cohort.traits[trait].take(self._rows)
        regression = _regression(cohort, design, self._least_squares)
        stages = TwoStages(values, regression, self._matrix, self._draws, self._ranking)
        plain = (
            stages.first_stage if regression is self._least_squares else self._least_squares.fit(values, True)
        )
        if np.sqrt(plain.outcome_squares / len(values)) <= 10 * COLLINEAR_LENGTH * standard_deviation(values):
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
    # In order of size, so that the normal scores of each number of samples are computed once.
    batches = sorted(alike.values(), key=lambda traits: np.count_nonzero(np.isnan(cohort.traits[traits[0]])))
    found: dict[str, NullModel | str] = {}
    everyone = cache(lambda: personal_draws(cohort.ids))

    def draws(rows: Ints) -> Floats:
        """A draw depends on who else is there only where IIDs repeat."""
        return personal_draws(cohort.ids.take(rows)) if cohort.ids.repeated_iids.any() else everyone()[rows]

    def fit(traits: list[str]) -> None:
        batch = None
        for trait in traits:
            try:
                batch = batch or _Batch(cohort, trait, options, draws)
                found[trait] = batch.fit(trait)
            except InputError as error:
                found[trait] = str(error)

    if cohort.relatedness or cohort.random_effects:  # One fit at a time: it is large, and BLAS has the cores.
        with threadpool_limits(threads):
            list(map(fit, batches))
    else:
        threads = min(threads, len(cohort.samples) // _SAMPLES_PER_THREAD + 1)
        with ThreadPoolExecutor(threads) as pool:
            list(
                pool.map(fit, [same[i::threads] for same in batches for i in range(min(threads, len(same)))])
            )
    return Fitted(
        {trait: model for trait in cohort.traits if isinstance(model := found[trait], NullModel)},
        {trait: cause for trait in cohort.traits if isinstance(cause := found[trait], str)},
    )
