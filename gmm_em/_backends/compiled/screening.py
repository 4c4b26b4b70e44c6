"""Skipping the distances that cannot matter, when clusters are well separated.

The first columns alone give a lower bound on each distance. Each row's likeliest component by
that bound is measured in full, and then only those whose bound leaves them above the cutoff.
The rest keep their bounds, which Bayes' rule drops just as it would their distances.
"""

from typing import Any, NamedTuple

from numba import types

from gmm_em._backends.compiled.compiling import (
    allocating_stage,
    by_geometry,
    inline_stage,
    reads,
    stage,
)
from gmm_em._backends.records import BEST
from gmm_em._runtime.arrays import Array

from . import distances, posterior, tiles
from .posterior import LIMIT, PEAK
from .vectors import (
    ELEMENT,
    LANES,
    at,
    load,
    lowest_bit,
    put,
    splat,
    total,
    where_greater,
    which_greater,
    zeros,
)


def choose_depth(rows: Array, offsets: Array, means: Array, factors: Array, cutoff: float) -> int:
    """How many columns to screen by, as tried on one panel; 0 if screening would not pay.

    Costs are measured ones, in multiply-adds for each row and component.
    """
    n_components, d = means.shape
    height, panels, work = tiles.prepare(LANES, d, d, n_components)
    table, per_row, _ = posterior.prepare(n_components, height)
    tiles.fill_panels(rows, 0, LANES, d, panels)
    is_dense, per_column = factors.ndim == 3, 1 if factors.shape[1] < d else 2
    unscreened = d * (d + 8) / 2 if is_dense else per_column * d + 8 * d / n_components
    per_survivor = 1.2 * unscreened + 12 * d + 200 if is_dense else 4 * d + 200
    best_depth, best_cost, depth = 0, 0.9 * unscreened, d
    while depth >= 4:
        distances.measure(panels, 1, depth, means, factors, 0, n_components, work, table)
        if depth == d:
            posterior.find_peaks(table, 1, offsets, False, per_row)
        survivors = splat(0.0)
        for k in range(n_components):
            gap = at(offsets, (k,)) - 0.5 * load(table, (k, 0)) - load(per_row, (PEAK, 0))
            survivors += where_greater(cutoff, gap, 0.0, 1.0)
        completing = 12 + per_survivor * total(survivors) / (LANES * n_components)
        if completing > best_cost:  # With fewer columns, more would survive.
            break
        bounding = depth * ((depth + 12) / 2 if is_dense else per_column + 1)
        if bounding + completing < best_cost:
            best_depth, best_cost = depth, bounding + completing
        depth = (depth * 2 // 3 if depth < d else d // 2) // 4 * 4
    return best_depth


CHOOSE_DEPTH = by_geometry(
    choose_depth,
    lambda factors: (
        reads(2, ELEMENT, "A"),
        reads(1),
        reads(2, ELEMENT),
        factors.copy(ELEMENT),
        types.float64,
    ),
)


class Screen(NamedTuple):
    lists: Array  # The rows to measure: a count for each component, and then that many.
    found: Array  # Their distances.
    means: Any  # A diagonal model, padded as a tile is; None for a dense one.
    scales: Any


@allocating_stage
def prepare(means: Array, factors: Array, height: int) -> Screen:
    n_components, d = means.shape
    lists, found = zeros((n_components, height + 1), 0), zeros((n_components, height), 0.0)
    if factors.ndim == 3:
        return Screen(lists, found, None, None)
    return Screen(lists, found, tiles.widened(means, d), tiles.widened(factors, d))


@stage
def list_rivals(table: Array, n_panels: int, offsets: Array, per_row: Array, lists: Array) -> None:
    """List each row under the other components whose bounds are within its limit."""
    for k in range(len(table)):
        guess = splat(k + 0.0)
        for row in range(0, n_panels * LANES, LANES):
            miss = load(per_row, (BEST, row)) - guess
            log_joint = at(offsets, (k,)) - 0.5 * load(table, (k, row))
            # A limit of NaN excludes nothing, so that the row's gap shows in its score.
            is_out = which_greater(load(per_row, (LIMIT, row)), log_joint)
            bits = which_greater(miss * miss, 0.0) & ~is_out
            while bits:
                append(lists, k, row + lowest_bit(bits))
                bits &= bits - 1


@inline_stage
def append(lists: Array, k: int, row: int) -> None:
    count = at(lists, (k, 0)) + 1
    put(lists, (k, 0), count)
    put(lists, (k, count), row)


@inline_stage
def diagonal_distance(tile: Array, row: int, means: Array, scales: Array, k: int) -> float:
    """For one row, so vectors run along its columns."""
    length = splat(0.0)
    for j in range(0, tile.shape[1], LANES):
        y = (load(tile, (row, j)) - load(means, (k, j))) * load(scales, (k, j))
        length += y * y
    return total(length)


@stage
def complete(
    tile: Array,
    n_panels: int,
    offsets: Array,
    means: Array,
    factors: Array,
    cutoff: float,
    screen: Screen,
    panels: Array,
    work: Array,
    table: Array,
    per_row: Array,
) -> None:
    """Replace the bounds that matter by distances."""
    lists, found, padded_means, padded_scales = screen
    posterior.find_peaks(table, n_panels, offsets, True, per_row)
    for row in range(n_panels * LANES):
        append(lists, int(at(per_row, (BEST, row))), row)
    for are_rivals in range(2):
        if are_rivals:
            list_rivals(table, n_panels, offsets, per_row, lists)
        for k in range(len(table)):
            count = at(lists, (k, 0))
            if count == 0:
                continue
            put(lists, (k, 0), 0)
            if factors.ndim == 3:
                d, n_selected = means.shape[1], tiles.count_panels(count)
                for i in range(count):
                    row = at(lists, (k, i + 1))
                    for j in range(d):
                        put(panels, (i // LANES, j, i % LANES), at(tile, (row, j)))
                distances.measure(panels, n_selected, d, means, factors, k, k + 1, work, found)
            for i in range(count):
                row = at(lists, (k, i + 1))
                if factors.ndim == 3:
                    distance = at(found, (k, i))
                else:
                    distance = diagonal_distance(tile, row, padded_means, padded_scales, k)
                put(table, (k, row), distance)
                put(per_row, (LIMIT, row), at(offsets, (k,)) - 0.5 * distance + cutoff)
