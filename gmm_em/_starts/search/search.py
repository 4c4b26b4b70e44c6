"""A search, on a subsample, for the optimum whose components best pass for real groups."""

import numpy as np

from gmm_em._backends.records import BEST
from gmm_em._data.subsample import Subsample
from gmm_em._data.training import TrainingData
from gmm_em._distribution import scoring
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.acceleration import Memory
from gmm_em._engine.stopping import ROUGH_MARGIN
from gmm_em._models.gaussian import GaussianModel
from gmm_em._starts.search.early import early_winner
from gmm_em._starts.search.effort import Effort
from gmm_em._starts.search.finishing import MOST_OF_ROWS, finished
from gmm_em._starts.search.outliers import adopt_outliers
from gmm_em._starts.search.projection import is_wide, projected
from gmm_em._starts.search.race import Race, winner_of
from gmm_em._starts.search.spikes import give_spare_to_spike
from gmm_em._starts.search.trials import Trial, tournament

_LEAST_ROWS, _ROWS_PER_COMPONENT = 4096, 32  # In the subsample.
# Leaders race again, on a subsample this many times larger, if they are this few errors apart.
_MOST_LEADERS, _LARGER, _LUCK = 4, 8, 2
_LEAST_GROWTH = 1.5  # If the table allows less, a second race would show nothing new.


class Search:
    def __init__(
        self, data: TrainingData, model: GaussianModel, n_components: int, rng: np.random.Generator
    ) -> None:
        self.data, self.model, self.n_components, self.rng = data, model, n_components, rng
        self.spiked: Parameters | None = None  # The start, if a spike got a component in it.
        self.memory: Memory = ()  # What the start's own run learnt of the objective's curvature.
        fewest = model.covariance_model.fewest_rows(n_components, data.n_features)
        self.size = max(
            _LEAST_ROWS, 1 << max(_ROWS_PER_COMPONENT * n_components, 2 * fewest).bit_length()
        )
        takes_all = data.totals.n_rows <= 2 * self.size
        self.race = self._race_on(2 * self.size if takes_all else self.size)

    @property
    def subsample(self) -> Subsample:
        return self.race.subsample

    @property
    def is_spread(self) -> bool:
        return self.subsample is not self.unspread

    def best_start(self, effort: Effort) -> Parameters:
        """Race many starts, try moves from the winner, and look for what the subsample hides."""
        if self.n_components == 1 and not self.model.noise:
            return self.race.trial_of(np.zeros(len(self.subsample.weights), np.intp)).parameters
        if effort.is_rough and effort.n_starts == effort.patience == 0:
            return effort.other_fits[0].converted(self.model.geometry)
        if is_wide(self.data, self.model, self.n_components) and not effort.other_fits:
            return self._with_outliers(self._from_projection(effort))
        ranking = self._ranking(effort)
        return winner_of(ranking).parameters if effort.is_rough else self._start_from(ranking)

    def _start_from(self, ranking: list[Trial]) -> Parameters:
        """Choose the winner, and bring it near the optimum of all the rows."""
        has_rivals = len(ranking) > 1
        winner = winner_of(self._confirmed(ranking))
        if (
            has_rivals
            or not winner.run.has_converged
            or self.model.covariance_model.has_local_optima
        ):
            winner = finished(winner, self.model, None if self.is_spread else self.data)
        if (adopted := self._with_outliers(winner.parameters)) is not winner.parameters:
            return adopted
        self.spiked = give_spare_to_spike(winner, self.unspread, self.model)
        if not self.is_spread and winner.run.accelerator:
            self.memory = winner.run.accelerator.memory
        return self.spiked or winner.parameters

    def _race_on(self, size: int) -> Race:
        subsample = self.unspread = self.data.subsample(size)
        if self.n_components > 1 and subsample.ties_matter(self.n_components):
            subsample = subsample.spread
        return Race(subsample, self.model, self.n_components, self.rng)

    def _ranking(self, effort: Effort) -> list[Trial]:
        """The trials, best first; or one alone, if the first few leave no doubt."""
        race, ranking = self.race, list[Trial]()
        may_end_early = effort.n_searches == 1 and not effort.is_rough
        for _ in range(effort.n_searches):
            coming, entrants = race.entrants(effort.n_starts), list[Trial]()
            if may_end_early and (winner := early_winner(race, coming, entrants)):
                return [winner]
            entrants += filter(None, coming)
            ranking += race.improve(race.run(entrants, effort), effort.patience)
        if effort.n_searches > 1:
            ranking.sort(key=lambda trial: trial.merit, reverse=True)
        if len(ranking) > 1 and not (ranking[0].error or ranking[0].has_heavy_tails):
            # The groups are as Gaussian as the model says, so the likelihood can be trusted.
            ranking.sort(key=lambda trial: trial.objective, reverse=True)
        return ranking

    def _confirmed(self, ranking: list[Trial]) -> list[Trial]:
        """Race the leaders again on a larger subsample, if luck could have ordered them."""
        n_rows, leaders = len(self.subsample.weights), ranking[:1]
        larger = min(_LARGER * self.size, int(MOST_OF_ROWS * self.data.totals.n_rows))
        if larger < _LEAST_GROWTH * n_rows or ranking[0].error:
            return ranking
        for trial in (trial for trial in ranking[1:] if trial.objective > self.race.bar):
            gaps = [abs(leader.merit - trial.merit) for leader in leaders]
            if len(leaders) < _MOST_LEADERS and min(gaps) > ROUGH_MARGIN:
                spread = np.std(trial.likeliest.score - ranking[0].likeliest.score)
                error = spread / n_rows**0.5 + trial.n_parameters**0.5 / (2 * n_rows)
                if gaps[0] < _LUCK * error and not any(map(trial.is_like, leaders)):
                    leaders.append(trial)
        if len(leaders) == 1:
            return ranking
        allowance, race = ranking[0].objective - self.race.bar, self._race_on(larger)
        ranking = tournament([race.trial(leader.parameters) for leader in leaders])
        race.bar = ranking[0].advance(race.n_steps).objective - allowance
        race.move(ranking)
        self.race = race
        return ranking

    def _from_projection(self, effort: Effort) -> Parameters:
        data, model = projected(self.subsample, self.model, self.n_components)
        found = Search(data, model, self.n_components, self.rng).best_start(effort)
        return self.race.trial_of(scoring.evaluate(data.source, found.densities, BEST)).parameters

    def _with_outliers(self, start: Parameters) -> Parameters:
        if self.subsample.is_everything:
            return start
        return adopt_outliers(self.data, self.subsample, self.model, start)
