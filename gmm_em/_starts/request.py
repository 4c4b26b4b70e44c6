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
from gmm_em._runtime.arrays import Array

_SUBSAMPLE_ROWS, _ROWS_PER_COMPONENT = 2**15, 16  # For the starts that need no search.


@dataclass
class StartRequest:
    data: TrainingData
    model: GaussianModel
    n_components: int
    given: Given
    n_init: int
    random_state: Any

    def beginning(
        self, parameters: Parameters, is_warm: bool = False, history: Sequence[float] = ()
    ) -> Beginning:
        start = self.model.admit(parameters)._replace(is_feasible=False)
        model = self.model.safeguarded(start, self.data)
        if model.has_tie_floors and self.given.covariances is None and not is_warm:
            start = model.nearest(*start[:3], start)  # Or the first step would fall to them.
        return Beginning(model, start, history, is_warm)

    @property
    def lost_variances(self) -> Array | None:
        return None if self.model.coverage is None else self.subsample.lost_variances

    def holding(self, given: Given) -> GaussianModel:
        """The model, with these values fixed in place of its own, and no noise to share them."""
        return replace(self.model, fixed=Fixed.all_of(given), noise=None)

    @property
    def subsample(self) -> Subsample:
        return self.data.subsample(max(_SUBSAMPLE_ROWS, _ROWS_PER_COMPONENT * self.n_components))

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
