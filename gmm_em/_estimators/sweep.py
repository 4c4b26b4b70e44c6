"""Many fits to one table, sharing their work.

Every candidate is first fitted roughly, from what the other models found for the same number
of components. Only those that then come near the best get a full search and a full run. Until
that run, floors are cautious, so that no candidate gets ahead by tied values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from gmm_em._backends.records import FitError
from gmm_em._data.training import SMALL_SUBSAMPLE, TrainingData
from gmm_em._distribution import scoring
from gmm_em._engine.fit import fit
from gmm_em._engine.reporting import Reporter
from gmm_em._estimators.plan import Plan
from gmm_em._models.degeneracy import has_collapsed
from gmm_em._models.gaussian import GaussianModel
from gmm_em._starts.choice import Searched
from gmm_em._starts.search.effort import Effort

_FIRST_MODEL = Effort(n_starts=4, patience=0, is_rough=True)
_LATER_MODEL = Effort(n_starts=0, patience=0, is_rough=True)
_FINALIST = Effort(n_starts=4, patience=3, is_rough=True)
_FAVOURITE = Effort(n_starts=12, patience=20, is_rough=True)  # Where rows are few, and optima many.
_TO_THE_END = Effort(n_starts=0, patience=0)
_DECISIVE = 10  # A difference in BIC that is commonly read as very strong evidence.
_N_FINALISTS, _N_FAVOURITES, _N_PEERS = 6, 2, 3
_FEW_ROWS = 4096
# A better optimum may lower a criterion by this much for each row, and by so much in any case.
_REACH_PER_ROW, _LEAST_REACH = 2e-3, 20
_CELLS_PER_PARAMETER = 3  # With fewer, a model can learn the table by heart.


@dataclass
class Candidate:
    name: str
    plan: Plan
    n_parameters: int = 0
    result: Any = None
    figures: dict[str, float] = field(default_factory=dict)
    skipped: str = ""
    gains_by_ties: bool = False


def sweep(
    data: TrainingData,
    candidates: list[Candidate],
    criterion: str,
    n_jobs: int | None,
    report: Callable[[Candidate], Any],
) -> list[Candidate]:
    """The candidates, each with its fit and figures or the reason why it has none."""
    run = Parallel(n_jobs if data.source.host_block else 1, return_as="generator")
    groups = [list(group) for _, group in groupby(candidates, lambda c: c.plan.n_components)]
    for index, group in enumerate(run(delayed(_fit_in_turn)(data, group) for group in groups)):
        groups[index] = group
        for candidate in group:
            report(candidate)

    done = [candidate for group in groups for candidate in group]
    ranking = _near_best(data, done, criterion)
    finalists = ranking[:_N_FINALISTS]
    _keep_better(finalists, list(run(delayed(_search_again)(data, c, ranking) for c in finalists)))
    if not finalists:
        return done
    best = min(finalists, key=lambda candidate: candidate.figures[criterion])
    if any(column.spike is not None for column in data.subsample(SMALL_SUBSAMPLE).ties):
        # A spike shows only in a full run, and needs a component with a width of its own.
        larger = [
            c for c in done if c.figures and c.plan.n_components == best.plan.n_components + 1
        ]
        own = [c for c in larger if c.plan.covariance_model.letters in ("VII", "VVI", "VVV")]
        finalists += [c for c in own if not any(c is finalist for finalist in finalists)]
    bar = best.figures[criterion] + _DECISIVE
    for finalist, finished in zip(
        finalists, list(run(delayed(_finish)(data, c) for c in finalists)), strict=True
    ):
        if finished.figures and not (finished.gains_by_ties and finalist.figures[criterion] > bar):
            finalist.result, finalist.figures = finished.result, finished.figures
    return done


def _near_best(data: TrainingData, candidates: list[Candidate], criterion: str) -> list[Candidate]:
    """Those that a better optimum might make the best, in the order of their criterion."""
    ranking = sorted((c for c in candidates if c.figures), key=lambda c: c.figures[criterion])
    allowance = _REACH_PER_ROW * data.totals.weight + _LEAST_REACH
    return [
        candidate
        for candidate in ranking
        if candidate.figures[criterion] - ranking[0].figures[criterion]
        < allowance + candidate.n_parameters
    ]


def _keep_better(candidates: list[Candidate], refits: list[Candidate]) -> None:
    for candidate, refit in zip(candidates, refits, strict=True):
        if refit.figures and refit.figures["bic"] < candidate.figures.get("bic", np.inf):
            candidate.result, candidate.figures, candidate.skipped = refit.result, refit.figures, ""


def _fit_in_turn(data: TrainingData, group: list[Candidate]) -> list[Candidate]:
    """Each model starts from the last one's fit, from the simplest to the richest."""
    done = _chain(data, group)
    if len(group) > 1 and done[-1].figures and group[0].plan.n_components > 1:
        # The simplest model's groups may have led the others astray. If so, go back.
        richest = _fitted(data, group[-1], _FIRST_MODEL)
        if richest.figures.get("bic", np.inf) < done[-1].figures["bic"] - _DECISIVE:
            _keep_better(done[::-1], _chain(data, group[-2::-1], richest))
    return done


