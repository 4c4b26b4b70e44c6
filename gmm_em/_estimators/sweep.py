"""Many fits to one table, sharing their work.

Every candidate is first fitted roughly, from what the other models found for the same number of
components. The best for each number, and any that come near the best of all, then get a search of
their own and a full run.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from gmm_em._backends.records import FitError
from gmm_em._data.training import TrainingData
from gmm_em._distribution import scoring
from gmm_em._distribution.loadings import FACTORS
from gmm_em._distribution.parameters import LEAST_WEIGHT, Parameters
from gmm_em._engine.fit import fit
from gmm_em._engine.reporting import Reporter
from gmm_em._engine.start import Start
from gmm_em._estimators.plan import Plan
from gmm_em._models.degeneracy import has_collapsed, revived
from gmm_em._models.safeguards import holds_answers
from gmm_em._starts.choice import Ready
from gmm_em._starts.search.budget import Effort

# Candidates are judged by their likelihood, so that is what their searches seek.
_ROUGH = Effort(0.5, wants_groups=False, is_rough=True)
_FULL = Effort(wants_groups=False)
_FAVOURITE = Effort(4, wants_groups=False, is_rough=True)
_DECISIVE = 10  # A difference in BIC that is commonly read as very strong evidence.
_N_FINALISTS, _N_PEERS = 6, 3
# How far a better optimum might lower a criterion: this much for each row, plus this much.
_REACH_PER_ROW, _LEAST_REACH = 2e-3, 20
_CELLS_PER_PARAMETER = 3  # With fewer, a model can learn the table by heart.


@dataclass(eq=False)
class Candidate:
    name: str
    plan: Plan
    n_parameters: int = 0
    result: Any = None
    figures: dict[str, float] = field(default_factory=dict)
    skipped: str = ""
    is_rough: bool = True
    tried: float = math.nan  # The log-likelihood of the last smaller fit that it was started from.

    @property
    def log_likelihood(self) -> float:
        return self.figures.get("log_likelihood", -math.inf)

    def become(self, other: Candidate) -> None:
        vars(self).update(vars(other))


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

    def ranked(some: list[Candidate]) -> list[Candidate]:
        return sorted((c for c in some if c.figures), key=lambda c: c.figures[criterion])

    finalists = _near_best(data, ranked(done), criterion)
    while True:
        _mend_falls(data, done)
        leaders = [c for group in groups for c in ranked(group)[:1]]
        if not (chosen := [c for c in dict.fromkeys(finalists + leaders) if c.is_rough]):
            return done
        jobs = [(c, _peers(c, ranked(done)) if c in finalists else None) for c in chosen]
        finished = list(run(delayed(_finish)(data, *job) for job in jobs))
        for candidate, better in zip(chosen, finished, strict=True):
            candidate.become(better)
        finalists = []


def _near_best(data: TrainingData, ranking: list[Candidate], criterion: str) -> list[Candidate]:
    """Those that a better optimum might make the best."""
    allowance = _REACH_PER_ROW * data.totals.weight + _LEAST_REACH
    return [
        candidate
        for candidate in ranking[:_N_FINALISTS]
        if candidate.figures[criterion] - ranking[0].figures[criterion]
        < allowance + candidate.n_parameters
    ]


def _peers(candidate: Candidate, ranking: list[Candidate]) -> list[Parameters]:
    """The best other models' fits with as many components."""
    peers = [c for c in ranking if c.plan.n_components == candidate.plan.n_components]
    return [c.result.parameters for c in peers[:_N_PEERS] if c is not candidate]


def _fit_in_turn(data: TrainingData, group: list[Candidate]) -> list[Candidate]:
    """Each model starts from the last one's fit, from the simplest to the richest."""
    done = _chain(data, group)
    if len(group) > 1 and done[-1].figures and group[0].plan.n_components > 1:
        # The simplest model's groups may have led the others astray. If so, go back.
        richest = _fitted(data, group[-1], _ROUGH)
        if richest.log_likelihood > done[-1].log_likelihood + _DECISIVE / 2:
            again = _chain(data, group[-2::-1], richest)[::-1]
            return [_likeliest(pair) for pair in zip(done, again, strict=True)]
    return done


def _chain(data: TrainingData, group: list[Candidate], *done: Candidate) -> list[Candidate]:
    for candidate in group:
        last = next((earlier.result.parameters for earlier in done[::-1] if earlier.figures), None)
        done += (_fitted(data, candidate, _ROUGH, last),)
    return list(done)


def _finish(data: TrainingData, candidate: Candidate, peers: list[Parameters] | None) -> Candidate:
    """A full run from the best of several starts. A finalist has ``peers``, and searches more."""
    rivals = [_fitted(data, candidate, _ROUGH, start) for start in peers or ()]
    rivals.append(_fitted(data, candidate, _ROUGH if peers is None else _FAVOURITE))
    best = _likeliest([candidate, *rivals])
    return replace(_fitted(data, candidate, _FULL, best.result.parameters), is_rough=False)


def _mend_falls(data: TrainingData, candidates: list[Candidate]) -> None:
    """Where more components fit worse than fewer did, start again from those fewer."""
    last: dict[str, Candidate] = {}
    for candidate in sorted(
        (c for c in candidates if c.figures), key=lambda c: c.plan.n_components
    ):
        fewer = last.get(candidate.name)
        if (
            fewer
            and candidate.log_likelihood < fewer.log_likelihood
            and fewer.log_likelihood != candidate.tried
        ):
            candidate.tried = fewer.log_likelihood
            start = _grown(
                fewer.result.parameters, candidate.plan.n_components, data.totals.n_counted
            )
            rival = _fitted(data, candidate, _ROUGH if candidate.is_rough else _FULL, start)
            if rival.log_likelihood > candidate.log_likelihood:
                candidate.result, candidate.figures = rival.result, rival.figures
        last[candidate.name] = candidate


def _grown(parameters: Parameters, n_components: int, n_rows: float) -> Parameters:
    """With the heaviest components halved."""
    count = len(parameters.weights)
    grown = parameters.take(np.arange(n_components) % count)
    grown.weights[count:] = LEAST_WEIGHT
    return revived(grown.changed(), n_rows)


def _likeliest(candidates: Sequence[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.log_likelihood)


def _fitted(
    data: TrainingData, candidate: Candidate, effort: Effort, near: Parameters | None = None
) -> Candidate:
    """From a fit that is ``near``, if the plan would search; else from the plan's own start."""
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
        plan = plan.hurried(effort)
        request = plan.request(data, plan.model(data))
        is_searched = plan.init is None and not (plan.given.n_given or holds_answers(data))
        geometry = request.model.geometry
        start: Start
        if near and is_searched and (geometry is not FACTORS or near.geometry is FACTORS):
            start = Ready(request.beginning(near.converted(geometry), is_near=not effort.is_rough))
        else:
            start = plan.start(request)
        result = fit(data, start, plan.stopping, Reporter())
    except FitError as error:
        return replace(outcome, skipped=f"Collapsed. {error}")
    is_unguarded = plan.reg_covar is not None and not plan.prior
    if is_unguarded and has_collapsed(result.parameters, plan.covariance_model, n_rows):
        return replace(
            outcome, skipped="Collapsed. A component has too few rows for its covariance."
        )
    size = result.model.count_parameters(n_components, d)  # Only now is any rank known.
    figures = scoring.criteria(data.source, result.model.prepare(result.parameters), size, True)
    figures["smallest"] = result.parameters.weights.min()
    return replace(outcome, result=result, figures=figures, n_parameters=size)
