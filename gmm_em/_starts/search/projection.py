"""A wide table's main directions, in which a search costs little.

With few rows for its columns, a component borrows most of its covariance. Only where the rows lie
can then tell groups apart, and the directions of most variance show that.
"""

import numpy as np
lazy from sklearn.utils.extmath import randomized_range_finder

from gmm_em._data.in_memory import ArraySource
from gmm_em._data.subsample import Subsample
from gmm_em._data.training import TrainingData
from gmm_em._models.floor import measure_floor
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.regularisers import Floor
from gmm_em._runtime.threads import serial_blas

_FEWEST_COLUMNS = 100  # Below, factoring a covariance costs too little to matter.
_ROWS_PER_COLUMN = 6  # For each component. With more, it has a shape of its own.
_LEAST_DIRECTIONS, _DIRECTIONS_PER_COMPONENT = 12, 2  # The means span one each; some are spare.
_POWER_STEPS = 3  # The directions need only be roughly the main ones.


def is_wide(data: TrainingData, model: GaussianModel, n_components: int) -> bool:
    d = data.n_features
    has_few_rows = data.totals.n_rows < _ROWS_PER_COLUMN * n_components * d
    is_narrowed = d >= max(_FEWEST_COLUMNS, 2 * _DIRECTIONS_PER_COMPONENT * n_components)
    return model.geometry.is_dense and has_few_rows and is_narrowed and not model.noise


def projected(
    subsample: Subsample, model: GaussianModel, n_components: int
) -> tuple[TrainingData, GaussianModel]:
    """The rows along their principal axes, and a model for them."""
    tame = subsample.tamed()
    count = max(_LEAST_DIRECTIONS, _DIRECTIONS_PER_COMPONENT * n_components)
    with serial_blas():
        weighted = tame.T * np.sqrt(subsample.weights)
        axes = randomized_range_finder(
            weighted,
            size=count,
            n_iter=_POWER_STEPS,
            power_iteration_normalizer="QR",
            random_state=0,
        )
        data = TrainingData(ArraySource(subsample.block._replace(rows=tame @ axes)))
    return data, GaussianModel(
        model.covariance_model, Floor(data.remembered(measure_floor)), levels=model.levels
    )
