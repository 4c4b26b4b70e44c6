"""Passes over float32 rows in their own precision, for as long as that leaves enough digits.

Distances and each tile's sums are in float32, and the sums are carried on in float64. The pass
sees a rounded model, so its log-likelihood is corrected for that.
"""

from functools import partial

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import MOST_MAGNIFIED_IN_FLOAT32, NEGLIGIBLE, Densities
from gmm_em._backends.statistics import Statistics
from gmm_em._data.sources import Source
from gmm_em._runtime.arrays import Array

ROUNDING = 1e-5  # How far float32 can move the objective per row.
_SHORTEST_PASS = 2e6  # Nanoseconds. A shorter one does not pay for compiling more kernels.
_WIDEST_SCALE = 1e6  # For deviations and weights, or their reciprocals. Products stay in range.
_FARTHEST_MEAN = 1e3  # In deviations from zero. Rounding then moves it by 1e-4 of one.
_MOST_FAILURES = 2  # A first step may fail only because it moves the means far.


def float32_pays(source: Source, densities: Densities) -> bool:
    totals = source.totals
    return (
        source.dtype is np.float32
        and totals.n_rows * densities.cost > _SHORTEST_PASS
        and densities.loadings is None
        # With fewer rows, the matrices take the time.
        and totals.n_rows * source.n_features > densities.precision_factors.size
        and not (densities.background or densities.level_logs is not None)
        and _is_in_range(np.array([totals.least_weight, totals.weight / totals.n_rows]))
    )


class InFloat32:
    def __init__(self, source: Source, must_settle: bool = True) -> None:
        """A run that ``must_settle`` goes on in float64 once its gains near float32's rounding."""
        self.source, self.totals = source, source.totals
        self.least_gain = ROUNDING * source.totals.weight * must_settle
        self.log_likelihood, self.n_failures, self.has_settled = -np.inf, 0, False

    def expect(self, densities: Densities, least: Array, can_starve: bool) -> Statistics:
        """As `passes.expect`, which takes over where float32 is not enough."""
        factors = densities.precision_factors
        scales = np.abs(factors.diagonal(0, 1, 2) if densities.is_dense else factors)
        if (
            not self.has_settled
            and self.n_failures < _MOST_FAILURES
            and _has_digits(densities, scales)
        ):
            statistics = self._summed(densities, scales).centred(densities.means, least, True)
            is_sound = statistics.is_accurate and np.isfinite(statistics.squares.sum())
            if is_sound and not (can_starve and passes.has_starved(statistics, self.source)):
                gain = abs(statistics.log_likelihood - self.log_likelihood)
                self.has_settled = gain < self.least_gain
                self.log_likelihood = statistics.log_likelihood
                return statistics
            self.n_failures += 1
        return passes.expect(self.source, densities, least, can_starve)

    def _summed(self, densities: Densities, scales: Array) -> Statistics:
        rounded = Densities(
            _rounded(densities.offsets),
            _rounded(densities.means),
            _rounded(densities.precision_factors),
            in_float32=True,
        )
        centres = passes.choose_centres(rounded)
        if (
            len(centres) == 1
            and not densities.is_shared
            and _magnifications(rounded).sum(axis=1).max() > MOST_MAGNIFIED_IN_FLOAT32
        ):
            centres = rounded.means
        summed = self.source.reduce(
            partial(passes.block_statistics, rounded, centres, NEGLIGIBLE), densities.cost / 2
        )
        rescaling = np.log(_rounded(scales) / scales).mean(axis=1) * self.source.n_features
        summed.log_likelihood += np.sum(
            summed.counts * (densities.offsets + rescaling - rounded.offsets)
        )
        return summed


def _has_digits(densities: Densities, scales: Array) -> bool:
    # One covariance for all is summed about one origin, however far apart the components are.
    if densities.is_shared and _magnifications(densities).max() > MOST_MAGNIFIED_IN_FLOAT32:
        return False
    return _is_in_range(scales) and np.abs(densities.means * scales).max() < _FARTHEST_MEAN


def _magnifications(densities: Densities) -> Array:
    """(K, d): each mean's squared distance from the origin along each column."""
    return np.square(densities.means - densities.origin) * densities.precision_diagonals


def _is_in_range(values: Array) -> bool:
    return bool(values.min() > 1 / _WIDEST_SCALE and values.max() < _WIDEST_SCALE)


def _rounded(values: Array) -> Array:
    return values.astype(np.float32).astype(np.float64)
