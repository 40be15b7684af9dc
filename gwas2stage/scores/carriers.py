"""The scores and covariances of rare variants, from their carriers, in float64."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.genotypes.source import Block
from gwas2stage.models.design import Design
from gwas2stage.models.regression import Fit
from gwas2stage.products.interface import Counter, Moments
from gwas2stage.scores.projection import COLLINEAR_SHARE
from gwas2stage.threads import lazy

_BLAS_SPEED_UP = 60  # Of a dense multiply-add over a sparse one.
_DENSE_CELLS = 2**22
_VARIANTS_AT_ONCE = 64  # Where a mixed model's covariances are formed for their diagonal alone.


class Members(NamedTuple):
    """These are the variants of some sets, one set after another. No set is empty."""

    starts: Ints  # (sets + 1,)
    variants: Ints
    weights: Floats

    @property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    def sums(self, values: Floats) -> Floats:
        """Sum values of shape (..., members) within each set."""
        return np.add.reduceat(values, self.starts[:-1], axis=-1)


def minor_dosages(
    counter: Counter, block: Block, variants: Ints, moments: Moments, effect_is_major: Bools
) -> csr_array:
    """Return the minor allele's dosages as (variants, samples), with NaN for a missing call."""
    major = 2 * effect_is_major.astype(np.int64)
    starts, samples, values = counter.carriers(block, variants, major, moments.take(variants))
    if major.any():
        values = np.abs(values - np.repeat(major, np.diff(starts)))
    return _sparse(values, samples, starts, moments.samples)


def _sparse(values: Floats, samples: Ints, starts: Ints, width: int) -> csr_array:
    indices = samples.astype(np.int32, copy=False), starts.astype(np.int32, copy=False)
    return csr_array((values, *indices), (len(starts) - 1, width))


def _row_sums(rows: csr_array, values: Floats) -> Floats:
    """Sum a value for each entry. Every row has an entry, since every variant varies."""
    return np.add.reduceat(values, rows.indptr[:-1])


def _imputed(calls: csr_array) -> csr_array:
    """Give each missing call its variant's mean."""
    if not (missing := np.isnan(calls.data)).any():
        return calls
    values, samples = np.where(missing, 0, calls.data), calls.shape[1]
    gaps = np.add.reduceat(missing, calls.indptr[:-1], dtype=np.int64)
    values[missing] = np.repeat(_row_sums(calls, values) / (samples - gaps), gaps)
    return _sparse(values, calls.indices, calls.indptr, samples)


