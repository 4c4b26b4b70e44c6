"""Whole runs of EM for the search, whose steps are too short to pay for a call from Python.

Components are Student's t, with ``2 * power - d`` degrees of freedom. A weighted density is then a
whole power of its "root", ``constant / (1 + distance / freedom)``, so a step needs no ``exp``.
`_starts/search/trials.py` makes the arguments.
"""

import math
from typing import Any

from numba import types

from gmm_em._backends.compiled.compiling import (
    Arrays,
    allocating_stage,
    by_geometry,
    inline_stage,
    reads,
    stage,
    writes,
)
from gmm_em._backends.records import ENOUGH_ROWS
from gmm_em._runtime.arrays import Array

from . import distances, matrices, moments, tiles
from .room import Room, make_room
from .vectors import (
    LANES,
    Vector,
    at,
    load,
    log,
    put,
    splat,
    store,
    total,
    where_greater,
    which_greater,
    zeros,
)

_FAINT = 1e-5  # A smaller responsibility is dropped, so that a row is summed for few components.
_TINY = 1e-12  # It keeps an empty component finite.
_MANY, _WIDE = 32, 8  # From so many components or columns, it pays to pick out each one's rows.


def climb(
    points: Arrays,
    forced: Array,
    model: Arrays,
    read_only: Arrays,
    settings: Arrays,
    n_steps: int,
    margin: float,
    by_row: Array,
) -> tuple[float, int]:
    """Take steps until one gains less than the margin, and return the last one's log-likelihood
    and their number.

    In the first step, a row belongs wholly to its ``forced`` component, unless that is -1. The
    model is updated in place. ``by_row`` gets each row's likeliest two outcomes, its score, and
    the first one's lead. ``read_only`` has the weights, means and factors again, with the types
    that the pass gives its stages, so that those are compiled only once.
    """
    rows, weights, labels = points[0], points[1], points[2]
    shares, means, covariances, stack, offsets, levels = model
    seen_shares, seen_means, factors = read_only
    (n, d), n_components, power = rows.shape, len(means), settings[0]
    room = make_room(n, d, (shares, means, factors), means, (0.0, 0, means, covariances, 0))
    closeness, level_counts = zeros(room.table.shape, 0.0), zeros(levels.shape, 0.0)
    blurs, terms = zeros((n_components, d + 1), 0.0), zeros((len(shares), len(points[4]) + 2), 0.0)
    selects = n_components >= _MANY or d >= _WIDE
    score = -math.inf
    for step in range(n_steps):
        is_forced = step == 0 and len(forced) > 0
        last_score, score = score, 0.0
        prepare(points, model, power, room.sums.centres, terms)
        for first in range(0, n, room.height):
            count = room.height if first + room.height < n else n - first
            n_panels = tiles.count_panels(count)
            tiles.fill_panels(rows, first, count, d, room.panels)
            distances.measure(
                room.panels, n_panels, d, seen_means, factors, 0, n_components, room.work, closeness
            )
            for row in range(0, count if len(shares) > n_components else 0, LANES):
                store(closeness, (n_components, row), splat(0.0))  # The noise is at no distance.
            find_roots(points, first, count, terms, levels, power, closeness, room.table)
            rule_out(forced if is_forced else labels, first, count, room.table)
            score += infer(weights, first, count, power, room.table, room.per_row[0], by_row)
            tally(points, first, count, closeness, room, blurs, level_counts)
            tiles.fill_tile(rows, first, count if selects else 0, room.sums.tile)
            moments.add(
                room.panels, n_panels, room.table, 0, n_components, factors, selects, room.sums
            )
        find_moments(points[3], room, blurs, means, covariances)
        shrink(room.counts, settings, covariances)
        find_shares(room.counts, level_counts, points[7], settings, model)
        if not matrices.factor(seen_shares[:n_components], d, covariances, stack, offsets):
            return -math.inf, step + 1
        if is_forced:
            score = -math.inf
        elif abs(score - last_score) < margin:
            return score, step + 1
    return score, n_steps


@stage
def prepare(points: Arrays, model: Arrays, power: int, centres: Array, terms: Array) -> None:
    """Write each outcome's constant, what the even blur adds to its distances, and its precision
    in each uneven column. A blurred cell adds its variance times that precision."""
    even_blur, uneven, means, stack, offsets = points[3], points[4], model[1], model[3], model[4]
    for k in range(len(offsets)):
        put(terms, (k, 0), math.exp(at(offsets, (k,)) / power))
    for k in range(len(means)):
        added = 0.0
        for j in range(len(even_blur)):
            put(centres, (k, j), at(means, (k, j)))
            if at(even_blur, (j,)) > 0.0:
                added += at(even_blur, (j,)) * precision(stack, k, j)
        put(terms, (k, 1), added)
        for m in range(len(uneven)):
            put(terms, (k, 2 + m), precision(stack, k, at(uneven, (m,))))


