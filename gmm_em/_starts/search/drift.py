"""Whether the final run, on the rows as they are, has let ties pull the groups apart.

A component can gain by shedding the rows that differ in a tied column. That narrows it, and so
it sheds more. The floors limit the gain, but among groups that overlap it can still be enough.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from gmm_em._backends.records import BEST
from gmm_em._data.subsample import Subsample
from gmm_em._distribution import scoring
from gmm_em._engine.loop import em_step
from gmm_em._engine.start import Beginning
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.given import NOTHING_FIXED
from gmm_em._models.protocol import Step
from gmm_em._runtime.arrays import Array
from gmm_em._starts.request import StartRequest
from gmm_em._starts.search.trials import Trial

_FEW_MOVED = 0.005  # Of the rows. So few changing their component is harmless.
_LOSS = 0.01  # In merit.


def undo_drift(
    request: StartRequest, subsample: Subsample, beginning: Beginning, end: Step
) -> Beginning | None:
    """If it has, a new beginning, with the covariances held at those of the groups found."""
    model, start = beginning.model, beginning.parameters
    assert isinstance(model, GaussianModel)
    if model.is_cautious or not model.rests_on_ties(end.after):
        return None
    before, after = (
        scoring.evaluate(subsample.source, model.prepare(p), BEST) for p in (start, end.after)
    )
    if np.average(before != after, weights=subsample.weights) < _FEW_MOVED:
        return None
    merit = partial(
        _merit, replace(request.model, fixed=NOTHING_FIXED), subsample.spread, request.n_components
    )
    if merit(after) > merit(before) - _LOSS:
        return None
    start = em_step(request.data.source, model, start).after
    return Beginning(model.holding_covariances(start.covariances), start)


def _merit(model: GaussianModel, spread: Subsample, n_components: int, owners: Array) -> float:
    return Trial.of_division(spread, model, owners[spread.origins], n_components).merit
