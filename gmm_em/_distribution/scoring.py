"""A model's view of the rows of a source."""

import math
from functools import partial
from typing import Any

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import BEST, N_NUMBERS, PROBABILITIES, SCORES, Densities
from gmm_em._data.blocks import Block
from gmm_em._data.sources import NO_WEIGHT, Source, Unlabelled
from gmm_em._runtime.arrays import AnyArray, Array, namespace, to_host
from gmm_em._runtime.threads import serial_blas

_NEARLY_ONE = 1e-4  # Weights that sum to within this of one were normalised.
CRITERIA = ("aic", "bic", "sabic", "icl")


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
    total, weight = _reduced(source, densities, _block_likelihood).tolist()
    if weight == 0:
        raise ValueError(NO_WEIGHT)
    return total, weight


def criteria(
    source: Source, densities: Densities, n_parameters: int, with_overlap: bool
) -> dict[str, float]:
    """With the overlap, also ICL and the entropy. Like every score, these ignore known labels."""
    total, n = log_likelihood(Unlabelled(source), densities)
    require_counts(source, n)
    found = {
        "log_likelihood": total,
        "aic": 2 * (n_parameters - total),
        "bic": n_parameters * math.log(n) - 2 * total,
        "sabic": n_parameters * math.log((n + 2) / 24) - 2 * total,  # Sclove 1987
    }
    if not with_overlap:
        return found
    log_certainty, entropy, *counts = _reduced(
        Unlabelled(source), densities, _block_overlap
    ).tolist()
    n_used = sum(count > source.totals.row_weight / 2 for count in counts)
    return found | {
        "icl": found["bic"] - 2 * log_certainty,
        "entropy": 1 - entropy / (n * math.log(n_used)) if n_used > 1 else 1.0,
    }


def require_counts(source: Source, total_weight: float) -> None:
    if total_weight < 1 + _NEARLY_ONE and not source.totals.has_whole_weights:
        raise ValueError(
            f"sample_weight sums to {total_weight:.3g}, but the criteria take that sum as the "
            "number of rows. Pass counts, not normalised weights."
        )


def _reduced(source: Source, densities: Densities, function: Any) -> Array:
    with serial_blas(densities.product_width):
        return source.reduce(partial(function, densities), densities.cost)


def _block_likelihood(densities: Densities, block: Block) -> Array:
    xp, block = namespace(block.rows), block.counted()
    if block.rows.shape[0] == 0:
        return np.zeros(2)
    weight = block.rows.shape[0] if block.weights is None else float(xp.sum(block.weights))
    return np.array([_total(passes.evaluate(densities, SCORES, block), block), weight])


def _block_overlap(densities: Densities, block: Block) -> Array:
    """The total log-probability of the likeliest components, the entropy, and each one's count."""
    xp, block = namespace(block.rows), block.counted()
    if block.rows.shape[0] == 0:
        return np.zeros(2 + densities.n_outcomes)
    chances = passes.evaluate(densities, PROBABILITIES, block)
    chances = np.asfortranarray(chances) if xp is np else chances  # Short lines are slow to sum.
    logs = xp.log(chances + 1e-300)
    counts = xp.sum(chances if block.weights is None else chances * block.weights[:, None], axis=0)
    by_row = xp.max(logs, axis=1), -xp.sum(chances * logs, axis=1)
    return np.concatenate([[_total(values, block) for values in by_row], to_host(counts)])


def _total(values: AnyArray, block: Block) -> float:
    return float(namespace(values).sum(values if block.weights is None else values * block.weights))
