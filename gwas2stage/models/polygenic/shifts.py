"""A trait's polygenic scores, as shifts of each approach's outcome.

A variant's genotypes have the covariance K of the close relatives. With s the aligned scores and r what a fit
to the other chromosomes leaves of them, the fit has also absorbed a share of the variant's own effect. The
factor k = r'Ks / r'Kr restores it, so k r has the effects of s with less noise. Any other outcome y is b s
plus a remainder, and becomes y + b (k r - s).

The variance of a null variant's score g'r is in proportion to r'Kr, whatever the fit did and whatever
environment the relatives share.
"""

from dataclasses import dataclass, replace

import numpy as np

from gwas2stage.approaches import APPROACHES
from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.aligned import Alignment
from gwas2stage.models.null import NullModel, trait_stages
from gwas2stage.models.polygenic.relatives import Relatives
from gwas2stage.models.ranks import rank_normalise
from gwas2stage.models.regression import Fit
from gwas2stage.models.stages import Ranking
from gwas2stage.options.model import ApproachOptions
from gwas2stage.samples.cohort import Cohort

_LEAST_GAIN = 1.01
_SURE_ERRORS = 3


def weighted_rows(fit: Fit, rows: Floats) -> Floats:
    """P times each of some (k, samples) `rows`, from which the covariates are already projected out."""
    if fit.mixed is None:
        return rows
    return fit.mixed.precision.times(rows.T).T - rows @ fit.mixed.basis @ fit.mixed.basis.T


class ShiftedFit(Fit):
    """A fit whose Pr is another's plus `slope` times a `shift`. The sum is not kept, since there are many."""

    base: Fit
    shift: Floats
    slope: float

    def __init__(self, base: Fit, shift: Floats, slope: float, outcome_squares: float) -> None:
        vars(self).update(vars(base), base=base, shift=shift, slope=slope, outcome_squares=outcome_squares)

    @property
    def projected(self) -> Floats:
        return self.base.projected + np.multiply(self.shift, self.slope, dtype=float)

    @property
    def residual_df(self) -> int:
        return self.base.residual_df


@dataclass(frozen=True)
class Shifts:
    """One trait's scores on its `rows` of the cohort. The last of them leaves no chromosome out."""

    rows: Ints
    aligned: Floats  # s, with the covariates projected out
    plain: Floats  # (scores, rows): k r - s
    realigned: Floats  # (scores, rows): the same, with k r made normal and independent of the covariates
    margins: Floats  # (scores,): the variance of a statistic, over what the close relatives account for
    relatives: Relatives  # In the cohort's rows.
    relatives_modelled: bool  # The user's own model already allows for them.
    gain: float  # In effective sample size.
    used: bool  # A trait that gains nothing is left as it was.

    def shifted(self, model: NullModel, scores: list[int | None]) -> list[NullModel]:
        """The model under each of the `scores`. None is no score, with the allowance for relatives alone."""
        places = np.searchsorted(self.rows, model.design.rows)
        relatives = self.relatives.among(model.design.rows)
        numbers = [score for score in scores if score is not None and self.used]
        aligned, basis = self.aligned[places], model.design.basis()
        projected: dict[tuple[object, bool], list[Floats]] = {}
        fits: list[dict[str, Fit]] = [{} for _ in scores]
        for name, fit in model.fits.items():
            own, outcome = APPROACHES[name].outcome == "aligned rank", fit.projected
            if (fit.mixed, own) not in projected:
                rows = np.vstack([self.aligned, (self.realigned if own else self.plain)[numbers]])[:, places]
                rows -= rows.mean(axis=1, keepdims=True) + rows @ basis @ basis.T
                rows = weighted_rows(fit, rows)
                projected[fit.mixed, own] = list(np.ascontiguousarray(rows, np.float32))
            weighted, *shifts = projected[fit.mixed, own]
            slope = float(outcome @ aligned / (weighted @ aligned))
            unshifted = relatives.squares(outcome)
            unit = fit.outcome_squares / (unshifted if self.relatives_modelled else outcome @ outcome)
            if unshifted - outcome @ outcome > _SURE_ERRORS * relatives.error(outcome):
                unscored = replace(fit, outcome_squares=float(unit * unshifted))
            else:
                unscored = fit
            for score, found in zip(scores, fits, strict=True):
                found[name] = unscored
                if score is not None and self.used:
                    shift = shifts[numbers.index(score)]
                    squares = unit * self.margins[score] * relatives.squares(outcome + slope * shift)
                    found[name] = ShiftedFit(fit, shift, slope, float(squares))
        unique = {tuple(found.values()): replace(model, fits=found) for found in fits}
        return [unique[tuple(found.values())] for found in fits]


