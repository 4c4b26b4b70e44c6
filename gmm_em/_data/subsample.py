"""Rows in host memory that stand for a whole source while starts are made."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from gmm_em._data.blocks import Block, check_cells
from gmm_em._data.in_memory import ArraySource
from gmm_em._runtime.arrays import Array, weighted_sum

SCARCE = 0.1  # A column that is observed in less than this fraction of the rows.
_TRIMMED = 50  # One row in this many, at each end, does not count towards a column's spread.
_NOISE = 2e-15  # Of a column's centre. A smaller spread is rounding.
_RANGE_IN_SPREADS = 8  # For a column whose only spread is in those few rows.
_GRAIN = 2**20  # Standardised values are rounded to one part in this many.
_FARTHEST, _TAME = 1e6, 6  # In spreads: where squares stay finite, and where no row dominates.
_MOST_INDICATED = 16  # Levels of a column. Rarer ones hardly move a centre.
_SHORT_PRODUCT = 1e5  # Multiplications that cost less than making a sparse matrix does.


class Remembering:
    @cached_property
    def _remembered(self) -> dict[Any, Any]:
        return {}

    def remembered[Value](self, measure: Callable[..., Value], *arguments: Any) -> Value:
        """``measure(self, *arguments)``, found only once."""
        if (key := (measure, *arguments)) not in self._remembered:
            self._remembered[key] = measure(self, *arguments)
        return self._remembered[key]


class Subsample(Remembering):
    def __init__(
        self,
        block: Block,
        row_weight: float,
        is_everything: bool = False,
        dtype: type[np.floating] = np.float64,
    ) -> None:
        """``dtype`` is that of the source, which limits the digits that the cells have."""
        check_cells(block.rows)
        self.block, self.is_everything, self.dtype = block, is_everything, dtype
        self.source = ArraySource(block)
        self.weights = block.row_weights
        self.row_weight = row_weight  # The weight that counts as one row of evidence.

    @property
    def n_counted(self) -> float:
        """The rows of evidence that it holds."""
        return self.weights.sum() / self.row_weight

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

    def has_more_points_than(self, count: int) -> bool:
        first_rows = self.filled[: 2 * count + 2]  # Which nearly always settle it.
        return len({row.tobytes() for row in first_rows + 0.0}) > count or self.n_points > count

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
        ordered = np.array(self.filled.T, order="C")
        ordered.sort()
        n = ordered.shape[1]
        cut = min(max(n // _TRIMMED, 1), (n - 1) // 3)
        centre, low, high = ordered.T[[n // 2, cut, n - 1 - cut]]
        with np.errstate(over="ignore"):  # EM will report it.
            ranges = ordered[:, -1] - ordered[:, 0]
            tame = ordered.clip(low[:, None], high[:, None], out=ordered)
            tame -= centre[:, None]
            spread = tame.std(axis=1)
        noise = _NOISE * np.abs(centre)
        if (is_flat := spread <= noise).any():  # Nearly or wholly constant.
            spread[is_flat] = np.where(ranges > noise, ranges / _RANGE_IN_SPREADS, np.inf)[is_flat]
        return centre, spread

    def standardise(self, rows: Array) -> Array:
        centre, spread = self.units
        # NumPy is quickest along whole columns. In place from here, since a subsample can be large.
        points = np.subtract(rows, centre, order="F")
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
            totals = np.bincount(np.maximum(codes + 1, 0), self.weights, 2)[1:]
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

    @cached_property
    def classes(self) -> Array:
        """The components that have labelled rows."""
        labels = self.block.labels
        return np.empty(0, np.int64) if labels is None else np.unique(labels[labels >= 0])

    def class_means(self, points: Array) -> Array:
        means = np.empty((len(self.classes), points.shape[1]))
        for line, k in enumerate(self.classes):
            means[line] = points[self.block.labels == k].mean(axis=0)
        return means


@np.errstate(all="ignore")  # EM will report a bad cell.
def in_standard_order(block: Block, repeats: bool) -> Block:
    """Sorted by a key that does not depend on units. If asked, weights become repeated rows."""
    parts = block.rows, block.codes, block.labels
    columns = np.array(np.vstack([part.T for part in parts if part is not None]), order="C")
    columns -= np.fmin.reduce(columns, axis=1, keepdims=True)
    columns = np.fmax(columns / np.fmax.reduce(columns, axis=1, keepdims=True), -1)
    order = weighted_sum(np.sqrt(np.arange(len(columns)) + np.pi), columns).argsort(kind="stable")
    if repeats and block.weights is not None:
        order, block = order.repeat(block.weights[order].astype(int)), block._replace(weights=None)
    return block.take(order)


def fill_gaps(rows: Array) -> Array:
    is_gap = np.isnan(rows)
    if not is_gap.any():
        return rows
    means = np.where(is_gap, 0, rows).sum(axis=0) / np.maximum((~is_gap).sum(axis=0), 1)
    return np.where(is_gap, means.astype(rows.dtype), rows)
