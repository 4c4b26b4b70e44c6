"""Trial fits to one subsample: their starts, their race, and moves from the leader."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gmm_em._backends.records import FitError
from gmm_em._data.subsample import Subsample
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.stopping import MANY_COMPONENTS, ROUGH_MARGIN
from gmm_em._models.covariance_models import covariance_model
from gmm_em._models.gaussian import GaussianModel
from gmm_em._runtime.arrays import Array
from gmm_em._starts.partitions import respect_labels
from gmm_em._starts.search import moves
from gmm_em._starts.search.effort import USUAL_EFFORT, Effort
from gmm_em._starts.search.trial_starts import divisions, view, view_from_within
from gmm_em._starts.search.trials import SAME, Trial, tournament

_SIMPLER_STARTS = 4  # For the race with one covariance, whose winner joins this one.
_TRIAL_STEPS = 30  # Enough to tell one optimum from another.
FIRST_STEPS = 4  # After a start or a split, before it is judged.
_MOVES_PER_PATIENCE = 3  # Times as many as may fail in a row.
# Among many components steps are dear. And merging back takes a pass for each round, so of tiles
# only one in so many is split at a time.
_CROWDED_STEPS, _CROWDED_SPLITS = 8, 6
_TILED_KURTOSIS = 0.1  # In many columns even tiles seem apart, but their tails are heavier.
_GAUSSIAN_KURTOSIS = 0.15  # An excess that a slightly wrong covariance model alone can cause.


@dataclass
class Race:
    """A ranking is a list of trials, best first."""

    subsample: Subsample
    model: GaussianModel
    n_components: int
    rng: np.random.Generator
    bar: float = -np.inf  # The least objective that a winner may have.
    has_tiles: bool = False  # Whether many components are known to tile one cloud.

    def __post_init__(self) -> None:
        self.is_crowded = self.n_components >= MANY_COMPONENTS
        self.n_steps = _CROWDED_STEPS if self.is_crowded else _TRIAL_STEPS
        self.error = FitError("No start could be made.")

    def entrants(self, count: int) -> Iterator[Trial | None]:
        """A trial for each division of the rows, made when it is asked for; None for a repeat."""
        for owners in divisions(self.subsample, self.model, self.n_components, count, self.rng):
            try:
                yield None if owners is None else self.trial_of(owners)
            except FitError as error:
                self.error = error

    def run(self, entrants: list[Trial], effort: Effort) -> list[Trial]:
        """The ranking of these trials, and of those that begin at other fits."""
        others = [*effort.other_fits, *self._simpler_fit(effort)]
        trials = [self.trial(self._grown(fit)) for fit in others] + entrants
        if not trials:
            raise self.error
        is_unopposed = len(trials) == 1 and effort.is_rough and not effort.patience
        if is_unopposed and self.subsample.is_everything:  # The final run has the same rows.
            return trials
        ranking = tournament(trials)
        ranking[0].advance(self.n_steps)
        if entrants and not self.is_crowded:
            # No merit makes up for a worse fit than the plainest start's.
            self.bar = entrants[0].advance(self.n_steps).objective - ROUGH_MARGIN
            ranking.sort(key=lambda trial: trial.objective < self.bar)
        return ranking

    def improve(self, ranking: list[Trial], patience: int) -> list[Trial]:
        """Make moves until so many in a row have failed."""
        n_failures = 0
        for _ in range(_MOVES_PER_PATIENCE * patience):
            n_failures = 0 if self.move(ranking, n_failures) else n_failures + 1
            if n_failures == patience or ranking[0].error:
                break
            if self.is_crowded and not self.shows_groups(ranking[0]):
                break  # Tiles would gain without end.
            if self.is_crowded and n_failures and not ranking[0].has_little_overlap:
                break
            if n_failures == 1 and not self.model.is_cautious and self.looks_right(ranking[0]):
                break
        return ranking

    def move(self, ranking: list[Trial], n_failures: int = 0) -> bool:
        """Split some of the leader's components and merge as many. Put a better result first."""
        leader, rng = ranking[0], self.rng
        if leader.error:
            return False
        if n_failures == 0:
            points = view_from_within(self.subsample, leader.parameters)
        else:
            points = view(self.subsample, int(rng.integers(2**16)), self.model.geometry, rng)
        # Levels always seem to hold two groups, and would hide those that the numbers hold.
        if n_failures % 2 or points.shape[1] == 0:
            points = self.subsample.with_levels(points)
        count = int(rng.integers(1, 2 + self.n_components // 2))
        most, least_gain = None, ROUGH_MARGIN
        if self.is_crowded:
            has_groups = self.shows_groups(leader)
            count = self.n_components // (2 if has_groups else _CROWDED_SPLITS)
            most = None if has_groups else count
            # Where components overlap, chance alone rewards a move a little.
            least_gain = least_gain if leader.has_little_overlap else leader.rule.margin
        try:
            grown = moves.split(leader, count, points, rng, most).advance(FIRST_STEPS)
            if grown.error:
                return False
            rival = moves.merge(grown, self.n_components).chase(leader, self.n_steps)
        except FitError:
            return False
        is_better = rival.merit > leader.merit + SAME and rival.objective > self.bar
        ranking.insert(0 if is_better else 1, rival)
        return is_better and rival.merit > leader.merit + least_gain

    def shows_groups(self, trial: Trial) -> bool:
        """Whether many components look like Gaussians, and not like tiles of some other cloud.

        With gaps every step is exact, and only separate groups repay the further effort.
        """
        is_worth_it = trial.has_little_overlap or not self.subsample.has_gaps
        return not self.has_tiles and trial.kurtosis < _TILED_KURTOSIS and is_worth_it

    def looks_right(self, trial: Trial) -> bool:
        """Whether each component plainly has the shape of one Gaussian group."""
        is_supported = trial.has_enough_rows and trial.support == 1
        return is_supported and trial.kurtosis < _GAUSSIAN_KURTOSIS and not self.can_split(trial)

    def can_split(self, trial: Trial) -> bool:
        return moves.can_split(trial, self._seen_from(trial.parameters), self.rng)

    def trial(self, start: Parameters) -> Trial:
        return Trial(self.subsample, self.model, start)

    def trial_of(self, owners: Array) -> Trial:
        owners = respect_labels(owners, self.subsample.block.labels, self.n_components)
        return Trial.of_division(self.subsample, self.model, owners, self.n_components)

    def _seen_from(self, parameters: Parameters) -> Array:
        return self.subsample.with_levels(view_from_within(self.subsample, parameters))

    def _grown(self, fit: Parameters) -> Parameters:
        """In this model's geometry, and with components split if it has too few."""
        start = fit.converted(self.model.geometry)
        if not (lack := self.n_components - len(start.weights)):
            return start
        grown = moves.split(
            self.trial(start), lack, self._seen_from(start), self.rng, most=lack
        ).parameters
        if len(grown.weights) < self.n_components:
            raise FitError("There are too few distinct rows for another component.")
        return grown

    def _simpler_fit(self, effort: Effort) -> list[Parameters]:
        """One covariance for all is easier to search, and what it finds a richer model should."""
        geometry = self.model.geometry
        if not geometry.is_dense or geometry.is_shared or effort.n_starts < USUAL_EFFORT.n_starts:
            return []
        tied = replace(self.model, covariance_model=covariance_model("tied"), prior=None)
        race = replace(self, model=tied)
        entrants = list(filter(None, race.entrants(_SIMPLER_STARTS)))
        try:
            return [winner_of(race.run(entrants, Effort())).parameters]
        except FitError:
            return []


def winner_of(ranking: list[Trial]) -> Trial:
    winner = next((trial for trial in ranking if not trial.error), ranking[0])
    if winner.error:
        raise winner.error
    return winner
