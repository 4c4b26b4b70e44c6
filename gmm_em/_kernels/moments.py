"""A tile's share of the weighted sums that the M-step needs.

With r = table[k] and t = row - centres[k], these add r t to sums[k] and r t t' to the lower
triangle of squares[k] (or r t^2 to squares[k, 0], if that is its only line).
Where there is one centre or one slot of squares, all components share it.
"""

from gmm_em._kernels.compiling import stage
from gmm_em._kernels.vectors import LANES, at, load, put, splat, sqrt, store, total
from gmm_em._records import Array


@stage
def add_counts(table: Array, n_panels: int, out: Array) -> None:
    for k in range(len(table)):
        count = splat(0.0)
        for p in range(n_panels):
            count += load(table, (k, p * LANES))
        put(out, (k, out.shape[1] - 1), at(out, (k, out.shape[1] - 1)) + total(count))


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
        put(sums, (k, i), at(sums, (k, i)) + total(first))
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
    for first in range(0, n_panels * LANES, LANES):
        for row in range(first, first + LANES):
            put(chosen, (count,), row)
            count += at(table, (k, row)) > 0.0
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
    put(chosen, (count,), len(tile) - 1)  # A row of weight zero makes the count even.
    for j in range(0, tile.shape[1], LANES):
        centre = load(centres, (k, j))
        first0 = first1 = second0 = second1 = splat(0.0)
        for i in range(0, count, 2):
            row0, row1 = at(chosen, (i,)), at(chosen, (i + 1,))
            t0, t1 = load(tile, (row0, j)) - centre, load(tile, (row1, j)) - centre
            weighted0, weighted1 = t0 * at(table, (k, row0)), t1 * at(table, (k, row1))
            first0, first1 = first0 + weighted0, first1 + weighted1
            second0, second1 = second0 + weighted0 * t0, second1 + weighted1 * t1
        store(sums, (k, j), load(sums, (k, j)) + first0 + first1)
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
    for i in range(count):
        put(roots, (i,), at(table, (k, at(chosen, (i,)))))
    for i in range(0, count, LANES):
        store(roots, (i,), sqrt(load(roots, (i,))))
    for strip in range(len(strips)):
        j = strip * LANES
        centre, first = load(centres, (c, j)), splat(0.0)
        for i in range(count):
            scaled = (load(tile, (at(chosen, (i,)), j)) - centre) * at(roots, (i,))
            store(strips, (strip, i), scaled)
            first += scaled * at(roots, (i,))
        store(sums, (k, j), load(sums, (k, j)) + first)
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
def add_weighted_sums(centred: Array, n_panels: int, table: Array, sums: Array) -> None:
    """Add table @ centred to sums: first moments about a centre that all components share."""
    last = len(table) - 1
    for k0 in range(0, last + 1, 4):
        k1 = k0 + 1 if k0 + 1 <= last else last
        k2 = k0 + 2 if k0 + 2 <= last else last
        k3 = k0 + 3 if k0 + 3 <= last else last
        for j in range(centred.shape[1]):
            s0 = s1 = s2 = s3 = splat(0.0)
            for p in range(n_panels):
                x = load(centred, (p, j))
                s0 += x * load(table, (k0, p * LANES))
                s1 += x * load(table, (k1, p * LANES))
                s2 += x * load(table, (k2, p * LANES))
                s3 += x * load(table, (k3, p * LANES))
            # Sums has rows to spare for those past the last component.
            put(sums, (k0, j), at(sums, (k0, j)) + total(s0))
            put(sums, (k0 + 1, j), at(sums, (k0 + 1, j)) + total(s1))
            put(sums, (k0 + 2, j), at(sums, (k0 + 2, j)) + total(s2))
            put(sums, (k0 + 3, j), at(sums, (k0 + 3, j)) + total(s3))


@stage
def write_moments(sums: Array, squares: Array, out: Array, squares_out: Array) -> None:
    """Drop the padding, and mirror the triangles."""
    d = squares_out.shape[2]
    for k in range(len(out)):
        for j in range(d):
            put(out, (k, j), at(sums, (k, j)))
    for s in range(len(squares_out)):
        for i in range(squares_out.shape[1]):
            for j in range(d):
                is_summed = j <= i or squares_out.shape[1] == 1
                value = at(squares, (s, i, j)) if is_summed else at(squares, (s, j, i))
                put(squares_out, (s, i, j), value)
