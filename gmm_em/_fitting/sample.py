"""Rows in host memory that stand for a whole source while starts are made."""

from functools import cached_property

import numpy as np

from gmm_em import _kernels, _passes
from gmm_em._arrays import weighted_sum
from gmm_em._records import Array, Block
from gmm_em._sources import ArraySource, Census
from gmm_em._threads import serial_blas

_WIDEST_VECTOR = 16
SCARCE = 0.1  # A column that is observed in less than this share of the rows.


class Sample:
    def __init__(self, block: Block, whole: Census) -> None:
        _passes.check_cells(block.rows)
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

    @cached_property
    def lost_variances(self) -> Array:
        """What filling a scarce column's gaps takes from its variance, which is nearly all."""
        is_observed = ~np.isnan(self.block.rows)
        shares, lost = weighted_sum(self.weights, is_observed) / self.weights.sum(), []
        for column, is_seen, share in zip(self.block.rows.T, is_observed.T, shares, strict=True):
            lost.append((1 - share) * column[is_seen].var() if 0 < share < SCARCE else 0.0)
        return np.array(lost)

    @cached_property
    def units(self) -> tuple[Array, Array]:
        """Each column's centre and spread, which a few wild rows cannot move."""
        ordered = np.sort(self.filled, axis=0)
        n = len(ordered)
        cut = min(max(n // 50, 1), (n - 1) // 3)
        centre, low, high = ordered[[n // 2, cut, n - 1 - cut]]
        with np.errstate(over="ignore"):  # EM will report it.
            ranges = ordered[-1] - ordered[0]
            tame = np.clip(ordered, low, high, out=ordered)
            tame -= centre
            spread = tame.std(axis=0)
        noise = 2e-15 * np.abs(centre)
        if (is_flat := spread <= noise).any():  # Nearly or wholly constant.
            spread[is_flat] = np.where(ranges > noise, ranges / 8, np.inf)[is_flat]
        return centre, spread

    def standardise(self, rows: Array) -> Array:
        centre, spread = self.units
        points = rows - centre  # In place from here, since a sample can be large.
        # Rounding makes the result, and so each tie in k-means, the same in any units.
        points /= spread / 2**20
        np.rint(points, out=points)
        points /= 2**20
        return np.clip(points, -1e6, 1e6, out=points)

    @cached_property
    def standardised(self) -> Array:
        return self.standardise(self.filled)

    @cached_property
    def whitened(self) -> Array:
        """Standardised, and then uncorrelated."""
        tame = np.clip(self.standardised, -6, 6)
        tame -= tame.mean(axis=0)
        with serial_blas():
            correlation = tame.T @ tame / len(tame) + 1e-3 * np.eye(tame.shape[1])
            return self.standardised @ np.linalg.inv(np.linalg.cholesky(correlation)).T

    @cached_property
    def ties(self) -> list[Array]:
        """Masks of the rows that hold a column's commonest value, where it stands out."""
        found, total = [], self.weights.sum()
        for column in self.block.rows.T:
            order = column.argsort()
            firsts = np.flatnonzero(np.diff(column[order], prepend=np.nan) != 0)
            shares = np.add.reduceat(self.weights[order], firsts) / total
            if min(0.05 + 3 / len(firsts), 0.4) < shares.max() < 0.999:
                found.append(column == column[order[firsts[shares.argmax()]]])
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


def k_means(points: Array, weights: Array, given: Array, draws: Array, n_rounds: int) -> Array:
    """Each point's cluster, from the given centres and one for each draw."""
    centres = np.zeros((len(given) + len(draws), points.shape[1]))
    centres[: len(given)] = given
    notes = np.zeros((3, len(points) + _WIDEST_VECTOR))
    progress = np.array([0, 0, np.inf])
    while not _kernels.k_means(points, weights, draws, n_rounds, centres, notes, progress):
        pass
    return notes[-1, : len(points)].astype(np.int64)
