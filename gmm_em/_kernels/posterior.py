"""Bayes' rule on a tile: from squared distances to responsibilities, in place."""

import math

from gmm_em._kernels import tiles
from gmm_em._kernels.compiling import Arrays, Request, allocating_stage, stage
from gmm_em._kernels.vectors import (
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
    zeros,
)
from gmm_em._records import (
    BEST,
    CERTAINTY,
    DEVIANCES,
    DISTANCES,
    N_NUMBERS,
    PROBABILITIES,
    SCORES,
    Array,
)

# `notes` has a line for each number that can be asked of a row, and then these.
WEIGHT, PEAK, SCALE, LIMIT, N_NOTES = range(N_NUMBERS, N_NUMBERS + 5)


@allocating_stage
def prepare(n_components: int, height: int) -> tuple[Array, Array, Array]:
    """``table[k, row]``, ``notes[line, row]``, and a vector for each component's count."""
    table, notes = zeros((n_components, height + LANES), 0.0), zeros((N_NOTES, height + LANES), 0.0)
    return table, notes, zeros((n_components, LANES), 0.0)


@stage
def infer(
    block: Arrays,
    first: int,
    count: int,
    offsets: Array,
    request: Request,
    table: Array,
    notes: Array,
    counts: Array,
) -> tuple[float, float]:
    """Write what is wanted of a tile. Return its log-likelihood, and the table's non-zero share."""
    (_, weights, labels), (cutoff, wanted, out, _) = block, request
    n_panels = (count + LANES - 1) // LANES
    apply_knowledge(weights, labels, first, count, table, notes)
    if wanted == DISTANCES or wanted == DEVIANCES:
        tiles.read_table(table, first, count, out)
    find_peaks(table, n_panels, offsets, wanted == BEST, notes)
    log_likelihood = exponentiate(table, n_panels, offsets, cutoff, notes)
    if wanted < N_NUMBERS:
        for row in range(count):
            put(out, (first + row, 0), at(notes, (wanted, row)))
        return log_likelihood, 1.0
    n_shares = normalise(table, n_panels, notes, counts)
    if wanted == PROBABILITIES:
        tiles.read_table(table, first, count, out)
    return log_likelihood, n_shares / (count * len(table))


@stage
def apply_knowledge(
    weights: Array, labels: Array, first: int, count: int, table: Array, notes: Array
) -> None:
    """Note the rows' weights, and put labelled rows infinitely far from other components."""
    whole = count // LANES * LANES
    for row in range(0, whole, LANES):
        store(notes, (WEIGHT, row), load(weights, (first + row,)) if len(weights) else splat(1.0))
    for row in range(whole, count):
        put(notes, (WEIGHT, row), at(weights, (first + row,)) if len(weights) else 1.0)
    for row in range(count, (count + LANES - 1) // LANES * LANES):  # These only fill a panel.
        put(notes, (WEIGHT, row), 0.0)
        for k in range(len(table)):
            put(table, (k, row), 0.0)
    for row in range(count if len(labels) else 0):
        label = at(labels, (first + row,))
        if label >= 0:
            for k in range(len(table)):
                if k != label:
                    put(table, (k, row), math.inf)


@stage
def find_peaks(table: Array, n_panels: int, offsets: Array, with_best: bool, notes: Array) -> None:
    """Note each row's greatest log(weight * density) and, if asked, whose it is."""
    for row in range(0, n_panels * LANES, LANES):
        peak, best = splat(-math.inf), splat(0.0)
        for k in range(len(table)):
            log_joint = at(offsets, (k,)) - 0.5 * load(table, (k, row))
            if with_best:
                best = where_greater(log_joint, peak, k + 0.0, best)
            peak = where_greater(log_joint, peak, log_joint, peak)
        store(notes, (PEAK, row), peak)
        store(notes, (BEST, row), best)
        store(notes, (SCALE, row), splat(0.0))


@stage
def exponentiate(table: Array, n_panels: int, offsets: Array, cutoff: float, notes: Array) -> float:
    """Turn distances into shares of the peak, note the scores, and return the log-likelihood."""
    # Among few components, a vector is empty too irregularly for skipping it to pay.
    skipped = cutoff if len(table) > 3 * LANES or cutoff == 0.0 else -math.inf
    for k in range(len(table)):
        offset = at(offsets, (k,))
        for row in range(0, n_panels * LANES, LANES):
            gap = (offset - 0.5 * load(table, (k, row))) - load(notes, (PEAK, row))
            share = splat(0.0)
            if which_greater(gap, skipped):
                share = where_greater(gap, cutoff, exp(gap), 0.0)
                store(notes, (SCALE, row), load(notes, (SCALE, row)) + share)
            store(table, (k, row), share)
    log_likelihood = splat(0.0)
    for row in range(0, n_panels * LANES, LANES):
        density, weight = load(notes, (SCALE, row)), load(notes, (WEIGHT, row))
        log_density = log(density)
        score = load(notes, (PEAK, row)) + log_density
        store(notes, (SCALE, row), weight / density)
        store(notes, (SCORES, row), score)
        store(notes, (CERTAINTY, row), 0.0 - log_density)
        log_likelihood += weight * score
    return total(log_likelihood)


@stage
def normalise(table: Array, n_panels: int, notes: Array, counts: Array) -> float:
    """Make weighted responsibilities, add them to ``counts``, and count the non-zero ones."""
    n_shares = splat(0.0)
    for k in range(len(table)):
        count = splat(0.0)
        for row in range(0, n_panels * LANES, LANES):
            shares = load(table, (k, row)) * load(notes, (SCALE, row))
            store(table, (k, row), shares)
            count += shares
            n_shares += where_greater(shares, 0.0, 1.0, 0.0)
        store(counts, (k,), load(counts, (k,)) + count)
    return total(n_shares)
