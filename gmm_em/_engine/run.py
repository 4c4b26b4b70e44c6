"""The steps from one start, and their record."""

from collections.abc import Sequence

from gmm_em._backends import float32
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.acceleration import Accelerator
from gmm_em._engine.loop import Rows, iterate
from gmm_em._engine.stopping import Rule, is_top
from gmm_em._models import coordinates
from gmm_em._models.protocol import Model
from gmm_em._models.step import Step


class Run:
    def __init__(
        self,
        source: Rows,
        model: Model,
        start: Parameters,
        accelerate: bool,
        history: Sequence[float] = (),
    ) -> None:
        self._steps = iterate(source, model, start, Accelerator(model) if accelerate else None)
        self._must_climb = model.regulariser.keeps_climb
        self._rounding = float32.ROUNDING if isinstance(source, float32.InFloat32) else 0.0
        self.history = list(history)
        self.step: Step | None = None
        self.has_converged = False
        self.fall = 0.0  # The greatest beyond rounding, where EM should have climbed.

    def advance(self, rule: Rule) -> Step:
        """Take a step, and note whether the rule is met."""
        last, step = self.step, next(self._steps)
        self.step = step
        self.history.append(step.objective)
        self.has_converged = step is not last and rule(self.history, step)
        # The first step from a start that breaks a constraint has every right to fall.
        if last and last.before.is_feasible and (fall := last.objective - step.objective) > 0:
            if fall <= coordinates.rounding_error(step.before, step.objective):
                self.has_converged |= is_top(rule, step)
            elif self._must_climb and fall > self._rounding:
                self.fall = max(self.fall, fall)
        return step

    def finish(self, rule: Rule, max_iter: int) -> Step:
        """Take at least one more step and at most ``max_iter``, until the rule is met."""
        step = self.advance(rule)
        for _ in range(max_iter - 1):
            if self.has_converged:
                break
            step = self.advance(rule)
        return step
