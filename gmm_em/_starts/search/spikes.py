"""A spike within a group, such as a saturated sensor's. Once it is blurred, nothing shows it."""

import numpy as np

from gmm_em._distribution.parameters import Parameters
from gmm_em._models.ties import ties_in
from gmm_em._starts.partitions import from_owners
from gmm_em._starts.search.moves import ROUND, merged
from gmm_em._starts.search.trials import Trial

_MOSTLY = 0.8  # Of a spike's rows. One that is in every group alike is no group's own.
_SPARE = 0.02  # In log-likelihood per row, beyond chance. A component that gains less is spare.


def spare_given_to_spike(winner: Trial) -> Parameters | None:
    """The start in which the greatest spike has a component, if there is one to spare."""
    points, n_components = winner.points, len(winner.means)
    subsample = points.subsample
    model = points.model
    spikes = points.subsample.remembered(ties_in).spikes
    if n_components == 1 or len(subsample.classes) or model.noise or not spikes.any():
        return None
    fewer = merged(winner, n_components - 1)[0].climb(ROUND)
    line = ((spikes > 0) @ points.weights).argmax()
    cells = subsample.block.rows[:, subsample.remembered(ties_in).uneven[line]]
    values, counts = np.unique(cells[spikes[line] > 0], return_counts=True)
    is_spike = cells == values[counts.argmax()]
    held = np.bincount(fewer.owners, points.weights * is_spike)
    owners = np.where(is_spike, n_components - 1, fewer.owners)
    if held.max() < _MOSTLY * held.sum() or len(np.unique(owners)) < n_components:
        return None
    rival = Trial.of_division(points, owners, n_components).climb(1)
    chance = model.count_parameters(n_components, len(points.scales)) / n_components
    if winner.score - rival.score > chance + _SPARE * points.total:
        return None
    return from_owners(model, subsample, owners, n_components)
