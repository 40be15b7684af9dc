"""Linear mixed models, fitted by REML in whichever form of the covariance is cheapest."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from gwas2stage.arrays import Floats
from gwas2stage.errors import InputError
from gwas2stage.models.mixed.groups import GroupStructure
from gwas2stage.models.mixed.regression import MixedRegression
from gwas2stage.models.mixed.storage import pack_precisions, unpack_precisions
from gwas2stage.models.mixed.structure import Structure
from gwas2stage.models.regression import Regression
from gwas2stage.samples.cohort import Factor, Relatedness

__all__ = ["mixed_regression", "pack_precisions", "unpack_precisions"]

MAX_VARIANCE_GROUPS = 500
_LEAST_THREADED_SAMPLES = 2000


def _residual_groups(samples: int, factor: Factor | None) -> Factor:
    """The groups, with each level named as its variance component."""
    if factor is None:
        return Factor("", ("residual",), np.zeros(samples, np.intp))
    if len(factor.levels) > MAX_VARIANCE_GROUPS:
        raise InputError(
            f"--variance-group {factor.name} has {len(factor.levels):,} levels, "
            f"and the limit is {MAX_VARIANCE_GROUPS}: merge some"
        )
    sizes = np.bincount(factor.codes)
    if sizes.min() < 2:
        raise InputError(
            f"level {factor.levels[sizes.argmin()]!r} of --variance-group {factor.name} has one sample, "
            "too few for a variance of its own: merge it with another level, or remove the sample"
        )
    return Factor(factor.name, tuple(f"residual:{level}" for level in factor.levels), factor.codes)


def _structure(
    columns: int, relatedness: list[Relatedness], random_effects: list[Factor], groups: Factor
) -> Structure:
    if not (relatedness or random_effects):
        return GroupStructure(groups, columns)
    # Each of the others imports its own part of SciPy.
    if not any(isinstance(item.matrix, np.ndarray) for item in relatedness):
        from gwas2stage.models.mixed.sparse import SparseStructure

        return SparseStructure(relatedness, random_effects, groups)
    if len(relatedness) == len(groups.levels) == 1 and not random_effects:
        from gwas2stage.models.mixed.tridiagonal import TridiagonalStructure

        return TridiagonalStructure(relatedness[0], groups)
    from gwas2stage.models.mixed.dense import DenseStructure

    return DenseStructure(relatedness, random_effects, groups)


def mixed_regression(
    basis: Floats, relatedness: list[Relatedness], random_effects: list[Factor], variance_group: Factor | None
) -> Regression:
    groups = _residual_groups(len(basis), variance_group)
    # NumPy and SciPy each have a pool of BLAS threads, and on small products the two fight for the cores.
    large = len(basis) >= _LEAST_THREADED_SAMPLES and any(
        isinstance(r.matrix, np.ndarray) for r in relatedness
    )
    threads: Callable[[], AbstractContextManager[Any]] = nullcontext
    if (relatedness or random_effects) and not large:
        import scipy.linalg  # noqa: F401  Its BLAS must be loaded to be capped.

        threads = partial(ThreadpoolController().limit, limits=1)
    with threads():
        structure = _structure(basis.shape[1] + 2, relatedness, random_effects, groups)
    return MixedRegression(basis, structure, groups.codes, threads)
