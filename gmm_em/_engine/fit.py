"""A whole fit: a run from each start, and the choice among them."""

from collections.abc import Iterator

from gmm_em._backends.float32 import InFloat32, float32_pays
from gmm_em._backends.records import FitError
from gmm_em._data.training import TrainingData
from gmm_em._engine.loop import Rows
from gmm_em._engine.reporting import Reporter
from gmm_em._engine.result import Result, Stop
from gmm_em._engine.run import Run
from gmm_em._engine.start import Beginning, Start
from gmm_em._engine.stopping import MANY_COMPONENTS, Stopping
from gmm_em._models.protocol import Model, Step

# Of the safeguards. Most runs need none. Among many components some always want another.
_MOST_REVISIONS, _MOST_CROWDED_REVISIONS = 3, 1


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
        yield Result(beginning.model, beginning.parameters)
        return
    is_crowded = len(beginning.parameters.weights) >= MANY_COMPONENTS
    most_revisions = _MOST_CROWDED_REVISIONS if is_crowded else _MOST_REVISIONS
    for n_revisions in range(most_revisions + 1):
        model, n_earlier = beginning.model, len(beginning.history)
        rule = stopping.rule(data.source, beginning)
        rows: Rows = data.source
        if float32_pays(data.source, model.prepare(beginning.parameters)):
            rows = InFloat32(data.source, must_settle=stopping.tol != 0)
        run = Run(
            rows,
            model,
            beginning.parameters,
            stopping.accelerate,
            beginning.history,
            beginning.memory,
        )
        for n_iter in range(1, stopping.max_iter + 1):
            step = run.advance(rule)
            reporter.step(n_iter, run.history)
            if run.has_converged or n_iter == stopping.max_iter:
                break
            if shows_steps:
                yield Result(model, step.after, step.statistics, tuple(run.history[n_earlier:]))
        is_settled = not run.has_converged or run.fall or n_revisions == most_revisions
        if is_settled or not (again := beginning.instead(step) or _revised(model, step, data)):
            break
        beginning = again._replace(has_spare=beginning.has_spare)
    yield _result(run, model, step, run.history[n_earlier:], data, reporter)


def _revised(model: Model, step: Step, data: TrainingData) -> Beginning | None:
    revised = model.revised(step, data)
    return Beginning(revised, revised.nearest(*step.after[:3], step.after)) if revised else None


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
    return Result(model, step.after, step.statistics, tuple(history), stop, warning)
