"""Components that are there to no purpose."""

import numpy as np

from gmm_em._data.training import SMALL_SUBSAMPLE, TrainingData
from gmm_em._distribution.geometry import EMPTY, Geometry
from gmm_em._distribution.parameters import Parameters
from gmm_em._models.covariance_models import CovarianceModel
from gmm_em._models.step import Step
from gmm_em._runtime.arrays import Array

_EMPTY = 0.5  # Rows.
_DIGITS = 9  # Components that agree to so many are twins.


def describe_idle_components(step: Step, data: TrainingData) -> str:
    counts, totals = step.statistics.counts, data.totals
    if totals.n_labelled == totals.n_rows:
        unused = np.flatnonzero(counts == 0).tolist()
        return f"Every row has a label, and none has {unused}." if unused else ""
    has_empty = counts.min() < min(totals.least_weight, totals.row_weight) / 2
    means, geometry = step.after.means, step.after.geometry
    covariances: Array | None = step.after.covariances
    if step.after.levels is not None:  # These tell components apart as means do.
        means, covariances = np.hstack([means, step.after.levels]), None
    twins = find_twins(means, covariances, geometry)
    if not (has_empty or twins or find_twins(means, None, geometry)):
        return ""
    n_distinct = data.subsample(SMALL_SUBSAMPLE + len(counts)).n_points
    if n_distinct < len(counts):
        return (
            f"n_components={len(counts)} is more than the {n_distinct} distinct rows in X, so "
            "some components are empty or repeated."
        )
    if twins:
        return (
            f"Components {twins[0].tolist()} are identical, and EM cannot part them. Use fewer "
            "components, or start them apart."
        )
    return ""


def find_twins(means: Array, covariances: Array | None, geometry: Geometry) -> list[Array]:
    """The sets of components that are the same, which EM can never part."""
    keys = means - means[0]
    if covariances is not None:
        variances = np.broadcast_to(geometry.diagonals(covariances), means.shape)
        keys = np.hstack([keys / np.sqrt(variances.min(axis=0)), np.log(variances / variances[0])])
        keys = np.round(keys, _DIGITS) + 0.0
    groups: dict[bytes, list[int]] = {}
    for k, key in enumerate(keys):
        groups.setdefault(key.tobytes(), []).append(k)
    return [np.array(group) for group in groups.values() if len(group) > 1]


def has_collapsed(parameters: Parameters, covariance_model: CovarianceModel, n_rows: float) -> bool:
    """Whether a component with a covariance of its own has too few rows to span it."""
    fewest = covariance_model.fewest_rows(1, parameters.means.shape[1])
    return "V" in covariance_model.letters and parameters.weights.min() * n_rows < fewest + 0.5


def revived(parameters: Parameters, n_rows: float) -> Parameters:
    """With each empty component replaced by half of a heavy one."""
    weights, geometry = parameters.weights, parameters.geometry
    empty, n_heavy = np.flatnonzero(weights * n_rows < _EMPTY), np.sum(weights * n_rows > 1)
    if not (len(empty) and n_heavy) or geometry is EMPTY:
        return parameters
    lineage, turns = np.arange(len(weights)), np.arange(len(empty))
    lineage[empty] = parents = np.argsort(-weights, kind="stable")[turns % n_heavy]
    grown = parameters.take(lineage)
    # The halves lie a deviation apart, along the column in which the parent is unusually wide.
    variances = np.broadcast_to(grown.variances, grown.means.shape)
    widest = (variances / variances.mean(axis=0)).argmax(axis=1)
    is_widest = widest[:, None] == np.arange(variances.shape[1])
    shifts = geometry.times(grown.covariances, is_widest / np.sqrt(variances)) / 2
    grown.means[parents] -= shifts[parents]
    grown.means[empty] += shifts[empty] / (1 + turns[:, None] // n_heavy)
    return grown.changed(weights=grown.weights / np.bincount(lineage)[lineage])
