"""Rows in batches that can be read again."""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from gmm_em._data.blocks import Block
from gmm_em._data.columns import Columns
from gmm_em._data.in_memory import ArraySource
from gmm_em._data.sources import RereadSource
from gmm_em._data.tables import Table, float_type, read_table

type Batches = Iterable[Any] | Callable[[], Iterable[Any]]


class BatchSource(RereadSource):
    advice = (
        "EM reads the batches many times, so pass a list, or a function that returns a fresh "
        "iterator over the same rows. To read them once, use partial_fit."
    )

    def __init__(self, batches: Batches, expected: Columns) -> None:
        if isinstance(batches, Iterator):
            raise ValueError(f"batches is a one-shot iterator. {self.advice}")
        if hasattr(batches, "shape"):
            raise ValueError("batches is a single table. Pass it to fit, or in a list.")
        self.batches, self.columns, self.dtype = batches, expected, np.float32
        self.n_features, self._expected = 0, expected
        self.totals  # noqa: B018 (the first pass, which finds the columns and the dtype)
        if self.columns.categories:  # Only now are all the levels, and so the codes, known.
            self._expected, self._fingerprint = self.columns, None

    def _read[Value](self, function: Callable[[Block], Value], cost: float) -> Value | None:
        # A batch is done before the next is read, since a reader may reuse its buffer.
        results = (ArraySource(block).reduce(function, cost) for block in self._blocks())
        first = next(results, None)
        return None if first is None else reduce(operator.add, results, first)

    def _blocks(self) -> Iterator[Block]:
        n_rows = 0
        for index, batch in enumerate(self.batches() if callable(self.batches) else self.batches):
            if isinstance(batch, tuple) and len(batch) != 2:
                raise ValueError(f"Batch {index} is a tuple, but not (table, weights).")
            rows, weights = batch if isinstance(batch, tuple) else (batch, None)
            if (rows.shape[0] if hasattr(rows, "shape") else len(rows)) == 0:
                continue
            table = read_table(rows, weights, expected=self._expected)
            self._check_columns(index, table)
            yield table.block._replace(start=n_rows)
            n_rows += table.block.rows.shape[0]

    def _check_columns(self, index: int, table: Table) -> None:
        d, categories = table.block.rows.shape[1], table.columns.categories
        if self.header is None:
            self.header, self.columns, self.n_features = table.header, table.columns, d
            self._expected = self._expected._replace(
                names=table.columns.names, units=table.columns.units
            )
        names = list(table.columns.names or range(d))
        expected = list(self.columns.names or range(self.n_features))
        if names != expected or len(table.columns.n_levels) != len(self.columns.n_levels):
            raise ValueError(
                f"Batch {index} has the {d} columns {names}, but the first batch has the "
                f"{self.n_features} columns {expected}."
            )
        if categories and self.columns.categories:
            self.columns.whole.check_names(table.columns.whole, f"Batch {index}")
            self.columns = self.columns._replace(
                categories=self.columns.categories.merged(categories)
            )
        if float_type(table.block.rows.dtype) == np.float64:
            self.dtype = np.float64
