"""Rows in a Dask array or DataFrame. Only functions and their results travel."""

import operator
from collections.abc import Callable
from functools import cached_property, partial, reduce
from itertools import accumulate
from typing import Any

import dask
import dask.array
import numpy as np

from gmm_em._records import Array, Block
from gmm_em._sources.base import Result, Source
from gmm_em._sources.memory import ArraySource
from gmm_em._sources.tables import as_block, float_type

_FAN_IN = 8


class DaskSource(Source):
    def __init__(self, table: Any, weights: Any = None, labels: Any = None) -> None:
        if table.ndim != 2:
            raise ValueError(f"Expected a 2D array, got a {table.ndim}D Dask collection.")
        is_array = isinstance(table, dask.array.Array)
        if is_array and np.isnan(table.shape[1]):
            raise ValueError("The number of columns is unknown; call compute_chunk_sizes().")
        self.table = table.rechunk({1: -1}) if is_array and table.numblocks[1] > 1 else table
        self.n_features = table.shape[1]
        dtypes = [table.dtype] if is_array else table.dtypes
        self.dtype = np.result_type(*map(float_type, dtypes)).type
        #: An empty table with the same columns.
        self.header = np.empty((0, self.n_features)) if is_array else table._meta
        self.tables = _partitions(self.table)
        self.heights = self.table.chunks[0] if is_array else (np.nan,) * len(self.tables)
        self.weights = self._column(weights, "sample_weight")
        self.labels = self._column(labels, "labels")

    @cached_property
    def starts(self) -> list[int]:
        """Each partition's first row, and last the number of rows."""
        heights = self.heights
        if np.isnan(heights).any():
            heights = dask.compute(*map(dask.delayed(len), self.tables))
        return [0, *accumulate(map(int, heights))]

    def reduce(self, function: Callable[[Block], Result], cost: float) -> Result:
        if self.starts[-1] == 0:
            raise ValueError("X has no rows.")
        # One node holds the function, and with it the model, for all the partitions.
        work = dask.delayed(partial(_reduce_partition, function, cost), traverse=False)
        results = [
            dask.delayed(operator.call)(work, *partition)
            for partition in zip(self.tables, self.weights, self.labels, self.starts, strict=False)
        ]
        while len(results) > 1:
            groups = range(0, len(results), _FAN_IN)
            results = [dask.delayed(_merge)(*results[i : i + _FAN_IN]) for i in groups]
        return results[0].compute()

    def map(
        self, function: Callable[[Block], Array], cost: float, line: tuple[int, ...], dtype: Any
    ) -> Array:
        work = dask.delayed(partial(_map_partition, function, cost, line, dtype), traverse=False)
        lazy = [
            dask.delayed(operator.call)(work, *p)
            for p in zip(self.tables, self.labels, strict=True)
        ]
        return dask.array.concatenate(
            [
                dask.array.from_delayed(lines, (height, *line), dtype)
                for lines, height in zip(lazy, self.heights, strict=True)
            ]
        )

    def _column(self, values: Any, name: str) -> list[Any]:
        if values is None or np.isscalar(values):
            return [values] * len(self.tables)
        if not dask.is_dask_collection(values):
            values = dask.array.from_array(np.asarray(values), name=False)
        if isinstance(values, dask.array.Array) and not np.isnan(values.shape).any():
            if values.shape != (self.starts[-1],):
                raise ValueError(
                    f"{name} has shape {values.shape}, but X has {self.starts[-1]} rows."
                )
            values = values.rechunk((tuple(np.diff(self.starts).tolist()),))
        partitions = _partitions(values)
        if len(partitions) != len(self.tables):
            raise ValueError(
                f"{name} has {len(partitions)} chunks and X has {len(self.tables)}; "
                "they must be chunked alike."
            )
        return partitions


def _partitions(collection: Any) -> list[Any]:
    parts = collection.to_delayed()
    return list(parts.flat) if isinstance(parts, np.ndarray) else parts


def _reduce_partition(
    function: Callable[[Block], Result],
    cost: float,
    table: Any,
    weights: Any,
    labels: Any,
    start: int,
) -> Result | None:
    if len(table) == 0:
        return None
    block = as_block(table, weights, labels)._replace(start=start)
    return ArraySource(block, threaded=False).reduce(function, cost)  # Dask owns the cores.


def _map_partition(
    function: Callable[[Block], Array],
    cost: float,
    line: tuple[int, ...],
    dtype: Any,
    table: Any,
    labels: Any,
) -> Array:
    if len(table) == 0:
        return np.empty((0, *line), dtype)
    return ArraySource(as_block(table, None, labels), threaded=False).map(
        function, cost, line, dtype
    )


def _merge(*results: Any) -> Any:
    present = [result for result in results if result is not None]
    return reduce(operator.add, present) if present else None
