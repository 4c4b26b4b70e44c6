"""What a pass is given and what it can be asked for."""

import math
from typing import Any, NamedTuple

import numpy as np

from gmm_em._runtime.arrays import Array

# A number for each row,
SCORES = 0  # the log-density
BEST = 1  # the most probable component, or -1 for the background
N_NUMBERS = 2
# a line for each row,
PROBABILITIES = 3
DISTANCES = 4  # squared Mahalanobis distances
DEVIANCES = 5  # those, corrected for gaps and labels: log(weight * density) = offset - this / 2
COMPLETED = 6  # the row with its gaps filled
# or the sums for the M-step.
STATISTICS = 7

# A pass drops responsibilities whose logarithm is below a cutoff.
NEGLIGIBLE = -36.0  # Lost in any sum that holds a whole row.
UNDERFLOW = -707.0

#: The limit for a shared origin. Rounding errors this many times larger leave twelve digits.
MOST_MAGNIFIED = 1e4
#: The same in float32, where they leave five.
MOST_MAGNIFIED_IN_FLOAT32 = 100.0
#: A component borrows one row less for every so many rows of its own.
ENOUGH_ROWS = 6
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


class FitError(ValueError):
    """This start cannot be carried on, though another might be."""


class Background(NamedTuple):
    """A constant density. In a pass's outputs it is one more component, the last."""

    offset: float  # log(weight * density)
    log_widths: Array  # (d,): what each missing cell adds to that


class Densities(NamedTuple):
    """All that a pass sees of a model: each component's weight times its density.

    Precision factors turn a centred row into a standard normal one. Dense ones, (K, d, d) or
    shared (1, d, d), are lower triangles; diagonal ones, (K, d) or (K, 1), are reciprocal
    standard deviations.
    """

    offsets: Array  # (K,): log(weight * density) at each component's own mean
    means: Array  # (K, d)
    precision_factors: Array
    background: Background | None = None
    level_logs: Array | None = None  # (K, levels): the log-probabilities of categorical columns
    in_float32: bool = False  # Whether float32 rows may be summed in their own precision.
    #: (K, q, d), for factor covariances: orthogonal lines, in the residual deviations of which
    #: the precision factors, (1, d), are the reciprocals.
    loadings: Array | None = None

    def take(self, components: Any) -> Densities:
        """The Gaussian parts of these components."""
        factors, loadings = self.precision_factors, self.loadings
        return Densities(
            self.offsets[components],
            self.means[components],
            factors if self.is_shared or loadings is not None else factors[components],
            loadings=None if loadings is None else loadings[components],
        )

    @property
    def all_offsets(self) -> Array:
        return np.append(self.offsets, self.background.offset) if self.background else self.offsets

    def line_length(self, wanted: int) -> int:
        """How many numbers a pass gives for each row."""
        if wanted < N_NUMBERS:
            return 1
        return self.means.shape[1] if wanted == COMPLETED else self.n_outcomes

    @property
    def n_outcomes(self) -> int:
        return len(self.offsets) + bool(self.background)

    @property
    def is_dense(self) -> bool:
        return self.precision_factors.ndim == 3

    @property
    def is_shared(self) -> bool:
        return len(self.precision_factors) < len(self.means)

    @property
    def factor_precisions(self) -> Array:
        """(K, q): those of the factors, given a row."""
        assert self.loadings is not None
        return 1 + np.vecdot(self.loadings, self.loadings)

    @property
    def product_width(self) -> float:
        """For `serial_blas`. Only factor covariances send a pass through BLAS."""
        return 0 if self.loadings is None else math.inf

    @property
    def precision_diagonals(self) -> Array:
        """With loadings, those given the factors."""
        return np.einsum("kij,kij->kj", *[stacked(self.precision_factors)] * 2)

    def blur_costs(self, blur: Array) -> Array:
        """What each component's expected log-density loses if cells have these variances."""
        return (self.precision_diagonals * blur).sum(axis=1) / 2

    @property
    def origin(self) -> Array:
        """The mean, (1, d), of the component with the highest peak, which most needs its digits."""
        return self.means[self.offsets.argmax(), None]

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that one core spends on a row, as fitted to timings."""
        n_components, d = self.means.shape
        if self.loadings is not None:
            return 5 * d + 40 * n_components + self.loadings.size / 8
        levels = (
            0
            if self.level_logs is None
            else self.level_logs.shape[1] ** 0.5 * (2 + n_components / 4)
        )
        return levels + 2 * d + n_components * (2.5 + d / 4) + self.precision_factors.size / 16


def stacked(squares: Array) -> Array:
    """A view with three axes, as kernels take it: diagonals become matrices of one line."""
    return squares if squares.ndim == 3 else squares[:, None]
