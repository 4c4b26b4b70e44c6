"""What every kind of start is told."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gmm_em._data.subsample import Subsample
from gmm_em._data.training import TrainingData
from gmm_em._distribution.parameters import Parameters
from gmm_em._distribution.sampling import seed_from
from gmm_em._engine.start import Beginning
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.given import Fixed, Given
from gmm_em._models.protocol import Model
from gmm_em._runtime.arrays import Array

_SUBSAMPLE_ROWS, _ROWS_PER_COMPONENT = 2**15, 16  # For the starts that need no search.


@dataclass
class StartRequest:
    data: TrainingData
    model: Model
    n_components: int
    given: Given
    n_init: int
    random_state: Any

    def beginning(
        self, parameters: Parameters, is_near: bool = False, history: Sequence[float] = ()
    ) -> Beginning:
        start = self.model.admit(parameters)._replace(is_feasible=False)
        return Beginning(self.model.safeguarded(start, self.data), start, is_near, history)

    @property
    def lost_variances(self) -> Array | None:
        return None if self.model.coverage is None else self.subsample.lost_variances

    def holding(self, given: Given, has_noise: bool = False) -> Model:
        """The model, with these values fixed in place of its own, and by default no noise."""
        if not isinstance(model := self.model, GaussianModel):
            return model
        return replace(model, fixed=Fixed.all_of(given), noise=model.noise if has_noise else None)

    @property
    def subsample(self) -> Subsample:
        size = max(_SUBSAMPLE_ROWS, _ROWS_PER_COMPONENT * self.n_components)
        return self.data.subsample(size, keeps_order=True)

    @cached_property
    def generator(self) -> np.random.Generator:
        return np.random.default_rng(seed_from(self.random_state))

    @cached_property
    def legacy_generator(self) -> np.random.RandomState:
        """The one that scikit-learn would use."""
        state = self.random_state
        return check_random_state(
            seed_from(state) if isinstance(state, np.random.Generator) else state
        )
