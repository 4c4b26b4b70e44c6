"""The pass for rows in host memory: it hands a block to the right kernel."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gmm_em import _kernels
from gmm_em._records import (
    BEST,
    COMPLETED,
    DEVIANCES,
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
_SHORTEST_SCREENED = 2e5  # Nanoseconds of work that pay for trying it.


def statistics(
    block: Block, factors: Factors, centres: Array, cutoff: float = NEGLIGIBLE
) -> Statistics:
    n_components, d = factors.means.shape
    sums = np.empty((n_components, d + 1))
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
    # A distance of zero must be exact. Dense or few terms pay only if they serve the sums too.
    is_wide_diagonal = factors.whiteners.ndim == 2 and factors.means.shape[1] >= 8
    has_origin = wanted != DISTANCES and (is_wide_diagonal or factors.is_shared)
    centres = factors.centres(len(block.rows)) if has_origin else factors.means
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
    arguments = (rows, weights, labels), (*factors,), centres, (cutoff, wanted, out, squares)

    has_origin = len(centres) < len(factors.means)
    if has_origin and factors.is_shared:
        log_likelihood = _kernel(factors, "shared")(*arguments)
    elif _may_screen(block, factors, wanted) and (
        depth := _kernel(factors, "depth")(rows, *factors, cutoff)
    ):
        log_likelihood = _kernel(factors, "screened")(*arguments, depth)
    else:
        log_likelihood = _kernel(factors, "expanded" if has_origin else "centred")(*arguments)

    # A gap spoils the sum, so complete rows need never be searched for one.
    if math.isfinite(log_likelihood) or not (is_gap := np.isnan(rows)).any():
        return log_likelihood
    log_likelihood = _kernel(factors, "with_gaps")(*arguments)
    if wanted == SCORES and block.labels is None:
        out[is_gap.all(axis=1)] = 0  # Exactly, where rounding would leave 1e-16.
    return log_likelihood


def _kernel(factors: Factors, way: str) -> Callable[..., Any]:
    return getattr(_kernels, ("diagonal_" if factors.whiteners.ndim == 2 else "dense_") + way)


def _may_screen(block: Block, factors: Factors, wanted: int) -> bool:
    n, d = block.rows.shape
    if d < 12 or n < 128 or len(factors.means) == 1 or n * factors.cost < _SHORTEST_SCREENED:
        return False
    return block.labels is None and wanted not in (DISTANCES, DEVIANCES)
