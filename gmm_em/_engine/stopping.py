"""When to stop EM."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from gmm_em._backends import float32, passes
from gmm_em._backends.records import PROBABILITIES, Densities
from gmm_em._data.blocks import Block
from gmm_em._data.sources import Source
from gmm_em._distribution.parameters import Parameters
from gmm_em._models import coordinates
from gmm_em._models.protocol import Model, Step
from gmm_em._runtime.arrays import Array, namespace

#: Given the objective at each pass so far and the last step, whether to stop.
Rule = Callable[[list[float], Step], bool]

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
_ONE_STEP = 1e-3  # Of the margin. A gain this small shows convergence by itself.
_ONE_CROWDED_STEP = 1.0
_WINDOW, _SHORTEST_WINDOW = 1 / 5, 3  # The last passes, over which gains are added up.


class Stopping(NamedTuple):
    stop_on: str
    tol: float | None  # None for "auto"
    max_iter: int
    accelerate: bool
    margin: float | None = None  # For "auto", if less precision than usual will do.

    @property
    def allows_float32(self) -> bool:
        """Not if the rule looks for a change that its rounding would hide. Zero looks for none."""
        return self.stop_on == "likelihood" and not 0 < (self.tol or 0) < float32.ROUNDING

    def rule(
        self,
        source: Source,
        model: Model,
        start: Parameters,
        is_warm: bool,
        is_near: bool = False,
        has_spare: Callable[[Step], bool] | None = None,
    ) -> Rule:
        tol = AUTO_TOL[self.stop_on] if self.tol is None else self.tol
        if self.stop_on == "responsibilities":
            return partial(_responsibilities_settled, source, model, tol)
        if self.stop_on == "relative":
            return partial(_small_relative_change, tol)
        if self.tol is not None:
            return partial(_small_change, tol)
        # Margins are per row that observes the scarcest column.
        scale = 1.0 if model.coverage is None else model.coverage.min()
        margin = max(self.margin or tol * scale, crowded_margin(start, source.totals.n_rows))
        crawling = _CRAWLING_MARGIN * scale * self.accelerate
        spare = min(
            _SPARE_OF_CHANCE * _gained_by_chance(start, source.totals.n_rows), _MOST_SPARE_MARGIN
        )
        return NearOptimum(
            margin,
            is_warm,
            is_near,
            crawling,
            model.coverage,
            has_spare,
            spare * scale,
            _ONE_CROWDED_STEP if is_near and crowded_margin(start, 1) else _ONE_STEP,
        )


def crowded_margin(parameters: Parameters, n_rows: int) -> float:
    """Among many components some always creep, by far less than chance moves the fit."""
    is_crowded = len(parameters.weights) >= MANY_COMPONENTS
    return _OF_CHANCE * _gained_by_chance(parameters, n_rows) if is_crowded else 0.0


def _gained_by_chance(parameters: Parameters, n_rows: int) -> float:
    """What fitting noise adds to the objective per row: about half a unit for each parameter."""
    n_covariances = parameters.covariances.size / (1 + parameters.geometry.is_dense)
    return (parameters.means.size + n_covariances) / (2 * n_rows)


@dataclass
class NearOptimum:
    """Stop when little is left to gain, which a small step alone does not show."""

    margin: float
    is_warm: bool = False  # A warm start may get only one step in which to show it.
    is_near: bool = False  # A searched start is at no saddle, so one small step is enough.
    crawling_margin: float = 0.0

    coverage: Array | None = None
    has_spare: Callable[[Step], bool] | None = None
    spare_margin: float = 0.0  # Takes the margin's place if a slow run has a spare component.

    one_step: float = _ONE_STEP

    def __call__(self, history: list[float], step: Step) -> bool:
        if self._has_levelled(history, step) and self.allows(step):
            return True
        if (
            self.has_spare
            and len(history) > _SLOW_PASSES
            and self.spare_margin > max(self.margin, self.crawling_margin)
        ):
            if self.has_spare(step):
                self.margin = self.spare_margin
            self.has_spare = None
        return False

    def allows(self, step: Step) -> bool:
        """Steps in a scarce column gain next to nothing, however far they have to go."""
        return (
            self.coverage is None
            or coordinates.least_gain(step.before, step.after, self.coverage) < self.margin
        )

    def _has_levelled(self, history: list[float], step: Step) -> bool:
        tiny = self.one_step * self.margin
        if len(history) < 2:
            is_at_rest = self.is_near and coordinates.is_unmoved(step.before, step.after)
            return is_at_rest or (self.is_warm and self._is_still(step))
        gain = abs(history[-1] - history[-2])
        is_slowing = len(history) > 2 and gain <= abs(history[-2] - history[-3])
        if gain < _NO_GAIN or ((is_slowing or self.is_near) and gain < tiny):
            return True
        if self.is_near and len(history) == 2 and self._is_still(step):
            return True
        crawl = min(max(len(history) / _QUICK_PASSES - 1, 0), 1)
        margin = max(self.margin, crawl * self.crawling_margin)
        window = history[-1 - max(_SHORTEST_WINDOW, int(len(history) * _WINDOW)) :]
        # Gains that grow, however small, are the way out of a saddle.
        is_slowing = is_slowing or gain <= abs(window[1] - window[0])
        is_level = len(window) > _SHORTEST_WINDOW and max(window) - min(window) < margin
        return is_slowing and is_level

    def _is_still(self, step: Step) -> bool:
        return coordinates.least_gain(step.before, step.after) < _ONE_STEP * self.margin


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
