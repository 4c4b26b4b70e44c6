"""Copying rows of any stride into the two layouts of a tile.

``panels[p, j, lane]`` is column j of row ``p * LANES + lane``: a vector holds LANES rows.
``tile[row, j]`` is padded to whole vectors, which hold LANES columns.
"""

from gmm_em._kernels.compiling import stage
from gmm_em._kernels.vectors import LANES, at, put
from gmm_em._records import Array


@stage
def fill_panels(rows: Array, first: int, count: int, panels: Array) -> None:
    """Copy ``count`` rows into panels. The rest of the last panel keeps what it held."""
    for p in range(count // LANES):
        for j in range(rows.shape[1]):
            for lane in range(LANES):
                put(panels, (p, j, lane), at(rows, (first + p * LANES + lane, j)))
    for row in range(count // LANES * LANES, count):
        for j in range(rows.shape[1]):
            put(panels, (row // LANES, j, row % LANES), at(rows, (first + row, j)))


@stage
def read_panel(panels: Array, first: int, count: int, out: Array) -> None:
    """Write the first panel to rows of ``out``."""
    for lane in range(count):
        for j in range(panels.shape[1]):
            put(out, (first + lane, j), at(panels, (0, j, lane)))


@stage
def fill_tile(rows: Array, first: int, count: int, tile: Array) -> None:
    for row in range(count):
        for j in range(rows.shape[1]):
            put(tile, (row, j), at(rows, (first + row, j)))


@stage
def read_table(table: Array, first: int, count: int, out: Array) -> None:
    """Write ``table[k, row]`` to rows of ``out``, which is (n, K)."""
    for row in range(count):
        for k in range(len(table)):
            put(out, (first + row, k), at(table, (k, row)))