@dataclass(frozen=True)
class Outcome:
    """A trait's aligned scores, which its polygenic score is fitted to."""

    rows: Ints
    alignment: Alignment
    ranking: Ranking
    basis: Floats  # (rows, k): of the covariates
    aligned: Floats  # (rows,): with the covariates projected out
    all_relatives: Relatives  # In the cohort's rows.
    relatives: Relatives  # Among these rows.
    relatives_modelled: bool

    @classmethod
    def of(
        cls, cohort: Cohort, model: NullModel, options: ApproachOptions, relatives: Relatives
    ) -> "Outcome":
        stages, rows = trait_stages(cohort, model, options), model.design.rows
        alignment, ranking, basis = stages.alignment, stages.ranking, stages.regression.basis
        aligned = alignment.scores - alignment.scores.mean() - basis @ (alignment.scores @ basis)
        return cls(
            rows,
            alignment,
            ranking,
            basis,
            aligned,
            relatives,
            relatives.among(rows),
            bool(cohort.relatedness or cohort.random_effects),
        )

    def less(self, places: Ints, predictions: Floats) -> Floats:
        """The residuals at some `places`, of (places, scores) `predictions` that were made out of sample."""
        basis = np.linalg.qr(np.column_stack([np.ones(len(places)), self.basis[places]]))[0]
        predictions, aligned = predictions - basis @ (basis.T @ predictions), self.aligned[places]
        slopes = np.maximum(aligned @ predictions, 0) / np.maximum(np.square(predictions).sum(axis=0), 1e-300)
        return aligned[:, None] - predictions * slopes

    def _realigned(self, values: Floats) -> Floats:
        order, offset, groups = self.alignment.order, self.ranking.offset, self.ranking.groups
        groups, scores = None if groups is None else groups[order], np.empty(len(values))
        start = rank_normalise(values[order], offset, groups=groups)
        scores[order] = self.alignment.directions.independent(start, offset, groups)
        return scores * values.std()

    def shifts(self, places: Ints, residuals: Floats, pervasive: bool) -> Shifts:
        """From the (places, scores) `residuals`. The other samples have no score.

        Where relatedness is `pervasive`, the close relatives are not all of it. The variance is then at least
        that of the fit's own model, in which it is k r's.
        """
        aligned, order = self.aligned, np.argsort(places)
        places, restored = places[order], np.tile(aligned, (residuals.shape[1], 1))
        relatives = self.relatives.among(places)
        for row, left in zip(restored, np.ascontiguousarray(residuals[order].T, float), strict=True):
            weights = relatives.times(left)
            row[places] = left * (weights @ aligned[places] / (weights @ left))
        variances = np.array(list(map(self.relatives.squares, restored)))
        margins = np.maximum(restored @ aligned / variances, 1) if pervasive else np.ones(len(restored))
        gain = float(self.relatives.squares(aligned) / np.mean((margins * variances)[:-1]))
        used = pervasive or gain >= _LEAST_GAIN
        plain, realigned = (
            np.array([change(row) - aligned for row in restored if used], np.float32).reshape(
                -1, len(aligned)
            )
            for change in (np.asarray, self._realigned)
        )
        return Shifts(
            self.rows,
            aligned,
            plain,
            realigned,
            margins,
            self.all_relatives,
            self.relatives_modelled,
            gain if used else 1.0,
            used,
        )
