"""Whether a slow run has a spare component, which would only creep after noise."""

from dataclasses import replace

from gmm_em._backends.records import FitError
from gmm_em._data.subsample import Subsample
from gmm_em._data.training import TrainingData
from gmm_em._engine.run import Run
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
    saved = model.count_parameters(n_components, d) - model.count_parameters(n_components - 1, d)
    try:
        fewer = moves.merge(Trial(subsample, model, step.after), n_components - 1)
        run = Run(
            data.source, replace(model, search_row_weight=data.totals.row_weight), fewer, False
        )
        for _ in range(_STEPS):
            loss = (
                step.statistics.log_likelihood
                - run.advance(lambda *_: False).statistics.log_likelihood
            )
            if loss < saved * data.totals.row_weight:
                return True
    except FitError:
        pass
    return False
