"""Copying rows of any stride into the two layouts of a tile.

``panels[p, j, lane]`` is column j of row ``p * LANES + lane``: a vector holds LANES rows.
``tile[row, j]`` is padded to whole vectors, which hold LANES columns.
"""

from gmm_em._backends.compiled.compiling import allocating_stage, inline_stage, stage
from gmm_em._runtime.arrays import Array

from .vectors import LANES, at, gather, load, prefetch, put, store, zeros


@inline_stage
def count_panels(n_rows: int) -> int:
    return (n_rows + LANES - 1) // LANES


@allocating_stage
def prepare(n: int, d: int, n_lines: int, n_components: int) -> tuple[int, Array, Array]:
    """The rows in a tile, panels with room for so many lines, and 2 d vectors to work in."""
    n_panels = 32 if n_components + n_lines <= 16 else 16
    n_panels = n_panels if n > n_panels * LANES else n // LANES + 1
    # An odd number keeps one line of all the panels from sharing a set of the cache.
    panels = zeros((n_panels, n_lines | 1, LANES), 0.0)
    return n_panels * LANES, panels, zeros((2 * d, LANES), 0.0)


@stage
def fill_panels(rows: Array, first: int, count: int, d: int, panels: Array) -> None:
    """Copy d columns of ``count`` rows into panels."""
    n_whole = count // LANES
    for p in range(n_whole):
        row = first + p * LANES
        for j in range(d):
            prefetch(rows, (row + 2 * LANES + j % LANES, j))
            store(panels, (p, j), gather(rows, (row, j)))
    for lane in range(LANES if count % LANES else 0):  # The last row, less its gaps, fills it up.
        is_real = lane < count % LANES
        row = first + (n_whole * LANES + lane if is_real else count - 1)
        for j in range(d):
            value = at(rows, (row, j))
            put(panels, (n_whole, j, lane), value if is_real or value == value else 0.0)


@stage
def fill_tile(rows: Array, first: int, count: int, tile: Array) -> None:
    d = rows.shape[1]
    whole = d // LANES * LANES if rows.strides[1] == rows.itemsize else 0
    for row in range(count):
        for j in range(0, whole, LANES):
            store(tile, (row, j), load(rows, (first + row, j)))
        for j in range(whole, d):
            put(tile, (row, j), at(rows, (first + row, j)))


@allocating_stage
def widened(values: Array, d: int) -> Array:
    """Lines of d values, or of one that stands for d, padded as a tile's are."""
    out = zeros((len(values), (d + LANES - 1) // LANES * LANES), 0.0)
    for k in range(len(values)):
        for j in range(d):
            put(out, (k, j), at(values, (k, j if values.shape[1] > 1 else 0)))
    return out


@stage
def read_table(table: Array, first: int, count: int, out: Array) -> None:
    """Write ``table[k, row]`` to rows of ``out``, which is (n, K)."""
    for row in range(count):
        for k in range(len(table)):
            put(out, (first + row, k), at(table, (k, row)))
