"""Short runs on a subsample, and how they are compared."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from gmm_em._backends import passes
from gmm_em._backends.records import DISTANCES, RANKING, FitError
from gmm_em._backends.shortlists import Shortlisted, shortlists_pay
from gmm_em._data.blocks import Block
from gmm_em._data.subsample import Subsample
from gmm_em._distribution import scoring
from gmm_em._distribution.geometry import EMPTY
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.run import Run
from gmm_em._engine.stopping import (
    MANY_COMPONENTS,
    ROUGH_MARGIN,
    NearOptimum,
    Rule,
    crowded_margin,
    gain_by_chance,
)
from gmm_em._models.borrowing import borrowed_counts
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.protocol import Step
from gmm_em._runtime.arrays import Array, weighted_sum
from gmm_em._runtime.threads import serial_blas
from gmm_em._starts.partitions import from_owners

SAME = 1e-4  # Merits this close count as one optimum.
_LEAP_COST = 1e5  # In nanoseconds. If a pass costs less, plain steps are as quick.
_STEPS_PER_ROUND = 4
_HOPE = 3  # A trial may yet gain this many times what it gained in its last round.
# Under these tails, a component that only soaks up skew or a few wild rows gains little.
_DEGREES_OF_FREEDOM = 5
_ROWS_PER_PARAMETER = 4  # With fewer, neighbouring optima can differ much.
_SAME_GROUPS = 0.97  # Of the rows. Trials that group so many alike have found one optimum.
_OF_CHANCE = 0.15  # Trials this close, as a part of what chance gains a fit, are as good.
_APART = 0.025  # The runner-up's mean chance. Cutting a group in two leaves several times as much.
_BEYOND_CHANCE = 2  # Standard errors.
_MOST_EXPLAINED = 0.99  # Of a direction's variance. More separation than this is worth no more.


class Likeliest(NamedTuple):
    """Each row's two likeliest outcomes. The noise, if any, is outcome K."""

    first: Array
    second: Array
    lead: Array  # Of the first over the second, in log(weight * density).
    distance: Array  # Squared, to the first.
    score: Array


