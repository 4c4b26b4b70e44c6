"""The rows that a model explains worst: a subsample may have missed their whole cluster."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import DISTANCES, SCORES, Densities, FitError
from gmm_em._data.blocks import Block, joined
from gmm_em._data.sources import Source
from gmm_em._data.subsample import Subsample
from gmm_em._data.training import TrainingData
from gmm_em._distribution import scoring
from gmm_em._distribution.geometry import EMPTY
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.loop import em_step
from gmm_em._models.gaussian import GaussianModel
from gmm_em._runtime.arrays import Array, namespace, to_host
from gmm_em._starts.search import moves
from gmm_em._starts.search.trials import Trial

_MOST_OUTLIERS, _MOST_GROUPS = 512, 8  # Each group may cost a scoring pass over all the rows.
_LIGHT = 0.01  # A lighter component is a rare group that the subsample did hit.
_FEWEST_SURE = 24  # Rows of the subsample.
_GROWN_STEPS, _MERGED_STEPS = 4, 15  # Newcomers need only find their rows; rivals must settle.
_PATIENCE = 2  # Newcomers that may fail to pay in a row.
_GROUP_MARGIN = 6  # Standard deviations beyond those at which two rows of a component usually lie.
_LEAST_SHORTFALL = 10  # In log-likelihood. Outliers that lack less in all are only the tail.
_TAIL, _SHOULDER = 100, 10  # The scores of one row in so many show how the tail falls off.


def adopt_outliers(
    data: TrainingData, subsample: Subsample, model: GaussianModel, parameters: Parameters
) -> Parameters:
    """Give each group of outliers a component, then merge back as all the rows judge best."""
    if model.geometry is EMPTY:
        return parameters
    # A component with very few of the subsample's rows may lie across several rare groups.
    is_light = parameters.weights < min(_LIGHT, parameters.weights.max())
    is_unsure = is_light & (parameters.weights * len(subsample.weights) < _FEWEST_SURE)
    is_unsure &= not (len(subsample.classes) or model.noise or is_unsure.sum() > _MOST_GROUPS)
    outliers, limit = _find_outliers(
        data.source, subsample, model.prepare(parameters.take(~is_unsure))
    )

    if np.sum(limit - outliers.scores) < _LEAST_SHORTFALL:
        return parameters
    n_components = len(parameters.weights)
    enlarged = Subsample(joined([subsample.block, outliers.block]), subsample.row_weight)
    parent = int(parameters.weights.argmax())
    places = _gathering_places(
        enlarged.filled[len(subsample.weights) :], outliers.scores, limit, parameters, parent
    )
    grown = moves.with_copies(parameters, parent, places)
    trial = Trial(enlarged, model, grown).advance(_GROWN_STEPS)
    if trial.error:
        return parameters

    # A spare component that fits the subsample's noise looks better there than it is, so the
    # newcomers are spared one by one until twice it has not paid.
    light = np.flatnonzero(is_light & ~is_unsure)
    judged = partial(
        _judged, (data.grouped or data).source, model.for_search(data.totals.row_weight)
    )
    best, record, last_gain, tried = parameters, judged(parameters), 0, set()
    for n_spared in range(min(len(places), n_components - 1) + 1):
        spared = [*range(n_components, n_components + n_spared), *(light if n_spared else ())]
        shrunk = moves.merge(trial, n_components, spared)
        if (signature := shrunk.parameters.means.tobytes()) in tried:
            last_gain += 1
            continue
        tried.add(signature)
        if not (rival := shrunk.advance(_MERGED_STEPS)).error:
            log_likelihood = judged(rival.parameters)
            if log_likelihood > record:
                best, record, last_gain = rival.parameters, log_likelihood, n_spared
        if n_spared >= max(last_gain, int(is_unsure.sum())) + _PATIENCE:
            break
    return best


def _judged(source: Source, model: GaussianModel, parameters: Parameters) -> float:
    """The log-likelihood after a step. Before it, a subsample's noise would swamp a rare group."""
    try:
        after = em_step(source, model, parameters).after
    except FitError:
        return -np.inf
    return scoring.log_likelihood(source, model.prepare(after))[0]


def _gathering_places(
    rows: Array, scores: Array, limit: float, parameters: Parameters, parent: int
) -> list[Array]:
    """Rows at which a copy of the parent would explain other outliers; the neediest first."""
    densities = parameters.take([parent]).densities
    shortfalls = limit - scores
    found: list[tuple[float, Array]] = []
    while shortfalls.any() and len(found) < _MOST_GROUPS:
        place = rows[shortfalls.argmax()]
        distances = passes.evaluate(densities._replace(means=place[None]), DISTANCES, Block(rows))
        is_near = distances[:, 0] < (2 * len(place) ** 0.5 + _GROUP_MARGIN) ** 2
        found.append((shortfalls[is_near].sum(), place))
        shortfalls[is_near] = 0
    return [place for _, place in sorted(found, key=lambda group: -group[0])]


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
