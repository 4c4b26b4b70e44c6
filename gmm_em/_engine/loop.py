"""The EM loop. Every fit, trial start and sweep runs through `iterate`."""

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
from gmm_em._models.protocol import Model, Step

#: A source, or one with a quicker E-step of its own.
type Rows = Source | Shortlisted | InFloat32


def em_step(source: Rows, model: Model, parameters: Parameters) -> Step:
    expect = partial(passes.expect, source) if isinstance(source, Source) else source.expect
    statistics = expect(model.prepare(parameters), model.regulariser.variances, model.can_starve)
    after = model.maximize(statistics, parameters)
    objective = model.objective(parameters, statistics, after) / source.totals.weight
    return Step(parameters, statistics, after, objective)


def iterate(
    source: Rows, model: Model, start: Parameters, accelerator: Accelerator | None
) -> Iterator[Step]:
    """Yield a step for each pass over the rows, for as long as the caller wants more."""
    step = em_step(source, model, start)
    while True:
        yield step
        if accelerator and (leap := accelerator.leap(step.before, step.after)):
            with suppress(FitError):
                landing = em_step(source, model, leap)
                if landing.objective >= step.objective:
                    step = landing
                    continue
            accelerator.retreat()
            yield step  # That pass was spent for nothing.
        step = em_step(source, model, step.after)
