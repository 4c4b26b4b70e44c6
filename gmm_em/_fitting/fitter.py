"""A whole fit: starts, a run from each, and the choice among them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gmm_em._fitting.collapse import find_collapsed, find_twins
from gmm_em._fitting.covariance_models import CovarianceModel
from gmm_em._fitting.loop import Step
from gmm_em._fitting.maximizer import NOTHING, Given, Maximizer
from gmm_em._fitting.regularisers import Floor, Ridge
from gmm_em._fitting.reporting import Reporter
from gmm_em._fitting.search import Effort, Search
from gmm_em._fitting.starts import Starter, matched_to_given
from gmm_em._fitting.stopping import Run, stopping_rule
from gmm_em._fitting.survey import Survey
from gmm_em._memory import require_memory
from gmm_em._parameters import Parameters
from gmm_em._records import FitError
from gmm_em._sampling import seed_from

_COPIES = 8  # Of the parameters, with their factors and sums, that even plain EM holds at once.
_SPARE_STARTS = 3  # Tried if all named starts collapse. The last is a search.
_MOST_ROWS_TO_COLLAPSE = 10_000  # Beyond, a collapse is too rare to plan spare starts for.


@dataclass
class Plan:
    """The estimator's parameters, validated. None stands for "auto"."""

    n_components: int
    model: CovarianceModel
    tol: float | None
    reg_covar: float | None
    max_iter: int
    n_init: int
    init: str | None
    given: Given
    fixed: Given
    stop_on: str
    accelerate: bool
    random_state: Any
    #: A warm start, and the log-likelihood that its first step is compared with, if any.
    resume: tuple[Parameters, list[float]] | None = None
    effort: Effort = field(default_factory=Effort)
    hints: Sequence[Parameters] = ()


@dataclass
class Fit:
    """Where a run has got to."""

    start: Parameters
    maximize: Maximizer
    parameters: Parameters
    history: list[float]
    converged: bool = False
    is_over: bool = False
    trouble: str = ""  # Why the fit is not sound.
    remark: str = ""  # What else the user should know.

    @property
    def log_likelihood(self) -> float:
        return self.history[-1] if self.history else -np.inf


