"""Short runs on a subsample, compared by soundness first and likelihood second."""

from functools import partial

import numpy as np

from gmm_em._backends.records import FitError
from gmm_em._data.subsample import Subsample
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.run import Run
from gmm_em._engine.stopping import ROUGHLY, Rule
from gmm_em._models.degeneracy import find_collapsed
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.protocol import Step

SAME = 1e-4  # Log-likelihoods per row this close count as one optimum.
_LEAP_COST = 1e5  # In nanoseconds. If a pass costs less, plain steps are as quick.


class Trial:
    def __init__(
        self, subsample: Subsample, model: GaussianModel, start: Parameters, is_long: bool = False
    ) -> None:
        self.subsample = subsample
        is_costly = len(subsample.weights) * start.densities.cost > _LEAP_COST
        self.run = Run(subsample.source, model, start, accelerate=is_long or is_costly)
        self.parameters = start
        self.is_collapsed = np.ones(len(start.weights), bool)
        self.error: FitError | None = None

    def advance(self, n_steps: int, rule: Rule = ROUGHLY) -> "Trial":
        if self.error is None:
            try:
                step = self.run.finish(rule, n_steps)
            except FitError as error:
                self.error = error
            else:
                self.parameters = step.after
                row_weights = self.subsample.row_weight, self.subsample.source.totals.least_weight
                self.is_collapsed = find_collapsed(step.after, step.statistics.counts, *row_weights)
        return self

    def chase(self, rival: "Trial", n_steps: int) -> "Trial":
        """Advance for as long as there is hope of beating a sound rival."""
        if not rival.is_sound:
            return self.advance(n_steps)
        return self.advance(n_steps, partial(_is_hopeless, rival.objective))

    @property
    def is_sound(self) -> bool:
        return self.merit[0] == 0

    @property
    def merit(self) -> tuple[float, float]:
        if self.error:
            return -np.inf, -np.inf
        return -int(np.count_nonzero(self.is_collapsed)), self.objective

    @property
    def objective(self) -> float:
        return self.run.history[-1] if self.run.history else -np.inf


def _is_hopeless(target: float, history: list[float], step: Step) -> bool:
    if len(history) > 4 and history[-1] + 3 * (history[-1] - history[-4]) < target:
        return True
    return ROUGHLY(history, step)


def tournament(trials: list[Trial]) -> list[Trial]:
    """Drop the worse half after each few steps. Return all the trials, best first."""
    dropped: list[Trial] = []
    while len(trials) > 1:
        for trial in trials:
            if not trial.run.has_converged:
                trial.advance(4)
        trials = sorted(trials, key=lambda trial: trial.merit, reverse=True)
        half = (len(trials) + 1) // 2
        trials, dropped = trials[:half], trials[half:] + dropped
    return trials + dropped
