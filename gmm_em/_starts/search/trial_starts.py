"""Many different divisions of the rows to start from. None depends on the columns' units."""

from collections.abc import Iterator

import numpy as np
lazy from sklearn.neighbors import NearestNeighbors

from gmm_em._data.subsample import Subsample
from gmm_em._distribution.geometry import SPHERICAL, TIED, Geometry
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.stopping import MANY_COMPONENTS
from gmm_em._models.gaussian import GaussianModel
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import fork_safe_openmp, serial_blas
from gmm_em._starts.partitions import (
    K_MEANS_ROUNDS,
    SEED_TRIES,
    coarse_parts,
    k_means,
    k_means_in_parts,
)

_N_VIEWS = 4
_CROWDED_ROUNDS, _QUICK_ROUNDS = 6, 2  # Of k-means, for many components.
_STARTS_PER_SPIKE = 3  # One spike is tried for each so many k-means starts.
_ROWS_TO_WHITEN = 4  # For each column. With fewer, whitening makes all rows equally far apart.
_NOISE_FRACTIONS = 0.05, 0.35, 0.15, 0.6  # Of the rows, the sparsest. Starts take them in turn.
_NEIGHBOURS = 5  # A row is sparse if the last of these is far away.


def view(subsample: Subsample, index: int, geometry: Geometry, rng: np.random.Generator) -> Array:
    """The rows for k-means: standardised, whitened, or with some directions stressed."""
    points, kind = subsample.standardised, index % _N_VIEWS
    n, d = points.shape
    if d == 0:
        return points
    if geometry is SPHERICAL and kind != 3:  # This model does depend on units.
        spread = np.nan_to_num(subsample.units[1], posinf=0)
        return points * (spread / (spread.max() or 1)).astype(np.float32)
    if kind == 1 and n > _ROWS_TO_WHITEN * d:
        return subsample.whitened
    if kind == 2 and n > _ROWS_TO_WHITEN * d and geometry.is_dense:
        return subsample.pursued
    return points if kind < 2 else points * rng.exponential(size=d)


def view_from_within(subsample: Subsample, parameters: Parameters) -> Array:
    """The rows in units in which the average component is round."""
    spread, weights = np.nan_to_num(subsample.units[1], posinf=0), parameters.weights
    if not parameters.geometry.is_dense:
        return subsample.standardised * (spread / np.sqrt(weights @ parameters.variances))
    with serial_blas():
        factor = parameters.converted(TIED).densities.precision_factors[0]
        return subsample.standardised @ (factor * spread).T


def divisions(
    subsample: Subsample,
    model: GaussianModel,
    n_components: int,
    count: int,
    rng: np.random.Generator,
) -> Iterator[Array | None]:
    """Each row's component, or -1 for noise: by k-means, and with spikes set apart.

    None stands for a division that has come already.
    """
    is_crowded = n_components >= MANY_COMPONENTS
    n_rounds = _CROWDED_ROUNDS if is_crowded else K_MEANS_ROUNDS
    seen, is_noise = set(), np.zeros(len(subsample.weights), bool)
    sparseness = _sparseness(subsample) if model.noise else None
    for index in range(count):
        turn = index + index // _N_VIEWS  # So that a view does not always get the same choices.
        if sparseness is not None:
            is_noise = sparseness > 1 - _NOISE_FRACTIONS[turn % len(_NOISE_FRACTIONS)]
        points = view(subsample, 0 if is_crowded else index, model.geometry, rng)
        # Every other start sees the categorical columns.
        if points.shape[1] == 0 or turn % 2 == int(is_crowded):
            points = subsample.with_levels(points)
        known = subsample.class_means(points)
        if is_crowded and index == 1:
            known = np.vstack(
                [known, points[_by_density(subsample, n_components - len(known), rng)]]
            )
        draws = rng.random((n_components - len(known), SEED_TRIES))
        owners = k_means(points, subsample.weights * ~is_noise, known, draws, n_rounds)
        owners[is_noise] = -1
        signature = (
            np.bincount(owners + 1)[owners + 1].tobytes() + (owners[1:] == owners[:-1]).tobytes()
        )
        yield None if signature in seen else owners
        seen.add(signature)

    # k-means cannot see a spike within a cluster.
    spikes = [column.spike for column in subsample.spread_ties if column.spike is not None]
    n_tried = count // _STARTS_PER_SPIKE if n_components > 1 else 0
    for index in rng.permutation(len(spikes))[:n_tried]:
        points, draws = subsample.standardised, rng.random((n_components - 1, SEED_TRIES))
        owners = k_means(
            points, subsample.weights * ~spikes[index], points[:0], draws, K_MEANS_ROUNDS
        )
        yield np.where(spikes[index], n_components - 1, owners)


def quick_divisions(
    subsample: Subsample, geometry: Geometry, n_components: int, rng: np.random.Generator
) -> list[Array]:
    """Rough forms of the two divisions for many components: by k-means++, and by density."""
    points, seeds = view(subsample, 0, geometry, rng), _by_density(subsample, n_components, rng)
    parts = coarse_parts(points, subsample.weights, seeds)
    return [
        k_means_in_parts(points, subsample.weights, parts, seeds, draws, _QUICK_ROUNDS)
        for draws in (rng.random((n_components, SEED_TRIES)), None)
    ]


def _by_density(subsample: Subsample, count: int, rng: np.random.Generator) -> Array:
    """Rows to seed with. k-means++ would give too few to tight regions."""
    return rng.choice(
        len(subsample.weights), count, False, subsample.weights / subsample.weights.sum()
    )


def _sparseness(subsample: Subsample) -> Array:
    """Each row's rank from 0 to 1, by the distance to its neighbours. Labelled rows come first."""
    points, labels = subsample.with_levels(subsample.standardised), subsample.block.labels
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(points) - 1))
    with serial_blas(), fork_safe_openmp():
        distances = search.fit(points).kneighbors()[0][:, -1]
    distances = distances if labels is None else np.where(labels >= 0, -1, distances)
    return np.round(distances, 6).argsort(kind="stable").argsort() / len(points)
