"""The four ways in which covariances are held: dense, shared, diagonal or spherical.

Inside they are always a stack: (K, d, d), (1, d, d), (K, d) or (K, 1). Precisions, precision
factors and, but for a spherical model's (K, d), scatter are stacks of the same shape. `loadings`
has a fifth way.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gmm_em._backends import lapack
from gmm_em._backends.factoring import factored
from gmm_em._backends.records import Densities
from gmm_em._data.tables import as_floats
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas

_ASYMMETRY = 1e-5  # Of a correlation. It lets through matrices that were once float32.
_MOST_CELLS = 2**20  # In a temporary.


class Geometry(ABC):
    name: str  # scikit-learn's
    is_dense: bool
    is_shared = False

    @abstractmethod
    def stack_shape(self, n_components: int, d: int) -> tuple[int, ...]: ...

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return self.stack_shape(n_components, d)

    def from_public(self, values: Any, n_components: int, d: int, name: str) -> Array:
        values, expected = as_floats(values, name), self.public_shape(n_components, d)
        if values.shape != expected:
            raise ValueError(
                f"The parameter '{name}' should have the shape of {expected}, "
                f"but got {values.shape}"
            )
        return values.reshape(self.stack_shape(n_components, d))

    def to_public(self, stack: Array, n_components: int, d: int) -> Array:
        return stack.reshape(self.public_shape(n_components, d))

    def convert(self, stack: Array, origin: Geometry, weights: Array, d: int) -> Array:
        """The nearest covariances of this geometry to those of another."""
        out = np.empty(self.stack_shape(len(weights), d))
        out[...] = self._nearest(stack, origin, weights, d)
        return out

    def take(self, stack: Array, components: Any) -> Array:
        return stack if self.is_shared else stack[components]

    def per_matrix(self, counts: Array) -> Array:
        """Each component's count, or their sum if they share a matrix, to multiply a stack by."""
        counts = counts.sum(keepdims=True) if self.is_shared else counts
        return counts[:, None, None] if self.is_dense else counts[:, None]

    def scatter(self, stack: Array, counts: Array, d: int) -> Array:
        """That of so many rows with these covariances."""
        scatter = stack * self.per_matrix(counts)
        return scatter if stack.shape[-1] == d else scatter.repeat(d, axis=-1)

    def widened(self, stack: Array, variances: Array) -> Array:
        """A copy of covariances or scatter, with (K, d) added to the diagonals that they have."""
        diagonals = self.diagonals(stack := stack.copy())
        variances = variances.sum(axis=0) if self.is_shared else variances
        diagonals += variances if diagonals.shape[1] > 1 else variances.mean(axis=-1, keepdims=True)
        return stack

    def pooled(self, scatter: Array) -> Array:
        """Scatter as a stack. Only a spherical model's has more numbers than that."""
        return scatter

    def scatter_of(self, vectors: Array) -> Array:
        """That of one row for each component, as a stack."""
        return self.outer(vectors)

    @abstractmethod
    def _nearest(self, stack: Array, origin: Geometry, weights: Array, d: int) -> Array: ...

    @abstractmethod
    def diagonals(self, stack: Array) -> Array:
        """A writable view of the diagonals of a contiguous stack."""

    @abstractmethod
    def matrices(self, stack: Array, d: int) -> Array: ...

    @abstractmethod
    def marginal(self, stack: Array, columns: Array) -> Array: ...

    @abstractmethod
    def times(self, stack: Array, vectors: Array) -> Array:
        """Each component's matrix times its vector."""

    @abstractmethod
    def doubts(self, covariance: Array, gaps: Array) -> Array:
        """(n, d): each gap's variance given the rest of its row, for one line of a stack."""

    @abstractmethod
    def roots(self, covariances: Array) -> Array:
        """What `colour` takes."""

    @abstractmethod
    def colour(self, points: Array, root: Array) -> Array:
        """Give standard normal points one component's covariance."""

    def densities(self, weights: Array, means: Array, stack: Array) -> Densities | None:
        """What a pass needs, or None if a covariance is not positive definite."""
        found = factored(weights, means.shape[1], stack)
        return found and Densities(found[0], means, found[1])

    def __reduce__(self) -> str:
        return self.name.upper()  # There is one of each.

    # The rest is for stacks that hold the covariances' own entries, as all but loadings do.

    def outer(self, vectors: Array) -> Array:
        """Each vector's product with itself, as a stack."""
        raise NotImplementedError

    def between(self, outer: Array, inner: Array) -> Array:
        """The products outer, inner, outer."""
        raise NotImplementedError

    def precisions(self, precision_factors: Array) -> Array:
        raise NotImplementedError

    def log_determinants(self, stack: Array) -> Array:
        raise NotImplementedError

    def symmetric(self, stack: Array) -> Array | None:
        """The stack made exactly symmetric, or None if it is not nearly so."""
        raise NotImplementedError

    def cholesky(self, precision_factors: Array) -> Array:
        """scikit-learn's ``precisions_cholesky_``."""
        raise NotImplementedError


