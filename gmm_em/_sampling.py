"""Drawing rows from a mixture."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gmm_em._records import Array
from gmm_em._threads import ordered_map, serial_blas

_BLOCK_CELLS = 2**18


def seed_from(random_state: Any) -> int:
    """A seed for NumPy's newer generators, from anything that scikit-learn accepts."""
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**32:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))


def draw(
    weights: Array, means: Array, covariances: Array, n: int, random_state: Any, dtype: Any
) -> tuple[Array, Array]:
    """For each of n rows, a component and then a point from it."""
    if not isinstance(n, Integral) or n < 1:
        raise ValueError(
            f"Invalid value for 'n_samples': {n!r}. The sampling requires at least one sample."
        )
    n_components, d = means.shape
    seed, edges = seed_from(random_state), np.cumsum(weights)
    rows, labels = np.empty((n, d), dtype), np.empty(n, np.int64)
    height = max(_BLOCK_CELLS // d, 32 * n_components)

    def fill(first: int) -> None:
        rng = np.random.Generator(np.random.SFC64([seed, first]))
        count = min(height, n - first)
        chosen = edges[:-1].searchsorted(rng.random(count) * edges[-1], side="right")
        noise = rng.standard_normal((count, d))
        if roots.ndim == 2:
            noise *= roots.take(chosen, axis=0)
        elif len(roots) == 1:
            noise = noise @ roots[0].T
        else:
            noise = _coloured(noise, chosen, roots)
        np.add(noise, means.take(chosen, axis=0), out=rows[first : first + count])
        labels[first : first + count] = chosen

    with serial_blas(d if n < 1000 else np.inf):
        roots = np.sqrt(covariances) if covariances.ndim == 2 else _roots(covariances)
        for _ in ordered_map(fill, range(0, n, height)):
            pass
    return rows, labels


def _roots(covariances: Array) -> Array:
    try:
        return np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        raise ValueError("The model's covariances_ are not positive definite.") from None


def _coloured(noise: Array, chosen: Array, roots: Array) -> Array:
    """Give each component a run of the noise, then deal the rows out in the chosen order."""
    stops = np.bincount(chosen).cumsum()
    for root, start, stop in zip(roots, [0, *stops], stops, strict=False):
        if stop > start:
            noise[start:stop] = noise[start:stop] @ root.T
    places = np.empty_like(chosen)
    order = chosen.astype(np.min_scalar_type(len(roots))).argsort(kind="stable")
    places[order] = np.arange(len(chosen))
    return noise.take(places, axis=0)
