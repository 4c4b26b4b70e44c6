"""Categorical columns: within a component each has its own probabilities, whatever the others.

The levels of all the columns lie side by side in one array, (K, number of levels).
"""

from typing import NamedTuple

import numpy as np

from gmm_em._data.blocks import even_probabilities, level_starts
from gmm_em._runtime.arrays import Array

# Rows that each component is given in each column, spread evenly over its levels. An explicit
# reg_covar asks for plain maximum likelihood, and gets only what keeps a logarithm finite.
AUTO_SMOOTHING, LEAST_SMOOTHING = 0.1, 1e-12
_SOFTENING = 0.2  # Of a start's probabilities. EM could hardly revive a level that it had left out.


class LevelModel(NamedTuple):
    n_levels: tuple[int, ...]
    smoothing: float

    def maximize(self, counts: Array | None) -> Array:
        assert counts is not None
        return self.normalised(counts + self.smoothing * self.even)

    def normalised(self, values: Array | None) -> Array:
        assert values is not None
        totals = np.add.reduceat(values, level_starts(self.n_levels), axis=1)
        return values / totals.repeat(self.n_levels, axis=1)

    def softened(self, counts: Array | None) -> Array:
        """Counts from a hard division of the rows, each drawn towards those of all the rows."""
        assert counts is not None
        overall = self.maximize(counts.sum(axis=0, keepdims=True))
        rows = counts.sum(axis=1, keepdims=True) / len(self.n_levels)
        return counts + _SOFTENING * overall * rows

    def log_prior(self, log_probabilities: Array | None) -> float:
        """Less its value at even probabilities."""
        assert log_probabilities is not None
        return self.smoothing * float(np.sum((log_probabilities - np.log(self.even)) * self.even))

    @property
    def even(self) -> Array:
        return even_probabilities(self.n_levels)

    @property
    def n_free(self) -> int:
        """Parameters, for each component."""
        return sum(self.n_levels) - len(self.n_levels)
