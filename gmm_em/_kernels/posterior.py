"""Bayes' rule on a tile: from squared distances to responsibilities, in place."""

import math

from gmm_em._kernels.compiling import stage
from gmm_em._kernels.vectors import (
    LANES,
    any_greater,
    at,
    exp,
    load,
    log,
    put,
    splat,
    store,
    total,
    where_greater,
)
from gmm_em._records import BEST, CERTAINTY, N_NUMBERS, SCORES, Array

# `notes` has a line for each number that can be asked of a row, and then one of weights.
WEIGHT = N_NUMBERS


@stage
def apply_knowledge(
    weights: Array, labels: Array, first: int, count: int, table: Array, notes: Array
) -> None:
    """Note the rows' weights, and put labelled rows infinitely far from other components."""
    for row in range(count):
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
def responsibilities(
    n_panels: int, offsets: Array, cutoff: float, table: Array, notes: Array
) -> float:
    """Turn distances into weighted responsibilities, and return the log-likelihood.

    Each row's log-density and most probable component go to ``notes``.
    """
    log_likelihood = splat(0.0)
    for row in range(0, n_panels * LANES, LANES):
        peak, best = splat(-math.inf), splat(0.0)
        for k in range(len(table)):
            log_joint = at(offsets, (k,)) - 0.5 * load(table, (k, row))
            store(table, (k, row), log_joint)
            best = where_greater(log_joint, peak, k + 0.0, best)
            peak = where_greater(log_joint, peak, log_joint, peak)
        density = splat(0.0)
        for k in range(len(table)):
            gap, share = load(table, (k, row)) - peak, splat(0.0)
            if any_greater(gap, cutoff):
                share = where_greater(gap, cutoff, exp(gap), 0.0)
                density += share
            store(table, (k, row), share)
        weight = load(notes, (WEIGHT, row))
        scale = weight / density
        for k in range(len(table)):
            store(table, (k, row), load(table, (k, row)) * scale)
        log_density = log(density)
        score = peak + log_density
        store(notes, (SCORES, row), score)
        store(notes, (BEST, row), best)
        store(notes, (CERTAINTY, row), 0.0 - log_density)
        log_likelihood += weight * score
    return total(log_likelihood)
