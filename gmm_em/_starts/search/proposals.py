"""First divisions of the rows. None depends on the columns' units."""

from collections.abc import Callable

import numpy as np

from gmm_em._runtime.arrays import Array
from gmm_em._starts.partitions import SEED_TRIES, k_means, respect_labels
from gmm_em._starts.search.directions import lumpiness, stresses, whitener
from gmm_em._starts.search.moves import ROUND, merged
from gmm_em._starts.search.points import Points
from gmm_em._starts.search.trials import Trial

_K_MEANS_ROUNDS = 4  # EM does the rest.
_PIECES = 3  # For each component.
_FIRST_NOISE = 0.1  # Of the rows.

type Proposal = Callable[[Points, int, np.random.Generator], Trial]


def plain(points: Points, n_components: int, rng: np.random.Generator) -> Trial:
    return _by_k_means(points, points.view, n_components, rng)


def stressed(points: Points, n_components: int, rng: np.random.Generator) -> Trial:
    """Columns that have several peaks count for more, or columns of noise would drown them."""
    scales = stresses(points.view) ** 2 * lumpiness(points.view) ** 3
    return _by_k_means(points, points.view * scales, n_components, rng)


def from_pieces(points: Points, n_components: int, rng: np.random.Generator) -> Trial:
    """Small pieces take the shape of their group, even a thin or crossing one, and then merge."""
    centred = points.view - points.view.mean(axis=0)
    white = centred @ whitener(centred.T @ centred / len(centred)).T
    pieces = _by_k_means(points, white, _PIECES * n_components, rng).climb(ROUND)
    return merged(pieces, n_components)[0]


def by_density(points: Points, n_components: int, rng: np.random.Generator) -> Trial:
    """From random rows, which suit one cloud. k-means++ would favour its tails."""
    return _by_k_means(points, points.view, n_components, rng, is_spaced=False)


PROPOSALS = plain, stressed, from_pieces


def _by_k_means(
    points: Points, view: Array, count: int, rng: np.random.Generator, is_spaced: bool = True
) -> Trial:
    known = points.subsample.class_means(view)
    if not is_spaced:
        seeds = rng.choice(len(view), count - len(known), p=points.weights / points.total)
        known = np.vstack([known, view[seeds]])
    draws = rng.random((count - len(known), SEED_TRIES))
    owners = k_means(view, points.weights, known, draws, _K_MEANS_ROUNDS)
    if points.model.noise:
        owners[rng.random(len(owners)) < _FIRST_NOISE] = -1
    owners = respect_labels(owners, points.subsample.block.labels, count)
    return Trial.of_division(points, owners, count)
