"""The rest of the meaning of ``reg_covar="auto"``: safeguards that suit the fit at hand.

They are set from a start, and stay as they are during a run, so that EM climbs one objective. If
the run ends where they no longer suit, it is followed by another with new ones.
"""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import BEST, Densities
from gmm_em._backends.statistics import ROUGHLY
from gmm_em._data.training import SMALL_SUBSAMPLE, TrainingData
from gmm_em._distribution import scoring
from gmm_em._distribution.parameters import Parameters
from gmm_em._models.borrowing import borrow
from gmm_em._models.covariance_models import CovarianceModel
from gmm_em._models.prior import PseudoRows
from gmm_em._models.regularisers import Floor
from gmm_em._models.tie_floors import sharpen_spikes, tie_floors, tie_variances
from gmm_em._runtime.arrays import Array

_ROWS_PER_COMPONENT = 16  # In the subsample that shows which values each one holds.
_FAR_OFF = 3  # Times too high or too low. Such a floor, or borrowed covariance, is set again.
_SAME_PULL = 0.05  # Fractions of a covariance that are borrowed, and differ by less, are alike.
_FEW = 0.02  # Of the components. Among many, some always gain or lose a few rows.
_COLLAPSE = 0.5  # So great a change in the borrowed fraction matters even in one of them.


class Safeguards(NamedTuple):
    floor: Floor
    borrowed: PseudoRows | None
    start: Parameters  # What they suit.
    held_covariances: Array | None = None

    @classmethod
    def suited_to(
        cls,
        parameters: Parameters,
        densities: Densities,
        covariance_model: CovarianceModel,
        least: Array,
        data: TrainingData,
        is_cautious: bool,
    ) -> Self:
        """Cautious floors let no fit gain anything by a tie, so that fits can be compared."""
        (n_components, d), totals = parameters.means.shape, data.totals
        subsample = data.subsample(max(SMALL_SUBSAMPLE, _ROWS_PER_COMPONENT * n_components))
        floor = Floor(least)
        if (n_components > 1 or is_cautious) and subsample.ties_matter(n_components):
            owners = scoring.evaluate(subsample.source, densities, BEST)
            variances = tie_variances(subsample, owners, n_components)
            if not is_cautious:
                sharpen_spikes(variances, subsample, owners)
            floor = Floor(
                least, stack=tie_floors(variances, parameters, least, data, not is_cautious)
            )

        statistics = partial(
            passes.expect, subsample.source, densities, least * ROUGHLY, can_starve=False
        )
        counts = parameters.weights * totals.weight
        return cls(
            floor,
            borrow(covariance_model, Floor(least), counts, statistics, totals.row_weight, d),
            parameters,
        )

    def would_change(self, parameters: Parameters, old: Safeguards, weight: float) -> bool:
        """Whether parameters that were fitted under the old safeguards would move under these."""
        variances, geometry = parameters.variances, parameters.geometry
        was, now = (guards.floor.least_variances(geometry) for guards in (old, self))
        was_too_high = (variances < 2 * was) & (now < was / _FAR_OFF)
        if was_too_high.any() or (variances < now / _FAR_OFF).any():
            return True
        (was_pull, was), (pull, now) = (guards._pulls(parameters, weight) for guards in (old, self))
        is_off = np.maximum(was, now) > _FAR_OFF * np.minimum(was, now) + _SAME_PULL * variances
        changes = np.abs(pull - was_pull).ravel()
        have_moved = is_off.any(axis=-1) | (changes > _SAME_PULL)
        return bool(have_moved.mean() > _FEW or changes.max() > _COLLAPSE)

    def _pulls(self, parameters: Parameters, weight: float) -> tuple[Array, Array]:
        """The fraction of each covariance that is borrowed, and what that adds to its variances."""
        if not self.borrowed:
            return np.zeros(1), np.zeros(1)
        geometry, pseudo = parameters.geometry, self.borrowed.covariance_counts
        counts = parameters.weights * weight + pseudo
        totals = geometry.per_matrix(counts).reshape(-1, 1)
        return pseudo / counts, geometry.diagonals(self.borrowed.scatter) / totals
