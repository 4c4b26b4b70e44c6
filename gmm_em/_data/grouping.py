"""A long column as a short one: neighbouring values give way to their mean and their weight."""

import numpy as np

from gmm_em._data.blocks import Block

# A group holds at most one part in this many of the rows, and of the range.
_PARTS = 1024


def grouped(block: Block) -> Block:
    """``block`` has one column. Equal values stay together, and missing ones are left out."""
    values, weights = block.rows[:, 0], block.weights
    if weights is None or np.ptp(weights) == 0:
        values = np.sort(values)
    else:
        order = values.argsort()
        values, weights = values[order], weights[order]
    values = values[: values.searchsorted(np.inf, "right")]
    marks = values[:: max(len(values) // _PARTS, 1)]
    edges = np.concatenate([marks, np.linspace(values[0], values[-1], _PARTS)])
    starts = np.unique(np.r_[values.searchsorted(edges), values.searchsorted(marks, "right")])
    starts = starts[starts < len(values)]
    if weights is None:
        totals, sums = np.diff(starts, append=len(values)), np.add.reduceat(values, starts)
    else:
        weights = weights[: len(values)]
        totals, sums = (np.add.reduceat(terms, starts) for terms in (weights, weights * values))
    return Block((sums / totals)[:, None], totals.astype(np.float64))
