"""Algebra on a stack of covariance-sized matrices.

For small ones, LAPACK would cost more in calls than an iteration takes. `lapack` has the large.
"""

import math

from numba import types

from gmm_em._backends.compiled.compiling import (
    allocating_stage,
    inline_stage,
    kernel,
    reads,
    stage,
    writes,
)
from gmm_em._backends.compiled.vectors import (
    LANES,
    Vector,
    at,
    load,
    put,
    splat,
    store,
    which_greater,
    zeros,
)
from gmm_em._backends.records import LOG_ROOT_2PI
from gmm_em._runtime.arrays import Array

_STRIP = 8  # Cells in a cache line.
_UNCORRELATED = 1e-20  # A squared correlation that is only rounding.
_DIGITS_TO_SPARE = 1e-6  # Of float64's sixteen digits, a subtraction must leave ten.
_SINGLE_TO_SPARE = 1e-3  # Of float32's seven, four.


@allocating_stage
def padded_square(d: int) -> Array:
    """With an odd number of vectors to a line, a column's cells spread over the cache."""
    return zeros((d, ((d + LANES - 1) // LANES | 1) * LANES), 0.0)


@inline_stage
def precision_cell(factors: Array, k: int, i: int, j: int) -> float:
    """Cell (i, j) of W'W, for the lower triangle W = factors[k]."""
    value = 0.0
    for line in range(i if i > j else j, factors.shape[1]):
        value += at(factors, (k, line, i)) * at(factors, (k, line, j))
    return value


@inline_stage
def combined(upper: Array, i: int, lines: Array, first: int, j: int) -> Vector:
    """The sum of upper[m, i] * lines[m] for m from ``first`` to i, at column j."""
    even = odd = splat(0.0)
    for m in range(first, i - 1, 2):
        even += load(lines, (m, j)) * at(upper, (m, i))
        odd += load(lines, (m + 1, j)) * at(upper, (m + 1, i))
    if (i - first) % 2:
        even += load(lines, (i - 1, j)) * at(upper, (i - 1, i))
    return even + odd


@stage
def cholesky(matrices: Array, k: int, less: Array, upper: Array) -> bool:
    """Find U'U = matrices[k] - diag(less), and tell whether that is positive definite."""
    d, root = len(upper), 0.0
    for i in range(d):
        start = i // LANES * LANES
        for j in range(start, d):
            put(upper, (i, j), at(matrices, (k, i, j)))
        put(upper, (i, i), at(upper, (i, i)) - at(less, (i,)))
        for j in range(start, d, LANES):
            store(upper, (i, j), load(upper, (i, j)) - combined(upper, i, upper, 0, j))
            if j == start:
                if not 0.0 < at(upper, (i, i)) < math.inf:
                    return False
                root = math.sqrt(at(upper, (i, i)))
            store(upper, (i, j), load(upper, (i, j)) / root)
    return True


@stage
def invert_transpose(upper: Array, lower: Array, out: Array, k: int) -> None:
    """Write inv(U') to ``out[k]``, by way of ``lower``, which is zero above its diagonal."""
    for i in range(len(upper)):
        for j in range(0, i + 1, LANES):
            store(lower, (i, j), (0.0 - combined(upper, i, lower, j, j)) / at(upper, (i, i)))
        put(lower, (i, i), 1.0 / at(upper, (i, i)))
        for j in range(i + 1):
            put(out, (k, i, j), at(lower, (i, j)))


@kernel(reads(1), types.intp, writes(3), writes(3), writes(1))
def factor_stack(
    weights: Array, n_features: int, covariances: Array, factors: Array, offsets: Array
) -> bool:
    return factor(weights, n_features, covariances, factors, offsets)


@allocating_stage
def factor(
    weights: Array, n_features: int, covariances: Array, factors: Array, offsets: Array
) -> bool:
    """Write inv(L) over zeros, where L L' is the covariance, and log(weight * peak density).

    A matrix of one line is a diagonal. Return False if one is not positive definite.
    """
    n_lines, d = covariances.shape[1], covariances.shape[2]
    upper, lower, nothing = padded_square(n_lines), padded_square(n_lines), zeros((d,), 0.0)
    for k in range(len(covariances)):
        if n_lines > 1:
            if not cholesky(covariances, k, nothing, upper):
                return False
            invert_transpose(upper, lower, factors, k)
        for j in range(d if n_lines == 1 else 0):
            put(factors, (k, 0, j), 1.0 / math.sqrt(at(covariances, (k, 0, j))))
        peak = log_peak(factors, k, n_features)
        if not -math.inf < peak < math.inf:
            return False
        for sharer in range(k, len(weights) if len(covariances) == 1 else k + 1):
            put(offsets, (sharer,), math.log(at(weights, (sharer,))) + peak)
    return True


@stage
def log_peak(factors: Array, k: int, n_features: int) -> float:
    """A Gaussian's log-density at its mean, from the diagonal of its precision factor."""
    d, total, product = factors.shape[2], 0.0, 1.0
    for j in range(d):
        product *= abs(at(factors, (k, j if factors.shape[1] > 1 else 0, j)))
        if j == d - 1 or not 1e-100 < product < 1e100:  # Few logarithms, and no overflow.
            total, product = total + math.log(product), 1.0
    return (total / d - LOG_ROOT_2PI) * n_features


@kernel(reads(2), reads(3), writes(1))
def add_peaks(means: Array, factors: Array, offsets: Array) -> bool:
    """Turn log-weights into log(weight * peak density), and tell whether the model can be used."""
    has_weight, is_finite = False, True
    for k in range(len(offsets)):
        peak = log_peak(factors, k if len(factors) > 1 else 0, means.shape[1])
        put(offsets, (k,), at(offsets, (k,)) + peak)
        has_weight |= at(offsets, (k,)) > -math.inf
        is_finite &= at(offsets, (k,)) < math.inf
        for j in range(means.shape[1]):
            is_finite &= abs(at(means, (k, j))) < math.inf
    return has_weight and is_finite


@kernel(writes(3), reads(1), types.float64, types.boolean, writes(2), writes(1, types.int64))
def find_below_floor(
    covariances: Array, floor: Array, relative: float, tests: bool, floors: Array, found: Array
) -> int:
    """Write each covariance's floor. If it ``tests``, list those below it in some direction.

    A column that is independent of the rest, as a constant one is, is just put on the floor.
    Return the length of the list.
    """
    d = len(floor)
    upper, count = padded_square(d * tests), 0
    for k in range(len(covariances)):
        less = floors[k]
        for j in range(d):
            variance, least = at(covariances, (k, j, j)), at(floor, (j,))
            put(less, (j,), least if least > relative * variance else relative * variance)
            is_alone = variance <= least
            for i in range(d if is_alone and variance > 0.0 else 0):
                shared, other = at(covariances, (k, j, i)), at(covariances, (k, i, i))
                is_alone &= i == j or shared * shared <= _UNCORRELATED * least * other
            if is_alone:
                put(covariances, (k, j, j), least)
                put(less, (j,), 0.0)
        if tests and not cholesky(covariances, k, less, upper):
            put(found, (count,), k)
            count += 1
    return count


@stage
def mirror(stack: Array) -> None:
    """Copy each lower triangle above its diagonal, in strips that stay in the cache."""
    for k in range(len(stack)):
        for first in range(0, stack.shape[1], _STRIP):
            for i in range(first, stack.shape[1]):
                for j in range(first, i if i < first + _STRIP else first + _STRIP):
                    put(stack, (k, j, i), at(stack, (k, i, j)))


@kernel(writes(3))
def symmetrise(stack: Array) -> None:
    mirror(stack)


@kernel(reads(3))
def is_upper_triangular(stack: Array) -> bool:
    nonzero = 0
    for k in range(len(stack)):
        for i in range(stack.shape[1]):
            whole = i // LANES * LANES
            for j in range(0, whole, LANES):
                values = load(stack, (k, i, j))
                nonzero |= which_greater(values, 0.0) | which_greater(0.0, values)
            for j in range(whole, i):
                nonzero |= at(stack, (k, i, j)) != 0.0
    return nonzero == 0


@kernel(reads(2), reads(2), reads(3, layout="A"))
def magnification(origin: Array, means: Array, factors: Array) -> float:
    """How many times rounding errors grow if rows are measured from the origin.

    That is a column's mean square about the origin, over its variance given the other columns.
    In a diagonal model the variance adds only 1 to it, and is left out.
    """
    d, is_dense = means.shape[1], factors.shape[1] > 1
    root, most = zeros((d if is_dense else 0, d), 0.0), 0.0
    for k in range(len(means)):
        for i in range(d):
            shift = at(means, (k, i)) - at(origin, (0, i))
            square = shift * shift
            if is_dense:
                for j in range(i + 1):  # Line i of the covariance's Cholesky factor.
                    rest = 1.0 if j == i else 0.0
                    for m in range(j, i):
                        rest -= at(factors, (k, i, m)) * at(root, (m, j))
                    put(root, (i, j), rest / at(factors, (k, i, i)))
                    square += at(root, (i, j)) * at(root, (i, j))
                precision = precision_cell(factors, k, i, i)
            else:
                scale = at(factors, (k, 0, i if factors.shape[2] > 1 else 0))
                precision = scale * scale
            if not square * precision < math.inf:
                return math.inf
            most = square * precision if square * precision > most else most
    return most


@kernel(
    reads(2),
    reads(2),
    reads(3),
    types.boolean,
    reads(1),
    types.boolean,
    writes(2),
    writes(2),
    writes(3),
)
def move_centres(
    sums: Array,
    centres: Array,
    squares: Array,
    to_means: bool,
    least: Array,
    in_float32: bool,
    new_centres: Array,
    new_sums: Array,
    new_squares: Array,
) -> bool:
    """Turn copies of the sums and squares into those about ``new_centres``.

    With ``to_means``, the new centre of each component that has rows is first set to their
    mean. Return whether enough digits survived for variances that will be at least ``least``.
    """
    n_slots, n_lines, d = squares.shape
    shift, middle = zeros((d,), 0.0), zeros((d,), 0.0)
    for k in range(len(sums)):
        count = at(sums, (k, d))
        c, s = k if len(centres) > 1 else 0, k if n_slots > 1 else 0
        for j in range(d):
            if to_means and count > 0.0:
                put(new_centres, (k, j), at(centres, (c, j)) + at(sums, (k, j)) / count)
            step = at(new_centres, (k, j)) - at(centres, (c, j))
            put(shift, (j,), step)
            put(middle, (j,), at(sums, (k, j)) - 0.5 * count * step)
            put(new_sums, (k, j), at(sums, (k, j)) - count * step)
        for i in range(d):
            shift_i, middle_i = at(shift, (i,)), at(middle, (i,))
            line = i if n_lines > 1 else 0
            whole = line // LANES * LANES
            for j in range(0, whole, LANES):
                changes = shift_i * load(middle, (j,)) + middle_i * load(shift, (j,))
                store(new_squares, (s, i, j), load(new_squares, (s, i, j)) - changes)
            for j in range(i - line + whole, i + 1):
                change = shift_i * at(middle, (j,)) + middle_i * at(shift, (j,))
                put(new_squares, (s, line, j), at(new_squares, (s, line, j)) - change)
    mirror(new_squares)
    in_all_directions = n_lines > 1 and (in_float32 or len(centres) < n_slots)
    spare = _SINGLE_TO_SPARE if in_float32 else _DIGITS_TO_SPARE
    return kept_digits(sums, squares, new_squares, least, spare, in_all_directions)


@allocating_stage
def kept_digits(
    sums: Array, old: Array, new: Array, least: Array, spare: float, in_all_directions: bool
) -> bool:
    """Whether the new squares stand clear of the rounding in the old.

    Their diagonals show that, unless a covariance is thin: in float32, or far from a shared origin.
    """
    n_slots, n_lines, d = old.shape
    noise, upper = zeros((d,), 0.0), padded_square(d if in_all_directions else 0)
    for s in range(n_slots):
        count = 0.0
        for k in range(s, s + 1 if n_slots > 1 else len(sums)):
            count += at(sums, (k, d))
        for j in range(d):
            cell = s, j if n_lines > 1 else 0, j
            harmless = count * at(least, (j if len(least) > 1 else 0,))
            put(noise, (j,), spare * at(old, cell) - harmless)
            if at(new, cell) < at(noise, (j,)):
                return False
        if in_all_directions and count > 0.0 and not cholesky(new, s, noise, upper):
            return False
    return True
