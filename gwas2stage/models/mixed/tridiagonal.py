"""One dense relationship matrix and one residual variance: K = Q T Q' with T tridiagonal.

This is the first half of an eigendecomposition, and serves as well at half the cost: every V is
tridiagonal in the one basis Q, so a REML step takes time in proportion to the number of samples.
"""

import threading
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack

from gwas2stage.arrays import Floats
from gwas2stage.models.mixed.dense import DensePrecision, centring_shift, invert
from gwas2stage.models.mixed.structure import SINGULAR, Covariance, Terms
from gwas2stage.samples.cohort import Factor, Relatedness
from gwas2stage.threads import lazy

_LAPACK_BLOCK = 64
_forming_basis = threading.Lock()


@dataclass(frozen=True, eq=False)
class Reduction:
    """`matrix` + `shift` = Q T Q'. Q leaves the first sample alone, and is held as LAPACK's reflectors."""

    matrix: NDArray[Any]
    shift: float
    reflectors: Floats
    scalars: Floats
    diagonal: Floats
    off_diagonal: Floats

    def rotate(self, columns: Floats, back: bool = False) -> Floats:
        """Q' @ columns, or Q @ columns on the way back."""
        work = _LAPACK_BLOCK * (columns.shape[1] + 2 * _LAPACK_BLOCK)
        rest = lapack.dormqr("L", "N" if back else "T", self.reflectors, self.scalars, columns[1:], work)[0]
        return np.concatenate([columns[:1], rest])

    @lazy
    def _bases(self) -> dict[type, NDArray[Any]]:
        basis = np.zeros(self.matrix.shape)
        basis[0, 0] = 1
        basis[1:, 1:] = lapack.dorgqr(self.reflectors, self.scalars, _LAPACK_BLOCK * len(basis))[0]
        return {np.float64: basis}

    def basis(self, kind: type = np.float64) -> NDArray[Any]:
        """Q itself, formed on first use."""
        with _forming_basis:
            if kind not in self._bases:
                self._bases[kind] = self._bases[np.float64].astype(kind)
            return self._bases[kind]


# By the id of the matrix, which a reduction keeps alive. Traits with the same samples share one.
_reductions: WeakValueDictionary[int, Reduction] = WeakValueDictionary()


def _reduction(relatedness: Relatedness) -> Reduction:
    matrix = relatedness.in_full
    if (known := _reductions.get(id(matrix))) is not None:
        return known
    shift = centring_shift(matrix)
    packed, diagonal, off_diagonal, scalars, _ = lapack.dsytrd(
        np.add(matrix, shift, dtype=float, order="C").T,
        lower=1,
        lwork=_LAPACK_BLOCK * len(matrix),
        overwrite_a=1,
    )
    reduction = Reduction(matrix, shift, np.asfortranarray(packed[1:, :-1]), scalars, diagonal, off_diagonal)
    _reductions[id(matrix)] = reduction
    return reduction


@dataclass(frozen=True, eq=False)
class TridiagonalPrecision:
    """V = Q L D L' Q', with L unit lower bidiagonal."""

    reduction: Reduction
    variances: Floats  # Of the matrix, and of the residual.
    pivots: Floats  # D
    multipliers: Floats  # Below L's diagonal.
    inflation: float  # The mean of W_ii times that of V_ii.

    def solve_rotated(self, matrix: Floats) -> Floats:
        return lapack.dpttrs(self.pivots, self.multipliers, matrix)[0]

    def times(self, matrix: Floats) -> Floats:
        return self.reduction.rotate(self.solve_rotated(self.reduction.rotate(matrix)), back=True)

    def gram(self, rows: Any) -> Floats:
        rotated = rows @ self.reduction.basis()
        return rotated @ self.solve_rotated(rotated.T)

    def triangular(self) -> DensePrecision | None:
        """The same W by a triangular root, which takes half the work of Q to apply."""
        covariance = np.add(self.reduction.matrix, self.reduction.shift, dtype=float, order="C")
        covariance *= self.variances[0]
        np.fill_diagonal(covariance, covariance.diagonal() + self.variances[1])
        return invert(covariance)


class TridiagonalStructure:
    """This holds the covariance in the basis Q, where it is tridiagonal."""

    def __init__(self, relatedness: Relatedness, groups: Factor) -> None:
        self._reduction = reduction = _reduction(relatedness)
        bands = [reduction.off_diagonal, reduction.diagonal, reduction.off_diagonal]
        rotated = sparse.diags_array(bands, offsets=[-1, 0, 1], format="csr")
        self.terms = Terms([Relatedness(relatedness.name, rotated)], [], groups)
        self.terms.shifts[0] = reduction.shift

    def reduce(self, columns: Floats) -> Floats:
        return self._reduction.rotate(columns)

    def at(self, variances: Floats) -> Covariance | None:
        reduction = self._reduction
        diagonal = variances[0] * reduction.diagonal + variances[1]
        beside = variances[0] * reduction.off_diagonal
        pivots, multipliers, failed = lapack.dpttrf(diagonal, beside)
        # Eliminating from both ends leaves each coordinate's variance given all the others: 1 / W_ii.
        conditional = pivots + lapack.dpttrf(diagonal[::-1], beside[::-1])[0][::-1] - diagonal
        if failed or conditional.min() <= SINGULAR * diagonal.mean():
            return None
        weights = 1 / conditional
        trace = weights @ reduction.diagonal - 2 * (multipliers * weights[1:]) @ reduction.off_diagonal
        inflation = float(weights.mean() * diagonal.mean())
        precision = TridiagonalPrecision(reduction, variances, pivots, multipliers, inflation)
        traces = np.array([trace, weights.sum()])
        return Covariance(variances, np.log(pivots).sum(), traces, precision.solve_rotated, precision)
