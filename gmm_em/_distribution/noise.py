"""A background of constant density, for rows that belong to no component."""

import math
from typing import NamedTuple, Self

import numpy as np

from gmm_em._backends.records import Background, Densities
from gmm_em._runtime.arrays import Array

_LEAST_NOISE = 1e-16  # What is left of one when the other weights are taken away, at the least.


class Noise(NamedTuple):
    """Its density is one over the volume of this box, also outside it."""

    centre: Array  # (d,)
    log_widths: Array  # (d,)

    @classmethod
    def around(cls, low: Array, high: Array, least_variances: Array, density: float | None) -> Self:
        """The rows' bounding box, stretched evenly if the density is given.

        No side is so short that it gives more density than a component could.
        """
        with np.errstate(divide="ignore"):
            log_widths = np.log(np.maximum(high - low, np.sqrt(2 * np.pi * least_variances)))
        if density is not None and len(low):
            log_widths -= (log_widths.sum() + math.log(density)) / len(low)
        return cls(low / 2 + high / 2, log_widths)

    def added_to(self, densities: Densities, weight: float) -> Densities:
        offset = math.log(max(weight, _LEAST_NOISE)) - self.log_widths.sum()
        return densities._replace(background=Background(offset, self.log_widths))

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.centre + np.exp(self.log_widths) * rng.uniform(-0.5, 0.5, (n, len(self.centre)))