def _chain(data: TrainingData, group: list[Candidate], *done: Candidate) -> list[Candidate]:
    for candidate in group:
        last = [earlier.result.parameters for earlier in done if earlier.figures][-1:]
        done += (
            _fitted(
                data, candidate, _LATER_MODEL._replace(other_fits=last) if last else _FIRST_MODEL
            ),
        )
    return list(done)


def _search_again(data: TrainingData, candidate: Candidate, ranking: list[Candidate]) -> Candidate:
    peers = [other for other in ranking if other.plan.n_components == candidate.plan.n_components]
    other_fits = [other.result.parameters for other in [candidate, *peers[:_N_PEERS]]]
    is_favourite = candidate.figures in [leader.figures for leader in ranking[:_N_FAVOURITES]]
    effort = _FAVOURITE if is_favourite and data.totals.n_rows <= _FEW_ROWS else _FINALIST
    return _fitted(data, candidate, effort._replace(other_fits=other_fits))


def _finish(data: TrainingData, candidate: Candidate) -> Candidate:
    return _fitted(data, candidate, _TO_THE_END._replace(other_fits=[candidate.result.parameters]))


def _fitted(data: TrainingData, candidate: Candidate, effort: Effort) -> Candidate:
    plan, totals = candidate.plan, data.totals
    n_components, d, n_rows = plan.n_components, data.n_features, totals.n_counted
    size = plan.model_from(plan.measure(data), d, totals.weight).count_parameters(n_components, d)
    outcome = Candidate(candidate.name, plan, size)
    fewest = max(plan.covariance_model.fewest_rows(n_components, d), n_components)
    if n_components > 1:
        fewest = max(fewest, math.ceil(_CELLS_PER_PARAMETER * size / (d + len(plan.n_levels))))
    if round(n_rows) < fewest or totals.n_rows < n_components:
        return replace(outcome, skipped=f"Too few rows: this model needs {fewest}.")
    if totals.last_label >= n_components:
        return replace(outcome, skipped="The labels name more components.")
    try:
        model = replace(plan.model(data), is_cautious=effort.is_rough)
        plan = plan.hurried(effort) if effort.is_rough else replace(plan, effort=effort)
        start = plan.start(plan.request(data, model))
        result = fit(data, start, plan.stopping, Reporter())
    except FitError as error:
        return replace(outcome, skipped=f"Collapsed. {error}")
    if (
        plan.reg_covar is not None
        and not plan.prior
        and has_collapsed(result.parameters, plan.covariance_model, n_rows)
    ):
        return replace(
            outcome, skipped="Collapsed. A component has too few rows for its covariance."
        )
    densities = result.model.prepare(result.parameters)
    if not effort.is_rough and isinstance(result.model, GaussianModel):
        has_own_spike = isinstance(start, Searched) and start.has_own_spike
        outcome.gains_by_ties = result.model.rests_on_ties(result.parameters) and not has_own_spike
    return replace(
        outcome, result=result, figures=scoring.criteria(data.source, densities, size, True)
    )
