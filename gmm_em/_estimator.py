"""EMGaussianMixture: scikit-learn's protocol around the fitter."""

import os
import warnings
import zlib
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import validate_data

from gmm_em import _conversion, _scoring, _storage
from gmm_em._arguments import make_plan
from gmm_em._arrays import default_errstate, in_library_of
from gmm_em._fitted import FittedMixture
from gmm_em._fitting.covariance_models import covariance_model
from gmm_em._fitting.fitter import Fit, Fitter, Plan
from gmm_em._fitting.maximizer import count_parameters
from gmm_em._fitting.online import Stream
from gmm_em._fitting.reporting import reporter_for
from gmm_em._fitting.survey import Survey
from gmm_em._mixture import Mixture
from gmm_em._records import BEST, Array
from gmm_em._sources import UNKNOWN, Batches, BatchSource, Columns, Source, open_source
from gmm_em._threads import shared_helpers


class FitStep(NamedTuple):
    """One iteration of `EMGaussianMixture.iter_fit`."""

    n_iter: int
    mixture: Mixture  # after the M-step
    log_likelihood: float  # per row and before the M-step, as lower_bound_


class EMGaussianMixture(FittedMixture):
    """A Gaussian mixture fitted by EM; a drop-in for ``sklearn.mixture.GaussianMixture``.

    Any value that GaussianMixture accepts means the same here. The "auto" defaults differ,
    to give a better fit. Below, K is ``n_components`` and d the number of columns.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : str, default="full"
        "full", "tied", "diag", "spherical", or one of mclust's fourteen: EII, VII, EEI, VEI,
        EVI, VVI, EEE, VEE, EVE, VVE, EEV, VEV, EVV, VVV. For one column, also its E and V.
    tol : float or "auto", default="auto"
        A number stops EM at the first change below it. "auto" stops near the optimum.
    reg_covar : float or "auto", default="auto"
        A number is added to every variance. "auto" is a floor that follows the data's scale.
    max_iter : int, default=1000
        The most passes over all rows in one run.
    n_init : int, default=1
        How many starts, or searches, to keep the best of.
    init_params : str or Mixture, default="auto"
        "auto" searches many trial starts. The others are "kmeans", "k-means++", "random",
        "random_from_data", "random_parameters" and "spread".
    weights_init : array-like of shape (K,), optional
    means_init : array-like of shape (K, d), optional
    precisions_init : array-like, optional
        In the shape of ``covariances_``.
    random_state : int, RandomState or Generator, optional
    warm_start : bool, default=False
        Whether a fitted model's next fit carries on from its parameters.
    verbose : int or "progress", default=0
        1 prints iterations, 2 adds times and changes, and "progress" shows a bar.
    verbose_interval : int, default=10
    stop_on : {"likelihood", "relative", "responsibilities"}, default="likelihood"
        The change that ``tol`` bounds: in log-likelihood per row, in that as a share of its
        previous value, or in any one responsibility.
    accelerate : bool or "auto", default="auto"
        Whether to extrapolate, with a safeguard. "auto" does so if ``tol`` is "auto".
    fixed : collection of {"weights", "means", "covariances"}, default=()
        What stays at its given initial value.

    Attributes
    ----------
    weights_ : array of shape (K,)
    means_ : array of shape (K, d)
    covariances_, precisions_, precisions_cholesky_ : array
        Of shape (K,) for "spherical" and VII; (d, d) for "tied" and EEE; (K, d) for "diag"
        and the other names that end in I; and (K, d, d) for the rest.
    converged_ : bool
    n_iter_ : int
        The winning run's passes over all rows.
    lower_bound_ : float
        The log-likelihood per row before the last M-step.
    lower_bounds_ : list of n_iter_ floats
    labels_ : array of shape (n,)
        The training rows' components, after a finished fit to data in host memory.
    mixture_ : Mixture
    n_parameters_ : int
        The number of free parameters.
    n_features_in_ : int
    feature_names_in_ : array of shape (d,)
        If X had column names.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str | Mixture = "auto",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int | str = 0,
        verbose_interval: int = 10,
        stop_on: str = "likelihood",
        accelerate: bool | str = "auto",
        fixed: Collection[str] = (),
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.stop_on = stop_on
        self.accelerate = accelerate
        self.fixed = fixed

    @default_errstate
    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Fit by EM. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like of shape (n, d)
            An array, DataFrame, memory map, Dask collection, or array on a GPU.
        y : ignored
        sample_weight : array-like of shape (n,), optional
            How many times each row counts.
        labels : array-like of shape (n,), optional
            Each row's component where it is known, else -1.
        """
        return self._fit(open_source(X, sample_weight, labels, 2, self._start_columns()))

    @default_errstate
    def fit_predict(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Array:
        """`fit`, and return each row's component, (n,)."""
        source = open_source(X, sample_weight, labels, 2, self._start_columns())
        self._fit(source)
        found = self.labels_.copy() if hasattr(self, "labels_") else self._assign(source)
        return in_library_of(X, found)

    def iter_fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Iterator[FitStep]:
        """`fit`, yielding after each iteration of the winning start.

        A step has ``n_iter``, ``mixture`` and ``log_likelihood``. The estimator can be used
        at every step, and stays there if the loop is left.
        """
        steps = self._steps(X, sample_weight, labels)
        with closing(steps):  # NumPy's error state must not leak to the caller between steps.
            yield from iter(default_errstate(partial(next, steps, None)), None)

    def _steps(self, X: Any, sample_weight: Any, labels: Any) -> Generator[FitStep, None, None]:
        source = open_source(X, sample_weight, labels, 2, self._start_columns())
        with self._fitter(source) as fitter:
            for fit in fitter.steps():
                self._keep(fit, fitter)
                if fit.is_over or not fit.history:
                    self._finish(fit, source)
                if fit.history:
                    yield FitStep(self.n_iter_, self.mixture_, float(self.lower_bound_))

    @default_errstate
    def fit_batches(self, batches: Batches) -> Self:
        """Fit by exact EM to data that is read again at each iteration.

        Parameters
        ----------
        batches : collection, or function that returns a fresh iterator
            Each batch is a table (n, d), or a tuple of a table and its weights (n,).
        """
        return self._fit(BatchSource(batches, self._start_columns()))

    @default_errstate
    def partial_fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Take one step of online EM on a batch (n, d). An unfitted model is fitted to it."""
        is_fitted = hasattr(self, "means_")
        expected = self._columns() if is_fitted else self._start_columns()
        source = open_source(X, sample_weight, None, 0 if is_fitted else 2, expected)
        with rolled_back_on_failure(self):
            if is_fitted:
                self._step_online(source)
            else:
                self._fit(source)
            self.__dict__.pop("labels_", None)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model, without ``labels_``, to one .npz file at exactly this path."""
        _storage.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model that `save` wrote. No code in the file is ever run."""
        return _storage.load(cls, path)

    def to_sklearn(self) -> Any:
        """A fitted ``GaussianMixture`` that predicts the same, for tools that need that class."""
        return _conversion.to_sklearn(self)

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """An estimator with the parameters and the fit of a ``GaussianMixture``."""
        return _conversion.from_sklearn(cls, model)

    @classmethod
    def from_parameters(
        cls,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str = "full",
    ) -> Self:
        """A fitted estimator with weights (K,), means (K, d) and covariances of that type."""
        return _conversion.from_parameters(cls, weights, means, covariances, covariance_type)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _storage.VERSION_KEY: _storage.FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_storage.upgraded(state))

    def _start_columns(self) -> Columns:
        """The columns of any model that the next fit starts from."""
        if self.warm_start is True and hasattr(self, "means_"):
            return self._columns()
        return self.init_params._columns if isinstance(self.init_params, Mixture) else UNKNOWN

    def _fit(self, source: Source) -> Self:
        with shared_helpers(), self._fitter(source) as fitter:
            self._adopt(fitter.best(), fitter)
        return self

    def _adopt(self, fit: Fit, fitter: Fitter) -> None:
        self._keep(fit, fitter)
        fitter.survey.forget_samples()  # To make room for the labels.
        self._finish(fit, fitter.source)

    @contextmanager
    def _fitter(self, source: Source) -> Iterator[Fitter]:
        with rolled_back_on_failure(self):
            plan = make_plan(self, source)
            if self.warm_start and hasattr(self, "means_"):
                self._check_same_model(plan, source, "warm_start")
                if hasattr(self, "feature_names_in_") and source.columns.feature_names:
                    self._check_columns(source)
                # Under "auto", a change since the last data says nothing about this data.
                earlier = (
                    [] if plan.tol is None else [float(getattr(self, "lower_bound_", -np.inf))]
                )
                plan = replace(plan, resume=(self._parameters(), earlier))
            validate_data(self, source.header, skip_check_array=True)
            survey = Survey(source)
            with closing(reporter_for(self.verbose, self.verbose_interval)) as reporter:
                yield Fitter(survey, plan, reporter)

    def _keep(self, fit: Fit, fitter: Fitter) -> None:
        dtype, plan = fitter.source.dtype, fitter.plan
        self._write(fitter.in_order(fit.parameters), dtype)
        self.n_parameters_ = count_parameters(
            plan.model, plan.n_components, fitter.source.n_features, plan.fixed
        )
        self._units = fitter.source.columns.units
        self.converged_ = fit.converged
        self.n_iter_ = len(fit.history)
        self.lower_bound_ = dtype(fit.log_likelihood)
        self.lower_bounds_ = list(np.array(fit.history, dtype))
        self._stream = Stream.after(fit.maximize, fitter.source.census.weight).as_state()
        self.__dict__.pop("labels_", None)

    def _finish(self, fit: Fit, source: Source) -> None:
        if source.is_on_host:
            self.labels_ = self._assign(source)
        for message in filter(None, (fit.trouble, fit.remark)):
            warnings.warn(message, ConvergenceWarning, stacklevel=6)

    def _assign(self, source: Source) -> Array:
        return _scoring.evaluate(source, self._parameters().factors, BEST)

    def _check_same_model(self, plan: Plan, source: Source, caller: str) -> None:
        n_components, d = np.shape(self.means_)
        fitted_type = getattr(self, "_fitted_as", [self.covariance_type])[0]
        for is_same, difference in (
            (
                plan.n_components == n_components,
                f"n_components={n_components}, not {plan.n_components}",
            ),
            (
                plan.model == covariance_model(fitted_type),
                f"covariance_type={fitted_type!r}, not {self.covariance_type!r}",
            ),
            (source.n_features == d, f"{d} features, but X has {source.n_features}"),
        ):
            if not is_same:
                raise ValueError(
                    f"{caller} cannot carry on from the fitted model, which has {difference}."
                )

    def _checksum(self) -> int:
        return zlib.crc32(b"".join(a.astype("<f8").tobytes() for a in self._read("covariances_")))

    def _step_online(self, source: Source) -> None:
        self._check_columns(source)
        plan = make_plan(self, source)
        self._check_same_model(plan, source, "partial_fit")
        if source.census.n_rows == 0:
            return
        state = getattr(self, "_stream", {})
        stream = Stream.from_state(state)
        if state.get("checksum") != self._checksum():  # The attributes were edited by hand.
            stream.running = None
        dtype = self._dtype()
        parameters, log_likelihood = stream.step(source, plan, self._parameters(), dtype)
        self._write(parameters, dtype)
        self._stream = stream.as_state() | {"checksum": self._checksum()}
        self.n_iter_ = getattr(self, "n_iter_", 0) + 1
        self.lower_bound_ = dtype(log_likelihood)
        self.lower_bounds_ = [self.lower_bound_]
        self.converged_ = False


@contextmanager
def rolled_back_on_failure(estimator: Any) -> Iterator[None]:
    earlier = dict(vars(estimator))
    try:
        yield
    except (Exception, KeyboardInterrupt):
        vars(estimator).clear()
        vars(estimator).update(earlier)
        raise
