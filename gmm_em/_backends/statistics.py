"""The sufficient statistics: all that an M-step needs to know of the rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gmm_em._backends import compiled
from gmm_em._backends.records import stacked
from gmm_em._runtime.arrays import Array

NO_FLOOR = np.zeros(1)
#: Times the least variances, where three digits of them are enough in place of ten.
ROUGHLY = 1e7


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
    noise_count: float = 0.0  # The sum of the background's responsibilities.
    is_accurate: bool = True  # False if moving the centres cancelled too many digits
    level_counts: Array | None = None  # (K, levels), if there are categorical columns
    #: (K, q, d), for factor covariances: the sum of r z y', for a row's factors z and the row y
    #: as the pass measured it. It stays as it is when the centres move.
    factor_products: Array | None = None

    @classmethod
    def at_means(
        cls, counts: Array, means: Array, scatter: Array, noise_count: float = 0.0
    ) -> Self:
        """Those of rows with these counts, means and scatter."""
        sums = np.zeros((len(means), means.shape[1] + 1))
        sums[:, -1] = counts
        return cls(means, sums, scatter, 0.0, noise_count)

    @property
    def counts(self) -> Array:
        return self.sums[:, -1]

    @property
    def _uncentred(self) -> tuple[Any, ...]:
        return self.level_counts, self.factor_products

    def __add__(self, other: Self) -> Statistics:
        same = other if other.centres is self.centres else other.about(self.centres)
        return Statistics(
            self.centres,
            self.sums + same.sums,
            self.squares + same.squares,
            self.log_likelihood + same.log_likelihood,
            self.noise_count + same.noise_count,
            True,
            *(
                None if own is None else own + added
                for own, added in zip(self._uncentred, same._uncentred, strict=True)
            ),
        )

    def __mul__(self, scale: float) -> Statistics:
        sums, squares = self.sums * scale, self.squares * scale
        return Statistics(
            self.centres,
            sums,
            squares,
            self.log_likelihood * scale,
            self.noise_count * scale,
            True,
            *(None if own is None else own * scale for own in self._uncentred),
        )

    def emptied(self) -> Statistics:
        """Those of no rows."""
        sums, squares = np.zeros_like(self.sums), np.zeros_like(self.squares)
        rest = (None if own is None else np.zeros_like(own) for own in self._uncentred)
        return Statistics(self.centres, sums, squares, 0.0, 0.0, True, *rest)

    def take(self, components: Array) -> Statistics:
        """Those of these components, which must have their own centres."""
        squares = self.squares[components] if len(self.squares) == len(self.sums) else self.squares
        return replace(
            self,
            centres=self.centres[components],
            sums=self.sums[components],
            squares=squares,
            level_counts=None if self.level_counts is None else self.level_counts[components],
        )

    def about(self, centres: Array) -> Statistics:
        """The same rows, summed about other centres."""
        return self if np.array_equal(centres, self.centres) else self._moved(centres, False)

    def centred(
        self, if_empty: Array, least: Array = NO_FLOOR, in_float32: bool = False
    ) -> Statistics:
        """About the means, so that ``squares`` is the scatter.

        Digits lost far below the ``least`` variances, (d,) or (1,), do not count as lost.
        """
        return self._moved(if_empty, True, least, in_float32)

    def _moved(
        self, centres: Array, to_means: bool, least: Array = NO_FLOOR, in_float32: bool = False
    ) -> Statistics:
        centres, sums, squares = centres.copy(), self.sums.copy(), self.squares.copy()
        is_accurate = compiled.matrices.move_centres(
            self.sums, self.centres, stacked(self.squares), to_means, least, in_float32, centres,
            sums, stacked(squares),
        )  # fmt: skip
        return Statistics(
            centres,
            sums,
            squares,
            self.log_likelihood,
            self.noise_count,
            is_accurate,
            *self._uncentred,
        )
