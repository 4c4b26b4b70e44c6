"""Short runs on a sample, compared by soundness first and likelihood second."""

from functools import partial

import numpy as np

from gmm_em._fitting.collapse import find_collapsed
from gmm_em._fitting.loop import Step
from gmm_em._fitting.maximizer import Maximizer
from gmm_em._fitting.sample import Sample
from gmm_em._fitting.stopping import ROUGHLY, Rule, Run
from gmm_em._parameters import Parameters
from gmm_em._records import FitError

SAME = 1e-4  # Log-likelihoods per row this close count as one optimum.
_LEAP_COST = 1e5  # In nanoseconds. If a pass costs less, plain steps are as quick.


class Trial:
    def __init__(
        self, sample: Sample, maximize: Maximizer, start: Parameters, is_long: bool = False
    ) -> None:
        self.sample = sample
        is_costly = len(sample.weights) * start.factors.cost > _LEAP_COST
        self.run = Run(sample.source, maximize, start, accelerate=is_long or is_costly)
        self.parameters = start
        self.is_collapsed = np.ones(len(start.weights), bool)
        self.error: FitError | None = None

    def advance(self, n_steps: int, rule: Rule = ROUGHLY) -> "Trial":
        if self.error is None:
            try:
                step = self.run.finish(rule, n_steps).step
            except FitError as error:
                self.error = error
            else:
                self.parameters = step.after
                row_weights = self.sample.row_weight, self.sample.source.census.least_weight
                self.is_collapsed = find_collapsed(step.after, step.statistics.counts, *row_weights)
        return self

    def chase(self, rival: "Trial", n_steps: int) -> "Trial":
        """Advance for as long as there is hope of beating a sound rival."""
        if not rival.is_sound:
            return self.advance(n_steps)
        return self.advance(n_steps, partial(_is_hopeless, rival.run.log_likelihood))

    @property
    def is_sound(self) -> bool:
        return self.merit[0] == 0

    @property
    def merit(self) -> tuple[float, float]:
        if self.error:
            return -np.inf, -np.inf
        return -int(np.count_nonzero(self.is_collapsed)), self.run.log_likelihood


def _is_hopeless(target: float, history: list[float], step: Step) -> bool:
    if len(history) > 4 and history[-1] + 3 * (history[-1] - history[-4]) < target:
        return True
    return ROUGHLY(history, step)


def tournament(trials: list[Trial]) -> list[Trial]:
    """Drop the worse half after each few steps. Return all the trials, best first."""
    dropped: list[Trial] = []
    while len(trials) > 1:
        for trial in trials:
            if not trial.run.converged:
                trial.advance(4)
        trials = sorted(trials, key=lambda trial: trial.merit, reverse=True)
        half = (len(trials) + 1) // 2
        trials, dropped = trials[:half], trials[half:] + dropped
    return trials + dropped
