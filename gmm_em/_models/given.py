"""Parameters that the user supplies, to start from or to hold fixed."""

from typing import NamedTuple, Self

import numpy as np

from gmm_em._distribution.parameters import LEAST_WEIGHT, Parameters
from gmm_em._runtime.arrays import Array


class Given(NamedTuple):
    """None where the values are left to the fit."""

    weights: Array | None = None
    means: Array | None = None
    covariances: Array | None = None

    @property
    def n_given(self) -> int:
        return sum(values is not None for values in self)

    def over(self, parameters: Parameters) -> Parameters:
        """The parameters with the given ones put in their place."""
        given = {name: values for name, values in self._asdict().items() if values is not None}
        return parameters.changed(**given) if given else parameters


class Held(NamedTuple):
    """One kind of parameter, and the components for which it is fixed."""

    values: Array
    is_fixed: Array  # A mask of the lines of ``values``.

    def over(self, found: Array) -> Array:
        return np.where(self.is_fixed, self.values.T, found.T).T.copy()


class Fixed(NamedTuple):
    """None where nothing of that kind is fixed."""

    weights: Held | None = None
    means: Held | None = None
    covariances: Held | None = None

    @classmethod
    def all_of(cls, given: Given) -> Self:
        return cls(*(None if v is None else Held(v, np.ones(len(v), bool)) for v in given))

    def shared_out(self, counts: Array, noise_count: float) -> Array:
        """Weights in proportion to the counts, in whatever the fixed weights leave of one."""
        assert self.weights
        values, is_fixed = self.weights
        total = max(counts[~is_fixed].sum() + noise_count, LEAST_WEIGHT)
        left = max(1 - values[is_fixed].sum(), 0)
        return np.where(
            is_fixed, values, np.maximum(np.minimum(counts, total) / total * left, LEAST_WEIGHT)
        )

    def over(self, parameters: Parameters) -> Parameters:
        """The parameters with the fixed ones put in their place."""
        weights = self.weights and self.shared_out(parameters.weights, parameters.noise_weight)
        means = self.means and self.means.over(parameters.means)
        covariances = self.covariances and self.covariances.over(parameters.covariances)
        return Given(weights, means, covariances).over(parameters)


NOTHING_FIXED = Fixed()
NOTHING_GIVEN = Given()
