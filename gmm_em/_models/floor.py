"""The first part of ``reg_covar="auto"``: the least variance that each column can really have."""

from functools import partial
from typing import Any

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import BEST, Densities
from gmm_em._data.blocks import Block
from gmm_em._data.sources import Source
from gmm_em._data.training import ENOUGH_CELLS, SMALL_SUBSAMPLE, TrainingData
from gmm_em._distribution.parameters import Parameters
from gmm_em._models.ties import Ties, find_ties, ties_in
from gmm_em._runtime.arrays import Array, namespace, to_device

_ROUNDING = 6  # A column whose range is this few units in the last place is constant.
_FLOOR_FRACTION = 1e-6  # Of a column's squared scale.
_FAR_LOWER = 4  # A floor is replaced only by one this many times lower.
_FEWEST_MEASURED = 256  # Fewer rows may not show a column's scale.


def measure_floor(data: TrainingData) -> Array:
    subsample = data.subsample(SMALL_SUBSAMPLE)
    variances = _floors(subsample.block, subsample.dtype, subsample.remembered(ties_in))
    if (is_flat := variances == 0).any():  # In the subsample; it may have missed something.
        by_range = _floors_by_range(data.summary.low, data.summary.high, data.source.dtype)
        variances[is_flat] = by_range[is_flat]
    return np.clip(variances, 1e-300, 1e300)


def floor_for_rare_clusters(
    floor: Array, parameters: Parameters, data: TrainingData
) -> Array | None:
    """A lower floor, if this one holds up components whose rows the subsample missed."""
    n_rows, weights = data.totals.n_rows, parameters.weights
    is_missed = _rests_on(floor, parameters).any(axis=1) & (
        weights * SMALL_SUBSAMPLE < ENOUGH_CELLS
    )
    if n_rows <= SMALL_SUBSAMPLE or not is_missed.any():
        return None
    chances = np.where(is_missed, ENOUGH_CELLS / np.maximum(weights * n_rows, 1), 0)
    favour = partial(_chance_by_component, parameters.densities, chances)
    found = _floors(data.source.subsample(SMALL_SUBSAMPLE, favour), data.source.dtype)
    is_lower = (found > 0) & (found < floor / _FAR_LOWER)
    return np.where(is_lower, found, floor) if is_lower.any() else None


def floor_after_batch(
    floor: Array, was_constant: Array, parameters: Parameters, batch: Source, dtype: Any
) -> Array:
    """Let a stream's later rows show a finer scale than its first ones did."""
    if not (_rests_on(floor, parameters).any(axis=0) | was_constant).any():
        return floor
    block = batch.subsample(SMALL_SUBSAMPLE)
    found = _floors(block, dtype) * (len(block.rows) >= _FEWEST_MEASURED)
    seen = np.vstack([parameters.means[0], block.rows])
    by_range = _floors_by_range(np.fmin.reduce(seen), np.fmax.reduce(seen), dtype)
    np.copyto(found, by_range, where=was_constant & (found == 0))
    return np.where((found > 0) & (was_constant | (found < floor / _FAR_LOWER)), found, floor)


def constant_columns(floor: Array, parameters: Parameters, dtype: Any) -> Array:
    """Which columns have the floor of a constant one."""
    value = parameters.means[0]
    return np.abs(floor / _floors_by_range(value, value, dtype) - 1) < 1e-5


def floor_without_rows(parameters: Parameters) -> Array:
    """For a model that was not fitted here. A batch may be too small to measure."""
    return _FLOOR_FRACTION * parameters.variances.min(axis=0) * np.ones(parameters.means.shape[1])


def _rests_on(floor: Array, parameters: Parameters) -> Array:
    return parameters.variances < 2 * floor


@np.errstate(over="ignore")
def _floors(block: Block, dtype: Any, ties: Ties | None = None) -> Array:
    """The least variance that a cluster can really have in each column; 0 if it is constant."""
    scales = (ties or find_ties(block)).scales
    sizes = np.fmin.reduce(np.abs(block.rows), initial=np.inf)
    return np.where(
        scales > 0, np.maximum(_FLOOR_FRACTION * scales**2, (np.finfo(dtype).eps * sizes) ** 2), 0
    )


@np.errstate(over="ignore")
def _floors_by_range(low: Array, high: Array, dtype: Any) -> Array:
    """For columns that show no spread but their range or, if constant, not even that."""
    varies = high - low > _ROUNDING * np.finfo(dtype).eps * np.abs(high)
    return _FLOOR_FRACTION * np.where(varies, high - low, np.where(high != 0, high, 1.0)) ** 2


def _chance_by_component(densities: Densities, chances: Array, block: Block) -> Array:
    xp, owners = namespace(block.rows), passes.evaluate(densities, BEST, block)
    return xp.take(to_device(chances, block.rows), xp.astype(owners, xp.int64))
