"""How hard to search."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from gmm_em._distribution.parameters import Parameters

# Each start of many components is itself a sample of many small choices, so starts differ little.
_CROWDED_STARTS = 2


class Effort(NamedTuple):
    n_starts: int = 8
    n_moves: int = 3  # That may fail in a row.
    n_searches: int = 1
    is_rough: bool = False  # Stop well short of the optimum, as for a first comparison.
    other_fits: Sequence[Parameters] = ()  # To race as well.

    def when_crowded(self) -> Self:
        return self._replace(n_starts=min(self.n_starts, _CROWDED_STARTS))


USUAL_EFFORT = Effort()
