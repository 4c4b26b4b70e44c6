"""Stepwise online EM (Cappe and Moulines 2009): running statistics, a batch at a time."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div

from gmm_em._backends import passes
from gmm_em._backends.statistics import Statistics
from gmm_em._data.sources import Source
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.regrouping import Fitter, regrouped, surprised
from gmm_em._models.protocol import Model
from gmm_em._models.step import Step
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas

# A batch moves the model by a multiple of its share of the weight so far. A multiple of one would
# keep every early, poor E-step at full weight. A larger one forgets them sooner but adds noise, so
# it grows only as the stream outgrows the fit that began it.
_LEAST_MULTIPLE, _MOST_MULTIPLE = 3, 10
# Recent rows are no fair sample if their counts are off by this deviance per row, beyond what so
# many standard errors allow.
_UNFAIR, _BEYOND_CHANCE = 0.04, 2
_RECENT_ROWS = 20  # For each component. A tiny batch alone shows nothing.


class Stream(NamedTuple):
    """What a model remembers of its rows."""

    running: Statistics  # Scaled to weight one.
    weight: float
    first_weight: float  # That of the fit which began the stream.
    recent: Array  # Each component's weight in the last few rows, and then that of any noise.

    def is_shuffled(self, row_weight: float) -> bool:
        """Whether the recent rows are a fair sample of the components."""
        expected = _outcomes(self.running) * self.recent.sum()
        by_chance = (math.sqrt(len(expected)) + _BEYOND_CHANCE) ** 2 * row_weight
        return (
            2 * kl_div(self.recent, expected + 1e-300).sum()
            < by_chance + _UNFAIR * self.recent.sum()
        )


def online_step(
    stream: Stream, batch: Source, model: Model, parameters: Parameters, fit: Fitter | None
) -> tuple[Stream, Step]:
    """With a way to ``fit`` new components, rows that the model cannot explain may get them."""
    densities, weight = model.prepare(model.blurred(parameters)), batch.totals.weight
    fresh, total = passes.expect(batch, densities), stream.weight + weight
    row_weight = batch.totals.row_weight
    window = _RECENT_ROWS * len(stream.recent) * row_weight
    stream = stream._replace(recent=stream.recent * math.exp(-weight / window) + _outcomes(fresh))
    if fit and (found := surprised(batch, fresh, densities, row_weight)):
        with serial_blas():
            running = regrouped(
                stream.running * stream.weight, *found, densities, fit, model.least_blur, row_weight
            )
        running *= 1 / running.counts.sum()
        # The coming rows are likely to be like these.
        now = _outcomes(passes.expect(batch, model.prepare(model.maximize(running * total, None))))
        stream = stream._replace(recent=now * max(window / weight, 1))
    else:
        multiple = min(
            _LEAST_MULTIPLE * (stream.weight / stream.first_weight) ** 0.5, _MOST_MULTIPLE
        )
        # Nothing is forgotten in favour of rows that are no fair sample.
        kept = (stream.weight / total) ** (multiple if stream.is_shuffled(row_weight) else 1)
        running = (stream.running * kept + fresh * ((1 - kept) / weight)).centred(parameters.means)
    if math.frexp(total)[1] > math.frexp(stream.weight)[1]:  # At each doubling.
        model = model.thorough()
    after = model.sharp().maximize(running * total, parameters)
    # As if all the rows so far were like this batch, so that a prior weighs what it should.
    objective = model.objective(parameters, fresh * (total / weight), after) / total
    return stream._replace(running=running, weight=total), Step(parameters, fresh, after, objective)


def _outcomes(statistics: Statistics) -> Array:
    return np.append(statistics.counts, statistics.noise_count)
