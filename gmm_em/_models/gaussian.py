"""The Gaussian mixture fitted by maximum likelihood or, with a prior, by its posterior mode."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import Densities
from gmm_em._backends.statistics import ROUGHLY, Statistics
from gmm_em._data.training import TrainingData
from gmm_em._distribution.geometry import EMPTY
from gmm_em._distribution.noise import Noise
from gmm_em._distribution.parameters import LEAST_WEIGHT, Parameters
from gmm_em._distribution.validation import WEIGHT_ROUNDING
from gmm_em._models.borrowing import borrow, loans_differ, may_borrow
from gmm_em._models.covariance_models import CovarianceModel
from gmm_em._models.degeneracy import describe_idle_components
from gmm_em._models.floor import floor_for_rare_clusters
from gmm_em._models.given import NOTHING_FIXED, Fixed
from gmm_em._models.levels import LevelModel
from gmm_em._models.prior import PseudoRows
from gmm_em._models.protocol import Model
from gmm_em._models.regularisers import Floor, Regulariser
from gmm_em._models.safeguards import find_blur, subsample_for
from gmm_em._models.step import Step
from gmm_em._models.ties import blurred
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
    levels: LevelModel | None = None
    coverage: Array | None = None
    borrowed: PseudoRows | None = None
    blur: Array | None = None  # (K, d): that of each component's cells. See `ties`.
    #: Set for the last M-step, which blurs only one row's weight, to keep each variance positive.
    blurred_weight: float | None = None
    row_weight: float = 0.0  # That of one row, once there are safeguards.

    @property
    def least_blur(self) -> Array:
        return self.regulariser.variances + (0 if self.blur is None else self.blur.min(axis=0))

    def admit(self, start: Parameters) -> Parameters:
        if self.noise and start.noise_weight < WEIGHT_ROUNDING:
            start = start.changed(weights=start.weights * (1 - _FIRST_NOISE))
        if self.levels and start.levels is None:
            start = start.with_levels(np.tile(self.levels.even, (len(start.weights), 1)))
        return self.fixed.over(start)

    def prepare(self, parameters: Parameters) -> Densities:
        densities = parameters.densities
        if self.blur is not None and self.blurred_weight is None:
            densities = densities._replace(
                offsets=densities.offsets - densities.blur_costs(self.blur)
            )
        return self.noise.added_to(densities, parameters.noise_weight) if self.noise else densities

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        prior, fixed, counts = self.prior or self.borrowed, self.fixed, statistics.counts
        weights = self._weights(
            counts + prior.weight_counts if prior else counts, statistics.noise_count
        )
        levels = self.levels and self.levels.maximize(statistics.level_counts)
        if prior:
            statistics = prior.added_to_means(statistics)
        means = statistics.centres
        if fixed.means:
            statistics = statistics.about(means := fixed.means.over(means))
        scatter = statistics.squares
        if self.blur is not None:
            blurred = counts[:, None] if self.blurred_weight is None else self.blurred_weight
            scatter = self.geometry.widened(scatter, self.blur * blurred)
        if prior:
            counts, scatter = counts + prior.covariance_counts, scatter + prior.scatter
        covariances = self._covariances(counts, scatter, previous)
        return Parameters.of(weights, means, covariances, self.geometry, True, levels)

    def _weights(self, counts: Array, noise_count: float) -> Array:
        if self.fixed.weights:
            return self.fixed.shared_out(counts, noise_count)
        return np.maximum(counts / (sum(counts.tolist()) + noise_count), LEAST_WEIGHT)

    def _covariances(self, counts: Array, scatter: Array, previous: Parameters | None) -> Array:
        held = self.fixed.covariances
        if held and held.is_fixed.all():
            return held.values
        listed = counts.tolist()  # Quicker than NumPy, for so few.
        if min(listed) < (least := (sum(listed) or 1) * _EMPTY):
            counts = np.maximum(counts, least)  # An empty component has no scatter either.
        covariances = self.covariance_model.estimate(counts, scatter, self.regulariser, previous)
        return held.over(covariances) if held else covariances

    def objective(self, before: Parameters, statistics: Statistics, after: Parameters) -> float:
        total = statistics.log_likelihood
        if pseudo_rows := self.prior or self.borrowed:
            total += pseudo_rows.log_density(before)
        if self.levels:
            total += self.levels.log_prior(before.densities.level_logs)
        return total

    def nearest(
        self, weights: Array, means: Array, covariances: Array, near: Parameters
    ) -> Parameters:
        # An empty component must keep its covariance too.
        statistics = self.implied_statistics(np.maximum(weights, 2 * _EMPTY), means, covariances)
        found = self._plain.maximize(statistics, near._replace(is_feasible=False))
        return found.with_levels(self.levels and self.levels.normalised(near.levels))

    @cached_property
    def _plain(self) -> Self:
        return replace(self, prior=None, levels=None, borrowed=None, blur=None)

    def count_parameters(self, n_components: int, d: int) -> int:
        n_weights, n_means, n_matrices = (
            int((~held.is_fixed).sum()) if held else n_components for held in self.fixed
        )
        n_covariances = self.covariance_model.n_parameters(n_components, d)
        if self.fixed.covariances:
            n_covariances = n_covariances * n_matrices // len(self.fixed.covariances.is_fixed)
        # As in mclust, the noise's density counts as well as its weight.
        n_weights = max(n_weights + bool(self.noise) - 1, 0) + bool(self.noise)
        return (
            n_weights
            + n_means * d
            + n_covariances
            + (n_components * self.levels.n_free if self.levels else 0)
        )

    def safeguarded(
        self, start: Parameters, data: TrainingData, statistics: Statistics | None = None
    ) -> Self:
        """Only if the floor is "auto". ``statistics`` show the components' shapes, if at hand."""
        if not self._has_safeguards:
            return self
        held, totals = self.fixed.covariances, data.totals
        densities = self.prepare(start)
        counts = start.weights * totals.weight
        model = replace(self, borrowed=None)
        if may_borrow(counts, totals.row_weight, data.n_features):
            rows = subsample_for(data, len(counts)).source
            least = self.regulariser.variances * ROUGHLY
            statistics = statistics or passes.expect(rows, densities, least, can_starve=False)
            model = self.borrowing(counts, statistics, totals.row_weight)
        blur = find_blur(data, densities)
        if blur is not None and held:
            blur[held.is_fixed] = 0
        return replace(model, blur=blur, row_weight=totals.row_weight)

    def borrowing(self, counts: Array, statistics: Statistics, row_weight: float) -> Self:
        """With the pseudo-rows that components of these counts and shapes borrow."""
        if not self._has_safeguards:
            return self
        loan = borrow(self.covariance_model, self.regulariser, counts, statistics, row_weight)
        return replace(self, borrowed=loan)

    @property
    def _has_safeguards(self) -> bool:
        held = self.fixed.covariances
        are_given = self.geometry is EMPTY or (held and held.is_fixed.all())
        return isinstance(self.regulariser, Floor) and not (self.prior or are_given)

    def blurred(self, estimates: Parameters) -> Parameters:
        return estimates if self.blur is None else blurred(estimates, self.blur)

    def sharp(self) -> Self:
        return self if self.blur is None else replace(self, blurred_weight=self.row_weight)

    def revised(self, step: Step, data: TrainingData) -> Self | None:
        if not self.row_weight:
            return None
        lower = floor_for_rare_clusters(self.regulariser.variances, step.after, data)
        model = self if lower is None else replace(self, regulariser=Floor(lower))
        weight = data.totals.weight
        loan = model.borrowing(
            step.after.weights * weight, step.statistics, self.row_weight
        ).borrowed
        if lower is None and not loans_differ(self.borrowed, loan, step.after, weight):
            return None
        return model.safeguarded(step.after, data, step.statistics)

    def describe_faults(self, step: Step, data: TrainingData) -> str:
        is_adapted = self.prior and len(self.prior.means) > 1  # Its components need no rows.
        return "" if is_adapted else describe_idle_components(step, data)

    def thorough(self) -> Self:
        return replace(self, covariance_model=self.covariance_model.thorough())
