"""Quantiles of many one-dimensional mixtures, by Halley's method within a bracket.

A vector holds LANES mixtures, which take their steps together.
"""

import math
from typing import Any

from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from gmm_em._backends.compiled import tiles
from gmm_em._backends.compiled.compiling import kernel, reads, stage, writes
from gmm_em._backends.compiled.vectors import (
    LANES,
    at,
    exp,
    load,
    log,
    put,
    splat,
    store,
    where_greater,
    which_greater,
    zeros,
)
from gmm_em._backends.records import UNDERFLOW
from gmm_em._runtime.arrays import Array

_MOST_STEPS = 200  # Enough to halve any bracket down to one unit in the last place.
_NEAR = 1e-5  # In the logarithm of the mass. One more step then leaves only rounding.
_NEGLIGIBLE = 1e-16  # Of the mass. A lighter component does not widen the bracket.
_PEAK, _TINY = 1 / math.sqrt(2 * math.pi), 1e-306

# The normal tail beyond t is exp(-t^2 / 2) / (t + _BEND) times a smooth function of
# u = (t - _BEND) / (t + _BEND). A polynomial of this degree gives that to fifteen digits.
_BEND, _DEGREE = 5.0, 23
_TAIL = (
    Chebyshev.interpolate(
        lambda u: erfcx(_BEND * (1 + u) / (1 - u) / math.sqrt(2)) * _BEND / (1 - u), _DEGREE
    )
    .convert(kind=Polynomial)
    .coef[::-1]
    .copy()
)


@stage
def mass_below(x: Any, mixtures: Array, n_components: int, side: float, sums: Array) -> None:
    """Write the mass below x, the density there and its slope."""
    below = density = slope = splat(0.0)
    for k in range(n_components):
        weight, scale = load(mixtures, (0, k)), load(mixtures, (2, k))
        t = (x - side * load(mixtures, (1, k))) * scale
        size, exponent = where_greater(t, 0.0, t, 0.0 - t), -0.5 * t * t
        height = weight * where_greater(exponent, UNDERFLOW, exp(exponent), 0.0)
        inverse, even, odd = 1.0 / (size + _BEND), splat(0.0), splat(0.0)
        u = (size - _BEND) * inverse
        for j in range(0, len(_TAIL), 2):
            odd, even = odd * (u * u) + _TAIL[j], even * (u * u) + _TAIL[j + 1]
        tail, own = height * inverse * (odd * u + even), height * scale * _PEAK
        below += where_greater(t, 0.0, weight - tail, tail)
        density, slope = density + own, slope - own * t * scale
    store(sums, (0,), where_greater(below, _TINY, below, _TINY))
    store(sums, (1,), where_greater(density, _TINY, density, _TINY))
    store(sums, (2,), slope)


@stage
def solve(
    mixtures: Array, n_components: int, side: float, mass: float, z: float, sums: Array
) -> None:
    """Write to ``sums[3]`` the lower quantiles of the mixtures times ``side``."""
    low, high, x = splat(math.inf), splat(-math.inf), splat(0.0)
    for k in range(n_components):  # The components' own quantiles bracket the answer.
        weight = load(mixtures, (0, k))
        own = side * load(mixtures, (1, k)) + z / load(mixtures, (2, k))
        low = where_greater(weight, _NEGLIGIBLE * mass, where_greater(low, own, own, low), low)
        high = where_greater(weight, _NEGLIGIBLE * mass, where_greater(own, high, own, high), high)
        x += weight * own
    unsettled = splat(1.0)
    for _ in range(_MOST_STEPS):
        mass_below(x, mixtures, n_components, side, sums)
        below, density = load(sums, (0,)), load(sums, (1,))
        low, high = where_greater(mass, below, x, low), where_greater(mass, below, high, x)
        # The logarithm of the mass is nearly straight in a tail.
        miss = math.log(mass) - log(below)
        step = miss * below / density
        damping = 1.0 + 0.5 * step * (load(sums, (2,)) / density - density / below)
        damping = where_greater(damping, 2.0, 2.0, where_greater(damping, 0.5, damping, 0.5))
        landing, middle = x + step / damping, 0.5 * low + 0.5 * high
        outside = where_greater(low, landing, 1.0, where_greater(landing, high, 1.0, 0.0))
        x = where_greater(unsettled, 0.0, where_greater(outside, 0.0, middle, landing), x)
        unsettled *= where_greater(miss * miss, _NEAR * _NEAR, 1.0, outside)
        unsettled *= where_greater(x, low, where_greater(high, x, 1.0, 0.0), 0.0)
        if not which_greater(unsettled, 0.0):
            break
    store(sums, (3,), side * x)


@kernel(*[reads(2, layout="A")] * 3, reads(1), reads(1), writes(2))
def find(weights: Array, means: Array, scales: Array, q: Array, z: Array, out: Array) -> None:
    """Each row is a mixture. ``scales`` are one over the deviations, and ``z`` is ndtri(q)."""
    n, n_components = weights.shape
    mixtures, sums = zeros((3, n_components, LANES), 0.0), zeros((4, LANES), 0.0)
    for first in range(0, n, LANES):
        count = min(LANES, n - first)
        tiles.fill_panels(weights, first, count, n_components, mixtures)
        tiles.fill_panels(means, first, count, n_components, mixtures[1:])
        tiles.fill_panels(scales, first, count, n_components, mixtures[2:])
        for j in range(len(q)):  # Either tail is summed from its own end.
            side, mass = (-1.0, 1 - q[j]) if q[j] > 0.5 else (1.0, q[j])
            store(sums, (3,), splat(z[j]))
            if mass > 0:
                solve(mixtures, n_components, side, mass, side * z[j], sums)
            for lane in range(count):
                put(out, (first + lane, j), at(sums, (3, lane)))
