"""A tile's share of the weighted sums that the M-step needs.

With r = table[k] and t = row - centres[k], these add r t to sums[k] and r t t' to the lower
triangle of squares[k] (or r t^2 to squares[k, 0], if that is its only line).
Where there is one centre or one slot of squares, all components share it.
"""

from typing import NamedTuple

from gmm_em._backends.compiled.compiling import Request, allocating_stage, inline_stage, stage
from gmm_em._runtime.arrays import Array

from . import tiles
from .vectors import (
    LANES,
    add_to,
    at,
    load,
    lowest_bit,
    put,
    splat,
    sqrt,
    store,
    total,
    which_greater,
    zero_sums,
    zeros,
)


class Sums(NamedTuple):
    """The running sums and the room to make them in. Columns are padded to whole vectors."""

    first: Array
    second: Array
    d: int
    centres: Array
    tile: Array
    chosen: Array
    strips: Array
    roots: Array


@allocating_stage
def prepare(centres: Array, means: Array, factors: Array, height: int, request: Request) -> Sums:
    d = means.shape[1]
    padded = tiles.widened(centres, d)
    width, is_dense = padded.shape[1], factors.ndim == 3
    return Sums(
        zero_sums((len(means), width)),
        zero_sums((len(request[3]), width if is_dense else 1, width)),
        d,
        padded,
        zeros((height + 1, width), 0.0),
        zeros((height + 1,), 0),
        zeros((width // LANES * is_dense, height + 1, LANES), 0.0),
        zeros((height + LANES,), 0.0),
    )


@inline_stage
def selecting_pays(d: int, factor_axes: int, density: float) -> bool:
    """Narrow rows are cheaper to sum in full than to pick out."""
    return d > (7 if factor_axes == 2 else 10 if density > 0.6 else 4)


@stage
def add(
    panels: Array,
    n_panels: int,
    table: Array,
    start: int,
    stop: int,
    factors: Array,
    selects: bool,
    sums: Sums,
) -> None:
    """Add for components start..stop: the rows that count from the tile, or else all the panels."""
    for k in range(start, stop):
        add_line(panels, n_panels, table, k, k, factors, selects, sums)


@inline_stage
def add_line(
    panels: Array,
    n_panels: int,
    table: Array,
    line: int,
    k: int,
    factors: Array,
    selects: bool,
    sums: Sums,
) -> None:
    """Add for component k, whose responsibilities are ``table[line]``."""
    first, second, d, centres, tile, chosen, strips, roots = sums
    if not selects:
        add_narrow(panels, n_panels, d, table, line, k, centres, first, second)
        return
    count = select_rows(table, line, n_panels, chosen)
    if count == 0:
        return
    if factors.ndim == 2:
        add_diagonal(tile, chosen, count, table, line, k, centres, first, second)
    else:
        add_dense(tile, chosen, count, table, line, k, centres, strips, roots, first, second, d)


@stage
def add_narrow(
    panels: Array,
    n_panels: int,
    d: int,
    table: Array,
    line: int,
    k: int,
    centres: Array,
    sums: Array,
    squares: Array,
) -> None:
    """For few columns: vectors run along the rows, and no row is skipped."""
    c = k if len(centres) > 1 else 0
    s = k if len(squares) > 1 else 0
    is_dense = squares.shape[1] > 1
    for i in range(d):
        first = second = splat(0.0)
        for p in range(n_panels):
            t = load(panels, (p, i)) - at(centres, (c, i))
            weighted = load(table, (line, p * LANES)) * t
            first += weighted
            second += weighted * t
        put(sums, (k, i), at(sums, (k, i)) + total(first))
        place = i if is_dense else 0
        put(squares, (s, place, i), at(squares, (s, place, i)) + total(second))
        for j in range(place):
            second = splat(0.0)
            for p in range(n_panels):
                t = load(panels, (p, i)) - at(centres, (c, i))
                u = load(panels, (p, j)) - at(centres, (c, j))
                second += load(table, (line, p * LANES)) * t * u
            put(squares, (s, i, j), at(squares, (s, i, j)) + total(second))


@stage
def select_rows(table: Array, line: int, n_panels: int, chosen: Array) -> int:
    """List the rows that count in a line of the table, and return their number."""
    count, stop = 0, n_panels * LANES
    for first in range(0, stop, 64):  # One hard branch for each word of bits.
        bits = 0
        for shift in range(0, 64 if first + 64 < stop else stop - first, LANES):
            bits |= which_greater(load(table, (line, first + shift)), 0.0) << shift
        while bits:
            put(chosen, (count,), first + lowest_bit(bits))
            count, bits = count + 1, bits & (bits - 1)
    put(chosen, (count,), len(chosen) - 1)  # A row of weight zero, so that they pair up.
    return count


@stage
def add_diagonal(
    tile: Array,
    chosen: Array,
    count: int,
    table: Array,
    line: int,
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
            weighted0, weighted1 = t0 * at(table, (line, row0)), t1 * at(table, (line, row1))
            first0, first1 = first0 + weighted0, first1 + weighted1
            second0, second1 = second0 + weighted0 * t0, second1 + weighted1 * t1
        add_to(sums, (k, j), first0 + first1)
        add_to(squares, (k, 0, j), second0 + second1)


@stage
def add_dense(
    tile: Array,
    chosen: Array,
    count: int,
    table: Array,
    line: int,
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
        put(roots, (i,), at(table, (line, at(chosen, (i,)))))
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
        add_to(sums, (k, j), first0 + first1)
    for top in range(0, d, 4):  # Four lines of the triangle at a time share each load.
        own, lane = top // LANES, top % LANES
        for strip in range(own + 1):
            j = strip * LANES
            s0 = s1 = s2 = s3 = splat(0.0)
            for i in range(count):
                x = load(strips, (strip, i))
                s0 += x * at(strips, (own, i, lane))
                s1 += x * at(strips, (own, i, lane + 1))
                s2 += x * at(strips, (own, i, lane + 2))
                s3 += x * at(strips, (own, i, lane + 3))
            add_to(squares, (s, top, j), s0)
            add_to(squares, (s, top + 1, j), s1)
            add_to(squares, (s, top + 2, j), s2)
            add_to(squares, (s, top + 3, j), s3)


@stage
def write(counts: Array, sums: Array, squares: Array, request: Request) -> None:
    """Drop the padding."""
    out, squares_out = request[2], request[3]
    n_slots, n_lines, d = squares_out.shape
    whole = d // LANES * LANES
    for k in range(len(out)):
        put(out, (k, d), at(counts, (k,)))
        for j in range(d if k < len(sums) else 0):  # A background has only a count.
            put(out, (k, j), at(sums, (k, j)))
    for s in range(n_slots):
        for i in range(n_lines):
            for j in range(0, whole, LANES):
                store(squares_out, (s, i, j), load(squares, (s, i, j)))
            for j in range(whole, d):
                put(squares_out, (s, i, j), at(squares, (s, i, j)))
