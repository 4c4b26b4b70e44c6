"""Rows in one array: in host memory, in a memory-mapped file or on a device."""

import math
import operator
from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any

import numpy as np

from gmm_em._data.blocks import Block
from gmm_em._data.columns import Columns
from gmm_em._data.sources import Source
from gmm_em._data.tables import float_type, read_table
from gmm_em._data.writing import with_gaps_filled
from gmm_em._runtime.arrays import AnyArray, Array, namespace
from gmm_em._runtime.memory import require_memory
from gmm_em._runtime.threads import ordered_reduce

# Times are in nanoseconds.
_WORTH_A_THREAD = 5e5
_SHORT_BLOCK = 8e5  # Threads then seldom wait for each other's Python.
_TYPICAL_BLOCK = 4e6  # Makes the Python around a block negligible.
_LONGEST_BLOCK = 2e8  # Lets Ctrl-C through.
_FEWEST_ROWS, _AMPLE_ROWS = 1024, 4096  # Setting up and merging a block cost as 100 rows do.
_MOST_CELLS = 2**19  # A block widened to float64 stays in the cache.
_DEVICE_CELLS = 2**26  # Half a gigabyte of output at a time.
_AMPLE_BLOCKS = 16  # Keep several threads level with each other.
_ROW_MULTIPLE = 16  # Whole vectors.
_TINY_BLOCK = 256  # With fewer rows, adding up large statistics takes most of the time.


class ArraySource(Source):
    def __init__(self, block: Block, threaded: bool = True) -> None:
        self.block = block
        self.threaded = threaded
        self.n_features = block.rows.shape[1]
        self.is_on_host = isinstance(block.rows, np.ndarray)
        self.host_block = block if self.is_on_host else None

    @cached_property
    def dtype(self) -> type[np.floating]:  # type: ignore[override]
        return float_type(self.block.rows.dtype)

    def reduce[Value](self, function: Callable[[Block], Value], cost: float) -> Value:
        n = self.block.rows.shape[0]
        if not self.is_on_host:  # The pass cuts it, so that one result is sent back.
            return function(self.block)
        height = self._height(cost, self.block.width)
        if height >= n:
            return function(self.block)
        return self._sum(function, height)

    def map(
        self, function: Callable[[Block], AnyArray], cost: float, line: tuple[int, ...], dtype: Any
    ) -> AnyArray:
        rows = self.block.rows
        xp, n, width = namespace(rows), rows.shape[0], self.block.width + math.prod(line)
        height = self._height(cost, width) if self.is_on_host else _DEVICE_CELLS // width
        dtype = dtype if self.is_on_host else getattr(xp, np.dtype(dtype).name)
        if height >= n:
            return xp.astype(function(self.block), dtype, copy=False)
        if not self.is_on_host:  # Some libraries' arrays cannot be assigned to.
            chunks = self.block.chunks(height)
            return xp.concat([xp.astype(function(chunk), dtype, copy=False) for chunk in chunks])
        size = n * math.prod(line) * np.dtype(dtype).itemsize
        require_memory(size, f"An output of shape {(n, *line)}", "Pass fewer rows at a time.")
        out = np.empty((n, *line), dtype)

        def fill(block: Block) -> int:
            first = block.start - self.block.start
            out[first : first + len(block.rows)] = function(block)
            return len(block.rows)

        self._sum(fill, height)
        return out

    def _height(self, cost: float, width: int) -> int:
        """The rows in a block."""
        n = self.block.rows.shape[0]
        time = n * cost
        if time < _WORTH_A_THREAD and (n * width <= _MOST_CELLS or cost == 0):
            return n
        block_time = min(max(time / _AMPLE_BLOCKS, _SHORT_BLOCK), time / 2, _TYPICAL_BLOCK)
        height = max(block_time / cost, min(_AMPLE_ROWS, n / _AMPLE_BLOCKS))
        height = max(min(height, _MOST_CELLS / width), min(_FEWEST_ROWS, n / 2))
        height = max(min(height, _LONGEST_BLOCK / cost), _TINY_BLOCK)
        n_blocks = n / height  # A power of two, while few, so that threads end together.
        n_blocks = (
            2 ** round(math.log2(max(n_blocks, 1))) if n_blocks < 2 * _AMPLE_BLOCKS else n_blocks
        )
        return math.ceil(n / n_blocks / _ROW_MULTIPLE) * _ROW_MULTIPLE

    def _sum[Value](self, function: Callable[[Block], Value], height: int) -> Value:
        blocks = self.block.chunks(height)
        if self.threaded:
            return ordered_reduce(function, list(blocks))
        return reduce(operator.add, map(function, blocks))


class TableSource(ArraySource):
    """A table as the user holds it, which can be handed back with its gaps filled."""

    def __init__(
        self, original: Any, weights: Any, labels: Any, min_rows: int, expected: Columns
    ) -> None:
        self.original = original
        self.table = read_table(original, weights, labels, min_rows, expected)
        super().__init__(self.table.block)
        self.columns, self.header = self.table.columns, self.table.header

    def with_gaps_filled(self, complete: Callable[[Block], AnyArray], cost: float) -> Any:
        completed = self.map(complete, cost, (self.block.width,), np.float64)
        if not self.is_on_host:  # Which allows no gaps.
            return namespace(completed).asarray(self.block.rows, copy=True)
        return with_gaps_filled(self.original, self.table, completed)


class DerivedSource(ArraySource):
    """Some of a table's rows, or its rows with other weights, labels or columns."""

    is_derived = True

    def __init__(self, block: Block, columns: Columns, header: Any) -> None:
        super().__init__(block)
        self.columns, self.header = columns, header

    def with_block(self, block: Block) -> DerivedSource:
        return DerivedSource(block, self.columns, self.header)

    def changed(self, **parts: Any) -> DerivedSource:
        return self.with_block(self.block._replace(**parts))

    def take(self, which: Array) -> DerivedSource:
        return self.with_block(self.block.take(which))

    @property
    def weights(self) -> Array:
        return self.block.row_weights

    @property
    def labels(self) -> Array:
        assert self.block.labels is not None
        return self.block.labels
