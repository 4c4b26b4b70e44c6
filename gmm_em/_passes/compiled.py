"""The pass for rows in host memory: it hands a block to the right kernel."""

import math

import numpy as np

from gmm_em import _kernels
from gmm_em._records import (
    BEST,
    COMPLETED,
    DISTANCES,
    MOMENTS,
    N_NUMBERS,
    NEGLIGIBLE,
    PROBABILITIES,
    SCORES,
    UNDERFLOW,
    Array,
    Block,
    Factors,
    Statistics,
    stacked,
)

_NO_WEIGHTS = np.empty(0)
_NO_LABELS = np.empty(0, np.int64)
_NO_SQUARES = np.empty((0, 0, 0))


def statistics(
    block: Block, factors: Factors, centres: Array, cutoff: float = NEGLIGIBLE
) -> Statistics:
    n_components, d = factors.means.shape
    sums = np.zeros((n_components, d + 1))
    squares = np.empty((*factors.whiteners.shape[:-1], d))
    log_likelihood = _run(block, factors, centres, cutoff, MOMENTS, sums, stacked(squares))
    return Statistics(centres, sums, squares, log_likelihood)


def evaluate(block: Block, factors: Factors, wanted: int) -> tuple[Array, float]:
    """A line of output for each row, and a total that shows if any is far or unusable."""
    if wanted == COMPLETED:
        out = np.array(block.rows, np.float64, order="C")
    else:
        out = np.empty((len(block.rows), 1 if wanted < N_NUMBERS else len(factors.means)))
    cutoff = {PROBABILITIES: UNDERFLOW, BEST: 0.0}.get(wanted, NEGLIGIBLE)
    centres = factors.means if wanted == DISTANCES else factors.centres  # Zero must be exact.
    return out, _run(block, factors, centres, cutoff, wanted, out, _NO_SQUARES)


def _run(
    block: Block,
    factors: Factors,
    centres: Array,
    cutoff: float,
    wanted: int,
    out: Array,
    squares: Array,
) -> float:
    rows, weights, labels, _ = block
    if rows.dtype != np.float64 or not rows.flags.aligned:
        rows = rows.astype(np.float64)
    weights = _NO_WEIGHTS if weights is None else weights
    labels = _NO_LABELS if labels is None else labels
    arguments = (rows, weights, labels, *factors, centres, cutoff, wanted, out, squares)

    is_diagonal = factors.whiteners.ndim == 2
    if is_diagonal:
        log_likelihood = _kernels.diagonal_pass(*arguments)
    elif len(centres) < len(factors.means):
        log_likelihood = _kernels.shared_pass(*arguments)
    else:
        log_likelihood = _kernels.dense_pass(*arguments)

    # A gap spoils the sum, so complete rows need never be searched for one.
    if math.isfinite(log_likelihood) or not (is_gap := np.isnan(rows)).any():
        return log_likelihood
    if wanted == MOMENTS:
        out[:] = 0
    kernel = _kernels.diagonal_pass_with_gaps if is_diagonal else _kernels.dense_pass_with_gaps
    log_likelihood = kernel(*arguments)
    if wanted == SCORES and block.labels is None:
        out[is_gap.all(axis=1)] = 0  # Exactly, where rounding would leave 1e-16.
    return log_likelihood
