"""A component with too few rows to show its own shape borrows one from the others.

It gets pseudo-rows that have the pooled covariance. They fade as its own rows grow, so that a
component with enough is fitted by plain maximum likelihood, however tight it is.
"""

from typing import Any

import numpy as np

from gmm_em._backends.records import ENOUGH_ROWS
from gmm_em._backends.statistics import Statistics
from gmm_em._distribution.geometry import DIAG, FULL
from gmm_em._distribution.parameters import Parameters
from gmm_em._models.covariance_models import CovarianceModel
from gmm_em._models.prior import PseudoRows
from gmm_em._models.regularisers import Regulariser
from gmm_em._runtime.arrays import Array

# A loan is worked out again if it adds this many times too much or too little to a variance, or if
# its share of a covariance has changed by this much.
_FAR_OFF, _SAME_PULL = 3, 0.05
_FEW = 0.02  # Of the components. Among many, so few changed loans are ignored.


def most_borrowed(covariance_model: CovarianceModel, d: int) -> int:
    """A shape in m dimensions gets up to m + 2 rows, which give an inverse Wishart a mean."""
    return 2 + (d if covariance_model.letters[2] == "V" else 1)


def borrowed_counts(covariance_model: CovarianceModel, rows: Array, d: int) -> tuple[Array, float]:
    """Given each component's rows: its pseudo-rows, and those of the pooled covariance's own."""
    letters, is_dense = covariance_model.letters, covariance_model.geometry.is_dense
    if len(rows) == 1:  # One component is the sample's own, unless that must be singular.
        return np.zeros(1), _faded(rows[0] - 1, d + 2) if is_dense and rows[0] < d + 0.5 else 0.0
    own = _faded(rows, most_borrowed(covariance_model, d)) * ("V" in letters)
    return own, _faded(rows.sum() - len(rows), d + 2) if is_dense else 0.0


def may_borrow(counts: Array, row_weight: float, d: int) -> bool:
    """A quick test, with a column to spare: the pooled covariance loses a row to each mean."""
    return min(counts.tolist()) < ENOUGH_ROWS * (d + 3) * row_weight


def borrow(
    covariance_model: CovarianceModel,
    regulariser: Regulariser,
    counts: Array,
    statistics: Statistics,
    row_weight: float,
) -> PseudoRows | None:
    """``statistics`` show the components' shapes, and may be those of a subsample."""
    d = statistics.centres.shape[1]
    own, for_pooled = borrowed_counts(covariance_model, counts / row_weight, d)
    if not (for_pooled or own.any()):
        return None
    geometry, letters = covariance_model.geometry, covariance_model.letters
    common = FULL if geometry.is_dense else DIAG
    # The pooled covariance borrows in turn, from its own diagonal.
    target = _typical_covariance(statistics, ENOUGH_ROWS * (d + 2) * row_weight)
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


def loans_differ(
    old: PseudoRows | None, new: PseudoRows | None, fit: Parameters, weight: float
) -> bool:
    """Whether a fit that was made with the old pseudo-rows would move under the new."""
    (old_pull, was), (pull, now) = (_pulls(loan, fit, weight) for loan in (old, new))
    is_off = np.maximum(was, now) > _FAR_OFF * np.minimum(was, now) + _SAME_PULL * fit.variances
    changes = np.abs(pull - old_pull).ravel()
    return bool((is_off.any(axis=-1) | (changes > _SAME_PULL)).mean() > _FEW or changes.max() > 0.5)


def _pulls(loan: PseudoRows | None, fit: Parameters, weight: float) -> tuple[Array, Array]:
    """The share of each covariance that is borrowed, and what that adds to its variances."""
    if not loan:
        return np.zeros(1), np.zeros(1)
    counts = fit.weights * weight + loan.covariance_counts
    totals = fit.geometry.per_matrix(counts).reshape(-1, 1)
    return loan.covariance_counts / counts, fit.geometry.diagonals(loan.scatter) / totals


def _typical_covariance(statistics: Statistics, enough: float) -> Array:
    """The mean of the components' covariances, in which all that have enough rows count alike."""
    counts, scatter = statistics.counts, statistics.squares
    if len(scatter) < len(counts):
        return scatter / counts.sum()
    scales = enough / np.maximum(counts, enough)
    return np.einsum("k,k...->...", scales, scatter)[None] / (scales @ counts)


def _faded(rows: Any, most: int) -> Any:
    return np.maximum(most - rows / ENOUGH_ROWS, 0)
