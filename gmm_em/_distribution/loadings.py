"""Covariances that are held as loadings and residual variances: W W' + diag(residuals).

The stack is (K, q + 1, d): a line for each column of W, and then the residual variances, which are
the same in every component. To a user who reads them whole, they are "full" covariances.
"""

from typing import Any

import numpy as np

from gmm_em._backends.arrays.low_rank import factor_precisions
from gmm_em._backends.records import LOG_ROOT_2PI, Densities
from gmm_em._data.tables import as_floats
from gmm_em._distribution.geometry import Geometry
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.memory import require_memory
from gmm_em._runtime.threads import serial_blas


class Factors(Geometry):
    name, is_dense = "full", False

    def stack_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return n_components, 2, d  # At the least.

    def to_public(self, stack: Array, n_components: int, d: int) -> Array:
        return self.matrices(stack, d)

    def _nearest(self, stack: Array, origin: Geometry, weights: Array, d: int) -> Array:
        raise NotImplementedError

    def diagonals(self, stack: Array) -> Array:
        """A copy."""
        return np.square(stack[:, :-1]).sum(axis=1) + stack[:, -1]

    def matrices(self, stack: Array, d: int) -> Array:
        require_memory(8 * len(stack) * d * d, "Each whole covariance", "Read loadings_ instead.")
        with serial_blas():
            matrices = stack[:, :-1].mT @ stack[:, :-1]
        matrices[:, *np.diag_indices(d)] += stack[:, -1]
        return matrices

    def marginal(self, stack: Array, columns: Array) -> Array:
        return stack.take(columns, axis=2)

    def times(self, stack: Array, vectors: Array) -> Array:
        lines = stack[:, :-1]
        return np.vecmat(np.matvec(lines, vectors), lines) + stack[:, -1] * vectors

    def doubts(self, covariance: Array, gaps: Array) -> Array:
        white = covariance[:-1] / np.sqrt(covariance[-1])
        of_factors = np.linalg.inv(factor_precisions(white, gaps))
        by_column = np.tensordot(of_factors, white[:, None] * white)
        return (1 + by_column) * covariance[-1] * gaps

    def roots(self, covariances: Array) -> Array:
        """Lines T for which I + T' T is the root of I + V' V, and the residual deviations."""
        deviations = np.sqrt(covariances[0, -1])
        white = orthogonal(covariances[:, :-1] / deviations)
        precisions = 1 + np.vecdot(white, white)[..., None]
        return joined(white / np.sqrt(1 + np.sqrt(precisions)), deviations)

    def colour(self, points: Array, root: Array) -> Array:
        return (points + points @ root[:-1].T @ root[:-1]) * root[-1]

    def densities(self, weights: Array, means: Array, stack: Array) -> Densities | None:
        if not (np.isfinite(stack).all() and stack[0, -1].min() > 0):
            return None
        scales = 1 / np.sqrt(stack[:1, -1])
        white = orthogonal(stack[:, :-1] * scales)
        log_scales = np.log(scales).sum() - np.log1p(np.vecdot(white, white)).sum(axis=1) / 2
        offsets = np.log(weights) + log_scales - means.shape[1] * LOG_ROOT_2PI
        return Densities(offsets, means, scales, loadings=white)

    def __reduce__(self) -> str:
        return "FACTORS"


def joined(lines: Array, last: Array) -> Array:
    """A stack, from each component's lines (K, q, d) and the one (d,) that all share."""
    return np.concatenate([lines, np.broadcast_to(last, lines[:, :1].shape)], axis=1)


def to_public(stack: Array, dtype: type[np.floating]) -> dict[str, Array]:
    """An estimator's attributes. Each factor's strongest loading is positive."""
    deviations = np.sqrt(stack[0, -1])
    white = orthogonal(stack[:, :-1] / deviations)
    white *= np.sign(np.take_along_axis(white, np.abs(white).argmax(axis=2, keepdims=True), 2))
    return {
        "loadings_": np.array((white * deviations).mT, dtype, order="C"),
        "residual_variances_": stack[0, -1].astype(dtype),
    }


def from_public(loadings: Any, residuals: Any, n_components: int, d: int) -> Array:
    loadings = as_floats(loadings, "loadings_")
    residuals = as_floats(residuals, "residual_variances_")
    if loadings.shape[:-1] != (n_components, d) or residuals.shape != (d,):
        raise ValueError(
            f"loadings_ and residual_variances_ should have the shapes ({n_components}, {d}, q) "
            f"and ({d},), but got {loadings.shape} and {residuals.shape}."
        )
    return joined(loadings.mT, residuals)


def orthogonal(lines: Array) -> Array:
    """Loadings rotated so that their lines are orthogonal, with the longest first."""
    with serial_blas():
        return np.linalg.eigh(lines @ lines.mT).eigenvectors.mT[:, ::-1].copy() @ lines


FACTORS = Factors()
