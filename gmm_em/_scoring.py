"""A model's view of the rows of a source."""

from functools import partial
from typing import Any

import numpy as np

from gmm_em import _passes
from gmm_em._arrays import namespace
from gmm_em._records import BEST, COMPLETED, PROBABILITIES, SCORES, Array, Block, Factors
from gmm_em._sources import Source


def evaluate(source: Source, factors: Factors, wanted: int, dtype: Any = np.float64) -> Array:
    """One of the passes' outputs for every row."""
    n_components, d = factors.means.shape
    if source.n_features != d:
        raise ValueError(f"X has {source.n_features} features, but the mixture has {d}.")
    line = {SCORES: (), BEST: (), COMPLETED: (d,)}.get(wanted, (n_components,))
    function = partial(_passes.evaluate, factors, wanted)
    return source.map(function, factors.cost, line, np.int64 if wanted == BEST else dtype)


def log_likelihood(source: Source, factors: Factors) -> tuple[float, float]:
    """The rows' total log-likelihood, and their total weight."""
    return _total(source, factors, SCORES)


def log_certainty(source: Source, factors: Factors) -> float:
    """The sum over rows of the logarithm of their largest responsibility."""
    return _total(source, factors, PROBABILITIES)[0]


def _total(source: Source, factors: Factors, wanted: int) -> tuple[float, float]:
    total, weight = source.reduce(partial(_block_total, factors, wanted), factors.cost)
    if weight == 0:
        raise ValueError("sample_weight must contain at least one non-zero weight.")
    return float(total), float(weight)


def _block_total(factors: Factors, wanted: int, block: Block) -> Array:
    xp = namespace(block.rows)
    if block.weights is not None and not xp.all(block.weights > 0):
        block = block.counted()
    if block.rows.shape[0] == 0:
        return np.zeros(2)
    values = _passes.evaluate(factors, wanted, block)
    if wanted == PROBABILITIES:
        values = xp.log(xp.max(values, axis=1))
    if block.weights is None:
        return np.array([float(xp.sum(values)), values.shape[0]])
    return np.array([float(xp.sum(values * block.weights)), float(xp.sum(block.weights))])
