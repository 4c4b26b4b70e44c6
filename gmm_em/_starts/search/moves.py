"""Moves out of a poor optimum: split some components, and merge as many others."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from gmm_em._data.subsample import Subsample
from gmm_em._distribution.geometry import EMPTY
from gmm_em._distribution.parameters import Parameters
from gmm_em._models.regularisers import Floor
from gmm_em._runtime.arrays import Array, weighted_sum
from gmm_em._runtime.threads import serial_blas
from gmm_em._starts.partitions import SEED_TRIES, k_means
from gmm_em._starts.search.trials import Trial

_PAIRS_PER_COMPONENT = 2  # That are tried for merging.
_STRICT_ROUNDS = 3  # Of merging, which take only the best pairs. Each round costs a pass.
_SPLIT_ROUNDS = 5  # Of k-means with two centres.
_FARTHEST = 1e140  # Between means. One wild pair must not overflow, and so spoil every merger.
_EMPTY = 0.5  # Rows.
_MOST_EXPLAINED = 1 - 1e-9
_LEADS_THAT_COUNT = 50  # A row whose runner-up is further behind shares nothing with it.


def split(
    trial: Trial, count: int, view: Array, rng: np.random.Generator, most: int | None = None
) -> Trial:
    """Cut components in two: all that plainly hold two groups, and at least ``count``.

    The further ones are drawn at random, wide and heavy ones first.
    """
    subsample, n_components = trial.subsample, len(trial.parameters.weights)
    cuts = _cuts(trial, view, rng)
    gains, scatter = np.array([cut[:2] for cut in cuts]).T
    urgency = np.where(gains > 0, np.inf, scatter * rng.exponential(size=n_components))
    parents = np.lexsort([-gains * (most is not None), -urgency])[
        : max(count, np.count_nonzero(gains > 0))
    ]
    parents = parents[scatter[parents] > 0][:most]

    owners = trial.owners
    for child, parent in enumerate(parents, n_components):
        owners[cuts[parent].second_half] = child
    if (labels := subsample.block.labels) is not None:
        owners = np.where(labels >= 0, labels, owners)
    return Trial.of_division(subsample, trial.model, owners, n_components + len(parents))


def can_split(trial: Trial, view: Array, rng: np.random.Generator) -> bool:
    """Whether a component plainly holds two groups."""
    return any(cut.gain > 0 for cut in _cuts(trial, view, rng))


class _Cut(NamedTuple):
    gain: float  # In log-likelihood, along the line between the halves.
    scatter: float
    second_half: Array


def _cuts(trial: Trial, view: Array, rng: np.random.Generator) -> list[_Cut]:
    n_components, owners = len(trial.parameters.weights), trial.likeliest.first
    members = np.split(
        owners.argsort(kind="stable"), np.bincount(owners, minlength=n_components).cumsum()
    )
    return [_cut(own, view, trial.subsample, rng) for own in members[:n_components]]


def _cut(own: Array, view: Array, subsample: Subsample, rng: np.random.Generator) -> _Cut:
    if len(own) < 2:
        return _Cut(0, 0, own)
    points, weights = view[own], subsample.weights[own]
    sides = k_means(points, weights, view[:0], rng.random((2, SEED_TRIES)), _SPLIT_ROUNDS)
    total, second = weights.sum(), weights * sides
    if not 0 < (fraction := second.sum() / total) < 1:
        return _Cut(0, 0, own)
    points -= weighted_sum(weights, points) / total
    direction = weighted_sum(second, points)
    along = weighted_sum(direction, points.T)
    spread = total * fraction * (1 - fraction) * np.sum(weights * along**2)
    explained = np.sum(second * along) ** 2 / spread if spread > 0 else 0.0
    gain = -math.log1p(-min(explained, _MOST_EXPLAINED)) / 2 - entr(fraction) - entr(1 - fraction)
    # Chance alone gives a few rows in many columns some gain.
    evidence = total / subsample.row_weight * gain - points.shape[1] - 2
    return _Cut(evidence, np.einsum("ij,ij,i->", points, points, weights), own[sides == 1])


def with_copies(parameters: Parameters, parent: int, places: list[Array]) -> Parameters:
    """Add copies of one component at new places, sharing its weight."""
    lineage = np.array([*range(len(parameters.weights)), *[parent] * len(places)])
    weights = (parameters.weights / np.bincount(lineage))[lineage]
    return parameters.take(lineage).changed(
        weights=weights, means=np.vstack([parameters.means, *places])
    )


def revived(parameters: Parameters, n_rows: float) -> Parameters:
    """With each empty component replaced by half of a heavy one."""
    weights, geometry = parameters.weights, parameters.geometry
    empty = np.flatnonzero(weights * n_rows < _EMPTY)[: np.count_nonzero(weights * n_rows > 1)]
    if not len(empty) or geometry is EMPTY:
        return parameters
    lineage = np.arange(len(weights))
    lineage[empty] = parents = np.argsort(-weights, kind="stable")[: len(empty)]
    grown = parameters.take(lineage)
    # The halves lie a deviation apart, along the column in which the parent is unusually wide.
    variances = np.broadcast_to(grown.variances, grown.means.shape)
    widest = (variances / variances.mean(axis=0)).argmax(axis=1)
    is_widest = widest[:, None] == np.arange(variances.shape[1])
    shifts = geometry.times(grown.covariances, is_widest / np.sqrt(variances)) / 2
    grown.means[parents] -= shifts[parents]
    grown.means[empty] += shifts[empty]
    return grown.changed(weights=grown.weights / np.bincount(lineage)[lineage])


def merge(trial: Trial, n_kept: int, spared: Sequence[int] = ()) -> Trial:
    """Merge the pairs of components whose rows would lose least, until ``n_kept`` are left.

    The ``spared`` are merged last. Components with labelled rows keep their numbers.
    """
    for n_rounds in itertools.count():
        parameters, n_components = trial.parameters, len(trial.parameters.weights)
        if (n_extra := n_components - n_kept) == 0:
            break
        pairs, overlaps = _neighbours(trial)
        merged = _merged(parameters, *pairs.T)
        losses = _losses(parameters, merged, pairs) + overlaps
        is_labelled, is_spared = (
            np.bincount(np.asarray(which, np.intp), minlength=n_components)[pairs] > 0
            for which in (trial.subsample.classes, spared)
        )
        order = np.lexsort([losses, is_spared.any(axis=1), is_labelled.all(axis=1)])
        taken, chosen = set[int](), list[int]()
        # A component merges once in a round. If the best pairs keep overlapping, look further.
        for index in order[: n_extra << max(n_rounds - _STRICT_ROUNDS, 0)]:
            if taken.isdisjoint(pairs[index]) and len(chosen) < n_extra:
                taken.update(pairs[index])
                chosen.append(index)
        survivors = np.where(is_labelled[chosen, 1], pairs[chosen, 1], pairs[chosen, 0])
        gone = pairs[chosen].sum(axis=1) - survivors
        weights, means, covariances = (values.copy() for values in parameters[:3])
        weights[survivors], means[survivors] = merged.weights[chosen], merged.means[chosen]
        if not parameters.geometry.is_shared:
            covariances[survivors] = merged.covariances[chosen]
        if (levels := parameters.levels) is not None and merged.levels is not None:
            (levels := levels.copy())[survivors] = merged.levels[chosen]
        kept = np.arange(n_components - len(gone))  # The last ones fill the places that are free.
        kept[gone[gone < len(kept)]] = sorted({*range(len(kept), n_components)} - {*gone.tolist()})
        spared = [place for place, k in enumerate(kept.tolist()) if k in spared]
        geometry = parameters.geometry
        parameters = Parameters.of(
            weights[kept],
            means[kept],
            geometry.take(covariances, kept),
            geometry,
            levels=None if levels is None else levels[kept],
        )
        places = np.zeros(n_components + 1, np.intp)  # The last is for noise.
        places[kept] = np.arange(len(kept))
        places[gone] = places[survivors]
        trial = Trial(trial.subsample, trial.model, parameters, homes=places[trial.likeliest.first])
    return trial


def _neighbours(trial: Trial) -> tuple[Array, Array]:
    """Pairs that are some row's likeliest two, and the log-likelihood per row that they share."""
    (first, second, lead), n_components = trial.likeliest[:3], len(trial.parameters.weights)
    weights = trial.subsample.weights / trial.subsample.weights.sum()
    is_pair = (np.maximum(first, second) < n_components) & (first != second)
    # A component that shares no row may join the heaviest.
    heaviest = trial.parameters.weights.argmax()
    first, second, weights = first[is_pair], second[is_pair], weights[is_pair]
    alone = np.flatnonzero(
        np.bincount(np.concatenate([first, second, [heaviest]]), minlength=n_components) == 0
    )
    shared = weights * np.log1p(np.exp(-np.fmin(lead[is_pair], _LEADS_THAT_COUNT)))
    first, second = np.r_[first, alone], np.r_[second, np.full_like(alone, heaviest)]
    keys = np.minimum(first, second) * n_components + np.maximum(first, second)
    keys, which = np.unique(keys, return_inverse=True)
    overlaps, sizes = (
        np.bincount(which[: len(shared)], part, len(keys)) for part in (shared, weights)
    )
    pairs = np.column_stack(np.divmod(keys, n_components))
    # Each pair costs a factoring, so keep those that are a good part of the smaller one's rows.
    fractions = np.where(sizes > 0, sizes / trial.parameters.weights[pairs].min(axis=1), np.inf)
    kept = np.argsort(-fractions, kind="stable")[: _PAIRS_PER_COMPONENT * n_components]
    return pairs[kept], overlaps[kept]


