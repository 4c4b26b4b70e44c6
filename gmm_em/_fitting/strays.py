"""The rows that a model explains worst: a sample may have missed their whole cluster."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from gmm_em import _passes, _scoring
from gmm_em._arrays import namespace, to_host
from gmm_em._fitting import moves
from gmm_em._fitting.maximizer import Maximizer
from gmm_em._fitting.sample import Sample
from gmm_em._fitting.trials import Trial
from gmm_em._parameters import Parameters
from gmm_em._records import DISTANCES, SCORES, Array, Block, Factors
from gmm_em._shapes import Shape
from gmm_em._sources import Source, joined, on_host

_MOST_STRAYS = 512
_MOST_GROUPS = 8


def adopt_strays(
    source: Source, sample: Sample, maximize: Maximizer, parameters: Parameters
) -> Parameters:
    """Give each group of strays a component, then prune back as all the rows judge best."""
    strays, limit = _find_strays(source, sample, parameters.factors)
    if len(strays.scores) == 0:
        return parameters
    shape, n_components = maximize.model.shape, len(parameters.weights)
    enlarged = Sample(joined([sample.block, strays.block]), source.census)
    parent = int(parameters.weights.argmax())
    places = _gathering_places(
        enlarged.filled[len(sample.weights) :], strays.scores, limit, parameters, parent, shape
    )
    grown = moves.with_twins(parameters, [parent] * len(places), places, shape)
    trial = Trial(enlarged, maximize, grown).advance(4)
    if trial.error:
        return parameters

    # A spare component that fits the sample's noise looks better there than it is, so the
    # newcomers are spared one by one until twice it has not paid.
    light = np.flatnonzero(parameters.weights < 0.01)  # Groups that the sample did hit.
    best, record, last_gain, tried = parameters, -np.inf, 0, set()
    for n_spared in range(min(len(places), n_components - 1) + 1):
        spared = [*range(n_components, n_components + n_spared), *(light if n_spared else ())]
        shrunk = moves.prune(
            trial.parameters, n_components, trial.is_collapsed, enlarged, shape, spared
        )
        if (signature := shrunk.means.tobytes()) in tried:
            last_gain += 1
            continue
        tried.add(signature)
        if (rival := Trial(enlarged, maximize, shrunk).advance(15)).is_sound:
            log_likelihood = _scoring.log_likelihood(source, rival.parameters.factors)[0]
            if log_likelihood > record:
                best, record, last_gain = rival.parameters, log_likelihood, n_spared
        if n_spared >= last_gain + 2:
            break
    return best


def _gathering_places(
    rows: Array, scores: Array, limit: float, parameters: Parameters, parent: int, shape: Shape
) -> list[Array]:
    """Rows at which a copy of the parent would explain other strays; the neediest first."""
    factors = parameters.take([parent], shape).factors
    shortfalls = limit - scores
    found: list[tuple[float, Array]] = []
    while shortfalls.any() and len(found) < _MOST_GROUPS:
        place = rows[shortfalls.argmax()]
        distances = _passes.evaluate(factors._replace(means=place[None]), DISTANCES, Block(rows))
        is_near = distances[:, 0] < (2 * len(place) ** 0.5 + 6) ** 2
        found.append((shortfalls[is_near].sum(), place))
        shortfalls[is_near] = 0
    return [place for _, place in sorted(found, key=lambda group: -group[0])]


@dataclass
class Strays:
    block: Block
    scores: Array

    def __add__(self, other: Self) -> "Strays":
        block, scores = joined([self.block, other.block]), np.r_[self.scores, other.scores]
        if len(scores) <= _MOST_STRAYS:
            return Strays(block, scores)
        worst = scores.argsort(kind="stable")[:_MOST_STRAYS]
        return Strays(block.take(worst), scores[worst])


def _find_strays(source: Source, sample: Sample, factors: Factors) -> tuple[Strays, float]:
    """The worst rows below a limit that the tail of the sample's scores would not reach."""
    scores = np.sort(_passes.evaluate(factors, SCORES, sample.block))
    low, high = scores[len(scores) // 100], scores[len(scores) // 10]
    limit = float(low - (high - low) * (np.log10(source.census.n_rows / 100) + 1))
    return source.reduce(partial(_block_strays, factors, limit), factors.cost), limit


def _block_strays(factors: Factors, limit: float, block: Block) -> Strays:
    xp, block = namespace(block.rows), block.counted()
    if block.rows.shape[0] == 0:
        return Strays(on_host(block), np.empty(0))
    scores = _passes.evaluate(factors, SCORES, block)
    if xp.count_nonzero(scores < limit) > _MOST_STRAYS:
        limit = xp.sort(scores)[_MOST_STRAYS]
    is_stray = scores < limit
    return Strays(on_host(block.take(is_stray)), to_host(scores[is_stray]))
