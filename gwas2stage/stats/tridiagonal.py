"""Parts of symmetric matrices to tridiagonal ones with the same eigenvalues.

SciPy's Python wrapper of LAPACK's dsytrd holds the GIL, so this calls the one that SciPy exports for Cython.
"""

import ctypes

import numpy as np
from llvmlite import ir
from scipy.linalg import cython_lapack

from gwas2stage.arrays import Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.compiled.vectors import Emitter, Value, at, emitted

_BLOCK = 16  # LAPACK's own 32 is slower at the size of a gene.


def _exported(name: str) -> int:
    capsule, api = cython_lapack.__pyx_capi__[name], ctypes.pythonapi
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(pointer(("PyCapsule_GetPointer", api))(capsule, label))


_DSYTRD = _exported("dsytrd")


@emitted
def _call(
    e: Emitter,
    dsytrd: Value,
    integers: Value,
    matrix: Value,
    diagonal: Value,
    beside: Value,
    factors: Value,
    work: Value,
) -> None:
    """`integers` are the letter of the triangle, the order, the size of `work`, and room for the status."""
    triangle, order, room, status = (e.add(integers, integers.type(4 * place)) for place in range(4))
    arguments = [triangle, order, matrix, order, diagonal, beside, factors, work, room, status]
    signature = ir.FunctionType(ir.VoidType(), [address.type for address in arguments])
    e.call(e.inttoptr(dsytrd, signature.as_pointer()), arguments)


@kernel(
    "int64, float64[:, :, ::1], int64[::1], int64[::1], int32[::1], float64[::1], float64[:, ::1],"
    " float64[:, :, ::1], float64[:, ::1]",
    fastmath=True,
)
def _reduce(
    dsytrd: int,
    matrices: Floats,
    members: Ints,
    starts: Ints,
    integers: Ints,
    spent: Floats,
    work: Floats,
    out: Floats,
    sums: Floats,
) -> None:
    for index in range(len(matrices)):
        for part in range(len(starts) - 1):
            first, chosen = starts[part], members[starts[part] : starts[part + 1]]
            size, total = len(chosen), 0.0
            for row in range(size):
                source, target = matrices[index, chosen[row]], spent[row * size :]
                for column in range(row + 1):
                    target[column] = source[np.uint64(chosen[column])]
                    total += 2 * target[column]
                total -= target[row]
            sums[index, part], integers[1] = total, size
            diagonal, beside = at(out, index, 0, first), at(out, index, 1, first + 1)
            _call(dsytrd, at(integers, 0), at(spent, 0), diagonal, beside, at(work, 0), at(work, 1))


def tridiagonals(matrices: Floats, members: Ints, starts: Ints) -> tuple[Floats, Floats]:
    """Of the parts of each matrix whose rows and columns are `members`, from each of `starts` to the next.

    (matrices, 2, members): the diagonals, and the entry to the left of each, with 0 for a part's first.
    (matrices, parts): the sum of each part's entries.
    """
    size = int(np.diff(starts).max())
    out, sums = np.zeros((len(matrices), 2, len(members))), np.empty((len(matrices), len(starts) - 1))
    integers = np.array([ord("U"), 0, _BLOCK * size, 0], np.int32)
    _reduce(
        _DSYTRD,
        matrices,
        members,
        starts,
        integers,
        np.empty(size * size),
        np.empty((1 + _BLOCK, size)),
        out,
        sums,
    )
    return out, sums
