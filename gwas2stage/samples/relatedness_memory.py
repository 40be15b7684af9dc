"""What a model with dense relationship matrices takes in memory."""

from gwas2stage.errors import InputError
from gwas2stage.resources import allowed_memory, format_bytes

# Bytes for each pair of samples.
_STORED = 4  # A matrix as it is read.
_SHARED_BASIS = 24  # The reflectors, and the basis while it is formed.
_FACTORISING = 24  # REML's present point, its trial point and their traces.
_OWN_ROOT = 10  # A fit's triangular root, and half as much in single precision.


def dense_memory(samples: int, matrices: int, shared_basis: bool, fits: int = 1) -> int:
    """Bytes for one set of samples. A basis is shared where a lone matrix meets one residual variance."""
    working = _SHARED_BASIS if shared_basis else 8 * matrices + _FACTORISING + _OWN_ROOT * fits
    return samples**2 * (_STORED * matrices + working)


def refuse_too_large(name: str, samples: int, matrices: int, shared_basis: bool, fits: int = 1) -> None:
    needed, allowed = dense_memory(samples, matrices, shared_basis, fits), allowed_memory()
    if needed > allowed:
        raise InputError(
            f"{name}: a dense model of {samples:,} samples needs about {format_bytes(needed)} of memory, and "
            f"this job has {format_bytes(allowed)}: use a sparse one, from gwas2stage grm --sparse 0.05"
        )


def is_dense(samples: int, nonzeros: int) -> bool:
    """Whether a matrix is better held in full, whatever the format that it came in."""
    return nonzeros > samples**2 / 10
