"""Rows that are held out in turn, to choose among models or to set a threshold."""

import math

import numpy as np

from gmm_em._data.in_memory import DerivedSource

_MOST_ROWS = 2**14  # More would add time, and little to the choice.
_ENOUGH_HELD_OUT = 1500  # Rows. No further fold is made once so many have been.


def folds(source: DerivedSource, n_folds: int) -> list[tuple[DerivedSource, DerivedSource]]:
    """Rows to fit and rows to test on.

    Rows are sorted and dealt out like cards, so that each fold has its share of every class, and
    neither their order nor the columns' units matter. A whole weight is dealt as so many rows.
    """
    source = source.with_block(
        source.subsample(_MOST_ROWS)
        if source.totals.n_rows > _MOST_ROWS
        else source.block.counted()
    )
    block, weights = source.block, source.weights
    keys = [
        np.atleast_2d(part.T)
        for part in (block.codes, block.rows, block.labels)
        if part is not None
    ]
    order = np.lexsort(np.vstack(keys))
    copies = weights if source.totals.has_whole_weights else np.ones(len(weights))
    dealt, found = np.r_[0, copies[order].cumsum()], []
    for fold in range(min(n_folds, math.ceil(_ENOUGH_HELD_OUT * n_folds / len(weights)))):
        held_out = np.empty(len(weights))
        held_out[order] = np.diff((dealt + fold) // n_folds)
        held_out *= weights / copies
        train, test = (
            source.changed(weights=part).take(part > 0) for part in (weights - held_out, held_out)
        )
        found.append((train, test))
    return found
