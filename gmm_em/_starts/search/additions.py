"""Rows that may deserve a component of their own."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from gmm_em._runtime.arrays import Array
from gmm_em._starts.search.directions import one_peakedness, whitener
from gmm_em._starts.search.trials import Trial

_MOST_MEMBERS = 192  # Of a component's rows, which are enough to show its shape.
# A knot is a dense spot inside a component, and strays are rows that no component explains.
_ANCHORS = 48  # Rows around which either is sought.
_NEIGHBOURS = 8  # Rows in a knot.
_CLEAR_KNOT = 1.5  # The logarithm of how many times too dense it is.
_CLEAR_STRAYS = 10  # In log-likelihood, beyond what their mean gains by chance.
_FAR = 14  # A squared distance, beyond twice the usual one. Farther rows are drawn in.
_POWER_STEPS = 4


class Additions(NamedTuple):
    parents: Array  # The component that each new one comes from, the most promising first.
    children: Array  # For each row, the position of its new component among those, or -1.


class Members:
    """Some rows of each component, in units in which they are round."""

    def __init__(self, trial: Trial, rng: np.random.Generator) -> None:
        view, n_components = trial.points.view, len(trial.means)
        self.trial, self.view, self.owners = trial, view, np.minimum(trial.owners, n_components - 1)
        self.is_free = trial.owners < n_components
        if (labels := trial.points.subsample.block.labels) is not None:
            self.is_free &= labels < 0
        order = trial.owners.argsort(kind="stable")
        weights = np.bincount(trial.owners, trial.points.weights, n_components)[:n_components]
        self.sizes = np.bincount(trial.owners, minlength=n_components)[:n_components]
        m = max(min(_MOST_MEMBERS, int(weights.max())), 2)
        # Each component gives m rows, evenly spaced through its weight.
        shares = (np.arange(m) + rng.random()) / m
        places = (weights.cumsum() - weights)[:, None] + weights[:, None] * shares
        chosen = trial.points.weights[order].cumsum().searchsorted(places)
        rows = view[order.take(chosen, mode="clip")]
        self.n_seen, self.weights = np.minimum(weights, m), weights
        self.centres = rows.mean(axis=1)
        rows -= self.centres[:, None]
        self.covariances = rows.mT @ rows / m
        self.factors = whitener(self.covariances)
        self.white = rows @ self.factors.mT
        self.lengths = np.vecdot(self.white, self.white)

    def clear_cuts(self) -> Additions | None:
        """Cut each component that plainly has two peaks. Any will do, to replace an empty one."""
        is_new, clarity = self._cuts
        # Chance gives the best of the 2 d + 2 directions about this much, and one more is clear.
        by_chance = math.sqrt(2 * math.log(2 * self.white.shape[2] + 2))
        is_clear = (clarity * np.sqrt(self.n_seen / 6) > by_chance + 1) | (self.sizes.min() == 0)
        return self._chosen(is_new, clarity * self.weights, is_clear)

    def any_cuts(self) -> Additions | None:
        """Unless the components are apart, a cut may pay though it shows no two peaks."""
        if self.trial.is_apart:
            return self.clear_cuts()
        is_new, clarity = self._cuts
        return self._chosen(is_new, clarity * self.weights, self.sizes > 1)

    @cached_property
    def _cuts(self) -> tuple[Array, Array]:
        """Which rows lie beyond their component's best cut, and how clearly each has two peaks."""
        n_components, _, d = self.white.shape
        # A few wild rows would hide the peaks.
        shrinkage = np.sqrt(np.minimum(1, (2 * d + _FAR) / (self.lengths + 1e-30)))
        white = self.white * shrinkage[:, :, None]
        centres = white.mean(axis=1, keepdims=True)
        white -= centres
        columns = self.covariances @ self.factors.mT
        widest_column = self.covariances.diagonal(0, 1, 2).argmax(axis=1)
        widest = columns[np.arange(n_components), widest_column, None]
        for _ in range(_POWER_STEPS):
            widest = widest @ columns.mT @ columns
            widest /= np.abs(widest).max(axis=2, keepdims=True) + 1e-300
        skew = np.vecdot(white, white)[:, None] @ white
        # The columns, the columns given the others, the main axis, and that of most skew.
        directions = np.concatenate([columns, self.factors.mT, widest, skew], axis=1)
        directions /= np.sqrt(np.vecdot(directions, directions))[:, :, None] + 1e-300
        peakedness, thresholds = one_peakedness(along := directions @ white.mT)
        best = np.arange(n_components), peakedness.argmin(axis=1)
        clarity = np.log(2 / np.maximum(peakedness[best], 1e-3))
        clarity = np.maximum(clarity, _gains(along[best], thresholds[best]))
        slopes = np.vecmat(directions[best], self.factors)
        limits = (
            thresholds[best]
            + np.vecdot(directions[best], centres[:, 0])
            + np.vecdot(slopes, self.centres)
        )
        return np.vecdot(self.view, slopes[self.owners]) > limits[self.owners], clarity

    def knots(self) -> Additions | None:
        """In each component, the rows around one that has far too many close neighbours."""
        n_components, m, d = self.white.shape
        anchors, lines = slice(0, None, max(m // _ANCHORS, 1)), np.arange(n_components)
        distances = self.lengths[:, None] - 2 * self.white[:, anchors] @ self.white.mT
        distances.sort(axis=2)
        # A small component's rows come several times each.
        last = np.minimum(_NEIGHBOURS * m / np.maximum(self.n_seen, 1), m - 1).astype(np.intp)
        reaches = np.maximum(distances[lines, :, last] + self.lengths[:, anchors], 1e-12)
        # The logarithm of a Gaussian's mass within that reach of each anchor.
        expected = d / 2 * np.log(reaches / 2) - math.lgamma(d / 2 + 1)
        expected -= np.minimum(self.lengths[:, anchors], d) / 2
        best = lines, expected.argmin(axis=1)
        excess = np.log(last / m + 1e-9) - expected[best]
        is_clear = (excess > _CLEAR_KNOT) & (self.n_seen > 2 * _NEIGHBOURS)
        if not is_clear.any():
            return None
        white = np.matvec(self.factors[self.owners], self.view - self.centres[self.owners])
        white -= self.white[:, anchors][best][self.owners]
        return self._chosen(
            np.vecdot(white, white) < 1.5 * reaches[best][self.owners], excess, is_clear
        )

    def strays(self) -> Additions | None:
        """The badly explained rows that would gain most from one more component among them."""
        trial, points, scores = self.trial, self.trial.points, self.trial.row_scores
        (n, d), parent = points.rows.shape, trial.weights[: len(trial.means)].argmax()
        count = min(_ANCHORS, n // 4)
        worst = scores.argpartition(count)[: count + 1]
        white = points.geometry.colour(points.rows[worst], trial.factors[parent])
        # What each row would score in a light copy of the parent that lay at each other row. Two
        # rows of a group are twice as far apart, squared, as each is from its mean.
        apart = white[:, None] - white
        distances = np.vecdot(apart, apart) / 2
        peak = trial.offsets[parent] + math.log(
            _NEIGHBOURS / 2 / points.total / trial.weights[parent]
        )
        gains = (
            peak - (points.freedom + d) / 2 * np.log1p(distances / points.freedom) - scores[worst]
        )
        totals = np.maximum(gains, 0) @ points.weights[worst]
        if totals.max() < _CLEAR_STRAYS + 2 * d:
            return None
        children = np.full(n, -1)
        children[worst[gains[totals.argmax()] > 0]] = 0
        return Additions(np.array([parent]), children)

    def _chosen(self, is_new: Array, promise: Array, is_clear: Array) -> Additions | None:
        """Half the components at most get a new one."""
        is_new = is_new & self.is_free
        is_clear &= np.bincount(self.owners, is_new, len(promise)) > 0
        if not is_clear.any():
            return None
        order = np.argsort(-promise, kind="stable")
        parents = order[is_clear[order]][: max(2, len(promise) // 2)]
        places = np.full(len(promise), -1)
        places[parents] = np.arange(len(parents))
        return Additions(parents, np.where(is_new, places[self.owners], -1))


def _gains(lines: Array, thresholds: Array) -> Array:
    """What each line of centred values gains from a cut, in deviance per value.

    This shows a small group beside a large one, which the peakedness hardly does.
    """
    is_beyond = lines > thresholds[:, None]
    share = is_beyond.mean(axis=1)
    between = np.vecdot(lines, is_beyond) ** 2 / (share * (1 - share) * lines.shape[1] + 1e-30)
    within = np.maximum(1 - between / (np.vecdot(lines, lines) + 1e-30), 1e-3)
    return -np.log(within) - 2 * (entr(share) + entr(1 - share))
