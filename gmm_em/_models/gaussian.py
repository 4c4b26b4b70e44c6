"""The Gaussian mixture fitted by maximum likelihood or, with a prior, by its posterior mode."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gmm_em._backends.records import Densities
from gmm_em._backends.statistics import Statistics
from gmm_em._data.training import TrainingData
from gmm_em._distribution.geometry import EMPTY, Geometry
from gmm_em._distribution.noise import Noise
from gmm_em._distribution.parameters import LEAST_WEIGHT, Parameters, is_positive_definite
from gmm_em._distribution.validation import WEIGHT_ROUNDING
from gmm_em._models.borrowing import borrow
from gmm_em._models.coordinates import is_unmoved
from gmm_em._models.covariance_models import CovarianceModel
from gmm_em._models.degeneracy import describe_idle_components
from gmm_em._models.floor import floor_for_rare_clusters
from gmm_em._models.given import NOTHING_FIXED, Fixed
from gmm_em._models.levels import LevelModel
from gmm_em._models.prior import PseudoRows
from gmm_em._models.protocol import Model, Step
from gmm_em._models.regularisers import Floor, Regulariser
from gmm_em._models.safeguards import Safeguards
from gmm_em._runtime.arrays import Array

_FIRST_NOISE = 0.1  # The noise's weight in a start that gives it none.
_NEAR_FLOOR = 1.01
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
    safeguards: Safeguards | None = None
    is_cautious: bool = False  # As for a first comparison of fits.
    #: In a search, components borrow afresh at each step, and this weight counts as one row.
    search_row_weight: float = 0

    @property
    def geometry(self) -> Geometry:  # type: ignore[override]
        return self.covariance_model.geometry

    def admit(self, start: Parameters) -> Parameters:
        if self.noise and start.noise_weight < WEIGHT_ROUNDING:
            start = start.changed(weights=start.weights * (1 - _FIRST_NOISE))
        if self.levels and start.levels is None:
            start = start.with_levels(np.tile(self.levels.even, (len(start.weights), 1)))
        return self.fixed.over(start)

    def prepare(self, parameters: Parameters) -> Densities:
        if self.noise:
            return self.noise.added_to(parameters.densities, parameters.noise_weight)
        return parameters.densities

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        prior, fixed, counts = self._pseudo_rows(statistics), self.fixed, statistics.counts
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
        if prior:
            counts, scatter = counts + prior.counts_for(len(counts)), scatter + prior.scatter
        covariances = self._covariances(counts, scatter, previous)
        return Parameters.of(weights, means, covariances, self.geometry, True, levels)

    def _pseudo_rows(self, statistics: Statistics) -> PseudoRows | None:
        if self.prior or not self.search_row_weight:
            return self._frozen_rows
        counts, d = statistics.counts, statistics.centres.shape[1]
        return borrow(
            self.covariance_model,
            self.regulariser,
            counts,
            lambda: statistics,
            self.search_row_weight,
            d,
        )

    @property
    def _frozen_rows(self) -> PseudoRows | None:
        return self.prior or (self.safeguards.borrowed if self.safeguards else None)

    def _weights(self, counts: Array, noise_count: float) -> Array:
        if self.fixed.weights:
            return self.fixed.shared_out(counts, noise_count)
        return np.maximum(counts / (sum(counts.tolist()) + noise_count), LEAST_WEIGHT)

    def _covariances(self, counts: Array, scatter: Array, previous: Parameters | None) -> Array:
        held = self.fixed.covariances
        if held and held.is_fixed.all():
            return held.values
        if self.safeguards and self.safeguards.held_covariances is not None:
            return self.safeguards.held_covariances
        if min(listed := counts.tolist()) < (least := (sum(listed) or 1) * _EMPTY):
            counts = np.maximum(counts, least)  # An empty component has no scatter either.
        covariances = self.covariance_model.estimate(counts, scatter, self.regulariser, previous)
        return held.over(covariances) if held else covariances

    def objective(self, before: Parameters, statistics: Statistics, after: Parameters) -> float:
        total = statistics.log_likelihood
        if pseudo_rows := self._frozen_rows:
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
        safeguards = self.safeguards and self.safeguards._replace(borrowed=None)
        return replace(self, prior=None, levels=None, safeguards=safeguards, search_row_weight=0)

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
        return (
            n_weights
            + n_means * d
            + n_covariances
            + (n_components * self.levels.n_free if self.levels else 0)
        )

    def count_saved_by_merger(self, n_components: int, d: int) -> int:
        """How many free numbers a fit with one component fewer lacks."""
        return self.count_parameters(n_components, d) - self.count_parameters(n_components - 1, d)

    def for_search(self, row_weight: float) -> Self:
        """With components that borrow afresh at each step, given the weight of one row."""
        return replace(self, search_row_weight=row_weight)

    def safeguarded(
        self, start: Parameters, data: TrainingData, least: Array | None = None
    ) -> Self:
        """With safeguards that suit this start, if the floor is "auto" and they have a use."""
        held = self.fixed.covariances
        are_given = self.geometry is EMPTY or (held and held.is_fixed.all())
        if not isinstance(self.regulariser, Floor) or self.prior or are_given:
            return self
        least = self.regulariser.variances if least is None else least
        safeguards = Safeguards.suited_to(
            start, self.prepare(start), self.covariance_model, least, data, self.is_cautious
        )
        return replace(self, regulariser=safeguards.floor, safeguards=safeguards)

    @property
    def has_tie_floors(self) -> bool:
        return bool(self.safeguards and self.safeguards.floor.stack is not None)

    def rests_on_ties(self, parameters: Parameters) -> bool:
        """Whether a covariance is held up by the floor for tied values."""
        floors = self.safeguards and self.safeguards.floor.stack
        return floors is not None and not is_positive_definite(
            parameters.covariances - _NEAR_FLOOR * floors
        )

    def holding_covariances(self, covariances: Array) -> Self:
        assert self.safeguards
        return replace(self, safeguards=self.safeguards._replace(held_covariances=covariances))

    def revised(self, step: Step, data: TrainingData) -> Self | None:
        if not self.safeguards or self.safeguards.held_covariances is not None:
            return None
        lower = floor_for_rare_clusters(self.regulariser.variances, step.after, data)
        start = self.safeguards.start
        if lower is None and (step.before is start or is_unmoved(start, step.after)):
            return None  # The run has ended where these safeguards were set.
        model = self.safeguarded(step.after, data, lower)
        assert model.safeguards
        would_change = model.safeguards.would_change(
            step.after, self.safeguards, data.totals.weight
        )
        return model if lower is not None or would_change else None

    def describe_faults(self, step: Step, data: TrainingData) -> str:
        is_adapted = self.prior and len(self.prior.means) > 1  # Its components need no rows.
        return "" if is_adapted else describe_idle_components(step, data)

    def thorough(self) -> Self:
        return replace(self, covariance_model=self.covariance_model.thorough())
