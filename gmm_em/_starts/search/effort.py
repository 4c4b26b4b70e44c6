"""How hard to search."""

from collections.abc import Sequence
from typing import NamedTuple

from gmm_em._distribution.parameters import Parameters


class Effort(NamedTuple):
    n_starts: int = 8
    patience: int = 3  # Moves that may fail in a row.
    n_searches: int = 1
    is_rough: bool = False  # Stop well short of the optimum, as for a first comparison.
    other_fits: Sequence[Parameters] = ()  # To race as well.


USUAL_EFFORT = Effort()
