"""For any geometry, with missing cells: each component sees the rows as it would complete them."""

from typing import Any

from gmm_em._backends.compiled.compiling import Arrays, Request, allocating_stage, stage
from gmm_em._backends.records import COMPLETED, DISTANCES
from gmm_em._runtime.arrays import Array

from .. import distances, gaps, moments, posterior, tiles
from ..room import Room, make_room
from ..tiles import count_panels
from ..vectors import at


@allocating_stage
def prepare(rows: Array, model: Arrays, centres: Array, request: Request) -> tuple[Room, Any]:
    room = make_room(len(rows), rows.shape[1], model, centres, request)
    return room, (gaps.prepare(model[1], model[2], room.height), request[1], request[2])


@stage
def measure(rows: Array, first: int, count: int, model: Arrays, room: Room, own: Any) -> None:
    (starts, cells, fills, by_row, by_column, precisions, inverse, _), wanted, _ = own
    d, means, n_panels = rows.shape[1], model[1], count_panels(count)
    panels, work, table = room.panels, room.work, room.table
    tiles.fill_panels(rows, first, count, d, panels)
    n_gaps = gaps.find_gaps(rows, first, count, starts, cells)
    gaps.condition(
        rows, first, count, starts, cells, by_column, precisions, inverse, work, fills, by_row
    )
    for k in range(len(means)):
        gaps.complete_panels(cells, n_gaps, fills, k, panels)
        distances.measure(panels, n_panels, d, means, model[2], k, k + 1, work, table)
    gaps.correct_distances(by_row, len(means), 0 if wanted == DISTANCES else count, table)
    gaps.correct_background(model[3], count, starts, cells, posterior.BACKGROUND, room.per_row)


@stage
def collect(
    rows: Array, first: int, count: int, density: float, model: Arrays, room: Room, own: Any
) -> None:
    (starts, cells, fills, by_row, _, precisions, inverse, uncertainty), wanted, out = own
    n_components, factors, n_gaps = len(model[1]), model[2], at(starts, (count,))
    panels, table, sums = room.panels, room.table, room.sums
    if wanted == COMPLETED:
        gaps.write_completed(cells, n_gaps, fills, table, first, out)
        return
    selects = moments.selecting_pays(rows.shape[1], factors.ndim, density)
    tiles.fill_tile(rows, first, count if selects else 0, sums.tile)
    for k in range(n_components):
        if selects:
            gaps.complete_tile(cells, n_gaps, fills, k, sums.tile)
        else:
            gaps.complete_panels(cells, n_gaps, fills, k, panels)
        moments.add(panels, count_panels(count), table, k, k + 1, factors, selects, sums)
    gaps.transpose(table, n_components, count, by_row)
    gaps.add_uncertainty(count, starts, cells, precisions, by_row, inverse, uncertainty)


@stage
def finish(factors: Array, sums: moments.Sums, own: Any) -> None:
    gaps.add_to_squares(own[0][-1], len(sums.first), sums.second)
