"""How thin each component may be in the columns that have tied values."""

import numpy as np

from gmm_em._backends import passes
from gmm_em._data.sources import Unlabelled
from gmm_em._data.subsample import Subsample
from gmm_em._data.training import SMALL_SUBSAMPLE, TrainingData
from gmm_em._distribution.geometry import DIAG, FULL, SPHERICAL
from gmm_em._distribution.parameters import LEAST_WEIGHT, Parameters, is_positive_definite
from gmm_em._models.floor import measure_floor
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas

# A value is a real spike for a component that is mostly that value, if another has little of it.
_MOSTLY, _LITTLE = 0.7, 0.25
# No floor is above this fraction of the whole table's covariance, in any direction. So a flag
# that is spread over the components at random keeps its own small variance in each.
_MOST_OF_TOTAL = 0.8
_THINNEST = 1e-10  # Of a floor, in a direction where the table has no spread at all.


def tie_variances(subsample: Subsample, owners: Array, n_components: int) -> Array:
    """(K, d): the mean variance that each component's cells have for being tied."""
    positions = [column.position for column in subsample.ties]
    variances = np.zeros((n_components, subsample.block.rows.shape[1]))
    is_seen = ~np.isnan(subsample.block.rows[:, positions])
    sums, totals = np.split(
        subsample.sums_by(owners, np.hstack([subsample.tie_variances, is_seen]), n_components),
        2,
        axis=1,
    )
    # A component with no rows here gets the mean of the others'.
    variances[:, positions] = np.where(totals > 0, sums, sums.sum(axis=0)) / np.where(
        totals > 0, totals, totals.sum(axis=0) + LEAST_WEIGHT
    )
    return variances


def sharpen_spikes(variances: Array, subsample: Subsample, owners: Array) -> None:
    """Where a spike is a component's own, only the step of the grid limits its variance."""
    for column in subsample.ties:
        codes = np.flatnonzero(column.is_common & (column.widths > column.steps))
        if len(codes) == 0:
            continue
        is_held = np.column_stack(
            [column.codes[:, None] == codes, column.codes < len(column.values)]
        )
        held = subsample.sums_by(owners, is_held, len(variances))
        seen = np.flatnonzero(held[:, -1])
        fractions = held[seen, :-1] / held[seen, -1:]
        lines, spikes = np.nonzero(
            (fractions > _MOSTLY) & (fractions.min(axis=0, initial=1) < _LITTLE)
        )
        variances[seen[lines], column.position] = column.steps[codes[spikes]] ** 2 / 4


def tie_floors(
    variances: Array, parameters: Parameters, least: Array, data: TrainingData, is_capped: bool
) -> Array:
    """A stack of floors from those variances, no lower than the ``least`` of any column."""
    geometry, d = parameters.geometry, data.n_features
    total = (
        _MOST_OF_TOTAL * data.remembered(_total_covariance, geometry.is_dense)
        if is_capped
        else np.inf
    )
    if not geometry.is_dense:
        floors = np.minimum(variances, total)
        return floors.min(axis=1, keepdims=True) if geometry is SPHERICAL else floors
    floors = geometry.convert(variances + least, DIAG, parameters.weights, d)
    if not is_capped or is_positive_definite(total - floors):
        return floors
    with serial_blas(d):
        units = np.sqrt(FULL.diagonals(floors))[:, :, None]
        values, vectors = np.linalg.eigh((total + np.diag(least)) / units / units.mT)
        roots = units * vectors * np.sqrt(np.clip(values, _THINNEST, 1))[:, None]
        return roots @ roots.mT


def _total_covariance(data: TrainingData, is_dense: bool) -> Array:
    """From one step of EM for one component, which is exact if no cell is missing."""
    centre, spread = data.subsample(SMALL_SUBSAMPLE).units
    scales = np.maximum(
        np.where(np.isfinite(spread), spread, 0) ** 2, data.remembered(measure_floor)
    )
    guess = Parameters.of(np.ones(1), centre[None], scales[None], DIAG).converted(
        FULL if is_dense else DIAG
    )
    return (
        passes.expect(Unlabelled(data.source), guess.densities, scales).squares / data.totals.weight
    )
