"""The E-step and its sums as two matrix products.

A Gaussian's log-density is linear in the terms of its sufficient statistic: with t = row - origin,
these are t and then t t', or t^2, or |t|^2. So all the distances are ``slopes @ terms``, and all
the sums are ``responsibilities @ terms'``. Digits cancel as components lie further from the
origin, so `passes.choose_centres` and `is_near_origin` allow this only while they are close.

Terms take the place of the columns in ``panels[p, term, lane]``. A spherical model has |t|^2 for
its distances, and after that t^2 for its sums.
"""

import numpy as np

from gmm_em._backends.compiled.compiling import (
    allocating_stage,
    inline_stage,
    stage,
    unrolled_stage,
)
from gmm_em._backends.compiled.matrices import precision_cell
from gmm_em._runtime.arrays import Array

from .precision import MOST_MAGNIFIED
from .vectors import LANES, add_halves, at, load, load_halves, put, splat, store, zero_sums, zeros

_SPARE_LINES = 5


@inline_stage
def first_square(d: int, factors: Array) -> int:
    """Where t t' or t^2 starts: after t, and after |t|^2 if one scale serves all the columns."""
    return d + (factors.shape[-1] < d)


@inline_stage
def count(d: int, factors: Array) -> int:
    return first_square(d, factors) + (d if factors.ndim == 2 else d * (d + 1) // 2)


@inline_stage
def summing_pays(n_terms: int, columns_per_component: float, density: float) -> bool:
    """Whether `add_sums` beats picking out the rows that count; in measured multiply-adds."""
    return n_terms < 4 + 3 * columns_per_component + 2 * density * (n_terms + 60)


@allocating_stage
def zero_totals(n_components: int, n_terms: int) -> Array:
    """`add_sums` takes terms in pairs, and panels need as many lines as this has columns."""
    return zero_sums((n_components + _SPARE_LINES, n_terms + n_terms % 2))


@allocating_stage
def find_slopes(origin: Array, means: Array, factors: Array) -> Array:
    """Each distance's coefficients, and last its constant."""
    n_components, d = means.shape
    constant = d + (factors.shape[1] if factors.ndim == 2 else d * (d + 1) // 2)
    slopes = zeros((n_components, constant + 1), 0.0)
    for k in range(n_components):
        term, square = d, 0.0
        for i in range(d):
            shift, pull = np.float64(at(means, (k, i))) - at(origin, (0, i)), 0.0
            if factors.ndim == 2:
                own = i if factors.shape[1] > 1 else 0
                precision = np.float64(at(factors, (k, own))) * at(factors, (k, own))
                put(slopes, (k, d + own), precision)
                pull = precision * shift
            else:
                for j in range(d):
                    precision = precision_cell(factors, k, i, j)
                    pull += precision * (at(means, (k, j)) - at(origin, (0, j)))
                    if j <= i:
                        put(slopes, (k, term), precision if j == i else 2.0 * precision)
                        term += 1
            put(slopes, (k, i), -2.0 * pull)
            square += shift * pull
        put(slopes, (k, constant), square)
    return slopes


@stage
def is_near_origin(slopes: Array) -> bool:
    """Whether the origin's squared distance from every component leaves enough digits."""
    for k in range(len(slopes)):
        if not at(slopes, (k, slopes.shape[1] - 1)) < MOST_MAGNIFIED:
            return False
    return True


@stage
def centre(panels: Array, n_panels: int, origin: Array) -> None:
    for p in range(n_panels):
        for j in range(origin.shape[1]):
            store(panels, (p, j), load(panels, (p, j)) - at(origin, (0, j)))


@stage
def expand(panels: Array, n_panels: int, origin: Array, factors: Array) -> None:
    """Turn panels of columns into panels of terms."""
    d = origin.shape[1]
    start = first_square(d, factors)
    for p in range(n_panels):
        term, length = start, splat(0.0)
        for i in range(d):
            t = load(panels, (p, i)) - at(origin, (0, i))
            store(panels, (p, i), t)
            if factors.ndim == 3:
                for j in range(i):
                    store(panels, (p, term + j), t * load(panels, (p, j)))
                term += i
            store(panels, (p, term), t * t)
            term, length = term + 1, length + t * t
        if start > d:
            store(panels, (p, d), length)


@inline_stage
def next_set(k0: int, n_components: int) -> tuple[int, int, int, int, int]:
    """The components to take along with k0. A set of fewer than six repeats its last.

    Six sums fill the registers, and it takes four to keep the multipliers busy.
    """
    left = n_components - k0
    stop = k0 + (left if left <= 6 else 4 if left <= 9 or left == 13 else 5 if left <= 11 else 6)
    k1 = k0 + (k0 + 1 < stop)
    k2 = k1 + (k1 + 1 < stop)
    k3 = k2 + (k2 + 1 < stop)
    return k1, k2, k3, k3 + (k3 + 1 < stop), stop - 1


@stage
def distances(panels: Array, n_panels: int, slopes: Array, table: Array) -> None:
    """Write ``slopes @ terms`` to the table."""
    n_components, n_terms = slopes.shape[0], slopes.shape[1] - 1
    k0 = 0
    while k0 < n_components:
        k1, k2, k3, k4, k5 = next_set(k0, n_components)
        for p in range(n_panels):
            row = p * LANES
            s0, s1 = splat(at(slopes, (k0, n_terms))), splat(at(slopes, (k1, n_terms)))
            s2, s3 = splat(at(slopes, (k2, n_terms))), splat(at(slopes, (k3, n_terms)))
            s4, s5 = splat(at(slopes, (k4, n_terms))), splat(at(slopes, (k5, n_terms)))
            for j in range(n_terms):
                x = load(panels, (p, j))
                s0, s1 = s0 + x * at(slopes, (k0, j)), s1 + x * at(slopes, (k1, j))
                s2, s3 = s2 + x * at(slopes, (k2, j)), s3 + x * at(slopes, (k3, j))
                if k4 > k3:
                    s4 += x * at(slopes, (k4, j))
                    if k5 > k4:
                        s5 += x * at(slopes, (k5, j))
            store(table, (k5, row), s5)
            store(table, (k4, row), s4)
            store(table, (k3, row), s3)
            store(table, (k2, row), s2)
            store(table, (k1, row), s1)
            store(table, (k0, row), s0)
        k0 = k5 + 1


@unrolled_stage
def add_sums(panels: Array, n_panels: int, table: Array, n_components: int, totals: Array) -> None:
    """Add ``table @ terms'`` to ``totals``. Each half of a vector holds one term's sum.

    Only the last set can be short, so its repeats fall in the spare lines.
    """
    k0 = 0
    while k0 < n_components:
        k1, k2, k3, k4, k5 = next_set(k0, n_components)
        for j in range(0, totals.shape[1], 2):
            s0 = s1 = s2 = s3 = s4 = s5 = splat(0.0)
            for p in range(n_panels):
                for lane in range(0, LANES, LANES // 2):
                    x, row = load_halves(panels, (p, j, lane), (p, j + 1, lane)), p * LANES + lane
                    s0 += x * load_halves(table, (k0, row), (k0, row))
                    s1 += x * load_halves(table, (k1, row), (k1, row))
                    s2 += x * load_halves(table, (k2, row), (k2, row))
                    s3 += x * load_halves(table, (k3, row), (k3, row))
                    if k4 > k3:
                        s4 += x * load_halves(table, (k4, row), (k4, row))
                        if k5 > k4:
                            s5 += x * load_halves(table, (k5, row), (k5, row))
            add_halves(totals, (k0, j), s0)
            add_halves(totals, (k0 + 1, j), s1)
            add_halves(totals, (k0 + 2, j), s2)
            add_halves(totals, (k0 + 3, j), s3)
            if k4 > k3:
                add_halves(totals, (k4, j), s4)
                add_halves(totals, (k4 + 1, j), s5)
        k0 = k5 + 1


@stage
def unpack(totals: Array, d: int, factors: Array, sums: Array, squares: Array) -> None:
    """Add the terms' totals to the sums and squares that `moments` keeps."""
    for k in range(len(sums)):
        term = first_square(d, factors)
        for i in range(d):
            put(sums, (k, i), at(sums, (k, i)) + at(totals, (k, i)))
            line = i if factors.ndim == 3 else 0
            for j in range(i - line, i + 1):
                put(squares, (k, line, j), at(squares, (k, line, j)) + at(totals, (k, term)))
                term += 1
