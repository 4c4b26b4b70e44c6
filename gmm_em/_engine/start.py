"""Where a run begins."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gmm_em._distribution.parameters import Parameters
from gmm_em._models.protocol import Model
from gmm_em._runtime.arrays import Array


class Beginning(NamedTuple):
    model: Model
    parameters: Parameters
    is_near: bool = False  # Known to lie near an optimum, and not at a saddle.
    history: Sequence[float] = ()  # What a warm start's first step is compared with.
    #: One step that gains less than this, per row, ends the run. If infinite, any step does.
    last_gain: float = 0.0
    revives: bool = False  # Whether a component that ends empty is to be started again elsewhere.


class Start(ABC):
    """Gives a beginning for each attempt."""

    n_attempts = 1

    @abstractmethod
    def begin(self, attempt: int) -> Beginning: ...

    def order(self, parameters: Parameters) -> Array:
        """The order in which to show a fit's components."""
        return np.arange(len(parameters.weights))
