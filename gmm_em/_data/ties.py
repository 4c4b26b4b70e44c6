"""Tied values: flags, years, ratings, counts, rounded measurements and amounts that are often zero.

A Gaussian that sits on a tied value has a likelihood without limit, yet shows nothing. So a tied
cell is taken to stand for an interval, with a standard deviation of half its width. With that
much, a row of Gaussians on a grid is no better than one smooth density.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from gmm_em._data.blocks import Block
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas

_SAME = 4 * float(np.finfo(np.float64).eps)  # Values this close differ only by rounding.
# A value is common if a component could live on it: it has this many rows, and this fraction.
_FEWEST_COMMON, _LEAST_COMMON = 4, 0.02
_NEIGHBOURS = 0.25  # A common value's width takes in other values with this fraction of its rows.
_SPIKE = 0.1  # A value with this fraction of the rows, that stands out from any grid.
_SHARED = 0.8  # Two spikes with this correlation are the same rows.
_TRIMMED = 0.02  # Of a spike's other values, at each end, do not count towards their spread.
_REPEATED = 1.5  # Rows. A value with more is tied.
_NEARER = 1 - 1e-6  # Rounding must not decide between two equal gaps.
_SORTED_COLUMNS = 8  # Rows are ordered by so many, so that their own order hardly matters.
_MOSTLY_DISTINCT = 0.9  # With more values than this for each row, ties are only chance.
_FEWEST_STEPS, _EVEN = 5, 1.1  # So many gaps, within this factor of the least, make a grid.
_MOST_COPIES = 2048  # Heavy rows are split into about this many in all, to fill their intervals.


class TiedColumn(NamedTuple):
    position: int
    codes: Array  # For each row, the index of its value; one past the last for a missing cell.
    steps: Array  # For each value, that of the grid around it; 0 if its neighbour is not tied.
    widths: Array  # For each value, at least its step, and more for one that stands out.
    is_common: Array
    least_width: float  # For spreading, since uneven noise would look like structure.
    values: Array
    spike_code: int | None

    @property
    def spike(self) -> Array | None:
        """A mask of the rows that hold the column's greatest spike, if it has one."""
        return None if self.spike_code is None else self.codes == self.spike_code

    @property
    def is_rounded(self) -> bool:
        """Whether several values are evenly spaced, and thin out as a measurement's tails do."""
        gaps, sizes = np.diff(self.values), np.bincount(self.codes)[: len(self.values)]
        has_tails = bool(sizes.min() < _NEIGHBOURS * sizes.max())
        return has_tails and int(np.sum(gaps < _EVEN * gaps.min(initial=np.inf))) >= _FEWEST_STEPS


def find_ties(block: Block, row_weight: float, ranges: Callable[[], Array]) -> list[TiedColumn]:
    """``ranges`` gives each column's range in all the rows, of which these may be a few."""
    rows, counts = block.rows, block.row_weights
    counts, ordered = counts / row_weight, np.sort(rows, axis=0)
    is_repeat = np.diff(ordered, axis=0) <= _SAME * np.abs(ordered[1:])
    has_heavy_rows = counts.max() > _REPEATED
    columns = (
        _tied_column(j, rows[:, j], counts, ranges)
        for j in range(rows.shape[1])
        if has_heavy_rows or is_repeat[:, j].any()
    )
    ties = [column for column in columns if column]
    _widen_lone_spikes([column for column in ties if column.spike_code is not None], counts)
    return ties


def _widen_lone_spikes(spiked: list[TiedColumn], counts: Array) -> None:
    """Make a spike as wide as its column's other values, so that only its place can count.

    A spike that two columns share, as no hours and no wage, is evidence in itself, and
    is narrowed instead.
    """
    if not spiked:
        return
    masks = np.array([column.spike for column in spiked], np.float32)
    with serial_blas(), np.errstate(invalid="ignore"):
        agreement = np.abs(np.atleast_2d(np.corrcoef(masks))) - np.eye(len(spiked))
    for column, mask, is_shared in zip(
        spiked, masks, np.fmax.reduce(agreement) > _SHARED, strict=True
    ):
        if is_shared:
            column.widths[column.spike_code] /= 2
            continue
        is_other = (mask == 0) & (column.codes < len(column.values))
        others = column.values[column.codes[is_other]] - column.values[column.spike_code]
        weights = counts[is_other]
        # Farther values than these may be other groups, whose distance is no part of the spread.
        order = np.abs(others).argsort()
        near = order[: 1 + np.searchsorted(weights[order].cumsum(), counts[mask > 0].sum())]
        others = np.clip(others, *np.quantile(others, [_TRIMMED, 1 - _TRIMMED]))
        spread = np.average((others - np.average(others, weights=weights)) ** 2, weights=weights)
        width = 2 * min(spread, np.average(others[near] ** 2, weights=weights[near])) ** 0.5
        column.widths[column.spike_code] = max(column.widths[column.spike_code], width)


