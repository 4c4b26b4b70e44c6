"""Giving components to a stream's rows that its model cannot explain.

Those rows are fitted by themselves, and their components join the old ones. The closest pairs are
then merged, from statistics alone, until there are as many as before. A new component that is no
group of its own is simply merged away again.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial.distance import cdist

from gmm_em._backends import passes
from gmm_em._backends.records import BEST, SCORES, Densities
from gmm_em._backends.statistics import Statistics
from gmm_em._data.blocks import Block
from gmm_em._data.in_memory import ArraySource
from gmm_em._data.sources import Source
from gmm_em._distribution import scoring
from gmm_em._distribution.geometry import DIAG, FULL, Geometry
from gmm_em._distribution.parameters import Parameters
from gmm_em._runtime.arrays import Array, weighted_sum

# A component is surprised if its new rows' mean lies this far off, in squared deviations, beyond
# so many standard errors.
_LEAST_SHIFT, _BEYOND_CHANCE = 0.25, 6
_MOST_ROWS = 2**16  # Of a larger batch, a fair sample stands for it.
_NEIGHBOURS = 3  # Of each component, with which a merger is tried.
_MOST_LOST = 20  # By one row, and one more for each column. A wild row must not displace a group.
_POINTS = 64  # At the least, on each side of a component's mean, to measure a merger's loss.

#: Fits at most so many components to some rows, and gives their statistics.
type Fitter = Callable[[Block, int], Statistics]


def surprised(
    batch: Source, fresh: Statistics, densities: Densities, row_weight: float
) -> tuple[Block, Array] | None:
    """The rows, and which of them went to a component whose mean they plainly do not share.

    Heavy tails alone hardly move a mean. A wild row does, so the rows are then drawn in.
    """
    reach = np.sqrt(densities.means.shape[1]) + _BEYOND_CHANCE

    def is_off(shifts: Array, counts: Array) -> Array:
        return (np.vecdot(shifts, shifts) - _LEAST_SHIFT) * counts > reach**2 * row_weight

    factors, shifts = densities.precision_factors, fresh.centres - densities.means
    geometry = FULL if densities.is_dense else DIAG
    white = np.einsum("kij,kj->ki", factors, shifts) if densities.is_dense else factors * shifts
    if not (is_surprised := is_off(white, fresh.counts)).any():
        return None
    rows = batch.subsample(_MOST_ROWS)
    owners = scoring.evaluate(ArraySource(rows), densities, BEST)
    for k in np.flatnonzero(is_surprised):
        own = rows.take(owners == k)
        white = geometry.colour(
            np.nan_to_num(own.rows - densities.means[k]), factors[k % len(factors)]
        )
        white /= np.maximum(np.linalg.norm(white, axis=1, keepdims=True) / (reach + 1), 1)
        count = own.row_weights.sum()
        is_surprised[k] = is_off(weighted_sum(own.row_weights, white) / (count or 1), count)
    return (rows, is_surprised[owners]) if is_surprised.any() else None


class _Group(NamedTuple):
    """One component's statistics, about its mean."""

    weight: float
    mean: Array
    scatter: Array
    level_counts: Array

    def joined(self, other: _Group, geometry: Geometry) -> _Group:
        share, apart = other.weight / (self.weight + other.weight + 1e-300), other.mean - self.mean
        between = self.weight * share * geometry.outer(apart[None])[0]
        return _Group(
            self.weight + other.weight,
            self.mean + share * apart,
            self.scatter + other.scatter + between,
            self.level_counts + other.level_counts,
        )


def regrouped(
    old: Statistics,
    rows: Block,
    is_odd: Array,
    densities: Densities,
    fit: Fitter,
    floor: Array,
    row_weight: float,
) -> Statistics:
    """The statistics of the earlier rows and of these. Mergers are judged with ``floor`` added."""
    if (is_plain := ~is_odd).any():
        old = (old + passes.expect(ArraySource(rows.take(is_plain)), densities)).centred(
            densities.means
        )
    groups = _groups(old) + _groups(fit(rows.take(~is_plain), len(old.counts)))
    geometry = FULL if densities.is_dense else DIAG
    counts, means, scatter, levels = map(
        np.array, zip(*_merged(groups, len(old.counts), geometry, floor, row_weight), strict=True)
    )
    found = Statistics.at_means(
        counts, means, scatter.sum(axis=0, keepdims=True) if densities.is_shared else scatter
    )
    found.level_counts = None if old.level_counts is None else levels
    return found


def _groups(statistics: Statistics) -> list[_Group]:
    counts, scatter, levels = statistics.counts, statistics.squares, statistics.level_counts
    if len(scatter) < len(counts):  # Each has its share of the pooled scatter.
        scatter = scatter * (counts / counts.sum())[:, None, None]
    levels = np.empty((len(counts), 0)) if levels is None else levels
    return list(map(_Group, counts, statistics.centres, scatter, levels, strict=True))


def _merged(
    groups: list[_Group], n_kept: int, geometry: Geometry, floor: Array, row_weight: float
) -> list[_Group]:
    """The old groups come first, and each keeps its place unless it joins an earlier one."""
    d = len(groups[0].mean)
    pooled = sum(group.scatter for group in groups) / sum(group.weight for group in groups)
    pooled = geometry.widened(np.asarray(pooled)[None], floor[None])
    whitener = Parameters.of(
        np.ones(1), np.zeros((1, d)), pooled, geometry
    ).densities.precision_factors[0]
    points = np.linalg.qr(np.random.default_rng(0).standard_normal((max(_POINTS, 2 * d), d))).Q
    points = np.vstack([points, -points]) * np.sqrt(len(points))  # Their moments are exact.

    def gaussians(*some: _Group) -> Parameters:
        """One imaginary row of the pooled covariance keeps a tiny group's own from collapsing."""
        counts, means, scatter = (np.array([group[i] for group in some]) for i in range(3))
        counts += row_weight
        covariances = (scatter + row_weight * pooled) / geometry.per_matrix(counts)
        return Parameters.of(
            counts / counts.sum(), means, geometry.widened(covariances, floor[None]), geometry
        )

    @cache
    def loss(a: int, b: int) -> float:
        """The log-likelihood that their rows would lose, taken at points that stand for them."""
        pair = gaussians(groups[a], groups[b])
        one = gaussians(groups[a].joined(groups[b], geometry))
        roots = geometry.roots(pair.covariances)
        rows = Block(np.vstack([geometry.colour(points, roots[k]) + pair.means[k] for k in (0, 1)]))
        apart, together = (passes.evaluate(fit.densities, SCORES, rows) for fit in (pair, one))
        weights = groups[a].weight, groups[b].weight
        lost = abs((apart - together).reshape(2, -1).mean(axis=1) @ weights)
        return min(lost, min(weights) * (_MOST_LOST + d))

    places = list(range(len(groups)))  # Which group is in each place.
    while len(places) > n_kept:
        white = geometry.colour(np.array([groups[g].mean for g in places]), whitener)
        nearest = cdist(white, white).argsort(axis=1, kind="stable")[:, : _NEIGHBOURS + 1].tolist()
        pairs = sorted(
            {(min(a, b), max(a, b)) for a, line in enumerate(nearest) for b in line if a != b}
        )
        a, b = min(pairs, key=lambda pair: loss(places[pair[0]], places[pair[1]]))
        groups.append(groups[places[a]].joined(groups[places[b]], geometry))
        places[a], places[b] = len(groups) - 1, places[-1]
        places.pop()
    return [groups[g] for g in places]
