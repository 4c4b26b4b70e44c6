"""Rows in host memory that stand for a whole source while starts are made."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.sparse import csc_array

from gmm_em._data.blocks import Block, check_cells
from gmm_em._data.in_memory import ArraySource
from gmm_em._data.ties import TiedColumn, find_ties, spread_out
from gmm_em._runtime.arrays import Array, weighted_sum
from gmm_em._runtime.threads import serial_blas

SCARCE = 0.1  # A column that is observed in less than this fraction of the rows.
_TRIMMED = 50  # One row in this many, at each end, does not count towards a column's spread.
_NOISE = 2e-15  # Of a column's centre. A smaller spread is rounding.
_RANGE_IN_SPREADS = 8  # For a column whose only spread is in those few rows.
_GRAIN = 2**20  # Standardised values are rounded to one part in this many.
_FARTHEST, _TAME = 1e6, 6  # In spreads: where squares stay finite, and where no row dominates.
_STRETCH = 1.6  # Each direction, in order of kurtosis, counts for so many times the next.
_MOST_INDICATED = 16  # Levels of a column. Rarer ones hardly move a centre.
_SHORT_PRODUCT = 1e5  # Multiplications that cost less than making a sparse matrix does.
_WHITENING_RIDGE = 1e-3  # Keeps redundant columns from becoming noise.


class Subsample:
    def __init__(
        self,
        block: Block,
        row_weight: float,
        is_everything: bool = False,
        ranges: Callable[[], Array] | None = None,
    ) -> None:
        """``ranges`` gives each column's range in all the rows. Ties count only if it is given."""
        check_cells(block.rows)
        self.block, self.is_everything, self._ranges = block, is_everything, ranges
        self.source = ArraySource(block)
        self.weights = block.row_weights
        self.row_weight = row_weight  # The weight that counts as one row of evidence.
        self.origins: Array | None = (
            None  # If these rows were spread out, the position of each before.
        )
        self.spread_ties: list[TiedColumn] = []  # Those that have been spread out in these rows.

    @property
    def n_counted(self) -> float:
        """The rows of evidence that it holds."""
        return self.weights.sum() / self.row_weight

    @cached_property
    def ties(self) -> list[TiedColumn]:
        return find_ties(self.block, self.row_weight, self._ranges) if self._ranges else []

    @cached_property
    def spread(self) -> Subsample:
        """These rows with their tied values spread out, so that nothing is won by a tie."""
        block, origins = spread_out(self.block, self.ties, self.row_weight)
        spread = Subsample(block, self.row_weight, self.is_everything)
        spread.origins = origins
        spread.spread_ties = [column._replace(codes=column.codes[origins]) for column in self.ties]
        return spread

    @cached_property
    def tie_variances(self) -> Array:
        """(n, tied columns): each cell's variance for being tied; 0 if it is missing."""
        return np.column_stack([column.widths[column.codes] ** 2 / 4 for column in self.ties])

    def sums_by(self, owners: Array, values: Array, n_groups: int) -> Array:
        """The weighted sum of each group's lines of values. Rows of group -1 are left out."""
        if n_groups * values.size < _SHORT_PRODUCT:
            return np.einsum(
                "kn,jn->kj",
                (owners == np.arange(n_groups)[:, None]) * self.weights,
                values.T.copy(),
            )
        weights, starts = self.weights * (owners >= 0), np.arange(len(owners) + 1)
        return csc_array((weights, np.maximum(owners, 0), starts), (n_groups, len(owners))) @ values

    def ties_matter(self, n_components: int) -> bool:
        """Not if each distinct row can have a component to itself, unless they are rounded."""
        is_rounded = any(column.is_rounded for column in self.ties)
        return is_rounded or (bool(self.ties) and self.n_points > n_components)

    @cached_property
    def n_points(self) -> int:
        """The number of distinct rows."""
        codes = self.block.codes
        rows = self.filled + 0.0 if codes is None else np.hstack([self.filled + 0.0, codes])
        return len({row.tobytes() for row in rows})

    @cached_property
    def has_gaps(self) -> bool:
        return self.filled is not self.block.rows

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

    @cached_property
    def indicators(self) -> Array:
        """The commonest levels as centred 0/1 columns, with variance one for each column's."""
        parts = [np.empty((len(self.weights), 0))]
        for codes in () if self.block.codes is None else self.block.codes.T:
            totals = np.bincount(codes + 1, self.weights, 2)[1:]
            common = np.argsort(-totals, kind="stable")[:_MOST_INDICATED]
            fractions = totals[common] / (totals.sum() or 1)
            part = np.where(codes[:, None] < 0, 0, (codes[:, None] == common) - fractions)
            parts.append(part / (np.sqrt(fractions @ (1 - fractions)) or 1))
        return np.hstack(parts)

    def with_levels(self, points: Array) -> Array:
        """Some view of the numeric columns, beside the indicators, which weigh as much each."""
        if self.block.codes is None:
            return points
        scale = np.sqrt(points.var(axis=0).mean()) if points.size else 0
        return np.hstack([points, self.indicators * (scale or 1)])

    def tamed(self) -> Array:
        """Standardised, with wild values drawn in, and about their mean."""
        tame = np.clip(self.standardised, -_TAME, _TAME)
        tame -= weighted_sum(self.weights, tame) / self.weights.sum()
        return tame

    @property
    def whitened(self) -> Array:
        """Standardised, and then uncorrelated."""
        with serial_blas():
            return self.standardised @ self._whitener

    @cached_property
    def tamed_and_whitened(self) -> Array:
        with serial_blas():
            return self.tamed() @ self._whitener

    @property
    def pursued(self) -> Array:
        """Whitened, and stretched where the kurtosis is least, as it is across separate groups."""
        points = self.tamed_and_whitened
        lengths = np.einsum("ij,ij,i->i", points, points, self.weights / self.weights.sum())
        with serial_blas():
            axes = np.linalg.eigh((points.T * lengths) @ points)[1]
            return self.standardised @ (
                self._whitener @ axes * _STRETCH ** -np.arange(len(axes), dtype=float)
            )

    @cached_property
    def _whitener(self) -> Array:
        tame = self.tamed()
        correlation = (tame.T * self.weights) @ tame / self.weights.sum()
        return np.linalg.inv(
            np.linalg.cholesky(correlation + _WHITENING_RIDGE * np.eye(len(correlation)))
        ).T

    @cached_property
    def classes(self) -> Array:
        """The components that have labelled rows."""
        labels = self.block.labels
        return np.empty(0, np.int64) if labels is None else np.unique(labels[labels >= 0])

    def class_means(self, points: Array) -> Array:
        means = [points[self.block.labels == k].mean(axis=0) for k in self.classes]
        return np.reshape(means, (len(means), points.shape[1]))


def fill_gaps(rows: Array) -> Array:
    is_gap = np.isnan(rows)
    if not is_gap.any():
        return rows
    means = np.where(is_gap, 0, rows).sum(axis=0) / np.maximum((~is_gap).sum(axis=0), 1)
    return np.where(is_gap, means.astype(rows.dtype), rows)
