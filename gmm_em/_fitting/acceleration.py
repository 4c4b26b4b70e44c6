"""SQUAREM (Varadhan and Roland 2008): leap ahead along the path of three EM steps.

The statistics are extrapolated and then maximised, not the parameters, so that constraints,
fixed values and the floor hold wherever a leap lands.
"""

import numpy as np

from gmm_em._fitting.maximizer import Maximizer
from gmm_em._parameters import Parameters
from gmm_em._records import FitError, Statistics, diagonals


class Accelerator:
    def __init__(self, maximize: Maximizer) -> None:
        self.maximize = maximize
        self.path: list[Statistics] = []
        self.longest = 4.0

    def leap(self, statistics: Statistics, parameters: Parameters) -> Parameters | None:
        """Note a plain step. Return the parameters to try next, if it is time for a leap."""
        self.path.append(statistics)
        if len(self.path) < 3:
            return None
        path, self.path = self.path, [statistics]
        self.length = min(_step_length(path, parameters), self.longest)
        while self.length > 1.2:
            if ahead := _extrapolate(path, self.length):
                try:
                    return self.maximize(ahead, parameters.covariances)
                except FitError:
                    pass
            self.length /= 2
        return None

    def accepts(self, landing: Statistics) -> bool:
        """Whether the leap gained, which also sets how far the next may go."""
        has_gained = landing.log_likelihood >= self.path[-1].log_likelihood
        if has_gained:
            self.path = [landing]
            self.longest = max(self.longest, 4 * self.length)
        else:
            self.longest = max(2.0, self.length / 2)
        return has_gained


def _step_length(path: list[Statistics], parameters: Parameters) -> float:
    """The length of a step over that of its change, measured without units."""
    a, b, c = path
    scales = np.sqrt(parameters.weights[:, None] / diagonals(parameters.covariances))
    first, second = (b.centres - a.centres) * scales, (c.centres - b.centres) * scales
    change = second - first
    bend = np.einsum("ij,ij", change, change)
    return (np.einsum("ij,ij", first, first) / bend) ** 0.5 if bend > 0 else 0.0


def _extrapolate(path: list[Statistics], length: float) -> Statistics | None:
    a, b, c = path
    near, far = 2 * length * (1 - length), length**2
    centres, sums, squares = (
        x + near * (y - x) + far * (z - x)
        for x, y, z in (
            (a.centres, b.centres, c.centres),
            (a.sums, b.sums, c.sums),
            (a.squares, b.squares, c.squares),
        )
    )
    if sums[:, -1].min() < 0 or diagonals(squares).min() < 0:
        return None
    return Statistics(centres, sums, squares, np.nan)
