"""Bayes' rule on a tile: from squared distances to responsibilities, in place."""

import math

from gmm_em._backends.compiled.compiling import Arrays, Request, allocating_stage, stage
from gmm_em._backends.records import (
    BEST,
    DEVIANCES,
    DISTANCES,
    N_NUMBERS,
    PROBABILITIES,
    SCORES,
)
from gmm_em._runtime.arrays import Array

from . import tiles
from .vectors import (
    LANES,
    at,
    exp,
    load,
    log,
    put,
    splat,
    store,
    total,
    where_greater,
    which_greater,
    zero_sums,
    zeros,
)

# `per_row` has a line for each number that can be asked of a row, and then these.
WEIGHT, PEAK, SCALE, LIMIT, BACKGROUND, N_PER_ROW = range(N_NUMBERS, N_NUMBERS + 6)


@allocating_stage
def prepare(n_components: int, height: int) -> tuple[Array, Array, Array]:
    """``table[k, row]``, ``per_row[line, row]``, and each component's count."""
    table = zeros((n_components, height + LANES), 0.0)
    per_row = zeros((N_PER_ROW, height + LANES), 0.0)
    return table, per_row, zero_sums((n_components,))


@stage
def add_background(count: int, per_row: Array, table: Array) -> None:
    """Fill the table's last line. A row that spoils the other lines must spoil this one too."""
    for row in range(0, count, LANES):
        spoilt = 0.0 * load(table, (0, row))
        store(table, (len(table) - 1, row), load(per_row, (BACKGROUND, row)) + spoilt)


@stage
def infer(
    block: Arrays,
    first: int,
    count: int,
    offsets: Array,
    request: Request,
    table: Array,
    per_row: Array,
    counts: Array,
) -> tuple[float, float]:
    """Write what is wanted of a tile. Return its log-likelihood, and the table's non-zero share."""
    cutoff, wanted, out = request[0], request[1], request[2]
    n_panels = tiles.count_panels(count)
    apply_knowledge(block, first, count, table, per_row)
    if wanted == DISTANCES or wanted == DEVIANCES:
        tiles.read_table(table, first, count, out)
    find_peaks(table, n_panels, offsets, wanted == BEST, per_row)
    log_likelihood = exponentiate(table, n_panels, offsets, cutoff, per_row)
    if wanted < N_NUMBERS:
        for row in range(count):
            put(out, (first + row, 0), at(per_row, (wanted, row)))
        return log_likelihood, 1.0
    n_nonzero = normalise(table, n_panels, per_row, counts)
    if wanted == PROBABILITIES:
        tiles.read_table(table, first, count, out)
    return log_likelihood, n_nonzero / (count * len(table))


@stage
def apply_knowledge(block: Arrays, first: int, count: int, table: Array, per_row: Array) -> None:
    """Note the rows' weights, and put labelled rows infinitely far from other components."""
    weights, labels, classes, whole = block[1], block[2], block[3], count // LANES * LANES
    for row in range(0, whole, LANES):
        store(per_row, (WEIGHT, row), load(weights, (first + row,)) if len(weights) else splat(1.0))
    for row in range(whole, count):
        put(per_row, (WEIGHT, row), at(weights, (first + row,)) if len(weights) else 1.0)
    for row in range(count, tiles.count_panels(count) * LANES):  # These only fill a panel.
        put(per_row, (WEIGHT, row), 0.0)
        for k in range(len(table)):
            put(table, (k, row), 0.0)
    for row in range(count if len(labels) else 0):
        label = at(labels, (first + row,))
        if label >= 0:
            for k in range(len(table)):
                if (at(classes, (k,)) if k < len(classes) else k) != label:
                    put(table, (k, row), math.inf)


@stage
def find_peaks(
    table: Array, n_panels: int, offsets: Array, with_best: bool, per_row: Array
) -> None:
    """Note each row's greatest log(weight * density) and, if asked, whose it is."""
    for row in range(0, n_panels * LANES, LANES):
        peak, best = splat(-math.inf), splat(0.0)
        for k in range(len(table)):
            log_joint = at(offsets, (k,)) - 0.5 * load(table, (k, row))
            if with_best:
                best = where_greater(log_joint, peak, k + 0.0, best)
            peak = where_greater(log_joint, peak, log_joint, peak)
        store(per_row, (PEAK, row), peak)
        store(per_row, (BEST, row), best)
        store(per_row, (SCALE, row), splat(0.0))


@stage
def exponentiate(
    table: Array, n_panels: int, offsets: Array, cutoff: float, per_row: Array
) -> float:
    """Turn distances into ratios to the peak, note the scores, and return the log-likelihood."""
    # Among few components, a vector is empty too irregularly for skipping it to pay.
    skipped = cutoff if len(table) > 3 * LANES or cutoff == 0.0 else -math.inf
    for k in range(len(table)):
        offset = at(offsets, (k,))
        for row in range(0, n_panels * LANES, LANES):
            gap = (offset - 0.5 * load(table, (k, row))) - load(per_row, (PEAK, row))
            ratio = splat(0.0)
            if which_greater(gap, skipped):
                ratio = where_greater(gap, cutoff, exp(gap), 0.0)
                store(per_row, (SCALE, row), load(per_row, (SCALE, row)) + ratio)
            store(table, (k, row), ratio)
    log_likelihood = splat(0.0)
    for row in range(0, n_panels * LANES, LANES):
        density, weight = load(per_row, (SCALE, row)), load(per_row, (WEIGHT, row))
        score = load(per_row, (PEAK, row)) + log(density)
        store(per_row, (SCALE, row), weight / density)
        store(per_row, (SCORES, row), score)
        log_likelihood += weight * score
    return total(log_likelihood)


@stage
def normalise(table: Array, n_panels: int, per_row: Array, counts: Array) -> float:
    """Make weighted responsibilities, add them to ``counts``, and count the non-zero ones."""
    n_nonzero = splat(0.0)
    for k in range(len(table)):
        count = splat(0.0)
        for row in range(0, n_panels * LANES, LANES):
            responsibilities = load(table, (k, row)) * load(per_row, (SCALE, row))
            store(table, (k, row), responsibilities)
            count += responsibilities
            n_nonzero += where_greater(responsibilities, 0.0, 1.0, 0.0)
        put(counts, (k,), at(counts, (k,)) + total(count))
    return total(n_nonzero)
