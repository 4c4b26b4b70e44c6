"""When to stop EM, and the run that applies such a rule."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from gmm_em import _passes
from gmm_em._arrays import namespace
from gmm_em._fitting.acceleration import least_gain
from gmm_em._fitting.loop import Step, iterate
from gmm_em._fitting.maximizer import Maximizer
from gmm_em._fitting.regularisers import Ridge
from gmm_em._parameters import Parameters, inverses
from gmm_em._records import MOST_MAGNIFIED, PROBABILITIES, Block, Factors, diagonals
from gmm_em._sources import Source

_EPSILON = float(np.finfo(np.float64).eps)
_ROUNDING_ALLOWANCE = 30  # Errors add up over a pass's sums.

#: Given the log-likelihood at each pass so far and the last step, whether to stop.
Rule = Callable[[list[float], Step], bool]


def stopping_rule(
    stop_on: str,
    tol: float | None,
    source: Source,
    *,
    is_rough: bool,
    is_warm: bool,
    coverage: float,
) -> Rule:
    """``tol`` is None for "auto", which is per row that observes the scarcest column."""
    if stop_on == "responsibilities":
        return partial(_responsibilities_settled, source, 1e-4 if tol is None else tol)
    if stop_on == "relative":
        return partial(_small_relative_change, 1e-8 if tol is None else tol)
    if tol is not None:
        return partial(_small_change, tol)
    return NearOptimum(ROUGHLY.margin if is_rough else 1e-6 * coverage, is_warm)


def _small_change(tol: float, history: list[float], step: Step) -> bool:
    return len(history) > 1 and abs(history[-1] - history[-2]) < tol


def _small_relative_change(tol: float, history: list[float], step: Step) -> bool:
    return len(history) > 1 and abs(history[-1] - history[-2]) <= tol * abs(history[-2])


def _responsibilities_settled(source: Source, tol: float, history: list[float], step: Step) -> bool:
    count = partial(_count_changes, step.before.factors, step.after.factors, tol)
    return source.reduce(count, 2 * step.after.factors.cost) == 0


def _count_changes(old: Factors, new: Factors, tol: float, block: Block) -> int:
    block, xp = block.counted(), namespace(block.rows)
    if block.rows.shape[0] == 0:
        return 0
    before, after = (_passes.evaluate(factors, PROBABILITIES, block) for factors in (old, new))
    return int(xp.count_nonzero(xp.abs(after - before) > tol))


@dataclass
class NearOptimum:
    """Stop when little is left to gain, which a small step alone does not show."""

    margin: float
    is_warm: bool = False  # A warm start may get only one step in which to show it.

    def __call__(self, history: list[float], step: Step) -> bool:
        if len(history) < 2:
            return self.is_warm and least_gain(step.before, step.after) < 1e-3 * self.margin
        gain = abs(history[-1] - history[-2])
        is_slowing = len(history) > 2 and gain <= abs(history[-2] - history[-3])
        if gain < 1e-13 or (is_slowing and gain < 1e-3 * self.margin):
            return True
        window = history[-1 - max(3, len(history) // 5) :]
        # Gains that grow, however small, are the way out of a saddle.
        is_slowing = is_slowing or gain <= abs(window[1] - window[0])
        return len(window) > 3 and is_slowing and max(window) - min(window) < self.margin


ROUGHLY = NearOptimum(1e-3)


def _rounding_error(step: Step) -> float:
    """How far rounding alone can move the log-likelihood per row.

    A variance given the other columns is a small difference of large numbers, and so is a row
    less a mean that lies many deviations from zero.
    """
    weights, means, covariances, factors = step.before[:4]
    precisions = diagonals(inverses(factors.whiteners))
    cancelled = (diagonals(covariances) * precisions).sum(axis=1)
    misplaced = (np.square(_EPSILON * means) * precisions).sum(axis=1)
    size = MOST_MAGNIFIED + abs(step.log_likelihood) + cancelled
    return _ROUNDING_ALLOWANCE * float(weights @ (_EPSILON * size + misplaced))


class Run:
    """The steps from one start, and their record."""

    def __init__(
        self,
        source: Source,
        maximize: Maximizer,
        start: Parameters,
        accelerate: bool,
        history: list[float] | None = None,
    ) -> None:
        self.steps = iterate(source, maximize, start, accelerate)
        self.history = history or []
        self.converged = False
        self.step: Step = None  # type: ignore[assignment]
        #: The greatest fall beyond rounding, where EM should have climbed.
        self.fall = 0.0
        # A ridge can truly lower the likelihood on the way to its fixed point.
        self.must_climb = not isinstance(maximize.regularise, Ridge)

    def advance(self, rule: Rule, max_iter: int) -> Iterator[Step]:
        """Take up to ``max_iter`` more steps, until the rule is met."""
        for _ in range(max_iter):
            last, step = self.step, next(self.steps)
            self.step = step
            self.history.append(step.log_likelihood)
            self.converged = step is not last and rule(self.history, step)
            # The first step from a start that breaks a constraint may fall too.
            if last and last.before.is_feasible and step.log_likelihood < last.log_likelihood:
                self._judge_fall(last.log_likelihood - step.log_likelihood, rule)
            yield step
            if self.converged:
                return

    def _judge_fall(self, fall: float, rule: Rule) -> None:
        if fall <= _rounding_error(self.step):  # The top has been reached.
            self.converged |= isinstance(rule, NearOptimum)
        elif self.must_climb:
            self.fall = max(self.fall, fall)

    def finish(self, rule: Rule, max_iter: int) -> "Run":
        self.converged = False
        for _ in self.advance(rule, max_iter):
            pass
        return self

    @property
    def log_likelihood(self) -> float:
        return self.history[-1] if self.history else -math.inf
