"""Weights, means and covariances as one vector, and the likelihood's shape along it."""

import numpy as np

from gmm_em._backends import lapack
from gmm_em._backends.records import MOST_MAGNIFIED, FitError
from gmm_em._distribution.geometry import FULL
from gmm_em._distribution.parameters import Parameters, is_positive_definite
from gmm_em._models.protocol import Model
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas

_LEAST_KEPT = 0.2  # No weight or variance may leap below this fraction of EM's own value.
_LIGHTEST = 1e-12  # A lighter weight would make its information overflow.
_EPSILON = float(np.finfo(np.float64).eps)
_STILL = 1e-11
_ROUNDING_ALLOWANCE = 30  # Errors add up over a pass's sums.


def flatten(parameters: Parameters) -> Array:
    levels = () if parameters.levels is None else (parameters.levels,)
    return np.concatenate([*parameters[:3], *levels], axis=None)


def unflatten(position: Array, near: Parameters, model: Model) -> Parameters | None:
    """Parameters that the model allows at this position, unless it is too far from ``near``."""
    weights, means, covariances, levels = _parts(position, near)
    if (weights < _LEAST_KEPT * near.weights).any():
        return None
    if (noise := near.noise_weight) > _LIGHTEST and 1 - weights.sum() < _LEAST_KEPT * noise:
        return None
    if not is_positive_definite(covariances - _LEAST_KEPT * near.covariances):
        return None
    if near.levels is not None:
        near = near._replace(levels=np.maximum(levels, _LEAST_KEPT * near.levels))
    try:
        return model.nearest(weights, means, covariances, near)
    except FitError:
        return None


def gradient(at: Parameters, step: Array) -> Array:
    """The objective's slope per row: an EM step times the complete-data information of a row."""
    weights, means, covariances, levels = _parts(step, at)
    geometry, precisions = at.geometry, at.precisions
    columns_per_number = means.shape[1] // covariances.shape[-1]
    halves = 0.5 * columns_per_number * geometry.per_matrix(at.weights)
    from_noise = weights.sum() / noise if (noise := at.noise_weight) > _LIGHTEST else 0.0
    slopes = (
        weights / np.maximum(at.weights, _LIGHTEST) + from_noise,
        geometry.times(precisions, means) * at.weights[:, None],
        geometry.between(precisions, covariances) * halves,
        levels if at.levels is None else levels / at.levels * at.weights[:, None],
    )
    return np.concatenate(slopes, axis=None)


def scoring_step(at: Parameters, step: Array, coverage: Array) -> Array:
    """An EM step, lengthened where it concerns a scarce column given the others.

    There EM covers only the fraction of the way that is the fraction of rows which observe it.
    """
    weights, means, covariances, levels = _parts(step, at)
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


def least_gain(before: Parameters, after: Parameters, coverage: Array | None = None) -> float:
    """About the least per row that an EM step or a `scoring_step` gains, found without a pass."""
    if is_wide(before):  # Its covariances move only if its means do, and would cost far more.
        with serial_blas():
            white = np.matvec(before.densities.precision_factors, after.means - before.means)
        changes = np.square(after.weights - before.weights) / np.maximum(before.weights, _LIGHTEST)
        return float(np.sum(before.weights * np.vecdot(white, white) + changes)) / 2
    step = flatten(after) - flatten(before)
    with serial_blas(before.means.shape[1]):
        stride = step if coverage is None else scoring_step(before, step, coverage)
        return float(np.sum(stride * gradient(before, step))) / 2


def is_wide(parameters: Parameters) -> bool:
    """Whether work on its covariance matrices rivals a pass."""
    return parameters.geometry.is_dense and parameters.means.shape[1] >= lapack.FEWEST_COLUMNS


def is_unmoved(before: Parameters, after: Parameters) -> bool:
    """Whether a step changed nothing but the last digits, as it does among separate groups."""
    if before.levels is not None or np.abs(after.weights / before.weights - 1).max() > _STILL:
        return False
    variances = before.variances
    return bool(
        (np.square(after.means - before.means) <= _STILL**2 * variances).all()
        and (np.abs(after.variances - variances) <= _STILL * variances).all()
        and np.abs(after.densities.offsets - before.densities.offsets).max()
        < _STILL * after.means.size
    )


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


def _parts(flat: Array, like: Parameters) -> tuple[Array, Array, Array, Array]:
    n_components = len(like.weights)
    means_end = n_components + like.means.size
    covariances_end = means_end + like.covariances.size
    return (
        flat[:n_components],
        flat[n_components:means_end].reshape(like.means.shape),
        flat[means_end:covariances_end].reshape(like.covariances.shape),
        flat[covariances_end:].reshape(n_components, -1),
    )
