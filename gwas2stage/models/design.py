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
_LARGE_MEAN = 30  # In SDs.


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
        return (self.covariates.on(self.rows).take(list(self.columns), axis=1) - self.means) @ self.transform


def _independent_triangle(centred: Floats, gram: Floats, lengths: Floats) -> tuple[list[int], Floats]:
    """The columns that the earlier ones do not explain, and the R of their QR factorisation at unit length.

    `centred` is (columns, samples), and `gram` is its product with its transpose.
    """
    try:
        triangle = np.linalg.cholesky(gram / lengths / lengths[:, None]).T
        if (triangle.diagonal() > _GRAM_LENGTH).all():
            return list(range(len(triangle))), triangle
    except np.linalg.LinAlgError:
        pass
    triangle = np.asarray(np.linalg.qr(centred.T / lengths, mode="r"))
    kept: list[int] = []
    directions = np.empty((len(triangle), 0))
    for column, rest in enumerate(triangle.T):
        for _ in range(2):  # A second pass of Gram-Schmidt removes the rounding of the first.
            rest = rest - directions @ (directions.T @ rest)
        if np.linalg.norm(rest) > COLLINEAR_LENGTH:
            kept.append(column)
            directions = np.column_stack([directions, rest / np.linalg.norm(rest)])
    return kept, directions.T @ triangle[:, kept]


def design_and_basis(
    covariates: Covariates, rows: Ints, candidates: Sequence[int], matrix: Floats
) -> tuple[Design, Floats]:
    """As `build_design`, with the basis too. `matrix` is that of the covariates on those `rows`."""
    # With the samples along each row, NumPy's loops are long. A product is the quickest way to turn them.
    centred = np.eye(matrix.shape[1])[list(candidates)] @ matrix.T
    weights, means = np.full(len(rows), 1 / len(rows)), np.zeros(len(centred))
    for _ in range(2):  # A second pass removes the rounding of a mean that dwarfs its column's spread.
        shift = centred @ weights
        centred -= shift[:, None]
        means, gram = means + shift, centred @ centred.T
        if (len(rows) * means**2 <= _LARGE_MEAN**2 * gram.diagonal()).all():
            break
    lengths = np.sqrt(gram.diagonal())
    chosen = np.flatnonzero(lengths > _CONSTANT_LENGTH * np.abs(means) * np.sqrt(len(rows)))
    if len(chosen) < len(centred):
        centred, gram = centred[chosen], gram[np.ix_(chosen, chosen)]
    kept, triangle = _independent_triangle(centred, gram, lengths[chosen])
    if len(kept) < len(chosen):
        centred, chosen = centred[kept], chosen[kept]
    inverse = np.linalg.inv(triangle)
    transform = inverse / lengths[chosen, None]
    basis = transform.T @ centred
    if np.abs(inverse).max(initial=0) > 10:  # Correlated columns: orthonormalise once more.
        again = np.linalg.inv(np.linalg.cholesky(basis @ basis.T))
        transform, basis = transform @ again.T, again @ basis
    columns = tuple(candidates[index] for index in chosen.tolist())
    return Design(covariates, rows, columns, means[chosen], transform), basis.T


def build_design(covariates: Covariates, rows: Ints, candidates: Sequence[int]) -> Design:
    """The design of those `candidates` that are neither constant nor collinear on the ascending `rows`."""
    return design_and_basis(covariates, rows, candidates, covariates.on(rows))[0]
