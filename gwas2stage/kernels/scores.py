"""A block of genotypes and the null models, to U = g'Pr and V = g'Pg. Both kernels share all of this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import ModuleType

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.genotypes.source import Block
from gwas2stage.kernels.interface import Moments, Products, Weights
from gwas2stage.models.design import Design, build_design
from gwas2stage.models.null import NullModel

COLLINEAR_SHARE = 1e-8  # Of a variant's variance left by the design. Rounding blurs anything smaller.
_TOLERANCE, _MIXED_TOLERANCE = 0.9e-6, 6e-6
_ERROR_SDS = 5  # The SD is itself an upper bound, so this is about six true SDs.
_EXACT_WEIGHTS_SHARE = 0.02  # Where the design leaves less of g'Wg, that needs all its digits.
_LEAST_SHARED_SAMPLES, _LEAST_SHARED_VARIANCE = 0.6, 0.1
_MOST_BATCH_MODELS = 50


@dataclass
class Scores:
    """For one null model. Missing calls are at the mean."""

    moments: Moments
    squares: Floats  # Of the centred dosages. Zero for a constant one.
    unexplained: Floats  # What the covariates leave of `squares`.
    scores: Floats  # U: (fits, variants)
    variances: Floats  # V: (fits, variants)


def centred_squares(moments: Moments, magnitude: Floats) -> Floats:
    """The sum of squares about the mean: zero where it is only the rounding of sums of that `magnitude`."""
    squares = moments.squares_about(moments.shifted_mean)
    return np.where(squares > 1e-12 * magnitude, squares, 0)


@dataclass
class _Member:
    """Where a null model's columns are among its batch's."""

    index: int
    model: NullModel
    subset: int | None = None  # The batch's samples that it lacks.
    whitening: Floats | None = None  # The batch's basis to one that is orthonormal on the model's samples.
    outcomes: list[slice] = field(default_factory=list)
    bases: list[slice | None] = field(default_factory=list)


def _whitening(basis: Floats, absent: Ints) -> Floats | None:
    """None where the other samples have too little variance in some direction of the basis."""
    lost, total = basis[absent], basis[absent].sum(axis=0)
    gram = np.eye(basis.shape[1]) - lost.T @ lost - np.outer(total, total) / (len(basis) - len(absent))
    variances, directions = np.linalg.eigh(gram)
    return (directions / np.sqrt(variances)).T if (variances > _LEAST_SHARED_VARIANCE).all() else None


class _Batch:
    """Null models with the same covariates on nearly the same samples.

    They share one product with the covariates, and each subtracts that of the few samples that it lacks.
    """

    def __init__(
        self, kernel: ModuleType, file_samples: int, design: Design, basis: Floats, members: list[_Member]
    ):
        self._members, self._shared = members, slice(basis.shape[1])
        self._weights = Weights(file_samples, design.samples, [(np.arange(len(basis)), basis)], [False], [])
        self._weighted_squares = {}
        for member in members:
            self._place(member, np.searchsorted(design.rows, member.model.design.rows))
            precisions = [fit.mixed.precision for fit in member.model.fits.values() if fit.mixed]
            if precisions:
                from gwas2stage.kernels.weighted import WeightedSquares  # Only mixed models need it.

                self._weighted_squares[member.index] = WeightedSquares(
                    member.model.design.samples, precisions
                )
        self._panels = kernel.Panels(self._weights)

    def _add(self, rows: Ints, values: Floats, fine: bool) -> slice:
        first = sum(piece.shape[1] for _, piece in self._weights.columns)
        self._weights.columns.append((rows, values))
        self._weights.fine.append(fine)
        return slice(first, first + values.shape[1])

    def _place(self, member: _Member, rows: Ints) -> None:
        subsets = self._weights.subsets
        if (absent := _complement(rows, len(self._weights.samples))).size:
            member.subset = next(
                (i for i, known in enumerate(subsets) if np.array_equal(known, absent)), len(subsets)
            )
            subsets[member.subset : member.subset + 1] = [absent]
        placed: list[tuple[Floats, slice]] = []
        for fit in member.model.fits.values():
            # Least-squares residuals are their own projection, with or without the covariates.
            limit = 1e-20 * (fit.projected @ fit.projected)
            twins = (place for other, place in placed if np.square(other - fit.projected).sum() < limit)
            place = next(twins, None) or self._add(rows, fit.projected[:, None], fine=True)
            placed.append((fit.projected, place))
            member.outcomes.append(place)
            member.bases.append(self._add(rows, fit.mixed.basis, fine=False) if fit.mixed else None)

    def working_bytes(self, variants: int, threads: int) -> int:
        columns = sum(piece.shape[1] for _, piece in self._weights.columns)
        scratch = max((weigh.working_bytes for weigh in self._weighted_squares.values()), default=0)
        return 6 * columns * len(self._weights.samples) + threads * (64 * columns * variants + scratch)

    def _weigh(self, member: _Member, block: Block, moments: Moments, exact: bool = False) -> Floats | None:
        weigh = self._weighted_squares.get(member.index)
        return weigh(block, moments.baseline + moments.shifted_mean, exact=exact) if weigh else None

    def _evaluate(
        self, member: _Member, moments: list[Moments], products: list[Products], weighted: Floats | None
    ) -> tuple[Scores, Bools]:
        """The scores, and the variants for which the weights' rounding could be too coarse."""
        own = _own_moments(member, moments)
        mean, whole = own.shifted_mean, products[0]
        squares = centred_squares(own, moments[0].squares)
        shared = whole.centred(self._shared, mean)
        shared_noise = whole.steps[self._shared].max(initial=0) ** 2 * moments[0].squares_about(mean)
        if member.subset is not None and member.whitening is not None:
            lacked, steps = moments[member.subset + 1], products[member.subset + 1].steps
            shared = member.whitening @ (shared - products[member.subset + 1].centred(self._shared, mean))
            shared_noise += steps.max(initial=0) ** 2 * lacked.squares_about(mean)
            shared_noise *= np.square(member.whitening).sum(axis=1).max(initial=0)
        explained = np.einsum("ij,ij->j", shared, shared)
        unexplained = squares - explained
        floor = COLLINEAR_SHARE * squares + np.finfo(float).tiny
        testable = unexplained > floor
        # Squared errors of z and of the standard error, as shares of what each may have.
        shared_error = shared_noise * explained / 4 / np.maximum(unexplained, floor) ** 2
        worst = shared_error / _TOLERANCE**2
        scores, variances = np.empty((2, len(member.outcomes), len(squares)))
        mixed_rows = iter(() if weighted is None else weighted)
        for row, fit in enumerate(member.model.fits.values()):
            outcome, basis = member.outcomes[row], member.bases[row]
            scores[row] = whole.centred(outcome, mean)[0]
            if basis is None:
                variances[row] = unexplained if fit.rank > 1 else squares
                error, tolerance = shared_error, _TOLERANCE
            else:
                along = np.square(whole.centred(basis, mean))
                variances[row] = next(mixed_rows) - along.sum(axis=0)
                error = np.square(whole.steps[basis]) @ along * squares / 4 / np.square(variances[row])
                tolerance = _MIXED_TOLERANCE
            noise = whole.steps[outcome][0] ** 2 / 4 * fit.residual_df / fit.outcome_squares
            worst = np.fmax(
                worst, np.where(testable, error + noise * squares / abs(variances[row]), 0) / tolerance**2
            )
        coarse = (worst * _ERROR_SDS**2 > 1) & (squares > 0)
        return Scores(own, squares, unexplained, scores, variances), coarse

    def compute(self, block: Block) -> dict[int, Scores]:
        readings = self._panels.read(block)
        moments, products = [r.moments for r in readings], [r.products() for r in readings]
        weighted, results = {}, {}
        coarse = np.zeros(len(block), bool)
        for member in self._members:
            own = _own_moments(member, moments)
            weighted[member.index] = sums = self._weigh(member, block, own)
            result, flags = self._evaluate(member, moments, products, sums)
            if sums is not None and (close := _mostly_explained(member, result, sums)).size:
                sums[:, close] = self._weigh(member, block.take(close), own.take(close), exact=True)
                result, flags = self._evaluate(member, moments, products, sums)
            results[member.index] = result
            coarse |= flags
        variants = np.arange(len(block))
        while coarse.any():
            variants = variants[coarse]
            products = [finer for reading in readings if (finer := reading.refine(np.flatnonzero(coarse)))]
            if not products:
                break
            moments, coarse = [reading.moments for reading in readings], np.zeros(len(variants), bool)
            for member in self._members:
                sums, result = weighted[member.index], results[member.index]
                better, flags = self._evaluate(
                    member, moments, products, None if sums is None else sums[:, variants]
                )
                result.unexplained[variants] = better.unexplained
                result.scores[:, variants], result.variances[:, variants] = better.scores, better.variances
                coarse |= flags
        return results


