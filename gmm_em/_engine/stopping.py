"""When to stop EM."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import PROBABILITIES, Densities
from gmm_em._data.blocks import Block
from gmm_em._data.sources import Source
from gmm_em._engine.start import Beginning
from gmm_em._models import coordinates
from gmm_em._models.protocol import Model
from gmm_em._models.step import Step
from gmm_em._runtime.arrays import Array, namespace

#: Given the objective at each pass so far and the last step, whether to stop.
type Rule = Callable[[list[float], Step], bool]

# What tol="auto" means for each ``stop_on``, and for a fit that need only be rough.
AUTO_TOL = frozendict(likelihood=1e-6, relative=1e-8, responsibilities=1e-4)
ROUGH_MARGIN = 1e-3
# Spare components go on fitting noise, and a long run with many components always has some. So
# the margin grows with the passes times the components. Once that product is _LONG_RUN, the margin
# is _LONG_RUN_MARGIN times what chance alone gains a fit.
_LONG_RUN, _LONG_RUN_MARGIN = 240, 0.25
_WIDE_MARGIN = 0.02  # Times that gain by chance, from the first pass on, for a wide table.
# A single step shows convergence if it gains less than this share of the margin: the first after a
# search, and the second in any run.
_QUIET, _STILL = 0.01, 1e-4
_WINDOW, _SHORTEST_WINDOW = 1 / 5, 3  # The last passes, over which gains are added up.
# In squared deviations: components that are this close are alike, and a step this short is none.
_ALIKE, _UNMOVED = 0.1, 1e-22


class Stopping(NamedTuple):
    stop_on: str
    tol: float | None  # None for "auto"
    max_iter: int
    accelerate: bool
    margin: float = AUTO_TOL["likelihood"]  # For "auto"; more, if less precision will do.

    def rule(self, source: Source, beginning: Beginning) -> Rule:
        model, tol = beginning.model, AUTO_TOL[self.stop_on] if self.tol is None else self.tol
        if self.stop_on == "responsibilities":
            return partial(_responsibilities_settled, source, model, tol)
        if self.stop_on == "relative":
            return partial(_small_relative_change, tol)
        if self.tol is not None:
            return partial(_small_change, tol)
        if beginning.last_gain == math.inf:
            return lambda history, step: True
        chance = gain_by_chance(model, beginning.parameters.means, source.totals.n_counted)
        is_wide = not model.has_gradient or coordinates.is_wide(beginning.parameters)
        return NearOptimum(
            self.margin + is_wide * _WIDE_MARGIN * chance,
            chance,
            is_near=beginning.is_near and model.has_gradient,
            coverage=model.coverage,
            is_accelerated=self.accelerate,
            last_gain=beginning.last_gain,
        )


def gain_by_chance(model: Model, means: Array, n_rows: float) -> float:
    """What fitting noise adds to the objective per row: half a unit for each parameter."""
    return model.count_parameters(*means.shape) / (2 * n_rows)


@dataclass(frozen=True)
class NearOptimum:
    """Stop when little is left to gain, which a small step alone does not show."""

    least_margin: float
    chance: float = 0.0
    is_near: bool = False  # The start is at no saddle, so one tiny step is enough.
    coverage: Array | None = None
    is_accelerated: bool = True  # Plain EM is slow wherever components overlap.
    last_gain: float = 0.0  # A step that gains less is enough, whatever the margin.

    def __call__(self, history: list[float], step: Step) -> bool:
        margin = self.margin(len(history), step)
        has_ended = self._has_levelled(history, margin) or self._is_quiet(step, margin)
        return has_ended and self.allows(step, margin) and (self.is_near or _has_parted(step))

    def margin(self, n_passes: int, step: Step) -> float:
        """Per row that observes the scarcest column."""
        n_passes = n_passes if self.is_accelerated else min(n_passes, _SHORTEST_WINDOW + 1)
        margin = self.least_margin + _creep(n_passes, step) * _LONG_RUN_MARGIN * self.chance
        return margin if self.coverage is None else margin * self.coverage.min()

    def allows(self, step: Step, margin: float) -> bool:
        """A column with few observed cells moves so slowly that small gains prove nothing."""
        return self.coverage is None or step.scoring_gain(self.coverage) < margin

    def _is_quiet(self, step: Step, margin: float) -> bool:
        share = _QUIET + _creep(1, step) / 2 if self.is_near else 0.0
        limit = max(share * margin, self.last_gain)
        return limit > 0 and step.least_gain < limit

    def _has_levelled(self, history: list[float], margin: float) -> bool:
        if len(history) < 3:
            return False
        window = history[-1 - max(_SHORTEST_WINDOW, int(len(history) * _WINDOW)) :]
        gain = abs(history[-1] - history[-2])
        # Gains that grow, however small, are the way out of a saddle.
        is_slowing = gain <= max(abs(history[-2] - history[-3]), abs(window[1] - window[0]))
        is_level = len(window) > _SHORTEST_WINDOW and max(window) - min(window) < margin
        return is_slowing and (is_level or gain < _STILL * margin)


def _has_parted(step: Step) -> bool:
    """A random start has all its components alike. That is a saddle, which EM is slow to leave."""
    fit = step.after
    if len(fit.weights) == 1 or fit.levels is not None:
        return True
    apart = (np.square(fit.means - fit.means[0]) / fit.variances).max() + np.ptp(fit.peaks)
    shifts = np.square(fit.means - step.before.means) / fit.variances
    moved = shifts.max() + np.square(fit.variances / step.before.variances - 1).max()
    return bool(apart > _ALIKE or moved < _UNMOVED)


def _creep(n_passes: int, step: Step) -> float:
    """From 0 to 1, as the run becomes a long one."""
    return min(n_passes * len(step.after.weights) / _LONG_RUN, 1) ** 3


def is_top(rule: Rule, step: Step) -> bool:
    """Whether a step that fell, within rounding, ends the run."""
    return isinstance(rule, NearOptimum) and rule.allows(step, rule.margin(1, step))


def _small_change(tol: float, history: list[float], step: Step) -> bool:
    return len(history) > 1 and abs(history[-1] - history[-2]) < tol


def _small_relative_change(tol: float, history: list[float], step: Step) -> bool:
    return len(history) > 1 and abs(history[-1] - history[-2]) <= tol * abs(history[-2])


def _responsibilities_settled(
    source: Source, model: Model, tol: float, history: list[float], step: Step
) -> bool:
    old, new = model.prepare(step.before), model.prepare(step.after)
    return source.reduce(partial(_count_changes, old, new, tol), 2 * new.cost) == 0


def _count_changes(old: Densities, new: Densities, tol: float, block: Block) -> int:
    block, xp = block.counted(), namespace(block.rows)
    if block.rows.shape[0] == 0:
        return 0
    before, after = (passes.evaluate(densities, PROBABILITIES, block) for densities in (old, new))
    return int(xp.count_nonzero(xp.abs(after - before) > tol))
