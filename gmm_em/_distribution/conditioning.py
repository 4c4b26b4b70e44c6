"""The mixture of a table's last columns, the targets, given each row's other cells."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from gmm_em._backends import compiled, passes
from gmm_em._backends.records import PROBABILITIES
from gmm_em._data.blocks import Block
from gmm_em._distribution.geometry import EMPTY, FULL
from gmm_em._distribution.imputing import drawn
from gmm_em._distribution.loadings import FACTORS
from gmm_em._distribution.parameters import Parameters, standing_alone
from gmm_em._runtime.arrays import Array

_MOST_FITTED = 0.5  # Coefficients for each row. With more, the covariance is mostly borrowed.


class Conditionals(NamedTuple):
    """One mixture for each row and target."""

    weights: Array  # (n, K)
    means: Array  # (targets, n, K)
    variances: Array  # (targets, n or 1, K)

    def shifted(self, shifts: Array) -> Conditionals:
        """By so much for each row and target."""
        return self._replace(means=self.means + shifts.T[:, :, None]) if shifts.any() else self

    def mean(self) -> Array:
        return np.einsum("nk,tnk->nt", self.weights, self.means)

    def mean_and_deviation(self) -> Array:
        mean = self.mean()
        squares = self.variances + np.square(self.means - mean.T[:, :, None])
        return np.stack([mean, np.sqrt(np.einsum("nk,tnk->nt", self.weights, squares))], axis=1)

    def quantiles(self, q: Array) -> Array:
        """Of the first target."""
        return quantiles(self.weights, self.means[0], np.sqrt(self.variances[0]), q)


class Regression:
    """Within each component, the targets are linear in the other numeric columns."""

    def __init__(self, joint: Parameters, n_targets: int, n_rows: float) -> None:
        """Variances allow for the error in slopes that were fitted to so many rows, if dense."""
        joint = joint.converted(FULL) if joint.geometry is FACTORS else joint
        means, geometry = joint.means, joint.geometry
        n_components, d = len(means), means.shape[1] - n_targets
        self.inputs = joint.changed(
            means=means[:, :d].copy(),
            covariances=geometry.marginal(joint.covariances, np.arange(d))
            if d
            else np.ones((n_components, 1)),
            geometry=geometry if d else EMPTY,
        ).densities
        self.origin = self.inputs.origin
        slopes, residuals = regressed(joint, np.arange(d), np.arange(d, d + n_targets))
        self.slopes = np.array(np.broadcast_to(slopes, (n_components, d, n_targets)).T, order="C")
        shifts = np.einsum("tjk,kj->tk", self.slopes, self.origin - self.inputs.means)
        self.intercepts = means[:, d:].T + shifts

        # Residuals fall short of the noise by one row for each coefficient, and a new row's
        # error exceeds it by as much.
        fitted = np.minimum((d + 2) / n_rows / joint.weights, _MOST_FITTED)
        extra = (2 * fitted / (1 - fitted))[:, None]
        if geometry.is_dense and extra.any():
            covariances = joint.covariances.copy()
            covariances[:, d:, d:] += extra[:, :, None] * residuals
            joint = joint.changed(covariances=covariances)
        self.variances = geometry.diagonals(residuals) * (1 + extra) * np.ones(n_targets)
        self.joint, self.n_targets = joint, n_targets

    def given(self, block: Block) -> Conditionals:
        weights = passes.evaluate(self.inputs, PROBABILITIES, block)
        means = (block.rows - self.origin) @ self.slopes
        means += self.intercepts[:, None]
        variances = self.variances.T[:, None]
        if (has_gap := np.isnan(means[0, :, 0])).any():
            variances = variances.repeat(len(weights), axis=1)
            rows = self.with_targets_missing(block.take(has_gap)).rows
            for k in range(weights.shape[1]):
                means[:, has_gap, k], variances[:, has_gap, k] = self._given_some(rows, k)
        return Conditionals(weights, means, variances)

    def draw(self, seed: int, n_draws: int, block: Block) -> Array:
        """(n, targets, draws)"""
        roots = self.joint.geometry.roots(self.joint.covariances)
        block, d = self.with_targets_missing(block), block.rows.shape[1]
        draws = (drawn(self.joint, roots, [seed, index], block) for index in range(n_draws))
        return np.stack([rows[:, d : d + self.n_targets] for rows in draws], axis=-1)

    def with_targets_missing(self, block: Block) -> Block:
        gaps = np.full((len(block.rows), self.n_targets), np.nan)
        return block._replace(rows=np.hstack([block.rows, gaps]))

    def _given_some(self, rows: Array, k: int) -> tuple[Array, Array]:
        """One component's means and variances for rows with gaps."""
        own, targets = self.joint.take([k]), slice(-self.n_targets, None)
        means = passes.completed(own.densities, Block(rows))
        variances = own.geometry.doubts(own.covariances[0], np.isnan(rows))
        return means[:, targets].T, variances[:, targets].T


def regressed(joint: Parameters, inputs: Array, targets: Array) -> tuple[Array, Array]:
    """Within each component: the slopes, (K or 1, inputs, targets), and the residuals' stack."""
    geometry, stack = joint.geometry, joint.covariances
    residuals = geometry.marginal(stack, targets)
    if not (geometry.is_dense and len(inputs)):  # The columns are independent.
        return np.zeros((1, len(inputs), len(targets))), residuals
    factors = standing_alone(
        geometry.marginal(stack, inputs), geometry, len(inputs)
    ).densities.precision_factors
    white = factors @ stack[:, inputs][:, :, targets]
    return factors.mT @ white, residuals - white.mT @ white


def quantiles(weights: Array, means: Array, deviations: Array, q: Array) -> Array:
    """(n, len(q)), for n one-dimensional mixtures whose parameters are (n, K)."""
    out, q = np.empty((len(weights), len(q))), np.ascontiguousarray(q)
    scales = np.broadcast_to(1 / deviations, weights.shape)
    compiled.quantiles.find(weights, means, scales, q, ndtri(q), out)
    return out
