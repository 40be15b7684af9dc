"""The scores and covariances of rare variants, from their carriers, in float64."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.genotypes.source import Block
from gwas2stage.kernels.interface import Moments
from gwas2stage.kernels.projection import COLLINEAR_SHARE
from gwas2stage.models.null import NullModel

_BLAS_SPEED_UP = 60  # Of a dense multiply-add over a sparse one.
_DENSE_CELLS = 2**22


def minor_dosages(
    counter: Any, block: Block, variants: Ints, moments: Moments, effect_is_major: Bools
) -> csr_array:
    """(variants, samples), with missing calls at the mean. `counter` is a kernel's."""
    major, chosen = 2 * effect_is_major.astype(np.int64), moments.take(variants)
    starts, samples, values = counter.carriers(block, variants, major, chosen)
    counts = np.diff(starts)
    if chosen.missing.any():
        values = np.where(np.isnan(values), np.repeat(chosen.mean, counts), values)
    if major.any():
        values = np.abs(values - np.repeat(major, counts))
    return csr_array(
        (values, samples.astype(np.int32), starts.astype(np.int32)), (len(variants), moments.samples)
    )


def _gram(rows: csr_array) -> Floats:
    variants, samples = rows.shape
    by_sample = rows.T.tocsr()
    sparse_work = np.square(np.diff(by_sample.indptr), dtype=float).sum()
    if sparse_work * _BLAS_SPEED_UP < variants**2 * samples:
        return (rows @ by_sample).toarray()
    gram, step = np.zeros((variants, variants)), max(_DENSE_CELLS // variants, 1)
    for first in range(0, samples, step):
        dense = by_sample[first : first + step].toarray()
        gram += dense.T @ dense
    return gram


@dataclass(frozen=True)
class CarrierScores:
    """Of some variants, under one null model."""

    model: NullModel
    dosages: csr_array  # (variants, samples)
    scores: Floats  # (fits, variants): g'Pr
    along_design: Floats  # (variants, rank): coordinates on the intercept and then the design's basis

    @classmethod
    def of(cls, model: NullModel, dosages: csr_array) -> "CarrierScores":
        design, totals = model.design, dosages.sum(axis=1)
        shape = dosages.shape[0], len(design.covariates.samples)
        on_cohort = csr_array((dosages.data, design.rows[dosages.indices], dosages.indptr), shape)
        centred = (on_cohort @ design.covariates.matrix)[:, list(design.columns)] - np.outer(
            totals, design.means
        )
        along_design = np.column_stack([totals / len(design.rows) ** 0.5, centred @ design.transform])
        scores = np.array([dosages @ fit.projected for fit in model.fits.values()])
        return cls(model, dosages, scores, along_design)

    def is_collinear(self) -> Bools:
        centred = self.dosages.power(2).sum(axis=1) - self.along_design[:, 0] ** 2
        return centred - np.square(self.along_design[:, 1:]).sum(axis=1) <= COLLINEAR_SHARE * centred

    @cached_property
    def designs(self) -> Ints:
        """A number for each fit, the same for those that have the same P."""
        numbers: dict[object, int] = {}
        return np.array(
            [numbers.setdefault(fit.mixed or fit.rank, len(numbers)) for fit in self.model.fits.values()]
        )

    def _project(self, rows: csr_array, along_design: Floats) -> Floats:
        fits, plain = dict(zip(self.designs, self.model.fits.values(), strict=True)), None
        projected = np.empty((len(fits), rows.shape[0], rows.shape[0]))
        for target, fit in zip(projected, fits.values(), strict=True):
            if fit.mixed:
                gram, along = fit.mixed.precision.gram(rows), rows @ fit.mixed.basis
            else:
                gram = plain = _gram(rows) if plain is None else plain
                along = along_design[:, : fit.rank]
            np.subtract(gram, np.dot(along, along.T.copy(), out=target), out=target)
        return projected

    def covariances(self, variants: Ints, weights: Floats) -> Floats:
        """(designs, variants, variants): W G P G' W."""
        rows = self.dosages[variants]
        rows.data *= np.repeat(weights, np.diff(rows.indptr))
        return self._project(rows, self.along_design[variants] * weights[:, None])

    def burden_variances(self, variants: Ints, weights: Floats) -> Floats:
        """The sum of each of those matrices, without forming them."""
        burden = csr_array((weights @ self.dosages[variants])[None])
        return self._project(burden, (weights @ self.along_design[variants])[None])[:, 0, 0]
