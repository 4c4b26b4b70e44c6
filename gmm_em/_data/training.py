"""The rows to be fitted, and what is learnt of them once and shared by every fit to them."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from gmm_em._data.blocks import Block, check_cells
from gmm_em._data.grouping import grouped
from gmm_em._data.sources import NO_WEIGHT, Favour, Source
from gmm_em._data.subsample import SCARCE, Subsample
from gmm_em._data.summary import ColumnSummary
from gmm_em._runtime.arrays import Array, as_float64, namespace

SMALL_SUBSAMPLE = 2048  # Rows that show the columns' scales.
ENOUGH_CELLS = 128  # To show the spread of a scarce column, or of a rare cluster.
_MOST_GROUPED = 2**22  # Rows. They are copied and sorted.


class TrainingData:
    def __init__(self, source: Source) -> None:
        """Refuse data with no weight, or with a column that has no observed cell."""
        self.source, self.totals, self.n_features = source, source.totals, source.n_features
        self._subsamples: dict[int, Subsample] = {}
        self._favour: Favour | None = None
        self._remembered: dict[Any, Any] = {}
        if self.totals.n_rows == 0:
            raise ValueError(NO_WEIGHT)
        if source.columns.categories and not source.is_derived:
            source.columns.categories.check_levels(self.totals.n_rows)
        if not source.reduce(_starts_complete, cost=0) and not self.summary.counts.all():
            empty = [
                source.columns.label(j) for j in np.flatnonzero(self.summary.counts == 0).tolist()
            ]
            raise ValueError(f"Every cell is missing (NaN) in column(s) {empty}. Drop them.")

    def subsample(self, size: int) -> Subsample:
        """A fair subsample. Its seed is fixed, so it leaves the user's random state alone."""
        size = min(size, self.totals.n_rows)
        if size not in self._subsamples:
            block = self.source.subsample(size, self._favour)
            if (
                self._favour is None
                and np.isnan(block.rows).mean(axis=0).max(initial=0) > 1 - SCARCE
            ):
                chances = np.where(self._observed < SCARCE, ENOUGH_CELLS / self.summary.counts, 0)
                self._favour = partial(_chance_by_observed_cells, chances)
                block = self.source.subsample(size, self._favour)
            n_rows = len(block.rows)
            self._subsamples[size] = Subsample(
                block,
                self.totals.row_weight * self.totals.n_rows / n_rows,
                n_rows == self.totals.n_rows,
                self._ranges,
            )
        return self._subsamples[size]

    @cached_property
    def grouped(self) -> Subsample | None:
        """A few weighted rows that fit nearly as all do, if there is one column and no label."""
        if self.n_features != 1 or self.totals.n_labelled or self.source.columns.categories:
            return None
        block = self.source.subsample(_MOST_GROUPED)
        check_cells(block.rows)
        row_weight = self.totals.row_weight * self.totals.n_rows / len(block.rows)
        return Subsample(grouped(block), row_weight, len(block.rows) == self.totals.n_rows)

    def _ranges(self) -> Array:
        return self.summary.high - self.summary.low

    def forget_subsamples(self) -> None:
        self._subsamples.clear()

    def remembered[Value](self, measure: Callable[..., Value], *arguments: Any) -> Value:
        """``measure(self, *arguments)``, found only once."""
        if (key := (measure, *arguments)) not in self._remembered:
            self._remembered[key] = measure(self, *arguments)
        return self._remembered[key]

    @cached_property
    def summary(self) -> ColumnSummary:
        return self.source.reduce(ColumnSummary.of, cost=4 * self.n_features)

    @cached_property
    def coverage(self) -> Array | None:
        """The fraction of the rows that observe each scarce column, and 1 for the others.

        None if no column is scarce.
        """
        self.subsample(SMALL_SUBSAMPLE)
        return np.where(self._observed < SCARCE, self._observed, 1.0) if self._favour else None

    @property
    def has_gaps(self) -> bool:
        return bool(self.summary.counts.min(initial=np.inf) < self.totals.n_rows)

    @property
    def _observed(self) -> Array:
        return self.summary.weights / self.totals.weight


def _chance_by_observed_cells(chances: Array, block: Block) -> Array:
    return np.where(np.isnan(block.rows), 0, chances).max(axis=1)


def _starts_complete(block: Block) -> int:
    """Whether the first row has every column, which nearly always settles that each is observed."""
    xp, first = namespace(block.rows), block.take(slice(0, 1)).counted().rows
    return int(first.shape[0] > 0 and not xp.any(xp.isnan(as_float64(first))))
