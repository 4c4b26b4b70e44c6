"""A spike within a group, such as a saturated sensor's. Once it is spread out, nothing shows it."""

from functools import partial

import numpy as np

from gmm_em._backends.records import BEST
from gmm_em._data.subsample import Subsample
from gmm_em._distribution import scoring
from gmm_em._distribution.parameters import Parameters
from gmm_em._models.gaussian import GaussianModel
from gmm_em._runtime.arrays import Array
from gmm_em._starts.partitions import from_owners
from gmm_em._starts.search import moves
from gmm_em._starts.search.trials import Trial

_MOSTLY = 0.8  # Of a spike's rows. One that is in every group alike is no group's own.
_SPARE = 0.02  # In log-likelihood per row, beyond chance. A component that gains less is spare.
_STEPS, _SETTLING_STEPS = 15, 3  # After a merger; and for a spike, whose rows are known.
_MOST_TRIED = 8  # Spikes. A table of pixels or word counts has one in every column.


def give_spare_to_spike(
    winner: Trial, subsample: Subsample, model: GaussianModel
) -> Parameters | None:
    """``winner`` is the best fit to the spread rows of the subsample, if it has one to spare."""
    spread, (n_components, d) = winner.subsample, winner.parameters.means.shape
    spikes = [column.spike for column in subsample.ties if column.spike is not None]
    if not spikes or spread is subsample or len(spread.classes):
        return None
    fewer = moves.merge(winner, n_components - 1).advance(_STEPS)
    chance = model.count_saved_by_merger(n_components, d)
    allowance = _SPARE + chance * spread.row_weight / spread.weights.sum()
    is_spare = winner.objective - fewer.objective < allowance
    owners = scoring.evaluate(subsample.source, model.prepare(fewer.parameters), BEST)
    found = scoring.evaluate(subsample.source, model.prepare(winner.parameters), BEST) + 1
    likeness = partial(_likeness, found, subsample.weights)
    for place, spike in enumerate(sorted(spikes, key=likeness, reverse=True)[:_MOST_TRIED]):
        held = np.bincount(owners[spike] + 1, subsample.weights[spike])
        with_spike = np.where(spike, n_components - 1, owners)
        if (
            held.max() < _MOSTLY * held.sum()
            or len(np.unique(with_spike[with_spike >= 0])) < n_components
        ):
            continue
        rival = Trial.of_division(spread, model, with_spike[spread.origins], n_components)
        rival.advance(_SETTLING_STEPS)
        # The spare component may have gone to this spike already, though only roughly.
        is_as_likely = place == 0 and rival.objective > winner.objective - allowance
        if is_spare or is_as_likely or rival.merit > winner.merit - allowance:
            return from_owners(
                model.for_search(subsample.row_weight), subsample, with_spike, n_components
            )
    return None


def _likeness(owners: Array, weights: Array, spike: Array) -> float:
    """The greatest Jaccard index between the spike's rows and a component's."""
    totals, shared = np.bincount(owners, weights), np.bincount(owners, weights * spike)
    return float(np.max(shared / (totals + shared.sum() - shared)))
