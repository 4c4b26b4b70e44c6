"""Whether a slow run has a spare component, which would only creep after noise."""

from itertools import islice

from gmm_em._backends.records import FitError
from gmm_em._data.subsample import Subsample
from gmm_em._data.training import TrainingData
from gmm_em._engine.loop import iterate
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.protocol import Step
from gmm_em._starts.search import moves
from gmm_em._starts.search.trials import Trial

_STEPS = 3  # For the other components to take over the rows of one that is merged away.


def has_spare(data: TrainingData, subsample: Subsample, model: GaussianModel, step: Step) -> bool:
    """Whether all the rows lose less by one merger than a unit for each parameter saved."""
    n_components, d = step.after.means.shape
    if n_components == 1:
        return False
    allowance = model.count_saved_by_merger(n_components, d) * data.totals.row_weight
    borrowing = model.for_search(data.totals.row_weight)
    try:
        fewer = moves.merge(Trial(subsample, model, step.after), n_components - 1).parameters
        steps = islice(iterate(data.source, borrowing, fewer, None), _STEPS)
        record = step.statistics.log_likelihood
        return any(record - merged.statistics.log_likelihood < allowance for merged in steps)
    except FitError:
        return False
