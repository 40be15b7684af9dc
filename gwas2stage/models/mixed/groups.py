"""Independent samples with a variance for each group."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.mixed.structure import Covariance, Terms
from gwas2stage.models.ranks import group_members
from gwas2stage.samples.cohort import Factor


@dataclass(frozen=True, eq=False)
class GroupPrecision:
    """W is diagonal, with one weight for each group of samples."""

    groups: Ints  # (samples,)
    weights: Floats  # (groups,)

    def times(self, matrix: Floats) -> Floats:
        return matrix * self.weights[self.groups, None]

    def gram(self, rows: Any) -> Floats:
        weighted = rows.astype(float)
        weighted.data *= self.weights[self.groups[weighted.indices]]
        return (weighted @ rows.T).toarray()


class GroupStructure:
    """The likelihood sees only each group's cross-products, so a few rows stand for all its samples."""

    def __init__(self, groups: Factor, columns: int) -> None:
        self._groups = groups.codes
        self._members = group_members(groups.codes.astype(np.int16))  # Short integers sort in linear time.
        self._sizes = np.bincount(groups.codes)
        rows = np.repeat(np.arange(len(groups.levels)), columns)
        self.terms = Terms([], [], Factor(groups.name, groups.levels, rows))

    def reduce(self, columns: Floats) -> Floats:
        parts = (columns.take(members, axis=0) for members in self._members)
        values, vectors = np.linalg.eigh(np.array([part.T @ part for part in parts]))
        return np.concatenate(np.sqrt(np.maximum(values, 0))[:, :, None] * vectors.mT)

    def at(self, variances: Floats) -> Covariance | None:
        if variances.min() <= 0:
            return None
        weights = 1 / variances
        return Covariance(
            variances,
            float(self._sizes @ np.log(variances)),
            self._sizes * weights,
            GroupPrecision(self.terms.groups, weights).times,
            GroupPrecision(self._groups, weights),
        )
