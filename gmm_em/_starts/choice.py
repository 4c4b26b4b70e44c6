"""The kinds of start, and the one place where the arguments choose among them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gmm_em._backends.records import BEST
from gmm_em._data.subsample import Subsample
from gmm_em._distribution import scoring
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.start import Beginning, Start
from gmm_em._models.floor import measure_floor
from gmm_em._models.given import NOTHING_GIVEN
from gmm_em._models.safeguards import subsample_for
from gmm_em._models.variational import VariationalModel
from gmm_em._runtime.arrays import Array
from gmm_em._starts.named import NamedStarts
from gmm_em._starts.partly_given import around_given_means, matched_to_given
from gmm_em._starts.request import StartRequest
from gmm_em._starts.search.budget import Effort
from gmm_em._starts.search.search import Search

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


class Dividing(Start):
    """A start that is made from the rows."""

    request: StartRequest

    def division(self, attempt: int) -> tuple[Subsample, Array]:
        """Some rows, and the component that each begins in."""
        subsample = subsample_for(self.request.data, self.request.n_components)
        densities = self.begin(attempt).parameters.densities
        return subsample, scoring.evaluate(subsample.source, densities, BEST)


class AroundMeans(Dividing):
    def __init__(self, request: StartRequest) -> None:
        self.request, self.n_attempts = request, request.n_init

    def begin(self, attempt: int) -> Beginning:
        return self.request.beginning(around_given_means(self.request))


class Named(Dividing):
    def __init__(self, request: StartRequest, name: str) -> None:
        self.request, self.name, self.n_attempts = request, name, request.n_init
        self.starts = NamedStarts(request)

    def begin(self, attempt: int) -> Beginning:
        return self.request.beginning(self.starts.start(self.name))


class Searched(Dividing):
    def __init__(self, request: StartRequest, effort: Effort) -> None:
        self.request, self.effort = request, effort

    def begin(self, attempt: int) -> Beginning:
        request = self.request
        free = request.holding(NOTHING_GIVEN, has_noise=True)
        search = Search(request.data, free, request.n_components, self.effort)
        start, last_gain = search.start(request.generator, request.n_init)
        if request.given.n_given:
            return request.beginning(matched_to_given(start, request.given, search.subsample))
        beginning = request.beginning(start, is_near=True)
        return beginning._replace(last_gain=last_gain, revives=not request.data.totals.n_labelled)

    def division(self, attempt: int) -> tuple[Subsample, Array]:
        request = self.request
        search = Search(request.data, request.model, request.n_components, self.effort)
        return search.subsample, search.division(request.generator, request.n_init)

    def order(self, parameters: Parameters) -> Array:
        """By their means, unless the user has a say in the components' order."""
        data, means = self.request.data, parameters.means
        if self.request.given.n_given or data.totals.n_labelled:
            return super().order(parameters)
        keys = (means - means[0]) / np.sqrt(data.remembered(measure_floor))
        if parameters.levels is not None:
            keys = np.hstack([keys, -parameters.levels])
        return np.lexsort(np.round(keys, _ORDER_DIGITS).T[::-1])


@dataclass
class Pruned(Start):
    """For variational Bayes: the groups that its bound supports, and empty components."""

    request: StartRequest
    groups: Callable[[int], Parameters]  # For each attempt.

    def __post_init__(self) -> None:
        self.n_attempts = self.request.n_init

    def begin(self, attempt: int) -> Beginning:
        model = self.request.model
        assert isinstance(model, VariationalModel)
        return self.request.beginning(model.completed(self.groups(attempt)))
