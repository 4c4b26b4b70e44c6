"""Quasi-Newton acceleration of EM (Jamshidian and Jennrich 1997), with limited memory.

An EM step is the objective's gradient times the inverse of the complete-data information.
L-BFGS starts from that inverse, and learns from the last few steps what the missing labels
take away from it. The model says where a leap may land, so constraints, fixed values and the
floor hold there too.
"""

from collections import deque

import numpy as np

from gmm_em._backends.records import FitError
from gmm_em._distribution.parameters import Parameters, is_positive_definite
from gmm_em._models import coordinates
from gmm_em._models.protocol import Model
from gmm_em._models.step import Step
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas

_MEMORY = 8  # Steps, each of which holds three copies of the parameters.
_LARGE_MODEL = 2**17  # With more numbers than this, only half as many are kept.
_PLAIN_STEPS = 2  # EM's first steps are long enough as they are.
_SHORTENINGS = 1, 1 / 3, 1 / 9  # Tried in turn, until a leap lands where the model allows.
# How a leap's length changes: after a failure, as it recovers, and on the way out of a saddle.
_RETREAT, _RECOVERY, _SADDLE_STRIDE = 6, 2, 2.5
_LEAST_KEPT = 0.2  # No weight or variance may leap below this fraction of EM's own value.
_LONGEST = 1e4  # In EM steps.
_NUMBERS_PER_COLUMN = 300  # A dot product this long wakes BLAS's threads as a column does.


class Accelerator:
    def __init__(self, model: Model) -> None:
        self.model, self.n_seen = model, 0
        self.last: tuple[Array, Array] | None = None
        #: Recent moves, each with the change that it made in the slopes, and its curvature.
        self.memory: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
        self.stretch = 1.0

    # A wild value can spoil a leap, which is dropped.
    @np.errstate(over="ignore", invalid="ignore")
    def leap(self, step: Step) -> Parameters | None:
        """Learn from an EM step, and propose where to go instead of its end."""
        self.n_seen += 1
        if self.n_seen < _PLAIN_STEPS:
            return None
        before, change, coverage = step.before, step.change, self.model.coverage
        with serial_blas(max(before.means.shape[1], len(change) / _NUMBERS_PER_COLUMN)):
            stride = (
                change if coverage is None else coordinates.scoring_step(before, change, coverage)
            )
            slopes = np.array([step.gradient, stride])
            self._remember(step.position, slopes)
            if self.n_seen == _PLAIN_STEPS:
                return None
            beyond = self._newton_step(slopes) * max(self.stretch, 1) - change
            if not beyond @ step.gradient > 0:
                return None
        end = step.position + change
        for shortening in _SHORTENINGS:
            if found := self._landing(
                end + beyond * (shortening * min(self.stretch, 1)), step.after
            ):
                return found
        self.retreat()
        return None

    def _landing(self, position: Array, near: Parameters) -> Parameters | None:
        """Parameters that the model allows at this position, unless it is too far from ``near``."""
        weights, means, covariances, levels = coordinates.parts(position, near)
        if (weights < _LEAST_KEPT * near.weights).any():
            return None
        noise = near.noise_weight
        if noise > coordinates.LIGHTEST and 1 - weights.sum() < _LEAST_KEPT * noise:
            return None
        if not is_positive_definite(covariances - _LEAST_KEPT * near.covariances):
            return None
        if near.levels is not None:
            near = near._replace(levels=np.maximum(levels, _LEAST_KEPT * near.levels))
        try:
            return self.model.nearest(weights, means, covariances, near)
        except FitError:
            return None

    def retreat(self) -> None:
        """The last leap went too far."""
        self.stretch = min(self.stretch, 1) / _RETREAT

    def _remember(self, position: Array, slopes: Array) -> None:
        if self.last:
            move, change = position - self.last[0], self.last[1] - slopes
            curvature = move @ change[0]
            if curvature > 0:
                if len(move) > _LARGE_MODEL and len(self.memory) == _MEMORY // 2:
                    self.memory.popleft()
                self.memory.append((move, change, curvature))
                self.stretch = min(_RECOVERY * self.stretch, 1)
            else:
                self.stretch = min(_SADDLE_STRIDE * self.stretch, _LONGEST)
        self.last = position, slopes

    def _newton_step(self, slopes: Array) -> Array:
        """The two-loop recursion, run on the gradient and the EM step side by side."""
        multiples = []
        for move, change, curvature in reversed(self.memory):
            multiples.append(move @ slopes[0] / curvature)
            slopes = slopes - multiples[-1] * change
        step = slopes[1]
        if self.memory:  # Directions not yet seen are likely to be as flat as the last one.
            _, change, curvature = self.memory[-1]
            flatness = min(max(change[0] @ change[1], curvature * (1 / _LONGEST)), curvature)
            step = step * (curvature / flatness)
        for move, change, curvature in self.memory:
            step = step + (multiples.pop() - change[0] @ step / curvature) * move
        return step
