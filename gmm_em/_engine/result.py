"""What a run has come to."""

import math
from dataclasses import dataclass
from enum import Enum

from gmm_em._backends.statistics import Statistics
from gmm_em._distribution.parameters import Parameters
from gmm_em._models.protocol import Model


class Stop(Enum):
    NOT_YET = "it is still running, or has taken no step"
    CONVERGED = "the stopping rule was met"
    MAX_ITER = "it ran out of iterations"
    FELL = "the objective fell by more than rounding"


@dataclass(frozen=True)
class Result:
    model: Model  # As it was at the end.
    parameters: Parameters
    statistics: Statistics | None = None  # Those of the last M-step.
    history: tuple[float, ...] = ()  # The objective per row at each pass, as it was computed.
    stop: Stop = Stop.NOT_YET
    warning: str = ""  # What is wrong with it.

    @property
    def is_final(self) -> bool:
        return self.stop is not Stop.NOT_YET or not self.history

    @property
    def objective(self) -> float:
        return self.history[-1] if self.history else -math.inf