@stage
def find_roots(
    points: Arrays,
    first: int,
    count: int,
    terms: Array,
    levels: Array,
    power: int,
    closeness: Array,
    roots: Array,
) -> None:
    """Turn distances into 1 / (1 + distance / freedom), and write the roots."""
    uneven_blur, codes, freedom = points[5], points[6], 2.0 * power - len(points[3])
    for k in range(len(roots)):
        for row in range(0, count, LANES):
            distance = load(closeness, (k, row)) + at(terms, (k, 1))
            for m in range(len(uneven_blur)):
                distance += load(uneven_blur, (m, first + row)) * at(terms, (k, 2 + m))
            near = freedom / (distance + freedom)
            store(roots, (k, row), near * at(terms, (k, 0)))
            store(closeness, (k, row), near)
        for row in range(count if codes.shape[1] else 0):
            root = at(roots, (k, row))
            for j in range(codes.shape[1]):
                root *= at(levels, (k, at(codes, (first + row, j))))
            put(roots, (k, row), root)


@stage
def precision(stack: Array, k: int, j: int) -> float:
    """Cell (j, j) of a precision matrix, from its dense or diagonal factor."""
    value = 0.0
    for line in range(j if stack.shape[1] > 1 else 0, stack.shape[1]):
        value += at(stack, (k, line, j)) * at(stack, (k, line, j))
    return value


@stage
def rule_out(known: Array, first: int, count: int, roots: Array) -> None:
    for row in range(count if len(known) else 0):
        own = at(known, (first + row,))
        if own >= 0:
            root = at(roots, (own, row))
            for k in range(len(roots)):
                put(roots, (k, row), 0.0)
            put(roots, (own, row), root)


@stage
def infer(
    weights: Array, first: int, count: int, power: int, table: Array, scales: Array, by_row: Array
) -> float:
    """Turn roots into responsibilities, but for each row's scale. Return the log-likelihood."""
    score, least_ratio = splat(0.0), math.exp(math.log(_FAINT) / power)
    for row in range(0, count, LANES):
        peak = runner_up = splat(1e-300)
        best = second = density = splat(0.0)
        for k in range(len(table)):
            root = load(table, (k, row))
            second = where_greater(
                root, peak, best, where_greater(root, runner_up, k + 0.0, second)
            )
            runner_up = where_greater(
                root, peak, peak, where_greater(root, runner_up, root, runner_up)
            )
            best = where_greater(root, peak, k + 0.0, best)
            peak = where_greater(root, peak, root, peak)
        scale = 1.0 / peak
        for k in range(len(table)):
            root = load(table, (k, row)) * scale
            ratio = splat(0.0)
            if which_greater(root, least_ratio):
                ratio = raised(where_greater(root, least_ratio, root, 0.0), power)
                density += ratio
            store(table, (k, row), ratio)
        density += _TINY
        weight, own_score = load(weights, (first + row,)), log(peak) * (power + 0.0) + log(density)
        store(scales, (row,), weight / density)
        store(by_row, (0, first + row), best)
        store(by_row, (1, first + row), second)
        store(by_row, (2, first + row), own_score)
        store(by_row, (3, first + row), (log(peak) - log(runner_up)) * (power + 0.0))
        score += weight * own_score
    return total(score)


@inline_stage
def raised(base: Vector, power: int) -> Vector:
    result = splat(1.0)
    while power > 1:
        result = result * base if power & 1 else result
        base, power = base * base, power >> 1
    return result * base


@stage
def tally(
    points: Arrays,
    first: int,
    count: int,
    closeness: Array,
    room: Room,
    blurs: Array,
    level_counts: Array,
) -> None:
    """Count the responsibilities, and then weigh them by closeness, as heavy tails do.

    ``blurs[k]`` gets the weighted sum of each uneven blur, and last that of the weights.
    """
    _, _, _, _, uneven, uneven_blur, codes, _ = points
    table, scales, d = room.table, room.per_row[0], blurs.shape[1] - 1
    for k in range(len(table)):
        for row in range(count if codes.shape[1] else 0):
            responsibility = at(table, (k, row)) * at(scales, (row,))
            for j in range(codes.shape[1] if responsibility > 0.0 else 0):
                cell = k, at(codes, (first + row, j))
                put(level_counts, cell, at(level_counts, cell) + responsibility)
        plain = weighted = splat(0.0)
        for row in range(0, count, LANES):
            responsibilities = load(table, (k, row)) * load(scales, (row,))
            store(table, (k, row), responsibilities * load(closeness, (k, row)))
            plain, weighted = plain + responsibilities, weighted + load(table, (k, row))
        put(room.counts, (k,), at(room.counts, (k,)) + total(plain))
        if k < len(blurs):
            put(blurs, (k, d), at(blurs, (k, d)) + total(weighted))
            for m in range(len(uneven)):
                weighted = splat(0.0)
                for row in range(0, count, LANES):
                    weighted += load(table, (k, row)) * load(uneven_blur, (m, first + row))
                cell = k, at(uneven, (m,))
                put(blurs, cell, at(blurs, cell) + total(weighted))


