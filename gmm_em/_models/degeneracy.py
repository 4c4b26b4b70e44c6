"""Telling a collapsed component from a real one.

The likelihood has no maximum: a component that shrinks onto a few rows raises it without
limit. Such a component has only a handful of rows, is far thinner than the rest in some
direction, and lies among them. Many tied rows are a real spike, and a lone outlier is real
too.
"""

import numpy as np

from gmm_em._data.sources import RowTotals
from gmm_em._distribution.geometry import FULL, Geometry
from gmm_em._distribution.parameters import Parameters
from gmm_em._models.protocol import Step
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas

THINNEST = 0.03  # A handful's variance, as a share of the pooled one in the same direction.


def find_collapsed(
    parameters: Parameters, counts: Array, row_weight: float, least_weight: float
) -> Array:
    """Which components are empty or collapsed, given their weights and those of a row."""
    weights, means, covariances, geometry, densities = parameters[:5]
    d = means.shape[1]
    is_dense = geometry.is_dense
    is_suspect = counts < row_weight * (max(10, 2 * d + 6) if is_dense else 10)
    if not is_suspect.any():
        return is_suspect
    is_empty = counts < min(least_weight, row_weight) / 2
    if len(covariances) == 1:
        return is_empty

    pooled = np.einsum("k,k...->...", weights, covariances)
    with serial_blas(d):
        if is_dense:
            thinness = np.linalg.eigvalsh(
                densities.precision_factors @ pooled @ densities.precision_factors.mT
            )[:, -1]
        else:
            thinness = (pooled / covariances).max(axis=1)
        # Along a curve every component is thin, each in its own direction.
        order = thinness.argsort()
        usual = thinness[order[weights[order].cumsum().searchsorted(0.5)]]
        excess = np.log(thinness * THINNEST / min(max(usual / 2, 1), 20))
        suspects = np.flatnonzero(is_suspect & ~is_empty & (excess > 0))
        excess = excess[suspects]
        if len(suspects):
            offsets = means[suspects].T - means[:, :, None]  # (K, d, suspects)
            reach = covariances + pooled
            pulls = np.linalg.solve(reach, offsets) if is_dense else offsets / reach[:, :, None]
            distances = (offsets * pulls).sum(axis=1)
            distances[suspects, np.arange(len(suspects))] = distances[is_empty] = np.inf
            # Chance makes fewer clumps the further out they lie; at 8, even a single row is real.
            beyond = np.maximum(np.sqrt(distances.min(axis=0)) - d**0.5, 0)
            suspects = suspects[(beyond < 8) & (excess > beyond**2 / 4)]
    is_empty[suspects] = True
    return is_empty


def pooled_variances(parameters: Parameters) -> Array:
    """Each column's variance within components, given the other columns."""
    pooled = np.einsum("k,k...->...", parameters.weights, parameters.covariances)
    return pooled if pooled.ndim == 1 else 1 / FULL.diagonals(np.linalg.inv(pooled)[None])[0]


def find_twins(means: Array, covariances: Array | None, geometry: Geometry) -> list[Array]:
    """The sets of components that are the same to nine digits, which EM can never part."""
    keys = means - means[0]
    if covariances is not None:
        variances = np.broadcast_to(geometry.diagonals(covariances), means.shape)
        keys = np.hstack([keys / np.sqrt(variances.min(axis=0)), np.log(variances / variances[0])])
        keys = np.round(keys, 9) + 0.0
    groups: dict[bytes, list[int]] = {}
    for k, key in enumerate(keys):
        groups.setdefault(key.tobytes(), []).append(k)
    return [np.array(group) for group in groups.values() if len(group) > 1]


def describe_idle_components(step: Step, totals: RowTotals) -> str:
    """A warning about components that are there to no purpose."""
    counts = step.statistics.counts
    if totals.n_labelled == totals.n_rows and not counts.all():
        return f"Every row has a label, and none has {np.flatnonzero(counts == 0).tolist()}."
    if twins := find_twins(*step.after[1:4]):
        return (
            f"Components {twins[0].tolist()} are identical, and EM cannot part them. Start them "
            "apart, or use fewer components."
        )
    return ""
