"""What each column's distinct values show: its scale, its grid, and any spikes.

`_models/ties.py` and `_models/floor.py` say what these are for.
"""

import math

from numba import types

from gmm_em._backends.compiled.compiling import kernel, reads, stage, writes
from gmm_em._backends.compiled.vectors import at, put, zeros
from gmm_em._runtime.arrays import Array

_ROUNDING = 1e-15  # Of a value. Another that differs by less is the same.
_STRETCH = 10  # Distinct values. So many are seldom close by chance.
_REPEATED = 1.5  # Rows. A value with more is tied.
_ON_GRID, _MOSTLY = 0.01, 0.7  # A grid has this share of the values, to within so much of a step.
_SPIKE, _FEWEST = 0.05, 4  # A spike has this share of the rows, and so many at the least.
_RARE = 0.02  # A value with a smaller share is too rare for a component to live on.
_FINE = 0.003  # Of the column's range. Uneven steps that are all finer do not count.


@kernel(
    reads(2),
    reads(2, layout="A"),
    reads(1),
    *[writes(1)] * 2,
    *[writes(2)] * 2,
    writes(1, types.int64),
)
def measure(
    ordered: Array,
    rows: Array,
    counts: Array,
    scales: Array,
    grid_steps: Array,
    steps: Array,
    spreads: Array,
    uneven: Array,
) -> int:
    """Write each column's scale and the step of its grid, and return how many are uneven.

    ``ordered`` has each column sorted along a line. An uneven column has tied values on no grid,
    or a spike. It is listed, and gets a line of each cell's own step and spread.
    """
    d, n = ordered.shape
    values, sizes, n_uneven = zeros((n,), 0.0), zeros((n,), 0.0), 0
    by_value = zeros((2, n), 0.0)
    for j in range(d):
        m = tabulate(ordered[j], rows, j, counts, values, sizes)
        if m < 2:
            continue
        put(scales, (j,), densest_scale(values, m))
        step = grid_step(values, sizes, m, _REPEATED) or grid_step(values, sizes, m, 0.0)
        put(grid_steps, (j,), step)
        has_steps = find_steps(values, sizes, m, step == 0.0, by_value[0])
        if find_spreads(values, sizes, m, by_value[1]) or has_steps:
            for row in range(n):
                is_seen, i = at(rows, (row, j)) < math.inf, place(values, m, at(rows, (row, j)))
                put(steps, (n_uneven, row), at(by_value, (0, i)) * is_seen)
                put(spreads, (n_uneven, row), at(by_value, (1, i)) * is_seen)
            put(uneven, (n_uneven,), j)
            n_uneven += 1
    return n_uneven


@stage
def tabulate(
    ordered: Array, rows: Array, j: int, counts: Array, values: Array, sizes: Array
) -> int:
    """Write the distinct values and their sizes, and return their number. Counts may be empty."""
    m, last = 0, -math.inf
    for i in range(len(ordered)):
        value = at(ordered, (i,))
        if value - last > _ROUNDING * abs(value):
            put(values, (m,), value)
            put(sizes, (m,), 0.0)
            m += 1
        if value == value and not len(counts):
            put(sizes, (m - 1,), at(sizes, (m - 1,)) + 1.0)
        last = value
    for row in range(len(counts)):
        if at(rows, (row, j)) < math.inf:
            i = place(values, m, at(rows, (row, j)))
            put(sizes, (i,), at(sizes, (i,)) + at(counts, (row,)))
    return m


@stage
def place(values: Array, m: int, value: float) -> int:
    """That of the last of the m values which is no greater."""
    low = 0
    while m > 1:
        half = m // 2
        low, m = low + half * (at(values, (low + half,)) <= value), m - half
    return low


