"""A pass over the rows: the choices made once for it, and what it does to each block.

The compiled pass and the array-API pass do the arithmetic. A row that they cannot score
shows in the log-likelihood, and only then is the block searched for the cause.
"""

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType

import numpy as np

from gmm_em._backends import array_api, compiled
from gmm_em._backends.compiled import dispatch
from gmm_em._backends.records import (
    BEST,
    COMPLETED,
    DISTANCES,
    MOST_MAGNIFIED,
    N_NUMBERS,
    NEGLIGIBLE,
    PROBABILITIES,
    SCORES,
    Densities,
    FitError,
    stacked,
)
from gmm_em._backends.statistics import NO_FLOOR, Statistics
from gmm_em._data.blocks import Block, check_cells
from gmm_em._data.sources import Source
from gmm_em._runtime.arrays import AnyArray, Array, as_float64, namespace, to_device
from gmm_em._runtime.threads import serial_blas

_FAR = -1e13  # Below this score, rounding starts to swamp the differences between components.
_REACH = 1e6  # Times a model's extent. From there on, only a row's direction decides its component.
_SHORTEST_SHORTCUT = 5e4  # Nanoseconds. A shorter pass does not pay for a shared origin.
_MOST_EXPANDED_COLUMNS = 24  # Beyond, a row's products no longer stay in the cache.
_EXPANDED_COLUMNS_PER_COMPONENT = 4  # Forming them pays only if several components use them.
_FEWEST_EXPANDED_FOR_SCORES = 8  # Columns. Scoring takes no sums, so it gains less from expanding.
_STARVED = 1e-4  # Of the lightest row. Such a component has only faint responsibilities.
_MOST_ATTEMPTS = 3  # One for each of the two rare cases in `expect`.


def expect(
    source: Source, densities: Densities, least: Array = NO_FLOOR, can_starve: bool = True
) -> Statistics:
    """The E-step, fused with the M-step's sums: each component's count, mean and scatter.

    The scatter need be accurate only down to the ``least`` variances that the M-step allows.
    """
    centres, cutoff = choose_centres(densities, source.totals.n_rows), NEGLIGIBLE
    for _ in range(_MOST_ATTEMPTS):
        with serial_blas(densities.product_width):
            summed = source.reduce(
                partial(block_statistics, densities, centres, cutoff), densities.cost
            )
        statistics = summed.centred(densities.means, least)
        # Two rare cases need the sums again: with the faint responsibilities that are all that a
        # starved component has, or about centres nearer the means.
        if cutoff == NEGLIGIBLE and can_starve and has_starved(statistics, source):
            cutoff *= 2
        elif statistics.is_accurate:
            break
        centres = statistics.centres
    return statistics


def has_starved(statistics: Statistics, source: Source) -> bool:
    starved = _STARVED * source.totals.least_weight
    return any(0 < n < starved for n in statistics.counts.tolist())


def choose_centres(densities: Densities, n_rows: float = math.inf) -> Array:
    """Where to take sums: about each mean, or about one origin if that saves work.

    Components with their own covariances share an origin only if few digits can cancel.
    """
    means = densities.means
    n_components, d = means.shape
    if densities.loadings is not None:  # Its pass finds an origin for itself.
        return means
    if n_components == 1 or d == 0 or n_rows * densities.cost < _SHORTEST_SHORTCUT:
        return means
    if densities.is_shared:
        return densities.origin
    widest = min(_EXPANDED_COLUMNS_PER_COMPONENT * n_components, _MOST_EXPANDED_COLUMNS)
    if densities.is_dense and d > widest:
        return means
    origin, factors = densities.origin, stacked(densities.precision_factors)
    is_near = compiled.matrices.magnification(origin, means, factors) < MOST_MAGNIFIED
    return origin if is_near else means


def block_statistics(
    densities: Densities, centres: Array, cutoff: float, block: Block
) -> Statistics:
    found = _backend_for(block, densities).statistics(block, densities, centres, cutoff)
    if math.isfinite(found.log_likelihood):
        return found
    if densities.in_float32:
        return block_statistics(densities._replace(in_float32=False), centres, cutoff, block)
    counted = block.counted()
    if counted.rows.shape[0] == 0:
        return found.emptied()
    if counted.rows.shape[0] < block.rows.shape[0]:
        return block_statistics(densities, centres, cutoff, counted)
    check_cells(block.rows)
    raise FitError(
        "Some rows are so far from every component that their squared distances overflow. "
        "Rescale X or remove those rows."
    )


def evaluator(
    densities: Densities, wanted: int, n_rows: float = math.inf
) -> Callable[[Block], AnyArray]:
    """A function that gives what is ``wanted`` for each row of a block: a number or a line."""
    is_wide = not densities.is_dense and densities.means.shape[1] >= _FEWEST_EXPANDED_FOR_SCORES
    may_expand = wanted != DISTANCES and (is_wide or densities.is_shared)  # Zero must be exact.
    centres = choose_centres(densities, n_rows) if may_expand else densities.means
    return partial(_evaluate, densities, centres, wanted)


def evaluate(densities: Densities, wanted: int, block: Block) -> AnyArray:
    """The same for a single block."""
    return evaluator(densities, wanted, block.rows.shape[0])(block)


def completed(densities: Densities, block: Block) -> AnyArray:
    """The rows with their gaps filled. That is done about each mean, so no origin is sought."""
    return _evaluate(densities, densities.means, COMPLETED, block)


def _evaluate(densities: Densities, centres: Array, wanted: int, block: Block) -> AnyArray:
    backend = _backend_for(block, densities)
    unweighted = block if block.weights is None else block._replace(weights=None)
    out, log_likelihood = backend.evaluate(unweighted, densities, centres, wanted)
    if not log_likelihood > _FAR:
        check_cells(block.counted().rows)
        xp = namespace(out)
        if wanted in (BEST, PROBABILITIES):
            nearer = block._replace(rows=_drawn_in(block.rows, densities))
            out, _ = backend.evaluate(nearer, densities, centres, wanted)
        elif wanted != COMPLETED:
            out = xp.where(xp.isnan(out), -math.inf if wanted == SCORES else math.inf, out)
    if wanted == BEST and densities.background:
        out = namespace(out).where(out == len(densities.means), -1.0, out)
    return out[:, 0] if wanted < N_NUMBERS else out


def _backend_for(block: Block, densities: Densities) -> ModuleType:
    is_compiled = isinstance(block.rows, np.ndarray) and densities.loadings is None
    return dispatch if is_compiled else array_api


def _drawn_in(rows: AnyArray, densities: Densities) -> AnyArray:
    """Move far rows straight towards the model, to where the same component still wins."""
    xp, origin = namespace(rows), densities.origin
    sizes = 1 / np.abs(stacked(densities.precision_factors)).max(axis=1).min(axis=0)
    reach = _REACH * (np.abs(densities.means - origin).max(axis=0) + sizes)
    origin, reach = to_device(origin, rows), to_device(reach, rows)
    with np.errstate(all="ignore"):
        centred = as_float64(rows) - origin
        shrink = xp.where(xp.isnan(centred), 1.0, reach / xp.abs(centred))
        shrink = xp.min(shrink, axis=1, keepdims=True)
        return xp.where(shrink < 1, origin + centred * shrink, as_float64(rows))
