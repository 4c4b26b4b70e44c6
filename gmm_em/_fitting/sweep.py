"""Many fits to one table, sharing their work.

Every candidate is first fitted roughly, from what the other models found for the same number
of components. Only those that then come near the best get a full search and a full run.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from sklearn.utils.parallel import Parallel, delayed

from gmm_em import _scoring
from gmm_em._fitting.fitter import Fitter, Plan
from gmm_em._fitting.maximizer import count_parameters
from gmm_em._fitting.reporting import Reporter
from gmm_em._fitting.search import Effort
from gmm_em._fitting.survey import Survey
from gmm_em._records import FitError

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
    fit: Any = None
    figures: dict[str, float] = field(default_factory=dict)
    skipped: str = ""


def sweep(
    survey: Survey,
    candidates: list[Candidate],
    criterion: str,
    n_jobs: int | None,
    report: Callable[[Candidate], Any],
) -> list[Candidate]:
    """The candidates, each with its fit and figures or the reason why it has none."""
    run = Parallel(n_jobs if survey.source.is_on_host else 1, return_as="generator")
    groups = [list(group) for _, group in groupby(candidates, lambda c: c.plan.n_components)]
    done = []
    for group in run(delayed(_fit_roughly)(survey, group) for group in groups):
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
        < 2e-3 * survey.source.census.weight + 20 + candidate.n_parameters
    ]
    refits = run(delayed(_refit)(survey, finalist, ranking) for finalist in finalists)
    for finalist, refit in zip(finalists, list(refits), strict=True):
        if refit.figures and refit.figures["bic"] < finalist.figures["bic"] + 1e-3:
            finalist.fit, finalist.figures = refit.fit, refit.figures
    return done


def _fit_roughly(survey: Survey, group: list[Candidate]) -> list[Candidate]:
    done: list[Candidate] = []
    for candidate in group:
        hints = [earlier.fit.parameters for earlier in done if earlier.figures][-1:]
        done.append(_fitted(survey, candidate, _LATER_MODEL if hints else _FIRST_MODEL, hints))
    return done


def _refit(survey: Survey, candidate: Candidate, ranking: list[Candidate]) -> Candidate:
    peers = [other for other in ranking if other.plan.n_components == candidate.plan.n_components]
    hints = [other.fit.parameters for other in [candidate, *peers[:3]]]
    is_favourite = survey.source.census.n_rows <= 4096 and candidate.figures in [
        leader.figures for leader in ranking[:2]
    ]
    return _fitted(survey, candidate, _FAVOURITE if is_favourite else _FINALIST, hints)


def _fitted(survey: Survey, candidate: Candidate, effort: Effort, hints: list[Any]) -> Candidate:
    plan, source, census = candidate.plan, survey.source, survey.source.census
    n_components, d = plan.n_components, source.n_features
    size = count_parameters(plan.model, n_components, d, plan.fixed)
    outcome = Candidate(candidate.name, plan, size)
    fewest = plan.model.fewest_rows(n_components, d)
    if census.weight / census.row_weight < fewest - 0.5 or census.n_rows < n_components:
        return replace(outcome, skipped=f"Too few rows: this model needs {fewest}.")
    if census.last_label >= n_components:
        return replace(outcome, skipped="The labels name more components.")
    try:
        fit = Fitter(survey, replace(plan, effort=effort, hints=hints), Reporter(), True).best()
    except FitError as error:
        return replace(outcome, skipped=f"Collapsed. {error}")
    if fit.trouble:
        return replace(outcome, skipped=f"Collapsed. {fit.trouble}")
    return replace(
        outcome, fit=fit, figures=_scoring.criteria(source, fit.parameters.factors, size, True)
    )
