"""The parametric bootstrap test of K components against K + 1 (McLachlan 1987)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gmm_em._backends.records import FitError
from gmm_em._data.blocks import Block
from gmm_em._data.in_memory import ArraySource
from gmm_em._data.training import TrainingData
from gmm_em._distribution import sampling, scoring
from gmm_em._distribution.sampling import seed_from
from gmm_em._engine.result import Result
from gmm_em._inference.resampling import Resampling
from gmm_em._runtime.arrays import Array

#: From rows and a generator to a fit.
type Fitter = Callable[[TrainingData, np.random.Generator], Result]


@dataclass(frozen=True)
class LikelihoodRatioResult:
    """What `likelihood_ratio_test` found.

    Attributes
    ----------
    statistic : float
        Twice the gain in log-likelihood from one more component.
    pvalue : float
        The fraction of the resamples, and the data, whose statistic is at least as great.
    null_distribution : array
        The resamples' statistics.
    n_failed : int
        The resamples that could not be fitted. They are left out.
    """

    statistic: float
    pvalue: float
    null_distribution: Array = field(repr=False)
    n_failed: int


def run_test(
    data: TrainingData, fit_null: Fitter, fit_larger: Fitter, resampling: Resampling
) -> LikelihoodRatioResult:
    compare = partial(_compare, fit_null, fit_larger)
    statistic, null = compare(data, np.random.default_rng(resampling.seed))
    block = data.source.subsample(data.totals.n_rows)
    if block.weights is not None:
        block = block.take(np.arange(len(block.rows)).repeat(block.weights.astype(np.intp)))
    resample = partial(_resample, compare, null, np.isnan(block.rows), block.codes, block.n_levels)
    statistics = np.array(resampling.run(resample))
    found = statistics[~np.isnan(statistics)]
    pvalue = (1 + int(np.sum(found >= statistic))) / (1 + len(found))
    return LikelihoodRatioResult(statistic, pvalue, found, len(statistics) - len(found))


def _compare(
    fit_null: Fitter, fit_larger: Fitter, data: TrainingData, rng: np.random.Generator
) -> tuple[float, Result]:
    null, larger = fit_null(data, rng), fit_larger(data, rng)
    before, after = (
        scoring.log_likelihood(data.source, fit.model.prepare(fit.parameters))[0]
        for fit in (null, larger)
    )
    return 2 * (after - before), null


def _resample(
    compare: Callable[..., tuple[float, Result]],
    null: Result,
    is_gap: Array,
    own_codes: Array | None,
    n_levels: tuple[int, ...],
    rng: np.random.Generator,
) -> float:
    """The statistic of rows drawn from the null fit, with the data's own gaps."""
    parameters, codes = null.parameters, None
    rows, owners = sampling.draw(*parameters[:4], len(is_gap), rng, np.float64)
    if null.model.noise:
        sampling.add_noise(rows, owners, null.model.noise, parameters.noise_weight, seed_from(rng))
    rows[is_gap] = np.nan
    if own_codes is not None:
        codes = sampling.draw_levels(parameters.levels, n_levels, owners, rng)
        codes[own_codes < 0] = -1
    try:
        source = ArraySource(Block(rows, codes=codes, n_levels=n_levels))
        return compare(TrainingData(source), rng)[0]
    except FitError:
        return math.nan
