"""The nonparametric bootstrap. A resample is the same rows with other weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from gmm_em._backends.records import FitError
from gmm_em._data.blocks import Block
from gmm_em._data.sources import Reweighted, Source
from gmm_em._data.training import TrainingData
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.loop import estimates
from gmm_em._engine.run import Run
from gmm_em._engine.stopping import NearOptimum
from gmm_em._inference.resampling import Resampling, resampled
from gmm_em._models.protocol import Model
from gmm_em._runtime.arrays import Array, to_host
from gmm_em._runtime.memory import require_memory

_NEAR = 1e-3  # In total log-likelihood. A refit is then within a twentieth of a standard error.


class Estimates(NamedTuple):
    """One figure for each parameter, in the shapes of the model's attributes."""

    weights: Array
    means: Array
    covariances: Array
    category_probabilities: list[Array]


@dataclass(frozen=True)
class BootstrapResult:
    """What `bootstrap` found.

    Attributes
    ----------
    standard_error : Estimates
        With ``weights``, ``means``, ``covariances`` and ``category_probabilities``.
    n_resamples : int
    n_failed : int
        The refits that collapsed, lost a component or did not converge. They are left out.
    """

    standard_error: Estimates
    n_resamples: int
    n_failed: int
    _estimate: Estimates = field(repr=False)
    _refits: Estimates = field(repr=False)

    def confidence_interval(self, level: float = 0.95) -> tuple[Estimates, Estimates]:
        """The low and the high ends, each like ``standard_error``.

        They are bias-corrected percentile intervals (Efron 1981).
        """
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must lie between 0 and 1, got {level!r}.")
        reach = ndtri((1 + level) / 2)
        low, high = (
            _for_each(partial(_corrected_quantile, side * reach), self._refits, self._estimate)
            for side in (-1, 1)
        )
        return low, high


def run_bootstrap(
    data: TrainingData, model: Model, fitted: Parameters, max_iter: int, resampling: Resampling
) -> BootstrapResult:
    estimate = _estimates(model, fitted)
    size = 8 * resampling.n_resamples * (fitted.means.size + fitted.covariances.size)
    require_memory(2 * size, "Keeping every refit", "Lower n_resamples.")
    weights = np.concatenate(data.source.reduce(_weights_of, cost=0))
    refit = partial(_refit, data.source, data.shows_gaps, weights, model, fitted, max_iter)
    refits = [found for found in resampling.run(refit) if found]
    n_failed = resampling.n_resamples - len(refits)
    if len(refits) < 2:
        raise ValueError(f"{n_failed} refits failed, leaving too few. Was the model fitted to X?")
    stacked = _for_each(lambda *values: np.stack(values), *refits)
    errors = _for_each(lambda values: values.std(axis=0, ddof=1), stacked)
    return BootstrapResult(errors, resampling.n_resamples, n_failed, estimate, stacked)


def _refit(
    source: Source,
    has_gaps: bool,
    weights: Array,
    model: Model,
    fitted: Parameters,
    max_iter: int,
    rng: np.random.Generator,
) -> Estimates | None:
    """It starts from the fit, so that components do not swap."""
    totals = source.totals
    resample = Reweighted(source, resampled(weights, totals, rng))
    try:
        found, counts, has_converged = refitted(resample, model, fitted, has_gaps, max_iter)
    except FitError:
        return None
    was_used = fitted.weights * totals.weight > totals.row_weight
    is_lost = was_used & (counts < totals.row_weight / 2)
    return _estimates(model, found) if has_converged and not is_lost.any() else None


def refitted(
    resample: Source, model: Model, fitted: Parameters, has_gaps: bool, max_iter: int
) -> tuple[Parameters, Array, bool]:
    """From a fit to the same rows: the estimates, their counts, and whether they converged."""
    run = Run(resample, model, model.blurred(fitted), accelerate=model.has_gradient)
    near = _NEAR if model.has_gradient else _NEAR * fitted.covariances.size
    rule = NearOptimum(near / resample.totals.n_counted, is_near=model.has_gradient)
    step = run.finish(rule, max_iter)
    return estimates(resample, model, step, has_gaps), step.statistics.counts, run.has_converged


def _estimates(model: Model, parameters: Parameters) -> Estimates:
    covariances = parameters.geometry.to_public(parameters.covariances, *parameters.means.shape)
    levels = model.level_probabilities(parameters)
    return Estimates(model.expected_weights(parameters), parameters.means, covariances, levels)


def _weights_of(block: Block) -> list[Array]:
    return [np.ones(block.rows.shape[0]) if block.weights is None else to_host(block.weights)]


def _corrected_quantile(deviations: float, refits: Array, estimate: Array) -> Array:
    n = len(refits)
    below = ((refits < estimate).sum(axis=0) + (refits <= estimate).sum(axis=0) + 1) / (2 * n + 2)
    places = np.clip(ndtr(2 * ndtri(below) + deviations) * (n + 1) - 1, 0, n - 1)
    ordered = np.sort(refits, axis=0)
    low, high = (
        np.take_along_axis(ordered, end(places[None]).astype(int), 0)[0]
        for end in (np.floor, np.ceil)
    )
    return low + (high - low) * (places % 1)


def _for_each(function: Callable[..., Array], *estimates: Estimates) -> Estimates:
    """The function of each kind of parameter, across all the arguments."""
    weights, means, covariances, levels = zip(*estimates, strict=True)
    return Estimates(
        function(*weights),
        function(*means),
        function(*covariances),
        list(map(function, *levels, strict=True)),
    )
