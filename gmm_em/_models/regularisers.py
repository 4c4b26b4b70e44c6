"""Two ways to keep a stack of covariances positive definite. Both work in place."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gmm_em._backends import compiled, lapack
from gmm_em._distribution.geometry import FULL, Geometry
from gmm_em._distribution.parameters import is_positive_definite
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import LARGE_MATRIX, for_each, interruptibly, serial_blas

_LEAST_CORRELATION_EIGENVALUE = 1e-11  # Leaves it five digits in float64.
_ROUNDING = 1e-15  # Of a variance, for each column.
_LEAST_IN_FLOAT32 = 1e-6  # The same for up to 16 columns; rounding grows as the root of d.


class Regulariser(ABC):
    variances: Array  # (d,) or (1,): no variance ends below these
    keeps_climb: bool  # Whether EM's objective must still rise at every step.

    @abstractmethod
    def __call__(self, covariances: Array, geometry: Geometry) -> Array: ...

    def undo(self, covariances: Array, geometry: Geometry) -> Array:
        """A copy that this regulariser would turn into the covariances, if one can be."""
        return covariances.copy()


class Ridge(Regulariser):
    """Add to every variance, as GaussianMixture does. The likelihood may then fall."""

    keeps_climb = False

    def __init__(self, amount: float) -> None:
        self.variances = np.full(1, amount, np.float64)

    def __call__(self, covariances: Array, geometry: Geometry) -> Array:
        variances = geometry.diagonals(covariances)
        variances += self.variances
        return covariances

    def undo(self, covariances: Array, geometry: Geometry) -> Array:
        variances = geometry.diagonals(covariances := covariances.copy())
        variances -= np.minimum(self.variances, variances)
        return covariances


@dataclass
class Floor(Regulariser):
    """Raise the variance in every direction to at least that of diag(variances).

    This is the exact maximum under that bound, so EM still climbs. ``relative`` adds a bound
    in proportion to each covariance's own diagonal, without which rounding could ruin it.
    """

    variances: Array  # (d,)
    relative: float = _LEAST_CORRELATION_EIGENVALUE
    keeps_climb = True

    def __call__(self, covariances: Array, geometry: Geometry) -> Array:
        if not geometry.is_dense:
            floor = self.variances if covariances.shape[1] > 1 else self.variances.min()
            return np.maximum(covariances, floor, out=covariances)
        d = len(self.variances)
        found = self._find_below(covariances)
        if count := len(found):
            groups = list(found[:, None]) if d >= LARGE_MATRIX else [found]

            def clip_all() -> None:
                with serial_blas(d):
                    for_each(partial(self._clip, covariances), groups)

            interruptibly(clip_all, nanoseconds=count * d**3)
        return covariances

    def _find_below(self, covariances: Array) -> Array:
        n, d = covariances.shape[:2]
        is_small, floors, found = d < lapack.FEWEST_COLUMNS, np.empty((n, d)), np.empty(n, np.int64)
        count = compiled.matrices.find_below_floor(
            covariances, self.variances, self.relative, is_small, floors, found
        )
        if is_small:
            return found[:count]
        return np.flatnonzero(
            lapack.each(
                lambda k: not lapack.cholesky(covariances[k], np.empty((d, d)), floors[k]),
                covariances,
            )
        )

    def _clip(self, covariances: Array, group: Array) -> None:
        low = covariances[group]
        if np.isfinite(low).all():  # Overflow is reported when the covariances are factored.
            least = np.maximum(self.variances, self.relative * FULL.diagonals(low))
            units = np.sqrt(least)[:, :, None]
            values, vectors = np.linalg.eigh(low / units / units.mT)
            lifts = units * vectors * np.sqrt(np.maximum(1 - values, 0))[:, None]
            covariances[group] = low + lifts @ lifts.mT


@dataclass(kw_only=True)
class StackedFloor(Floor):
    """With a further floor for each covariance. Streams that were saved in format 2 have these."""

    stack: Array

    def __call__(self, covariances: Array, geometry: Geometry) -> Array:
        if not geometry.is_dense:  # Covariances that all share must clear only the least floor.
            floors = self.stack if covariances.shape == self.stack.shape else self.stack.min()
            np.maximum(covariances, floors, out=covariances)
        elif np.isfinite(covariances).all() and not is_positive_definite(covariances - self.stack):
            d = covariances.shape[1]
            floors = self.stack + _ROUNDING * d * covariances * np.eye(d)
            with serial_blas(d):
                # In the units of their sum, a floor far below some variances loses no digits.
                roots = FULL.roots(covariances + floors)
                factors = np.linalg.inv(roots)
                fractions, vectors = np.linalg.eigh(factors @ floors @ factors.mT)
                lifts = roots @ (vectors * np.sqrt(np.maximum(2 * fractions - 1, 0))[:, None])
                covariances += lifts @ lifts.mT
        return super().__call__(covariances, geometry)


def choose_regulariser(reg_covar: float | None, floor: Callable[[], Array]) -> Regulariser:
    """``reg_covar`` is None for "auto", and only then is the floor measured."""
    return Floor(floor()) if reg_covar is None else Ridge(reg_covar)


def float32_floor(d: int) -> Floor:
    """What keeps a dense covariance positive definite when it is stored in float32."""
    return Floor(np.zeros(d), _LEAST_IN_FLOAT32 * max(1.0, d**0.5 / 4))
