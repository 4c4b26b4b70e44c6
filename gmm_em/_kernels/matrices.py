"""Algebra on a stack of covariance-sized matrices.

LAPACK would cost more in calls than a small iteration takes, and on large matrices its
threads would change the last bits and then spin against the pass's own.
"""

import math

from numba import types

from gmm_em._kernels.compiling import kernel, reads, stage, writes
from gmm_em._kernels.vectors import at, put, zeros
from gmm_em._records import Array

_DIGITS_TO_SPARE = 1e-6  # Of float64's sixteen digits, a subtraction must leave ten.


@stage
def cholesky(matrices: Array, k: int, less: Array, lower: Array) -> bool:
    """Factor matrices[k] - diag(less), and tell whether it is positive definite."""
    for i in range(len(lower)):
        for j in range(i + 1):
            known = 0.0
            for m in range(j):
                known += at(lower, (i, m)) * at(lower, (j, m))
            rest = at(matrices, (k, i, j)) - known
            if j < i:
                put(lower, (i, j), rest / at(lower, (j, j)))
            elif 0.0 < rest - at(less, (i,)) < math.inf:
                put(lower, (i, i), math.sqrt(rest - at(less, (i,))))
            else:
                return False
    return True


@stage
def invert_triangle(lower: Array, line: Array, out: Array, k: int) -> None:
    """Write inv(lower) over the zeros in out[k]; ``line`` is zeros to work in."""
    for i in range(len(lower)):
        for m in range(i):
            multiple = at(lower, (i, m))
            for j in range(m + 1):
                put(line, (j,), at(line, (j,)) - multiple * at(out, (k, m, j)))
        put(line, (i,), 1.0)
        for j in range(i + 1):
            put(out, (k, i, j), at(line, (j,)) / at(lower, (i, i)))
            put(line, (j,), 0.0)


@kernel(writes(3), writes(3), writes(1))
def whiten_stack(covariances: Array, whiteners: Array, mean_log_scales: Array) -> bool:
    """Write inv(L) over zeros, where L L' is the covariance, and the mean log of its diagonal.

    A matrix of one line is a diagonal. Return False if one is not positive definite.
    """
    n_lines, d = covariances.shape[1], covariances.shape[2]
    lower, line = zeros((n_lines, n_lines), 0.0), zeros((d,), 0.0)
    for k in range(len(covariances)):
        if n_lines > 1:
            if not cholesky(covariances, k, line, lower):
                return False
            invert_triangle(lower, line, whiteners, k)
        total = 0.0
        for j in range(d):
            if n_lines == 1:
                put(whiteners, (k, 0, j), 1.0 / math.sqrt(at(covariances, (k, 0, j))))
            total += math.log(at(whiteners, (k, j if n_lines > 1 else 0, j)))
        if not -math.inf < total < math.inf:
            return False
        put(mean_log_scales, (k,), total / d)
    return True


@kernel(writes(3), reads(1), types.float64, writes(1, types.int64))
def find_below_floor(covariances: Array, floor: Array, relative: float, found: Array) -> int:
    """List the covariances that are below the floor in some direction, and count them.

    A column with no variance is independent of the rest, so it is just put on the floor.
    """
    d = len(floor)
    lower, less = zeros((d, d), 0.0), zeros((d,), 0.0)
    count = 0
    for k in range(len(covariances)):
        for j in range(d):
            variance, least = at(covariances, (k, j, j)), at(floor, (j,))
            put(less, (j,), least if least > relative * variance else relative * variance)
            if variance == 0.0:
                put(covariances, (k, j, j), least)
                put(less, (j,), 0.0)
        if not cholesky(covariances, k, less, lower):
            put(found, (count,), k)
            count += 1
    return count


@kernel(reads(3))
def is_lower_triangular(transposes: Array) -> bool:
    """Whether the matrices with these transposes are zero above the diagonal."""
    stray = 0
    for k in range(len(transposes)):
        for i in range(transposes.shape[1]):
            for j in range(i):
                stray += at(transposes, (k, i, j)) != 0.0
    return stray == 0


@kernel(reads(2), reads(2), reads(3), types.boolean, writes(2), writes(2), writes(3))
def move_centres(
    sums: Array,
    centres: Array,
    squares: Array,
    to_means: bool,
    new_centres: Array,
    new_sums: Array,
    new_squares: Array,
) -> bool:
    """Turn copies of the sums and squares into those about ``new_centres``.

    With ``to_means``, the new centre of each component that has rows is first set to their
    mean. Return whether enough digits survived.
    """
    d = centres.shape[1]
    shift, middle = zeros((d,), 0.0), zeros((d,), 0.0)
    for k in range(len(sums)):
        count = at(sums, (k, d))
        c, s = k if len(centres) > 1 else 0, k if len(squares) > 1 else 0
        for j in range(d):
            if to_means and count > 0.0:
                put(new_centres, (k, j), at(centres, (c, j)) + at(sums, (k, j)) / count)
            step = at(new_centres, (k, j)) - at(centres, (c, j))
            put(shift, (j,), step)
            put(middle, (j,), at(sums, (k, j)) - 0.5 * count * step)
            put(new_sums, (k, j), at(sums, (k, j)) - count * step)
        if squares.shape[1] == 1:
            for j in range(d):
                change = 2.0 * at(shift, (j,)) * at(middle, (j,))
                put(new_squares, (s, 0, j), at(new_squares, (s, 0, j)) - change)
        else:
            for i in range(d):
                shift_i, middle_i = at(shift, (i,)), at(middle, (i,))
                for j in range(i + 1):
                    change = shift_i * at(middle, (j,)) + middle_i * at(shift, (j,))
                    put(new_squares, (s, i, j), at(new_squares, (s, i, j)) - change)
    is_accurate = True
    for s in range(len(squares)):
        for j in range(d):
            i = j if squares.shape[1] > 1 else 0
            if at(new_squares, (s, i, j)) < _DIGITS_TO_SPARE * at(squares, (s, i, j)):
                is_accurate = False
            for m in range(i):
                put(new_squares, (s, m, i), at(new_squares, (s, i, m)))
    return is_accurate
