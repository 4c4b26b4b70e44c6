"""A start for so many components that a trial's steps would cost too much."""

import numpy as np

from gmm_em._distribution.parameters import Parameters
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import for_each
from gmm_em._starts.partitions import SEED_TRIES, from_owners, k_means
from gmm_em._starts.search.points import Points

_CENTRES_PER_PART, _ROUNDS = 48, 2
_DEAR_STEP = 4e6  # Nanoseconds. With cheaper steps, the usual search is affordable.
_CLEAR_LOSS = 0.015  # For each row and column. If there are groups, even seeding loses more.
_NO_DRAWS = np.empty((0, SEED_TRIES))


def covering(
    points: Points, n_components: int, rng: np.random.Generator
) -> tuple[Parameters, Array] | None:
    """Components that cover one cloud, and each row's own; None if the rows seem to form groups.

    A cloud is best seeded from random rows. Groups need k-means++ to reach them all.
    """
    has_parts = n_components > _CENTRES_PER_PART and not (
        points.model.noise or len(points.subsample.classes)
    )
    if points.budget.step_time < _DEAR_STEP or not has_parts:
        return None
    view, weights = points.view, points.weights
    seeds = rng.choice(len(view), n_components, False, weights / points.total)
    # Each coarse part of the rows is divided by itself, so the time hardly grows with the count.
    parts = k_means(view, weights, view[seeds[::_CENTRES_PER_PART]], _NO_DRAWS, 1)
    draws, divisions = rng.random((n_components, SEED_TRIES)), np.zeros((2, len(view)), np.int64)

    def divide(part: int) -> None:
        rows, own = np.flatnonzero(parts == part), np.flatnonzero(parts[seeds] == part)
        cells = view[rows], weights[rows]
        divisions[0, rows] = own[k_means(*cells, view[seeds[own]], _NO_DRAWS, _ROUNDS)]
        divisions[1, rows] = own[k_means(*cells, view[:0], draws[own], _ROUNDS)]

    for_each(divide, np.unique(parts).tolist())
    dense, spaced = (
        from_owners(points.model, points.subsample, o, n_components) for o in divisions
    )
    lead = dense.weights @ dense.densities.offsets - spaced.weights @ spaced.densities.offsets
    is_cloud = lead > -_CLEAR_LOSS * dense.means.shape[1]
    return (dense, divisions[0]) if is_cloud else None
