"""Squared Mahalanobis distances from a tile of rows to each component.

Rows are centred before anything is squared, so no digits cancel. Results go to
``table[k, row]``. Given a ``d`` short of all the columns, they are lower bounds.
"""

from gmm_em._backends.compiled.compiling import allocating_stage, stage
from gmm_em._runtime.arrays import Array

from . import tiles
from .vectors import LANES, at, load, put, splat, store, zeros


@stage
def measure(
    panels: Array,
    n_panels: int,
    d: int,
    means: Array,
    factors: Array,
    first: int,
    stop: int,
    work: Array,
    table: Array,
) -> None:
    """Distances to components first..stop, whether they are dense or diagonal."""
    if factors.ndim == 2:
        diagonal(panels, n_panels, d, means, factors, first, stop, table)
    else:
        for k in range(first, stop):
            whiten(panels, n_panels, d, means, factors, k, False, work, panels, table)


@stage
def whiten(
    panels: Array,
    n_panels: int,
    d: int,
    centres: Array,
    factors: Array,
    k: int,
    keep: bool,
    centred: Array,
    whitened: Array,
    table: Array,
) -> None:
    """Multiply (row - centres[k]) by a lower triangle, and put its squared length in table[k].

    With ``keep``, which is for a shared triangle and one origin, the whitened panels are stored
    too, with that length as a last line.
    """
    f = k if len(factors) > 1 else 0
    for p in range(n_panels):
        length = splat(0.0)
        for i in range(d % 4):
            store(centred, (i,), load(panels, (p, i)) - at(centres, (k, i)))
            y = load(centred, (0,)) * at(factors, (f, i, 0))
            if i > 0:
                y += load(centred, (1,)) * at(factors, (f, i, 1))
            if i > 1:
                y += load(centred, (2,)) * at(factors, (f, i, 2))
            if keep:
                store(whitened, (p, i), y)
            length += y * y
        for i in range(d % 4, d, 4):  # Four outputs at a time share each load.
            x0 = load(panels, (p, i)) - at(centres, (k, i))
            x1 = load(panels, (p, i + 1)) - at(centres, (k, i + 1))
            x2 = load(panels, (p, i + 2)) - at(centres, (k, i + 2))
            x3 = load(panels, (p, i + 3)) - at(centres, (k, i + 3))
            store(centred, (i,), x0)
            store(centred, (i + 1,), x1)
            store(centred, (i + 2,), x2)
            store(centred, (i + 3,), x3)
            y0 = x0 * at(factors, (f, i, i))
            y1 = x0 * at(factors, (f, i + 1, i)) + x1 * at(factors, (f, i + 1, i + 1))
            y2 = x0 * at(factors, (f, i + 2, i)) + x1 * at(factors, (f, i + 2, i + 1))
            y3 = x0 * at(factors, (f, i + 3, i)) + x1 * at(factors, (f, i + 3, i + 1))
            y2 += x2 * at(factors, (f, i + 2, i + 2))
            y3 += x2 * at(factors, (f, i + 3, i + 2))
            y3 += x3 * at(factors, (f, i + 3, i + 3))
            for j in range(i):
                x = load(centred, (j,))
                y0 += x * at(factors, (f, i, j))
                y1 += x * at(factors, (f, i + 1, j))
                y2 += x * at(factors, (f, i + 2, j))
                y3 += x * at(factors, (f, i + 3, j))
            if keep:
                store(whitened, (p, i), y0)
                store(whitened, (p, i + 1), y1)
                store(whitened, (p, i + 2), y2)
                store(whitened, (p, i + 3), y3)
            length += y0 * y0 + y1 * y1 + y2 * y2 + y3 * y3
        if keep:
            store(whitened, (p, d), length)
        store(table, (k, p * LANES), length)


@allocating_stage
def as_spheres(
    origin: Array,
    means: Array,
    factors: Array,
    panels: Array,
    work: Array,
    whitened: Array,
    table: Array,
) -> tuple[Array, Array]:
    """The means and scales that components which share a triangle have after `whiten`."""
    n_components, d = means.shape
    white_means, ones = zeros((n_components, d), 0.0), zeros((n_components, 1), 0.0)
    for k in range(n_components):
        if k % LANES == 0:
            count = LANES if k + LANES < n_components else n_components - k
            tiles.fill_panels(means, k, count, d, panels)
            whiten(panels, 1, d, origin, factors, 0, True, work, whitened, table)
        for j in range(d):
            put(white_means, (k, j), at(whitened, (0, j, k % LANES)))
        put(ones, (k, 0), 1.0)
    return white_means, ones


@stage
def diagonal(
    panels: Array,
    n_panels: int,
    d: int,
    means: Array,
    scales: Array,
    first: int,
    stop: int,
    table: Array,
) -> None:
    """Distances to components first..stop, with a scale per column or one for all columns."""
    for k0 in range(first, stop, 4):  # Four components at a time share each load.
        k1 = k0 + (k0 + 1 < stop)
        k2 = k1 + (k1 + 1 < stop)
        k3 = k2 + (k2 + 1 < stop)
        for p in range(n_panels):
            s0 = s1 = s2 = s3 = splat(0.0)
            if scales.shape[1] > 1:
                for j in range(d):
                    x = load(panels, (p, j))
                    y0 = (x - at(means, (k0, j))) * at(scales, (k0, j))
                    s0 += y0 * y0
                    if k1 > k0:
                        y1 = (x - at(means, (k1, j))) * at(scales, (k1, j))
                        y2 = (x - at(means, (k2, j))) * at(scales, (k2, j))
                        y3 = (x - at(means, (k3, j))) * at(scales, (k3, j))
                        s1, s2, s3 = s1 + y1 * y1, s2 + y2 * y2, s3 + y3 * y3
            else:
                for j in range(d):
                    x = load(panels, (p, j))
                    y0, y1 = x - at(means, (k0, j)), x - at(means, (k1, j))
                    y2, y3 = x - at(means, (k2, j)), x - at(means, (k3, j))
                    s0, s1, s2, s3 = s0 + y0 * y0, s1 + y1 * y1, s2 + y2 * y2, s3 + y3 * y3
                s0 = s0 * at(scales, (k0, 0)) * at(scales, (k0, 0))
                s1 = s1 * at(scales, (k1, 0)) * at(scales, (k1, 0))
                s2 = s2 * at(scales, (k2, 0)) * at(scales, (k2, 0))
                s3 = s3 * at(scales, (k3, 0)) * at(scales, (k3, 0))
            store(table, (k3, p * LANES), s3)
            store(table, (k2, p * LANES), s2)
            store(table, (k1, p * LANES), s1)
            store(table, (k0, p * LANES), s0)
