"""The search for many components, where each step is dear and starts differ little."""

import numpy as np

from gmm_em._backends.records import FitError
from gmm_em._backends.shortlists import Shortlisted, shortlists_pay
from gmm_em._data.training import TrainingData
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.run import Run
from gmm_em._engine.stopping import MANY_COMPONENTS, NearOptimum, crowded_margin
from gmm_em._models.gaussian import GaussianModel
from gmm_em._starts.search import moves
from gmm_em._starts.search.effort import Effort
from gmm_em._starts.search.race import FIRST_STEPS, winner_of
from gmm_em._starts.search.search import Search
from gmm_em._starts.search.trial_starts import quick_divisions
from gmm_em._starts.search.trials import Trial

_STARTS = 2  # Each is itself a sample of many small choices.
_LONG_SEEDING = 5e7  # Cells times components, for which k-means++ takes a twentieth of a second.
_PROBING_STEPS = 2  # Enough to show which kind of start suits the rows.
_MOST_STEPS = 60  # With shortlists, whose renewal keeps a long run from ever levelling.
# Among many groups, the smallest have too few rows to show. So a few more moves are tried on a
# subsample this many times larger.
_FINER, _FINER_PATIENCE = 4, 1
_FOR_GROUPS = 0.3  # Of the usual margin. Groups, unlike tiles, have an optimum worth nearing.


def search_for(
    data: TrainingData, model: GaussianModel, n_components: int, rng: np.random.Generator
) -> Search:
    return (CrowdedSearch if n_components >= MANY_COMPONENTS else Search)(
        data, model, n_components, rng
    )


class CrowdedSearch(Search):
    def _ranking(self, effort: Effort) -> list[Trial]:
        if effort.n_searches == 1 and not effort.other_fits and (tiling := self._tiling()):
            return self.race.improve([tiling], effort.patience)
        return super()._ranking(effort._replace(n_starts=min(effort.n_starts, _STARTS)))

    def _tiling(self) -> Trial | None:
        """A start by density, if k-means++ would take long and a rough form of it does worse.

        That shows components which tile a cloud. Separate groups need k-means++ to reach them all.
        """
        subsample, model, race = self.subsample, self.model, self.race
        is_long = subsample.block.rows.size * self.n_components > _LONG_SEEDING
        if not is_long or len(subsample.classes) or model.noise or model.levels:
            return None
        divisions = quick_divisions(subsample, model.geometry, self.n_components, self.rng)
        try:
            spaced, dense = (race.trial_of(owners).advance(_PROBING_STEPS) for owners in divisions)
        except FitError:
            return None
        race.has_tiles = dense.objective > spaced.objective + dense.rule.margin
        return dense.advance(race.n_steps) if dense.objective > spaced.objective else None

    def _start_from(self, ranking: list[Trial]) -> Parameters:
        if not self.subsample.is_everything and self.race.shows_groups(winner_of(ranking)):
            self.race = self._race_on(_FINER * self.size)
            leader = self.race.trial(winner_of(ranking).parameters).advance(FIRST_STEPS)
            ranking = self.race.improve([leader], _FINER_PATIENCE)
        densities = self.model.prepare(winner_of(ranking).parameters)
        if not self.data.grouped and shortlists_pay(self.data.source.host_block, densities):
            start = self._truncated(winner_of(self._confirmed(ranking)))
        else:
            start = super()._start_from(ranking)
        return self._revived(start, self.data.totals.n_counted)

    def _truncated(self, winner: Trial) -> Parameters:
        """Steps with shortlists on all the rows, so that few exact ones need follow."""
        data, model = self.data, self.model.for_search(self.data.totals.row_weight)
        start = self._with_outliers(self._revived(winner.parameters, self.subsample.n_counted))
        if self.is_spread:  # All the rows have their ties still.
            model = self.model.safeguarded(start, data)
        has_homes = not self.is_spread and len(self.subsample.weights) == data.source.n_rows_at_hand
        run = Run(
            Shortlisted(data.source, winner.owners if has_homes else None),
            model,
            start,
            accelerate=True,
        )
        margin = crowded_margin(model, start, data.totals.n_rows) * (
            _FOR_GROUPS if self.race.shows_groups(winner) else 1
        )
        try:
            return run.finish(NearOptimum(margin), _MOST_STEPS).after
        except FitError:  # The exact steps may cope, or will say what is wrong.
            return start

    def _revived(self, parameters: Parameters, n_rows: float) -> Parameters:
        """Some components lose all their rows on the way."""
        return parameters if self.data.totals.n_labelled else moves.revived(parameters, n_rows)
