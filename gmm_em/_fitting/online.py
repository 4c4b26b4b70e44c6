"""Stepwise online EM (Cappe and Moulines 2009): running statistics, a batch at a time."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gmm_em._fitting.fitter import Plan
from gmm_em._fitting.loop import expect
from gmm_em._fitting.maximizer import Maximizer
from gmm_em._fitting.regularisers import Floor, Regulariser, Ridge
from gmm_em._fitting.survey import floors_by_range, measured_floors
from gmm_em._parameters import Parameters
from gmm_em._records import Array, Statistics, diagonals
from gmm_em._sources import Source

# A batch's step is a few times its share of the weight so far, whatever its size. Once would
# keep every early, poor E-step at full weight. More forgets them sooner, at the price of noise,
# so the multiple grows only as the stream outgrows the fit that began it.
_LEAST_MULTIPLE, _MOST_MULTIPLE = 3, 10
_FEWEST_MEASURED, _MEASURED_ROWS = 256, 2048  # Fewer rows may not show a column's grid.


@dataclass
class Stream:
    """What a model remembers of its rows."""

    weight: float = 1000.0  # What a model that was not fitted here is taken to have seen.
    first_weight: float = 1000.0
    floor: Array = None
    running: Statistics | None = None  # Scaled to weight one.

    @classmethod
    def after(cls, maximize: Maximizer, weight: float) -> Self:
        floor = maximize.regularise
        return cls(weight, weight, floor.variances if isinstance(floor, Floor) else None)

    def as_state(self) -> dict[str, Any]:
        """Plain values and arrays, for a pickle or a file."""
        state = {"weight": self.weight, "first_weight": self.first_weight, "floor": self.floor}
        if running := self.running:
            state |= {"centres": running.centres, "sums": running.sums, "squares": running.squares}
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        stream = cls(state["weight"], state["first_weight"], state["floor"]) if state else cls()
        if "sums" in state:
            stream.running = Statistics(state["centres"], state["sums"], state["squares"], 0.0)
        return stream

    def step(
        self, batch: Source, plan: Plan, parameters: Parameters, dtype: Any
    ) -> tuple[Parameters, float]:
        """Take in a batch. Return the new parameters, and its log-likelihood under the old."""
        fresh, weight = expect(batch, parameters.factors), batch.census.weight
        maximize = Maximizer(plan.model, self._regulariser(plan, parameters), plan.fixed)
        is_constant = np.zeros(batch.n_features, bool)
        if plan.reg_covar is None:
            is_constant = self._was_constant(parameters, dtype)
        running = self.running
        if (
            running is None
            or running.squares.shape != fresh.squares.shape
            or (running.sums.shape != fresh.sums.shape)
        ):
            running = maximize.implied_statistics(*parameters[:3])
            diagonals(running.squares)[:, is_constant] = 0  # That was the floor, and no scatter.
        multiple = min(_LEAST_MULTIPLE * (self.weight / self.first_weight) ** 0.5, _MOST_MULTIPLE)
        kept = (self.weight / (self.weight + weight)) ** multiple
        if np.frexp(self.weight + weight)[1] > np.frexp(self.weight)[1]:  # At each doubling.
            maximize = maximize.thorough()
        blend = running * kept + fresh * ((1 - kept) / weight)
        self.running, self.weight = blend.centred(parameters.means), self.weight + weight
        if plan.reg_covar is None:
            self._lower_floor(batch, parameters, is_constant, dtype)
        return maximize(self.running, parameters.covariances), fresh.log_likelihood / weight

    def _was_constant(self, parameters: Parameters, dtype: Any) -> Array:
        """Which columns still have the floor of a constant column."""
        value = parameters.means[0]
        return np.isclose(self.floor, floors_by_range(value, value, dtype), 1e-5, 0)

    def _lower_floor(
        self, batch: Source, parameters: Parameters, was_constant: Array, dtype: Any
    ) -> None:
        """Let later rows show a finer scale than the first ones did."""
        is_held = (diagonals(parameters.covariances) < 2 * self.floor).any(axis=0)
        if not (is_held | was_constant).any():
            return
        rows = batch.sample(_MEASURED_ROWS, 0)
        found = measured_floors(rows, dtype)
        if len(rows.rows) < _FEWEST_MEASURED:
            found[:] = 0
        value = parameters.means[0]
        seen = np.vstack([value, rows.rows])
        low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
        np.copyto(found, floors_by_range(low, high, dtype), where=was_constant & (found == 0))
        np.copyto(self.floor, found, where=(found > 0) & (was_constant | (found < self.floor / 4)))

    def _regulariser(self, plan: Plan, parameters: Parameters) -> Regulariser:
        if plan.reg_covar is not None:
            return Ridge(plan.reg_covar)
        d = parameters.means.shape[1]
        if self.floor is None or len(self.floor) != d:  # A batch may be too small to measure.
            self.floor = 1e-6 * diagonals(parameters.covariances).min(axis=0) * np.ones(d)
        self.floor = self.floor.copy()  # A failed step must leave the model's own alone.
        return Floor(self.floor)
