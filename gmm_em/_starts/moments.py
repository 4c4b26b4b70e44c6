"""The data's own mean and covariance, from which a prior takes its defaults."""

import numpy as np

from gmm_em._data.sources import Unlabelled
from gmm_em._data.training import SMALL_SUBSAMPLE, TrainingData
from gmm_em._engine.run import Run
from gmm_em._engine.start import Beginning
from gmm_em._engine.stopping import Stopping
from gmm_em._models.covariance_models import covariance_model
from gmm_em._models.floor import measure_floor
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.regularisers import Floor
from gmm_em._runtime.arrays import Array
from gmm_em._starts.partitions import from_owners

_STOPPING = Stopping("likelihood", None, max_iter=200, accelerate=True)  # Only gaps need steps.


def sample_moments(
    data: TrainingData, is_dense: bool, is_floored: bool = True
) -> tuple[Array, Array]:
    """The mean, and the unbiased covariance or else the variances."""
    covariances = covariance_model("full" if is_dense else "diag")
    model = GaussianModel(
        covariances, Floor(data.remembered(measure_floor)), coverage=data.coverage
    )
    subsample = data.subsample(SMALL_SUBSAMPLE)
    start = from_owners(model, subsample, np.zeros(len(subsample.weights)), 1)
    rule = _STOPPING.rule(data.source, Beginning(model, start, is_near=True))
    run = Run(Unlabelled(data.source), model, start, accelerate=True)
    step = run.finish(rule, _STOPPING.max_iter) if data.has_gaps else run.advance(rule)
    weight, row = data.totals.weight, data.totals.row_weight
    scatter = step.after.covariances * weight if is_floored else step.statistics.squares
    return step.after.means[0], scatter[0] / max(weight - row, row)