def _merged(parameters: Parameters, a: Array, b: Array) -> Parameters:
    """For each pair, the component with their weight, mean and covariance."""
    weights, means, covariances, geometry = parameters[:4]
    totals, apart = weights[a] + weights[b], np.clip(means[b] - means[a], -_FARTHEST, _FARTHEST)
    fractions = weights[b] / totals
    if not geometry.is_shared:
        of_a, of_b = geometry.per_matrix(1 - fractions), geometry.per_matrix(fractions)
        covariances = (
            of_a * covariances[a] + of_b * covariances[b] + of_a * of_b * geometry.outer(apart)
        )
        covariances = Floor(np.zeros(max(means.shape[1], 1)))(covariances, geometry)
    levels = parameters.levels
    levels = (
        None
        if levels is None
        else levels[a] * (1 - fractions[:, None]) + levels[b] * fractions[:, None]
    )
    means = means[a] + fractions[:, None] * apart
    return Parameters.of(totals, means, covariances, geometry, levels=levels)


def _losses(parameters: Parameters, merged: Parameters, pairs: Array) -> Array:
    """What each merger costs per row, if every row belongs to one component."""
    weights, means, _, geometry, densities = parameters[:5]
    losses = weights[pairs] * (densities.offsets[pairs] - merged.densities.offsets[:, None])
    if parameters.levels is not None and merged.levels is not None:
        before, after = (entr(p).sum(axis=1) for p in (parameters.levels, merged.levels))
        losses += weights[pairs] * (after[:, None] - before[pairs])
    losses = losses.sum(axis=1)
    if geometry.is_shared:  # The pair's spread goes to the one covariance, which then widens.
        apart = means[pairs[:, 1]] - means[pairs[:, 0]]
        with serial_blas(means.shape[1]):
            distances = np.square(geometry.times(densities.precision_factors, apart)).sum(axis=1)
        losses += np.log1p(distances * weights[pairs].prod(axis=1) / merged.weights) / 2
    return losses
