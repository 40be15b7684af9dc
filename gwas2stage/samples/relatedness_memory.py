"""What a model with dense relationship matrices takes in memory."""

import numpy as np

from gwas2stage.errors import InputError
from gwas2stage.progress import log
from gwas2stage.resources import allowed_memory, format_bytes
from gwas2stage.samples.cohort import Cohort

# Bytes for each pair of samples.
_STORED = 4  # A matrix as it is read.
_SHARED_BASIS = 20  # The reflectors, and the basis in both precisions.
_OWN_ROOT = 10  # A fit's triangular root, and half of it again in single precision.
_WORKING = 8  # Each array that is needed only while one trait is fitted.


def _refuse(name: str, samples: int, needed: int, advice: str = "") -> None:
    if needed > (allowed := allowed_memory()):
        raise InputError(
            f"{name}: a dense model of {samples:,} samples needs about {format_bytes(needed)} of memory, and "
            f"this job has {format_bytes(allowed)}: {advice}use a sparse matrix of the close pairs, "
            "as from `gwas2stage grm --sparse 0.05`"
        )


def _dense_memory(
    samples: int, matrices: int, shared_basis: bool, sample_sets: int = 1, fits: int = 1
) -> int:
    """A basis is shared by the fits of a set of samples where a lone matrix meets one residual variance."""
    kept = (
        _SHARED_BASIS * sample_sets + _WORKING
        if shared_basis
        else _OWN_ROOT * fits + _WORKING * (matrices + 3)
    )
    return samples**2 * (_STORED * matrices * sample_sets + kept)


def refuse_too_large(name: str, samples: int, matrices: int, shared_basis: bool) -> None:
    """If even one fit would not have the memory."""
    _refuse(name, samples, _dense_memory(samples, matrices, shared_basis))


def refuse_too_many_fits(cohort: Cohort, approaches: int) -> None:
    """If the fits of all the traits would not have the memory together."""
    dense = [item.name for item in cohort.relatedness if isinstance(item.matrix, np.ndarray)]
    if dense:
        shared_basis = len(cohort.relatedness) == 1 and not (cohort.random_effects or cohort.variance_group)
        sample_sets = len({np.isnan(values).tobytes() for values in cohort.traits.values()})
        samples, fits = len(cohort.samples), approaches * len(cohort.traits)
        needed = _dense_memory(samples, len(dense), shared_basis, sample_sets, fits)
        _refuse(dense[0], samples, needed, "take fewer traits or approaches at a time, or ")
        log.info(f"Expect the dense null models to take about {format_bytes(needed)} of memory")


def is_dense(samples: int, nonzeros: int) -> bool:
    """Whether a matrix is better held in full, whatever the format that it came in."""
    return nonzeros > samples**2 / 10
