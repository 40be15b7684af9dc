"""g'Wg for a dense W: by a triangular root for each fit, or by one rotation for all."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gwas2stage.arrays import Floats, Ints
from gwas2stage.genotypes.source import Block
from gwas2stage.models.mixed.dense import DensePrecision
from gwas2stage.models.mixed.tridiagonal import TridiagonalPrecision
from gwas2stage.scores.quadratic.sparse import Solver, suits_single_precision
from gwas2stage.scores.quadratic.tiles import centred

_BATCH, _PANEL = 1024, 384


class _DenseSquares(ABC):
    def __init__(self, samples: Ints, inflation: float) -> None:
        self._samples = samples
        self._is_single = suits_single_precision(len(samples), inflation)
        self.working_bytes = 20 * len(samples) * _BATCH

    @abstractmethod
    def _squares(self, dosages: NDArray[Any]) -> Floats:
        """With the products in the precision of `dosages`."""

    def __call__(self, block: Block, means: Floats, exact: bool) -> Floats:
        kind = np.float32 if self._is_single and not exact else np.float64
        batches = (slice(start, start + _BATCH) for start in range(0, len(block), _BATCH))
        parts = [
            self._squares(centred(block, batch, self._samples, means).astype(kind, copy=False))
            for batch in batches
        ]
        return np.concatenate(parts, axis=1)[:, : len(block)]


class RootSquares(_DenseSquares):
    """It gives |R'g|^2 in panels that skip the zeros of W's root R. SciPy's product would hold the GIL."""

    def __init__(self, samples: Ints, precisions: Sequence[DensePrecision]) -> None:
        super().__init__(samples, max(precision.inflation for precision in precisions))
        firsts = range(0, len(samples), _PANEL)
        self._doubles = [[p.root[: at + _PANEL, at : at + _PANEL].T for at in firsts] for p in precisions]
        self._singles = [
            [panel.astype(np.float32) for panel in root] for root in self._doubles if self._is_single
        ]

    def _squares(self, dosages: NDArray[Any]) -> Floats:
        roots: list[list[Any]] = self._singles if dosages.dtype == np.float32 else self._doubles
        out = np.zeros((len(roots), dosages.shape[1]))
        for sums, panels in zip(out, roots, strict=True):
            for panel in panels:
                whitened = (panel @ dosages[: panel.shape[1]]).astype(float, copy=False)
                sums += np.einsum("ij,ij->j", whitened, whitened)
        return out


class RotatedSquares(_DenseSquares):
    """It rotates g once, to the basis in which every fit's covariance is tridiagonal."""

    def __init__(self, samples: Ints, precisions: Sequence[TridiagonalPrecision]) -> None:
        super().__init__(samples, max(precision.inflation for precision in precisions))
        self._reduction = precisions[0].reduction
        self._solvers = [Solver(sparse.diags_array(p.multipliers, offsets=-1), p.pivots) for p in precisions]
        self._reduction.basis(np.float32 if self._is_single else np.float64)  # While BLAS has every core.

    def _squares(self, dosages: NDArray[Any]) -> Floats:
        rotated = (self._reduction.basis(dosages.dtype.type).T @ dosages).astype(float, copy=False)
        return np.array([solver(rotated) for solver in self._solvers])
