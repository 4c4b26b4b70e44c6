"""A tile's share of the weighted sums that the M-step needs.

With r = table[k] and t = row - centres[k], these add r t to sums[k, 0] and r t t' to the lower
triangle of squares[k] (or r t^2 to squares[k, 0], if that is its only line).
Where there is one centre or one slot of squares, all components share it.
"""

from gmm_em._kernels.compiling import stage
from gmm_em._kernels.vectors import (
    LANES,
    any_greater,
    at,
    load,
    put,
    splat,
    sqrt,
    store,
    total,
    where_greater,
)
from gmm_em._records import Array


@stage
def add_counts(table: Array, n_panels: int, out: Array) -> float:
    """Add each component's weight to the end of its line, and count the non-zero shares."""
    n_shares = splat(0.0)
    for k in range(len(table)):
        count = splat(0.0)
        for p in range(n_panels):
            shares = load(table, (k, p * LANES))
            count += shares
            n_shares += where_greater(shares, 0.0, 1.0, 0.0)
        put(out, (k, out.shape[1] - 1), at(out, (k, out.shape[1] - 1)) + total(count))
    return total(n_shares)


@stage
def add_narrow(
    panels: Array,
    n_panels: int,
    table: Array,
    k: int,
    centres: Array,
    sums: Array,
    squares: Array,
) -> None:
    """For few columns: vectors run along the rows, and no row is skipped."""
    c = k if len(centres) > 1 else 0
    s = k if len(squares) > 1 else 0
    is_dense = squares.shape[1] > 1
    for i in range(panels.shape[1]):
        first = second = splat(0.0)
        for p in range(n_panels):
            t = load(panels, (p, i)) - at(centres, (c, i))
            weighted = load(table, (k, p * LANES)) * t
            first += weighted
            second += weighted * t
        put(sums, (k, 0, i), at(sums, (k, 0, i)) + total(first))
        line = i if is_dense else 0
        put(squares, (s, line, i), at(squares, (s, line, i)) + total(second))
        for j in range(line):
            second = splat(0.0)
            for p in range(n_panels):
                t = load(panels, (p, i)) - at(centres, (c, i))
                u = load(panels, (p, j)) - at(centres, (c, j))
                second += load(table, (k, p * LANES)) * t * u
            put(squares, (s, i, j), at(squares, (s, i, j)) + total(second))


@stage
def select_rows(table: Array, k: int, n_panels: int, chosen: Array) -> int:
    """List the rows that count for component k, and return their number."""
    count = 0
    for p in range(n_panels):
        if any_greater(load(table, (k, p * LANES)), 0.0):
            for lane in range(LANES):
                put(chosen, (count,), p * LANES + lane)
                count += at(table, (k, p * LANES + lane)) > 0.0
    put(chosen, (count,), len(chosen) - 1)  # A row of weight zero, so that they pair up.
    return count


@stage
def add_diagonal(
    tile: Array,
    chosen: Array,
    count: int,
    table: Array,
    k: int,
    centres: Array,
    sums: Array,
    squares: Array,
) -> None:
    """For many columns: vectors run along the columns of the chosen rows."""
    for j in range(0, tile.shape[1], LANES):
        centre = load(centres, (k if len(centres) > 1 else 0, j))
        first0 = first1 = second0 = second1 = splat(0.0)
        for i in range(0, count, 2):
            row0, row1 = at(chosen, (i,)), at(chosen, (i + 1,))
            t0, t1 = load(tile, (row0, j)) - centre, load(tile, (row1, j)) - centre
            weighted0, weighted1 = t0 * at(table, (k, row0)), t1 * at(table, (k, row1))
            first0, first1 = first0 + weighted0, first1 + weighted1
            second0, second1 = second0 + weighted0 * t0, second1 + weighted1 * t1
        store(sums, (k, 0, j), load(sums, (k, 0, j)) + first0 + first1)
        store(squares, (k, 0, j), load(squares, (k, 0, j)) + second0 + second1)


