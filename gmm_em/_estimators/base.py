"""The fitting half of a mixture estimator: scikit-learn's protocol around the engine."""

import os
import zlib
from abc import abstractmethod
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.callback import with_callbacks
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import validate_data

from gmm_em._backends.records import BEST
from gmm_em._data.batches import Batches, BatchSource
from gmm_em._data.columns import UNKNOWN, Columns
from gmm_em._data.opening import open_source
from gmm_em._data.sources import Source
from gmm_em._data.training import TrainingData
from gmm_em._distribution import scoring
from gmm_em._distribution.mixture import Mixture, columns_of
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.fit import fit, fit_in_steps
from gmm_em._engine.reporting import Reporter, reporter_for
from gmm_em._engine.result import Result, Stop
from gmm_em._engine.start import Beginning, Start
from gmm_em._estimators import conversion, storage
from gmm_em._estimators.callbacks import Follower
from gmm_em._estimators.filling import remember_cells
from gmm_em._estimators.fitted import FittedMixture
from gmm_em._estimators.plan import Plan
from gmm_em._estimators.streaming import IMPORTED, state_after_fit, step_online, without_statistics
from gmm_em._models.covariance_models import covariance_model
from gmm_em._models.gaussian import GaussianModel
from gmm_em._runtime.arrays import Array, default_errstate, in_library_of
from gmm_em._runtime.threads import shared_helpers
from gmm_em._runtime.warning import warn
from gmm_em._starts.request import StartRequest
from gmm_em._starts.search.budget import Effort


class FitStep(NamedTuple):
    """One iteration of `EMGaussianMixture.iter_fit`."""

    n_iter: int
    mixture: Mixture  # after the M-step
    log_likelihood: float  # lower_bound_: with any prior, and a total for variational Bayes


