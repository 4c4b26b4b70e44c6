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
from gmm_em._distribution import scoring
from gmm_em._distribution.geometry import DIAG, FULL, Geometry
from gmm_em._distribution.parameters import Parameters
from gmm_em._runtime.arrays import Array

# A component is surprised if its new rows' mean lies this far off, in squared deviations, beyond
# so many standard errors.
_LEAST_SHIFT, _BEYOND_CHANCE = 0.25, 6
_NEIGHBOURS = 3  # Of each component, with which a merger is tried.
_POINTS = 64  # At the least, on each side of a component's mean, to measure a merger's loss.

#: Fits at most so many components to some rows, and gives their statistics.
type Fitter = Callable[[Block, int], Statistics]


def surprised(fresh: Statistics, densities: Densities, row_weight: float) -> Array:
    """Which components' new rows are not their own. Heavy tails alone hardly move a mean."""
    shifts, factors = fresh.centres - densities.means, densities.precision_factors
    white = np.einsum("kij,kj->ki", factors, shifts) if densities.is_dense else factors * shifts
    by_chance = (np.sqrt(shifts.shape[1]) + _BEYOND_CHANCE) ** 2 * row_weight
    return (np.vecdot(white, white) - _LEAST_SHIFT) * fresh.counts > by_chance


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
    densities: Densities,
    is_surprised: Array,
    fit: Fitter,
    floor: Array,
    row_weight: float,
) -> Statistics:
    """The statistics of the earlier rows and of these. Mergers are judged with ``floor`` added."""
    owners = scoring.evaluate(ArraySource(rows), densities, BEST)
    if (is_plain := ~is_surprised[owners]).all():
        return (old + passes.expect(ArraySource(rows), densities)).centred(densities.means)
    if is_plain.any():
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
        pair, one = (
            gaussians(groups[a], groups[b]),
            gaussians(groups[a].joined(groups[b], geometry)),
        )
        roots = geometry.roots(pair.covariances)
        rows = Block(np.vstack([geometry.colour(points, roots[k]) + pair.means[k] for k in (0, 1)]))
        apart, together = (passes.evaluate(fit.densities, SCORES, rows) for fit in (pair, one))
        return abs(
            (apart - together).reshape(2, -1).mean(axis=1) @ [groups[a].weight, groups[b].weight]
        )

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
