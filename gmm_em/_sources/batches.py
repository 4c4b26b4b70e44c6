"""Rows in batches that can be read again."""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from gmm_em._records import Block
from gmm_em._sources.base import Result, Source
from gmm_em._sources.memory import ArraySource
from gmm_em._sources.tables import as_block, float_type

Batches = Iterable[Any] | Callable[[], Iterable[Any]]

_ONE_SHOT = (
    "EM reads the batches many times, so pass a list, or a function that returns a fresh "
    "iterator. To read them once, use partial_fit."
)


class BatchSource(Source):
    def __init__(self, batches: Batches) -> None:
        if isinstance(batches, Iterator):
            raise ValueError(f"batches is a one-shot iterator. {_ONE_SHOT}")
        if hasattr(batches, "shape"):
            raise ValueError("batches is a single table. Pass it to fit, or in a list.")
        self.batches = batches
        self.n_rows: int | None = None
        self.first_table: Any = None
        self.dtype = np.float32
        self.census  # noqa: B018 (the first pass, which finds the columns and the dtype)

    def reduce(self, function: Callable[[Block], Result], cost: float) -> Result:
        # A batch is done before the next is read, since a reader may reuse its buffer.
        results = (ArraySource(block).reduce(function, cost) for block in self._blocks())
        return reduce(operator.add, results)

    def _blocks(self) -> Iterator[Block]:
        n_rows = 0
        for index, batch in enumerate(self.batches() if callable(self.batches) else self.batches):
            if isinstance(batch, tuple) and len(batch) != 2:
                raise ValueError(f"Batch {index} is a tuple, but not (table, weights).")
            table, weights = batch if isinstance(batch, tuple) else (batch, None)
            if (table.shape[0] if hasattr(table, "shape") else len(table)) == 0:
                continue
            block = as_block(table, weights)._replace(start=n_rows)
            self._check_columns(index, table, block)
            n_rows += block.rows.shape[0]
            yield block
        if self.n_rows not in (None, n_rows):
            raise ValueError(
                f"The batches held {self.n_rows} rows on the first pass and {n_rows} on a later "
                f"one. {_ONE_SHOT}"
            )
        if n_rows == 0:
            raise ValueError("The batches hold no rows.")
        self.n_rows = n_rows

    def _check_columns(self, index: int, table: Any, block: Block) -> None:
        names = getattr(table, "column_names", getattr(table, "columns", None))
        columns = list(range(block.rows.shape[1]) if names is None else names)
        if self.first_table is None:
            self.first_table, self.columns, self.n_features = table, columns, len(columns)
        if columns != self.columns:
            raise ValueError(
                f"Batch {index} has the {len(columns)} columns {columns}, but the first batch "
                f"has the {self.n_features} columns {self.columns}."
            )
        if float_type(block.rows.dtype) == np.float64:
            self.dtype = np.float64
