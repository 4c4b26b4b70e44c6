"""A component with too few rows to show its own shape borrows one from the others.

It gets pseudo-rows that have the pooled covariance. They fade as its own rows grow, so that a
component with enough is fitted by plain maximum likelihood, however tight it is.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gmm_em._backends.statistics import Statistics
from gmm_em._distribution.geometry import DIAG, FULL
from gmm_em._models.covariance_models import CovarianceModel
from gmm_em._models.prior import PseudoRows
from gmm_em._models.regularisers import Regulariser
from gmm_em._runtime.arrays import Array

# A shape in m dimensions gets m + 2 pseudo-rows at most, which is as many as give an inverse
# Wishart a mean; and none from six times that many real rows.
_ENOUGH = 6


def borrowed_counts(covariance_model: CovarianceModel, rows: Array, d: int) -> tuple[Array, float]:
    """Given each component's rows: its pseudo-rows, and those of the pooled covariance's own."""
    letters, is_dense = covariance_model.letters, covariance_model.geometry.is_dense
    if len(rows) == 1:  # One component is the sample's own, unless that must be singular.
        return np.zeros(1), _faded(rows[0] - 1, d) if is_dense and rows[0] < d + 0.5 else 0.0
    own = _faded(rows, d if letters[2] == "V" else 1) * ("V" in letters)
    return own, _faded(rows.sum() - len(rows), d) if is_dense else 0.0


def borrow(
    covariance_model: CovarianceModel,
    regulariser: Regulariser,
    counts: Array,
    statistics: Callable[[], Statistics],
    row_weight: float,
    d: int,
) -> PseudoRows | None:
    """``statistics`` show the components' shapes, and may be those of a subsample."""
    # One column to spare, since the pooled covariance loses a row to each mean.
    if min(counts.tolist()) >= _ENOUGH * (d + 3) * row_weight:
        return None
    own, for_pooled = borrowed_counts(covariance_model, counts / row_weight, d)
    if not (for_pooled or own.any()):
        return None
    geometry, letters = covariance_model.geometry, covariance_model.letters
    common = FULL if geometry.is_dense else DIAG
    # The pooled covariance borrows in turn, from its own diagonal.
    target = _typical_covariance(statistics(), _ENOUGH * (d + 2) * row_weight)
    diagonal = np.zeros_like(target)
    np.maximum(common.diagonals(target), regulariser.variances, out=common.diagonals(diagonal))
    pull = for_pooled / (for_pooled + counts.sum() / row_weight)
    target = regulariser((1 - pull) * target + pull * diagonal if pull else target, common)
    if letters[1] == "I":
        target = np.full_like(target, target.mean())
    own = own * row_weight
    # A mean of n rows is itself uncertain, by 1/n of the covariance.
    scales: Any = 1 + row_weight / np.maximum(counts, row_weight)
    scatter = geometry.per_matrix(own * scales) * target
    if letters[2] == "E" or len(counts) == 1:  # Its axes are the pooled ones.
        more = for_pooled * row_weight * counts / counts.sum()
        own, scatter = own + more, scatter + geometry.per_matrix(more) * diagonal
        scales = None
    return PseudoRows.of_covariances(geometry, own, scatter, target, scales)


def _typical_covariance(statistics: Statistics, enough: float) -> Array:
    """The mean of the components' covariances, in which all that have enough rows count alike."""
    counts, scatter = statistics.counts, statistics.squares
    if len(scatter) < len(counts):
        return scatter / counts.sum()
    scales = enough / np.maximum(counts, enough)
    return np.einsum("k,k...->...", scales, scatter)[None] / (scales @ counts)


def _faded(rows: Any, m: int) -> Any:
    return np.maximum(m + 2 - rows / _ENOUGH, 0)
