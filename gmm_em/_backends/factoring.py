"""From covariances to what a pass needs of them."""

import numpy as np

from gmm_em._backends import compiled, lapack
from gmm_em._backends.records import LOG_ROOT_2PI, stacked
from gmm_em._runtime.arrays import Array


def factored(weights: Array, d: int, covariances: Array) -> tuple[Array, Array] | None:
    """The offsets and precision factors, or None if a covariance is not positive definite."""
    factors, offsets = np.zeros(covariances.shape), np.empty(len(weights))
    if d < lapack.FEWEST_COLUMNS or covariances.ndim == 2:
        is_definite = compiled.matrices.factor_stack(
            weights, d, stacked(covariances), stacked(factors), offsets
        )
        return (offsets, factors) if is_definite else None

    def factor(k: int) -> bool:
        if is_definite := lapack.cholesky(covariances[k], factors[k]):
            lapack.invert(factors[k])
        return is_definite

    if not all(lapack.each(factor, covariances)):
        return None
    log_scales = np.log(factors.diagonal(0, 1, 2)).sum(axis=1)
    return np.log(weights) + log_scales - d * LOG_ROOT_2PI, factors
