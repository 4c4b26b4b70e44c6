"""The meaning of ``init_params="auto"``: a search, on a subsample, for a good and sound optimum."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gmm_em._backends.records import FitError
from gmm_em._data.training import TrainingData
from gmm_em._distribution.geometry import SPHERICAL
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.stopping import NearOptimum
from gmm_em._models.degeneracy import THINNEST, pooled_variances
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.regularisers import Floor
from gmm_em._runtime.arrays import Array
from gmm_em._starts.partitions import from_partition, k_means
from gmm_em._starts.search import moves
from gmm_em._starts.search.outliers import adopt_outliers
from gmm_em._starts.search.trials import SAME, Trial, tournament

_REPAIRS = 5


class Effort(NamedTuple):
    n_starts: int = 8
    n_moves: int = 3  # That may fail in a row.
    is_rough: bool = False  # Stop well short of the optimum, as for a first comparison.
    other_fits: Sequence[Parameters] = ()  # To race as well.


USUAL_EFFORT = Effort()


class Search:
    def __init__(
        self, data: TrainingData, model: GaussianModel, n_components: int, rng: np.random.Generator
    ) -> None:
        self.data, self.n_components, self.rng = data, n_components, rng
        #: Gets a higher floor if no sound optimum is found under the given one.
        self.model = model
        self.geometry = model.geometry
        fewest = model.covariance_model.fewest_rows(n_components, data.source.n_features)
        self.size = max(4096, 1 << max(32 * n_components, 2 * fewest).bit_length())
        is_small = data.source.totals.n_rows <= 2 * self.size
        self.subsample = data.subsample(2 * self.size if is_small else self.size)
        self.error = FitError("No start could be made.")

    def best_start(self, effort: Effort) -> Parameters:
        """Race many starts, and any other_fits; then try moves from the winner."""
        if self.n_components == 1:
            return self._from_partition(np.zeros(len(self.subsample.weights), np.int64))
        starts = [parameters.converted(self.geometry) for parameters in effort.other_fits]
        for owners in (
            *self._k_means_starts(effort.n_starts),
            *self._spike_starts(effort.n_starts // 3),
        ):
            try:
                starts.append(self._from_partition(owners))
            except FitError as error:
                self.error = error
        if not starts:
            raise self.error
        ranking = tournament([self._trial(start) for start in starts])
        ranking[0].advance(30)
        n_failures = 0
        for _ in range(3 * effort.n_moves):
            n_failures = 0 if self._move(ranking) else n_failures + 1
            if n_failures == effort.n_moves:
                break
        if effort.is_rough:
            for _ in range(2):
                if not ranking[0].is_sound:
                    self._move(ranking)
            return ranking[0].parameters
        if not self.subsample.is_everything:
            self._confirm(ranking)
        best = self._sound_winner(ranking)
        if self.subsample.is_everything:
            return best.parameters
        return adopt_outliers(self.data.source, self.subsample, self.model, best.parameters)

    def _confirm(self, ranking: list[Trial]) -> None:
        """Race the leaders again on a larger subsample, if luck could have ordered them."""
        n_rows, leaders = len(self.subsample.weights), ranking[:1]
        size = self.model.count_parameters(*ranking[0].parameters.means.shape)
        luck = size / n_rows + 4 / n_rows**0.5
        for trial in ranking[1:]:
            gaps = [abs(leader.merit[1] - trial.merit[1]) for leader in leaders]
            if len(leaders) < 4 and not trial.error and gaps[0] < luck and min(gaps) > 10 * SAME:
                leaders.append(trial)
        larger = min(8 * self.size, self.data.source.totals.n_rows // 3)
        if len(leaders) > 1 and larger > 1.5 * n_rows:
            self.subsample = self.data.subsample(larger)
            ranking[:] = tournament([self._trial(leader.parameters) for leader in leaders])
            ranking[0].advance(30)
            self._move(ranking)

    def _trial(self, start: Parameters) -> Trial:
        return Trial(self.subsample, self.model, start)

    def _from_partition(self, owners: Array) -> Parameters:
        block = self.subsample.filled_block
        return from_partition(block, owners, self.n_components, self.model, self.data)

    def _k_means_starts(self, count: int) -> Iterator[Array]:
        """Different views of the rows give different starts, and none depends on units."""
        subsample, seen = self.subsample, set()
        for index in range(count):
            points = self._view(index)
            known = subsample.class_means(points)
            draws = self.rng.random((self.n_components - len(known), 4))
            owners = k_means(points, subsample.weights, known, draws, 12)
            sizes = np.bincount(owners, minlength=self.n_components)
            signature = sizes[owners].tobytes() + (owners[1:] == owners[:-1]).tobytes()
            if signature not in seen:
                seen.add(signature)
                yield owners

    def _spike_starts(self, count: int) -> Iterator[Array]:
        """Rows that share a value get a component: k-means cannot see a spike within a cluster."""
        subsample, ties = self.subsample, self.subsample.ties
        for index in self.rng.permutation(len(ties))[:count]:
            draws = self.rng.random((self.n_components - 1, 4))
            points = subsample.standardised
            owners = k_means(points, subsample.weights * ~ties[index], points[:0], draws, 12)
            yield np.where(ties[index], self.n_components - 1, owners)

    def _view(self, index: int) -> Array:
        points, spread = (
            self.subsample.standardised,
            np.nan_to_num(self.subsample.units[1], posinf=0),
        )
        if self.geometry is SPHERICAL and index % 4 != 3:  # This model does depend on units.
            return points * (spread / (spread.max() or 1)).astype(np.float32)
        if index % 4 == 1 and points.shape[1] < len(points) / 4:
            return self.subsample.whitened
        if index % 4 >= 2:
            return points * self.rng.exponential(size=points.shape[1])
        return points

    def _move(self, ranking: list[Trial]) -> bool:
        """Grow the leader by a few components and shrink it back. Put a better result first."""
        leader = ranking[0]
        if leader.error:
            return False
        view = self._view(int(self.rng.integers(4)))
        most = 1 + self.n_components // 2
        count = max(int(self.rng.integers(1, most + 1)), int(leader.is_collapsed.sum()))
        grown = self._trial(
            moves.split(leader.parameters, count, self.subsample, view, self.rng)
        ).advance(4)
        if grown.error:
            return False
        shrunk = moves.prune(
            grown.parameters, self.n_components, grown.is_collapsed, self.subsample
        )
        rival = self._trial(shrunk).chase(leader, 30)
        if rival.merit > (leader.merit[0], leader.merit[1] + SAME):
            ranking.insert(0, rival)
        elif rival.is_sound:
            ranking.insert(1, rival)
        return ranking[0] is rival

    def _finished(self, trial: Trial) -> Trial:
        if trial.error:
            return trial
        rule = NearOptimum(1e-7 if self.subsample.is_everything else 1e-3)
        step = trial.run.step
        assert step
        start = self.model.thorough().maximize(
            step.statistics, step.after._replace(is_feasible=False)
        )
        return Trial(self.subsample, self.model, start, is_long=True).advance(1000, rule)

    def _sound_winner(self, ranking: list[Trial]) -> Trial:
        """Run the leader to its end, where it may yet collapse; then others get their turn."""
        n_repairs = 0
        for _ in range(4 * _REPAIRS):
            if ranking[0].is_sound:
                ranking[0] = self._finished(ranking[0])
                if ranking[0].is_sound:
                    return ranking[0]
            elif n_repairs == _REPAIRS:
                break
            else:
                n_repairs += 1
                self._move(ranking)
            ranking.sort(key=lambda trial: trial.merit, reverse=True)
        best = self._finished(ranking[0])
        if best.error:
            raise best.error
        if best.is_sound or not isinstance(floor := self.model.regulariser, Floor):
            return best
        raised = np.maximum(floor.variances, 3 * THINNEST * pooled_variances(best.parameters))
        self.model = replace(self.model, regulariser=Floor(raised), is_held_up=True)
        return self._trial(best.parameters).advance(30)
