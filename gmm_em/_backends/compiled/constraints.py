"""The volume, shape and orientation steps of the constrained covariance models.

A covariance is volume * D diag(shape) D', where the shape has determinant one (Celeux and
Govaert 1995). ``spreads[k, j]`` is component k's sample variance along axis j of D. Each
step is the maximum given the other two. They alternate many times on small arrays in each
M-step, which is why they are compiled.
"""

import math

from numba import types

from gmm_em._backends.compiled.compiling import kernel, reads, stage, writes
from gmm_em._backends.compiled.vectors import at, put, zeros
from gmm_em._runtime.arrays import Array

_MOST_ROUNDS, _NO_GAIN = 1000, 1e-14  # Shapes and volumes alternate until only rounding is left.


@stage
def fit_shapes(weights: Array, spreads: Array, volumes: Array, equal: bool, shapes: Array) -> None:
    n_components, d = spreads.shape
    for k in range(n_components):
        if equal and k > 0:
            for j in range(d):
                shapes[k, j] = shapes[0, j]
            continue
        log_size = 0.0
        for j in range(d):
            shapes[k, j] = 0.0 if equal else spreads[k, j]
            for other in range(n_components if equal else 0):
                shapes[k, j] += weights[other] * spreads[other, j] / volumes[other]
            log_size += math.log(shapes[k, j])
        size = math.exp(log_size / d)
        for j in range(d):
            shapes[k, j] /= size


@stage
def fit_volumes(
    weights: Array, spreads: Array, shapes: Array, equal: bool, volumes: Array
) -> float:
    """Return the mean log volume, which at this point is all that is left to minimise."""
    n_components, d = spreads.shape
    pooled = 0.0
    for k in range(n_components):
        volumes[k] = 0.0
        for j in range(d):
            volumes[k] += spreads[k, j] / shapes[k, j] / d
        pooled += weights[k] * volumes[k]
    mean_log_volume = 0.0
    for k in range(n_components):
        if equal:
            volumes[k] = pooled
        mean_log_volume += weights[k] * math.log(volumes[k])
    return mean_log_volume


@stage
def turn(stack: Array, i: int, j: int, cosine: float, sine: float, both_sides: bool) -> None:
    """Rotate lines i and j of each matrix and, with ``both_sides``, then its columns."""
    for k in range(len(stack)):
        for m in range(stack.shape[1]):
            a, b = at(stack, (k, i, m)), at(stack, (k, j, m))
            put(stack, (k, i, m), cosine * a + sine * b)
            put(stack, (k, j, m), cosine * b - sine * a)
        for m in range(stack.shape[1] if both_sides else 0):
            a, b = at(stack, (k, m, i)), at(stack, (k, m, j))
            put(stack, (k, m, i), cosine * a + sine * b)
            put(stack, (k, m, j), cosine * b - sine * a)


@stage
def fit_orientation(
    weights: Array, volumes: Array, shapes: Array, rotated: Array, axes: Array, spreads: Array
) -> None:
    """Turn each pair of the common axes by its best angle, as Jacobi's method does."""
    n_components, d = spreads.shape
    for i in range(d):
        for j in range(i):
            along = across = 0.0  # The objective is -(along cos 2a + across sin 2a).
            for k in range(n_components):
                contrast = weights[k] / volumes[k] * (1.0 / shapes[k, j] - 1.0 / shapes[k, i])
                along += contrast * 0.5 * (rotated[k, i, i] - rotated[k, j, j])
                across += contrast * rotated[k, i, j]
            angle = 0.5 * math.atan2(across, along)
            turn(rotated, i, j, math.cos(angle), math.sin(angle), True)
            turn(axes, i, j, math.cos(angle), math.sin(angle), False)
    for k in range(n_components):
        for j in range(d):
            spreads[k, j] = rotated[k, j, j]


@kernel(
    reads(1), types.boolean, types.boolean, types.intp, writes(3), writes(3), writes(2), writes(2)
)
def constrain(
    weights: Array,
    equal_volume: bool,
    equal_shape: bool,
    n_turns: int,
    rotated: Array,
    axes: Array,
    spreads: Array,
    variances: Array,
) -> float:
    """Find the variances along the axes, and return the mean log volume (lower is better).

    For up to ``n_turns`` rounds the common ``axes[0]``, one to a line, turn as well, and with
    them ``rotated``, the sample covariances in their basis.
    """
    n_components, d = spreads.shape
    volumes, shapes = zeros((n_components,), 0.0), variances
    for k in range(n_components):
        volumes[k] = 1.0
    objective = math.inf
    for turns in range(2):  # Settle on the given axes first, or turning them could lose ground.
        for done in range(turns * n_turns + _MOST_ROUNDS):
            if done < turns * n_turns:
                fit_orientation(weights, volumes, shapes, rotated, axes, spreads)
            previous = objective
            fit_shapes(weights, spreads, volumes, equal_shape, shapes)
            objective = fit_volumes(weights, spreads, shapes, equal_volume, volumes)
            if not previous - objective > _NO_GAIN:
                break
    for k in range(n_components):
        for j in range(d):
            variances[k, j] *= volumes[k]
    return objective
