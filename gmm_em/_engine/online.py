"""Stepwise online EM (Cappe and Moulines 2009): running statistics, a batch at a time."""

import math
from typing import NamedTuple

from gmm_em._backends import passes
from gmm_em._backends.statistics import Statistics
from gmm_em._data.sources import Source
from gmm_em._distribution.parameters import Parameters
from gmm_em._models.protocol import Model, Step

# A batch's step is a few times its fraction of the weight so far, whatever its size. Once would
# keep every early, poor E-step at full weight. More forgets them sooner, at the price of noise,
# so the multiple grows only as the stream outgrows the fit that began it.
_LEAST_MULTIPLE, _MOST_MULTIPLE = 3, 10


class Stream(NamedTuple):
    """What a model remembers of its rows."""

    running: Statistics  # Scaled to weight one.
    weight: float
    first_weight: float  # That of the fit which began the stream.


def online_step(
    stream: Stream, batch: Source, model: Model, parameters: Parameters
) -> tuple[Stream, Step]:
    fresh, weight = (
        passes.expect(batch, model.prepare(model.blurred(parameters))),
        batch.totals.weight,
    )
    total = stream.weight + weight
    multiple = min(_LEAST_MULTIPLE * (stream.weight / stream.first_weight) ** 0.5, _MOST_MULTIPLE)
    kept = (stream.weight / total) ** multiple
    running = (stream.running * kept + fresh * ((1 - kept) / weight)).centred(parameters.means)
    if math.frexp(total)[1] > math.frexp(stream.weight)[1]:  # At each doubling.
        model = model.thorough()
    after = model.sharp().maximize(running * total, parameters)
    # As if all the rows so far were like this batch, so that a prior weighs what it should.
    objective = model.objective(parameters, fresh * (total / weight), after) / total
    return Stream(running, total, stream.first_weight), Step(parameters, fresh, after, objective)