class Dense(Geometry):
    name, is_dense = "full", True

    def stack_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return n_components, d, d

    def _nearest(self, stack: Array, origin: Geometry, weights: Array, d: int) -> Array:
        return origin.matrices(stack, d)

    def diagonals(self, stack: Array) -> Array:
        return stack.reshape(len(stack), -1)[:, :: stack.shape[1] + 1]

    def matrices(self, stack: Array, d: int) -> Array:
        return stack

    def marginal(self, stack: Array, columns: Array) -> Array:
        return stack.take(columns, axis=1).take(columns, axis=2)

    def times(self, stack: Array, vectors: Array) -> Array:
        return (stack @ vectors[:, :, None])[:, :, 0]

    def outer(self, vectors: Array) -> Array:
        return vectors[:, :, None] * vectors[:, None]

    def between(self, outer: Array, inner: Array) -> Array:
        return outer @ inner @ outer

    def precisions(self, precision_factors: Array) -> Array:
        if precision_factors.shape[1] >= lapack.FEWEST_COLUMNS:
            return lapack.gram(precision_factors)
        with serial_blas(precision_factors.shape[1]):
            return precision_factors.mT @ precision_factors

    def log_determinants(self, stack: Array) -> Array:
        return np.linalg.slogdet(stack).logabsdet

    def symmetric(self, stack: Array) -> Array | None:
        sizes = np.sqrt(np.abs(self.diagonals(stack)))
        is_near = np.abs(stack - stack.mT) <= _ASYMMETRY * sizes[:, :, None] * sizes[:, None]
        return (stack + stack.mT) / 2 if is_near.all() else None

    def doubts(self, covariance: Array, gaps: Array) -> Array:
        found, counts = np.zeros(gaps.shape), gaps.sum(axis=1)
        factor = np.linalg.inv(self.roots(covariance))
        precision = factor.T @ factor
        for count in np.unique(counts[counts > 0]):  # Rows with as many gaps make one stack.
            rows = np.flatnonzero(counts == count)
            for some in np.array_split(
                rows, min(len(rows), 1 + len(rows) * count**2 // _MOST_CELLS)
            ):
                places = gaps[some].nonzero()[1].reshape(-1, count)
                missing = np.linalg.inv(precision[places[:, :, None], places[:, None]])
                found[some[:, None], places] = missing.diagonal(0, 1, 2)
        return found

    def roots(self, covariances: Array) -> Array:
        try:
            return np.linalg.cholesky(covariances)
        except np.linalg.LinAlgError:
            raise ValueError("The model's covariances_ are not positive definite.") from None

    def colour(self, points: Array, root: Array) -> Array:
        return points @ root.T

    def cholesky(self, precision_factors: Array) -> Array:
        return precision_factors.mT


class Shared(Dense):
    name, is_shared = "tied", True

    def stack_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return 1, d, d

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return d, d

    def _nearest(self, stack: Array, origin: Geometry, weights: Array, d: int) -> Array:
        matrices = origin.matrices(stack, d)
        if len(matrices) == 1:
            return matrices
        return np.einsum("k,kij->ij", weights / weights.sum(), matrices)

    def scatter_of(self, vectors: Array) -> Array:
        return np.einsum("ki,kj->ij", vectors, vectors)[None]


class Diagonal(Geometry):
    name, is_dense = "diag", False

    def stack_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return n_components, d

    def _nearest(self, stack: Array, origin: Geometry, weights: Array, d: int) -> Array:
        return origin.diagonals(stack)

    def diagonals(self, stack: Array) -> Array:
        return stack

    def matrices(self, stack: Array, d: int) -> Array:
        return stack[:, :, None] * np.eye(d)

    def marginal(self, stack: Array, columns: Array) -> Array:
        return stack.take(columns, axis=1)

    def times(self, stack: Array, vectors: Array) -> Array:
        return vectors * stack

    def outer(self, vectors: Array) -> Array:
        return vectors**2

    def between(self, outer: Array, inner: Array) -> Array:
        return outer * inner * outer

    def precisions(self, precision_factors: Array) -> Array:
        return precision_factors**2

    def log_determinants(self, stack: Array) -> Array:
        return np.log(stack).sum(axis=1)

    def symmetric(self, stack: Array) -> Array | None:
        return stack

    def doubts(self, covariance: Array, gaps: Array) -> Array:
        return covariance * gaps

    def roots(self, covariances: Array) -> Array:
        return np.sqrt(covariances)

    def colour(self, points: Array, root: Array) -> Array:
        return points * root

    def cholesky(self, precision_factors: Array) -> Array:
        return precision_factors


class Spherical(Diagonal):
    name = "spherical"

    def stack_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return n_components, 1

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return (n_components,)

    def _nearest(self, stack: Array, origin: Geometry, weights: Array, d: int) -> Array:
        return origin.diagonals(stack).mean(axis=1, keepdims=True)

    def marginal(self, stack: Array, columns: Array) -> Array:
        return stack

    def outer(self, vectors: Array) -> Array:
        return self.pooled(vectors**2)

    def pooled(self, scatter: Array) -> Array:
        return scatter.mean(axis=1, keepdims=True)


class Empty(Spherical):
    """For no numeric column. Each component has a variance of one, which nothing uses."""

    name = "empty"

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return n_components, 0, 0

    def from_public(self, values: Any, n_components: int, d: int, name: str) -> Array:
        return np.ones((n_components, 1))

    def to_public(self, stack: Array, n_components: int, d: int) -> Array:
        return stack[:, :0, None][:, :, :0]

    def pooled(self, scatter: Array) -> Array:
        return np.zeros((len(scatter), 1))


FULL, TIED, DIAG, SPHERICAL, EMPTY = Dense(), Shared(), Diagonal(), Spherical(), Empty()
GEOMETRIES = {geometry.name: geometry for geometry in (FULL, TIED, DIAG, SPHERICAL)}
