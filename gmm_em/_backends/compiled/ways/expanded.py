"""For components near one origin: two matrix products of `terms`."""

from typing import Any

from gmm_em._backends.compiled.compiling import Arrays, Request, allocating_stage, stage
from gmm_em._runtime.arrays import Array

from .. import moments, terms, tiles
from ..room import Room, make_room
from ..tiles import count_panels


@allocating_stage
def prepare(rows: Array, model: Arrays, origin: Array, request: Request) -> tuple[Room, Any]:
    means, factors = model[1], model[2]
    totals = terms.zero_totals(len(means), terms.count(rows.shape[1], factors))
    room = make_room(len(rows), totals.shape[1], model, origin, request)
    return room, (totals, terms.find_slopes(origin, means, factors), origin)


@stage
def measure(rows: Array, first: int, count: int, model: Arrays, room: Room, own: Any) -> None:
    (_, slopes, origin), n_panels = own, count_panels(count)
    tiles.fill_panels(rows, first, count, rows.shape[1], room.panels)
    terms.expand(room.panels, n_panels, origin, model[2])
    terms.distances(room.panels, n_panels, slopes, room.table)


@stage
def collect(
    rows: Array, first: int, count: int, density: float, model: Arrays, room: Room, own: Any
) -> None:
    totals, n_components, n_panels = own[0], len(model[1]), count_panels(count)
    if terms.summing_pays(totals.shape[1], rows.shape[1] / n_components, density):
        terms.add_sums(room.panels, n_panels, room.table, n_components, totals)
    else:
        tiles.fill_tile(rows, first, count, room.sums.tile)
        moments.add(room.panels, n_panels, room.table, 0, n_components, model[2], True, room.sums)


@stage
def finish(factors: Array, sums: moments.Sums, own: Any) -> None:
    terms.unpack(own[0], sums.d, factors, sums.first, sums.second)
