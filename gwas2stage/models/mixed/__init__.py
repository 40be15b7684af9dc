"""Linear mixed models, fitted by REML in whichever form of the covariance is cheapest.

Each form but the diagonal one needs its own part of SciPy, so its module is imported on first use.
"""

from contextlib import nullcontext
from functools import partial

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
MAX_CORE = 8000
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


def _sparse_structure(
    relatedness: list[Relatedness], effects: list[Factor], groups: Factor
) -> Structure | None:
    """None where the factor would be nearly full, so that the covariance is sparse in name only."""
    from gwas2stage.models.mixed.sparse import SparseStructure
    from gwas2stage.samples.relatedness.fill import is_nearly_full

    structure = SparseStructure(relatedness, effects, groups)
    if is_nearly_full(structure.core, len(groups.codes)):
        return None
    if structure.core > MAX_CORE:
        names = " and ".join(structure.terms.names[: structure.terms.first_residual])
        raise InputError(
            f"{names}: the factor of this covariance has a dense core of {structure.core:,} samples, and the "
            f"limit is {MAX_CORE:,}: raise the cutoff of the sparse matrix, or leave out a grouping effect"
        )
    return structure


def _dense_structure(relatedness: list[Relatedness], effects: list[Factor], groups: Factor) -> Structure:
    from gwas2stage.models.mixed.dense import DenseStructure
    from gwas2stage.models.mixed.tridiagonal import TridiagonalStructure

    if len(relatedness) == len(groups.levels) == 1 and not effects:
        return TridiagonalStructure(relatedness[0], groups)
    return DenseStructure(relatedness, effects, groups)


def mixed_regression(
    basis: Floats, relatedness: list[Relatedness], random_effects: list[Factor], variance_group: Factor | None
) -> Regression:
    groups = _residual_groups(len(basis), variance_group)
    if not (relatedness or random_effects):
        return MixedRegression(basis, GroupStructure(groups, basis.shape[1] + 2), groups.codes, nullcontext)
    import scipy.linalg  # noqa: F401  Its BLAS must be loaded to be capped.

    # NumPy and SciPy each have a pool of BLAS threads, and on small products the two fight for the cores.
    one_thread = partial(ThreadpoolController().limit, limits=1)
    if not any(isinstance(item.matrix, np.ndarray) for item in relatedness):
        with one_thread():
            structure = _sparse_structure(relatedness, random_effects, groups)
        if structure:
            return MixedRegression(basis, structure, groups.codes, one_thread)
    threads = nullcontext if len(basis) >= _LEAST_THREADED_SAMPLES else one_thread
    with threads():
        return MixedRegression(
            basis, _dense_structure(relatedness, random_effects, groups), groups.codes, threads
        )