def _own_moments(member: _Member, moments: list[Moments]) -> Moments:
    return moments[0] if member.subset is None else moments[0] - moments[member.subset + 1]


def _mostly_explained(member: _Member, result: Scores, weighted: Floats) -> Ints:
    variances = result.variances[[basis is not None for basis in member.bases]]
    return np.flatnonzero((variances < _EXACT_WEIGHTS_SHARE * weighted).any(axis=0) & (result.squares > 0))


def _complement(rows: Ints, count: int) -> Ints:
    return np.flatnonzero(np.bincount(rows, minlength=count) == 0)


def _groups(models: Sequence[NullModel]) -> list[tuple[Ints, list[int]]]:
    """Models that may share a batch, with the union of their rows. The largest come first."""
    groups: list[tuple[Bools, list[int]]] = []
    for index in sorted(range(len(models)), key=lambda index: -len(models[index].design.rows)):
        design = models[index].design
        used = np.zeros(len(design.covariates.samples), bool)
        used[design.rows] = True
        for union, members in groups:
            first = models[members[0]].design
            if (
                first.covariates is design.covariates
                and first.columns == design.columns
                and len(members) < _MOST_BATCH_MODELS
                and len(design.rows) >= _LEAST_SHARED_SAMPLES * np.count_nonzero(union | used)
            ):
                union |= used
                members.append(index)
                break
        else:
            groups.append((used, [index]))
    return [(np.flatnonzero(union), members) for union, members in groups]


