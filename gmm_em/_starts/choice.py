"""The kinds of start, and the one place where the arguments choose among them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.start import Beginning, Start
from gmm_em._models.floor import measure_floor
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.given import NOTHING_FIXED
from gmm_em._models.regularisers import Floor
from gmm_em._models.variational import VariationalModel
from gmm_em._runtime.arrays import Array
from gmm_em._starts.named import NamedStarts
from gmm_em._starts.partly_given import around_given_means, matched_to_given
from gmm_em._starts.request import StartRequest
from gmm_em._starts.search.crowded import search_for
from gmm_em._starts.search.drift import undo_drift
from gmm_em._starts.search.effort import Effort
from gmm_em._starts.search.pruning import pruned
from gmm_em._starts.search.spares import has_spare

_BEFORE_PRUNING = Effort(n_starts=4, patience=1, is_rough=True)
_ORDER_DIGITS = 3  # Means that agree to so many digits of the floor's width tie.


def choose_start(
    request: StartRequest, name: str | None, resumed: Beginning | None, effort: Effort
) -> Start:
    """``name`` is None for "auto"."""
    given = request.given
    if resumed:
        return Ready(resumed)
    if given.weights is not None and given.means is not None and given.covariances is not None:
        parameters = Parameters.of(
            given.weights, given.means, given.covariances, request.model.geometry
        )
        return Ready(request.beginning(parameters), request.n_init)
    if name is not None:
        return Named(request, name)
    return Searched(request, effort) if given.means is None else AroundMeans(request)


@dataclass
class Ready(Start):
    """Parameters that are all given, or those of an earlier fit."""

    beginning: Beginning
    n_attempts: int = 1

    def begin(self, attempt: int) -> Beginning:
        return self.beginning


class AroundMeans(Start):
    def __init__(self, request: StartRequest) -> None:
        self.request, self.n_attempts = request, request.n_init

    def begin(self, attempt: int) -> Beginning:
        return self.request.beginning(around_given_means(self.request))


class Named(Start):
    def __init__(self, request: StartRequest, name: str) -> None:
        self.request, self.name, self.n_attempts = request, name, request.n_init
        self.starts = NamedStarts(request)

    def begin(self, attempt: int) -> Beginning:
        return self.request.beginning(self.starts.start(self.name))


class Searched(Start):
    has_own_spike = False  # Whether a component was given to a spike that is one group's own.

    def __init__(self, request: StartRequest, effort: Effort) -> None:
        self.request, self.effort = request, effort._replace(n_searches=request.n_init)

    def begin(self, attempt: int) -> Beginning:
        request = self.request
        free = replace(request.model, fixed=NOTHING_FIXED)
        search = search_for(request.data, free, request.n_components, request.generator)
        parameters = search.best_start(self.effort)
        if request.given.n_given:
            parameters = matched_to_given(parameters, request.given, search.subsample)
        self.has_own_spike = bool(search.spiked)
        beginning = request.beginning(parameters)
        if not request.given.n_given:
            beginning = beginning._replace(is_near=True, memory=search.memory)
            if not search.subsample.is_everything and not request.data.totals.n_labelled:
                beginning = beginning._replace(
                    has_spare=partial(has_spare, request.data, search.unspread, free)
                )
        return beginning._replace(instead=partial(undo_drift, request, search.unspread, beginning))

    def order(self, parameters: Parameters) -> Array:
        """By their means, unless the user has a say in the components' order."""
        data, means = self.request.data, parameters.means
        if self.request.given.n_given or data.totals.n_labelled:
            return super().order(parameters)
        keys = (means - means[0]) / np.sqrt(data.remembered(measure_floor))
        if parameters.levels is not None:
            keys = np.hstack([keys, -parameters.levels])
        return np.lexsort(np.round(keys, _ORDER_DIGITS).T[::-1])


class Pruned(Start):
    """For variational Bayes: a searched start, less the components that the bound rejects."""

    def __init__(self, request: StartRequest) -> None:
        self.request, self.n_attempts = request, request.n_init

    def begin(self, attempt: int) -> Beginning:
        request, data, model = self.request, self.request.data, self.request.model
        assert isinstance(model, VariationalModel)
        plain = GaussianModel(
            model.covariance_model, Floor(data.remembered(measure_floor)), coverage=model.coverage
        )
        search = search_for(data, plain, request.n_components, request.generator)
        start = search.best_start(_BEFORE_PRUNING)
        if not data.totals.n_labelled:  # Else the components must keep their numbers.
            start = pruned(data, model, start, request.generator)
        return request.beginning(start)
