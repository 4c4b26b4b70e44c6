"""The EM loop. Every fit, trial start and sweep runs through `iterate`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gmm_em import _passes
from gmm_em._fitting.acceleration import Accelerator
from gmm_em._fitting.maximizer import Maximizer
from gmm_em._parameters import Parameters
from gmm_em._records import NEGLIGIBLE, NO_FLOOR, Array, Factors, FitError, Statistics
from gmm_em._sources import Source


class Step(NamedTuple):
    """What one pass over the rows achieved."""

    before: Parameters
    log_likelihood: float  # per row, under `before`
    statistics: Statistics  # under `before`
    after: Parameters


def iterate(
    source: Source, maximize: Maximizer, parameters: Parameters, accelerate: bool
) -> Iterator[Step]:
    """Yield a step for each pass over the rows, for as long as the caller wants more."""
    accelerator = Accelerator(maximize)
    step = em_step(source, maximize, parameters)
    while True:
        yield step
        if accelerate and (leap := accelerator.leap(step.before, step.after)):
            with suppress(FitError):
                landing = em_step(source, maximize, leap)
                if landing.log_likelihood >= step.log_likelihood:
                    step = landing
                    continue
            accelerator.retreat()
            yield step  # That pass was spent for nothing.
        step = em_step(source, maximize, step.after)


def em_step(source: Source, maximize: Maximizer, parameters: Parameters) -> Step:
    statistics = expect(source, parameters.factors, maximize.regularise.variances)
    log_likelihood = statistics.log_likelihood / source.census.weight
    after = maximize(statistics, parameters.covariances, parameters.is_feasible)
    return Step(parameters, log_likelihood, statistics, after)


def expect(source: Source, factors: Factors, least: Array = NO_FLOOR) -> Statistics:
    """The E-step: each component's weight, mean and scatter under these factors.

    The scatter need be accurate only down to the ``least`` variances that the M-step allows.
    """
    centres, cutoff = factors.centres(source.census.n_rows), NEGLIGIBLE
    for _ in range(3):
        block_pass = partial(_passes.statistics, factors, centres, cutoff)
        statistics = source.reduce(block_pass, factors.cost).centred(factors.means, least)
        # Two rare cases need the sums again: about centres nearer the means, or with the
        # faint responsibilities that are all that a starved component has.
        starved = 1e-4 * source.census.least_weight
        if cutoff == NEGLIGIBLE and any(0 < n < starved for n in statistics.counts.tolist()):
            cutoff *= 2
        elif statistics.is_accurate:
            break
        centres = statistics.centres
    return statistics
