"""The values that each column can hold, and how a Gaussian draw is carried onto them."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import betaincinv, ndtr

from gmm_em._runtime.arrays import Array

_MOST_LEVELS, _ROWS_PER_LEVEL = 24, 4  # A column with few values, often repeated, has no others.
_AT_THE_END = 0.02  # An extreme that this share of the cells repeat is a bound.
_LEAST_SHARPNESS = 1e-3  # A beta distribution then has next to nothing between its two ends.
_SNAP = 0.02  # Deviations from a bound.
_FAR = 1e3  # Deviations. A bound that is so far is as good as none.
_OUT_OF_REACH = 6  # Deviations. A Gaussian does not cross a bound that is so far.


class Support(NamedTuple):
    low: Array  # (d,): a repeated least value, half a positive one, or minus infinity.
    high: Array
    is_whole: Array  # (d,)
    levels: Array  # (d, m): the only values, in order and then NaN. All NaN if there are many.

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, rows: Array) -> Self:
        cells = np.array(rows.T, np.float64, order="C")
        cells.sort()
        is_seen, least, most = cells == cells, cells[:, 0], np.fmax.reduce(cells, axis=1)
        is_first = is_seen.copy()
        is_first[:, 1:] &= cells[:, 1:] != cells[:, :-1]
        n_seen, n_values = is_seen.sum(axis=1), is_first.sum(axis=1)
        is_few = (n_values <= _MOST_LEVELS) & (n_values * _ROWS_PER_LEVEL <= n_seen)
        levels = np.full((len(cells), n_values.max(where=is_few, initial=1)), np.nan)
        is_level = (np.arange(levels.shape[1]) < n_values[:, None]) & is_few[:, None]
        levels[is_level] = cells[is_first & is_few[:, None]]
        n_least, n_most = ((cells == end[:, None]).sum(axis=1) for end in (least, most))
        enough = np.where(is_few, 1, np.maximum(_AT_THE_END * n_seen, _ROWS_PER_LEVEL))
        return cls(
            np.where(n_least >= enough, least, np.where(least >= 0, least / 2, -np.inf)),
            np.where(n_most >= enough, most, np.where(most <= 0, most / 2, np.inf)),
            ~(cells - np.floor(cells) > 0).any(axis=1) & (n_seen > 0),
            levels,
        )

    def carry(
        self, columns: Array, draws: Array, means: Array, variances: Array, rng: np.random.Generator
    ) -> Array:
        """Possible values in place of these cells' Gaussian draws, with the same moments.

        Near a bound, a draw goes to the same quantile of a beta distribution. It is then rounded
        up or down at random, which keeps its mean. So a flag is 1 as often as its mean says.
        """
        low = self.low[columns]
        high = self.high[columns]
        scores = (draws - means) / np.sqrt(variances)
        means = means.clip(low, high)
        # Rounding adds to the variance.
        variances = np.maximum(
            variances - np.subtract(*self._around(columns, means)) ** 2 / 6, variances / 100
        )
        values = means + scores * (deviations := np.sqrt(variances))

        rooms = np.minimum([means - low, high - means], _FAR * deviations)
        is_near = rooms.min(axis=0) < _OUT_OF_REACH * deviations
        below, above = rooms = rooms[:, is_near]
        sharpness = np.maximum(below * above / variances[is_near] - 1, _LEAST_SHARPNESS)
        shapes = np.maximum(sharpness * rooms / (below + above + 1e-300), 1e-30)
        values[is_near] = (
            means[is_near] - below + (below + above) * betaincinv(*shapes, ndtr(scores[is_near]))
        )

        for bound in low, high:  # A spike there is exact.
            values = np.where(np.abs(values - bound) < _SNAP * deviations, bound, values)
        down, up = self._around(columns, values := values.clip(low, high))
        return np.where(rng.random(len(values)) * (up - down) < values - down, up, down)

    def _around(self, columns: Array, values: Array) -> tuple[Array, Array]:
        """The possible values next below and next above each of these."""
        is_whole = self.is_whole[columns]
        below = np.where(is_whole, np.floor(values), values)
        above = np.where(is_whole, np.ceil(values), values)
        for j in np.flatnonzero(np.isfinite(self.levels[:, 0])):
            own, levels = columns == j, self.levels[j, np.isfinite(self.levels[j])]
            places = levels.searchsorted(values[own], "right")
            below[own], above[own] = levels.take([places - 1, places], mode="clip")
        return below, above
