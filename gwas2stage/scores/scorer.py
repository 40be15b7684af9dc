"""A block of genotypes and the null models, to U = g'Pr and V = g'Pg. Both kernels share all of this."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.errors import InputError
from gwas2stage.genotypes.source import Block
from gwas2stage.models.design import Design, build_design
from gwas2stage.models.null import Fits
from gwas2stage.products.interface import Kernel, Moments, Reading, Weights
from gwas2stage.scores.interaction import NO_MIXED_INTERACTION, Exposure, Interaction, pair_counts
from gwas2stage.scores.projection import Projection, Scores

_EXACT_WEIGHTS_SHARE = 0.02  # Where the design leaves less of g'Wg, that needs all its digits.
_LEAST_SHARED_SAMPLES, _LEAST_SHARED_VARIANCE = 0.6, 0.1
_MOST_BATCH_DESIGNS = 64


def _whitening(basis: Floats, absent: Ints) -> Floats | None:
    """None where the other samples have too little variance in some direction of the basis."""
    if not len(absent):
        return np.eye(basis.shape[1])
    lost, total = basis[absent], basis[absent].sum(axis=0)
    gram = np.eye(basis.shape[1]) - lost.T @ lost - np.outer(total, total) / (len(basis) - len(absent))
    if (np.linalg.eigvalsh(gram) <= _LEAST_SHARED_VARIANCE).any():
        return None
    return np.linalg.inv(np.linalg.cholesky(gram))


@dataclass
class _Share:
    """The fits on one set of samples share the projection of the covariates. A mixed model has its own."""

    projection: Projection
    interaction: Interaction | None
    weigh: Any = None  # A mixed model's `WeightedSquares`.
    fits: dict[int, slice] = field(default_factory=dict)  # By the model's index.

    def scores(
        self,
        readings: list[list[Reading]],
        own: Moments,
        weighted: Floats | None,
        coarse: Bools,
        exact_z: float,
    ) -> Scores:
        found = self.projection.scores(readings[0], own, weighted, coarse, exact_z)
        if self.interaction:
            return replace(found, interaction=self.interaction.scores(readings, found, coarse))
        return found

    def first_scores(
        self, block: Block, readings: list[list[Reading]], coarse: Bools, exact_z: float
    ) -> tuple[Scores, Floats | None]:
        """Return the scores at the first level of precision, and g'Wg if the model is mixed."""
        own = self.projection.moments(readings[0])
        weighted = self.weigh(block, own.mean) if self.weigh else None
        found = self.scores(readings, own, weighted, coarse, exact_z)
        if weighted is not None:
            little_left = (found.variances[self.projection.mixed] < _EXACT_WEIGHTS_SHARE * weighted).any(
                axis=0
            )
            if (close := np.flatnonzero(little_left & (found.squares > 0))).size:
                weighted[:, close] = self.weigh(block.take(close), own.mean[close], exact=True)
                found = self.scores(readings, own, weighted, coarse, exact_z)
        return found, weighted


