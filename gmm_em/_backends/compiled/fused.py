"""The fused pass: distances, responsibilities and sums, a cache-sized tile at a time."""

import math
from types import ModuleType

from numba import types

from gmm_em._backends.compiled.compiling import Arrays, Kernel, Request, reads, writes
from gmm_em._backends.records import COMPLETED, STATISTICS
from gmm_em._runtime.arrays import Array

from . import levels as some_levels
from . import moments, posterior
from . import no_levels as levels  # As for `way`.
from .vectors import ELEMENT, IS_DOUBLE, LANES
from .ways import centred as way  # Each kernel puts in its own.
from .ways import expanded, screened, shared, with_gaps

__all__ = ["CENTRED", "EXPANDED", "LANES", "SCREENED", "SHARED", "WITH_GAPS"]


def fused_pass(
    block: Arrays, categorical: Arrays, model: Arrays, centres: Array, request: Request
) -> float:
    """Write what is wanted to the request's ``out``, and return the rows' log-likelihood.

    That is not finite if a row cannot be scored. For STATISTICS, ``out[k]`` gets the sums about
    ``centres`` and then the count, and ``squares`` gets the lower triangles. Empty weights,
    labels or classes stand for none.
    """
    rows, wanted = block[0], request[1]
    room, own = way.prepare(rows, model, centres, request)
    n, height = len(rows), room.height
    by_row = levels.prepare(categorical, height)
    log_likelihood = 0.0
    for first in range(0, n, height):
        count = height if first + height < n else n - first
        way.measure(rows, first, count, model, room, own)
        if len(model[0]) > len(model[1]):  # One more offset than means: a background.
            posterior.add_background(count, room.per_row, room.table)
        levels.measure(categorical, first, count, by_row, room.table)
        gain, density = posterior.infer(
            block, first, count, model[0], request, room.table, room.per_row, room.counts
        )
        log_likelihood += gain
        if wanted == STATISTICS and not log_likelihood > -math.inf:
            return log_likelihood  # Most likely a gap, which is for another way.
        if wanted == STATISTICS or wanted == COMPLETED:
            levels.collect(categorical, first, count, by_row, room.table)
            way.collect(rows, first, count, density, model, room, own)
    if wanted == STATISTICS:
        way.finish(model[2], room.sums, own)
        moments.write(room.counts, room.sums.first, room.sums.second, request)
    return log_likelihood


BLOCK = types.Tuple([reads(2, ELEMENT, "A"), reads(1), *[reads(1, types.int64)] * 2])
REQUEST = types.Tuple([types.float64, types.intp, writes(2), writes(3), types.intp])


def model_type(factors: types.Type) -> types.Type:
    return types.Tuple([reads(1), reads(2, ELEMENT), factors, reads(1)])


def _signature(factors: types.Type) -> tuple[types.Type, ...]:
    categorical = types.Tuple([reads(2, types.int32), reads(1, types.int64), reads(2), writes(2)])
    return BLOCK, categorical, model_type(factors), reads(2, ELEMENT), REQUEST


def _kernels(
    way: ModuleType, factor_axes: tuple[int, ...] = (2, 3), takes_levels: bool = True
) -> dict[tuple[bool, int], Kernel]:
    """By whether there are categorical columns, and by the axes that the factors have."""
    level_modules = (
        {False: levels, True: some_levels} if takes_levels and IS_DOUBLE else {False: levels}
    )
    return {
        (has_levels, axes): Kernel(
            fused_pass, _signature(reads(axes, ELEMENT, "A")), {"way": way, "levels": module}
        )
        for has_levels, module in level_modules.items()
        for axes in factor_axes
    }


CENTRED = _kernels(way)
EXPANDED = _kernels(expanded)
SCREENED = _kernels(screened, takes_levels=False)
SHARED = _kernels(shared, factor_axes=(3,))
WITH_GAPS = _kernels(with_gaps) if IS_DOUBLE else {}  # Like levels, gaps are left to float64.
