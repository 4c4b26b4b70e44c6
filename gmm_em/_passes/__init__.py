"""Block passes: one block in, statistics or a value for each row out.

The compiled pass and the array-API pass do the arithmetic. A row that they cannot score
shows in the log-likelihood, and only then is the block searched for the cause.
"""

import math
from types import ModuleType

import numpy as np

from gmm_em._arrays import as_float64, namespace, to_device
from gmm_em._passes import array_api, compiled
from gmm_em._records import (
    BEST,
    CERTAINTY,
    COMPLETED,
    N_NUMBERS,
    PROBABILITIES,
    SCORES,
    Array,
    Block,
    Factors,
    FitError,
    Statistics,
)

_FAR = -1e13  # Below this score, rounding starts to swamp the differences between components.


def _pass_for(block: Block) -> ModuleType:
    return compiled if isinstance(block.rows, np.ndarray) else array_api


def statistics(factors: Factors, centres: Array, cutoff: float, block: Block) -> Statistics:
    """The E-step, fused with the sums that the M-step needs."""
    found = _pass_for(block).statistics(block, factors, centres, cutoff)
    if math.isfinite(found.log_likelihood):
        return found
    counted = block.counted()
    if counted.rows.shape[0] == 0:
        return Statistics(
            found.centres, np.zeros_like(found.sums), np.zeros_like(found.squares), 0.0
        )
    if counted.rows.shape[0] < block.rows.shape[0]:
        return statistics(factors, centres, cutoff, counted)
    check_cells(block.rows)
    raise FitError(
        "Some rows are so far from every component that their squared distances overflow. "
        "Rescale X or remove those rows."
    )


def evaluate(factors: Factors, wanted: int, block: Block) -> Array:
    """What is ``wanted`` for each row: a number or a line."""
    if wanted == COMPLETED and _pass_for(block) is array_api:
        check_cells(block.rows)
        return block.rows
    run = _pass_for(block).evaluate
    out, log_likelihood = run(block._replace(weights=None), factors, wanted)
    if not log_likelihood > _FAR:
        check_cells(block.counted().rows)
        xp = namespace(out)
        if wanted in (BEST, CERTAINTY, PROBABILITIES):
            out, _ = run(block._replace(rows=_drawn_in(block.rows, factors)), factors, wanted)
        elif wanted != COMPLETED:
            out = xp.where(xp.isnan(out), -math.inf if wanted == SCORES else math.inf, out)
    return out[:, 0] if wanted < N_NUMBERS else out


def check_cells(rows: Array) -> None:
    xp = namespace(rows)
    if xp.any(xp.isinf(rows)):
        raise ValueError("Input X contains infinity or a value too large for dtype('float64').")
    if xp is not np and xp.any(xp.isnan(rows)):
        raise ValueError(
            "Input X contains NaN. Missing cells are supported in host memory only: "
            "pass a NumPy array, or drop those rows."
        )


def _drawn_in(rows: Array, factors: Factors) -> Array:
    """Move far rows straight towards the model, to where the same component still wins."""
    xp = namespace(rows)
    origin = factors.origin
    scales = np.abs(factors.whiteners)
    sizes = 1 / (scales.max(axis=1) if scales.ndim == 3 else scales).min(axis=0)
    reach = 1e6 * (np.abs(factors.means - origin).max(axis=0) + sizes)
    origin, reach = to_device(origin, rows), to_device(reach, rows)
    with np.errstate(all="ignore"):
        centred = as_float64(rows) - origin
        shrink = xp.where(xp.isnan(centred), 1.0, reach / xp.abs(centred))
        shrink = xp.min(shrink, axis=1, keepdims=True)
        return xp.where(shrink < 1, origin + centred * shrink, as_float64(rows))
