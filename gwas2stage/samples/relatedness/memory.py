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

_USE_SPARSE = "use a sparse matrix of the close pairs, as from `gwas2stage grm --sparse 0.05`"
_THIN_OUT = (
    "raise the cutoff of the sparse matrix or leave out a grouping effect, "
    "since they link too many samples for the model to stay sparse"
)


def _refuse(name: str, samples: int, needed: int, advice: str) -> None:
    if needed > (allowed := allowed_memory()):
        raise InputError(
            f"{name}: a dense model of {samples:,} samples needs about {format_bytes(needed)} of memory, and "
            f"this job has {format_bytes(allowed)}: {advice}"
        )


def refuse_too_large(name: str, samples: int) -> None:
    """Refuse a dense matrix, before it is read, if even one fit would not have the memory."""
    _refuse(name, samples, samples**2 * (_STORED + _SHARED_BASIS + _WORKING), _USE_SPARSE)


def _is_fitted_as_dense(cohort: Cohort) -> bool:
    if not (cohort.relatedness or cohort.random_effects):
        return False
    if any(isinstance(item.matrix, np.ndarray) for item in cohort.relatedness):
        return True
    from gwas2stage.samples.relatedness.fill import fills_in  # Its SciPy modules are slow to import.

    return fills_in(len(cohort.samples), cohort.relatedness, cohort.random_effects)


def refuse_too_many_fits(cohort: Cohort, approaches: int) -> None:
    """Refuse dense models if the fits of all the traits would not have the memory together."""
    if not _is_fitted_as_dense(cohort):
        return
    dense = [item.name for item in cohort.relatedness if isinstance(item.matrix, np.ndarray)]
    names = dense or [item.name for item in cohort.relatedness] + [f.name for f in cohort.random_effects]
    sample_sets = len({np.isnan(values).tobytes() for values in cohort.traits.values()})
    samples, fits = len(cohort.samples), approaches * len(cohort.traits)
    if len(cohort.relatedness) == 1 and not (cohort.random_effects or cohort.variance_group):
        # The fits of a set of samples share a basis. A lone sparse matrix is written out in full.
        per_pair = (cohort.relatedness[0].matrix.dtype.itemsize + _SHARED_BASIS) * sample_sets + _WORKING
    else:
        per_pair = _STORED * len(dense) * sample_sets + _OWN_ROOT * fits + _WORKING * (len(dense) + 3)
    needed = samples**2 * per_pair
    advice = "take fewer traits or approaches at a time, or " + (_USE_SPARSE if dense else _THIN_OUT)
    _refuse(names[0], samples, needed, advice)
    log.info(f"Expect the dense null models to take about {format_bytes(needed)} of memory")


def is_dense(samples: int, nonzeros: int) -> bool:
    """Whether a matrix is better held in full, whatever the format that it came in."""
    return nonzeros > samples**2 / 10
