"""The public ways in to the bootstrap: standard errors, and a test for the number of components."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.pipeline import Pipeline

from gmm_em._data.training import TrainingData
from gmm_em._distribution.sampling import seed_from
from gmm_em._engine.fit import fit
from gmm_em._engine.reporting import Reporter
from gmm_em._engine.result import Result
from gmm_em._estimators.arguments import Arguments
from gmm_em._estimators.base import BaseMixture
from gmm_em._estimators.em import EMGaussianMixture
from gmm_em._estimators.factor_plan import FactorPlan
from gmm_em._estimators.plan import Plan
from gmm_em._estimators.selection import EMGaussianMixtureIC
from gmm_em._inference.bootstrap import BootstrapResult, run_bootstrap
from gmm_em._inference.likelihood_ratio import LikelihoodRatioResult, run_test
from gmm_em._inference.resampling import Resampling
from gmm_em._models.safeguards import holds_answers
from gmm_em._runtime.arrays import default_errstate
from gmm_em._runtime.warning import warn
from gmm_em._starts.search.budget import Effort

# The test needs hundreds of fits. It is exact for any search, if the data get the same one.
_TESTED = Effort(0.3, wants_groups=False)
_NEAR = 0.05  # In total log-likelihood.


@default_errstate
def bootstrap(
    model: Any,
    X: ArrayLike,
    n_resamples: int = 999,
    *,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: int | str = 0,
) -> BootstrapResult:
    """Standard errors and confidence intervals for a fitted model's parameters.

    Parameters
    ----------
    model : fitted mixture estimator, or Pipeline that ends in one
    X : array-like of shape (n, d)
        The rows that it was fitted to.
    n_resamples : int, default=999
    sample_weight : array-like of shape (n,), optional
        Whole numbers are counts of rows. Other weights stay with their rows.
    n_jobs : int, optional
        Processes to share the refits among. The result does not depend on it.
    random_state : int, RandomState or Generator, optional
    verbose : 0 or "progress", default=0
    """
    resampling = read_resampling("bootstrap", n_resamples, n_jobs, random_state, verbose)
    model, X = fitted_mixture(model, X)
    source = model._open(X, sample_weight)[0]
    data, plan = TrainingData(source), model._plan(source)
    model._check_same_model(plan, source, "bootstrap")
    _refuse_factors(plan, "bootstrap")
    if plan.n_components > 1 and holds_answers(data):
        warn(
            "X is mostly yes/no answers, and refitted Gaussians drift away from their classes. "
            "Name those columns in categorical_features to get intervals that can be trusted."
        )
    beginning = model._as_fitted(plan, data)
    max_iter = max(plan.stopping.max_iter, EMGaussianMixture().max_iter)
    result = run_bootstrap(data, beginning.model, beginning.parameters, max_iter, resampling)
    _warn_of_failures(result.n_failed, n_resamples)
    return result


@default_errstate
def likelihood_ratio_test(
    estimator: EMGaussianMixture,
    X: ArrayLike,
    n_resamples: int = 199,
    *,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: int | str = 0,
) -> LikelihoodRatioResult:
    """Test the estimator's ``n_components`` against one more. A small p-value asks for more.

    Resamples are drawn from the smaller model's fit, with the gaps that X has, and are searched
    as X is. The estimator need not be fitted, and is not changed. The other parameters are those
    of `bootstrap`, but weights must be whole numbers.
    """
    resampling = read_resampling(
        "likelihood_ratio_test", n_resamples, n_jobs, random_state, verbose
    )
    if not isinstance(estimator, EMGaussianMixture):
        raise TypeError(f"Expected an EMGaussianMixture, got {type(estimator).__name__}.")
    source = (template := clone(estimator))._open_to_fit(X, sample_weight, None)
    data, null = TrainingData(source), template._plan(source)
    _refuse_factors(null, "likelihood_ratio_test")
    if null.given.n_given:
        raise ValueError("Initial or fixed values cannot suit two numbers of components.")
    if not data.totals.has_whole_weights:
        raise ValueError("The test draws rows, so sample_weight must be whole numbers.")
    larger = replace(null, n_components=null.n_components + 1)
    result = run_test(data, partial(_fit, null), partial(_fit, larger), resampling)
    _warn_of_failures(result.n_failed, n_resamples)
    return result


def last_step(model: Any, X: Any) -> tuple[Any, Any]:
    """The estimator at the end of any Pipeline, and the table that it would get."""
    while isinstance(model, Pipeline):
        if X is not None and len(model) > 1:
            X = model[:-1].transform(X)
        model = model[-1]
    return model, X


def fitted_mixture(model: Any, X: Any) -> tuple[BaseMixture, Any]:
    """The same, with a sweep's best model in place of the sweep."""
    model, X = last_step(model, X)
    model = model._best() if isinstance(model, EMGaussianMixtureIC) else model
    if not isinstance(model, BaseMixture):
        raise TypeError(f"Expected a fitted mixture estimator, got {type(model).__name__}.")
    return model, X


def _refuse_factors(plan: Plan, caller: str) -> None:
    if isinstance(plan, FactorPlan):
        raise ValueError(f"{caller} does not take covariance_type='factor'.")


def _fit(plan: Plan, data: TrainingData, rng: np.random.Generator) -> Result:
    plan = replace(plan, random_state=rng, effort=_TESTED)
    start = plan.start(plan.request(data, plan.model(data)))
    return fit(data, start, plan.stopping._replace(margin=_NEAR / data.totals.weight), Reporter())


def read_resampling(
    caller: str, n_resamples: int, n_jobs: int | None, random_state: Any, verbose: int | str
) -> Resampling:
    given = SimpleNamespace(n_resamples=n_resamples, random_state=random_state, verbose=verbose)
    read = Arguments(given, caller)
    return Resampling(
        read.count("n_resamples", 2), seed_from(read.random_state()), n_jobs, bool(read.verbose())
    )


def _warn_of_failures(n_failed: int, n_resamples: int) -> None:
    if n_failed:
        warn(
            f"{n_failed} of {n_resamples} refits failed and were left out. The rows may be too "
            "few for this model.",
            ConvergenceWarning,
        )
