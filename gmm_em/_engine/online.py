"""Stepwise online EM (Cappe and Moulines 2009): running statistics, a batch at a time."""

import math
from typing import NamedTuple

from scipy.special import kl_div

from gmm_em._backends import passes
from gmm_em._backends.statistics import Statistics
from gmm_em._data.sources import Source
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.regrouping import Fitter, regrouped, surprised
from gmm_em._models.protocol import Model, Step
from gmm_em._runtime.threads import serial_blas

# A batch's step is a few times its fraction of the weight so far, whatever its size. Once would
# keep every early, poor E-step at full weight. More forgets them sooner, at the price of noise,
# so the multiple grows only as the stream outgrows the fit that began it.
_LEAST_MULTIPLE, _MOST_MULTIPLE = 3, 10
# An unfair batch's counts are off by this deviance per row, beyond so many standard errors.
_UNFAIR, _BEYOND_CHANCE = 0.04, 2
_MOST_REGROUPED = 2**16  # Of a larger batch, a fair sample stands for it.


class Stream(NamedTuple):
    """What a model remembers of its rows."""

    running: Statistics  # Scaled to weight one.
    weight: float
    first_weight: float  # That of the fit which began the stream.


def online_step(
    stream: Stream, batch: Source, model: Model, parameters: Parameters, fit: Fitter | None
) -> tuple[Stream, Step]:
    """With a way to ``fit`` new components, rows that the model cannot explain may get them."""
    densities, weight = model.prepare(model.blurred(parameters)), batch.totals.weight
    fresh, total = passes.expect(batch, densities), stream.weight + weight
    row_weight = batch.totals.row_weight
    if fit and (is_surprised := surprised(fresh, densities, row_weight)).any():
        rows, old = batch.subsample(_MOST_REGROUPED), stream.running * stream.weight
        with serial_blas():
            running = regrouped(
                old, rows, densities, is_surprised, fit, model.least_blur, row_weight
            )
        running *= 1 / running.counts.sum()
    else:
        kept = (stream.weight / total) ** _multiple(stream, fresh, weight, row_weight)
        running = (stream.running * kept + fresh * ((1 - kept) / weight)).centred(parameters.means)
    if math.frexp(total)[1] > math.frexp(stream.weight)[1]:  # At each doubling.
        model = model.thorough()
    after = model.sharp().maximize(running * total, parameters)
    # As if all the rows so far were like this batch, so that a prior weighs what it should.
    objective = model.objective(parameters, fresh * (total / weight), after) / total
    return Stream(running, total, stream.first_weight), Step(parameters, fresh, after, objective)


def _multiple(stream: Stream, fresh: Statistics, weight: float, row_weight: float) -> float:
    """If a batch is no fair sample of the components, nothing is forgotten in its favour."""
    deviance = 2 * kl_div(fresh.counts, stream.running.counts * weight + 1e-300).sum()
    by_chance = (math.sqrt(len(fresh.counts)) + _BEYOND_CHANCE) ** 2 * row_weight
    if deviance > by_chance + _UNFAIR * weight:
        return 1.0
    return min(_LEAST_MULTIPLE * (stream.weight / stream.first_weight) ** 0.5, _MOST_MULTIPLE)
