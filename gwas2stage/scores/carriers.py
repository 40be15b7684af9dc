"""The scores and covariances of rare variants, from their carriers, in float64."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.genotypes.source import Block
from gwas2stage.models.null import NullModel
from gwas2stage.products.interface import Moments
from gwas2stage.scores.projection import COLLINEAR_SHARE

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
        (values, samples.astype(np.int32, copy=False), starts.astype(np.int32)),
        (len(variants), moments.samples),
    )


@kernel()
def _add_shared(starts: Ints, samples: Ints, values: Floats, latest: Ints, chain: Ints, gram: Floats) -> None:
    """Each sample's entries so far are a chain, from its `latest` or -1: the one before, and the variant."""
    for variant in range(len(gram)):
        for entry in range(starts[variant], starts[variant + 1]):
            sample, value = samples[entry], values[entry]
            gram[variant, variant] += value * value
            other = chain[entry, 0] = latest[sample]
            latest[sample], chain[entry, 1] = entry, variant
            while other >= 0:
                gram[variant, chain[other, 1]] += value * values[other]
                other = chain[other, 0]
        for earlier in range(variant):
            gram[earlier, variant] = gram[variant, earlier]


def _gram(rows: csr_array) -> Floats:
    variants, samples = rows.shape
    gram, carried = np.zeros((variants, variants)), np.bincount(rows.indices)
    if int(carried @ carried) * _BLAS_SPEED_UP < variants**2 * samples:
        latest, chain = np.full(samples, -1, np.int32), np.empty((rows.nnz, 2), np.int32)
        _add_shared(rows.indptr, rows.indices, rows.data, latest, chain, gram)
        return gram
    by_sample, step = rows.T.tocsr(), max(_DENSE_CELLS // variants, 1)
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
        on_cohort = csr_array((dosages.data, design.rows.take(dosages.indices), dosages.indptr), shape)
        sums = on_cohort @ design.covariates.matrix
        centred = sums[:, list(design.columns)] - np.outer(totals, design.means)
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
