"""The EM loop. Every fit, sweep and bootstrap refit runs through `iterate`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from gmm_em._backends import passes
from gmm_em._backends.float32 import InFloat32
from gmm_em._backends.records import FitError
from gmm_em._backends.shortlists import Shortlisted
from gmm_em._data.sources import Source
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.acceleration import Accelerator
from gmm_em._models.protocol import Model
from gmm_em._models.step import Step

_SHARP_STEPS = 3  # Missing cells were completed under the blur, which takes some steps to forget.

#: A source, or one with a quicker E-step of its own.
type Rows = Source | Shortlisted | InFloat32


def em_step(source: Rows, model: Model, parameters: Parameters) -> Step:
    expect = partial(passes.expect, source) if isinstance(source, Source) else source.expect
    statistics = expect(model.prepare(parameters), model.regulariser.variances, model.can_starve)
    after = model.maximize(statistics, parameters)
    objective = model.objective(parameters, statistics, after) / source.totals.weight
    return Step(parameters, statistics, after, objective)


def estimates(source: Source, model: Model, step: Step, has_gaps: bool) -> Parameters:
    """What a run's last step shows of the rows as they are, with no tied cell blurred."""
    if (sharp := model.sharp()) is model:
        return step.after
    parameters = sharp.maximize(step.statistics, step.after._replace(is_feasible=False))
    for _ in range(_SHARP_STEPS * has_gaps):
        parameters = em_step(source, sharp, parameters).after
    return parameters


def iterate(
    source: Rows, model: Model, start: Parameters, accelerator: Accelerator | None
) -> Iterator[Step]:
    """Yield a step for each pass over the rows, for as long as the caller wants more."""
    step = em_step(source, model, start)
    while True:
        yield step
        if accelerator and (leap := accelerator.leap(step)):
            with suppress(FitError):
                landing = em_step(source, model, leap)
                if landing.objective >= step.objective:
                    step = landing
                    continue
            accelerator.retreat()
            yield step  # That pass was spent for nothing.
        step = em_step(source, model, step.after)
