"""From an estimator's parameters to a model and a start."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gmm_em._data.sources import Source
from gmm_em._data.tables import read_table
from gmm_em._data.training import TrainingData
from gmm_em._distribution.geometry import Geometry
from gmm_em._distribution.mixture import Mixture, columns_of, parameters_of
from gmm_em._distribution.parameters import standing_alone
from gmm_em._distribution.validation import checked_array, checked_stack, checked_weights
from gmm_em._engine.stopping import AUTO_TOL, Stopping
from gmm_em._estimators.arguments import Arguments
from gmm_em._models.covariance_models import MODELS, CovarianceModel, covariance_model
from gmm_em._models.floor import measure_floor
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.given import Given
from gmm_em._models.regularisers import Regulariser, choose_regulariser
from gmm_em._runtime.memory import require_memory
from gmm_em._starts.named import NAMED_STARTS
from gmm_em._starts.request import StartRequest

_INITIAL_VALUES = {
    "weights": "weights_init",
    "means": "means_init",
    "covariances": "precisions_init",
}
_COPIES = 8  # Of the parameters, with their factors and sums, that even plain EM holds at once.


@dataclass(frozen=True)
class Plan:
    """The parameters, validated. None stands for "auto"."""

    n_components: int
    covariance_model: CovarianceModel
    reg_covar: float | None
    stopping: Stopping
    init: str | None
    n_init: int
    given: Given
    fixed: Given
    random_state: Any

    def model(self, data: TrainingData) -> GaussianModel:
        self._check_rows(data)
        regulariser = choose_regulariser(self.reg_covar, lambda: data.remembered(measure_floor))
        coverage = data.coverage if self.stopping.tol is None or self.stopping.accelerate else None
        # With explicit values only the likelihood counts, as in GaussianMixture.
        return replace(
            self.bare_model(regulariser), coverage=coverage, is_guarded=self.reg_covar is None
        )

    def bare_model(self, regulariser: Regulariser) -> GaussianModel:
        return GaussianModel(self.covariance_model, regulariser, self.fixed)

    def request(self, data: TrainingData, model: GaussianModel) -> StartRequest:
        return StartRequest(
            data, model, self.n_components, self.given, self.n_init, self.random_state
        )

    def _check_rows(self, data: TrainingData) -> None:
        n_components, totals = self.n_components, data.totals
        if totals.n_rows < n_components:
            raise ValueError(
                f"Expected n_samples >= n_components but got n_components = {n_components}, "
                f"n_samples = {totals.n_rows}"
            )
        if totals.last_label >= n_components:
            raise ValueError(
                f"labels must be below n_components={n_components}, got {totals.last_label}."
            )
        geometry, d = self.covariance_model.geometry, data.n_features
        require_memory(
            8 * _COPIES * (math.prod(geometry.stack_shape(n_components, d)) + n_components * d),
            f"Fitting {n_components} {geometry.name} components to {d} columns",
            "Use fewer components or columns, or a simpler covariance_type such as 'diag'.",
        )


def make_plan(estimator: Any, source: Source) -> Plan:
    read = Arguments(estimator)
    n_components = read.count("n_components", 1)
    model = covariance_model(read.option("covariance_type", MODELS), source.n_features)
    read.flag("warm_start")
    read.verbose()
    read.count("verbose_interval", 1)
    given, init = _given(read, model.geometry, n_components, source), "auto"
    if not isinstance(estimator.init_params, Mixture):
        init = read.option("init_params", ("auto", *NAMED_STARTS), " or a Mixture")
    return Plan(
        n_components=n_components,
        covariance_model=model,
        reg_covar=read.amount("reg_covar"),
        stopping=_stopping(read),
        init=None if init == "auto" else init,
        n_init=read.count("n_init", 1),
        given=given,
        fixed=_fixed(read, given),
        random_state=read.random_state(),
    )


def _stopping(read: Arguments) -> Stopping:
    tol = read.amount("tol")
    accelerate = (
        tol is None if read.is_auto("accelerate") else read.flag("accelerate", " or 'auto'")
    )
    return Stopping(read.option("stop_on", AUTO_TOL), tol, read.count("max_iter", 0), accelerate)


def _given(read: Arguments, geometry: Geometry, n_components: int, source: Source) -> Given:
    estimator, d = read.estimator, source.n_features
    weights = means = covariances = None
    if isinstance(mixture := estimator.init_params, Mixture):
        if mixture.means.shape != (n_components, d):
            raise ValueError(
                f"init_params is a {mixture!r}, but n_components={n_components} and X has {d} "
                "columns."
            )
        columns_of(mixture).check_names(source.columns)
        weights, means, covariances = parameters_of(mixture).converted(geometry)[:3]
    for name in _INITIAL_VALUES.values():
        read.require(name, not np.isscalar(getattr(estimator, name)), "an array-like or None")
    if estimator.weights_init is not None:
        weights = checked_weights(estimator.weights_init, n_components)
    if estimator.means_init is not None:
        means = estimator.means_init
        if np.shape(means) == (n_components, d):  # A table, with names and times as X has them.
            table = read_table(means, expected=source.columns)
            source.columns.check_names(table.columns, "means_init")
            means = table.block.rows
        means = checked_array(means, "means", (n_components, d))
    if estimator.precisions_init is not None:
        precisions = checked_stack(
            estimator.precisions_init, geometry, n_components, d, "precision"
        )
        covariances = standing_alone(precisions, geometry, d).precisions
    return Given(weights, means, covariances)


def _fixed(read: Arguments, given: Given) -> Given:
    names = read.estimator.fixed
    names = (names,) if isinstance(names, str) else names
    is_valid = isinstance(names, Collection) and not isinstance(names, Mapping)
    is_valid = is_valid and all(name in Given._fields for name in names)
    read.require("fixed", is_valid, f"a collection of names among {list(Given._fields)}")
    for name in names:
        if getattr(given, name) is None:
            raise ValueError(f"fixed holds {name!r}, so {_INITIAL_VALUES[name]} must be given.")
    return Given(**{name: getattr(given, name) for name in names})
