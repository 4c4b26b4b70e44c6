"""A model's view of the rows of a source."""

import math
from functools import partial
from typing import Any

import numpy as np

from gmm_em import _passes
from gmm_em._arrays import namespace
from gmm_em._records import BEST, CERTAINTY, COMPLETED, SCORES, Array, Block, Factors
from gmm_em._sources import NO_WEIGHT, Source

CRITERIA = ("aic", "bic", "icl")


def evaluate(source: Source, factors: Factors, wanted: int, dtype: Any = np.float64) -> Array:
    """One of the passes' outputs for every row."""
    line = () if wanted in (SCORES, BEST) else (len(factors.means),)
    function = partial(_passes.evaluate, factors, wanted)
    return source.map(function, factors.cost, line, np.int64 if wanted == BEST else dtype)


def impute(source: Source, factors: Factors) -> Any:
    """The source's own kind of table, with conditional means in its gaps."""
    return source.with_gaps_filled(partial(_passes.evaluate, factors, COMPLETED), factors.cost)


def log_likelihood(source: Source, factors: Factors) -> tuple[float, float]:
    """The total log-likelihood of the rows and any known labels, and their total weight."""
    return _totals(source, partial(_block_totals, factors, False), factors.cost)[:2]


def criteria(
    source: Source, factors: Factors, n_parameters: int, with_icl: bool
) -> dict[str, float]:
    """Like every score, these ignore known labels."""
    function = partial(_block_totals, factors, with_icl, ignore_labels=True)
    total, n, log_certainty = _totals(source, function, factors.cost)
    require_counts(source, n)
    bic = n_parameters * math.log(n) - 2 * total
    found = {"log_likelihood": total, "aic": 2 * (n_parameters - total), "bic": bic}
    return found | {"icl": bic - 2 * log_certainty} if with_icl else found


def require_counts(source: Source, total_weight: float) -> None:
    if total_weight < 1 + 1e-4 and not source.census.has_whole_weights:
        raise ValueError(
            f"sample_weight sums to {total_weight:.3g}, but the criteria take that sum as the "
            "number of rows. Pass counts, not normalised weights."
        )


def _totals(source: Source, function: Any, cost: float) -> tuple[float, float, float]:
    total, weight, log_certainty = source.reduce(function, cost).tolist()
    if weight == 0:
        raise ValueError(NO_WEIGHT)
    return total, weight, log_certainty


def _block_totals(
    factors: Factors, with_certainty: bool, block: Block, ignore_labels: bool = False
) -> Array:
    xp, block = namespace(block.rows), block.counted()
    block = block._replace(labels=None) if ignore_labels else block
    if block.rows.shape[0] == 0:
        return np.zeros(3)

    def total(wanted: int) -> float:
        values = _passes.evaluate(factors, wanted, block)
        return float(xp.sum(values if block.weights is None else values * block.weights))

    weight = block.rows.shape[0] if block.weights is None else float(xp.sum(block.weights))
    return np.array([total(SCORES), weight, total(CERTAINTY) if with_certainty else 0.0])
