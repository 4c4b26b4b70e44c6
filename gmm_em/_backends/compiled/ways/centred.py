"""The plain way, for dense or diagonal covariances: rows are centred on each mean in turn."""

from typing import Any

from gmm_em._backends.compiled.compiling import Arrays, Request, allocating_stage, stage
from gmm_em._runtime.arrays import Array

from .. import distances, moments, tiles
from ..room import Room, make_room
from ..tiles import count_panels


@allocating_stage
def prepare(rows: Array, model: Arrays, centres: Array, request: Request) -> tuple[Room, Any]:
    return make_room(len(rows), rows.shape[1], model, centres, request), 0


@stage
def measure(rows: Array, first: int, count: int, model: Arrays, room: Room, own: Any) -> None:
    d, means, n_panels = rows.shape[1], model[1], count_panels(count)
    tiles.fill_panels(rows, first, count, d, room.panels)
    distances.measure(
        room.panels, n_panels, d, means, model[2], 0, len(means), room.work, room.table
    )


@stage
def collect(
    rows: Array, first: int, count: int, density: float, model: Arrays, room: Room, own: Any
) -> None:
    factors, n_panels = model[2], count_panels(count)
    selects = moments.selecting_pays(rows.shape[1], factors.ndim, density)
    tiles.fill_tile(rows, first, count if selects else 0, room.sums.tile)
    moments.add(room.panels, n_panels, room.table, 0, len(model[1]), factors, selects, room.sums)


@stage
def finish(factors: Array, sums: moments.Sums, own: Any) -> None:
    pass
