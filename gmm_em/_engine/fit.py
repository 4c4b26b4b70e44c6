"""A whole fit: a run from each start, and the choice among them."""

from collections.abc import Iterator

import numpy as np

from gmm_em._backends.float32 import InFloat32, float32_pays
from gmm_em._backends.records import FitError
from gmm_em._data.training import TrainingData
from gmm_em._engine.loop import Rows, estimates
from gmm_em._engine.reporting import Reporter
from gmm_em._engine.result import Result, Stop
from gmm_em._engine.run import Run
from gmm_em._engine.start import Beginning, Start
from gmm_em._engine.stopping import Stopping
from gmm_em._models.degeneracy import revived
from gmm_em._models.protocol import Model
from gmm_em._models.step import Step

_MOST_REVISIONS = 2  # Of the safeguards. Most runs need none.
_FEW_EMPTY = 0.02  # Of the components.


def fit(data: TrainingData, start: Start, stopping: Stopping, reporter: Reporter) -> Result:
    """The best of the runs."""
    return _best_run(data, start, stopping, reporter)[1]


def fit_in_steps(
    data: TrainingData, start: Start, stopping: Stopping, reporter: Reporter
) -> Iterator[Result]:
    """The winning run as it stands after each of its steps."""
    if start.n_attempts == 1:
        reporter.begin(0)
        beginning = start.begin(0)
    else:  # The winner is known only at the end. It is run again rather than stored.
        beginning, reporter = _best_run(data, start, stopping, reporter)[0], Reporter()
    return climb(data, beginning, stopping, reporter, shows_steps=True)


def _best_run(
    data: TrainingData, start: Start, stopping: Stopping, reporter: Reporter
) -> tuple[Beginning, Result]:
    best, failure = None, FitError()
    for attempt in range(start.n_attempts):
        reporter.begin(attempt)
        try:
            beginning = start.begin(attempt)
            (result,) = climb(data, beginning, stopping, reporter)
        except FitError as error:
            failure = error
            continue
        if best is None or not result.history or result.objective > best[1].objective:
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
    """Run EM until it stops, and yield the result; if asked, also the one after each step.

    A converged run that needs another model is followed by a new run, with a new history.
    """
    if stopping.max_iter == 0:
        yield Result(beginning.model.sharp(), beginning.parameters)
        return
    beginning = beginning._replace(parameters=beginning.model.blurred(beginning.parameters))
    for n_revisions in range(_MOST_REVISIONS + 1):
        model, start, n_earlier = beginning.model, beginning.parameters, len(beginning.history)
        rule = stopping.rule(data.source, beginning)
        rows: Rows = data.source
        if float32_pays(data.source, model.prepare(start)):
            rows = InFloat32(data.source, must_settle=stopping.tol != 0)
        run = Run(rows, model, start, stopping.accelerate, beginning.history)
        for n_iter in range(1, stopping.max_iter + 1):
            step = run.advance(rule)
            reporter.step(n_iter, run.history)
            if run.has_converged or n_iter == stopping.max_iter:
                break
            if shows_steps:
                found = estimates(data.source, model, step, has_gaps=False)
                yield Result(model.sharp(), found, step.statistics, tuple(run.history[n_earlier:]))
        if run.fall or not run.has_converged or n_revisions == _MOST_REVISIONS:
            break
        # A start that was near its optimum, and stayed there, suited its safeguards.
        has_stayed = beginning.is_near and n_iter == 1
        if not (again := _again(beginning, step, data, has_stayed)):
            break
        beginning = again
    yield _result(run, model, step, run.history[n_earlier:], data, reporter)


def _again(
    beginning: Beginning, end: Step, data: TrainingData, has_stayed: bool
) -> Beginning | None:
    """Where to begin another run, if a component is empty or the safeguards are amiss."""
    model, n_rows = beginning.model, data.totals.n_counted
    has_empty = beginning.revives and revived(end.after, n_rows) is not end.after
    if not (revised := None if has_stayed else model.revised(end, data)) and not has_empty:
        return None
    start = estimates(data.source, model, end, has_gaps=False)._replace(is_feasible=False)
    # A halved component starts at a saddle. Still, a few among many are not worth a long run.
    is_near = np.mean(start.weights * n_rows < 1) < _FEW_EMPTY or not has_empty
    if has_empty:
        start = revived(start, n_rows)
        revised = (revised or model).safeguarded(start, data, end.statistics)
    assert revised
    return Beginning(revised, revised.blurred(start), bool(is_near), revives=beginning.revives)


def _result(
    run: Run, model: Model, step: Step, history: list[float], data: TrainingData, reporter: Reporter
) -> Result:
    stop = Stop.FELL if run.fall else Stop.CONVERGED if run.has_converged else Stop.MAX_ITER
    reporter.end(stop is Stop.CONVERGED, step.objective)
    warning = {
        Stop.FELL: f"The objective fell by {run.fall:.2g} a row in one step: EM did not converge.",
        Stop.MAX_ITER: "Best performing initialization did not converge in "
        f"max_iter={len(history)} iterations. Increase max_iter or tol, or use fewer "
        "components.",
    }.get(stop) or model.describe_faults(step, data)
    found = estimates(data.source, model, step, data.shows_gaps)
    return Result(model.sharp(), found, step.statistics, tuple(history), stop, warning)
