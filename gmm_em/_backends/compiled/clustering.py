"""k-means for trial starts, where scikit-learn's would cost more in overhead than in work.

Points are stored as ``panels[p, j, lane]``, padded with points of weight zero.
"""

import math

from numba import types

from gmm_em._backends.compiled import distances, tiles
from gmm_em._backends.compiled.compiling import kernel, reads, stage, writes
from gmm_em._backends.compiled.vectors import (
    LANES,
    at,
    load,
    put,
    splat,
    store,
    total,
    where_greater,
    zeros,
)
from gmm_em._runtime.arrays import Array

_WEIGHT, _NEAREST, _OWNER = range(3)
_SETTLED = 0.9999  # A round that leaves this much of the sum of squares is the last.
_WORK_PER_CALL = 10**8  # In cells visited; about a tenth of a second.


@stage
def draw(per_row: Array, n: int, fraction: float) -> int:
    """The point ``fraction`` of the way through weight * squared distance to a centre."""
    whole = splat(0.0)
    for first in range(0, n, LANES):
        whole += load(per_row, (_WEIGHT, first)) * load(per_row, (_NEAREST, first))
    remaining, first = fraction * total(whole), 0
    while first + LANES < n:  # A vector at a time, up to the one that holds the point.
        part = total(load(per_row, (_WEIGHT, first)) * load(per_row, (_NEAREST, first)))
        if part > remaining:
            break
        remaining, first = remaining - part, first + LANES
    for i in range(first, n):
        remaining -= at(per_row, (_WEIGHT, i)) * at(per_row, (_NEAREST, i))
        if remaining < 0.0:
            return i
    return n - 1


@stage
def claim(table: Array, line: int, k: int, commit: bool, per_row: Array) -> float:
    """Return the sum of squares if centre k, at distances table[line], takes what is nearer."""
    remaining = splat(0.0)
    for i in range(0, table.shape[1], LANES):
        old, new = load(per_row, (_NEAREST, i)), load(table, (line, i))
        nearest = where_greater(old, new, new, old)
        remaining += load(per_row, (_WEIGHT, i)) * nearest
        if commit:
            store(
                per_row, (_OWNER, i), where_greater(old, new, k + 0.0, load(per_row, (_OWNER, i)))
            )
            store(per_row, (_NEAREST, i), nearest)
    return total(remaining)


@kernel(reads(2, layout="A"), reads(1), reads(2), types.intp, writes(2), writes(2), writes(1))
def k_means(
    points: Array,
    weights: Array,
    draws: Array,
    n_rounds: int,
    centres: Array,
    per_row: Array,
    progress: Array,
) -> bool:
    """Seed the last centres by greedy k-means++ and run Lloyd's rounds. Return whether done.

    ``draws`` holds four uniform numbers for each centre to be seeded; the others are given.
    ``per_row`` has three lines, padded to whole vectors, and its last gets each point's cluster.
    A long job returns early, so that Ctrl-C gets through, and resumes from its ``progress``:
    the round, the next centre and the last round's sum of squares.
    """
    n, d = points.shape
    n_centres, n_panels = len(centres), tiles.count_panels(n)
    panels, table = zeros((n_panels, d, LANES), 0.0), zeros((4, n_panels * LANES), 0.0)
    tried, ones = zeros((4, d), 0.0), zeros((4, 1), 0.0)
    sums = zeros((n_centres, d + 1), 0.0)
    tiles.fill_panels(points, 0, n, d, panels)
    for line in range(4):
        put(ones, (line, 0), 1.0)
    for i in range(n):
        put(per_row, (_WEIGHT, i), at(weights, (i,)))

    k, inertia, previous, work = int(at(progress, (1,))), math.inf, at(progress, (2,)), 0
    for turn in range(int(at(progress, (0,))), n_rounds):
        n_given = n_centres if turn else n_centres - len(draws)
        for i in range(0 if k else n):
            put(per_row, (_NEAREST, i), 1e200)
        while k < n_centres:  # Take four centres at a time, or try four seeds for one.
            if work > _WORK_PER_CALL:
                put(progress, (0,), turn)
                put(progress, (1,), k)
                put(progress, (2,), previous)
                return False
            work += n * (d + 16)
            is_seeding = k >= n_given
            n_lines = 4 if is_seeding or k + 4 < n_given else n_given - k
            for line in range(n_lines):
                i = draw(per_row, n, at(draws, (k - n_given, line))) if is_seeding else 0
                for j in range(d):
                    value = at(points, (i, j)) if is_seeding else at(centres, (k + line, j))
                    put(tried, (line, j), value)
            distances.diagonal(panels, n_panels, d, tried, ones, 0, n_lines, table)
            best, least = 0, math.inf
            for line in range(n_lines):
                inertia = claim(table, line, k + line, not is_seeding, per_row)
                if inertia < least and (k > 0 or line == 0):
                    best, least = line, inertia
            if is_seeding:
                inertia = claim(table, best, k, True, per_row)
                for j in range(d):
                    put(centres, (k, j), at(tried, (best, j)))
            k += 1 if is_seeding else n_lines
        if inertia > _SETTLED * previous:
            break
        previous = inertia

        for i in range(n):
            k, weight = int(at(per_row, (_OWNER, i))), at(weights, (i,))
            put(sums, (k, d), at(sums, (k, d)) + weight)
            for j in range(d):
                put(sums, (k, j), at(sums, (k, j)) + weight * at(points, (i, j)))
        for k in range(n_centres):
            for j in range(d):
                if at(sums, (k, d)) > 0.0:
                    put(centres, (k, j), at(sums, (k, j)) / at(sums, (k, d)))
                put(sums, (k, j), 0.0)
            put(sums, (k, d), 0.0)
        k = 0
    return True
