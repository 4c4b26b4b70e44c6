"""Consecutive rows, with their weights and labels."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gmm_em._runtime.arrays import AnyArray, Array, as_float64, namespace, to_host


class Block(NamedTuple):
    rows: AnyArray  # (n, d), of any numeric dtype and layout; NaN is a missing cell
    weights: AnyArray | None = None  # (n,) float64
    labels: AnyArray | None = None  # (n,) int64, -1 where unknown
    start: int = 0  # the first row's position in the source
    codes: Array | None = None  # (n, categorical columns) int32: each cell's level, or < 0
    n_levels: tuple[int, ...] = ()
    classes: Array | None = None  # Each component's label, if that is not its own number.

    @property
    def width(self) -> int:
        """The number of columns, of both kinds."""
        return self.rows.shape[1] + len(self.n_levels)

    @property
    def row_weights(self) -> Array:
        """Of rows in host memory: their weights, or ones if they have none."""
        return np.ones(len(self.rows)) if self.weights is None else self.weights

    def take(self, which: Any) -> Block:
        """The rows in a slice, under a boolean mask or, on the host, at some positions."""
        is_slice = isinstance(which, slice)
        if isinstance(which, np.ndarray) and which.dtype == bool:
            which = np.flatnonzero(which)  # Several times quicker.
        return Block(
            self.rows[which, ...] if is_slice else self.rows[which],
            None if self.weights is None else self.weights[which],
            None if self.labels is None else self.labels[which],
            self.start + (which.start if is_slice else 0),
            None if self.codes is None else self.codes[which],
            *self[5:],
        )

    def chunks(self, height: int) -> Iterator[Block]:
        n = self.rows.shape[0]
        return (self.take(slice(first, min(first + height, n))) for first in range(0, n, height))

    def counted(self) -> Block:
        """The block without its rows of weight zero."""
        if self.weights is None or namespace(self.weights).all(is_counted := self.weights > 0):
            return self
        return self.take(is_counted)

    def on_host(self) -> Block:
        weights, labels = (None if column is None else to_host(column) for column in self[1:3])
        return Block(to_host(as_float64(self.rows)), weights, labels, 0, *self[4:])


def joined(blocks: list[Block]) -> Block:
    """Host blocks as one. Rows without weights weigh 1."""
    rows = np.concatenate([block.rows for block in blocks])
    weights = labels = None
    if any(block.weights is not None for block in blocks):
        weights = np.concatenate([block.row_weights for block in blocks])
    if blocks[0].labels is not None:
        labels = np.concatenate([block.labels for block in blocks])
    codes = None if blocks[0].codes is None else np.concatenate([block.codes for block in blocks])
    return Block(np.ascontiguousarray(rows), weights, labels, 0, codes, *blocks[0][5:])


@cache
def level_starts(n_levels: tuple[int, ...]) -> Array:
    """Where each categorical column's levels begin, when all lie side by side."""
    return np.cumsum([0, *n_levels[:-1]])


@cache
def even_probabilities(n_levels: tuple[int, ...]) -> Array:
    return 1 / np.repeat(n_levels, n_levels)


def by_column(values: Array, n_levels: tuple[int, ...]) -> list[Array]:
    """An array with all the levels along its last axis, cut into one for each column."""
    return np.split(values, level_starts(n_levels)[1:], axis=-1)


def check_cells(rows: AnyArray) -> None:
    xp = namespace(rows)
    if xp.any(xp.isinf(rows)):
        raise ValueError("Input X contains infinity or a value too large for dtype('float64').")
    if xp is not np and xp.any(xp.isnan(rows)):
        raise ValueError(
            "Input X contains NaN. Missing cells are supported in host memory only: "
            "pass a NumPy array, or drop those rows."
        )
