"""The quadratic form g'Wg of a mixed model."""

from collections.abc import Sequence
from typing import Any, Protocol, cast

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.genotypes.source import Block
from gwas2stage.models.mixed.groups import GroupPrecision
from gwas2stage.models.mixed.sparse import Families, SparsePrecision
from gwas2stage.models.mixed.structure import ScaledPrecision
from gwas2stage.models.mixed.tridiagonal import TridiagonalPrecision
from gwas2stage.models.regression import Precision
from gwas2stage.scores.quadratic.dense import RootSquares, RotatedSquares
from gwas2stage.scores.quadratic.sparse import FactorSquares, FamilySquares, family_squares


class _Part(Protocol):
    """The share of g'Wg from some samples that are independent of the rest."""

    working_bytes: int

    def __call__(self, block: Block, means: Floats, exact: bool) -> Floats: ...


def _parts(samples: Ints, precisions: list[Any]) -> list[_Part]:
    first, count = precisions[0], len(samples)
    if isinstance(first, GroupPrecision):
        alone = Families(count, np.arange(count), np.ones(count, np.intp))
        return [FamilySquares(samples, alone, np.array([p.weights[p.groups] for p in precisions]), 1)]
    if isinstance(first, SparsePrecision):
        entries, inflation = np.array([p.entries for p in precisions]), max(p.inflation for p in precisions)
        large = [FactorSquares(samples, [p.factor for p in precisions])] if first.factor else []
        return [*family_squares(samples, first.families, entries, inflation), *large]
    if isinstance(first, TridiagonalPrecision):
        alone_root = first.triangular() if len(precisions) == 1 else None
        return [RootSquares(samples, [alone_root]) if alone_root else RotatedSquares(samples, precisions)]
    return [RootSquares(samples, precisions)]


class WeightedSquares:
    """It gives g'Wg for the `precisions` of one regression, on `samples` of the file, in any thread."""

    def __init__(self, samples: Ints, precisions: Sequence[Precision]) -> None:
        scaled = cast(Sequence[ScaledPrecision], precisions)
        distinct = list(dict.fromkeys(precision.unit for precision in scaled))
        self._rows = [distinct.index(precision.unit) for precision in scaled]
        self._variances = np.array([[precision.variance] for precision in scaled])
        self._parts = _parts(samples.astype(np.int64), distinct)
        self.working_bytes = max(part.working_bytes for part in self._parts)

    def __call__(self, block: Block, means: Floats, exact: bool = False) -> Floats:
        """(precisions, variants), for dosages less their `means` and zero where missing.

        It is good to about 1e-7 or, if `exact`, to double precision.
        """
        if not len(block):
            return np.empty((len(self._rows), 0))
        return (
            np.sum([part(block, means, exact) for part in self._parts], axis=0)[self._rows] / self._variances
        )