@stage
def densest_scale(values: Array, m: int) -> float:
    """The range that the values would have if all lay as close as in their densest stretch."""
    stretch = _STRETCH if m > 2 * _STRETCH else (m - 1) // 2 + (m < 3)
    shortest = math.inf
    for i in range(stretch, m):
        length = at(values, (i,)) - at(values, (i - stretch,))
        shortest = length if length < shortest else shortest
    return shortest * (m - 1) / stretch


@stage
def grid_step(values: Array, sizes: Array, m: int, least_size: float) -> float:
    """The least gap between values above this size, if most values lie on its grid; else 0."""
    step, last, has_ties = math.inf, -math.inf, False
    for i in range(m):
        has_ties |= at(sizes, (i,)) > _REPEATED
        if at(sizes, (i,)) > least_size:
            step = at(values, (i,)) - last if at(values, (i,)) - last < step else step
            last = at(values, (i,))
    n_on_grid = 0
    for i in range(m if has_ties and step < math.inf else 0):
        steps = (at(values, (i,)) - last) / step
        n_on_grid += abs(steps) < 1e9 and abs(steps - math.floor(steps + 0.5)) < _ON_GRID
    return step if n_on_grid > _MOSTLY * m else 0.0


@stage
def find_steps(values: Array, sizes: Array, m: int, is_off_grid: bool, steps: Array) -> bool:
    """Write each tied value's gap to the nearest, if that is tied too. Tell whether any counts."""
    counts = False
    for i in range(m):
        below = at(values, (i,)) - at(values, (i - 1,)) if i > 0 else math.inf
        above = at(values, (i + 1,)) - at(values, (i,)) if i + 1 < m else math.inf
        nearest = i - 1 if below < above else i + 1
        is_tied = is_off_grid and at(sizes, (i,)) > _REPEATED < at(sizes, (nearest,))
        put(steps, (i,), (below if below < above else above) * is_tied)
        is_coarse = at(steps, (i,)) > _FINE * (at(values, (m - 1,)) - at(values, (0,)))
        counts |= is_coarse and at(sizes, (i,)) >= _FEWEST
    return counts


@stage
def find_spreads(values: Array, sizes: Array, m: int, spreads: Array) -> bool:
    """Write the spread of the other values around each spike, and tell whether there is one.

    A spike stands out of values that are mostly rare, as zero does among amounts.
    """
    total = rare = largest = 0.0
    for i in range(m):
        total += at(sizes, (i,))
        largest = at(sizes, (i,)) if at(sizes, (i,)) > largest else largest
    for i in range(m):
        rare += at(sizes, (i,)) * (at(sizes, (i,)) < _FEWEST or at(sizes, (i,)) < _RARE * total)
    has_spike = False
    for i in range(m):
        is_large = at(sizes, (i,)) >= _FEWEST and at(sizes, (i,)) >= _SPIKE * total
        is_spike = is_large and 2.0 * rare > total - largest
        put(spreads, (i,), spread_around(values, sizes, m, i, total) if is_spike else 0.0)
        has_spike |= is_spike
    return has_spike


@stage
def spread_around(values: Array, sizes: Array, m: int, spike: int, total: float) -> float:
    """The other rows' standard deviation or, if less, the nearest ones' distance from the spike.

    The nearest are as many as the spike's own. The farthest few may be wild, and are left out.
    """
    centre, size = at(values, (spike,)), at(sizes, (spike,))
    below, above = spike - 1, spike + 1
    seen = first = second = near = 0.0
    while seen < (1.0 - _RARE) * (total - size):
        down = centre - at(values, (below,)) if below >= 0 else math.inf
        up = at(values, (above,)) - centre if above < m else math.inf
        i, below, above = (below, below - 1, above) if down < up else (above, below, above + 1)
        is_near, shift = seen < size, at(values, (i,)) - centre
        seen += at(sizes, (i,))
        first, second = first + at(sizes, (i,)) * shift, second + at(sizes, (i,)) * shift * shift
        near = second / seen if is_near else near
    variance = abs(second / seen - (first / seen) ** 2)
    return math.sqrt(near if near < variance else variance)
