"""Two ways to keep a stack of covariances positive definite. Both work in place."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gmm_em import _kernels
from gmm_em._records import Array, diagonals
from gmm_em._threads import for_each, interruptibly, serial_blas

_LEAST_CORRELATION_EIGENVALUE = 1e-11  # Leaves it five digits in float64.


@dataclass
class Ridge:
    """Add to every variance, as GaussianMixture does. The likelihood may then fall."""

    amount: float

    def __post_init__(self) -> None:
        self.variances = np.full(1, self.amount, np.float64)

    def __call__(self, covariances: Array) -> Array:
        variances = diagonals(covariances)
        variances += self.variances
        return covariances


@dataclass
class Floor:
    """Raise the variance in every direction to at least that of diag(variances).

    This is the exact maximum under that bound, so EM still climbs. ``relative`` adds a bound
    in proportion to each covariance's own diagonal, without which rounding could ruin it.
    """

    variances: Array  # (d,)
    relative: float = _LEAST_CORRELATION_EIGENVALUE

    def __call__(self, covariances: Array) -> Array:
        if covariances.ndim == 2:
            is_spherical = covariances.shape[1] == 1
            floor = self.variances.min() if is_spherical else self.variances
            return np.maximum(covariances, floor, out=covariances)
        found = np.empty(len(covariances), np.int64)
        if count := _kernels.find_below_floor(covariances, self.variances, self.relative, found):
            d = len(self.variances)
            groups = list(found[:count, None]) if d >= 48 else [found[:count]]

            def clip_all() -> None:
                with serial_blas(d):
                    for_each(partial(self._clip, covariances), groups)

            interruptibly(clip_all, count * d**3)
        return covariances

    def binds(self, covariances: Array) -> bool:
        return not np.array_equal(self(covariances.copy()), covariances)

    def _clip(self, covariances: Array, group: Array) -> None:
        low = covariances[group]
        if np.isfinite(low).all():  # Overflow is reported when the covariances are factored.
            units = np.sqrt(np.maximum(self.variances, self.relative * diagonals(low)))[:, :, None]
            values, vectors = np.linalg.eigh(low / units / units.mT)
            lifts = units * vectors * np.sqrt(np.maximum(1 - values, 0))[:, None]
            covariances[group] = low + lifts @ lifts.mT


Regulariser = Ridge | Floor


def float32_floor(d: int) -> Floor:
    """What keeps a covariance positive definite when it is stored in float32."""
    return Floor(np.zeros(d), 1e-6 * max(1.0, d**0.5 / 4))