@kernel()
def _pool(
    starts: Ints,
    samples: Ints,
    values: Floats,
    set_starts: Ints,
    variants: Ints,
    weights: Floats,
    people: Floats,
    out_starts: Ints,
    out_samples: Ints,
    out_values: Floats,
) -> None:
    """`people` is zero between sets. Within one, it has each greatest dosage, or minus a count of gaps."""
    end = 0
    for index in range(len(set_starts) - 1):
        first = listed = end
        for member in range(set_starts[index], set_starts[index + 1]):
            for entry in range(starts[variants[member]], starts[variants[member] + 1]):
                sample, value = samples[entry], values[entry] * weights[member]
                held = people[sample]
                out_samples[listed] = sample
                listed += held == 0
                if value > 0:
                    people[sample] = max(held, value)
                elif held <= 0:
                    people[sample] = held - 1
        for entry in range(first, listed):
            sample = out_samples[entry]
            held, people[sample] = people[sample], 0
            out_samples[end], out_values[end] = sample, held if held > 0 else np.nan
            end += held > 0 or held == set_starts[index] - set_starts[index + 1]
        out_starts[index + 1] = end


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
    """These are the scores of some variants under the fits of one trait, and what their covariances need."""

    design: Design
    fits: Sequence[Fit]
    calls: csr_array  # (variants, samples), with NaN for a missing call
    dosages: csr_array  # The same, with the variant's mean for a missing call.
    scores: Floats  # (fits, variants): g'Pr
    along_design: Floats  # (variants, rank): coordinates on the intercept and then the design's basis

    @classmethod
    def of(cls, design: Design, fits: Sequence[Fit], calls: csr_array) -> "CarrierScores":
        dosages = _imputed(calls)
        totals, shape = _row_sums(dosages, dosages.data), (dosages.shape[0], len(design.covariates.samples))
        everyone = shape == dosages.shape
        on_cohort = (
            dosages
            if everyone
            else csr_array((dosages.data, design.rows.take(dosages.indices), dosages.indptr), shape)
        )
        sums = on_cohort @ design.covariates.matrix
        centred = sums[:, list(design.columns)] - np.outer(totals, design.means)
        along_design = np.column_stack([totals / len(design.rows) ** 0.5, centred @ design.transform])
        scores = np.array([dosages @ fit.projected for fit in fits])
        return cls(design, fits, calls, dosages, scores, along_design)

    def pooled(self, sets: Members) -> "CarrierScores":
        """Make each set one variant: everyone's greatest weighted dosage in it. Missing calls are skipped."""
        calls, samples = self.calls, self.calls.shape[1]
        room = np.minimum(sets.sums(np.diff(calls.indptr)[sets.variants]), samples).sum() + 1
        starts = np.zeros(len(sets.starts), np.int64)
        carriers = np.empty(room, np.int32)
        values = np.empty(room)
        _pool(calls.indptr, calls.indices, calls.data, *sets, np.zeros(samples), starts, carriers, values)
        return self.of(
            self.design, self.fits, _sparse(values[: starts[-1]], carriers[: starts[-1]], starts, samples)
        )

    def joined(self, more: "CarrierScores") -> "CarrierScores":
        """Append more variants. The result is for testing and not for pooling, since it forgets the gaps."""
        dosages, scores = vstack([self.dosages, more.dosages], "csr"), np.hstack([self.scores, more.scores])
        along_design = np.vstack([self.along_design, more.along_design])
        return CarrierScores(self.design, self.fits, dosages, dosages, scores, along_design)

    @property
    def means(self) -> Floats:
        return self.along_design[:, 0] / len(self.design.rows) ** 0.5

    @lazy
    def _squares(self) -> Floats:
        return _row_sums(self.dosages, np.square(self.dosages.data))

    def is_collinear(self) -> Bools:
        """Say which variants the design explains. A constant one counts, whatever rounding leaves of it."""
        centred = self._squares - self.along_design[:, 0] ** 2
        left = centred - np.square(self.along_design[:, 1:]).sum(axis=1)
        return left <= COLLINEAR_SHARE * centred + 1e-13 * self._squares

    @lazy
    def projections(self) -> Ints:
        """Number the fits, with one number for all those that have the same P."""
        numbers: dict[object, int] = {}
        return np.array([numbers.setdefault(fit.mixed or fit.rank, len(numbers)) for fit in self.fits])

    @lazy
    def distinct_fits(self) -> list[Fit]:
        """One fit for each number of `projections`."""
        return list(dict(zip(self.projections, self.fits, strict=True)).values())

    def _along(self, fit: Fit, rows: csr_array, variants: Ints) -> Floats:
        """Return G B, where P = W - B B'."""
        return rows @ fit.mixed.basis if fit.mixed else self.along_design[variants, : fit.rank]

    def covariances(self, variants: Ints) -> Floats:
        """Return G P G' as (projections, variants, variants)."""
        rows, plain = self.dosages[variants], None
        projected = np.empty((len(self.distinct_fits), len(variants), len(variants)))
        for target, fit in zip(projected, self.distinct_fits, strict=True):
            if fit.mixed:
                gram = fit.mixed.precision.gram(rows)
            else:
                gram = plain = _gram(rows) if plain is None else plain
            along = self._along(fit, rows, variants)
            np.subtract(gram, np.dot(along, along.T.copy(), out=target), out=target)
        return projected

    def variances(self, variants: Ints) -> Floats:
        """Return the diagonals of the `covariances`, without forming those whole."""
        if any(fit.mixed for fit in self.fits):
            pieces = np.split(variants, range(_VARIANTS_AT_ONCE, len(variants), _VARIANTS_AT_ONCE))
            return np.hstack([self.covariances(piece).diagonal(0, 1, 2) for piece in pieces])
        explained = np.square(self.along_design[variants]).cumsum(axis=1)
        return self._squares[variants] - explained.T[[fit.rank - 1 for fit in self.distinct_fits]]

    def covariance_times(self, fit: Fit, variants: Ints, matrix: Floats) -> Floats:
        """Return G P G' times a (variants, k) matrix, without forming G P G'."""
        rows = self.dosages[variants]
        along, step = self._along(fit, rows, variants), max(_DENSE_CELLS // rows.shape[1], 8)
        product = -along @ (along.T @ matrix)
        for first in range(0, matrix.shape[1], step):
            by_sample = rows.T @ matrix[:, first : first + step]
            product[:, first : first + step] += rows @ (
                fit.mixed.precision.times(by_sample) if fit.mixed else by_sample
            )
        return product
