"""Squared Mahalanobis distances from a tile of rows to each component.

Results go to ``table[k, row]``.
"""

from gmm_em._kernels.compiling import stage
from gmm_em._kernels.vectors import LANES, at, load, splat, store
from gmm_em._records import Array


@stage
def whiten(
    panels: Array,
    n_panels: int,
    centres: Array,
    factors: Array,
    k: int,
    keep: bool,
    centred: Array,
    whitened: Array,
    table: Array,
) -> None:
    """Multiply (row - centres[k]) by a lower triangle, and put its squared length in table[k].

    With ``keep``, all the centred and whitened panels stay; without, they share one place.
    """
    d = panels.shape[1]
    f = k if len(factors) > 1 else 0
    for p in range(n_panels):
        q = p if keep else 0
        length = splat(0.0)
        for i in range(d % 4):
            store(centred, (q, i), load(panels, (p, i)) - at(centres, (k, i)))
            y = splat(0.0)
            for j in range(i + 1):
                y += load(centred, (q, j)) * at(factors, (f, i, j))
            store(whitened, (q, i), y)
            length += y * y
        for i in range(d % 4, d, 4):  # Four outputs at a time share each load.
            x0 = load(panels, (p, i)) - at(centres, (k, i))
            x1 = load(panels, (p, i + 1)) - at(centres, (k, i + 1))
            x2 = load(panels, (p, i + 2)) - at(centres, (k, i + 2))
            x3 = load(panels, (p, i + 3)) - at(centres, (k, i + 3))
            store(centred, (q, i), x0)
            store(centred, (q, i + 1), x1)
            store(centred, (q, i + 2), x2)
            store(centred, (q, i + 3), x3)
            y0 = x0 * at(factors, (f, i, i))
            y1 = x0 * at(factors, (f, i + 1, i)) + x1 * at(factors, (f, i + 1, i + 1))
            y2 = x0 * at(factors, (f, i + 2, i)) + x1 * at(factors, (f, i + 2, i + 1))
            y3 = x0 * at(factors, (f, i + 3, i)) + x1 * at(factors, (f, i + 3, i + 1))
            y2 += x2 * at(factors, (f, i + 2, i + 2))
            y3 += x2 * at(factors, (f, i + 3, i + 2))
            y3 += x3 * at(factors, (f, i + 3, i + 3))
            for j in range(i):
                x = load(centred, (q, j))
                y0 += x * at(factors, (f, i, j))
                y1 += x * at(factors, (f, i + 1, j))
                y2 += x * at(factors, (f, i + 2, j))
                y3 += x * at(factors, (f, i + 3, j))
            if keep:
                store(whitened, (q, i), y0)
                store(whitened, (q, i + 1), y1)
                store(whitened, (q, i + 2), y2)
                store(whitened, (q, i + 3), y3)
            length += y0 * y0 + y1 * y1 + y2 * y2 + y3 * y3
        store(table, (k, p * LANES), length)


@stage
def diagonal(
    panels: Array, n_panels: int, means: Array, scales: Array, first: int, stop: int, table: Array
) -> None:
    """Distances to components first..stop, with a scale per column or one for all columns."""
    d = panels.shape[1]
    for p in range(n_panels):
        for k0 in range(first, stop, 4):  # Four components at a time share each load.
            k1 = k0 + 1 if k0 + 1 < stop else k0
            k2 = k0 + 2 if k0 + 2 < stop else k0
            k3 = k0 + 3 if k0 + 3 < stop else k0
            s0 = s1 = s2 = s3 = splat(0.0)
            if scales.shape[1] > 1:
                for j in range(d):
                    x = load(panels, (p, j))
                    y0 = (x - at(means, (k0, j))) * at(scales, (k0, j))
                    y1 = (x - at(means, (k1, j))) * at(scales, (k1, j))
                    y2 = (x - at(means, (k2, j))) * at(scales, (k2, j))
                    y3 = (x - at(means, (k3, j))) * at(scales, (k3, j))
                    s0, s1, s2, s3 = s0 + y0 * y0, s1 + y1 * y1, s2 + y2 * y2, s3 + y3 * y3
            else:
                for j in range(d):
                    x = load(panels, (p, j))
                    y0, y1 = x - at(means, (k0, j)), x - at(means, (k1, j))
                    y2, y3 = x - at(means, (k2, j)), x - at(means, (k3, j))
                    s0, s1, s2, s3 = s0 + y0 * y0, s1 + y1 * y1, s2 + y2 * y2, s3 + y3 * y3
                s0 = s0 * at(scales, (k0,)) * at(scales, (k0,))
                s1 = s1 * at(scales, (k1,)) * at(scales, (k1,))
                s2 = s2 * at(scales, (k2,)) * at(scales, (k2,))
                s3 = s3 * at(scales, (k3,)) * at(scales, (k3,))
            store(table, (k0, p * LANES), s0)
            store(table, (k1, p * LANES), s1)
            store(table, (k2, p * LANES), s2)
            store(table, (k3, p * LANES), s3)
