"""A whole fit: a run from each start, and the choice among them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gmm_em._backends.records import FitError
from gmm_em._data.training import TrainingData
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.reporting import Reporter
from gmm_em._engine.result import Result, Stop
from gmm_em._engine.run import Run
from gmm_em._engine.stopping import Stopping
from gmm_em._models.degeneracy import describe_idle_components
from gmm_em._models.protocol import Model
from gmm_em._runtime.arrays import Array


class Beginning(NamedTuple):
    model: Model
    parameters: Parameters
    history: Sequence[float] = ()  # What a warm start's first step is compared with.
    is_warm: bool = False


class Start(ABC):
    """Where runs begin."""

    n_attempts = 1
    n_spares = 0  # Further attempts, made for as long as no fit is sound.

    @abstractmethod
    def begin(self, attempt: int) -> Beginning: ...

    def order(self, parameters: Parameters) -> Array:
        """The order in which to show a fit's components."""
        return np.arange(len(parameters.weights))


def fit(data: TrainingData, start: Start, stopping: Stopping, reporter: Reporter) -> Result:
    """The best sound fit or, if there is none, the best."""
    return _best_run(data, start, stopping, reporter)[1]


def fit_in_steps(
    data: TrainingData, start: Start, stopping: Stopping, reporter: Reporter
) -> Iterator[Result]:
    """The winning run as it stands after each of its steps."""
    if start.n_attempts + start.n_spares == 1:
        reporter.begin(0)
        beginning = start.begin(0)
    else:  # The winner is known only at the end. It is run again rather than stored.
        beginning, reporter = _best_run(data, start, stopping, reporter)[0], Reporter()
    return climb(data, beginning, stopping, reporter, shows_steps=True)


def _best_run(
    data: TrainingData, start: Start, stopping: Stopping, reporter: Reporter
) -> tuple[Beginning, Result]:
    best, failure = None, FitError()
    for attempt in range(start.n_attempts + start.n_spares):
        if attempt >= start.n_attempts and best and not best[1].degeneracy:
            break
        reporter.begin(attempt)
        try:
            beginning = start.begin(attempt)
            (result,) = climb(data, beginning, stopping, reporter)
        except FitError as error:
            failure = error
            continue
        if best is None or result.merit > best[1].merit or not result.history:
            best = beginning, result
    if best is None:
        raise failure
    return best


def climb(
    data: TrainingData,
    beginning: Beginning,
    stopping: Stopping,
    reporter: Reporter,
    shows_steps: bool = False,
) -> Iterator[Result]:
    """Run EM until it stops, and yield the result; if asked, also the one after each step."""
    model, parameters, earlier, is_warm = beginning
    if stopping.max_iter == 0:
        yield Result(model, parameters)
        return
    rule = stopping.rule(data.source, model, is_warm)
    run = Run(data.source, model, parameters, stopping.accelerate, earlier)
    history: list[float] = []
    while True:
        step = run.advance(rule)
        history.append(step.objective)
        reporter.step(len(history), run.history)
        if run.has_converged and not run.fall and (revised := model.revised(step, data)):
            model, run = revised, Run(data.source, revised, step.after, stopping.accelerate)
        if run.has_converged or len(history) == stopping.max_iter:
            break
        if shows_steps:
            yield Result(model, step.after, step.statistics, tuple(history))

    stop = Stop.FELL if run.fall else Stop.CONVERGED if run.has_converged else Stop.MAX_ITER
    reporter.end(stop is Stop.CONVERGED, step.objective)
    degeneracy = model.degeneracy(step, data)
    warning = {
        Stop.FELL: f"The objective fell by {run.fall:.2g} a row in one step: EM did not converge.",
        Stop.MAX_ITER: "Best performing initialization did not converge in "
        f"max_iter={stopping.max_iter} iterations. Increase max_iter or tol, or use fewer "
        "components.",
    }.get(stop, "" if degeneracy else describe_idle_components(step, data.totals))
    yield Result(model, step.after, step.statistics, tuple(history), stop, degeneracy, warning)
