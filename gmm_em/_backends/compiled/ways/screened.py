"""For components far apart: `screening` on the first few columns."""

from typing import Any

from gmm_em._backends.compiled.compiling import Arrays, Request, allocating_stage, stage
from gmm_em._runtime.arrays import Array

from .. import distances, moments, screening, tiles
from ..room import Room, make_room
from ..tiles import count_panels
from ..ways.centred import finish

__all__ = ["collect", "finish", "measure", "prepare"]


@allocating_stage
def prepare(rows: Array, model: Arrays, centres: Array, request: Request) -> tuple[Room, Any]:
    room = make_room(len(rows), rows.shape[1], model, centres, request)
    return room, (screening.prepare(model[1], model[2], room.height), request[0], request[4])


@stage
def measure(rows: Array, first: int, count: int, model: Arrays, room: Room, own: Any) -> None:
    offsets, means, factors, (screen, cutoff, depth) = model[0], model[1], model[2], own
    panels, work, table, n_panels = room.panels, room.work, room.table, count_panels(count)
    tiles.fill_tile(rows, first, count, room.sums.tile)
    tiles.fill_panels(rows, first, count, depth, panels)
    distances.measure(panels, n_panels, depth, means, factors, 0, len(means), work, table)
    screening.complete(
        room.sums.tile, n_panels, offsets, means, factors, cutoff, screen, panels, work, table,
        room.per_row,
    )  # fmt: skip


@stage
def collect(
    rows: Array, first: int, count: int, density: float, model: Arrays, room: Room, own: Any
) -> None:
    n_panels = count_panels(count)
    moments.add(room.panels, n_panels, room.table, 0, len(model[1]), model[2], True, room.sums)
