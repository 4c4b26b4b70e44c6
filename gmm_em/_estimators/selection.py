"""EMGaussianMixtureIC: choosing the number of components and the covariance model."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import partial, wraps
from itertools import product
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin, clone
from sklearn.callback import with_callbacks
from sklearn.utils.validation import check_is_fitted, validate_data

from gmm_em._data.opening import open_source
from gmm_em._data.sources import Source
from gmm_em._data.training import TrainingData
from gmm_em._distribution.sampling import seed_from
from gmm_em._distribution.scoring import CRITERIA, require_counts
from gmm_em._engine.reporting import progress_bar
from gmm_em._engine.result import Stop
from gmm_em._estimators.arguments import Arguments
from gmm_em._estimators.base import rolled_back_on_failure
from gmm_em._estimators.callbacks import FollowedMixin, Follower
from gmm_em._estimators.em import EMGaussianMixture
from gmm_em._estimators.sweep import Candidate, sweep
from gmm_em._estimators.transformer import ResponsibilitiesMixin
from gmm_em._models.covariance_models import MCLUST_MODELS, MODELS
from gmm_em._runtime.arrays import Array, default_errstate, in_library_of
from gmm_em._runtime.threads import shared_helpers
from gmm_em._runtime.warning import warn


def _delegated(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method that calls the best estimator's, and has its signature and docstring."""

    @wraps(method)
    def delegate(self: EMGaussianMixtureIC, *args: Any, **kwargs: Any) -> Any:
        return method(self._best(), *args, **kwargs)

    return delegate


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


