"""The covariance of samples in large connected components, through a sparse factorisation.

With S the relationship and residual part and Z the scaled indicators of the grouping effects,
V = S + Z Z' is the Schur complement of [[S, Z], [Z', -I]]. That matrix has a node for each sample and
each level, and stays sparse however large a level is.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.mixed.structure import SINGULAR, Terms
from gwas2stage.samples.relatedness.fill import UNPIVOTED, dense_core, elimination_order
from gwas2stage.threads import lazy

_COMPLEX_STEP = 1e-30
_SOLVED_ENTRIES = 2**19  # Right-hand sides are solved in batches that stay in the cache.


@dataclass(frozen=True, eq=False)
class SparseFactor:
    """The augmented matrix in compressed columns, in an order of elimination that limits the fill."""

    nodes: Ints  # The sample of each, or -1 for a level.
    values: Floats
    indices: Ints
    starts: Ints

    @lazy
    def lu(self) -> Any:
        return splu(sparse.csc_array((self.values, self.indices, self.starts)), "NATURAL", **UNPIVOTED)

    @lazy
    def _places(self) -> tuple[Ints, Ints]:
        """The nodes that are samples, and those samples."""
        return np.flatnonzero(self.nodes >= 0), self.nodes[self.nodes >= 0]

    def add_times(self, matrix: Floats, product: Floats) -> None:
        places, samples = self._places
        right = np.zeros((len(self.nodes), matrix.shape[1]))
        right[places] = matrix[samples]
        product[samples] += self.lu.solve(right)[places]

    def add_gram(self, rows: Any, product: Floats) -> None:
        places, samples = self._places
        part = rows[:, samples]
        part = sparse.csr_array(
            (part.data, places[part.indices], part.indptr), (len(product), len(self.nodes))
        )
        carried = np.flatnonzero(np.diff(part.indptr))
        step = max(1, _SOLVED_ENTRIES // len(self.nodes))
        for start in range(0, len(carried), step):
            batch = carried[start : start + step]
            product[:, batch] += part @ self.lu.solve(part[batch].toarray().T.astype(float, copy=False))


class LargeComponents:
    """The covariance of the samples outside small families is factorised anew at each set of variances."""

    def __init__(self, terms: Terms, samples: Ints) -> None:
        self._count, self._terms = len(samples), len(terms.names)
        # Each entry is a coefficient times one of: the variances, their square roots, and 1.
        own, size = np.arange(len(samples)), len(samples)
        parts = [(own, own, np.ones(size), terms.first_residual + terms.groups[samples])]
        for term, matrix in enumerate(terms.matrices):
            pairs = matrix[samples][:, samples].tocoo()
            parts.append((pairs.row, pairs.col, pairs.data, np.full(pairs.nnz, term)))
        for term, indicators in enumerate(terms.indicators, len(terms.matrices)):
            levels, codes = np.unique(indicators.indices[samples], return_inverse=True)
            ones, root = np.ones(len(own)), np.full(len(own), self._terms + term)
            added = size + np.arange(len(levels))
            parts += [(own, size + codes, ones, root), (size + codes, own, ones, root)]
            parts.append((added, added, -np.ones(len(added)), np.full(len(added), 2 * self._terms)))
            size += len(levels)
        rows, columns, coefficients, sources = map(np.concatenate, zip(*parts, strict=True))

        pattern = sparse.csr_array((np.ones(len(rows)), (rows, columns)))
        pattern.data[:] = 1
        order = elimination_order(pattern)
        place, self.core = np.argsort(order), dense_core(pattern[order][:, order])
        cells, entries = np.unique(place[columns] * size + place[rows], return_inverse=True)
        self._recipe = sparse.csr_array((coefficients, (entries, sources)), (len(cells), 2 * self._terms + 1))
        self._indices = (cells % size).astype(np.int32)
        self._starts = np.searchsorted(cells, size * np.arange(size + 1)).astype(np.int32)
        self._nodes = np.append(samples, np.full(size - len(samples), -1))[order]

    def _factor(self, variances: NDArray[Any]) -> SparseFactor:
        values = self._recipe @ np.concatenate([variances, np.sqrt(variances), [1]])
        return SparseFactor(self._nodes, values, self._indices, self._starts)

    def at(self, variances: Floats) -> tuple[SparseFactor, float, Floats] | None:
        """The factor, log |V| and the traces of W A_k, or None unless V is positive definite."""
        factor = self._factor(variances)
        try:
            pivots = factor.lu.U.diagonal()
        except RuntimeError:  # Exactly singular.
            return None
        floors = SINGULAR * np.where(self._nodes < 0, 1, variances.sum())
        unpivoted = (factor.lu.perm_r == factor.lu.perm_c).all()
        if not unpivoted or (abs(pivots) <= floors).any() or (pivots > 0).sum() != self._count:
            return None
        # A trace is a derivative of log |V|, which a tiny imaginary step gives to full precision.
        traces, largest = np.zeros(self._terms), variances.argmax()
        for term in np.delete(np.arange(self._terms), largest):
            stepped = variances.astype(complex)
            stepped[term] += 1j * _COMPLEX_STEP
            moved = self._factor(stepped).lu.U.diagonal()
            traces[term] = (moved.imag / moved.real).sum() / _COMPLEX_STEP
        traces[largest] = (self._count - variances @ traces) / variances[largest]  # W V = I
        return factor, float(np.log(abs(pivots)).sum()), traces