class _Batch:
    """Null models with the same covariates on nearly the same samples.

    They share one product with the covariates, and each subtracts that of the few samples that it lacks.
    """

    def __init__(self, design: Design, exposure: str | None) -> None:
        self._design, self._basis = design, design.basis()
        self._exposure = None if exposure is None else Exposure.of(design, self._basis, exposure)
        shared = (
            np.hstack([self._basis, self._basis * self._exposure.values[:, None]])
            if self._exposure
            else self._basis
        )
        self._columns: list[tuple[Ints, Floats]] = [(np.arange(len(shared)), shared)]
        self._fine, self._width = [False], shared.shape[1]
        self._subsets: list[Ints] = []
        self._shares: dict[object, _Share] = {}

    def __len__(self) -> int:
        return len(self._shares)

    def _add_columns(self, rows: Ints, values: Floats, fine: bool) -> range:
        self._columns.append((rows, values))
        self._fine.append(fine)
        self._width += values.shape[1]
        return range(self._width - values.shape[1], self._width)

    def _new_share(self, rows: Ints, absent: Ints) -> _Share | None:
        if (whitening := _whitening(self._basis, absent)) is None:
            return None
        same = (index for index, known in enumerate(self._subsets) if np.array_equal(known, absent))
        subset = next(same, len(self._subsets)) if absent.size else None
        if subset == len(self._subsets):
            self._subsets.append(absent)
        means = -self._basis[absent].sum(axis=0) / len(rows)
        interaction = Interaction(self._exposure, means, subset, whitening) if self._exposure else None
        return _Share(Projection(len(whitening), subset, whitening), interaction)

    def admit(self, index: int, model: Fits) -> bool:
        """Add the model, or return False if it cannot share these covariates."""
        rows = np.searchsorted(self._design.rows, model.design.rows)
        absent = _complement(rows, len(self._design.rows))
        precisions = [fit.mixed.precision for fit in model.fits.values() if fit.mixed]
        key = index if precisions else absent.tobytes()
        if model.design.columns != self._design.columns:
            return False
        if (share := self._shares.get(key) or self._new_share(rows, absent)) is None:
            return False
        self._shares[key] = share
        share.fits[index] = slice(len(share.projection), len(share.projection) + len(model.fits))
        placed: list[tuple[Floats, range]] = []
        for fit in model.fits.values():
            # Least-squares residuals are their own projection, with or without the covariates.
            limit = 1e-20 * ((projected := fit.projected) @ projected)
            twins = (place for other, place in placed if np.square(other - projected).sum() < limit)
            outcome = next(twins, None) or self._add_columns(rows, projected[:, None], fine=True)
            placed.append((projected, outcome))
            basis = self._add_columns(rows, fit.mixed.basis, fine=False) if fit.mixed else range(0)
            share.projection.add_fit(fit, outcome.start, basis)
            if self._exposure and share.interaction is not None:
                product = (self._exposure.values[rows] * projected)[:, None]
                column = self._add_columns(rows, product, fine=True).start if fit.rank > 1 else None
                share.interaction.add_fit(fit, column)
        if precisions:
            from gwas2stage.scores.quadratic import WeightedSquares  # Only mixed models need it.

            if self._exposure:
                raise InputError(NO_MIXED_INTERACTION)
            share.weigh = WeightedSquares(model.design.samples, precisions)
        return True

    def close(self, kernel: Kernel, file_samples: int, rough: bool) -> None:
        weights = Weights(file_samples, self._design.samples, self._columns, self._fine, self._subsets, rough)
        self._panels = kernel.Panels(weights)
        if self._exposure:
            powers = [(self._columns[0][0], self._exposure.powers)]
            self._powers = kernel.Panels(replace(weights, columns=powers, fine=[True]))

    def working_bytes(self, variants: int, threads: int) -> int:
        scratch = max(
            (share.weigh.working_bytes for share in self._shares.values() if share.weigh), default=0
        )
        return 6 * self._width * len(self._basis) + threads * (64 * self._width * variants + scratch)

    def compute(self, block: Block, pairs: Block | None, exact_z: float) -> dict[int, Scores]:
        """Return each model's scores. `pairs` has the block's `pair_counts`, if there is an exposure."""
        readings, coarse = [self._panels.read(block)], np.zeros(len(block), bool)
        if pairs is not None:
            readings += [self._powers.read(block), self._powers.read(pairs)]
        results = [
            (share, *share.first_scores(block, readings, coarse, exact_z)) for share in self._shares.values()
        ]
        variants = np.arange(len(block))
        while (chosen := np.flatnonzero(coarse)).size:
            finer = [[better for item in own if (better := item.refined(chosen))] for own in readings]
            if sum(map(len, finer)) < sum(map(len, readings)):
                break
            readings = finer
            variants, coarse = variants[chosen], np.zeros(len(chosen), bool)
            for share, found, weighted in results:
                own = share.projection.moments(readings[0])
                weighted = None if weighted is None else weighted[:, variants]
                found.correct(variants, share.scores(readings, own, weighted, coarse, exact_z))
        return {
            index: found.of_fits(fits) for share, found, _ in results for index, fits in share.fits.items()
        }


def _complement(rows: Ints, count: int) -> Ints:
    return np.flatnonzero(np.bincount(rows, minlength=count) == 0)


def _groups(models: Sequence[Fits]) -> list[tuple[Ints, list[int]]]:
    """Models that may share a batch, with the union of their rows. The largest come first."""
    groups: list[tuple[Bools, list[int]]] = []
    for index in sorted(range(len(models)), key=lambda index: -len(models[index].design.rows)):
        design = models[index].design
        used = np.zeros(len(design.covariates.samples), bool)
        used[design.rows] = True
        for union, members in reversed(groups):
            first = models[members[0]].design
            if (
                first.covariates is design.covariates
                and first.columns == design.columns
                and len({models[member].design for member in members} | {design}) <= _MOST_BATCH_DESIGNS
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

    def __init__(
        self,
        kernel: Kernel,
        file_samples: int,
        models: Sequence[Fits],
        exposure: str | None = None,
        rough: bool = False,
    ) -> None:
        """`exposure` names a covariate whose product with each variant is to be scored too.

        A `rough` scorer is the quicker one if few tests will reach the `exact_z` of its calls.
        """
        self._exposure = exposure
        self._batches: list[_Batch] = []
        for rows, indices in _groups(models):
            first = models[indices[0]].design
            design = (
                first if len(rows) == len(first.rows) else build_design(first.covariates, rows, first.columns)
            )
            shared = _Batch(design, exposure)
            for index in indices:
                if not shared.admit(index, models[index]):
                    self._batches.append(_Batch(models[index].design, exposure))
                    self._batches[-1].admit(index, models[index])
            if len(shared):
                self._batches.append(shared)
        for batch in self._batches:
            batch.close(kernel, file_samples, rough)

    def working_bytes(self, variants: int, threads: int) -> int:
        """Return the memory needed beside the models, with each thread on a block of so many variants."""
        return sum(batch.working_bytes(variants, threads) for batch in self._batches)

    def __call__(self, block: Block, exact_z: float = 0.0) -> list[Scores]:
        """A test whose statistic is smaller than `exact_z` may be good only for counting."""
        pairs = None if self._exposure is None else pair_counts(block)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            results = {
                index: scores
                for batch in self._batches
                for index, scores in batch.compute(block, pairs, exact_z).items()
            }
        return [results[index] for index in range(len(results))]