@stage
def add_dense(
    tile: Array,
    chosen: Array,
    count: int,
    table: Array,
    k: int,
    centres: Array,
    strips: Array,
    roots: Array,
    sums: Array,
    squares: Array,
    d: int,
) -> None:
    """For many columns: gather sqrt(r) t in strips of LANES columns, then multiply strips."""
    c = k if len(centres) > 1 else 0
    s = k if len(squares) > 1 else 0
    for i in range(count + 1):
        put(roots, (i,), at(table, (k, at(chosen, (i,)))))
    for i in range(0, count + 1, LANES):
        store(roots, (i,), sqrt(load(roots, (i,))))
    for strip in range(len(strips)):
        j = strip * LANES
        centre, first0, first1 = load(centres, (c, j)), splat(0.0), splat(0.0)
        for i in range(0, count, 2):
            root0, root1 = at(roots, (i,)), at(roots, (i + 1,))
            scaled0 = (load(tile, (at(chosen, (i,)), j)) - centre) * root0
            scaled1 = (load(tile, (at(chosen, (i + 1,)), j)) - centre) * root1
            store(strips, (strip, i), scaled0)
            store(strips, (strip, i + 1), scaled1)
            first0, first1 = first0 + scaled0 * root0, first1 + scaled1 * root1
        store(sums, (k, 0, j), load(sums, (k, 0, j)) + first0 + first1)
    for line in range(0, d, 4):  # Four lines of the triangle at a time share each load.
        own, lane = line // LANES, line % LANES
        for strip in range(own + 1):
            j = strip * LANES
            s0, s1 = load(squares, (s, line, j)), load(squares, (s, line + 1, j))
            s2, s3 = load(squares, (s, line + 2, j)), load(squares, (s, line + 3, j))
            for i in range(count):
                x = load(strips, (strip, i))
                s0 += x * at(strips, (own, i, lane))
                s1 += x * at(strips, (own, i, lane + 1))
                s2 += x * at(strips, (own, i, lane + 2))
                s3 += x * at(strips, (own, i, lane + 3))
            store(squares, (s, line, j), s0)
            store(squares, (s, line + 1, j), s1)
            store(squares, (s, line + 2, j), s2)
            store(squares, (s, line + 3, j), s3)


@stage
def add_pooled(
    tile: Array, count: int, table: Array, centres: Array, power: int, strips: Array, out: Array
) -> None:
    """Add table @ (tile - centre)^power to ``out``, where all components share one centre."""
    last = len(table) - 1
    for j in range(0, tile.shape[1], LANES):
        centre = load(centres, (0, j))
        for row in range(count):
            t = load(tile, (row, j)) - centre
            store(strips, (0, row), t if power == 1 else t * t)
        for k0 in range(0, last + 1, 4):  # Four components at a time share each load.
            k1 = k0 + 1 if k0 + 1 < last else last
            k2 = k0 + 2 if k0 + 2 < last else last
            k3 = k0 + 3 if k0 + 3 < last else last
            s0, s1, s2, s3 = (
                load(out, (k0, 0, j)),
                load(out, (k1, 0, j)),
                load(out, (k2, 0, j)),
                load(out, (k3, 0, j)),
            )
            for row in range(count):
                x = load(strips, (0, row))
                s0, s1 = s0 + x * at(table, (k0, row)), s1 + x * at(table, (k1, row))
                s2, s3 = s2 + x * at(table, (k2, row)), s3 + x * at(table, (k3, row))
            store(out, (k0, 0, j), s0)
            store(out, (k1, 0, j), s1)
            store(out, (k2, 0, j), s2)
            store(out, (k3, 0, j), s3)


@stage
def write_moments(sums: Array, squares: Array, out: Array, squares_out: Array) -> None:
    """Drop the padding, and mirror the triangles."""
    d = squares_out.shape[2]
    for k in range(len(out)):
        for j in range(d):
            put(out, (k, j), at(sums, (k, 0, j)))
    for s in range(len(squares_out)):
        for i in range(squares_out.shape[1]):
            for j in range(d):
                is_summed = j <= i or squares_out.shape[1] == 1
                value = at(squares, (s, i, j)) if is_summed else at(squares, (s, j, i))
                put(squares_out, (s, i, j), value)