@stage
def find_moments(
    even_blur: Array, room: Room, blurs: Array, means: Array, covariances: Array
) -> None:
    """Write each component's own mean and lower triangle, and clear the sums."""
    sums, squares, (n_components, n_lines, d) = room.sums.first, room.sums.second, covariances.shape
    for k in range(n_components):
        scale = 1.0 / (at(blurs, (k, d)) + 1e-300)
        for i in range(d):
            shift, line = at(sums, (k, i)) * scale, i if n_lines > 1 else 0
            put(means, (k, i), at(means, (k, i)) + shift)
            for j in range(i - line, i + 1):
                square = at(squares, (k, line, j))
                put(covariances, (k, line, j), (square - shift * at(sums, (k, j))) * scale)
                if j == i:  # What keeps it positive through rounding, and then the blur.
                    added = (_TINY * square + at(blurs, (k, i))) * scale + at(even_blur, (i,))
                    put(covariances, (k, line, j), at(covariances, (k, line, j)) + added + _TINY)
                put(squares, (k, line, j), 0.0)
        for j in range(d + 1):
            put(blurs, (k, j), 0.0)
        for j in range(d):
            put(sums, (k, j), 0.0)


@allocating_stage
def shrink(counts: Array, settings: Arrays, covariances: Array) -> None:
    """Give each covariance its borrowed rows, as `_models/borrowing.py` does for a fit."""
    _, most_borrowed, is_spherical, _, _ = settings
    n_components, n_lines, d = covariances.shape
    pooled, n_rows, whole = zeros((n_lines, d), 0.0), 0.0, 0.0
    for k in range(n_components):
        trace = 0.0
        for j in range(d):
            trace += at(covariances, (k, j if n_lines > 1 else 0, j))
        weight = at(counts, (k,)) / (1.0 + trace / d)  # A few wild rows must not swamp the others.
        n_rows, whole = n_rows + at(counts, (k,)), whole + weight
        for line in range(n_lines):
            for j in range(line + 1 if n_lines > 1 else d):
                if is_spherical:
                    put(covariances, (k, 0, j), trace / d)
                put(
                    pooled,
                    (line, j),
                    at(pooled, (line, j)) + weight * at(covariances, (k, line, j)),
                )
    lacking = d + 2 - n_rows / ENOUGH_ROWS
    correlated = n_rows / (n_rows + lacking) if lacking > 0.0 else 1.0
    for k in range(n_components):
        borrowed = most_borrowed - at(counts, (k,)) / ENOUGH_ROWS
        pull = borrowed / (borrowed + at(counts, (k,))) if borrowed > 0.0 else 0.0
        for line in range(n_lines):
            for j in range(line + 1 if n_lines > 1 else d):
                target = at(pooled, (line, j)) / whole * (correlated if j < line else 1.0)
                value = (1.0 - pull) * at(covariances, (k, line, j)) + pull * target
                put(covariances, (k, line, j), value)
    matrices.mirror(covariances)


@stage
def find_shares(
    counts: Array, level_counts: Array, starts: Array, settings: Arrays, model: Arrays
) -> None:
    """Write the weights and the roots of the levels' probabilities, and clear the counts."""
    power, _, _, smoothing, background = settings
    shares, means, _, _, offsets, levels = model
    whole = 0.0
    for k in range(len(counts)):
        whole += at(counts, (k,))
    for k in range(len(counts)):
        put(shares, (k,), at(counts, (k,)) / whole + _TINY)
        put(counts, (k,), 0.0)
        if k == len(means):
            put(offsets, (k,), math.log(at(shares, (k,))) + background)
        for j in range(len(starts) - 1 if k < len(means) else 0):
            start, stop, seen = at(starts, (j,)), at(starts, (j + 1,)), smoothing
            for level in range(start, stop):
                seen += at(level_counts, (k, level))
            for level in range(start, stop):
                chance = (at(level_counts, (k, level)) + smoothing / (stop - start)) / seen
                put(levels, (k, level), math.exp(math.log(chance) / power))
                put(level_counts, (k, level), 0.0)


def _signature(factors: Any) -> tuple[Any, ...]:
    numbers, floats = reads(1, types.int64), types.float64
    points = reads(2, layout="A"), reads(1), numbers, reads(1), numbers, reads(2)
    return (
        types.Tuple([*points, reads(2, types.int32), numbers]),
        numbers,
        types.Tuple([writes(1), writes(2), writes(3), writes(3), writes(1), writes(2)]),
        types.Tuple([reads(1), reads(2), factors]),
        types.Tuple([types.intp, floats, types.boolean, floats, floats]),
        types.intp,
        floats,
        writes(2),
    )


CLIMB = by_geometry(climb, _signature)
