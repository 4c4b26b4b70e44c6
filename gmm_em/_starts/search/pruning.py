"""A start for variational Bayes, in which the spare components are empty already.

Left to itself, a spare component takes thousands of steps to empty. So the search's components are
merged for as long as that raises the bound.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gmm_em._data.training import SMALL_SUBSAMPLE, TrainingData
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.run import Run
from gmm_em._engine.stopping import NearOptimum
from gmm_em._models.covariance_models import CovarianceModel
from gmm_em._models.floor import measure_floor
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.regularisers import Floor
from gmm_em._models.ties import ties_in
from gmm_em._models.variational import VariationalModel
from gmm_em._runtime.threads import serial_blas
from gmm_em._starts.search.budget import Effort
from gmm_em._starts.search.moves import ROUND, merged
from gmm_em._starts.search.outliers import with_outliers
from gmm_em._starts.search.promotion import polished
from gmm_em._starts.search.race import leaders
from gmm_em._starts.search.search import Search
from gmm_em._starts.search.trials import Trial

_JUDGING_ROWS, _JUDGING_STEPS = 2**16, 12
_NEAR = 0.3  # In the bound. A run stops when it gains less.
_PATIENCE = 2  # Mergers in a row that may lower the bound.
_AT_ONCE = 8  # One component in so many is merged at a time, while that pays.


def surviving_groups(
    data: TrainingData,
    covariance_model: CovarianceModel,
    n_components: int,
    model_for: Callable[[Parameters], VariationalModel],
    seed: int,
) -> Parameters:
    """The groups that the bound supports, as plain EM has them. The prior may depend on groups."""
    plain = GaussianModel(
        covariance_model, Floor(data.remembered(measure_floor)), coverage=data.coverage
    )
    search = Search(data, plain, n_components, Effort(wants_groups=False))
    rng = np.random.default_rng(seed)
    trial = search.winner(rng)
    groups = polished(trial, is_rough=True)
    if enlarged := with_outliers(data, search.points, groups):
        *_, trial = leaders(enlarged, rng)
    if data.totals.n_labelled:  # The components must keep their numbers.
        return groups
    with serial_blas():
        trial = _pruned(data, model_for(groups), trial)
        groups = polished(trial, is_rough=False)
    return _heaviest_first(groups)


def _pruned(data: TrainingData, model: VariationalModel, trial: Trial) -> Trial:
    subsample = data.grouped or data.subsample(_JUDGING_ROWS)
    blur = data.subsample(SMALL_SUBSAMPLE).remembered(ties_in).even * (data.n_features > 1)
    # A subsample counts only for the rows that it has, and ties must not keep a component alive.
    judge = replace(
        model,
        regulariser=Floor(model.regulariser.variances + blur),
        weight=subsample.weights.sum(),
        evidence=data.totals.row_weight / subsample.row_weight,
    )
    margin = _NEAR / (judge.weight * judge.evidence)

    def bound(trial: Trial) -> float:
        run = Run(
            subsample.source,
            judge,
            _heaviest_first(polished(trial, is_rough=True)),
            accelerate=True,
        )
        return run.finish(NearOptimum(margin), _JUDGING_STEPS).objective

    best, record, n_failures = trial, bound(trial), 0
    while (count := len(trial.means)) > 1 and n_failures < _PATIENCE:
        n_merged = 1 if n_failures else max(count // _AT_ONCE, 1)
        fewer = merged(trial, count - n_merged)[0].climb(ROUND)
        if (found := bound(fewer)) > record - margin:
            best, trial, record, n_failures = fewer, fewer, found, 0
        else:
            trial, n_failures = trial if n_merged > 1 else fewer, n_failures + 1
    return best


def _heaviest_first(parameters: Parameters) -> Parameters:
    """The order that a stick-breaking prior likes best."""
    return parameters.take(np.argsort(-parameters.weights, kind="stable"))
