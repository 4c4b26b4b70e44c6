"""Which component fills a row's gaps, in a table with tied cells.

Gaussians describe flags and spikes badly, so a model's own probabilities can mislead. A component
that happens to hold only one side of a flag would claim every row on that side. And one that holds
a spike is seldom chosen for the rows in which that very cell is missing.
"""

from typing import NamedTuple

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import PROBABILITIES, Densities
from gmm_em._data.blocks import Block
from gmm_em._runtime.arrays import Array, weighted_sum

_MOST_COLUMNS = 32  # That get tilts. Each costs a pass; among more, no one cell decides a row.
_ROUNDS = 10  # Of proportional fitting.
_DOUBT = 5  # Imaginary rows for each component. They keep a small one's tilt near zero.


class Chooser(NamedTuple):
    densities: Densities  # With tied cells blurred, as they were while the groups were found.
    tilts: Array  # (K, d): what a missing cell adds to each component's log-probability.

    def chances(self, block: Block) -> Array:
        tilts = np.einsum("nj,kj->nk", np.isnan(block.rows), self.tilts)
        chances = passes.evaluate(self.densities, PROBABILITIES, block) * np.exp(tilts)
        return chances / chances.sum(axis=1, keepdims=True)


def tilts(densities: Densities, block: Block, is_tied: Array) -> Array:
    """Those under which rows that show a cell would choose alike, on average, if it were hidden."""
    found = np.zeros(densities.means.shape)
    gaps = np.isnan(block.rows)
    block = block._replace(labels=None)
    columns = np.flatnonzero(is_tied & gaps.any(axis=0) & ~gaps.all(axis=0))
    if not 0 < len(columns) <= _MOST_COLUMNS:
        return found
    known = passes.evaluate(densities, PROBABILITIES, block)
    for j in columns:
        seen = block.take(~gaps[:, j])
        seen.rows[:, j], weights = np.nan, seen.row_weights / seen.row_weights.mean()
        wanted = weighted_sum(weights, known[~gaps[:, j]])
        hidden = passes.evaluate(densities, PROBABILITIES, seen)
        for _ in range(_ROUNDS):
            chances = hidden * np.exp(found[:, j])
            counts = weighted_sum(weights / chances.sum(axis=1), chances)
            found[:, j] += np.log((wanted + _DOUBT) / (counts + _DOUBT * np.exp(found[:, j])))
    return found
