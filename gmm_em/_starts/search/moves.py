"""Moves out of a poor optimum: add components where rows are ill served, remove the idlest."""

from collections.abc import Sequence

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import BEST, DEVIANCES
from gmm_em._data.subsample import Subsample
from gmm_em._distribution.parameters import Parameters
from gmm_em._runtime.arrays import Array
from gmm_em._starts.partitions import k_means


def split(
    parameters: Parameters,
    count: int,
    subsample: Subsample,
    view: Array,
    rng: np.random.Generator,
) -> Parameters:
    """Cut up to ``count`` components in two by k-means on a view; wide, heavy ones first."""
    owners = passes.evaluate(parameters.densities, BEST, subsample.block).astype(np.intp)
    scatter = _scatter(parameters.means, owners, subsample)
    urgency = scatter * rng.exponential(size=len(scatter))

    parents, children, means = [], [], parameters.means.copy()
    for k in np.argsort(-urgency)[:count]:
        if len(own := np.flatnonzero(owners == k)) < 2:
            continue
        weights = subsample.weights[own]
        sides = k_means(view[own], weights, view[:0], rng.random((2, 4)), 5)
        left, right = weights * (sides == 0), weights * sides
        if right.any() and left.any():
            anchor, shifts = subsample.filled[own[0]], subsample.filled[own]
            shifts -= anchor
            means[k] = anchor + np.einsum("i,ij", left, shifts) / left.sum()
            children.append(anchor + np.einsum("i,ij", right, shifts) / right.sum())
            parents.append(k)
    return with_twins(parameters._replace(means=means), parents, children)


def _scatter(means: Array, owners: Array, subsample: Subsample) -> Array:
    """The sum of squares about each mean of the rows that it owns, in standard units."""
    centred = subsample.standardise(means)[owners]
    centred -= subsample.standardised
    squares = np.einsum("ij,ij,i->i", centred, centred, subsample.weights)
    return np.bincount(owners, squares, len(means))


def with_twins(parameters: Parameters, parents: list[int], places: list[Array]) -> Parameters:
    """Add a copy of each parent at a new place, with half of its weight."""
    lineage = np.array([*range(len(parameters.weights)), *parents])
    weights = (parameters.weights / np.bincount(lineage))[lineage]
    means = np.vstack([parameters.means, *places])
    return parameters.take(lineage).changed(weights=weights, means=means)


def prune(
    parameters: Parameters,
    n_kept: int,
    is_collapsed: Array,
    subsample: Subsample,
    spared: Sequence[int] = (),
) -> Parameters:
    """Remove collapsed components, then those whose rows would miss them least.

    The ``spared`` stay unless they have collapsed, as do all with labelled rows.
    """
    weights, densities = parameters.weights.copy(), parameters.densities
    deviances = passes.evaluate(densities, DEVIANCES, subsample.block)
    log_joint = np.maximum(densities.offsets - deviances / 2, -1e200)
    total = subsample.weights.sum()
    bias = np.zeros(len(weights))
    bias[list(spared)] = 1e280
    bias[is_collapsed] = -1e250
    bias[subsample.classes] = np.inf
    is_removed = np.zeros(len(weights), bool)
    first, second, lead = _two_likeliest(log_joint.copy())
    for n_left in range(len(weights) - 1, n_kept - 1, -1):
        # Between its two likeliest components, what a row loses if either one goes.
        loss = np.log1p(np.exp(-np.minimum(lead, 50))) * subsample.weights
        losses = np.bincount(first, loss + lead * subsample.weights, len(weights))
        losses += np.bincount(second, loss, len(weights))
        k = np.argmin(losses + total * np.log1p(-np.minimum(weights, 0.999)) + bias)

        heirs = np.bincount(second, subsample.weights * (first == k), len(weights))
        weights += weights[k] * heirs / max(heirs.sum(), 1e-300)
        is_removed[k], bias[k], log_joint[:, k] = True, np.inf, -1e300
        if n_left > n_kept:
            bereft = np.flatnonzero((first == k) | (second == k))
            first[bereft], second[bereft], lead[bereft] = _two_likeliest(log_joint[bereft])

    kept = np.arange(n_kept)  # Newcomers take the free places, so that labels keep theirs.
    kept[is_removed[:n_kept]] = n_kept + np.flatnonzero(~is_removed[n_kept:])
    survivors = parameters.take(kept)
    return survivors.changed(weights=weights[kept] / weights[kept].sum())


def _two_likeliest(log_joint: Array) -> tuple[Array, Array, Array]:
    """Each row's first and second component, and the lead between them. It spoils its argument."""
    rows, first = np.arange(len(log_joint)), log_joint.argmax(axis=1)
    best = log_joint[rows, first]
    log_joint[rows, first] = -1e300
    second = log_joint.argmax(axis=1)
    return first, second, best - log_joint[rows, second]