class Fitter:
    def __init__(
        self, survey: Survey, plan: Plan, reporter: Reporter, is_guarded: bool = False
    ) -> None:
        self.survey, self.source, self.plan, self.reporter = survey, survey.source, plan, reporter
        self._check_memory()
        self._check_rows()
        coverage = survey.coverage if plan.tol is None or plan.accelerate else None
        regularise = survey.floor if plan.reg_covar is None else Ridge(plan.reg_covar)
        self.maximize = Maximizer(plan.model, regularise, plan.fixed, coverage)

        is_given = plan.resume is not None or plan.given.n_given == 3
        self.is_searched = plan.init is None and not is_given and plan.given.means is None
        #: With explicit values only the likelihood counts, as in GaussianMixture.
        self.is_guarded = is_guarded or plan.reg_covar is None or self.is_searched
        self.n_starts = 1 if plan.resume else plan.n_init
        has_spares = (
            self.is_guarded
            and not is_given
            and plan.init is not None
            and plan.given.means is None
            and self.source.census.n_rows <= _MOST_ROWS_TO_COLLAPSE
        )
        self.n_spares = _SPARE_STARTS if has_spares else 0

    def best(self) -> Fit:
        """The best sound fit or, if there is none, the best."""
        best, failure = None, FitError()
        for index in range(self.n_starts + self.n_spares):
            if index >= self.n_starts and best and not best.trouble:
                break
            self.reporter.begin(index)
            try:
                is_last_spare = self.n_spares > 0 and index + 1 == self.n_starts + self.n_spares
                fit = self._fit_from_new_start(self.is_searched or is_last_spare)
                for _ in self._run(fit, self.reporter):
                    pass
            except FitError as error:
                failure = error
                continue
            if best is None or _merit(fit) > _merit(best) or not fit.history:
                best = fit
        if best is None:
            raise failure
        return best

    def steps(self) -> Iterator[Fit]:
        """The winning fit as it stands after each of its steps."""
        if self.n_starts + self.n_spares == 1:
            self.reporter.begin(0)
            fit, reporter = self._fit_from_new_start(self.is_searched), self.reporter
        else:  # The winner is known only at the end. It is run again rather than stored.
            fit, reporter = self.best(), Reporter()
        yield from self._run(fit, reporter)
        if not fit.history:
            yield fit

    def _fit_from_new_start(self, by_search: bool) -> Fit:
        plan, maximize = self.plan, self.maximize
        if plan.resume:
            start = plan.fixed.over(plan.resume[0])
        elif plan.given.n_given == 3:
            start = Parameters.of(*plan.given)
        elif by_search:
            free = replace(maximize, fixed=NOTHING)
            search = Search(self.survey, free, plan.n_components, self._rng)
            start = search.best_start(plan.effort, plan.hints)
            maximize = replace(search.maximize, fixed=plan.fixed)
            if plan.given.n_given:
                start = matched_to_given(start, plan.given, plan.model.shape, search.sample)
        elif plan.init is None:
            start = self._starter.around_given_means()
        else:
            start = self._starter.start(plan.init)
        return Fit(start, maximize, start, [])

    def _run(self, fit: Fit, reporter: Reporter) -> Iterator[Fit]:
        plan, coverage = self.plan, self.maximize.coverage
        earlier = plan.resume[1] if plan.resume else []
        run = Run(self.source, fit.maximize, fit.start, plan.accelerate, [*earlier])
        rule = stopping_rule(
            plan.stop_on,
            plan.tol,
            self.source,
            is_rough=plan.effort.is_rough,
            is_warm=bool(plan.resume),
            coverage=1.0 if coverage is None else coverage.min(),
        )
        fit.history, fit.trouble = [], ""
        while len(fit.history) < plan.max_iter and not run.converged:
            step = next(run.advance(rule, 1))
            fit.history.append(step.log_likelihood)
            fit.parameters = step.after
            reporter.step(len(fit.history), run.history)
            if run.converged and not run.fall and self._lower_floor(fit):
                run = Run(self.source, fit.maximize, step.after, plan.accelerate)
            fit.converged = run.converged and not run.fall
            fit.is_over = run.converged or len(fit.history) == plan.max_iter
            if fit.is_over:
                fit.trouble = self._diagnose(fit, step) if self.is_guarded else ""
                fit.remark = self._remark(fit, run)
                reporter.end(fit.converged, fit.log_likelihood)
            yield fit

    def _lower_floor(self, fit: Fit) -> bool:
        floor = fit.maximize.regularise
        if floor is not self.maximize.regularise or not isinstance(floor, Floor):
            return False
        if (lower := self.survey.floor_for(fit.parameters, floor)) is floor:
            return False
        fit.maximize = self.maximize = replace(self.maximize, regularise=lower)
        return True

    def _remark(self, fit: Fit, run: Run) -> str:
        if run.fall:
            return (
                f"The likelihood fell by {run.fall:.2g} a row in one step, so EM did not converge."
            )
        if not fit.converged:
            return (
                "Best performing initialization did not converge in "
                f"max_iter={self.plan.max_iter} iterations. Increase max_iter or tol, or use fewer "
                "components."
            )
        census, counts = self.source.census, run.step.statistics.counts
        if census.n_labelled == census.n_rows and not counts.all():
            return f"Every row has a label, and none has {np.flatnonzero(counts == 0).tolist()}."
        if not fit.trouble and (twins := find_twins(*fit.parameters[1:3])):
            return (
                f"Components {twins[0].tolist()} are identical, and EM cannot part them. Start "
                "them apart, or use fewer components."
            )
        return ""

    def in_order(self, parameters: Parameters) -> Parameters:
        """Sorted by their means, unless the user has a say in the components' order."""
        if not self.is_searched or self.plan.given.n_given or self.source.census.n_labelled:
            return parameters
        # Means that differ by rounding alone tie, and the next column decides.
        means = parameters.means
        keys = np.round((means - means[0]) / np.sqrt(self.survey.floor.variances), 3)
        return parameters.take(np.lexsort(keys.T[::-1]), self.plan.model.shape)

    def _diagnose(self, fit: Fit, step: Step) -> str:
        n_components, census = self.plan.n_components, self.source.census
        if self.plan.fixed.covariances is not None or census.n_labelled == census.n_rows:
            return ""  # Nothing was free to collapse.
        is_held_up = fit.maximize.regularise is not self.maximize.regularise
        weights = step.statistics.counts, census.row_weight, census.least_weight
        is_collapsed = is_held_up or find_collapsed(step.after, *weights).any()
        if is_collapsed or len({mean.tobytes() for mean in step.after.means}) < n_components:
            n_distinct = len(np.unique(self.survey.sample(8192).filled, axis=0))
            if n_distinct < n_components:
                return (
                    f"n_components={n_components} is more than the {n_distinct} distinct rows "
                    "in X, so some components are empty or repeated."
                )
        if not is_collapsed:
            return ""
        return (
            f"No sound fit with n_components={n_components} was found: some components are "
            "empty, or collapsed onto too few rows to estimate their covariance"
            f"{', and are held up by a higher floor' if is_held_up else ''}. "
            "Use fewer components or a simpler covariance_type."
        )

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(seed_from(self.plan.random_state))

    @cached_property
    def _starter(self) -> Starter:
        state = self.plan.random_state
        state = check_random_state(
            seed_from(state) if isinstance(state, np.random.Generator) else state
        )
        return Starter(self.survey, self.maximize, self.plan.n_components, self.plan.given, state)

    def _check_memory(self) -> None:
        n_components, d, shape = (
            self.plan.n_components,
            self.source.n_features,
            self.plan.model.shape,
        )
        require_memory(
            8 * _COPIES * (math.prod(shape.stack(n_components, d)) + n_components * d),
            f"Fitting {n_components} {shape.name} components to {d} columns",
            "Use fewer components or columns, or a simpler covariance_type such as 'diag'.",
        )

    def _check_rows(self) -> None:
        census, n_components = self.source.census, self.plan.n_components
        self.survey.check()
        if census.n_rows < n_components:
            raise ValueError(
                f"Expected n_samples >= n_components but got n_components = {n_components}, "
                f"n_samples = {census.n_rows}"
            )
        if census.last_label >= n_components:
            raise ValueError(
                f"labels must be below n_components={n_components}, got {census.last_label}."
            )


def _merit(fit: Fit) -> tuple[bool, float]:
    return not fit.trouble, fit.log_likelihood
