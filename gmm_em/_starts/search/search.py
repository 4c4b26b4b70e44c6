"""A search, on a subsample, for the optimum whose components best pass for real groups."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from gmm_em._backends.records import BEST, FitError
from gmm_em._data.subsample import Subsample
from gmm_em._data.training import TrainingData
from gmm_em._distribution import scoring
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.acceleration import Memory
from gmm_em._engine.stopping import MANY_COMPONENTS, ROUGH_MARGIN
from gmm_em._models.covariance_models import covariance_model
from gmm_em._models.gaussian import GaussianModel
from gmm_em._runtime.arrays import Array
from gmm_em._starts.partitions import from_owners, respect_labels
from gmm_em._starts.search import moves
from gmm_em._starts.search.finishing import finished
from gmm_em._starts.search.outliers import adopt_outliers
from gmm_em._starts.search.projection import is_wide, projected
from gmm_em._starts.search.spikes import give_spare_to_spike
from gmm_em._starts.search.trial_starts import divisions, view, view_from_within
from gmm_em._starts.search.trials import SAME, Trial, tournament

_SIMPLER_STARTS = 4  # For the search with one covariance, whose winner joins the race.
_LEAST_ROWS, _ROWS_PER_COMPONENT = 4096, 32  # In the subsample.
_TRIAL_STEPS = 30  # Enough to tell one optimum from another.
_GROWN_STEPS = 4  # Between splitting and merging.
_MOST_MOVES = 3  # Times as many as may fail in a row.

_AGREEING_STARTS = 3  # One for each of the first views.

_GAUSSIAN_KURTOSIS = 0.15  # An excess that a slightly wrong covariance model alone can cause.

_MOST_REPAIRS = 3  # Moves by which a first start may become clear-cut.

# Leaders race again, on a subsample this many times larger, if they are this many errors apart.
_MOST_LEADERS, _LARGER, _LUCK = 4, 8, 2


class Effort(NamedTuple):
    n_starts: int = 8
    n_moves: int = 3  # That may fail in a row.
    n_searches: int = 1
    is_rough: bool = False  # Stop well short of the optimum, as for a first comparison.
    other_fits: Sequence[Parameters] = ()  # To race as well.


USUAL_EFFORT = Effort()
# Each start of many components is itself a sample of many small choices, so starts differ little.
_CROWDED_STARTS, _CROWDED_STEPS = 2, 8
_CROWDED_SPLITS = 6  # One component in so many, at most: merging back takes a pass for each round.


class Search:
    def __init__(
        self, data: TrainingData, model: GaussianModel, n_components: int, rng: np.random.Generator
    ) -> None:
        self.data, self.model, self.n_components, self.rng = data, model, n_components, rng
        self.spiked: Parameters | None = None  # The start, if a spike got a component in it.
        self.memory: Memory = ()  # What the start's own run learnt of the objective's curvature.
        self.is_crowded = n_components >= MANY_COMPONENTS
        self.n_steps = _CROWDED_STEPS if self.is_crowded else _TRIAL_STEPS
        self.error = FitError("No start could be made.")
        self.bar = -np.inf  # The least log-likelihood that a winner may have.
        fewest = model.covariance_model.fewest_rows(n_components, data.n_features)
        self.size = max(
            _LEAST_ROWS, 1 << max(_ROWS_PER_COMPONENT * n_components, 2 * fewest).bit_length()
        )
        self.subsample = self._draw(
            2 * self.size
            if data.totals.n_rows <= 2 * self.size and not self.is_crowded
            else self.size
        )

    def best_start(self, effort: Effort) -> Parameters:
        """Race many starts, and then try moves from the winner."""
        if self.n_components == 1 and not self.model.noise:
            return self._from_division(np.zeros(len(self.subsample.weights), np.intp), self.model)
        if effort.is_rough and effort.n_starts == effort.n_moves == 0:
            return effort.other_fits[0].converted(self.model.geometry)
        if is_wide(self.data, self.model, self.n_components) and not effort.other_fits:
            return self._with_outliers(self._from_projection(effort))
        if self.is_crowded:
            effort = effort._replace(
                n_starts=min(effort.n_starts, _CROWDED_STARTS), n_moves=min(effort.n_moves, 1)
            )
        ranking = self._ranking(effort)
        if effort.is_rough:
            return self._winner(ranking).parameters
        if not self.subsample.is_everything and len(ranking) > 1:
            self._confirm(ranking)
        winner = self._finished(ranking)
        if (adopted := self._with_outliers(winner.parameters)) is not winner.parameters:
            return adopted
        self.spiked = give_spare_to_spike(winner, self.unspread, self.model)
        if not self.spiked and self.subsample is self.unspread and winner.run.accelerator:
            self.memory = winner.run.accelerator.memory
        return self.spiked or winner.parameters

    def _ranking(self, effort: Effort) -> list[Trial]:
        """The trials, best first; or one alone, if the first few leave no doubt."""
        ranking: list[Trial] = []
        for _ in range(effort.n_searches):
            coming, trials = self._trials(effort), list[Trial]()
            if effort.n_searches == 1 and not effort.is_rough:
                for count, settle in (1, self._clear_cut), (_AGREEING_STARTS - 1, self._agreed):
                    trials += filter(None, islice(coming, count))
                    if trials and (settled := settle(trials)):
                        return [settled]
            ranking += self._improved(
                self._race([*trials, *filter(None, coming)], effort), effort.n_moves
            )
        if effort.n_searches > 1:
            ranking.sort(key=lambda trial: trial.merit, reverse=True)
        if len(ranking) > 1 and not (ranking[0].error or ranking[0].has_heavy_tails):
            # The groups are as Gaussian as the model says, so the likelihood can be trusted.
            ranking.sort(key=lambda trial: trial.objective, reverse=True)
        return ranking

    def _clear_cut(self, trials: list[Trial]) -> Trial | None:
        """The first trial, mended if need be, if each component is one group, well apart."""
        ranking = [trials[0].advance(_GROWN_STEPS)]
        for _ in range(_MOST_REPAIRS + 1):
            trial = ranking[0]
            if trial.error or not trial.is_mostly_apart:
                return None
            if not self._can_split(trial):
                return trial if trial.is_all_apart else None
            if not self._move(ranking):
                return None
        return None

    def _agreed(self, trials: list[Trial]) -> Trial | None:
        """The best trial, if different starts all do as well and its groups look Gaussian."""
        if self.is_crowded or not trials[0].has_enough_rows:
            return None
        for trial in trials[1:]:
            trial.advance(_GROWN_STEPS)
        best = max(trials, key=lambda trial: trial.objective)
        if any(trial.error or not trial.is_like(best) for trial in trials):
            return None
        return best if self._looks_right(best) else None

    def _looks_right(self, trial: Trial) -> bool:
        """Whether each component has the shape of one Gaussian group."""
        return (
            trial.has_enough_rows
            and trial.support == 1
            and trial.kurtosis < _GAUSSIAN_KURTOSIS
            and not self._can_split(trial)
        )

    def _can_split(self, trial: Trial) -> bool:
        view = self.subsample.with_levels(view_from_within(self.subsample, trial.parameters))
        return moves.can_split(trial, view, self.rng)

    def _from_projection(self, effort: Effort) -> Parameters:
        data, model = projected(self.subsample, self.model, self.n_components)
        found = Search(data, model, self.n_components, self.rng).best_start(effort)
        return self._from_division(scoring.evaluate(data.source, found.densities, BEST), self.model)

    def _with_outliers(self, start: Parameters) -> Parameters:
        if self.subsample.is_everything:
            return start
        return adopt_outliers(self.data.source, self.subsample, self.model, start)

    def _draw(self, size: int) -> Subsample:
        subsample = self.unspread = self.data.subsample(size)
        return (
            subsample.spread
            if self.n_components > 1 and subsample.ties_matter(self.n_components)
            else subsample
        )

    def _trials(self, effort: Effort) -> Iterator[Trial | None]:
        """One for each new division of the rows, made only when it is asked for."""
        for owners in divisions(
            self.subsample, self.model, self.n_components, effort.n_starts, self.rng
        ):
            try:
                yield (
                    None if owners is None else self._trial(self._from_division(owners, self.model))
                )
            except FitError as error:
                self.error = error

    def _race(self, trials: list[Trial], effort: Effort) -> list[Trial]:
        others = [*effort.other_fits, *self._simpler_fit(effort)]
        trials = [
            self._trial(self._grown(fit.converted(self.model.geometry))) for fit in others
        ] + trials
        if not trials:
            raise self.error
        if (
            len(trials) == 1
            and effort.is_rough
            and not effort.n_moves
            and self.subsample.is_everything
        ):
            return trials  # There is nothing to compare, and the final run has the same rows.
        ranking = tournament(trials)
        ranking[0].advance(self.n_steps)
        # No merit makes up for a worse fit than the plainest start's.
        if len(trials) > len(others) and not self.is_crowded:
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
            effort = Effort(n_starts=_SIMPLER_STARTS)
            return [
                search._winner(
                    search._race([*filter(None, search._trials(effort))], effort)
                ).parameters
            ]
        except FitError:
            return []

    def _improved(self, ranking: list[Trial], patience: int) -> list[Trial]:
        n_failures = 0
        for _ in range(_MOST_MOVES * patience):
            n_failures = 0 if self._move(ranking, n_failures) else n_failures + 1
            if n_failures == patience or ranking[0].error:
                break
            if self.is_crowded and ranking[0].has_heavy_tails:  # There is no end to such moves.
                break
            if n_failures == 1 and not self.model.is_cautious and self._looks_right(ranking[0]):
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
        most = self.n_components // _CROWDED_SPLITS if self.is_crowded else None
        try:
            grown = self._trial(
                moves.split(leader, count, self.subsample.with_levels(points), rng, most)
            ).advance(_GROWN_STEPS)
            if grown.error:
                return False
            rival = self._trial(moves.merge(grown, self.n_components)).chase(leader, self.n_steps)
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
        for trial in (trial for trial in ranking[1:] if trial.objective > self.bar):
            gaps = [abs(leader.merit - trial.merit) for leader in leaders]
            if len(leaders) < _MOST_LEADERS and min(gaps) > ROUGH_MARGIN:
                spread = np.std(trial.ranking.score - ranking[0].ranking.score)
                luck = _LUCK * (spread / n_rows**0.5 + size**0.5 / n_rows / 2)
                if gaps[0] < luck and not any(map(trial.is_like, leaders)):
                    leaders.append(trial)
        larger = min(_LARGER * self.size, self.data.totals.n_rows // 6)
        if len(leaders) > 1 and larger > 1.5 * n_rows:
            self.subsample, allowed = self._draw(larger), ranking[0].objective - self.bar
            ranking[:] = tournament([self._trial(leader.parameters) for leader in leaders])
            self.bar = ranking[0].advance(self.n_steps).objective - allowed
            self._move(ranking)

    def _finished(self, ranking: list[Trial]) -> Trial:
        winner = self._winner(ranking)
        if len(ranking) == 1 and winner.run.has_converged:
            return winner
        return finished(winner, self.model, self.data if self.subsample is self.unspread else None)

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
