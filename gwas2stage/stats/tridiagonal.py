"""A symmetric matrix to a tridiagonal one with the same eigenvalues.

SciPy's Python wrapper of LAPACK's dsytrd holds the GIL, so this calls the one that SciPy exports for Cython.
"""

import ctypes
from collections.abc import Callable

import numpy as np
from scipy.linalg import cython_lapack

from gwas2stage.arrays import Floats

_BLOCK = 16  # LAPACK's own 32 is slower at the size of a gene.


def _exported(name: str, arguments: int) -> Callable[..., None]:
    capsule, api = cython_lapack.__pyx_capi__[name], ctypes.pythonapi
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", api)
    )
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(pointer(capsule, label))


_dsytrd = _exported("dsytrd", 10)


def tridiagonal(matrix: Floats) -> Floats:
    """(2, size): the diagonal, and the entry to the left of each, with 0 for the first."""
    size, spent = len(matrix), np.array(matrix, float, order="C")
    out, scratch = np.zeros((2, size)), np.empty((1 + _BLOCK) * size)
    order, room, status = (ctypes.byref(ctypes.c_int(value)) for value in (size, _BLOCK * size, 0))
    diagonal, work = out.ctypes.data, scratch.ctypes.data
    _dsytrd(
        b"U",
        order,
        spent.ctypes.data,
        order,
        diagonal,
        diagonal + 8 * size + 8,
        work,
        work + 8 * size,
        room,
        status,
    )
    return out
