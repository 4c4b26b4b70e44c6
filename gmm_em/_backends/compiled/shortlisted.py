"""The pass in which each row meets only its shortlist of components.

Rows come sorted by their home components. Those of one home make a tile, which the usual stages
take through a small model, copied from the home's shortlist.
"""

from numba import types

from gmm_em._backends.compiled import moments, posterior, tiles
from gmm_em._backends.compiled.compiling import Arrays, Request, by_geometry, reads, stage, writes
from gmm_em._backends.compiled.fused import BLOCK, REQUEST, model_type
from gmm_em._backends.compiled.room import Room, make_room
from gmm_em._backends.compiled.vectors import LANES, at, load, put, store, zeros
from gmm_em._backends.compiled.ways import centred
from gmm_em._backends.records import BEST
from gmm_em._runtime.arrays import Array


@stage
def copy_lines(whole: Array, which: Array, first: int, count: int, short: Array) -> None:
    """Copy the lines that ``which`` names from ``first`` on; or the only one."""
    width = whole.shape[1]
    for line in range(count):
        k = at(which, (first + line,)) if len(whole) > 1 else 0
        for j in range(0, width - LANES + 1, LANES):
            store(short, (line, j), load(whole, (k, j)))
        for j in range(width // LANES * LANES, width):
            put(short, (line, j), at(whole, (k, j)))


@stage
def collect(
    rows: Array, count: int, shortlist: Array, factors: Array, room: Room, counts: Array
) -> None:
    """Add each line of the table to its own component's sums."""
    selects = moments.selecting_pays(rows.shape[1], factors.ndim, 0.0)
    tiles.fill_tile(rows, 0, count if selects else 0, room.sums.tile)
    n_panels = tiles.count_panels(count)
    for line in range(len(room.table)):
        k = at(shortlist, (line,))
        moments.add_line(room.panels, n_panels, room.table, line, k, factors, selects, room.sums)
        put(counts, (k,), at(counts, (k,)) + at(room.counts, (line,)))
        put(room.counts, (line,), 0.0)


def shortlisted_pass(
    block: Arrays,
    positions: Array,
    homes: Array,
    shortlists: Array,
    copies: Arrays,
    short: Arrays,
    request: Request,
) -> float:
    """As `fused.fused_pass`, and move each row's home to its likeliest component.

    The rows are taken from their ``positions``, and all else is in that order already.
    ``copies`` pairs the whole model's offsets, means and factors, a line for each component, with
    the same view of the ``short`` model.
    """
    n, means, d = len(positions), copies[1][0], block[0].shape[1]
    room = make_room(n, d, (short[0], means, short[2]), means, request)
    rows, counts = zeros((room.height, d), 0.0), zeros((len(means),), 0.0)
    log_likelihood, first = 0.0, 0
    while first < n:
        home, count = at(homes, (first,)), 1
        while count < room.height and first + count < n and at(homes, (first + count,)) == home:
            count += 1
        shortlist = shortlists[home]
        copy_lines(block[0], positions, first, count, rows)
        for whole, part in copies:
            copy_lines(whole, shortlist, 0, len(part), part)
        centred.measure(rows, 0, count, short, room, 0)
        posterior.find_peaks(room.table, tiles.count_panels(count), short[0], True, room.per_row)
        for row in range(count):
            put(homes, (first + row,), at(shortlist, (int(at(room.per_row, (BEST, row))),)))
        log_likelihood += posterior.infer(
            block, first, count, short[0], request, room.table, room.per_row, room.counts
        )[0]
        collect(rows, count, shortlist, short[2], room, counts)
        first += count
    moments.write(counts, room.sums.first, room.sums.second, request)
    return log_likelihood


PASS = by_geometry(
    shortlisted_pass,
    lambda factors: (
        types.Tuple([reads(2), *BLOCK[1:]]),
        reads(1, types.int64),
        writes(1, types.int64),
        reads(2, types.int64),
        types.UniTuple(types.Tuple([reads(2), writes(2)]), 3),
        model_type(factors),
        REQUEST,
    ),
)
