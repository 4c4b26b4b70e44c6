"""Rows in host memory that stand for a whole source while starts are made."""

from functools import cached_property

import numpy as np

from gmm_em._data.blocks import Block, check_cells
from gmm_em._data.in_memory import ArraySource
from gmm_em._data.sources import RowTotals
from gmm_em._runtime.arrays import Array, weighted_sum
from gmm_em._runtime.threads import serial_blas

SCARCE = 0.1  # A column that is observed in less than this fraction of the rows.
_TRIMMED = 50  # One row in this many, at each end, does not count towards a column's spread.
_NOISE = 2e-15  # Of a column's centre. A smaller spread is rounding.
_RANGE_IN_SPREADS = 8  # For a column whose only spread is in those few rows.
_GRAIN = 2**20  # Standardised values are rounded to one part in this many.
_FARTHEST, _TAME = 1e6, 6  # In spreads: where squares stay finite, and where no row dominates.
_WHITENING_RIDGE = 1e-3  # Keeps redundant columns from becoming noise.


class Subsample:
    def __init__(self, block: Block, whole: RowTotals) -> None:
        check_cells(block.rows)
        self.block = block
        self.source = ArraySource(block)
        self.weights = np.ones(len(block.rows)) if block.weights is None else block.weights
        self.is_everything = len(block.rows) == whole.n_rows
        #: The weight that counts as one row of evidence against a collapse.
        self.row_weight = whole.row_weight * whole.n_rows / len(block.rows)

    @cached_property
    def filled(self) -> Array:
        """The rows with their gaps filled crudely, which is good enough for a start."""
        return fill_gaps(self.block.rows)

    @property
    def filled_block(self) -> Block:
        return self.block._replace(rows=self.filled)

    @cached_property
    def lost_variances(self) -> Array:
        """What filling a scarce column's gaps takes from its variance, which is nearly all."""
        is_observed = ~np.isnan(self.block.rows)
        fractions, lost = weighted_sum(self.weights, is_observed) / self.weights.sum(), []
        for column, is_seen, fraction in zip(
            self.block.rows.T, is_observed.T, fractions, strict=True
        ):
            lost.append((1 - fraction) * column[is_seen].var() if 0 < fraction < SCARCE else 0.0)
        return np.array(lost)

    @cached_property
    def units(self) -> tuple[Array, Array]:
        """Each column's centre and spread, which a few wild rows cannot move."""
        ordered = np.sort(self.filled, axis=0)
        n = len(ordered)
        cut = min(max(n // _TRIMMED, 1), (n - 1) // 3)
        centre, low, high = ordered[[n // 2, cut, n - 1 - cut]]
        with np.errstate(over="ignore"):  # EM will report it.
            ranges = ordered[-1] - ordered[0]
            tame = np.clip(ordered, low, high, out=ordered)
            tame -= centre
            spread = tame.std(axis=0)
        noise = _NOISE * np.abs(centre)
        if (is_flat := spread <= noise).any():  # Nearly or wholly constant.
            spread[is_flat] = np.where(ranges > noise, ranges / _RANGE_IN_SPREADS, np.inf)[is_flat]
        return centre, spread

    def standardise(self, rows: Array) -> Array:
        centre, spread = self.units
        points = rows - centre  # In place from here, since a subsample can be large.
        # Rounding makes the result, and so each tie in k-means, the same in any units.
        points /= spread / _GRAIN
        np.rint(points, out=points)
        points /= _GRAIN
        return np.clip(points, -_FARTHEST, _FARTHEST, out=points)

    @cached_property
    def standardised(self) -> Array:
        return self.standardise(self.filled)

    def tamed(self) -> Array:
        """Standardised, with wild values drawn in, and about their mean."""
        tame = np.clip(self.standardised, -_TAME, _TAME)
        tame -= tame.mean(axis=0)
        return tame

    @cached_property
    def whitened(self) -> Array:
        """Standardised, and then uncorrelated."""
        tame = self.tamed()
        with serial_blas():
            correlation = tame.T @ tame / len(tame) + _WHITENING_RIDGE * np.eye(tame.shape[1])
            return self.standardised @ np.linalg.inv(np.linalg.cholesky(correlation)).T

    @cached_property
    def ties(self) -> list[Array]:
        """Masks of the rows that hold a column's commonest value, where it stands out."""
        found, total = [], self.weights.sum()
        for column in self.block.rows.T:
            order = column.argsort()
            firsts = np.flatnonzero(np.diff(column[order], prepend=np.nan) != 0)
            fractions = np.add.reduceat(self.weights[order], firsts) / total
            if min(0.05 + 3 / len(firsts), 0.4) < fractions.max() < 0.999:
                found.append(column == column[order[firsts[fractions.argmax()]]])
        return found

    @cached_property
    def classes(self) -> Array:
        """The components that have labelled rows."""
        labels = self.block.labels
        return np.empty(0, np.int64) if labels is None else np.unique(labels[labels >= 0])

    def class_means(self, points: Array) -> Array:
        means = [points[self.block.labels == k].mean(axis=0) for k in self.classes]
        return np.reshape(means, (-1, points.shape[1]))


def fill_gaps(rows: Array) -> Array:
    is_gap = np.isnan(rows)
    if not is_gap.any():
        return rows
    means = np.where(is_gap, 0, rows).sum(axis=0) / np.maximum((~is_gap).sum(axis=0), 1)
    return np.where(is_gap, means.astype(rows.dtype), rows)
