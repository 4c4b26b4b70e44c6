"""Squared Mahalanobis distances from a tile of rows to each component.

Results go to ``table[k, row]``.
"""

from gmm_em._kernels.compiling import stage
from gmm_em._kernels.vectors import LANES, at, load, put, splat, store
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

    With ``keep``, the whitened panels are stored too.
    """
    d = panels.shape[1]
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
                s0 = s0 * at(scales, (k0, 0)) * at(scales, (k0, 0))
                s1 = s1 * at(scales, (k1, 0)) * at(scales, (k1, 0))
                s2 = s2 * at(scales, (k2, 0)) * at(scales, (k2, 0))
                s3 = s3 * at(scales, (k3, 0)) * at(scales, (k3, 0))
            store(table, (k0, p * LANES), s0)
            store(table, (k1, p * LANES), s1)
            store(table, (k2, p * LANES), s2)
            store(table, (k3, p * LANES), s3)


@stage
def expand(centres: Array, means: Array, scales: Array, slopes: Array, constants: Array) -> None:
    """Write each diagonal distance as a linear function of the terms in `expanded`."""
    d = means.shape[1]
    for k in range(len(means)):
        for j in range(d):
            own = j if scales.shape[1] > 1 else 0
            precision = at(scales, (k, own)) * at(scales, (k, own))
            shift = at(means, (k, j)) - at(centres, (0, j))
            put(slopes, (k, j), -2.0 * shift * precision)
            put(slopes, (k, d + own), precision)
            put(constants, (k,), at(constants, (k,)) + shift * shift * precision)


@stage
def expanded(
    panels: Array,
    n_panels: int,
    centres: Array,
    slopes: Array,
    constants: Array,
    terms: Array,
    table: Array,
) -> None:
    """Diagonal distances as one matrix product, if all means lie near one centre.

    The terms are the centred columns, and then their squares or the sum of those.
    """
    d, last = panels.shape[1], len(table) - 1
    for p in range(n_panels):
        length = splat(0.0)
        for j in range(d):
            x = load(panels, (p, j)) - at(centres, (0, j))
            store(terms, (j,), x)
            store(terms, (d + j,), x * x)
            length += x * x
        if slopes.shape[1] == d + 1:
            store(terms, (d,), length)
        for k in range(0, last + 1, 4):  # Slopes has lines to spare past the last component.
            s0, s1 = splat(at(constants, (k,))), splat(at(constants, (k + 1,)))
            s2, s3 = splat(at(constants, (k + 2,))), splat(at(constants, (k + 3,)))
            for j in range(slopes.shape[1]):
                x = load(terms, (j,))
                s0, s1 = s0 + x * at(slopes, (k, j)), s1 + x * at(slopes, (k + 1, j))
                s2, s3 = s2 + x * at(slopes, (k + 2, j)), s3 + x * at(slopes, (k + 3, j))
            store(table, (k, p * LANES), s0)
            if k + 1 <= last:
                store(table, (k + 1, p * LANES), s1)
            if k + 2 <= last:
                store(table, (k + 2, p * LANES), s2)
            if k + 3 <= last:
                store(table, (k + 3, p * LANES), s3)
