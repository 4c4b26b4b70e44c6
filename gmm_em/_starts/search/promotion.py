"""Carrying the search's winner to all the rows."""

import numpy as np

from gmm_em._backends.records import FitError
from gmm_em._backends.shortlists import Shortlisted, shortlists_pay
from gmm_em._data.training import SMALL_SUBSAMPLE, TrainingData
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.loop import Rows, estimates
from gmm_em._engine.run import Run
from gmm_em._engine.stopping import AUTO_TOL, NearOptimum, gain_by_chance
from gmm_em._models.degeneracy import revived
from gmm_em._runtime.arrays import Array
from gmm_em._starts.partitions import from_owners
from gmm_em._starts.search.points import Points
from gmm_em._starts.search.trials import Trial

POLISHING, _ROUGH_POLISH = 100, 1e-4  # Steps, and the gain at which a rough fit stops.
# A larger subsample than this would cost as the final run does, or take too much memory.
_MOST_OF_ROWS, _MOST_CELLS = 1 / 6, 2**19
# Times what chance gains a fit. A subsample's optimum is itself off by chance.
_SUBSAMPLE_MARGIN = 0.02
_LEAST_OVERLAP = 0.005  # With less, two steps on all the rows are enough from any sample.
_MOST_STEPS = 100


def polished(trial: Trial, is_rough: bool, last_gain: float = 0.0) -> Parameters:
    """The trial's groups as the model's own Gaussians, in the rows' own units."""
    points, n_components = trial.points, len(trial.means)
    model, subsample = points.model, points.subsample
    owners = np.where(trial.owners < n_components, trial.owners, -1)
    if not points.is_faithful:
        return from_owners(model, subsample, owners, n_components)
    is_final = subsample.is_everything and not is_rough
    margin = AUTO_TOL["likelihood"] if is_final else _ROUGH_POLISH * n_components
    margin = max(margin, last_gain)
    trial = trial.as_gaussian().climb(points.budget.limited(POLISHING), margin)
    if trial.score == -np.inf:
        return from_owners(model, subsample, owners, n_components)
    geometry, scales, weights = points.geometry, points.scales, trial.weights[:n_components]
    means = subsample.units[0] + trial.means * scales
    covariances = geometry.widened(trial.covariances, -points.even[None]) * geometry.outer(
        scales[None]
    )
    covariances = model.geometry.convert(covariances, geometry, weights, len(scales))
    levels = None
    if model.levels:
        levels = trial.level_roots[:n_components, :-1] ** trial.points.power
    statistics = model.implied_statistics(weights, means, covariances) * subsample.weights.sum()
    statistics.level_counts = None if levels is None else levels * statistics.counts[:, None]
    return model.thorough().maximize(statistics, None)


def promoted(
    data: TrainingData,
    points: Points,
    start: Parameters,
    owners: Array,
    overlap: float = 1.0,
    last_gain: float = 0.0,
) -> Parameters:
    """Take the start near its optimum, by steps that cost much less than the final run's."""
    model, subsample, n_rows = points.model, points.subsample, data.totals.n_rows
    larger = int(min(_MOST_OF_ROWS * n_rows, _MOST_CELLS / subsample.block.width))
    rows: Rows
    if overlap < _LEAST_OVERLAP:
        return start
    if not subsample.is_everything and data.grouped:
        rows, margin = data.grouped.source, 0.0
    elif shortlists_pay(data.source.host_block, model.prepare(start)):
        has_homes = 2 * SMALL_SUBSAMPLE < len(owners) == data.source.n_rows_at_hand
        rows, margin = Shortlisted(data.source, owners if has_homes else None), 0.0
    elif larger > 2 * len(owners):
        rows, n_rows, margin = data.subsample(larger).source, larger, _SUBSAMPLE_MARGIN
    else:
        return start
    model = model.safeguarded(start, data, model.statistics_of(start) * data.totals.weight)
    chance = gain_by_chance(model, start.means, n_rows)
    # These steps cost little, so a slow run may go on for longer than the final one would.
    rule = NearOptimum(AUTO_TOL["likelihood"] + margin * chance, chance / 3, last_gain=last_gain)
    try:
        step = Run(rows, model, model.blurred(start), accelerate=True).finish(rule, _MOST_STEPS)
    except FitError:  # The exact steps may cope, or will say what is wrong.
        return start
    found = estimates(data.source, model, step, has_gaps=False)
    return found if data.totals.n_labelled else revived(found, data.totals.n_counted)
