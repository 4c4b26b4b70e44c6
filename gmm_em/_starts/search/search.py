"""Finding which rows belong together: propose, race, refine and promote.

A search may use any device that helps, since it hands over only a start.
"""

import math
from functools import cached_property

import numpy as np

from gmm_em._data.training import TrainingData
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.stopping import AUTO_TOL, gain_by_chance
from gmm_em._models.protocol import Model
from gmm_em._models.safeguards import holds_answers
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas
from gmm_em._starts.partitions import from_owners
from gmm_em._starts.search.budget import Budget, Effort
from gmm_em._starts.search.covering import covering
from gmm_em._starts.search.moves import has_spare
from gmm_em._starts.search.outliers import adopt_outliers
from gmm_em._starts.search.points import GAUSSIAN, HEAVY_TAILS, Points
from gmm_em._starts.search.promotion import POLISHING, polished, promoted
from gmm_em._starts.search.proposals import PROPOSALS, by_density
from gmm_em._starts.search.race import leaders, race
from gmm_em._starts.search.spikes import spare_given_to_spike
from gmm_em._starts.search.trials import Trial

# Per row. A step that gains less ends the fit: among separate groups EM converges at once, and a
# spare component only follows noise.
_GAIN_WHEN_APART, _GAIN_WITH_SPARE = 1e-6, 2e-4
_SPARE_BY_CHANCE = 0.01  # The second is at most this share of what chance gains a fit.
# The rows look like one cloud if the heaviest tenth of the components holds most of the weight.
_ONE_CLOUD, _FEW = 0.8, 10


class Search:
    def __init__(self, data: TrainingData, model: Model, n_components: int, effort: Effort) -> None:
        self.data, self.model, self.n_components, self.effort = data, model, n_components, effort
        self.budget = Budget.of(data, model.geometry, n_components, effort.share)
        self.subsample = data.subsample(self.budget.n_rows)

    @cached_property
    def points(self) -> Points:
        freedom = HEAVY_TAILS if self.effort.wants_groups else GAUSSIAN
        return Points(self.subsample, self.model, self.n_components, self.budget, freedom)

    def start(self, rng: np.random.Generator, n_searches: int = 1) -> tuple[Parameters, float]:
        """Parameters near the optimum of all the rows, and the gain at which a run may stop."""
        data, model, n_components = self.data, self.model, self.n_components
        if n_components == 1 and not model.noise:
            return from_owners(model, self.subsample, np.zeros(len(self.subsample.weights)), 1), 0
        with serial_blas():
            if cover := covering(self.points, n_components, rng):
                return promoted(data, self.points, *cover), math.inf if holds_answers(data) else 0
            winner = self._best(rng, n_searches)
            last_gain, is_rough = self._last_gain(winner), self.effort.is_rough
            start = spare_given_to_spike(winner) or polished(winner, is_rough, last_gain)
            if holds_answers(data):
                return start, math.inf
            start = promoted(data, self.points, start, winner.owners, winner.overlap, last_gain)
            return adopt_outliers(data, self.points, start, rng), last_gain

    def _last_gain(self, winner: Trial) -> float:
        """A step that gains less than this, per row, has left nothing that is worth another."""
        if winner.is_apart:
            return _GAIN_WHEN_APART
        if not (self.effort.wants_groups and has_spare(winner)):
            return 0.0
        # A component that is spare in the subsample may not be among all the rows.
        chance = gain_by_chance(self.model, winner.means, self.data.totals.n_counted)
        return min(_GAIN_WITH_SPARE, _SPARE_BY_CHANCE * chance)

    def division(self, rng: np.random.Generator, n_searches: int = 1) -> Array:
        """Only the component of each row of the subsample."""
        labels = self.subsample.block.labels
        if labels is not None and labels.min() >= 0:
            return labels
        if self.n_components == 1:
            return np.zeros(len(self.subsample.weights), np.int64)
        with serial_blas():
            return self._best(rng, n_searches).owners

    def _best(self, rng: np.random.Generator, n_searches: int) -> Trial:
        winner = max((self.winner(rng) for _ in range(n_searches)), key=lambda t: t.score)
        return self._unless_one_cloud(winner, rng)

    def winner(self, rng: np.random.Generator) -> Trial:
        with serial_blas():
            *_, winner = leaders(race(self.points, self.n_components, rng, PROPOSALS), rng)
        return winner

    def _unless_one_cloud(self, winner: Trial, rng: np.random.Generator) -> Trial:
        """With heavy tails, one component can take a whole cloud and leave the others a few rows.

        A Gaussian fit that shares the cloud out is then tried as a rival.
        """
        heaviest = np.sort(winner.weights)[::-1][: 1 + self.n_components // _FEW].sum()
        if heaviest < _ONE_CLOUD or winner.is_apart or not self.effort.wants_groups:
            return winner
        winner = winner.as_gaussian()
        rivals = winner, race(winner.points, self.n_components, rng, [by_density])
        limits = self.budget.limited(POLISHING), AUTO_TOL["likelihood"]
        return max(rivals, key=lambda trial: trial.climb(*limits).score)
