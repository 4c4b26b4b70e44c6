"""Rows in a Dask array or DataFrame. Only functions and their results travel."""

import operator
from collections.abc import Callable
from functools import cached_property, partial, reduce
from itertools import accumulate
from typing import Any

import dask
import dask.array
import numpy as np
lazy import pandas as pd

from gmm_em._data.blocks import Block
from gmm_em._data.categories import Categories
from gmm_em._data.columns import Columns
from gmm_em._data.in_memory import ArraySource
from gmm_em._data.sources import RereadSource
from gmm_em._data.tables import float_type, read_numbers, read_table
from gmm_em._data.writing import with_gaps_filled
from gmm_em._runtime.arrays import AnyArray, Array

_FAN_IN = 8  # Results that one task merges.


class DaskSource(RereadSource):
    advice = "EM computes the collection many times, so call persist() on it first."

    def __init__(self, table: Any, weights: Any, labels: Any, expected: Columns) -> None:
        if table.ndim != 2:
            raise ValueError(f"Expected a 2D array, got a {table.ndim}D Dask collection.")
        self.is_array = isinstance(table, dask.array.Array)
        if self.is_array and np.isnan(table.shape[1]):
            raise ValueError("The number of columns is unknown; call compute_chunk_sizes().")
        self.table = table.rechunk({1: -1}) if self.is_array and table.numblocks[1] > 1 else table
        self.per_row = {"sample_weight": weights, "labels": labels}
        self.empty = np.empty((0, table.shape[1]), table.dtype) if self.is_array else table._meta
        block, self.columns, self.header = read_table(self.empty, min_rows=0, expected=expected)
        self.n_features, self.dtype = block.rows.shape[1], float_type(block.rows.dtype)
        if self.columns.categories and not expected.categories:
            find = dask.delayed(partial(_find_levels, expected))
            found = dask.compute(*(find(bundle[0]) for bundle in self._bundles))
            self.columns = self.columns._replace(categories=reduce(Categories.merged, found))

    def map(
        self, function: Callable[[Block], AnyArray], cost: float, line: tuple[int, ...], dtype: Any
    ) -> AnyArray:
        work = partial(_map_partition, function, cost, line, dtype, self.columns)
        labels = self.per_row["labels"]
        if not self.is_array and (labels is None or self._is_series(labels)):
            # Unlike an array, a series stays with its rows if the frame was shuffled.
            return _map_partitions(work, self.table, None, labels, meta=work(self.empty))
        node, heights = dask.delayed(work, traverse=False), self._heights
        return dask.array.concatenate(
            [
                dask.array.from_delayed(dask.delayed(_as_array)(node, *part), (n, *line), dtype)
                for part, n in zip(self._partitions, heights, strict=True)
            ]
        )

    def with_gaps_filled(self, complete: Callable[[Block], AnyArray], cost: float) -> Any:
        # Every partition must get the same dtypes, whichever of them has gaps.
        categorical = self.columns.categories.positions if self.columns.categories else ()
        dtypes = enumerate(() if self.is_array else self.table.dtypes)
        rewritten = [
            j
            for j, dtype in enumerate(dtype for j, dtype in dtypes if j not in categorical)
            if not (isinstance(dtype, np.dtype) and dtype.kind in "biu")
        ]
        work = partial(_fill_partition, complete, cost, self.columns, rewritten)
        if not self.is_array:
            return _map_partitions(work, self.table, meta=work(self.empty))
        table = self.table.astype(self.dtype) if self.table.dtype.kind in "biu" else self.table
        return table.map_blocks(work, meta=table._meta)

    def _read[Value](self, function: Callable[[Block], Value], cost: float) -> Value | None:
        # One node holds the function, and with it the model, for all the partitions.
        work = partial(_reduce_partition, function, cost, self.columns)
        node = dask.delayed(work, traverse=False)
        results = [
            dask.delayed(operator.call)(node, start, *partition)
            for start, partition in zip(self._starts, self._partitions, strict=False)
        ]
        while len(results) > 1:
            groups = range(0, len(results), _FAN_IN)
            results = [dask.delayed(_merge)(*results[i : i + _FAN_IN]) for i in groups]
        return results[0].compute()

    def _is_series(self, values: Any) -> bool:
        return not self.is_array and hasattr(values, "map_partitions")

    @cached_property
    def _bundles(self) -> list[Any]:
        """Each partition of the table, with those of any weights and labels that are series.

        They must be one expression. Optimised apart, they would be shuffled and fused apart.
        """
        if self.is_array:
            return [(chunk, None, None) for chunk in self.table.to_delayed().flat]
        series = [values if self._is_series(values) else None for values in self.per_row.values()]
        for name, values in zip(self.per_row, series, strict=True):
            if values is not None:
                _check_partition_count(name, values.npartitions, self.table.npartitions)
        bundles = _map_partitions(_bundle, self.table, *series, meta=self.empty).to_delayed()
        return [(bundle[0], bundle[1], bundle[2]) for bundle in bundles]

    @cached_property
    def _partitions(self) -> list[tuple[Any, ...]]:
        """The table, the weights and the labels of each partition."""
        parts = [list(column) for column in zip(*self._bundles, strict=True)]
        for index, (name, values) in enumerate(self.per_row.items(), 1):
            if not self._is_series(values):
                parts[index] = self._cut(values, name)
        return list(zip(*parts, strict=True))

    @property
    def _heights(self) -> tuple[float, ...]:
        return self.table.chunks[0] if self.is_array else (np.nan,) * len(self._bundles)

    @cached_property
    def _starts(self) -> list[int]:
        """Each partition's first row, and last the number of rows."""
        heights = self._heights
        if np.isnan(heights).any():
            heights = dask.compute(*(dask.delayed(len)(bundle[0]) for bundle in self._bundles))
        return [0, *accumulate(map(int, heights))]

    def _cut(self, values: Any, name: str) -> list[Any]:
        """A value for each row, cut by position as the table is."""
        if values is None or np.isscalar(values):
            return [values] * len(self._bundles)
        if not dask.is_dask_collection(values):
            values = dask.array.from_array(read_numbers(values, name), name=False)
        if isinstance(values, dask.array.Array) and not np.isnan(values.shape).any():
            if values.shape != (self._starts[-1],):
                raise ValueError(
                    f"{name} has shape {values.shape}, but X has {self._starts[-1]} rows."
                )
            values = values.rechunk((tuple(np.diff(self._starts).tolist()),))
        parts = values.to_delayed()
        _check_partition_count(name, len(parts), len(self._bundles))
        return list(parts)


