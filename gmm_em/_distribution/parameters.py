"""A mixture's parameters as the code holds them."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from gmm_em._backends import compiled
from gmm_em._backends.factoring import factored
from gmm_em._backends.records import Densities, FitError, stacked
from gmm_em._distribution.geometry import Geometry
from gmm_em._runtime.arrays import Array

LEAST_WEIGHT = 1e-300  # That of an empty component; its logarithm is finite.
_FEW_ROWS = 32  # So few do not pay for copying the factors to read them in order.
_OVERFLOWING = 1e300


class Parameters(NamedTuple):
    """Float64 arrays, with covariances as a stack, and the densities made from them."""

    weights: Array
    means: Array
    covariances: Array
    geometry: Geometry
    densities: Densities
    is_feasible: bool = False  # Known to meet the constraint and the floor, as an M-step's do.
    levels: Array | None = None  # (K, levels): the probabilities of any categorical columns

    @classmethod
    def of(
        cls,
        weights: Array,
        means: Array,
        covariances: Array,
        geometry: Geometry,
        is_feasible: bool = False,
        levels: Array | None = None,
    ) -> Self:
        """Factor the covariances. Weights must be positive."""
        if not (densities := geometry.densities(weights, means, covariances)):
            raise _factoring_error(covariances)
        return cls(weights, means, covariances, geometry, densities, is_feasible).with_levels(
            levels
        )

    def with_levels(self, levels: Array | None) -> Self:
        if levels is None:
            return self
        return self._replace(
            levels=levels, densities=self.densities._replace(level_logs=np.log(levels))
        )

    def changed(self, **values: Any) -> Parameters:
        """With other weights, means or covariances."""
        return Parameters.of(*self._replace(**values)[:4], levels=self.levels)

    def take(self, components: Any) -> Parameters:
        """These components, in this order."""
        geometry, densities = self.geometry, self.densities.take(components)
        covariances = geometry.take(self.covariances, components)
        return Parameters(
            self.weights[components], densities.means, covariances, geometry, densities
        ).with_levels(None if self.levels is None else self.levels[components])

    def converted(self, geometry: Geometry) -> Parameters:
        weights, means, covariances, origin = self[:4]
        if geometry is origin:
            return self.changed()
        covariances = geometry.convert(covariances, origin, weights, means.shape[1])
        return Parameters.of(weights, means, covariances, geometry, levels=self.levels)

    @property
    def noise_weight(self) -> float:
        """What the weights leave of one. Without noise, that is only rounding."""
        return max(1 - math.fsum(self.weights.tolist()), 0.0)

    @property
    def peaks(self) -> Array:
        """Each component's log-density at its own mean."""
        return self.densities.offsets - np.log(self.weights)

    @property
    def precisions(self) -> Array:
        return self.geometry.precisions(self.densities.precision_factors)

    @property
    def variances(self) -> Array:
        """(K, d), or of length one along an axis on which they are shared."""
        return self.geometry.diagonals(self.covariances)


def densities_from_cholesky(
    log_weights: Array, means: Array, cholesky: Array, n_rows: float = math.inf
) -> Densities:
    """For scoring so many rows, from a stack of any C for which C C' is the precision."""
    cholesky, offsets = np.ascontiguousarray(cholesky), np.full(len(means), log_weights)
    is_dense = cholesky.ndim == 3
    if is_dense and not compiled.matrices.is_upper_triangular(cholesky):
        triangles = np.linalg.qr(cholesky.mT[:, :, ::-1]).R  # Reversed, this is a QL factorisation.
        cholesky = np.ascontiguousarray(triangles[:, ::-1, ::-1].mT)
    if not compiled.matrices.add_peaks(means, stacked(cholesky), offsets):
        raise ValueError(
            "The model's weights_, means_ or precisions_cholesky_ hold a negative weight, "
            "NaN or infinity."
        )
    factors = cholesky.mT if is_dense else cholesky
    return Densities(
        offsets, means, np.ascontiguousarray(factors) if n_rows > _FEW_ROWS else factors
    )


def is_positive_definite(stack: Array) -> bool:
    return factored(np.ones(len(stack)), stack.shape[-1], stack) is not None


def standing_alone(stack: Array, geometry: Geometry, d: int) -> Parameters:
    """Components of weight one at the origin, for the sake of their precisions and offsets."""
    return Parameters.of(np.ones(len(stack)), np.zeros((len(stack), d)), stack, geometry)


def _factoring_error(covariances: Array) -> FitError:
    if not np.abs(covariances).max() < _OVERFLOWING:
        return FitError(
            "A variance overflows: the values in X are too large, or too few cells are observed "
            "for this covariance model. Rescale X, or use a simpler model."
        )
    return FitError(
        "Fitting the mixture model failed because some components have ill-defined empirical "
        "covariance (too few distinct rows, or redundant columns). Use reg_covar='auto', "
        "increase reg_covar, or decrease the number of components."
    )
