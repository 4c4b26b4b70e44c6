"""The four classic shapes in which covariances are shown to users.

Inside, covariances are always a stack: (K, d, d), shared (1, d, d), (K, d) or (K, 1). Its
shape says all that the code needs, so no function branches on a type's name.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gmm_em._records import Array
from gmm_em._sources.tables import as_floats


class Shape(NamedTuple):
    name: str
    public: Callable[[int, int], tuple[int, ...]]  # of K and d
    stack: Callable[[int, int], tuple[int, ...]]

    def to_stack(self, values: Any, n_components: int, d: int, name: str) -> Array:
        values, expected = as_floats(values, name), self.public(n_components, d)
        if values.shape != expected:
            raise ValueError(
                f"The parameter '{name}' should have the shape of {expected}, "
                f"but got {values.shape}"
            )
        return values.reshape(self.stack(n_components, d))

    def to_public(self, stack: Array, n_components: int, d: int) -> Array:
        return stack.reshape(self.public(n_components, d))

    def convert(self, stack: Array, weights: Array, d: int) -> Array:
        """The nearest covariances of this shape to a stack of any shape."""
        target = self.stack(len(weights), d)
        if len(target) == 3:
            stack = as_matrices(stack, d)
            if len(stack) > target[0]:
                stack = np.einsum("k,kij->ij", weights / weights.sum(), stack)
        else:
            stack = stack.diagonal(0, 1, 2) if stack.ndim == 3 else stack
            stack = stack.mean(axis=1, keepdims=True) if target[1] == 1 else stack
        return np.array(np.broadcast_to(stack, target), order="C")


FULL = Shape("full", lambda k, d: (k, d, d), lambda k, d: (k, d, d))
TIED = Shape("tied", lambda k, d: (d, d), lambda k, d: (1, d, d))
DIAG = Shape("diag", lambda k, d: (k, d), lambda k, d: (k, d))
SPHERICAL = Shape("spherical", lambda k, d: (k,), lambda k, d: (k, 1))
SHAPES = {shape.name: shape for shape in (FULL, TIED, DIAG, SPHERICAL)}


def as_matrices(stack: Array, d: int) -> Array:
    return stack if stack.ndim == 3 else stack[:, :, None] * np.eye(d)