class BaseMixture(FittedMixture):
    """A subclass gives the parameters, and the plan that they make."""

    _peer = "GaussianMixture"  # scikit-learn's estimator for the same model.
    max_iter: int
    init_params: Any
    warm_start: bool
    verbose: int | str
    verbose_interval: int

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
        **params
            With metadata routing, what the callbacks request, such as ``X_val``.
        """
        with self._followed(X, y, sample_weight, params) as follower:
            return self._fit(self._open_to_fit(X, sample_weight, labels), follower=follower)

    @with_callbacks
    @default_errstate
    def fit_predict(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        **params: Any,
    ) -> Array:
        """`fit`, and return each row's component, (n,)."""
        source = self._open_to_fit(X, sample_weight, labels)
        with self._followed(X, y, sample_weight, params) as follower:
            self._fit(source, follower=follower)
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

    def _steps(self, X: Any, sample_weight: Any, labels: Any) -> Generator[FitStep]:
        source = self._open_to_fit(X, sample_weight, labels)
        with self._fitting(source) as (data, plan, start, reporter):
            for result in fit_in_steps(data, start, plan.stopping, reporter):
                self._keep(result, data, plan, start)
                if result.is_final:
                    self._finish(result, data)
                if result.history:
                    yield FitStep(self.n_iter_, self.mixture_, float(self.lower_bound_))

    @with_callbacks
    @default_errstate
    def fit_batches(self, batches: Batches) -> Self:
        """Fit by exact EM to data that is read again at each iteration.

        Parameters
        ----------
        batches : collection, or function that returns a fresh iterator
            Each batch is a table (n, d), or a tuple of a table and its weights (n,).
        """
        with self._followed(None, None, None, {}) as follower:
            return self._fit(BatchSource(batches, self._start_columns()), follower=follower)

    @with_callbacks
    @default_errstate
    def partial_fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Take one step of online EM on a batch (n, d). An unfitted model is fitted to it."""
        is_fitted = hasattr(self, "means_")
        expected = self._columns() if is_fitted else self._start_columns()
        source = open_source(
            X, sample_weight, None, 0 if is_fitted else self._fewest_rows(), expected
        )
        with self._followed(X, y, sample_weight, {}, 0), rolled_back_on_failure(self):
            if is_fitted:
                self._step_online(source)
            else:
                self._fit(source)
            self.__dict__.pop("labels_", None)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model, without ``labels_``, to one .npz file at exactly this path."""
        storage.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model that `save` wrote. No code in the file is ever run."""
        return storage.load(cls, path)

    def to_sklearn(self) -> Any:
        """The same model as scikit-learn's own estimator, for tools that need that class."""
        return conversion.to_sklearn(self)

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """An estimator with the parameters and the fit of scikit-learn's own."""
        return conversion.from_sklearn(cls, model)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), storage.VERSION_KEY: storage.FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(storage.upgraded(state))

    def _start_columns(self) -> Columns:
        """The columns of any model that the next fit starts from."""
        if self.warm_start is True and hasattr(self, "means_"):
            return self._columns()
        return columns_of(mixture) if (mixture := self._start_mixture()) else UNKNOWN

    def _start_mixture(self) -> Mixture | None:
        return self.init_params if isinstance(self.init_params, Mixture) else None

    def _open_to_fit(self, X: Any, sample_weight: Any, labels: Any) -> Source:
        return open_source(X, sample_weight, labels, self._fewest_rows(), self._start_columns())

    def _fewest_rows(self) -> int:
        return 2

    @abstractmethod
    def _plan(self, source: Source) -> Plan: ...

    def _fit(
        self, source: Source, effort: Effort | None = None, follower: Follower | None = None
    ) -> Self:
        """With an ``effort``, a quick fit for another estimator's use: no labels or warnings."""
        with shared_helpers(), self._fitting(source, effort) as (data, plan, start, reporter):
            if follower:
                result = _followed_fit(follower, data, plan, start, reporter)
            else:
                result = fit(data, start, plan.stopping, reporter)
            self._keep(result, data, plan, start)
            if not effort:
                self._finish(result, data)
        return self

    @contextmanager
    def _fitting(
        self, source: Source, effort: Effort | None = None
    ) -> Iterator[tuple[TrainingData, Plan, Start, Reporter]]:
        """All that the engine needs. A failure inside leaves the estimator as it was."""
        with rolled_back_on_failure(self):
            plan, is_warm = self._plan(source), self.warm_start and hasattr(self, "means_")
            plan = plan.hurried(effort) if effort else plan
            if is_warm:
                self._check_same_model(plan, source, "warm_start")
            data = TrainingData(source)
            model = plan.model(data)
            request = plan.request(data, model)
            start = plan.start(request, self._resumed(plan, request) if is_warm else None)
            with closing(
                reporter_for(self.verbose, self.verbose_interval, plan.bound_scale)
            ) as reporter:
                yield data, plan, start, reporter

    def _resumed(self, plan: Plan, request: StartRequest) -> Beginning:
        # Under "auto", a change since the last data says nothing about this data.
        last = float(getattr(self, "lower_bound_", -np.inf)) / plan.bound_scale
        parameters = self._carried_on(plan, request.data.totals.weight)
        return request.beginning(parameters, True, [] if plan.stopping.tol is None else [last])

    def _as_fitted(self, plan: Plan, data: TrainingData) -> Beginning:
        """For refits to the same rows: the fitted parameters, under the blur that the fit had."""
        start = self._carried_on(plan, data.totals.weight)
        beginning = plan.request(data, plan.model(data)).beginning(start, is_near=True)
        blur, model = self._fitted_blur(), beginning.model
        if isinstance(model, GaussianModel) and model.row_weight and blur is not None:
            model = replace(model, blur=blur)
        return beginning._replace(model=model)

    def _carried_on(self, plan: Plan, weight: float) -> Parameters:
        """The fitted parameters for rows of this weight, less any noise that the plan lacks."""
        parameters = self._parameters()
        if hasattr(self, "noise_weight_") and not plan.noise:
            return parameters.changed(weights=parameters.weights / parameters.weights.sum())
        return parameters

    def _keep(self, result: Result, data: TrainingData, plan: Plan, start: Start) -> None:
        source, parameters = data.source, result.parameters
        validate_data(self, source.header, skip_check_array=True)
        order = start.order(parameters)
        self._write(parameters.take(order), source.dtype, result.model)
        self._keep_columns(source.columns)
        self.n_parameters_ = self._count_parameters(result.model)
        self.converged_ = result.stop is Stop.CONVERGED
        self.n_iter_ = len(result.history)
        self.lower_bound_ = source.dtype(result.objective * plan.bound_scale)
        self.lower_bounds_ = list(
            np.multiply(result.history, plan.bound_scale).astype(source.dtype)
        )
        self._stream = state_after_fit(plan, data, result, order)
        if self._stream.keys() != without_statistics(self._stream).keys():
            self._stream["checksum"] = self._checksum()
        for name in "labels_", "_cells":
            self.__dict__.pop(name, None)

    def _finish(self, result: Result, data: TrainingData) -> None:
        remember_cells(self, data)
        if data.source.host_block:
            data.forget_subsamples()  # To make room for the labels.
            self.labels_ = self._assign(data.source)
        if result.warning:
            warn(result.warning, ConvergenceWarning)

    def _assign(self, source: Source) -> Array:
        return scoring.evaluate(source, self._densities(), BEST)

    def _check_same_model(self, plan: Plan, source: Source, caller: str) -> None:
        n_components, d = np.shape(self.means_)
        fitted_type, q = self._fitted_type(), np.shape(getattr(self, "loadings_", ()))[-1]
        for is_same, difference in (
            (
                plan.n_components == n_components,
                f"n_components={n_components}, not {plan.n_components}",
            ),
            (
                plan.covariance_model == covariance_model(fitted_type, min(d, 1)),
                f"covariance_type={fitted_type!r}, not {self.covariance_type!r}",
            ),
            (getattr(plan, "n_factors", None) in (None, q), f"n_factors={q}"),
            (source.n_features == d, f"{d} features, but X has {source.n_features}"),
            (source.columns.n_levels == self._columns().n_levels, "other categorical columns"),
        ):
            if not is_same:
                raise ValueError(
                    f"{caller} cannot carry on from the fitted model, which has {difference}."
                )
        if hasattr(self, "feature_names_in_") and source.columns.whole.feature_names:
            self._check_columns(source, self._columns())

    def _checksum(self) -> int:
        arrays = *self._read("covariances_")[:3], *getattr(self, "category_probabilities_", ())
        return reduce(
            lambda total, part: zlib.crc32(np.ascontiguousarray(part, "<f8"), total), arrays, 0
        )

    def _step_online(self, source: Source) -> None:
        self._check_columns(source, self._columns())
        plan = self._plan(source)
        self._check_same_model(plan, source, "partial_fit")
        if source.totals.n_rows == 0:
            return
        state, dtype = {**IMPORTED, **getattr(self, "_stream", {})}, self._dtype()
        if state.get("checksum") != self._checksum():  # The attributes were edited by hand.
            state = without_statistics(state)
        parameters = self._carried_on(plan, state["weight"] + source.totals.weight)
        state, step, model = step_online(state, source, plan, parameters, dtype)
        self._write(step.after, dtype, model)
        self._stream = state | {"checksum": self._checksum()}
        self.n_iter_ = getattr(self, "n_iter_", 0) + 1
        self.lower_bound_ = dtype(step.objective * plan.bound_scale)
        self.lower_bounds_ = [self.lower_bound_]
        self.converged_ = False


def _followed_fit(
    follower: Follower, data: TrainingData, plan: Plan, start: Start, reporter: Reporter
) -> Result:
    """Each iteration of the winning run is a task, after which a callback may stop the fit."""
    follower.begin_subtask("iteration")
    for result in fit_in_steps(data, start, plan.stopping, reporter):
        keep = partial(BaseMixture._keep, result=result, data=data, plan=plan, start=start)
        if follower.end(keep) or result.is_final:
            break
        follower.begin_subtask("iteration")
    return result


@contextmanager
def rolled_back_on_failure(estimator: Any) -> Iterator[None]:
    earlier = dict(vars(estimator))
    try:
        yield
    except Exception, KeyboardInterrupt:
        vars(estimator).clear()
        vars(estimator).update(earlier)
        raise
