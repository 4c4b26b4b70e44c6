"""Many fits to one table, sharing their work.

Every candidate is first fitted roughly, from what the other models found for the same number
of components. Only those that then come near the best get a full search and a full run.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from sklearn.utils.parallel import Parallel, delayed

from gmm_em._backends.records import FitError
from gmm_em._data.training import TrainingData
from gmm_em._distribution import scoring
from gmm_em._engine.fit import fit
from gmm_em._engine.reporting import Reporter
from gmm_em._estimators.plan import Plan
from gmm_em._starts.choice import choose_start
from gmm_em._starts.search.search import Effort

_FIRST_MODEL = Effort(n_starts=4, n_moves=0, is_rough=True)
_LATER_MODEL = Effort(n_starts=0, n_moves=0, is_rough=True)
_FINALIST = Effort(n_starts=4, n_moves=3)
_FAVOURITE = Effort(n_starts=12, n_moves=30)  # Where rows are few, and optima many.
_N_FINALISTS = 6


@dataclass
class Candidate:
    name: str
    plan: Plan
    n_parameters: int = 0
    result: Any = None
    figures: dict[str, float] = field(default_factory=dict)
    skipped: str = ""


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
    done = []
    for group in run(delayed(_fit_roughly)(data, group) for group in groups):
        for candidate in group:
            report(candidate)
        done += group

    fitted = [candidate for candidate in done if candidate.figures]
    ranking = sorted(fitted, key=lambda candidate: candidate.figures[criterion])
    # A better optimum may be worth this much: more with more rows, and with more parameters.
    finalists = [
        candidate
        for candidate in ranking[:_N_FINALISTS]
        if candidate.figures[criterion] - ranking[0].figures[criterion]
        < 2e-3 * data.source.totals.weight + 20 + candidate.n_parameters
    ]
    refits = run(delayed(_refit)(data, finalist, ranking) for finalist in finalists)
    for finalist, refit in zip(finalists, list(refits), strict=True):
        if refit.figures and refit.figures["bic"] < finalist.figures["bic"] + 1e-3:
            finalist.result, finalist.figures = refit.result, refit.figures
    return done


def _fit_roughly(data: TrainingData, group: list[Candidate]) -> list[Candidate]:
    done: list[Candidate] = []
    for candidate in group:
        other_fits = [earlier.result.parameters for earlier in done if earlier.figures][-1:]
        done.append(
            _fitted(data, candidate, _LATER_MODEL if other_fits else _FIRST_MODEL, other_fits)
        )
    return done


def _refit(data: TrainingData, candidate: Candidate, ranking: list[Candidate]) -> Candidate:
    peers = [other for other in ranking if other.plan.n_components == candidate.plan.n_components]
    other_fits = [other.result.parameters for other in [candidate, *peers[:3]]]
    is_favourite = data.source.totals.n_rows <= 4096 and candidate.figures in [
        leader.figures for leader in ranking[:2]
    ]
    return _fitted(data, candidate, _FAVOURITE if is_favourite else _FINALIST, other_fits)


def _fitted(
    data: TrainingData, candidate: Candidate, effort: Effort, other_fits: list[Any]
) -> Candidate:
    plan, source, totals = candidate.plan, data.source, data.source.totals
    n_components, d = plan.n_components, source.n_features
    size = plan.model_from(plan.measure(data), d, totals.weight).count_parameters(n_components, d)
    outcome = Candidate(candidate.name, plan, size)
    fewest = 0 if plan.prior else plan.covariance_model.fewest_rows(n_components, d)
    if totals.weight / totals.row_weight < fewest - 0.5 or totals.n_rows < n_components:
        return replace(outcome, skipped=f"Too few rows: this model needs {fewest}.")
    if totals.last_label >= n_components:
        return replace(outcome, skipped="The labels name more components.")
    try:
        request = plan.request(data, replace(plan.model(data), is_guarded=True))
        start = choose_start(request, plan.init, effort=effort._replace(other_fits=other_fits))
        result = fit(data, start, plan.stopping._replace(is_rough=effort.is_rough), Reporter())
    except FitError as error:
        return replace(outcome, skipped=f"Collapsed. {error}")
    if result.degeneracy:
        return replace(outcome, skipped=f"Collapsed. {result.degeneracy}")
    return replace(
        outcome,
        result=result,
        figures=scoring.criteria(source, result.model.prepare(result.parameters), size, True),
    )
