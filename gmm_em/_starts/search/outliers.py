"""The rows that a model explains worst: a subsample may have missed their whole group."""

from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Self

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import BEST, SCORES, Densities, FitError
from gmm_em._data.blocks import Block, joined
from gmm_em._data.sources import Source
from gmm_em._data.subsample import Subsample
from gmm_em._data.training import TrainingData
from gmm_em._distribution import scoring
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.loop import em_step, estimates
from gmm_em._models.protocol import Model
from gmm_em._runtime.arrays import Array, namespace, to_host
from gmm_em._starts.search.moves import ROUND
from gmm_em._starts.search.points import Points
from gmm_em._starts.search.promotion import polished
from gmm_em._starts.search.race import leaders
from gmm_em._starts.search.trials import Trial

_MOST_OUTLIERS, _MOST_GROUPS = 512, 8  # Each group costs two passes over all the rows.
_LEAST_SHORTFALL = 10  # In log-likelihood. Outliers that lack less in all are only the tail.
_TAIL, _SHOULDER = 100, 10  # The scores of one row in so many show how the tail falls off.
_FEWEST_SURE = 24  # Rows of the subsample. A light component with fewer may span several groups.


def with_outliers(data: TrainingData, points: Points, start: Parameters) -> Trial | None:
    """The start as a trial, on the points and on any rows that it cannot explain."""
    subsample, model, n_components = points.subsample, points.model, len(start.weights)
    if subsample.is_everything or data.n_features == 0:
        return None
    sizes = start.weights * len(subsample.weights)
    is_sure = sizes >= min(_FEWEST_SURE, sizes.max() / _FEWEST_SURE)
    is_sure |= bool(len(subsample.classes) or model.noise or (~is_sure).sum() > _MOST_GROUPS)
    outliers, limit = _find_outliers(data.source, subsample, model.prepare(start.take(is_sure)))
    if np.sum(limit - outliers.scores) < _LEAST_SHORTFALL:
        return None
    # Each outlier counts as a row of the subsample, so that a few can outweigh a spare component.
    weights = outliers.block.row_weights * (subsample.row_weight / data.totals.row_weight)
    block = joined([subsample.block, outliers.block._replace(weights=weights)])
    enlarged = Subsample(block, subsample.row_weight, dtype=subsample.dtype)
    points = Points(enlarged, model, n_components, points.budget, 2 * points.freedom)
    owners = scoring.evaluate(enlarged.source, model.prepare(start), BEST)
    return Trial.of_division(points, owners, n_components).climb(ROUND)


def adopt_outliers(
    data: TrainingData, points: Points, start: Parameters, rng: np.random.Generator
) -> Parameters:
    """Add the outliers to the subsample and search on, while the fit to all the rows improves."""
    if not (enlarged := with_outliers(data, points, start)):
        return start
    model, record, n_failures = points.model, None, 0
    for trial in islice(leaders(enlarged, rng), 1, _MOST_GROUPS):
        record = record or _judged(data, model, start)[0]
        log_likelihood, found = _judged(data, model, polished(trial, is_rough=True))
        if log_likelihood > record:
            start, record = found, log_likelihood
        elif (n_failures := n_failures + 1) == 2:
            break
    return start


def _judged(data: TrainingData, model: Model, parameters: Parameters) -> tuple[float, Parameters]:
    """The log-likelihood after a step. Before it, a subsample's noise would swamp a rare group."""
    source = (data.grouped or data).source
    try:
        model = model.safeguarded(parameters, data)
        step = em_step(source, model, model.blurred(parameters))
    except FitError:
        return -np.inf, parameters
    return scoring.log_likelihood(source, model.prepare(step.after))[0], estimates(
        source, model, step, False
    )


@dataclass
class Outliers:
    block: Block
    scores: Array

    def __add__(self, other: Self) -> Outliers:
        block, scores = joined([self.block, other.block]), np.r_[self.scores, other.scores]
        if len(scores) <= _MOST_OUTLIERS:
            return Outliers(block, scores)
        worst = scores.argsort(kind="stable")[:_MOST_OUTLIERS]
        return Outliers(block.take(worst), scores[worst])


def _find_outliers(
    source: Source, subsample: Subsample, densities: Densities
) -> tuple[Outliers, float]:
    """The worst rows below a limit that the tail of the subsample's scores would not reach."""
    scores = np.sort(scoring.evaluate(subsample.source, densities, SCORES))
    low, high = scores[len(scores) // _TAIL], scores[len(scores) // _SHOULDER]
    limit = float(low - (high - low) * (np.log10(source.totals.n_rows / _TAIL) + 1))
    return source.reduce(partial(_block_outliers, densities, limit), densities.cost), limit


def _block_outliers(densities: Densities, limit: float, block: Block) -> Outliers:
    xp, block = namespace(block.rows), block.counted()
    if block.rows.shape[0] == 0:
        return Outliers(block.on_host(), np.empty(0))
    scores = passes.evaluate(densities, SCORES, block)
    if xp.count_nonzero(scores < limit) > _MOST_OUTLIERS:
        limit = xp.sort(scores)[_MOST_OUTLIERS]
    is_outlier = scores < limit

    return Outliers(block.take(is_outlier).on_host(), to_host(scores[is_outlier]))
