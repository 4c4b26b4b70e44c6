"""The arrays in which a pass works on one tile."""

from typing import NamedTuple

from gmm_em._backends.compiled.compiling import Arrays, Request, allocating_stage
from gmm_em._runtime.arrays import Array

from . import moments, posterior, tiles


class Room(NamedTuple):
    height: int  # The rows in a tile.
    panels: Array
    work: Array
    table: Array
    per_row: Array
    counts: Array
    sums: moments.Sums


@allocating_stage
def make_room(n: int, n_lines: int, model: Arrays, centres: Array, request: Request) -> Room:
    offsets, means, factors = model[0], model[1], model[2]
    height, panels, work = tiles.prepare(n, means.shape[1], n_lines, len(means))
    table, per_row, counts = posterior.prepare(len(offsets), height)
    sums = moments.prepare(centres, means, factors, height, request)
    return Room(height, panels, work, table, per_row, counts, sums)
