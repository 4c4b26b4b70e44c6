"""A search, on a subsample, for the optimum whose components best pass for real groups."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gmm_em._backends.records import FitError
from gmm_em._data.subsample import Subsample
from gmm_em._data.training import TrainingData
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.stopping import ROUGH_MARGIN
from gmm_em._models.covariance_models import covariance_model
from gmm_em._models.gaussian import GaussianModel
from gmm_em._runtime.arrays import Array
from gmm_em._starts.partitions import from_owners, respect_labels
from gmm_em._starts.search import moves
from gmm_em._starts.search.outliers import adopt_outliers
from gmm_em._starts.search.spikes import give_spare_to_spike
from gmm_em._starts.search.trial_starts import divisions, view, view_from_within
from gmm_em._starts.search.trials import SAME, Trial, tournament

_SIMPLER_STARTS = 4  # For the search with one covariance, whose winner joins the race.
_LEAST_ROWS, _ROWS_PER_COMPONENT = 4096, 32  # In the subsample.
_TRIAL_STEPS = 30  # Enough to tell one optimum from another.
_GROWN_STEPS = 4  # Between splitting and merging.
_MOST_MOVES = 3  # Times as many as may fail in a row.
_MOST_STEPS = 1000
# Leaders race again, on a subsample this many times larger, if they are this many errors apart.
_MOST_LEADERS, _LARGER, _LUCK = 4, 8, 4


class Effort(NamedTuple):
    n_starts: int = 8
    n_moves: int = 3  # That may fail in a row.
    n_searches: int = 1
    is_rough: bool = False  # Stop well short of the optimum, as for a first comparison.
    other_fits: Sequence[Parameters] = ()  # To race as well.


USUAL_EFFORT = Effort()


class Search:
    def __init__(
        self, data: TrainingData, model: GaussianModel, n_components: int, rng: np.random.Generator
    ) -> None:
        self.data, self.model, self.n_components, self.rng = data, model, n_components, rng
        self.spiked: Parameters | None = None  # The start, if a spike got a component in it.
        self.bar = -np.inf  # The least log-likelihood that a winner may have.
        fewest = model.covariance_model.fewest_rows(n_components, data.n_features)
        self.size = max(
            _LEAST_ROWS, 1 << max(_ROWS_PER_COMPONENT * n_components, 2 * fewest).bit_length()
        )
        self.subsample = self._draw(
            2 * self.size if data.totals.n_rows <= 2 * self.size else self.size
        )

    def best_start(self, effort: Effort) -> Parameters:
        """Race many starts, and then try moves from the winner."""
        if self.n_components == 1 and not self.model.noise:
            return self._from_division(np.zeros(len(self.subsample.weights), np.intp), self.model)
        if effort.is_rough and effort.n_starts == effort.n_moves == 0:
            return effort.other_fits[0].converted(self.model.geometry)
        ranking: list[Trial] = []
        for _ in range(effort.n_searches):
            ranking += self._improved(self._race(effort), effort.n_moves)
        if effort.n_searches > 1:
            ranking.sort(key=lambda trial: trial.merit, reverse=True)
        if not (ranking[0].error or ranking[0].has_heavy_tails):
            # The groups are as Gaussian as the model says, so the likelihood can be trusted.
            ranking.sort(key=lambda trial: trial.objective, reverse=True)
        if effort.is_rough:
            return self._winner(ranking).parameters
        if not self.subsample.is_everything:
            self._confirm(ranking)
        winner = self._finished(ranking)
        if not self.subsample.is_everything:
            adopted = adopt_outliers(
                self.data.source, self.subsample, self.model, winner.parameters
            )
            if adopted is not winner.parameters:
                return adopted
        self.spiked = give_spare_to_spike(winner, self.unspread, self.model)
        return self.spiked or winner.parameters

    def _draw(self, size: int) -> Subsample:
        subsample = self.unspread = self.data.subsample(size)
        return (
            subsample.spread
            if self.n_components > 1 and subsample.ties_matter(self.n_components)
            else subsample
        )

    def _race(self, effort: Effort) -> list[Trial]:
        geometry, starts, error = self.model.geometry, [], FitError("No start could be made.")
        for owners in divisions(
            self.subsample,
            self.model,
            self.n_components,
            effort.n_starts,
            self.rng,
        ):
            try:
                starts.append(self._from_division(owners, self.model))
            except FitError as failure:
                error = failure
        others = [*effort.other_fits, *self._simpler_fit(effort)]
        starts = [self._grown(parameters.converted(geometry)) for parameters in others] + starts
        if not starts:
            raise error
        trials = [self._trial(start) for start in starts]
        ranking = tournament(trials)
        ranking[0].advance(_TRIAL_STEPS)
        if len(trials) > len(
            others
        ):  # No merit makes up for a worse fit than the plainest start's.
            plain = trials[len(others)].advance(_TRIAL_STEPS)
            self.bar = plain.objective - ROUGH_MARGIN
            ranking.sort(key=lambda trial: trial.objective < self.bar)
        return ranking

    def _grown(self, start: Parameters) -> Parameters:
        """With components split, if it has too few."""
        if not (lack := self.n_components - len(start.weights)):
            return start
        points = self.subsample.with_levels(view_from_within(self.subsample, start))
        grown = moves.split(self._trial(start), lack, points, self.rng, most=lack)
        if len(grown.weights) < self.n_components:
            raise FitError("There are too few distinct rows for another component.")
        return grown

    def _simpler_fit(self, effort: Effort) -> list[Parameters]:
        """One covariance for all is easier to search, and what it finds a richer model should."""
        geometry = self.model.geometry
        if not geometry.is_dense or geometry.is_shared or effort.n_starts < USUAL_EFFORT.n_starts:
            return []
        tied = replace(self.model, covariance_model=covariance_model("tied"), prior=None)
        search = copy(self)
        search.model = tied
        try:
            return [search._winner(search._race(Effort(n_starts=_SIMPLER_STARTS))).parameters]
        except FitError:
            return []

    def _improved(self, ranking: list[Trial], patience: int) -> list[Trial]:
        n_failures = 0
        for _ in range(_MOST_MOVES * patience):
            n_failures = 0 if self._move(ranking, n_failures) else n_failures + 1
            if n_failures == patience:
                break
        return ranking

    def _move(self, ranking: list[Trial], n_failures: int = 0) -> bool:
        """Split some of the leader's components and merge as many. Put a better result first."""
        leader, rng = ranking[0], self.rng
        if leader.error:
            return False
        if n_failures == 0:
            points = view_from_within(self.subsample, leader.parameters)
        else:
            points = view(self.subsample, int(rng.integers(2**16)), self.model.geometry, rng)
        count = int(rng.integers(1, 2 + self.n_components // 2))
        try:
            grown = self._trial(
                moves.split(leader, count, self.subsample.with_levels(points), rng)
            ).advance(_GROWN_STEPS)
            if grown.error:
                return False
            rival = self._trial(moves.merge(grown, self.n_components)).chase(leader, _TRIAL_STEPS)
        except FitError:
            return False
        ranking.insert(
            0 if rival.merit > leader.merit + SAME and rival.objective > self.bar else 1, rival
        )
        return ranking[0] is rival and rival.merit > leader.merit + ROUGH_MARGIN

    def _confirm(self, ranking: list[Trial]) -> None:
        """Race the leaders again on a larger subsample, if luck could have ordered them."""
        n_rows, leaders = len(self.subsample.weights), ranking[:1]
        size = self.model.count_parameters(*ranking[0].parameters.means.shape)
        luck = size / n_rows + _LUCK / n_rows**0.5
        for trial in ranking[1:]:
            gaps = [abs(leader.merit - trial.merit) for leader in leaders]
            if len(leaders) < _MOST_LEADERS and gaps[0] < luck and min(gaps) > ROUGH_MARGIN:
                leaders.append(trial)
        larger = min(_LARGER * self.size, self.data.totals.n_rows // 3)
        if len(leaders) > 1 and larger > 1.5 * n_rows:
            self.subsample, self.bar = self._draw(larger), -np.inf
            ranking[:] = tournament([self._trial(leader.parameters) for leader in leaders])
            ranking[0].advance(_TRIAL_STEPS)
            self._move(ranking)

    def _finished(self, ranking: list[Trial]) -> Trial:
        winner = self._winner(ranking)
        step = winner.run.step
        assert step
        start = winner.model.thorough().maximize(
            step.statistics, step.after._replace(is_feasible=False)
        )
        finished = Trial(self.subsample, self.model, start, is_long=True).advance(_MOST_STEPS)
        return winner if finished.error else finished

    def _winner(self, ranking: list[Trial]) -> Trial:
        winner = next((trial for trial in ranking if not trial.error), ranking[0])
        if winner.error:
            raise winner.error
        return winner

    def _trial(self, start: Parameters) -> Trial:
        return Trial(self.subsample, self.model, start)

    def _from_division(self, owners: Array, model: GaussianModel) -> Parameters:
        owners = respect_labels(owners, self.subsample.block.labels, self.n_components)
        return from_owners(
            model.for_search(self.subsample), self.subsample, owners, self.n_components
        )
