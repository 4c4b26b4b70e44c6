"""The rows that a model explains worst: a sample may have missed their whole cluster."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from gmm_em import _passes, _scoring
from gmm_em._arrays import namespace, to_host
from gmm_em._fitting import moves
from gmm_em._fitting.maximizer import Maximizer
from gmm_em._fitting.sample import Sample, k_means
from gmm_em._fitting.trials import Trial
from gmm_em._parameters import Parameters
from gmm_em._records import SCORES, Array, Block, Factors
from gmm_em._sources import Source, joined, on_host

_MOST_STRAYS = 512


def adopt_strays(
    source: Source, sample: Sample, maximize: Maximizer, parameters: Parameters
) -> Parameters:
    """Offer each group of strays the idlest component, and let all the rows judge."""
    strays = _find_strays(source, sample, parameters.factors)
    if len(strays.scores) == 0:
        return parameters
    shape, n_components = maximize.model.shape, len(parameters.weights)
    enlarged = Sample(joined([sample.block, strays.block]), source.census)
    rows = enlarged.filled[len(sample.weights) :]
    draws = np.random.default_rng(0).random((min(n_components, len(rows), 8), 4))
    groups, _ = k_means(sample.standardise(rows), np.ones(len(rows)), rows[:0], draws, 5)
    grievances = np.bincount(groups, strays.scores.max() + 1 - strays.scores)

    best = Trial(enlarged, maximize, parameters).advance(10).parameters
    record = _scoring.log_likelihood(source, best.factors)[0]
    for group in np.argsort(-grievances)[: np.count_nonzero(grievances)]:
        place = rows[np.where(groups == group, strays.scores, np.inf).argmin()]
        grown = moves.with_twins(best, [int(best.weights.argmax())], [place], shape)
        trial = Trial(enlarged, maximize, grown).advance(4)
        if trial.error:
            break
        shrunk = moves.prune(trial.parameters, n_components, trial.is_collapsed, enlarged, shape, 1)
        trial = Trial(enlarged, maximize, shrunk).advance(15)
        if not trial.is_sound:
            break
        log_likelihood = _scoring.log_likelihood(source, trial.parameters.factors)[0]
        if not log_likelihood > record:
            break
        best, record = trial.parameters, log_likelihood
    return best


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


def _find_strays(source: Source, sample: Sample, factors: Factors) -> Strays:
    """The rows with the lowest scores, if the tail of the sample's does not lead one to them."""
    scores = np.sort(_passes.evaluate(factors, SCORES, sample.block))
    low, high = scores[len(scores) // 100], scores[len(scores) // 10]
    limit = low - (high - low) * (np.log10(source.census.n_rows / 100) + 1)
    return source.reduce(partial(_block_strays, factors, limit), factors.cost)


def _block_strays(factors: Factors, limit: float, block: Block) -> Strays:
    xp, block = namespace(block.rows), block.counted()
    if block.rows.shape[0] == 0:
        return Strays(on_host(block), np.empty(0))
    scores = _passes.evaluate(factors, SCORES, block)
    if xp.count_nonzero(scores < limit) > _MOST_STRAYS:
        limit = xp.sort(scores)[_MOST_STRAYS]
    is_stray = scores < limit
    return Strays(on_host(block.take(is_stray)), to_host(scores[is_stray]))
