"""Where a run begins."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.acceleration import Memory
from gmm_em._models.protocol import Model, Step
from gmm_em._runtime.arrays import Array


class Beginning(NamedTuple):
    model: Model
    parameters: Parameters
    history: Sequence[float] = ()  # What a warm start's first step is compared with.
    is_warm: bool = False
    is_near: bool = False  # Known to lie near an optimum, and not at a saddle.
    memory: Memory = ()
    has_spare: Callable[[Step], bool] | None = None  # Asked of a run that turns out slow.
    #: Given a run's last step, where to begin again if the run has gone astray.
    instead: Callable[[Step], Beginning | None] = lambda step: None


class Start(ABC):
    """Gives a beginning for each attempt."""

    n_attempts = 1

    @abstractmethod
    def begin(self, attempt: int) -> Beginning: ...

    def order(self, parameters: Parameters) -> Array:
        """The order in which to show a fit's components."""
        return np.arange(len(parameters.weights))