class Trial:
    def __init__(
        self,
        subsample: Subsample,
        model: GaussianModel,
        start: Parameters,
        is_long: bool = False,
        homes: Array | None = None,
    ) -> None:
        """``homes``, a likely component for each row, spare many components an exact pass."""
        self.subsample, self.parameters = subsample, model.admit(start)
        self.model = model = model.for_search(subsample.row_weight)
        is_costly = len(subsample.weights) * start.densities.cost > _LEAP_COST
        is_truncated = (
            shortlists_pay(subsample.block, model.prepare(self.parameters))
            and not subsample.has_gaps
        )
        self.shortlisted = Shortlisted(subsample.source, homes) if is_truncated else None
        self.run = Run(
            self.shortlisted or subsample.source,
            model,
            self.parameters,
            accelerate=is_long or is_costly,
        )
        self.error: FitError | None = None
        self.rule = NearOptimum(
            max(ROUGH_MARGIN, crowded_margin(model, start, len(subsample.weights)))
        )

    @classmethod
    def of_division(
        cls, subsample: Subsample, model: GaussianModel, owners: Array, n_components: int
    ) -> Self:
        start = from_owners(model.for_search(subsample.row_weight), subsample, owners, n_components)
        return cls(subsample, model, start, homes=owners)

    def advance(self, n_steps: int, rule: Rule | None = None) -> Trial:
        if self.error is None:
            try:
                self.parameters = self.run.finish(rule or self.rule, n_steps).after
            except FitError as error:
                self.error = error
            for name in "merit", "likeliest":
                self.__dict__.pop(name, None)
        return self

    def chase(self, rival: Trial, n_steps: int) -> Trial:
        """Advance for as long as there is hope of beating a rival."""
        self.advance(_STEPS_PER_ROUND)
        if self.error or self.run.has_converged:
            return self
        target = self.objective + (rival.merit - self.merit) / _HOPE
        return self.advance(n_steps, partial(_is_hopeless, target, self.rule))

    @property
    def objective(self) -> float:
        return self.run.history[-1] if self.run.history and not self.error else -np.inf

    @cached_property
    def likeliest(self) -> Likeliest:
        densities = self.model.prepare(self.parameters)
        lines = self.shortlisted.ranking(densities) if self.shortlisted else None
        if lines is None:
            lines = scoring.evaluate(self.subsample.source, densities, RANKING)
        first, second, peak, runner_up, score = lines.T
        first, second = first.astype(np.intp), second.astype(np.intp)
        distance = 2 * (densities.all_offsets[first] - peak)
        if self.subsample.has_gaps or self.model.levels:  # Then that holds other terms too.
            own = partial(_own_distances, passes.evaluator(densities, DISTANCES), first)
            distance = self.subsample.source.map(own, densities.cost, (), np.float64)
        return Likeliest(first, second, peak - runner_up, distance, score)

    @property
    def owners(self) -> Array:
        """Each row's component, or -1 for noise."""
        return np.where(
            self.likeliest.first < len(self.parameters.weights), self.likeliest.first, -1
        )

    @property
    def has_heavy_tails(self) -> bool:
        """Whether the rows' kurtosis about their components is beyond chance (Mardia 1970)."""
        n, d = len(self.subsample.weights), self.parameters.means.shape[1]
        return d > 0 and self.kurtosis > _BEYOND_CHANCE * (8 / (d * (d + 2) * n)) ** 0.5

    @property
    def kurtosis(self) -> float:
        """Its excess over a Gaussian's, as a fraction of that."""
        distances, weights = self.likeliest.distance, self.subsample.weights
        mean, square = (
            weighted_sum(weights, distances[:, None] ** p)[0] / weights.sum() for p in (1, 2)
        )
        return square / max(mean * (mean + 2), 1e-300) - 1

    @property
    def has_enough_rows(self) -> bool:
        """Whether no component borrows. With fewer rows, almost any division looks good."""
        rows, d = self.parameters.weights * self.subsample.n_counted, self.parameters.means.shape[1]
        own, pooled = borrowed_counts(self.model.covariance_model, rows, d)
        return not (pooled or own.any())

    @property
    def support(self) -> float:
        """From 0 to 1, as the rows become enough for the parameters."""
        return min(self.subsample.n_counted / _ROWS_PER_PARAMETER / self.n_parameters, 1)

    @property
    def n_parameters(self) -> int:
        return self.model.count_parameters(*self.parameters.means.shape)

    def is_like(self, other: Trial) -> bool:
        """Whether it has found the same groups, or differs only as spare components make it."""
        chance = gain_by_chance(self.model, self.parameters, len(self.subsample.weights))
        if (
            abs(self.objective - other.objective) < _OF_CHANCE * chance
            and not other.has_heavy_tails
        ):
            return True
        n_outcomes, weights = len(self.parameters.weights) + 1, self.subsample.weights
        pairs = self.likeliest.first * n_outcomes + other.likeliest.first
        shared = np.bincount(pairs, weights, n_outcomes**2).reshape(n_outcomes, -1)
        return min(shared.max(axis=axis).sum() for axis in (0, 1)) > _SAME_GROUPS * weights.sum()

    @property
    def is_mostly_apart(self) -> bool:
        return self.has_enough_rows and self._mean_overlap < _APART * self.support**2

    @property
    def has_little_overlap(self) -> bool:
        return self._mean_overlap < _APART

    @property
    def is_all_apart(self) -> bool:
        first, weights = self.likeliest.first, self.subsample.weights
        return bool(np.all(np.bincount(first, weights * (self._runner_up_chances - _APART)) < 0))

    @property
    def _mean_overlap(self) -> float:
        return np.average(self._runner_up_chances, weights=self.subsample.weights)

    @property
    def _runner_up_chances(self) -> Array:
        return expit(-self.likeliest.lead)

    @cached_property
    def merit(self) -> float:
        """How well the components pass for real groups, in log-likelihood per row.

        The likelihood alone prefers to spend components on tails. So rows are scored with
        heavy tails, and components get credit for how far apart their rows lie.
        """
        if self.error:
            return -np.inf
        # A cautious fit will be judged by its likelihood in the end, and levels have no tails.
        if self.model.is_cautious or self.model.geometry is EMPTY:
            return self.objective
        likeliest, weights, d = (
            self.likeliest,
            self.subsample.weights,
            self.parameters.means.shape[1],
        )
        distances = np.maximum(likeliest.distance, 0)
        tails = (_DEGREES_OF_FREEDOM + d) * np.log1p(distances / _DEGREES_OF_FREEDOM)
        scores = likeliest.score + (distances - tails) / 2
        is_crowded = len(self.parameters.weights) >= MANY_COMPONENTS  # Then all lie far apart.
        separation = 0.0 if is_crowded else _separation(self.subsample, likeliest.first)
        return np.sum(scores * weights) / weights.sum() + separation


def _own_distances(distances: Callable[[Block], Array], owners: Array, block: Block) -> Array:
    n = len(block.rows)
    return distances(block)[np.arange(n), owners[block.start : block.start + n]]


def _separation(subsample: Subsample, owners: Array) -> float:
    """Minus half the logarithm of Wilks's lambda: what a row gains if its group's mean is known."""
    totals = np.bincount(owners, subsample.weights)
    sums = (
        subsample.sums_by(owners, subsample.tamed_and_whitened, len(totals)) / totals.sum() ** 0.5
    )
    with serial_blas(min(sums.shape)):
        explained = np.linalg.svdvals(sums[totals > 0] / np.sqrt(totals[totals > 0, None])) ** 2
    return -np.log1p(-np.minimum(explained, _MOST_EXPLAINED)).sum() / 2


def _is_hopeless(target: float, rule: Rule, history: list[float], step: Step) -> bool:
    recent = history[-1] - history[-_STEPS_PER_ROUND]
    return history[-1] + _HOPE * recent < target or rule(history, step)


def tournament(trials: list[Trial]) -> list[Trial]:
    """Drop the worse half after each few steps. Return all the trials, best first."""
    dropped: list[Trial] = []
    while len(trials) > 1:
        for trial in trials:
            if not trial.run.has_converged:
                trial.advance(_STEPS_PER_ROUND)
        trials = sorted(trials, key=lambda trial: trial.merit, reverse=True)
        half = (len(trials) + 1) // 2
        trials, dropped = trials[:half], trials[half:] + dropped
    return trials + dropped
