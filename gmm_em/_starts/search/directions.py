"""Directions in which rows may part into groups."""

import math

import numpy as np
from scipy.special import digamma

from gmm_em._runtime.arrays import Array

_POWER_STEPS, _SPARE_DIRECTIONS = 3, 6  # The main directions need only be roughly right.
_RIDGE = 1e-6  # Of a variance. It keeps redundant columns from becoming noise.
_STRESS, _LEAST_PEAKEDNESS = 1.5, 0.1  # A column of two points is stretched 90 times.
_NEAR, _FAR = 3, 8  # A near spacing spans so many values, and a far one this fraction of all.


def one_peakedness(lines: Array) -> tuple[Array, Array]:
    """For each line of centred values: how far it is from two points, and where to cut it.

    That is the kurtosis, less the squared skewness, less one (Pearson 1916). It is 2 for a
    Gaussian, and 0 for two points of any weights.
    """
    squares, n = lines * lines, lines.shape[-1]
    second = squares.sum(axis=-1) + 1e-30
    third = np.vecdot(squares, lines) / second
    fourth = np.vecdot(squares, squares) / second
    return np.where(second > 1e-18, (fourth - third**2) * n / second - 1, 2), third / 2


def stresses(view: Array) -> Array:
    """A scale for each column, which is above 1 if the column plainly has several peaks."""
    peakedness = one_peakedness((view - view.mean(axis=0)).T)[0] + math.sqrt(24 / len(view))
    return (2 / peakedness.clip(_LEAST_PEAKEDNESS, 2)) ** _STRESS


def lumpiness(view: Array) -> Array:
    """How many times less room each column's values take up close than from afar; at least 1.

    This shows many peaks, which the kurtosis takes for one flat one. Each room is an estimate of
    the entropy from the spacings of sorted values (Vasicek 1976).
    """
    ordered = np.sort(view.T)
    near, far = (
        np.log(ordered[:, m:] - ordered[:, :-m] + _RIDGE).mean(axis=1) - digamma(m)
        for m in (min(_NEAR, len(view) - 1), max(len(view) // _FAR, 1))
    )
    return np.exp(np.maximum(far - near, 0))


def whitener(covariances: Array) -> Array:
    """The lower triangles that make rows with these covariances uncorrelated."""
    d = covariances.shape[-1]
    unit = np.eye(d)
    return np.linalg.inv(np.linalg.cholesky(covariances * (1 + _RIDGE * unit) + 1e-20 * unit))


def main_directions(view: Array, weights: Array, count: int) -> Array:
    """(d, count): the axes of most variance, scaled to give the rows a mean variance of one."""
    rows = (view - weights @ view / weights.sum()) * np.sqrt(weights / weights.sum())[:, None]
    axes = np.random.default_rng(0).standard_normal((view.shape[1], count + _SPARE_DIRECTIONS))
    for _ in range(_POWER_STEPS):
        axes = np.linalg.qr(rows.T @ (rows @ axes)).Q
    along = rows @ axes
    variances, turn = np.linalg.eigh(along.T @ along)
    return axes @ turn[:, : -count - 1 : -1] / np.sqrt(variances[-count:].mean() + 1e-30)
