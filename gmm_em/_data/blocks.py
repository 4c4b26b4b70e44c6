"""Consecutive rows, with their weights and labels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gmm_em._runtime.arrays import Array, as_float64, namespace, to_host


class Block(NamedTuple):
    rows: Array  # (n, d), of any numeric dtype and layout; NaN is a missing cell
    weights: Array | None = None  # (n,) float64
    labels: Array | None = None  # (n,) int64, -1 where unknown
    start: int = 0  # the first row's position in the source

    def take(self, which: Any) -> "Block":
        """The rows in a slice, under a boolean mask or, on the host, at some positions."""
        is_slice = isinstance(which, slice)
        return Block(
            self.rows[which, ...] if is_slice else self.rows[which],
            None if self.weights is None else self.weights[which],
            None if self.labels is None else self.labels[which],
            self.start + (which.start if is_slice else 0),
        )

    def chunks(self, height: int) -> Iterator["Block"]:
        n = self.rows.shape[0]
        return (self.take(slice(first, min(first + height, n))) for first in range(0, n, height))

    def counted(self) -> "Block":
        """The block without its rows of weight zero."""
        if self.weights is None or namespace(self.weights).all(is_counted := self.weights > 0):
            return self
        return self.take(is_counted)

    def on_host(self) -> "Block":
        weights, labels = (None if column is None else to_host(column) for column in self[1:3])
        return Block(to_host(as_float64(self.rows)), weights, labels)


def joined(blocks: list[Block]) -> Block:
    """Host blocks as one. Rows without weights weigh 1."""
    rows = np.concatenate([block.rows for block in blocks])
    weights = labels = None
    if any(block.weights is not None for block in blocks):
        weights = np.concatenate(
            [np.ones(len(b.rows)) if b.weights is None else b.weights for b in blocks]
        )
    if blocks[0].labels is not None:
        labels = np.concatenate([block.labels for block in blocks])
    return Block(np.ascontiguousarray(rows), weights, labels)


def check_cells(rows: Array) -> None:
    xp = namespace(rows)
    if xp.any(xp.isinf(rows)):
        raise ValueError("Input X contains infinity or a value too large for dtype('float64').")
    if xp is not np and xp.any(xp.isnan(rows)):
        raise ValueError(
            "Input X contains NaN. Missing cells are supported in host memory only: "
            "pass a NumPy array, or drop those rows."
        )
