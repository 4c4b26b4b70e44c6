"""Missing cells: their distribution given a row's observed cells, under each component.

With precision matrix P, missing columns M and observed columns O, the missing cells have
covariance inv(P[M, M]) and mean m[M] - inv(P[M, M]) P[M, O] (x[O] - m[O]). A row completed
by that mean is as far from the component as its observed cells are from the marginal, so
the code for complete rows serves, with a correction to the normalising constant.

All components share a row's pattern, so here vectors run along the components, and
``means[j, k]`` and ``precisions[i, j, k]`` have the component last. Diagonal precisions
have one line, ``precisions[0, j, k]``. Gaps ``starts[row]`` to ``starts[row + 1]`` are a
row's, and ``gaps[gap]`` is (row, column).
"""

from gmm_em._backends.compiled.compiling import allocating_stage, inline_stage, stage
from gmm_em._backends.compiled.matrices import precision_cell
from gmm_em._backends.records import LOG_ROOT_2PI
from gmm_em._runtime.arrays import Array

from .vectors import LANES, Vector, at, load, log, put, splat, store, zeros


@allocating_stage
def prepare(means: Array, factors: Array, height: int) -> tuple[Array, ...]:
    """The model with its components last, and room for a tile's gaps."""
    n_components, d = means.shape
    n_lines, depth = d if factors.ndim == 3 else 1, (n_components + LANES - 1) // LANES * LANES
    by_column, precisions = zeros((d, depth), 0.0), zeros((n_lines, d, depth), 0.0)
    transpose(means, n_components, d, by_column)
    if factors.ndim == 3:
        dense_precisions(factors, precisions)
    else:
        diagonal_precisions(factors, precisions)
    starts, gaps = zeros((height + 1,), 0), zeros((height * d + 1, 2), 0)
    fills, by_row = zeros((height * d, depth), 0.0), zeros((height, depth), 0.0)
    inverse, uncertainty = zeros((n_lines, d, LANES), 0.0), zeros((n_lines, d, depth), 0.0)
    return starts, gaps, fills, by_row, by_column, precisions, inverse, uncertainty


@stage
def dense_precisions(factors: Array, precisions: Array) -> None:
    d = factors.shape[1]
    for k in range(precisions.shape[2]):
        is_new = k < len(factors)  # The rest share one factor, or only fill a vector.
        for i in range(d):
            for j in range(i + 1):
                value = precision_cell(factors, k, i, j) if is_new else at(precisions, (i, j, 0))
                put(precisions, (i, j, k), value)
                put(precisions, (j, i, k), value)


@stage
def diagonal_precisions(scales: Array, precisions: Array) -> None:
    for j in range(precisions.shape[1]):
        for k in range(precisions.shape[2]):
            scale = at(scales, (k if k < len(scales) else 0, j if scales.shape[1] > 1 else 0))
            put(precisions, (0, j, k), scale * scale)


@stage
def transpose(table: Array, n_lines: int, n_columns: int, out: Array) -> None:
    for i in range(n_lines):
        for j in range(n_columns):
            put(out, (j, i), at(table, (i, j)))


@stage
def find_gaps(rows: Array, first: int, count: int, starts: Array, gaps: Array) -> int:
    n_gaps = 0
    for row in range(count):
        for j in range(rows.shape[1]):
            value = at(rows, (first + row, j))
            put(gaps, (n_gaps, 0), row)
            put(gaps, (n_gaps, 1), j)
            n_gaps += value != value
        put(starts, (row + 1,), n_gaps)
    return n_gaps


@inline_stage
def invert_block(precisions: Array, k: int, gaps: Array, start: int, m: int, out: Array) -> Vector:
    """Put inv(P[M, M]) in ``out`` by Gauss-Jordan steps, and return log det P[M, M]."""
    for a in range(m):
        for b in range(m):
            i, j = at(gaps, (start + a, 1)), at(gaps, (start + b, 1))
            store(out, (a, b), load(precisions, (i, j, k)))
    log_determinant = splat(0.0)
    for a in range(m):
        pivot = load(out, (a, a))
        log_determinant += log(pivot)
        reciprocal = 1.0 / pivot
        store(out, (a, a), splat(1.0))
        for j in range(m):
            store(out, (a, j), load(out, (a, j)) * reciprocal)
        for b in range(m):
            if b != a:
                multiple = load(out, (b, a))
                store(out, (b, a), splat(0.0))
                for j in range(m):
                    store(out, (b, j), load(out, (b, j)) - multiple * load(out, (a, j)))
    return log_determinant


