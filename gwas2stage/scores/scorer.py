"""A block of genotypes and the null models, to U = g'Pr and V = g'Pg. Both kernels share all of this."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.genotypes.source import Block
from gwas2stage.models.design import Design, build_design
from gwas2stage.models.null import Fits
from gwas2stage.products.interface import Kernel, Reading, Weights
from gwas2stage.scores.projection import Projection, Scores

_EXACT_WEIGHTS_SHARE = 0.02  # Where the design leaves less of g'Wg, that needs all its digits.
_LEAST_SHARED_SAMPLES, _LEAST_SHARED_VARIANCE = 0.6, 0.1
_MOST_BATCH_MODELS = 50


def _whitening(basis: Floats, absent: Ints) -> Floats | None:
    """None where the other samples have too little variance in some direction of the basis."""
    lost, total = basis[absent], basis[absent].sum(axis=0)
    gram = np.eye(basis.shape[1]) - lost.T @ lost - np.outer(total, total) / (len(basis) - len(absent))
    if (np.linalg.eigvalsh(gram) <= _LEAST_SHARED_VARIANCE).any():
        return None
    return np.linalg.inv(np.linalg.cholesky(gram))


class _Batch:
    """Null models with the same covariates on nearly the same samples.

    They share one product with the covariates, and each subtracts that of the few samples that it lacks.
    """

    def __init__(self, design: Design) -> None:
        self._design, self._basis = design, design.basis()
        self._columns: list[tuple[Ints, Floats]] = [(np.arange(len(self._basis)), self._basis)]
        self._fine: list[bool] = [False]
        self._subsets: list[Ints] = []
        self._projections: dict[int, Projection] = {}
        self._weighted_squares: dict[int, Any] = {}

    def __len__(self) -> int:
        return len(self._projections)

    def _add_columns(self, rows: Ints, values: Floats, fine: bool) -> range:
        first = sum(piece.shape[1] for _, piece in self._columns)
        self._columns.append((rows, values))
        self._fine.append(fine)
        return range(first, first + values.shape[1])

    def _subset(self, absent: Ints) -> int | None:
        if not absent.size:
            return None
        same = (index for index, known in enumerate(self._subsets) if np.array_equal(known, absent))
        index = next(same, len(self._subsets))
        self._subsets[index : index + 1] = [absent]
        return index

    def admit(self, index: int, model: Fits) -> bool:
        """Add the model, or return False if it cannot share these covariates."""
        rows = np.searchsorted(self._design.rows, model.design.rows)
        absent = _complement(rows, len(self._design.rows))
        if (
            model.design.columns != self._design.columns
            or (whitening := _whitening(self._basis, absent)) is None
        ):
            return False
        projection = self._projections[index] = Projection(len(whitening), self._subset(absent), whitening)
        placed: list[tuple[Floats, range]] = []
        for fit in model.fits.values():
            # Least-squares residuals are their own projection, with or without the covariates.
            limit = 1e-20 * (fit.projected @ fit.projected)
            twins = (place for other, place in placed if np.square(other - fit.projected).sum() < limit)
            outcome = next(twins, None) or self._add_columns(rows, fit.projected[:, None], fine=True)
            placed.append((fit.projected, outcome))
            basis = self._add_columns(rows, fit.mixed.basis, fine=False) if fit.mixed else range(0)
            projection.add_fit(fit, outcome.start, basis)
        if precisions := [fit.mixed.precision for fit in model.fits.values() if fit.mixed]:
            from gwas2stage.scores.quadratic import WeightedSquares  # Only mixed models need it.

            self._weighted_squares[index] = WeightedSquares(model.design.samples, precisions)
        return True

    def close(self, kernel: Kernel, file_samples: int) -> None:
        self._panels = kernel.Panels(
            Weights(file_samples, self._design.samples, self._columns, self._fine, self._subsets)
        )

    def working_bytes(self, variants: int, threads: int) -> int:
        columns = sum(piece.shape[1] for _, piece in self._columns)
        scratch = max((weigh.working_bytes for weigh in self._weighted_squares.values()), default=0)
        return 6 * columns * len(self._basis) + threads * (64 * columns * variants + scratch)

    def _first_scores(
        self, index: int, block: Block, readings: list[Reading], coarse: Bools
    ) -> tuple[Scores, Floats | None]:
        """Return the scores at the first level of precision, and g'Wg if the model is mixed."""
        projection, weigh = self._projections[index], self._weighted_squares.get(index)
        own = projection.moments(readings)
        weighted = weigh(block, own.mean) if weigh else None
        found = projection.scores(readings, own, weighted, coarse)
        if weigh and weighted is not None:
            little_left = (found.variances[projection.mixed] < _EXACT_WEIGHTS_SHARE * weighted).any(axis=0)
            if (close := np.flatnonzero(little_left & (found.squares > 0))).size:
                weighted[:, close] = weigh(block.take(close), own.mean[close], exact=True)
                found = projection.scores(readings, own, weighted, coarse)
        return found, weighted

    def compute(self, block: Block) -> dict[int, Scores]:
        readings, coarse = self._panels.read(block), np.zeros(len(block), bool)
        results = {index: self._first_scores(index, block, readings, coarse) for index in self._projections}
        variants = np.arange(len(block))
        while (chosen := np.flatnonzero(coarse)).size:
            finer = [better for reading in readings if (better := reading.refined(chosen))]
            if len(finer) < len(readings):
                break
            readings = finer
            variants, coarse = variants[chosen], np.zeros(len(chosen), bool)
            for index, projection in self._projections.items():
                found, weighted = results[index]
                weighted = None if weighted is None else weighted[:, variants]
                exact = projection.scores(readings, projection.moments(readings), weighted, coarse)
                found.unexplained[variants] = exact.unexplained
                found.scores[:, variants], found.variances[:, variants] = exact.scores, exact.variances
        return {index: found for index, (found, _) in results.items()}


def _complement(rows: Ints, count: int) -> Ints:
    return np.flatnonzero(np.bincount(rows, minlength=count) == 0)


def _groups(models: Sequence[Fits]) -> list[tuple[Ints, list[int]]]:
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
    """It turns a block into one `Scores` for each null model, in any thread."""

    def __init__(self, kernel: Kernel, file_samples: int, models: Sequence[Fits]) -> None:
        self._batches: list[_Batch] = []
        for rows, indices in _groups(models):
            first = models[indices[0]].design
            design = (
                first if len(rows) == len(first.rows) else build_design(first.covariates, rows, first.columns)
            )
            shared = _Batch(design)
            for index in indices:
                if not shared.admit(index, models[index]):
                    self._batches.append(_Batch(models[index].design))
                    self._batches[-1].admit(index, models[index])
            if len(shared):
                self._batches.append(shared)
        for batch in self._batches:
            batch.close(kernel, file_samples)

    def working_bytes(self, variants: int, threads: int) -> int:
        """Return the memory needed beside the models, with each thread on a block of so many variants."""
        return sum(batch.working_bytes(variants, threads) for batch in self._batches)

    def __call__(self, block: Block) -> list[Scores]:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            results = {
                index: scores for batch in self._batches for index, scores in batch.compute(block).items()
            }
        return [results[index] for index in range(len(results))]
