"""The rows to be fitted, and what is learnt of them once and shared by every fit to them."""

from functools import cached_property, partial

import numpy as np

from gmm_em._data.blocks import Block, check_cells
from gmm_em._data.grouping import grouped
from gmm_em._data.sources import NO_WEIGHT, Favour, Source
from gmm_em._data.subsample import SCARCE, Remembering, Subsample, in_standard_order
from gmm_em._data.summary import ColumnSummary
from gmm_em._runtime.arrays import Array, as_float64, namespace

SMALL_SUBSAMPLE = 2048  # Rows that show the columns' scales.
ENOUGH_CELLS = 128  # To show the spread of a scarce column, or of a rare cluster.
_NEARLY_ALL = 1.5
_MOST_GROUPED = 2**22  # Rows. They are copied and sorted.


class TrainingData(Remembering):
    def __init__(self, source: Source) -> None:
        """Refuse data with no weight, or with a column that has no observed cell."""
        self.source, self.totals, self.n_features = source, source.totals, source.n_features
        self._subsamples: dict[tuple[int, bool], Subsample] = {}
        self._favour: Favour | None = None
        if self.totals.n_rows == 0:
            raise ValueError(NO_WEIGHT)
        if source.columns.categories and not source.is_derived:
            source.columns.categories.check_levels(self.totals.n_rows)
        if not source.reduce(_starts_complete, cost=0) and not self.summary.counts.all():
            empty = [
                source.columns.label(j) for j in np.flatnonzero(self.summary.counts == 0).tolist()
            ]
            raise ValueError(f"Every cell is missing (NaN) in column(s) {empty}. Drop them.")

    def rows_in_subsample(self, size: int) -> int:
        """If few rows would be left out, none is: they would cost a pass of their own."""
        return self.totals.n_rows if self.totals.n_rows <= _NEARLY_ALL * size else size

    def subsample(self, size: int, keeps_order: bool = False) -> Subsample:
        """A fair subsample. Its seed is fixed, so it leaves the user's random state alone.

        A small table comes whole, and by default in an order that does not depend on its own.
        """
        size, totals = self.rows_in_subsample(size), self.totals
        is_sorted = not keeps_order and size == totals.n_rows <= _NEARLY_ALL * SMALL_SUBSAMPLE
        if (size, is_sorted) not in self._subsamples:
            block = self._draw(size)
            is_everything = len(block.rows) == totals.n_rows
            if is_sorted:
                is_few = totals.has_whole_weights and totals.weight <= _NEARLY_ALL * SMALL_SUBSAMPLE
                block = in_standard_order(block, repeats=is_few)
            row_weight = totals.row_weight * (
                1 if is_everything else totals.n_rows / len(block.rows)
            )
            subsample = Subsample(block, row_weight, is_everything, self.source.dtype)
            self._subsamples[size, is_sorted] = subsample
        return self._subsamples[size, is_sorted]

    def _draw(self, size: int) -> Block:
        """With enough rows that observe any scarce column."""
        block = self.source.subsample(size, self._favour)
        is_gap = np.isnan(block.rows)
        if self._favour is None and is_gap.any() and is_gap.mean(axis=0).max() > 1 - SCARCE:
            chances = np.where(self._observed < SCARCE, ENOUGH_CELLS / self.summary.counts, 0)
            self._favour = partial(_chance_by_observed_cells, chances)
            return self._draw(size)
        return block

    @cached_property
    def grouped(self) -> Subsample | None:
        """A few weighted rows that fit nearly as all do, if there is one column and no label."""
        if self.n_features != 1 or self.totals.n_labelled or self.source.columns.categories:
            return None
        block = self.source.subsample(_MOST_GROUPED)
        check_cells(block.rows)
        row_weight = self.totals.row_weight * self.totals.n_rows / len(block.rows)
        return Subsample(grouped(block), row_weight, len(block.rows) == self.totals.n_rows)

    def forget_subsamples(self) -> None:
        self._subsamples.clear()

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
    def shows_gaps(self) -> bool:
        """Whether a subsample that has been drawn has missing cells. It costs no pass."""
        return any(subsample.has_gaps for subsample in self._subsamples.values())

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
