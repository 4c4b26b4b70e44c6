"""Parameters that the user supplies, to start from or to hold fixed."""

from typing import NamedTuple

from gmm_em._distribution.parameters import Parameters
from gmm_em._runtime.arrays import Array


class Given(NamedTuple):
    """None where the values are left to the fit."""

    weights: Array | None = None
    means: Array | None = None
    covariances: Array | None = None

    @property
    def n_given(self) -> int:
        return sum(values is not None for values in self)

    def over(self, parameters: Parameters) -> Parameters:
        """The parameters with the given ones put in their place."""
        given = {name: values for name, values in self._asdict().items() if values is not None}
        return parameters.changed(**given) if given else parameters


NOTHING = Given()