def spread_out(block: Block, ties: list[TiedColumn], row_weight: float) -> tuple[Block, Array]:
    """The rows with each tied value spread evenly over a Gaussian, and where each came from."""
    origins, rng = np.lexsort(block.rows[:, :_SORTED_COLUMNS].T), np.random.default_rng(0)
    if block.weights is not None:
        per_copy = max(row_weight, block.weights.sum() / _MOST_COPIES)
        copies = np.maximum(np.rint(block.weights / per_copy), 1).astype(np.intp)
        origins = origins.repeat(copies[origins])
        block = block._replace(weights=block.weights / copies)
    block = block.take(origins)
    shuffled, places = rng.permutation(len(origins)), np.empty(len(origins))
    for column in ties:
        codes = column.codes[origins]
        order, sizes = shuffled[codes[shuffled].argsort(kind="stable")], np.bincount(codes)
        places[order] = np.arange(len(order)) - (sizes.cumsum() - sizes).repeat(sizes)
        deviates = ndtri((places + rng.random(len(places)).clip(_SAME)) / sizes[codes])
        block.rows[:, column.position] += (
            deviates * np.maximum(column.widths, column.least_width)[codes] / 2
        )
        rng.shuffle(shuffled)
    return block, origins


def _tied_column(
    position: int, cells: Array, counts: Array, ranges: Callable[[], Array]
) -> TiedColumn | None:
    order = cells.argsort()[: len(cells) - np.count_nonzero(np.isnan(cells))]
    if len(order) == 0:
        return None
    ordered = cells[order]
    is_first = np.r_[True, np.diff(ordered) > _SAME * np.abs(ordered[1:])]
    values, codes = ordered[is_first], np.full(len(cells), is_first.sum(), np.int32)
    codes[order] = is_first.cumsum() - 1
    sizes = np.bincount(codes, counts, len(values) + 1)[:-1]
    is_common = sizes >= max(_FEWEST_COMMON, _LEAST_COMMON * sizes.sum())
    if not is_common.any() and len(values) > _MOSTLY_DISTINCT * sizes.sum():
        return None
    if len(values) == 1:  # Any other value is so rare that these rows lack it.
        steps = widths = np.full(1, least_width := float(ranges()[position]))
    else:
        steps, least_width = _steps(values, sizes), float(np.median(np.diff(values)))
        widths = steps.copy()
        widths[is_common] = np.maximum(steps[is_common], _widths(values, sizes, is_common))
    if not least_width > _SAME * abs(values[0]):
        return None
    standing_out = sizes * (widths > 2 * steps) / sizes.sum()
    spike = int(standing_out.argmax()) if standing_out.max() > _SPIKE else None
    return TiedColumn(
        position,
        codes,
        np.r_[steps, 0],
        np.r_[widths, 0],
        np.r_[is_common, False],
        least_width,
        values,
        spike,
    )


def _steps(values: Array, sizes: Array) -> Array:
    """The gap to the nearest tied value or, if less, that one's own; 0 if others lie between."""
    steps, tied = np.zeros(len(values)), np.flatnonzero(sizes > _REPEATED)
    if len(tied) < 2:
        return steps
    gaps, index = np.r_[np.inf, np.diff(values[tied]), np.inf], np.arange(len(tied))
    neighbours = np.where(gaps[:-1] < gaps[1:] * _NEARER, index - 1, index + 1)
    untied_so_far = np.where(sizes > _REPEATED, 0, sizes).cumsum()[tied]
    is_grid = (
        np.abs(untied_so_far[neighbours] - untied_so_far) < _NEIGHBOURS * sizes[tied[neighbours]]
    )
    steps[tied] = np.minimum(gaps[:-1], gaps[1:])[neighbours] * is_grid
    return steps


def _widths(values: Array, sizes: Array, is_common: Array) -> Array:
    own = np.flatnonzero(is_common)
    distances = np.abs(values - values[own, None])
    order = distances.argsort(axis=1)[:, 1:]
    reached = sizes[order].cumsum(axis=1)
    wanted = _NEIGHBOURS * np.minimum(sizes[own], reached[:, -1])
    lines = np.arange(len(own))
    return distances[lines, order[lines, (reached >= wanted[:, None]).argmax(axis=1)]]
