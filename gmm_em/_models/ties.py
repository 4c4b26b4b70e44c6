"""Tied values: flags, years, ratings, counts, rounded measurements and amounts that are often zero.

A Gaussian that sits on a tied value has a likelihood without limit, yet shows nothing. So while EM
decides which rows belong together, each tied cell is blurred: it counts as spread about its value,
with a variance that is called its blur. The reported estimates are not blurred.
"""

from typing import NamedTuple

import numpy as np

from gmm_em._backends import compiled
from gmm_em._data.blocks import Block
from gmm_em._data.subsample import Subsample
from gmm_em._distribution.parameters import Parameters
from gmm_em._runtime.arrays import Array

# Of the squared step to the next value. Below a ninth, EM can settle on the two sides of a coin
# flip, and at an eighth on one answer of a survey. More than this merges tight rounded groups.
_OF_STEP = 1 / 6
# A table holds yes/no answers if this share of its columns are flags, and it has this many.
_MOSTLY_FLAGS, _FEWEST_ANSWERS = 0.75, 4
_OF_SPREAD = 1 / 5  # Of the other values' variance, for a spike among them.
# A component owns a spike if that is this share of its rows, and at most this share of another's.
_MOSTLY, _LITTLE = 0.7, 0.25
_FEWEST_ROUNDED = 5  # Distinct rows.
_NO_COUNTS = np.empty(0)


class Ties(NamedTuple):
    """The blur of a block's cells."""

    scales: Array  # (d,): that of each column's densest stretch; 0 if it is constant.
    even: Array  # (d,): the blur of every cell, in a column that lies on a grid.
    uneven: Array  # (m,): the columns in which some cells have more,
    steps: Array  # (m, n): for being tied on no grid,
    spikes: Array  # (m, n): or for holding a spike.
    is_answer: Array  # (d,): which columns are flags, if the table is mostly such yes/no answers.

    @property
    def by_cell(self) -> Array:
        """(m, n): what each cell of the uneven columns has beyond the even blur."""
        return np.maximum(self.steps, self.spikes)

    @property
    def mean_blur(self) -> Array:
        """(d,): that of each column."""
        blur = self.even.copy()
        blur[self.uneven] += self.by_cell.mean(axis=1)
        return blur


def find_ties(block: Block, row_weight: float = 1.0) -> Ties:
    (n, d), weights = block.rows.shape, block.weights
    is_plain = weights is None or (np.abs(weights / row_weight - 1) < 0.1).all()
    ordered = np.array(block.rows.T, order="C")
    ordered.sort()
    scales, grid_steps, uneven = np.zeros(d), np.zeros(d), np.empty(d, np.int64)
    steps, spreads = np.empty((d, n)), np.empty((d, n))
    counts = _NO_COUNTS if is_plain else block.row_weights / row_weight
    m = compiled.columns.measure(
        ordered, block.rows, counts, scales, grid_steps, steps, spreads, uneven
    )
    is_flag = (grid_steps > 0) & (
        grid_steps == np.fmax.reduce(ordered, 1, initial=-np.inf) - ordered[:, 0]
    )
    is_answers = bool(d >= _FEWEST_ANSWERS and is_flag.sum() >= _MOSTLY_FLAGS * d)
    with np.errstate(over="ignore"):  # EM will report it.
        return Ties(
            scales,
            _OF_STEP * grid_steps**2,
            uneven[:m],
            _OF_STEP * steps[:m] ** 2,
            _OF_SPREAD * spreads[:m] ** 2,
            is_flag & is_answers,
        )


def ties_in(subsample: Subsample) -> Ties:
    return find_ties(subsample.block, subsample.row_weight)


def ties_matter(subsample: Subsample, n_components: int) -> bool:
    """Not for one component, nor if each distinct row can have one, unless they look rounded."""
    ties = subsample.remembered(ties_in)
    if n_components == 1 or not (ties.even.any() or len(ties.uneven)):
        return False
    if subsample.has_more_points_than(n_components):
        return True
    sizes = np.bincount(
        np.unique(subsample.filled, axis=0, return_inverse=True)[1], subsample.weights
    )
    has_tails = len(sizes) > _FEWEST_ROUNDED and sizes.min() < _LITTLE * sizes.max()
    return bool(ties.even.any() and has_tails)


def blur_by_component(subsample: Subsample, owners: Array, n_components: int) -> Array:
    """(K, d): the mean blur of each component's cells. A spike that is its own is left sharp."""
    ties = subsample.remembered(ties_in)
    cells = np.vstack([np.ones(len(owners)), ties.steps, ties.by_cell, ties.spikes > 0])
    sums = subsample.sums_by(owners, cells.T, n_components)
    is_seen = sums[:, 0] > 0
    steps, whole, in_spike = np.split(sums[:, 1:] / np.where(is_seen, sums[:, 0], 1)[:, None], 3, 1)
    is_own = (in_spike > _MOSTLY) & (in_spike[is_seen].min(axis=0, initial=1) < _LITTLE)
    blur = np.tile(ties.even, (n_components, 1))
    blur[:, ties.uneven] += np.where(is_own, steps, whole)
    return blur


def blurred(estimates: Parameters, blur: Array) -> Parameters:
    """With the blur, (K, d), added to the variances."""
    geometry = estimates.geometry
    blur = blur * (estimates.weights[:, None] if geometry.is_shared else 1)
    return estimates.changed(covariances=geometry.widened(estimates.covariances, blur))