def _map_partitions(function: Callable[..., Any], table: Any, *series: Any, meta: Any) -> Any:
    options = {"align_dataframes": False, "enforce_metadata": False, "transform_divisions": False}
    return table.map_partitions(function, *series, meta=meta, **options)


def _check_partition_count(name: str, count: int, expected: int) -> None:
    if count != expected:
        raise ValueError(
            f"{name} has {count} chunks and X has {expected}; they must be chunked alike."
        )


def _bundle(table: Any, *series: Any) -> tuple[Any, ...]:
    for values in series:
        is_apart = values is not None and not values.index.equals(table.index)
        if is_apart and values.index.sort_values().equals(table.index.sort_values()):
            raise ValueError(
                "The weights or labels are in another order than the rows of X. Take them from "
                "the same DataFrame as X, after any shuffle, merge or sort."
            )
    return table, *series


def _find_levels(expected: Columns, part: Any) -> Categories | None:
    return read_table(part, min_rows=0, expected=expected).columns.categories


def _reduce_partition[Value](
    function: Callable[[Block], Value],
    cost: float,
    columns: Columns,
    start: int,
    table: Any,
    weights: Any,
    labels: Any,
) -> Value | None:
    if len(table) == 0:
        return None
    block = read_table(table, weights, labels, expected=columns).block._replace(start=start)
    return ArraySource(block, threaded=False).reduce(function, cost)  # Dask owns the cores.


def _map_partition(
    function: Callable[[Block], AnyArray],
    cost: float,
    line: tuple[int, ...],
    dtype: Any,
    columns: Columns,
    table: Any,
    _weights: Any = None,  # Scores take none.
    labels: Any = None,
) -> Any:
    out = np.empty((0, *line), dtype)
    if len(table):
        block = read_table(table, None, labels, expected=columns).block
        out = ArraySource(block, threaded=False).map(function, cost, line, dtype)
    if not hasattr(table, "index"):
        return out
    return pd.DataFrame(out, table.index) if line else pd.Series(out, table.index)


def _as_array(work: Callable[..., Any], *partition: Any) -> Array:
    return np.asarray(work(*partition))


def _fill_partition(
    complete: Callable[[Block], AnyArray],
    cost: float,
    columns: Columns,
    rewritten: list[int],
    part: Any,
) -> Any:
    table = read_table(part, min_rows=0, expected=columns)
    completed = np.empty((0, table.block.width))
    if len(part):
        source = ArraySource(table.block, threaded=False)
        completed = source.map(complete, cost, completed.shape[1:], source.dtype)
    return with_gaps_filled(part, table, completed, rewritten)


def _merge(*results: Any) -> Any:
    present = [result for result in results if result is not None]
    return reduce(operator.add, present) if present else None