@stage
def condition(
    rows: Array,
    first: int,
    count: int,
    starts: Array,
    gaps: Array,
    means: Array,
    precisions: Array,
    block: Array,
    work: Array,
    fills: Array,
    corrections: Array,
) -> None:
    """Find fills[gap, k], the conditional means, and what each row adds to its distances."""
    d = rows.shape[1]
    for row in range(count):
        start = at(starts, (row,))
        m = at(starts, (row + 1,)) - start
        for k in range(0, means.shape[1], LANES):
            log_determinant = splat(0.0)
            if len(precisions) == 1:
                for gap in range(start, start + m):
                    store(fills, (gap, k), load(means, (at(gaps, (gap, 1)), k)))
                    log_determinant += log(load(precisions, (0, at(gaps, (gap, 1)), k)))
            elif m > 0:
                for j in range(d):
                    store(work, (j,), at(rows, (first + row, j)) - load(means, (j, k)))
                for a in range(m):
                    store(work, (at(gaps, (start + a, 1)),), splat(0.0))
                for a in range(m):
                    i, pull = at(gaps, (start + a, 1)), splat(0.0)
                    for j in range(d):
                        pull += load(precisions, (i, j, k)) * load(work, (j,))
                    store(work, (d + a,), pull)
                log_determinant = invert_block(precisions, k, gaps, start, m, block)
                for a in range(m):
                    fill = splat(0.0)
                    for b in range(m):
                        fill += load(block, (a, b)) * load(work, (d + b,))
                    store(fills, (start + a, k), load(means, (at(gaps, (start + a, 1)), k)) - fill)
            store(corrections, (row, k), log_determinant - 2 * m * LOG_ROOT_2PI)


@stage
def complete_panels(gaps: Array, n_gaps: int, fills: Array, k: int, panels: Array) -> None:
    """Fill the gaps as component k expects them."""
    for gap in range(n_gaps):
        row, j = at(gaps, (gap, 0)), at(gaps, (gap, 1))
        put(panels, (row // LANES, j, row % LANES), at(fills, (gap, k)))


@stage
def complete_tile(gaps: Array, n_gaps: int, fills: Array, k: int, tile: Array) -> None:
    for gap in range(n_gaps):
        put(tile, (at(gaps, (gap, 0)), at(gaps, (gap, 1))), at(fills, (gap, k)))


@stage
def correct_distances(corrections: Array, n_components: int, count: int, table: Array) -> None:
    for k in range(n_components):
        for row in range(count):
            put(table, (k, row), at(table, (k, row)) + at(corrections, (row, k)))


@stage
def correct_background(
    log_widths: Array, count: int, starts: Array, gaps: Array, line: int, per_row: Array
) -> None:
    """A constant density, integrated over a missing cell, is greater by that column's width."""
    for row in range(count if len(log_widths) else 0):
        deviance = 0.0
        for gap in range(at(starts, (row,)), at(starts, (row + 1,))):
            deviance -= 2.0 * at(log_widths, (at(gaps, (gap, 1)),))
        put(per_row, (line, row), deviance)


@stage
def write_completed(
    gaps: Array, n_gaps: int, fills: Array, table: Array, first: int, out: Array
) -> None:
    """Write each gap's mean under the whole mixture to its cell of ``out``."""
    for gap in range(n_gaps):
        row, mean = at(gaps, (gap, 0)), 0.0
        for k in range(len(table)):
            mean += at(table, (k, row)) * at(fills, (gap, k))
        put(out, (first + row, at(gaps, (gap, 1))), mean)


@stage
def add_uncertainty(
    count: int,
    starts: Array,
    gaps: Array,
    precisions: Array,
    responsibilities: Array,
    block: Array,
    uncertainty: Array,
) -> None:
    """Add each row's conditional covariance, times its responsibilities, to ``uncertainty``."""
    for row in range(count):
        start = at(starts, (row,))
        m = at(starts, (row + 1,)) - start
        for k in range(0, precisions.shape[2] if m else 0, LANES):
            responsibility = load(responsibilities, (row, k))
            if len(precisions) == 1:
                for gap in range(start, start + m):
                    cell = (0, at(gaps, (gap, 1)), k)
                    added = responsibility / load(precisions, cell)
                    store(uncertainty, cell, load(uncertainty, cell) + added)
            else:
                invert_block(precisions, k, gaps, start, m, block)
                for a in range(m):
                    for b in range(a + 1):
                        pair = (at(gaps, (start + a, 1)), at(gaps, (start + b, 1)), k)
                        added = responsibility * load(block, (a, b))
                        store(uncertainty, pair, load(uncertainty, pair) + added)


@stage
def add_to_squares(uncertainty: Array, n_components: int, squares: Array) -> None:
    for k in range(n_components):
        s = k if len(squares) > 1 else 0
        for i in range(uncertainty.shape[0]):
            for j in range(uncertainty.shape[1]):
                put(squares, (s, i, j), at(squares, (s, i, j)) + at(uncertainty, (i, j, k)))
