"""Large matrices, for which LAPACK's blocking is several times quicker than the kernels.

SciPy's wrappers hold the GIL and copy, so its routines are called directly. Each matrix has one
thread, and so its last bits do not depend on how many there are. To LAPACK, a lower triangle in C
order is an upper one.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
lazy from numba.extending import get_cython_function_address

from gmm_em._backends import compiled
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import interruptibly, ordered_reduce, serial_blas

FEWEST_COLUMNS = 160


def each[Value](function: Callable[[int], Value], stack: Array) -> list[Value]:
    """The function's result for the position of each matrix, on several threads."""

    def run() -> list[Value]:
        with serial_blas():
            return ordered_reduce(lambda k: [function(k)], range(len(stack)))

    return interruptibly(run, nanoseconds=stack.size * stack.shape[1] / 50)


def cholesky(matrix: Array, out: Array, less: Array | float = 0.0) -> bool:
    """Write the lower triangle L with L L' = matrix - diag(less). Tell whether it exists."""
    np.copyto(out, matrix, where=np.tri(len(out), dtype=bool))
    np.fill_diagonal(out, matrix.diagonal() - less)
    return _call("dpotrf", [b"U"], out) and bool(np.isfinite(out.diagonal()).all())


def invert(lower: Array) -> None:
    """In place."""
    _call("dtrtri", [b"U", b"N"], lower)


def gram(lowers: Array) -> Array:
    """W'W for each lower triangle W."""
    out = np.empty(lowers.shape)

    def fill(k: int) -> None:
        out[k] = lowers[k]
        _call("dlauum", [b"U"], out[k])
        compiled.matrices.symmetrise(out[k : k + 1])

    each(fill, lowers)
    return out


def _call(name: str, options: list[bytes], matrix: Array) -> bool:
    assert matrix.flags.c_contiguous
    size, info = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
    _routine(name, len(options) + 4)(*options, size, matrix.ctypes.data, size, ctypes.byref(info))
    return info.value == 0


@cache
def _routine(name: str, n_arguments: int) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
