"""The Gaussian mixture fitted by maximum likelihood."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gmm_em._backends.records import Densities
from gmm_em._backends.statistics import Statistics
from gmm_em._data.training import TrainingData
from gmm_em._distribution.geometry import Geometry
from gmm_em._distribution.parameters import LEAST_WEIGHT, Parameters
from gmm_em._models.covariance_models import CovarianceModel
from gmm_em._models.degeneracy import find_collapsed
from gmm_em._models.floor import floor_for_rare_clusters
from gmm_em._models.given import NOTHING, Given
from gmm_em._models.protocol import Model, Step
from gmm_em._models.regularisers import Floor, Regulariser
from gmm_em._runtime.arrays import Array

_EMPTY = 1e-200  # Of the total weight. Dividing by a smaller count could overflow.


@dataclass(frozen=True)
class GaussianModel(Model):
    covariance_model: CovarianceModel
    regulariser: Regulariser
    fixed: Given = NOTHING
    coverage: Array | None = None
    is_guarded: bool = False  # Whether a collapsed component makes a fit unsound.
    is_held_up: bool = False

    @property
    def geometry(self) -> Geometry:  # type: ignore[override]
        return self.covariance_model.geometry

    def prepare(self, parameters: Parameters) -> Densities:
        return parameters.densities

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        weights, means, covariances = self.fixed
        counts = statistics.counts
        total = sum(listed := counts.tolist())  # Quicker than NumPy on so few.
        has_empty = min(listed) < total * _EMPTY
        if weights is None:
            weights = np.maximum(counts / total, LEAST_WEIGHT) if has_empty else counts / total
        if means is None:
            means = statistics.centres
        else:
            statistics = statistics.about(means)
        if covariances is None:
            if has_empty:  # It has no scatter either.
                counts = np.maximum(counts, total * _EMPTY)
            covariances = self.covariance_model.estimate(
                counts, statistics.squares, self.regulariser, previous
            )
        return Parameters.of(weights, means, covariances, self.geometry, is_feasible=True)

    def objective(self, before: Parameters, statistics: Statistics, after: Parameters) -> float:
        return statistics.log_likelihood

    def nearest(
        self, weights: Array, means: Array, covariances: Array, near: Parameters
    ) -> Parameters:
        statistics = implied_statistics(weights, means, covariances, self)
        return self.maximize(statistics, near._replace(is_feasible=False))

    def count_parameters(self, n_components: int, d: int) -> int:
        return count_parameters(self.covariance_model, n_components, d, self.fixed)

    def degeneracy(self, step: Step, data: TrainingData) -> str:
        n_components, totals = len(step.after.weights), data.totals
        if (
            not self.is_guarded
            or self.fixed.covariances is not None
            or totals.n_labelled == totals.n_rows
        ):
            return ""  # Nothing was free to collapse.
        weights = step.statistics.counts, totals.row_weight, totals.least_weight
        is_collapsed = self.is_held_up or find_collapsed(step.after, *weights).any()
        if is_collapsed or len({mean.tobytes() for mean in step.after.means}) < n_components:
            n_distinct = len(np.unique(data.subsample(8192).filled, axis=0))
            if n_distinct < n_components:
                return (
                    f"n_components={n_components} is more than the {n_distinct} distinct rows "
                    "in X, so some components are empty or repeated."
                )
        if not is_collapsed:
            return ""
        return (
            f"No sound fit with n_components={n_components} was found: some components are "
            "empty, or collapsed onto too few rows to estimate their covariance"
            f"{', and are held up by a higher floor' if self.is_held_up else ''}. "
            "Use fewer components or a simpler covariance_type."
        )

    def revised(self, step: Step, data: TrainingData) -> Self | None:
        if not self.regulariser.keeps_climb or self.is_held_up:
            return None
        lower = floor_for_rare_clusters(self.regulariser.variances, step.after, data)
        return None if lower is None else replace(self, regulariser=Floor(lower))

    def thorough(self) -> Self:
        return replace(self, covariance_model=self.covariance_model.thorough())


def implied_statistics(
    weights: Array, means: Array, covariances: Array, model: Model
) -> Statistics:
    """Statistics of weight one whose M-step gives these parameters, if it can."""
    unregularised = model.regulariser.undo(covariances, model.geometry)
    counts = np.ones(1) if model.geometry.is_shared else weights
    scatter = model.geometry.scatter(unregularised, counts, means.shape[1])
    return Statistics.at_means(weights, means, scatter)


def count_parameters(
    covariance_model: CovarianceModel, n_components: int, d: int, fixed: Given = NOTHING
) -> int:
    sizes = n_components - 1, n_components * d, covariance_model.n_parameters(n_components, d)
    return sum(size for size, values in zip(sizes, fixed, strict=True) if values is None)