class EMGaussianMixtureIC(FollowedMixin, ResponsibilitiesMixin, DensityMixin, BaseEstimator):
    """Fit many mixtures, and act as the one with the lowest information criterion.

    Parameters
    ----------
    n_components : int or sequence of int, default=(1, ..., 9)
        The numbers of components to try.
    covariance_types : str or sequence of str, default="all"
        "all" is mclust's fourteen or, in one dimension, the two that differ there.
    criterion : {"bic", "aic", "sabic", "icl"}, default="bic"
    estimator : EMGaussianMixture, optional
        A template that gives each fit its other parameters.
    n_jobs : int, optional
        Processes to share the fits among. The result does not depend on it.
    random_state : int, RandomState or Generator, optional
        Overrides the template's.
    verbose : int or "progress", default=0
        1 prints a line for each fit, and "progress" shows a bar.

    Attributes
    ----------
    best_estimator_ : EMGaussianMixture
    best_params_ : dict
        Its ``n_components`` and, if there is a numeric column, its ``covariance_type``.
    results_ : dict of arrays
        A row for each fit, ready for ``pandas.DataFrame``: n_components, covariance_type,
        log_likelihood (the total), n_parameters, aic, bic, sabic, icl, entropy, smallest (the
        least weight), converged, is_rough (stopped early), and skipped, which is empty or says
        why the fit was left out. A skipped fit's figures are NaN.
    weights_, means_, covariances_, labels_, mixture_, ...
        Every fitted attribute of the best estimator.
    n_features_in_ : int
    feature_names_in_ : array of shape (d,)
    """

    def __init__(
        self,
        n_components: int | Sequence[int] = (1, 2, 3, 4, 5, 6, 7, 8, 9),
        *,
        covariance_types: str | Sequence[str] = "all",
        criterion: str = "bic",
        estimator: EMGaussianMixture | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int | str = 0,
    ) -> None:
        self.n_components = n_components
        self.covariance_types = covariance_types
        self.criterion = criterion
        self.estimator = estimator
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @with_callbacks
    @default_errstate
    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit every candidate. The arguments are those of `EMGaussianMixture.fit`."""
        template = self._template()
        source = template._open_to_fit(X, sample_weight, labels)
        criterion = Arguments(self).option("criterion", CRITERIA)
        candidates, data = self._candidates(template, source), TrainingData(source)
        require_counts(source, source.totals.weight)
        with (
            self._followed(X, y, sample_weight, params, len(candidates)) as follower,
            shared_helpers(),
            rolled_back_on_failure(self),
            progress_bar(
                total=len(candidates), shown=Arguments(self).verbose() == "progress"
            ) as bar,
        ):
            report = partial(self._report, data, bar, follower)
            candidates = sweep(data, candidates, criterion, self.n_jobs, report)
            results = _table(candidates)
            if np.isnan(results[criterion]).all():
                reasons = " ".join(dict.fromkeys(candidate.skipped for candidate in candidates))
                raise ValueError(f"Every candidate was skipped. {reasons}")
            best = candidates[np.nanargmin(results[criterion])]
            self._keep(best, data)
            self.best_estimator_._finish(best.result, data)
            self.results_ = results
        counts = results["n_components"]
        if best.plan.n_components == counts.max() > counts.min():
            warn(
                f"The best n_components, {counts.max()}, is the largest that was tried. A larger "
                "one may be better.",
                UserWarning,
            )
        return self

    def _keep(self, best: Candidate, data: TrainingData) -> None:
        self.__dict__.pop("best_estimator_", None)  # Or its names would pass for ours.
        validate_data(self, data.source.header, skip_check_array=True)
        plan, result = best.plan, best.result
        self.best_params_: dict[str, Any] = {"n_components": plan.n_components}
        if best.name:
            self.best_params_["covariance_type"] = best.name
        self.best_estimator_ = self._template().set_params(**self.best_params_)
        self.best_estimator_._keep(result, data, plan, plan.start(plan.request(data, result.model)))

    def _report(
        self, data: TrainingData, bar: Any, follower: Follower | None, candidate: Candidate
    ) -> None:
        bar.update()
        if self.verbose and self.verbose != "progress":
            outcome = candidate.skipped or f"BIC {candidate.figures['bic']:.2f}"
            print(f"n_components={candidate.plan.n_components}, {candidate.name}: {outcome}")
        if follower:
            follower.begin_subtask(f"{candidate.name}, {candidate.plan.n_components} components")
            follower.end(None if candidate.skipped else lambda copy: copy._keep(candidate, data))

    def fit_predict(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        **params: Any,
    ) -> Array:
        """`fit`, and return each row's component, (n,)."""
        self.fit(X, y, sample_weight, labels, **params)
        if hasattr(self, "labels_"):
            return in_library_of(X, self.labels_.copy())
        return self._best()._assign(
            open_source(X, sample_weight, labels, 2, self._best()._columns())
        )

    predict = _delegated(EMGaussianMixture.predict)
    predict_proba = _delegated(EMGaussianMixture.predict_proba)
    score_samples = _delegated(EMGaussianMixture.score_samples)
    score = _delegated(EMGaussianMixture.score)
    aic = _delegated(EMGaussianMixture.aic)
    bic = _delegated(EMGaussianMixture.bic)
    icl = _delegated(EMGaussianMixture.icl)
    summary = _delegated(EMGaussianMixture.summary)
    impute = _delegated(EMGaussianMixture.impute)
    sample = _delegated(EMGaussianMixture.sample)
    save = _delegated(EMGaussianMixture.save)
    to_sklearn = _delegated(EMGaussianMixture.to_sklearn)

    def __getattr__(self, name: str) -> Any:
        if _is_fitted_attribute(name) and name != "best_estimator_":
            return getattr(self._best(), name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        best = vars(self).get("best_estimator_")
        return sorted({*super().__dir__(), *filter(_is_fitted_attribute, dir(best))})

    def _best(self) -> EMGaussianMixture:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _template(self) -> EMGaussianMixture:
        read = Arguments(self)
        is_valid = isinstance(self.estimator, EMGaussianMixture | None)
        read.require("estimator", is_valid, "an EMGaussianMixture or None")
        template = EMGaussianMixture() if self.estimator is None else clone(self.estimator)
        if read.random_state() is not None:
            template.random_state = seed_from(self.random_state)
        return template

    def _counts(self) -> list[int]:
        read, counts = Arguments(self), _listed(self.n_components)
        is_valid = bool(counts) and all(isinstance(k, Integral) and int(k) > 0 for k in counts)
        read.require("n_components", is_valid, "a positive int, or a sequence of them")
        return counts

    def _candidates(self, template: EMGaussianMixture, source: Source) -> list[Candidate]:
        read, counts, names = Arguments(self), self._counts(), _listed(self.covariance_types)
        if names == ["all"]:
            names = list(MCLUST_MODELS) if source.n_features > 1 else ["EII", "VII"]
        is_valid = bool(names) and all(isinstance(name, str) and name in MODELS for name in names)
        read.require("covariance_types", is_valid, f"'all', or any of {list(MODELS)}")

        trial, candidates = copy(template), []
        trial.random_state = seed_from(Arguments(template).random_state())
        names = names if source.n_features else names[:1]
        for count, kind in dict.fromkeys(product(counts, names)):
            trial.n_components, trial.covariance_type = count, kind
            name = str(trial.covariance_type) if source.n_features else ""
            candidates.append(Candidate(name, trial._plan(source)))
        return candidates


def _listed(values: Any) -> list[Any]:
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def _table(candidates: list[Candidate]) -> dict[str, Array]:
    rows = [
        {
            "n_components": candidate.plan.n_components,
            "covariance_type": candidate.name,
            "log_likelihood": candidate.figures.get("log_likelihood", np.nan),
            "n_parameters": candidate.n_parameters,
            **{
                name: candidate.figures.get(name, np.nan)
                for name in (*CRITERIA, "entropy", "smallest")
            },
            "converged": bool(candidate.figures and candidate.result.stop is Stop.CONVERGED),
            "is_rough": bool(candidate.figures and candidate.is_rough),
            "skipped": candidate.skipped,
        }
        for candidate in candidates
    ]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
