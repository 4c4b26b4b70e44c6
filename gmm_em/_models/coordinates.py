"""Weights, means and covariances as one vector, and the likelihood's shape along it."""

import numpy as np

from gmm_em._backends import lapack
from gmm_em._backends.records import MOST_MAGNIFIED
from gmm_em._distribution.geometry import FULL
from gmm_em._distribution.parameters import Parameters
from gmm_em._runtime.arrays import Array

LIGHTEST = 1e-12  # A lighter weight would make its information overflow.
_EPSILON = float(np.finfo(np.float64).eps)
_ROUNDING_ALLOWANCE = 30  # Errors add up over a pass's sums.


def flatten(parameters: Parameters) -> Array:
    levels = () if parameters.levels is None else (parameters.levels,)
    return np.concatenate([*parameters[:3], *levels], axis=None)


def gradient(at: Parameters, step: Array) -> Array:
    """The objective's slope per row: an EM step times the complete-data information of a row."""
    weights, means, covariances, levels = parts(step, at)
    geometry, precisions = at.geometry, at.precisions
    columns_per_number = means.shape[1] // covariances.shape[-1]
    halves = 0.5 * columns_per_number * geometry.per_matrix(at.weights)
    from_noise = weights.sum() / noise if (noise := at.noise_weight) > LIGHTEST else 0.0
    slopes = (
        weights / np.maximum(at.weights, LIGHTEST) + from_noise,
        geometry.times(precisions, means) * at.weights[:, None],
        geometry.between(precisions, covariances) * halves,
        levels if at.levels is None else levels / at.levels * at.weights[:, None],
    )
    return np.concatenate(slopes, axis=None)


def scoring_step(at: Parameters, step: Array, coverage: Array) -> Array:
    """An EM step, lengthened where it concerns a scarce column given the others.

    There EM covers only the fraction of the way that is the fraction of rows which observe it.
    """
    weights, means, covariances, levels = parts(step, at)
    if at.geometry.is_dense:
        order = np.argsort(-coverage, kind="stable")
        roots = FULL.marginal(FULL.roots(FULL.marginal(at.covariances, order)), order.argsort())
        factors = np.linalg.inv(roots)
        means = FULL.times(roots, FULL.times(factors, means) / coverage)
        white = factors @ covariances @ factors.mT / np.minimum.outer(coverage, coverage)
        covariances = roots @ white @ roots.mT
    else:
        means = means / coverage
        covariances = covariances / (coverage if covariances.shape[1] > 1 else coverage.mean())
    return np.concatenate([weights, means, covariances, levels], axis=None)


def is_wide(parameters: Parameters) -> bool:
    """Whether work on its covariance matrices rivals a pass."""
    return parameters.geometry.is_dense and parameters.means.shape[1] >= lapack.FEWEST_COLUMNS


def rounding_error(at: Parameters, objective: float) -> float:
    """How far rounding alone can move the objective per row.

    A variance given the other columns is a small difference of large numbers, and so is a row
    less a mean that lies many deviations from zero.
    """
    precisions = at.densities.precision_diagonals
    cancelled = (at.variances * precisions).sum(axis=1)
    misplaced = (np.square(_EPSILON * at.means) * precisions).sum(axis=1)
    size = MOST_MAGNIFIED + abs(objective) + cancelled
    return _ROUNDING_ALLOWANCE * float(at.weights @ (_EPSILON * size + misplaced))


def parts(flat: Array, like: Parameters) -> tuple[Array, Array, Array, Array]:
    n_components = len(like.weights)
    means_end = n_components + like.means.size
    covariances_end = means_end + like.covariances.size
    return (
        flat[:n_components],
        flat[n_components:means_end].reshape(like.means.shape),
        flat[means_end:covariances_end].reshape(like.covariances.shape),
        flat[covariances_end:].reshape(n_components, -1),
    )
