"""What one pass tells of each column."""

import operator
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from gmm_em._data.blocks import Block
from gmm_em._runtime.arrays import Array, as_float64, namespace, to_host, weighted_sum

_CHUNK_CELLS = 2**22  # Widened to float64 at a time.


@dataclass
class ColumnSummary:
    """Of each column's observed cells, in the rows that count."""

    counts: Array
    weights: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, block: Block) -> ColumnSummary:
        chunks = block.chunks(max(_CHUNK_CELLS // block.width, 1))
        return reduce(operator.add, map(cls._of_chunk, chunks))

    @classmethod
    def _of_chunk(cls, block: Block) -> Self:
        xp, rows = namespace(block.rows), as_float64(block.rows)
        weights = (
            xp.ones_like(xp.sum(rows[:, :1], axis=1)) if block.weights is None else block.weights
        )
        is_counted = ~xp.isnan(rows) & (weights > 0)[:, None]
        parts = (
            xp.sum(as_float64(is_counted), axis=0),
            weighted_sum(weights, as_float64(is_counted)),
            xp.min(xp.where(is_counted, rows, np.inf), axis=0),
            xp.max(xp.where(is_counted, rows, -np.inf), axis=0),
        )
        return cls(*to_host(xp.stack(parts)))

    def __add__(self, other: Self) -> ColumnSummary:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return ColumnSummary(self.counts + other.counts, self.weights + other.weights, low, high)
