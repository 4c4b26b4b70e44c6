"""The mixture of factor analysers (Ghahramani and Hinton 1996).

Each component has its own loadings, and all share the residual variances.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gmm_em._backends.records import Densities
from gmm_em._backends.statistics import Statistics
from gmm_em._data.training import SMALL_SUBSAMPLE, TrainingData
from gmm_em._distribution.geometry import DIAG
from gmm_em._distribution.loadings import joined
from gmm_em._distribution.parameters import LEAST_WEIGHT, Parameters
from gmm_em._models.covariance_models import LowRank
from gmm_em._models.degeneracy import describe_idle_components
from gmm_em._models.floor import measure_floor
from gmm_em._models.protocol import Model
from gmm_em._models.regularisers import Regulariser
from gmm_em._models.step import Step
from gmm_em._models.ties import ties_in
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas

_OF_BLUR = 1.5  # A floor must be higher than a blur, to keep components off a flag's two sides.


@dataclass(frozen=True)
class FactorModel(Model):
    covariance_model: LowRank
    regulariser: Regulariser

    can_starve = has_gradient = False

    def safeguarded(
        self, start: Parameters, data: TrainingData, statistics: Statistics | None = None
    ) -> Self:
        """With the start's number of factors."""
        return replace(self, covariance_model=LowRank(start.covariances.shape[1] - 1))

    def prepare(self, parameters: Parameters) -> Densities:
        return parameters.densities

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        """Weights and means go to their maximum, and the covariances take a step towards theirs.

        That is the step of EM for factor analysis with the factors' covariance set free, and then
        folded into the loadings (Liu, Rubin and Wu 1998), which is far quicker than the plain one.
        """
        assert previous
        assert statistics.factor_products is not None
        old, counts, means = previous.densities, statistics.counts, statistics.centres
        assert old.loadings is not None
        weights = np.maximum(counts / counts.sum(), LEAST_WEIGHT)
        scales, doubts = old.precision_factors, 1 / old.factor_precisions[:, :, None]
        slopes, shifts = old.loadings * doubts, (means - old.means) * scales
        with serial_blas():
            with_rows = statistics.factor_products / np.maximum(counts, LEAST_WEIGHT)[:, None, None]
            with_rows -= np.matvec(slopes, shifts)[:, :, None] * shifts[:, None]
            among_factors = with_rows @ slopes.mT + doubts * np.eye(doubts.shape[1])
            values, vectors = np.linalg.eigh(among_factors)
            values = np.maximum(values, doubts.min(axis=1))  # Only rounding makes one less.
            loadings = (vectors / np.sqrt(values[:, None])).mT @ with_rows / scales
        return self.from_loadings(
            weights, means, loadings, statistics.squares.sum(0) / counts.sum()
        )

    def from_loadings(
        self, weights: Array, means: Array, loadings: Array, variances: Array
    ) -> Parameters:
        """The residual variances are what the loadings leave of the pooled ones."""
        left = variances - np.einsum("k,kqj,kqj->j", weights, loadings, loadings)
        residuals = self.regulariser(np.maximum(left, 0)[None], DIAG)
        return Parameters.of(weights, means, joined(loadings, residuals), self.geometry, True)

    def objective(self, before: Parameters, statistics: Statistics, after: Parameters) -> float:
        return statistics.log_likelihood

    def count_parameters(self, n_components: int, d: int) -> int:
        return n_components * (d + 1) - 1 + self.covariance_model.n_parameters(n_components, d)

    def statistics_of(self, parameters: Parameters) -> Statistics:
        weights, loadings = parameters.weights, parameters.densities.loadings
        assert loadings is not None
        found = Statistics.at_means(
            weights, parameters.means, weights[:, None] * parameters.variances
        )
        found.factor_products = weights[:, None, None] * loadings
        return found

    def describe_faults(self, step: Step, data: TrainingData) -> str:
        return describe_idle_components(step, data)


def residual_floor(data: TrainingData) -> Array:
    """The least residual variances. Tied cells, such as dark pixels, must not pass for exact."""
    ties = data.subsample(SMALL_SUBSAMPLE).remembered(ties_in)
    blur = ties.mean_blur
    blur = np.where(ties.scales > 0, blur, np.median(blur))  # A constant column is like the rest.
    return np.maximum(data.remembered(measure_floor), _OF_BLUR * blur)
