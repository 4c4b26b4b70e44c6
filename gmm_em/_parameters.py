"""A mixture's parameters as the code holds them, and the checks on those that users give."""

import math
import operator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import check_array

from gmm_em import _kernels
from gmm_em._records import LOG_ROOT_2PI, Array, Factors, FitError, stacked
from gmm_em._shapes import TIED, Shape
from gmm_em._sources.tables import read_numbers
from gmm_em._threads import interruptibly, ordered_reduce, serial_blas

_THREADED_WORK = 2e6  # In cubes of d: half a millisecond.
LEAST_WEIGHT = 1e-300  # That of an empty component; its logarithm is finite.


class Parameters(NamedTuple):
    """Float64 arrays, with covariances as a stack, and the factors made from them."""

    weights: Array
    means: Array
    covariances: Array
    factors: Factors
    is_feasible: bool = False  # Known to meet the constraint and the floor, as an M-step's do.

    @classmethod
    def of(
        cls, weights: Array, means: Array, covariances: Array, is_feasible: bool = False
    ) -> Self:
        """Factor the covariances. Weights must be positive."""
        if (found := _factored(weights, means.shape[1], covariances)) is None:
            raise _factoring_error(covariances)
        return cls(weights, means, covariances, Factors(found[0], means, found[1]), is_feasible)

    def take(self, components: Any, shape: Shape) -> "Parameters":
        """These components, in this order."""
        offsets, means, whiteners = self.factors
        own = slice(None) if shape is TIED else components
        factors = Factors(offsets[components], means[components], whiteners[own])
        return Parameters(self.weights[components], factors.means, self.covariances[own], factors)


def _factored(weights: Array, d: int, covariances: Array) -> tuple[Array, Array] | None:
    """The offsets and whiteners, or None if a covariance is not positive definite."""
    whiteners, offsets = np.zeros(covariances.shape), np.empty(len(weights))
    given, found = stacked(covariances), stacked(whiteners)
    work = given.shape[1] * given.size

    def whiten(k: slice) -> bool:
        return _kernels.whiten_stack(weights[k], d, given[k], found[k], offsets[k])

    if d < 48 or work < _THREADED_WORK:
        is_definite = _kernels.whiten_stack(weights, d, given, found, offsets)
    else:
        parts = [slice(k, k + 1) for k in range(len(given))] if len(given) > 1 else [slice(None)]
        is_definite = interruptibly(
            partial(ordered_reduce, whiten, parts, operator.and_), work / 10
        )
    return (offsets, whiteners) if is_definite else None


def _factoring_error(covariances: Array) -> FitError:
    if not np.abs(covariances).max() < 1e300:
        return FitError(
            "A variance overflows: the values in X are too large, or too few cells are observed "
            "for this covariance model. Rescale X, or use a simpler model."
        )
    return FitError(
        "Fitting the mixture model failed because some components have ill-defined empirical "
        "covariance (too few distinct rows, or redundant columns). Use reg_covar='auto', "
        "increase reg_covar, or decrease the number of components."
    )


def factors_from_cholesky(weights: Array, means: Array, cholesky: Array, n_rows: float) -> Factors:
    """Factors from a stack of any C with C C' = precision, such as `precisions_cholesky_`."""
    d = means.shape[1]
    if cholesky.ndim == 2:
        whiteners, scales = cholesky, np.broadcast_to(cholesky, means.shape)
    else:
        cholesky = np.ascontiguousarray(cholesky)
        whiteners = cholesky.mT
        if not _kernels.is_lower_triangular(cholesky):  # A QL factorisation makes it so.
            whiteners = np.linalg.qr(whiteners[:, :, ::-1]).R[:, ::-1, ::-1]
        if n_rows > 32:  # From here on, reading in order pays for the copy.
            whiteners = np.ascontiguousarray(whiteners)
        scales = whiteners.diagonal(0, 1, 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        offsets = np.log(weights) + np.log(np.abs(scales)).sum(axis=1) - d * LOG_ROOT_2PI
    if not (math.isfinite(offsets.max()) and math.isfinite(means.sum())):
        raise ValueError(
            "The model's weights_, means_ or precisions_cholesky_ hold a negative weight, "
            "NaN or infinity."
        )
    return Factors(offsets, means, whiteners)


def inverses(whiteners: Array) -> Array:
    """The inverses of the matrices that these whiten."""
    if whiteners.ndim == 2:
        return whiteners**2
    with serial_blas(whiteners.shape[1]):
        return whiteners.mT @ whiteners


def checked_array(values: Any, name: str, shape: tuple[int, ...] | None = None) -> Array:
    """A finite float64 copy."""
    values = read_numbers(values, name)
    if shape is not None and values.shape != shape:
        raise ValueError(
            f"The parameter '{name}' should have the shape of {shape}, but got {values.shape}"
        )
    if values.dtype.kind in "iuf" and values.size and np.isfinite(values).all():
        return np.array(values, np.float64, order="C")
    flat = check_array(values.reshape(-1, 1), dtype=np.float64, input_name=name)
    return flat.reshape(values.shape)


def checked_weights(values: Any, n_components: int) -> Array:
    weights = checked_array(values, "weights", (n_components,))
    if weights.min() < 0 or weights.max() > 1:
        raise ValueError(
            "The parameter 'weights' should be in the range [0, 1], but got max value "
            f"{weights.max():.5f}, min value {weights.min():.5f}"
        )
    if abs(weights.sum() - 1) > 1e-6:  # Loose enough for weights that were once float32.
        raise ValueError(
            "The parameter 'weights' should be normalized, but got "
            f"sum(weights) = {weights.sum():.5f}"
        )
    return np.maximum(weights, LEAST_WEIGHT)


def checked_stack(values: Any, shape: Shape, n_components: int, d: int, kind: str) -> Array:
    """Covariances or precisions, as ``kind`` says, as a positive definite stack."""
    name = f"{shape.name} {kind}"
    stack = shape.to_stack(checked_array(values, name), n_components, d, name)
    if stack.ndim == 2:
        if stack.min() <= 0:
            raise ValueError(f"'{name}' should be positive")
        return stack
    sizes = np.sqrt(np.abs(stack.diagonal(0, 1, 2)))
    is_symmetric = np.all(np.abs(stack - stack.mT) <= 1e-5 * sizes[:, :, None] * sizes[:, None])
    stack = (stack + stack.mT) / 2
    if not (is_symmetric and is_positive_definite(stack)):
        raise ValueError(f"'{name}' should be symmetric, positive-definite")
    return stack


def is_positive_definite(stack: Array) -> bool:
    return _factored(np.ones(len(stack)), stack.shape[-1], stack) is not None


def inverted(stack: Array) -> Array:
    nowhere = np.zeros((len(stack), stack.shape[-1]))
    return inverses(Parameters.of(np.ones(len(stack)), nowhere, stack).factors.whiteners)
