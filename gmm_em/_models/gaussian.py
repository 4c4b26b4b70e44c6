"""The Gaussian mixture fitted by maximum likelihood or, with a prior, by its posterior mode."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gmm_em._backends.records import Densities
from gmm_em._backends.statistics import Statistics
from gmm_em._data.training import TrainingData
from gmm_em._distribution.geometry import Geometry
from gmm_em._distribution.noise import Noise
from gmm_em._distribution.parameters import LEAST_WEIGHT, Parameters
from gmm_em._distribution.validation import WEIGHT_ROUNDING
from gmm_em._models.covariance_models import CovarianceModel
from gmm_em._models.degeneracy import find_collapsed
from gmm_em._models.floor import floor_for_rare_clusters
from gmm_em._models.given import NOTHING_FIXED, Fixed
from gmm_em._models.prior import PseudoRows
from gmm_em._models.protocol import Model, Step
from gmm_em._models.regularisers import Floor, Regulariser
from gmm_em._runtime.arrays import Array

_FIRST_NOISE = 0.1  # The noise's weight in a start that gives it none.
_EMPTY = 1e-200  # Of the total weight. Dividing by a smaller count could overflow.


@dataclass(frozen=True)
class GaussianModel(Model):
    covariance_model: CovarianceModel
    regulariser: Regulariser
    fixed: Fixed = NOTHING_FIXED
    prior: PseudoRows | None = None
    noise: Noise | None = None
    coverage: Array | None = None
    is_guarded: bool = False  # Whether a collapsed component makes a fit unsound.
    is_held_up: bool = False

    @property
    def geometry(self) -> Geometry:  # type: ignore[override]
        return self.covariance_model.geometry

    def admit(self, start: Parameters) -> Parameters:
        if self.noise and start.noise_weight < WEIGHT_ROUNDING:
            start = start.changed(weights=start.weights * (1 - _FIRST_NOISE))
        return self.fixed.over(start)

    def prepare(self, parameters: Parameters) -> Densities:
        if self.noise:
            return self.noise.added_to(parameters.densities, parameters.noise_weight)
        return parameters.densities

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        prior, fixed, counts = self.prior, self.fixed, statistics.counts
        weights = self._weights(
            counts + prior.weight_counts if prior else counts, statistics.noise_count
        )
        if prior:
            statistics = prior.added_to_means(statistics)
        means = statistics.centres
        if fixed.means:
            statistics = statistics.about(means := fixed.means.over(means))
        scatter = statistics.squares
        if prior:
            counts, scatter = counts + prior.covariance_counts, scatter + prior.scatter
        covariances = self._covariances(counts, scatter, previous)
        return Parameters.of(weights, means, covariances, self.geometry, is_feasible=True)

    def _weights(self, counts: Array, noise_count: float) -> Array:
        if self.fixed.weights:
            return self.fixed.shared_out(counts, noise_count)
        return np.maximum(counts / (sum(counts.tolist()) + noise_count), LEAST_WEIGHT)

    def _covariances(self, counts: Array, scatter: Array, previous: Parameters | None) -> Array:
        held = self.fixed.covariances
        if held and held.is_fixed.all():
            return held.values
        if min(listed := counts.tolist()) < (least := (sum(listed) or 1) * _EMPTY):
            counts = np.maximum(counts, least)  # An empty component has no scatter either.
        covariances = self.covariance_model.estimate(counts, scatter, self.regulariser, previous)
        return held.over(covariances) if held else covariances

    def objective(self, before: Parameters, statistics: Statistics, after: Parameters) -> float:
        return statistics.log_likelihood + (self.prior.log_density(before) if self.prior else 0.0)

    def nearest(
        self, weights: Array, means: Array, covariances: Array, near: Parameters
    ) -> Parameters:
        model = replace(self, prior=None) if self.prior else self
        statistics = model.implied_statistics(weights, means, covariances)
        return model.maximize(statistics, near._replace(is_feasible=False))

    def implied_statistics(self, weights: Array, means: Array, covariances: Array) -> Statistics:
        """Statistics of weight one whose M-step, with no prior, gives these if it can."""
        unregularised = self.regulariser.undo(covariances, self.geometry)
        scatter = self.geometry.scatter(unregularised, weights, means.shape[1])
        return Statistics.at_means(
            weights, means, scatter, max(1 - weights.sum(), 0) if self.noise else 0
        )

    def count_parameters(self, n_components: int, d: int) -> int:
        n_weights, n_means, n_matrices = (
            int((~held.is_fixed).sum()) if held else n_components for held in self.fixed
        )
        n_covariances = self.covariance_model.n_parameters(n_components, d)
        if self.fixed.covariances:
            n_covariances = n_covariances * n_matrices // len(self.fixed.covariances.is_fixed)
        # As in mclust, the noise's density counts as well as its weight.
        n_weights = max(n_weights + bool(self.noise) - 1, 0) + bool(self.noise)
        return n_weights + n_means * d + n_covariances

    def degeneracy(self, step: Step, data: TrainingData) -> str:
        n_components, totals = len(step.after.weights), data.totals
        if (
            not self.is_guarded
            or self.fixed.covariances
            or self.prior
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
        if not self.regulariser.keeps_climb or self.is_held_up or self.prior:
            return None
        lower = floor_for_rare_clusters(self.regulariser.variances, step.after, data)
        return None if lower is None else replace(self, regulariser=Floor(lower))

    def thorough(self) -> Self:
        return replace(self, covariance_model=self.covariance_model.thorough())
