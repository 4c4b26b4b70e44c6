"""For one dense covariance. Once rows are whitened, every component is a unit sphere."""

from typing import Any

from gmm_em._backends.compiled.compiling import Arrays, Request, allocating_stage, stage
from gmm_em._backends.records import STATISTICS
from gmm_em._runtime.arrays import Array

from .. import distances, moments, posterior, terms, tiles
from ..room import Room, make_room
from ..tiles import count_panels
from ..vectors import LANES, at, load, put, splat, store, zeros


@allocating_stage
def prepare(rows: Array, model: Arrays, origin: Array, request: Request) -> tuple[Room, Any]:
    means, d = model[1], rows.shape[1]
    totals = terms.zero_totals(len(means), d)
    room = make_room(len(rows), totals.shape[1], model, origin, request)
    whitened = zeros((len(room.panels), d + 1, LANES), 0.0)
    white_means, ones = distances.as_spheres(
        origin, means, model[2], room.panels, room.work, whitened, room.table
    )
    slopes = terms.find_slopes(zeros((1, d), 0.0), white_means, ones)
    is_expanded = request[1] == STATISTICS and terms.is_near_origin(slopes)
    return room, (totals, origin, whitened, white_means, ones, slopes, is_expanded)


@stage
def measure(rows: Array, first: int, count: int, model: Arrays, room: Room, own: Any) -> None:
    _, origin, whitened, white_means, ones, slopes, is_expanded = own
    d, panels, table, n_panels = rows.shape[1], room.panels, room.table, count_panels(count)
    tiles.fill_panels(rows, first, count, d, panels)
    distances.whiten(panels, n_panels, d, origin, model[2], 0, True, room.work, whitened, table)
    if is_expanded:
        terms.distances(whitened, n_panels, slopes, table)
    else:
        distances.diagonal(whitened, n_panels, d, white_means, ones, 0, len(white_means), table)


@stage
def collect(
    rows: Array, first: int, count: int, density: float, model: Arrays, room: Room, own: Any
) -> None:
    """About one origin, the pooled squares need the rows' weights and no responsibilities."""
    totals, origin, panels, n_panels = own[0], own[1], room.panels, count_panels(count)
    selects = moments.selecting_pays(rows.shape[1], 3, 1.0)
    tiles.fill_tile(rows, first, count if selects else 0, room.sums.tile)
    weights, n_components = room.per_row[posterior.WEIGHT :], len(model[1])
    for row in range(0, count if len(room.table) > n_components else 0, LANES):
        weight = splat(0.0)  # Less what the background takes.
        for k in range(n_components):
            weight += load(room.table, (k, row))
        store(weights, (0, row), weight)
    moments.add(panels, n_panels, weights, 0, 1, model[2], selects, room.sums)
    terms.centre(panels, n_panels, origin)
    terms.add_sums(panels, n_panels, room.table, n_components, totals)


@stage
def finish(factors: Array, sums: moments.Sums, own: Any) -> None:
    for k in range(len(sums.first)):
        for j in range(sums.d):
            put(sums.first, (k, j), at(own[0], (k, j)))
