"""A model's view of the rows of a source."""

import math
from functools import partial
from typing import Any

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import BEST, CERTAINTY, N_NUMBERS, SCORES, Densities
from gmm_em._data.blocks import Block
from gmm_em._data.sources import NO_WEIGHT, Source, Unlabelled
from gmm_em._runtime.arrays import AnyArray, Array, namespace
from gmm_em._runtime.threads import serial_blas

_NEARLY_ONE = 1e-4  # Weights that sum to within this of one were normalised.
CRITERIA = ("aic", "bic", "icl")


def evaluate(
    source: Source, densities: Densities, wanted: int, dtype: Any = np.float64
) -> AnyArray:
    """One of the passes' outputs for every row."""
    line = () if wanted < N_NUMBERS else (densities.line_length(wanted),)
    function = passes.evaluator(densities, wanted, source.n_rows_at_hand)
    with serial_blas(densities.product_width):
        return source.map(function, densities.cost, line, np.int64 if wanted == BEST else dtype)


def log_likelihood(source: Source, densities: Densities) -> tuple[float, float]:
    """The total log-likelihood of the rows and any known labels, and their total weight."""
    return _totals(source, densities, with_certainty=False)[:2]


def criteria(
    source: Source, densities: Densities, n_parameters: int, with_icl: bool
) -> dict[str, float]:
    """Like every score, these ignore known labels."""
    total, n, log_certainty = _totals(Unlabelled(source), densities, with_icl)
    require_counts(source, n)
    bic = n_parameters * math.log(n) - 2 * total
    found = {"log_likelihood": total, "aic": 2 * (n_parameters - total), "bic": bic}
    return found | {"icl": bic - 2 * log_certainty} if with_icl else found


def require_counts(source: Source, total_weight: float) -> None:
    if total_weight < 1 + _NEARLY_ONE and not source.totals.has_whole_weights:
        raise ValueError(
            f"sample_weight sums to {total_weight:.3g}, but the criteria take that sum as the "
            "number of rows. Pass counts, not normalised weights."
        )


def _totals(
    source: Source, densities: Densities, with_certainty: bool
) -> tuple[float, float, float]:
    with serial_blas(densities.product_width):
        totals = source.reduce(partial(_block_totals, densities, with_certainty), densities.cost)
    total, weight, log_certainty = totals.tolist()
    if weight == 0:
        raise ValueError(NO_WEIGHT)
    return total, weight, log_certainty


def _block_totals(densities: Densities, with_certainty: bool, block: Block) -> Array:
    xp, block = namespace(block.rows), block.counted()
    if block.rows.shape[0] == 0:
        return np.zeros(3)

    def total(wanted: int) -> float:
        values = passes.evaluate(densities, wanted, block)
        return float(xp.sum(values if block.weights is None else values * block.weights))

    weight = block.rows.shape[0] if block.weights is None else float(xp.sum(block.weights))
    return np.array([total(SCORES), weight, total(CERTAINTY) if with_certainty else 0.0])
