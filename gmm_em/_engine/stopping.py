"""When to stop EM."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from gmm_em._backends import passes
from gmm_em._backends.records import PROBABILITIES, Densities
from gmm_em._data.blocks import Block
from gmm_em._data.sources import Source
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.start import Beginning
from gmm_em._models import coordinates
from gmm_em._models.protocol import Model, Step
from gmm_em._runtime.arrays import Array, namespace

#: Given the objective at each pass so far and the last step, whether to stop.
type Rule = Callable[[list[float], Step], bool]

# What tol="auto" means for each ``stop_on``, and for a first comparison of fits.
AUTO_TOL = {"likelihood": 1e-6, "relative": 1e-8, "responsibilities": 1e-4}
ROUGH_MARGIN = 1e-3
# An accelerated run that outlasts so many passes is following a ridge. By twice as many, its
# margin has grown to this.
_QUICK_PASSES, _CRAWLING_MARGIN = 6, 2e-5
# A run that outlasts so many passes is asked whether it has a spare component. If so, its margin
# is this part of what chance gains a fit, up to a limit that held-out rows hardly show.
_SLOW_PASSES, _SPARE_OF_CHANCE, _MOST_SPARE_MARGIN = 10, 0.15, 4e-4
MANY_COMPONENTS = 48  # From here on a fit is "crowded", and is searched and polished less.
_OF_CHANCE = 0.25  # A crowded fit's margin, as a fraction of what chance alone gains it.
_NO_GAIN = 1e-13  # A few units in the last place of a log-likelihood.
_TINY = 1e-3  # Of the margin. A gain this small shows convergence by itself.
# Near an optimum one step is enough, if it gains less than this part of the margin: where passes
# cost next to nothing, where they are long, and among many components.
_SILENT, _QUIET, _QUIET_CROWD = 1e-5, 0.1, 0.5
_LONG_PASS = 1e6  # Nanoseconds.
_LULL = 1e3  # Margins. After a greater gain, the next step is not worth measuring.
_WINDOW, _SHORTEST_WINDOW = 1 / 5, 3  # The last passes, over which gains are added up.


class Stopping(NamedTuple):
    stop_on: str
    tol: float | None  # None for "auto"
    max_iter: int
    accelerate: bool
    margin: float | None = None  # For "auto", if less precision than usual will do.

    def rule(self, source: Source, beginning: Beginning) -> Rule:
        model, start, n_rows = beginning.model, beginning.parameters, source.totals.n_rows
        tol = AUTO_TOL[self.stop_on] if self.tol is None else self.tol
        if self.stop_on == "responsibilities":
            return partial(_responsibilities_settled, source, model, tol)
        if self.stop_on == "relative":
            return partial(_small_relative_change, tol)
        if self.tol is not None:
            return partial(_small_change, tol)
        # Margins are per row that observes the scarcest column.
        scale = 1.0 if model.coverage is None else model.coverage.min()
        crowded = crowded_margin(model, start, n_rows)
        margin = max(self.margin or tol * scale, crowded)
        is_long = n_rows * start.densities.cost > _LONG_PASS
        quiet = _QUIET_CROWD if crowded else _QUIET if is_long else _SILENT
        rule = NearOptimum(
            margin,
            crawling_margin=_CRAWLING_MARGIN * scale * self.accelerate,
            coverage=model.coverage,
            quiet_gain=margin * (quiet if beginning.is_near else _TINY * beginning.is_warm),
            is_near=beginning.is_near,
        )
        spare = scale * min(
            _SPARE_OF_CHANCE * gain_by_chance(model, start, n_rows), _MOST_SPARE_MARGIN
        )
        if beginning.has_spare and spare > max(margin, rule.crawling_margin):
            return UnlessSpare(rule, replace(rule, margin=spare), beginning.has_spare)
        return rule


def gain_by_chance(model: Model, parameters: Parameters, n_rows: int) -> float:
    """What fitting noise adds to the objective per row: half a unit for each parameter."""
    return model.count_parameters(*parameters.means.shape) / (2 * n_rows)


def crowded_margin(model: Model, parameters: Parameters, n_rows: int) -> float:
    """Among many components some always creep, by far less than chance moves the fit."""
    is_crowded = len(parameters.weights) >= MANY_COMPONENTS
    return _OF_CHANCE * gain_by_chance(model, parameters, n_rows) if is_crowded else 0.0


@dataclass(frozen=True)
class NearOptimum:
    """Stop when little is left to gain, which a small step alone does not show."""

    margin: float
    crawling_margin: float = 0.0
    coverage: Array | None = None
    quiet_gain: float = 0.0  # A warm start may get only one step, which must gain less than this.
    is_near: bool = False  # A searched start is at no saddle, so any such step is enough.

    def __call__(self, history: list[float], step: Step) -> bool:
        return (self._is_quiet(history, step) or self._has_levelled(history)) and self.allows(step)

    def allows(self, step: Step) -> bool:
        """Steps in a scarce column gain next to nothing, however far they have to go."""
        return (
            self.coverage is None
            or coordinates.least_gain(step.before, step.after, self.coverage) < self.margin
        )

    def _is_quiet(self, history: list[float], step: Step) -> bool:
        if not self.quiet_gain or (len(history) > 1 and not self.is_near):
            return False
        if len(history) > 2 and history[-1] - history[-2] > _LULL * self.margin:
            return False
        return (
            coordinates.is_unmoved(step.before, step.after)
            or coordinates.least_gain(step.before, step.after) < self.quiet_gain
        )

    def _has_levelled(self, history: list[float]) -> bool:
        if len(history) < 2:
            return False
        gain = abs(history[-1] - history[-2])
        is_slowing = len(history) > 2 and gain <= abs(history[-2] - history[-3])
        if gain < _NO_GAIN or (is_slowing and gain < _TINY * self.margin):
            return True
        crawl = min(max(len(history) / _QUICK_PASSES - 1, 0), 1)
        margin = max(self.margin, crawl * self.crawling_margin)
        window = history[-1 - max(_SHORTEST_WINDOW, int(len(history) * _WINDOW)) :]
        # Gains that grow, however small, are the way out of a saddle.
        is_slowing = is_slowing or gain <= abs(window[1] - window[0])
        is_level = len(window) > _SHORTEST_WINDOW and max(window) - min(window) < margin
        return is_slowing and is_level


@dataclass
class UnlessSpare:
    """A rule that gives way to a laxer one, if a slow run turns out to have a spare component."""

    rule: NearOptimum
    laxer: NearOptimum
    has_spare: Callable[[Step], bool]

    def __call__(self, history: list[float], step: Step) -> bool:
        if self.rule(history, step):
            return True
        if len(history) == _SLOW_PASSES + 1 and self.has_spare(step):
            self.rule = self.laxer
        return False


def is_top(rule: Rule, step: Step) -> bool:
    """Whether a step that fell, within rounding, ends the run."""
    rule = rule.rule if isinstance(rule, UnlessSpare) else rule
    return isinstance(rule, NearOptimum) and rule.allows(step)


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
