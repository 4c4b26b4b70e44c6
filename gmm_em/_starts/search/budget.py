"""How much a search may do. It varies smoothly with the rows, the columns and the components."""

import math
from typing import NamedTuple, Self

from gmm_em._data.training import SMALL_SUBSAMPLE, TrainingData
from gmm_em._distribution.geometry import Geometry

_ROWS_PER_COMPONENT = 32  # In the subsample.
# A wide table is seen in its main directions: one for so many rows of a component, within limits.
_ROWS_PER_DIRECTION, _FEWEST_DIRECTIONS, _MOST_DIRECTIONS = 4, 10, 32
_STARTS, _STEPS_PER_START = 3, 30
# A search may take this many nanoseconds, plus the time of this many passes over all the rows.
_FREE_TIME, _PASSES = 1e8, 3
_MOST_STEPS = 300
_MARGIN, _PER_COMPONENT = 1e-3, 4e-5  # In log-likelihood per row. Among many, some always move.


class Effort(NamedTuple):
    """What a caller asks of a search."""

    share: float = 1.0  # Of the usual work.
    wants_groups: bool = True  # Or else the highest likelihood, however it is gained.
    is_rough: bool = False  # Whether the fit may stop well short of its optimum.


USUAL_EFFORT = Effort()


class Budget(NamedTuple):
    n_rows: int
    n_directions: int
    n_starts: int
    n_steps: float  # For the moves.
    step_time: float  # Roughly, in nanoseconds.
    margin: float  # A trial stops when a step gains less.

    @classmethod
    def of(cls, data: TrainingData, geometry: Geometry, n_components: int, share: float) -> Self:
        n, d = data.totals.n_rows, data.n_features
        n_rows = data.rows_in_subsample(max(SMALL_SUBSAMPLE, _ROWS_PER_COMPONENT * n_components))
        supported = min(data.totals.n_counted, n_rows) / n_components / _ROWS_PER_DIRECTION
        n_directions = int(
            min(max(supported, n_components + 2, _FEWEST_DIRECTIONS), _MOST_DIRECTIONS)
        )
        seen = min(d, n_directions)
        step_time = (
            n_rows * n_components * (3 + (seen * (seen + 8) / 8 if geometry.is_dense else d) / 3)
        )
        n_steps = share * min(_FREE_TIME / step_time + _PASSES * n / n_rows, _MOST_STEPS)
        n_starts = math.ceil(min(share * _STARTS, n_steps / _STEPS_PER_START))
        margin = _MARGIN + _PER_COMPONENT * n_components
        return cls(n_rows, n_directions, n_starts, n_steps, step_time, margin)

    def limited(self, n_steps: int) -> int:
        """So many steps, or fewer if they would take much of the budget."""
        return min(n_steps, math.ceil(self.n_steps / 3))
