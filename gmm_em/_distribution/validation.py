"""The checks on parameters that users give. Their messages are scikit-learn's."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from gmm_em._data.tables import read_numbers
from gmm_em._distribution.geometry import Geometry
from gmm_em._distribution.parameters import LEAST_WEIGHT, is_positive_definite
from gmm_em._runtime.arrays import Array

WEIGHT_ROUNDING = 1e-6  # Loose enough for weights that were once float32.


def checked_array(values: Any, name: str, shape: tuple[int, ...] | None = None) -> Array:
    """A finite float64 copy."""
    values = read_numbers(values, name)
    if shape is not None and values.shape != shape:
        raise ValueError(
            f"The parameter '{name}' should have the shape of {shape}, but got {values.shape}"
        )
    if not (values.size and np.isfinite(values).all()):
        check_array(values.reshape(-1, 1), input_name=name)
    return np.array(values, np.float64, order="C")


def checked_weights(
    values: Any, n_components: int, may_fall_short: bool = False, name: str = "weights"
) -> Array:
    weights = checked_array(values, name, (n_components,))
    if weights.min() < 0 or weights.max() > 1:
        raise ValueError(
            f"The parameter '{name}' should be in the range [0, 1], but got max value "
            f"{weights.max():.5f}, min value {weights.min():.5f}"
        )
    if not (0 if may_fall_short else 1 - WEIGHT_ROUNDING) < weights.sum() < 1 + WEIGHT_ROUNDING:
        raise ValueError(
            f"The parameter '{name}' should be normalized, but got "
            f"sum({name}) = {weights.sum():.5f}"
        )
    return np.maximum(weights, LEAST_WEIGHT)


def checked_stack(values: Any, geometry: Geometry, n_components: int, d: int, kind: str) -> Array:
    """Covariances or precisions, as ``kind`` says, as a positive definite stack."""
    name = f"{geometry.name} {kind}"
    stack = geometry.symmetric(
        geometry.from_public(checked_array(values, name), n_components, d, name)
    )
    if stack is None or not is_positive_definite(stack):
        demand = "symmetric, positive-definite" if geometry.is_dense else "positive"
        raise ValueError(f"'{name}' should be {demand}")
    return stack