class Scorer:
    def __init__(self, kernel: ModuleType, file_samples: int, models: Sequence[NullModel]) -> None:
        self._batches = []
        for rows, indices in _groups(models):
            first = models[indices[0]].design
            design = (
                first if len(rows) == len(first.rows) else build_design(first.covariates, rows, first.columns)
            )
            basis, members = design.basis(), []
            for index in indices:
                own = models[index].design
                absent = _complement(np.searchsorted(rows, own.rows), len(rows))
                whitening = _whitening(basis, absent) if design.columns == own.columns else None
                if whitening is None:
                    alone = [_Member(index, models[index])]
                    self._batches.append(_Batch(kernel, file_samples, own, own.basis(), alone))
                else:
                    members.append(_Member(index, models[index], whitening=whitening))
            if members:
                self._batches.append(_Batch(kernel, file_samples, design, basis, members))

    def working_bytes(self, variants: int, threads: int) -> int:
        """Beyond the models, with each thread on a block of so many variants."""
        return sum(batch.working_bytes(variants, threads) for batch in self._batches)

    def __call__(self, block: Block) -> list[Scores]:
        """One for each model."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            results = {
                index: scores for batch in self._batches for index, scores in batch.compute(block).items()
            }
        return [results[index] for index in range(len(results))]
