"""The plain records that pass between the layers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from gmm_em import _kernels
from gmm_em._arrays import Array, namespace

# What a pass can be asked for: a number for each row,
SCORES = 0  # the log-density
BEST = 1  # the most probable component
CERTAINTY = 2  # the logarithm of its probability
N_NUMBERS = 3
# a line for each row,
PROBABILITIES = 3
DISTANCES = 4  # squared Mahalanobis distances
DEVIANCES = 5  # those, corrected for gaps and labels: log(weight * density) = offset - this / 2
COMPLETED = 6  # the row with its gaps filled
# or the sums for the M-step.
MOMENTS = 7

# A pass drops responsibilities whose logarithm is below a cutoff.
NEGLIGIBLE = -36.0  # Lost in any sum that holds a whole row.
UNDERFLOW = -707.0

MOST_MAGNIFIED = 1e4  # Rounding errors this many times larger leave twelve digits.
_SHORTEST_SHORTCUT = 5e4  # Nanoseconds of work that pay for preparing one.
NO_FLOOR = np.zeros(1)
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


class FitError(ValueError):
    """This start cannot be carried on, though another might be."""


class Block(NamedTuple):
    """Consecutive rows of a source."""

    rows: Array  # (n, d), of any numeric dtype and layout; NaN is a missing cell
    weights: Array | None = None  # (n,) float64
    labels: Array | None = None  # (n,) int64, -1 where unknown
    start: int = 0  # the first row's position in the source

    def take(self, which: Any) -> "Block":
        """The rows that a slice or a boolean mask picks."""
        is_slice = isinstance(which, slice)
        return Block(
            self.rows[which, ...] if is_slice else self.rows[which],
            None if self.weights is None else self.weights[which],
            None if self.labels is None else self.labels[which],
            self.start + (which.start if is_slice else 0),
        )

    def chunks(self, height: int) -> Iterator["Block"]:
        n = self.rows.shape[0]
        return (self.take(slice(first, min(first + height, n))) for first in range(0, n, height))

    def counted(self) -> "Block":
        """The block without its rows of weight zero."""
        if self.weights is None or namespace(self.weights).all(is_counted := self.weights > 0):
            return self
        return self.take(is_counted)


class Factors(NamedTuple):
    """All that a pass sees of a model.

    ``whiteners`` turn a centred row into a standard normal one, and their shape is the
    geometry: dense (K, d, d) and shared (1, d, d) hold lower triangles; diagonal (K, d) or
    (K, 1) holds reciprocal standard deviations.
    """

    offsets: Array  # (K,): log(weight * density) at each component's own mean
    means: Array  # (K, d)
    whiteners: Array

    @property
    def is_shared(self) -> bool:
        return len(self.whiteners) < len(self.means)

    @property
    def origin(self) -> Array:
        """The mean, (1, d), of the component with the highest peak, which most needs its digits."""
        return self.means[self.offsets.argmax(), None]

    def centres(self, n_rows: float = math.inf) -> Array:
        """Where to take sums: about each mean, or about one origin if that saves work.

        Components with their own covariances share an origin only if few digits can cancel.
        """
        n_components, d = self.means.shape
        if self.is_shared:
            return self.origin
        if n_components == 1 or n_rows * self.cost < _SHORTEST_SHORTCUT:
            return self.means
        # Forming t t' pays only if several components use it, and if it stays in the cache.
        if self.whiteners.ndim == 3 and d > min(4 * n_components, 24):
            return self.means
        origin = self.origin
        magnification = _kernels.magnification(origin, self.means, stacked(self.whiteners))
        return origin if magnification < MOST_MAGNIFIED else self.means

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that one core spends on a row."""
        n_components, d = self.means.shape
        return 2 * d + n_components * (2.5 + d / 4) + self.whiteners.size / 16


@dataclass(slots=True)
class Statistics:
    """Responsibility-weighted sums over rows, taken about centres near the means.

    Centring keeps the digits of offset data. Statistics about the same centres merge by
    addition, which is all that threads, batches and partitions need. Until they are centred,
    only the lower triangles of dense squares count.
    """

    centres: Array  # (K, d), or (1, d) for all
    sums: Array  # (K, d + 1): the sum of r (x - centre), and last the sum of r
    squares: Array  # (K, d, d), pooled (1, d, d), or diagonals (K, d)
    log_likelihood: float
    is_accurate: bool = True  # False if moving the centres cancelled too many digits

    @property
    def counts(self) -> Array:
        return self.sums[:, -1]

    def __add__(self, other: Self) -> "Statistics":
        same = other if other.centres is self.centres else other.about(self.centres)
        return Statistics(
            self.centres,
            self.sums + same.sums,
            self.squares + same.squares,
            self.log_likelihood + same.log_likelihood,
        )

    def __mul__(self, scale: float) -> "Statistics":
        return Statistics(
            self.centres, self.sums * scale, self.squares * scale, self.log_likelihood * scale
        )

    def about(self, centres: Array) -> "Statistics":
        """The same rows, summed about other centres."""
        return self if np.array_equal(centres, self.centres) else self._moved(centres, False)

    def centred(self, if_empty: Array, least: Array = NO_FLOOR) -> "Statistics":
        """About the means, so that ``squares`` is the scatter.

        Digits lost far below the ``least`` variances, (d,) or (1,), do not count as lost.
        """
        return self._moved(if_empty, True, least)

    def _moved(self, centres: Array, to_means: bool, least: Array = NO_FLOOR) -> "Statistics":
        centres, sums, squares = centres.copy(), self.sums.copy(), self.squares.copy()
        is_accurate = _kernels.move_centres(
            self.sums, self.centres, stacked(self.squares), to_means, least, centres, sums,
            stacked(squares),
        )  # fmt: skip
        return Statistics(centres, sums, squares, self.log_likelihood, is_accurate)


def stacked(squares: Array) -> Array:
    """A view with three axes: diagonals become matrices of one line."""
    return squares if squares.ndim == 3 else squares[:, None]


def diagonals(matrices: Array) -> Array:
    """A writable view of the diagonals of a contiguous stack; diagonals stay as they are."""
    if matrices.ndim == 2:
        return matrices
    return matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1]
