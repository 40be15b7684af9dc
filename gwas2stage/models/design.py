"""Covariates to an orthonormal basis of the design."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.samples.cohort import Covariates

# A column is collinear when the earlier ones leave less than this share of its length, as in R's lm().
COLLINEAR_LENGTH = 1e-7
# Rounding leaves about this much variation in a constant column, relative to its mean.
_CONSTANT_LENGTH = 1e-13
# Below this share of a column's length, a Gram matrix has too few digits left to judge it by.
_GRAM_LENGTH = 1e-3


@dataclass(frozen=True, eq=False)
class Design:
    """An intercept and independent `columns` of the covariates, on some of their `rows`.

    It holds the recipe for its basis and not the basis, so that many traits share one matrix.
    """

    covariates: Covariates
    rows: Ints
    columns: tuple[int, ...]
    means: Floats  # (columns,)
    transform: Floats  # (columns, columns): centred columns to the basis

    @property
    def samples(self) -> Ints:
        return self.covariates.samples[self.rows]

    @property
    def names(self) -> list[str]:
        return [self.covariates.names[column] for column in self.columns]

    @property
    def rank(self) -> int:
        return len(self.columns) + 1

    def basis(self) -> Floats:
        """(rows, columns): orthonormal, and orthogonal to the intercept."""
        return (_submatrix(self.covariates, self.rows, self.columns) - self.means) @ self.transform


def _submatrix(covariates: Covariates, rows: Ints, columns: Sequence[int]) -> Floats:
    matrix = (
        covariates.matrix if len(rows) == len(covariates.matrix) else covariates.matrix.take(rows, axis=0)
    )
    return matrix if len(columns) == matrix.shape[1] else matrix.take(list(columns), axis=1)


def _independent_triangle(centred: Floats) -> tuple[list[int], Floats]:
    """The unit columns that the earlier ones do not explain, and the R of their QR factorisation."""
    try:
        triangle = np.linalg.cholesky(centred.T @ centred).T
        if (triangle.diagonal() > _GRAM_LENGTH).all():
            return list(range(len(triangle))), triangle
    except np.linalg.LinAlgError:
        pass
    triangle = np.asarray(np.linalg.qr(centred, mode="r"))
    kept: list[int] = []
    directions = np.empty((len(triangle), 0))
    for column, rest in enumerate(triangle.T):
        for _ in range(2):  # A second pass of Gram-Schmidt removes the rounding of the first.
            rest = rest - directions @ (directions.T @ rest)
        if np.linalg.norm(rest) > COLLINEAR_LENGTH:
            kept.append(column)
            directions = np.column_stack([directions, rest / np.linalg.norm(rest)])
    return kept, directions.T @ triangle[:, kept]


def build_design(covariates: Covariates, rows: Ints, candidates: Sequence[int]) -> Design:
    """The design of those `candidates` that are neither constant nor collinear on the ascending `rows`."""
    matrix = _submatrix(covariates, rows, candidates)
    ones = np.ones(len(rows))
    means = ones @ matrix / len(rows)
    centred = matrix - means
    drift = ones @ centred / len(rows)
    means += drift
    centred -= drift
    lengths = np.sqrt(np.einsum("ij,ij->j", centred, centred))
    varying = np.flatnonzero(lengths > _CONSTANT_LENGTH * np.abs(means) * np.sqrt(len(rows)))
    if len(varying) < len(candidates):
        centred = centred[:, varying]
    centred /= lengths[varying]
    kept, triangle = _independent_triangle(centred)
    transform = np.linalg.inv(triangle)
    if len(kept) and np.abs(transform).max() > 10:  # Correlated columns: orthonormalise once more.
        nearly = centred[:, kept] @ transform
        transform = transform @ np.linalg.inv(np.linalg.cholesky(nearly.T @ nearly).T)
    chosen = varying[kept]
    columns = tuple(candidates[index] for index in chosen)
    return Design(covariates, rows, columns, means[chosen], transform / lengths[chosen, None])
