"""One iteration of EM, and what it shows of the likelihood's slope."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gmm_em._backends.statistics import Statistics
from gmm_em._distribution.parameters import Parameters
from gmm_em._models import coordinates
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas


@dataclass
class Step:
    before: Parameters
    statistics: Statistics  # under `before`
    after: Parameters
    objective: float  # per row

    @cached_property
    def position(self) -> Array:
        return coordinates.flatten(self.before)

    @cached_property
    def change(self) -> Array:
        return coordinates.flatten(self.after) - self.position

    @cached_property
    def gradient(self) -> Array:
        with serial_blas(self.before.means.shape[1]):
            return coordinates.gradient(self.before, self.change)

    @property
    def least_gain(self) -> float:
        """About the least that this step gains per row, found without a pass."""
        before, after = self.before, self.after
        if not coordinates.is_wide(before):
            return float((self.change * self.gradient).sum()) / 2
        # Its covariances move only if its means do, and would cost far more.
        with serial_blas():
            white = np.matvec(before.densities.precision_factors, after.means - before.means)
        changes = np.square(after.weights - before.weights)
        changes /= np.maximum(before.weights, coordinates.LIGHTEST)
        return float(np.sum(before.weights * np.vecdot(white, white) + changes)) / 2

    def scoring_gain(self, coverage: Array) -> float:
        """The same, if the step were lengthened in the scarce columns."""
        if coordinates.is_wide(self.before):
            return self.least_gain
        with serial_blas(self.before.means.shape[1]):
            stride = coordinates.scoring_step(self.before, self.change, coverage)
        return float((stride * self.gradient).sum()) / 2
