"""Drawing rows from a mixture."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gmm_em._data.blocks import by_column, even_probabilities
from gmm_em._distribution.geometry import Geometry
from gmm_em._distribution.noise import Noise
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.memory import require_memory
from gmm_em._runtime.threads import for_each, serial_blas

_BLOCK_CELLS = 2**17  # A block stays in the cache,
_ROWS_PER_COMPONENT = 128  # unless it must be larger to pay for a product with each root.
_FEW_ROWS = 1000  # BLAS starts no threads for so few, if they are narrow.


def seed_from(random_state: Any) -> int:
    """A seed for NumPy's newer generators, from anything that scikit-learn accepts."""
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**32:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))


def draw(
    weights: Array,
    means: Array,
    covariances: Array,
    geometry: Geometry,
    n: int,
    random_state: Any,
    dtype: Any,
) -> tuple[Array, Array]:
    """For each of n rows, a component and then a point from it."""
    if not isinstance(n, Integral) or n < 1:
        raise ValueError(
            f"Invalid value for 'n_samples': {n!r}. The sampling requires at least one sample."
        )
    n_components, d = means.shape
    seed, chances = seed_from(random_state), weights / weights.sum()
    size = int(n) * (d * np.dtype(dtype).itemsize + 8)
    require_memory(size, f"A sample of {n:,} rows", "Lower n_samples, and draw several times.")
    rows, labels = np.empty((n, d), dtype), np.empty(n, np.int64)
    height = max(_BLOCK_CELLS // max(d, 1), _ROWS_PER_COMPONENT * n_components)

    def fill(first: int) -> None:
        # Drawing the components' counts and then shuffling is the same, and far quicker.
        rng = np.random.Generator(np.random.SFC64([seed, first]))
        count = min(height, n - first)
        counts = rng.multinomial(count, chances)
        points, start = rng.standard_normal((count, d)), 0
        for k in np.flatnonzero(counts):
            run, root = points[start : start + counts[k]], roots[k % len(roots)]
            np.add(geometry.colour(run, root), means[k], out=run)
            start += counts[k]
        order, places = rng.permutation(count), slice(first, first + count)
        points.astype(dtype, copy=False).take(order, axis=0, out=rows[places], mode="clip")
        np.arange(n_components).repeat(counts).take(order, out=labels[places], mode="clip")

    with serial_blas(d if n < _FEW_ROWS else np.inf):
        roots = geometry.roots(covariances)
        for_each(fill, range(0, n, height))
    return rows, labels


def add_noise(rows: Array, labels: Array, noise: Noise, weight: float, seed: int) -> None:
    """Give each drawn row this chance of being replaced by one from the noise's box."""
    rng = np.random.default_rng(seed)
    is_noise = rng.random(len(rows)) < weight
    rows[is_noise], labels[is_noise] = noise.draw(int(is_noise.sum()), rng), -1


def choose(chances: Array, rng: np.random.Generator) -> Array:
    """A position for each line of probabilities."""
    bounds = chances.cumsum(axis=1)
    return (bounds < rng.random((len(bounds), 1)) * bounds[:, -1:]).sum(axis=1)


def deviations(
    roots: Array, geometry: Geometry, owners: Array, d: int, rng: np.random.Generator
) -> Array:
    """For each row, a draw about zero with its own component's covariance."""
    points = rng.standard_normal((len(owners), d))
    for k, own in members(owners):
        points[own] = geometry.colour(points[own], roots[k % len(roots)])
    return points


def draw_levels(
    levels: Array | None, n_levels: tuple[int, ...], owners: Array, rng: np.random.Generator
) -> Array:
    """Codes for the categorical columns. The noise, whose rows are -1, favours no level."""
    assert levels is not None
    codes = np.empty((len(owners), len(n_levels)), np.int32)
    columns = by_column(np.vstack([levels, even_probabilities(n_levels)]), n_levels)
    for k, own in members(owners):
        for j, chances in enumerate(columns):
            codes[own, j] = rng.choice(n_levels[j], len(own), p=chances[k] / chances[k].sum())
    return codes


def members(owners: Array) -> Iterator[tuple[int, Array]]:
    order = owners.argsort(kind="stable")
    components, firsts = np.unique(owners[order], return_index=True)
    return zip(components.tolist(), np.split(order, firsts[1:]), strict=False)
