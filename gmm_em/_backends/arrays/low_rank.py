"""Factor covariances, W W' + diag(residual variances), at a cost of n K d q.

Rows are measured in residual deviations. There a component's loadings V are q orthogonal lines, and
its factors, given a row y less its mean, have the precisions m = 1 + |V|^2 and the means V y / m.
By Woodbury's identity the squared distance is |y|^2 less the sum of (V y)^2 / m.
"""

from typing import NamedTuple

import numpy as np

from gmm_em._backends.arrays.way import Way
from gmm_em._backends.records import LOG_ROOT_2PI, Densities
from gmm_em._backends.statistics import Statistics
from gmm_em._data.blocks import Block
from gmm_em._runtime.arrays import AnyArray, Array

_MOST_MAGNIFIED = 1e4  # Squared deviations from a shared origin, for each column.


def factor_precisions(loadings: Array, gaps: Array) -> Array:
    """(n, q, q): the factors' precision matrix, given the columns that each row shows."""
    q = len(loadings)
    by_column = (loadings[:, None] * loadings).reshape(q * q, -1)
    return (~gaps * 1.0 @ by_column.T).reshape(-1, q, q) + np.eye(q)


class View(NamedTuple):
    """Rows as some components see them, from one origin."""

    components: slice
    white: AnyArray  # (n, d): the rows, with any gaps completed.
    shifts: AnyArray  # (k, d): the means.
    factors: AnyArray  # (n, k, q): their means given each row.
    distances: AnyArray  # (n, k)
    # For one component and rows with gaps:
    gaps: Array | None = None  # (n, d)
    doubts: Array | None = None  # (n, q, q): the factors' covariances.
    corrections: Array | float = 0.0  # (n, 1): what turns distances into deviances.


class LowRank(Way):
    def __init__(self, block: Block, densities: Densities) -> None:
        super().__init__(block, densities)
        assert densities.loadings is not None
        (n_components, q, d), self.densities = densities.loadings.shape, densities
        self.means, self.loadings, self.origin, self.scales = map(
            self.placed,
            (densities.means, densities.loadings, densities.origin, densities.precision_factors),
        )
        self.precisions = self.placed(densities.factor_precisions)
        shifts = (densities.means - densities.origin) * densities.precision_factors
        self.has_gaps = self.xp is np and bool(np.isnan(block.rows).any())
        self.is_compact = (
            not self.has_gaps and np.vecdot(shifts, shifts).max() < _MOST_MAGNIFIED * d
        )
        self.cells_per_row = (
            max(d, n_components * q) if self.is_compact else n_components * d // 4 + 1
        )

    def deviances(self, chunk: Block) -> AnyArray:
        if self.is_compact:
            self.views = [self._view(chunk.rows, slice(None), self.origin)]
        else:
            view = self._view_with_gaps if self.has_gaps else self._view
            alone = (slice(k, k + 1) for k in range(self.means.shape[0]))
            self.views = [view(chunk.rows, own, self.means[own, :]) for own in alone]
        return self.xp.concat([view.distances + view.corrections for view in self.views], axis=1)

    def _view(self, rows: AnyArray, own: slice, origin: AnyArray) -> View:
        xp, loadings, precisions = self.xp, self.loadings[own, ...], self.precisions[own, :]
        white, shifts = rows - origin, (self.means[own, :] - origin) * self.scales
        white *= self.scales
        along = white @ xp.reshape(loadings, (-1, rows.shape[1])).mT
        along = xp.reshape(along, (-1, *precisions.shape)) - (loadings @ shifts[..., None])[..., 0]
        factors = along / precisions
        lengths = (
            xp.vecdot(white, white)[:, None] - 2 * (white @ shifts.mT) + xp.vecdot(shifts, shifts)
        )
        return View(own, white, shifts, factors, lengths - xp.vecdot(along, factors))

    def _view_with_gaps(self, rows: Array, own: slice, mean: Array) -> View:
        (loadings,), gaps = self.loadings[own], np.isnan(rows)
        white = np.where(gaps, 0, (rows - mean) * self.scales)
        precisions = factor_precisions(loadings, gaps)
        doubts, along = np.linalg.inv(precisions), white @ loadings.T
        factors = np.matvec(doubts, along)
        distances = np.vecdot(white, white) - np.vecdot(along, factors)
        corrections = np.linalg.slogdet(precisions).logabsdet - np.log(self.precisions[own]).sum()
        corrections += gaps @ (2 * (np.log(self.scales[0]) - LOG_ROOT_2PI))
        np.copyto(white, factors @ loadings, where=gaps)
        return View(
            own,
            white,
            0 * mean,
            factors[:, None],
            distances[:, None],
            gaps,
            doubts,
            corrections[:, None],
        )

    def distances(self, deviances: AnyArray) -> AnyArray:
        return super().distances(self.xp.concat([view.distances for view in self.views], axis=1))

    def completed(self, chunk: Block, responsibilities: AnyArray) -> AnyArray:
        if not self.has_gaps:
            return chunk.rows
        white = sum(responsibilities[:, view.components] * view.white for view in self.views)
        means = responsibilities @ self.means + white / self.scales
        return np.where(np.isnan(chunk.rows), means, chunk.rows)

    def sums(self, chunk: Block, responsibilities: AnyArray) -> tuple[AnyArray, ...]:
        parts = (self._sums(view, responsibilities[:, view.components]) for view in self.views)
        return tuple(map(self.xp.concat, zip(*parts, strict=True)))

    def _sums(self, view: View, responsibilities: AnyArray) -> tuple[AnyArray, ...]:
        """Those of r y, of r y^2 and of r z y', for rows y less each mean and their factors z."""
        xp, white, shifts = self.xp, view.white, view.shifts
        (n, k, q), weighted = view.factors.shape, view.factors * responsibilities[..., None]
        uncentred = responsibilities.mT @ white
        firsts = uncentred - xp.sum(responsibilities, axis=0)[:, None] * shifts
        squares = responsibilities.mT @ (white * white) - (uncentred + firsts) * shifts
        products = xp.reshape(xp.reshape(weighted, (n, k * q)).mT @ white, (k, q, -1))
        products -= xp.sum(weighted, axis=0)[..., None] * shifts[:, None, :]
        if view.gaps is not None and view.doubts is not None:  # Completed cells are uncertain.
            (loadings,), missed = self.loadings[view.components], view.gaps * responsibilities
            doubts = (missed.T @ view.doubts.reshape(n, q * q)).reshape(-1, q, q)
            products += (spread := np.matvec(doubts, loadings.T).T)
            squares += missed.sum(axis=0) + np.vecdot(spread.T, loadings.T)
        return firsts, squares, products

    def statistics(self, counts: Array, *sums: Array) -> Statistics:
        (firsts, squares, products), scales = sums, self.densities.precision_factors
        return Statistics(
            self.densities.means,
            np.column_stack([firsts / scales, counts]),
            squares / scales**2,
            0.0,
            factor_products=products,
        )
