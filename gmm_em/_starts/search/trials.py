"""A trial fit to the search's points."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit

from gmm_em._backends import compiled
from gmm_em._backends.records import stacked
from gmm_em._data.blocks import even_probabilities
from gmm_em._runtime.arrays import Array
from gmm_em._starts.search.points import PADDING, Points

APART = 0.03  # The runner-up's mean chance. Cutting a group in two leaves several times as much.
_NOT_FORCED = np.empty(0, np.int64)
_UNCHOSEN = 100  # In log-likelihood. It keeps a new component from rows that it was not given.


@dataclass
class Trial:
    """Arrays have a line for each component. Those of the noise, if any, come after them."""

    points: Points
    weights: Array
    means: Array
    covariances: Array
    factors: Array
    offsets: Array
    level_roots: Array
    forced: Array  # Each row's component in the next step, or -1 to leave that to the model.
    score: float = -math.inf  # The last step's log-likelihood, up to a constant.
    n_steps: int = 0

    @classmethod
    def of_division(cls, points: Points, owners: Array, n_components: int) -> Self:
        """``owners`` gives each row's component, or -1 for the noise."""
        d, n_outcomes = points.rows.shape[1], n_components + bool(points.model.noise)
        unit = np.eye(d) if points.geometry.is_dense else np.ones(d)
        factors = unit[None].repeat(n_components, axis=0)
        roots = np.ones((n_outcomes, sum(points.n_levels) + 1))
        weights, means = np.ones(n_outcomes), np.zeros((n_components, d))
        offsets, forced = np.zeros(n_outcomes), owners % n_outcomes
        return cls(points, weights, means, factors.copy(), factors, offsets, roots, forced)

    def changed(self, lineage: Array, forced: Array) -> Trial:
        """With these components, of which any beyond the present number are new."""
        outcomes = np.r_[lineage, len(self.means)] if self.points.model.noise else lineage
        if (labels := self.points.subsample.block.labels) is not None and len(forced):
            forced = np.where(labels >= 0, labels, forced)
        weights, offsets, roots = (
            own.take(outcomes, axis=0) for own in (self.weights, self.offsets, self.level_roots)
        )
        offsets[len(self.means) : len(lineage)] -= _UNCHOSEN
        means, covariances, factors = (
            own.take(lineage, axis=0) for own in (self.means, self.covariances, self.factors)
        )
        return Trial(self.points, weights, means, covariances, factors, offsets, roots, forced)

    def as_gaussian(self) -> Trial:
        """A copy with light tails."""
        copy = self.changed(np.arange(len(self.means)), self.forced)
        copy.points = self.points.with_light_tails()
        copy.level_roots **= self.points.power / copy.points.power
        return copy

    def climb(self, n_steps: int, margin: float | None = None) -> Self:
        """Take at most so many steps, after any that is forced."""
        points = self.points
        settings = points.settings
        if points.model.noise and points.n_levels:
            self.level_roots[-1, :-1] = even_probabilities(points.n_levels) ** (1 / settings[0])
        stacks = stacked(self.covariances), stacked(self.factors)
        model = self.weights, self.means, *stacks, self.offsets, self.level_roots
        self._by_row = np.empty((4, len(points.rows) + PADDING))
        n_steps += bool(len(self.forced))
        least_gain = (margin or points.budget.margin) * points.total
        climb = compiled.trials.CLIMB[points.geometry.is_dense]
        read_only = self.weights, self.means, self.factors
        self.score, n_taken = climb(
            points.arrays,
            self.forced,
            model,
            read_only,
            settings,
            n_steps,
            least_gain,
            self._by_row,
        )
        self.forced, self.n_steps = _NOT_FORCED, self.n_steps + n_taken
        self.__dict__.pop("owners", None)
        return self

    @cached_property
    def owners(self) -> Array:
        return self._by_row[0, :-PADDING].astype(np.int64)

    @property
    def is_apart(self) -> bool:
        """Whether every component's rows are seldom in doubt."""
        doubts = np.bincount(
            self.owners, self.points.weights * (expit(-self.leads) - APART), len(self.weights)
        )
        return bool(doubts.max() < 0)

    @property
    def overlap(self) -> float:
        """The runner-up's mean chance."""
        return float(self.points.weights @ expit(-self.leads)) / self.points.total

    @property
    def runners_up(self) -> Array:
        return self._by_row[1, :-PADDING].astype(np.int64)

    @property
    def row_scores(self) -> Array:
        return self._by_row[2, :-PADDING]

    @property
    def leads(self) -> Array:
        """Each row's log-likelihood with its owner, less that with its runner-up."""
        return self._by_row[3, :-PADDING]
