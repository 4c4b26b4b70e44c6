"""EMGaussianMixtureIC: choosing the number of components and the covariance model."""

from collections.abc import Iterable, Sequence
from copy import copy
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from gmm_em._arguments import Arguments, make_plan
from gmm_em._arrays import in_library_of
from gmm_em._estimator import EMGaussianMixture, rolled_back_on_failure
from gmm_em._fitting.covariance_models import MCLUST_MODELS, MODELS
from gmm_em._fitting.fitter import Fitter
from gmm_em._fitting.reporting import Reporter, progress_bar
from gmm_em._fitting.survey import Survey
from gmm_em._fitting.sweep import Candidate, sweep
from gmm_em._records import Array
from gmm_em._sampling import seed_from
from gmm_em._scoring import CRITERIA, require_counts
from gmm_em._sources import open_source
from gmm_em._threads import shared_helpers


class EMGaussianMixtureIC(DensityMixin, BaseEstimator):
    """Fit many mixtures, and act as the one with the lowest information criterion.

    Parameters
    ----------
    n_components : int or sequence of int, default=(1, ..., 9)
        The numbers of components to try.
    covariance_types : str or sequence of str, default="all"
        "all" is mclust's fourteen or, in one dimension, the two that differ there.
    criterion : {"bic", "aic", "icl"}, default="bic"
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
        Its ``n_components`` and ``covariance_type``.
    results_ : dict of arrays
        A row for each fit, ready for ``pandas.DataFrame``: n_components, covariance_type,
        log_likelihood (the total), n_parameters, aic, bic, icl, converged, and skipped, which
        is empty or says why the fit was left out. A skipped fit's figures are NaN.
    labels_, mixture_
        The best estimator's.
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

    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Fit every candidate. The arguments are those of `EMGaussianMixture.fit`."""
        source, header = open_source(X, sample_weight, labels, min_rows=2)
        with shared_helpers(), rolled_back_on_failure(self):
            validate_data(self, header, skip_check_array=True)
            criterion = Arguments(self).option("criterion", CRITERIA)
            template = self._template()
            candidates = self._candidates(template, source.n_features)
            survey = Survey(source, getattr(self, "feature_names_in_", None))
            survey.check()
            require_counts(source, source.census.weight)

            verbose = Arguments(self).verbose()
            with progress_bar(total=len(candidates), shown=verbose == "progress") as bar:
                report = _print if verbose and verbose != "progress" else lambda _: bar.update()
                candidates = sweep(survey, candidates, criterion, self.n_jobs, report)
            self.results_ = _table(candidates)
            if np.isnan(self.results_[criterion]).all():
                reasons = " ".join(dict.fromkeys(candidate.skipped for candidate in candidates))
                raise ValueError(f"Every candidate was skipped. {reasons}")

            best = candidates[np.nanargmin(self.results_[criterion])]
            self.best_params_ = {
                "n_components": best.plan.n_components,
                "covariance_type": best.name,
            }
            self.best_estimator_ = template.set_params(**self.best_params_)
            validate_data(template, header, skip_check_array=True)
            template._adopt(best.fit, Fitter(survey, best.plan, Reporter()))
        return self

    def fit_predict(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Array:
        """`fit`, and return each row's component, (n,)."""
        self.fit(X, y, sample_weight, labels)
        if hasattr(self, "labels_"):
            return in_library_of(X, self.labels_.copy())
        return self._best._assign(open_source(X, sample_weight, labels)[0])

    def predict(self, X: ArrayLike) -> Array:
        """The best model's most probable component, (n,), for rows (n, d)."""
        return self._best.predict(X)

    def predict_proba(self, X: ArrayLike) -> Array:
        """The best model's probabilities, (n, K)."""
        return self._best.predict_proba(X)

    def score_samples(self, X: ArrayLike) -> Array:
        """The best model's log-densities, (n,)."""
        return self._best.score_samples(X)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The best model's mean log-density."""
        return self._best.score(X, y, sample_weight)

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The best model's AIC."""
        return self._best.aic(X, sample_weight)

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The best model's BIC."""
        return self._best.bic(X, sample_weight)

    def icl(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The best model's ICL."""
        return self._best.icl(X, sample_weight)

    def impute(self, X: Any) -> Any:
        """The table with its gaps filled by the best model."""
        return self._best.impute(X)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """Rows (n_samples, d) drawn from the best model, and their components."""
        return self._best.sample(n_samples, random_state)

    @property
    def labels_(self) -> Array:
        return self._best.labels_

    @property
    def mixture_(self) -> Any:
        return self._best.mixture_

    @property
    def _best(self) -> EMGaussianMixture:
        if not hasattr(self, "best_estimator_"):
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

    def _candidates(self, template: EMGaussianMixture, d: int) -> list[Candidate]:
        read, counts = Arguments(self), _listed(self.n_components)
        is_valid = bool(counts) and all(isinstance(k, Integral) and int(k) > 0 for k in counts)
        read.require("n_components", is_valid, "a positive int, or a sequence of them")
        names = _listed(self.covariance_types)
        if names == ["all"]:
            names = list(MCLUST_MODELS) if d > 1 else ["EII", "VII"]
        is_valid = bool(names) and all(isinstance(name, str) and name in MODELS for name in names)
        read.require("covariance_types", is_valid, f"'all', or any of {list(MODELS)}")

        trial, candidates = copy(template), []
        trial.random_state = seed_from(Arguments(template).random_state())
        for trial.n_components in dict.fromkeys(counts):
            for trial.covariance_type in dict.fromkeys(names):
                candidates.append(Candidate(str(trial.covariance_type), make_plan(trial, d)))
        return candidates


def _listed(values: Any) -> list[Any]:
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def _print(candidate: Candidate) -> None:
    outcome = candidate.skipped or f"BIC {candidate.figures['bic']:.2f}"
    print(f"n_components={candidate.plan.n_components}, {candidate.name}: {outcome}")


def _table(candidates: list[Candidate]) -> dict[str, Array]:
    rows = [
        {
            "n_components": candidate.plan.n_components,
            "covariance_type": candidate.name,
            "log_likelihood": candidate.figures.get("log_likelihood", np.nan),
            "n_parameters": candidate.n_parameters,
            **{name: candidate.figures.get(name, np.nan) for name in CRITERIA},
            "converged": bool(candidate.figures and candidate.fit.converged),
            "skipped": candidate.skipped,
        }
        for candidate in candidates
    ]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
