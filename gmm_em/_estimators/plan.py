"""From an estimator's parameters to a model and a start."""

import math
import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np

from gmm_em._data.columns import Columns
from gmm_em._data.sources import Source
from gmm_em._data.tables import read_table
from gmm_em._data.training import TrainingData
from gmm_em._distribution.geometry import DIAG, Geometry
from gmm_em._distribution.loadings import FACTORS
from gmm_em._distribution.mixture import Mixture, columns_of, parameters_of
from gmm_em._distribution.noise import Noise
from gmm_em._distribution.parameters import standing_alone
from gmm_em._distribution.validation import (
    WEIGHT_ROUNDING,
    checked_array,
    checked_stack,
    checked_weights,
)
from gmm_em._engine.start import Beginning, Start
from gmm_em._engine.stopping import AUTO_TOL, ROUGH_MARGIN, Stopping
from gmm_em._estimators.arguments import Arguments
from gmm_em._models.covariance_models import MODELS, CovarianceModel, covariance_model
from gmm_em._models.floor import measure_floor
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.given import NOTHING_FIXED, NOTHING_GIVEN, Fixed, Given, Held
from gmm_em._models.levels import AUTO_SMOOTHING, LEAST_SMOOTHING, LevelModel
from gmm_em._models.prior import Prior, pseudo_rows
from gmm_em._models.protocol import Model
from gmm_em._models.regularisers import choose_regulariser
from gmm_em._models.safeguards import noise_box
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.memory import require_memory
from gmm_em._starts.choice import choose_start
from gmm_em._starts.moments import sample_moments
from gmm_em._starts.named import NAMED_STARTS
from gmm_em._starts.request import StartRequest
from gmm_em._starts.search.budget import USUAL_EFFORT, Effort

_INITIAL_VALUES = {
    "weights": "weights_init",
    "means": "means_init",
    "covariances": "precisions_init",
}
type Measures = dict[str, Any]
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
    random_state: Any
    given: Given = NOTHING_GIVEN
    fixed: Fixed = NOTHING_FIXED
    prior: Prior | None = None
    noise: bool | float = False
    n_levels: tuple[int, ...] = ()
    effort: Effort = USUAL_EFFORT
    bound_scale: float = 1.0  # What the objective per row is multiplied by, for lower_bound_.

    def model(self, data: TrainingData) -> Model:
        self._check_rows(data)
        coverage = data.coverage if self.stopping.tol is None or self.stopping.accelerate else None
        return self.model_from(self.measure(data), data.n_features, data.totals.weight, coverage)

    def model_from(
        self, measures: Measures, d: int, weight: float, coverage: Array | None = None
    ) -> Model:
        """The model for rows of this total weight."""
        prior = noise = None
        if self.prior:
            moments = partial(operator.itemgetter("mean", "covariance"), measures)
            prior = pseudo_rows(self.prior, self.covariance_model, self.n_components, d, moments)
        regulariser = choose_regulariser(
            self.reg_covar, lambda: prior.least_variances(weight) if prior else measures["floor"]
        )
        if self.noise:
            density = None if self.noise is True else self.noise
            noise = Noise.around(measures["low"], measures["high"], regulariser.variances, density)
        smoothing = AUTO_SMOOTHING if self.reg_covar is None else LEAST_SMOOTHING
        levels = (
            LevelModel(self.n_levels, smoothing * measures["row_weight"]) if self.n_levels else None
        )
        return GaussianModel(
            self.covariance_model, regulariser, self.fixed, prior, noise, levels, coverage
        )

    def measure(self, data: TrainingData) -> Measures:
        """What the model needs to know of the data beforehand."""
        found: Measures = {"row_weight": data.totals.row_weight} if self.n_levels else {}
        if self.reg_covar is None and not self.prior:
            found["floor"] = data.remembered(measure_floor)
        if self.noise:
            found["low"], found["high"] = noise_box(data, self.reg_covar is None)
        if self.prior and not self.prior.mixture:
            is_dense = self.covariance_model.geometry.is_dense
            found["mean"], found["covariance"] = data.remembered(sample_moments, is_dense)
        return found

    def request(self, data: TrainingData, model: Model) -> StartRequest:
        return StartRequest(
            data, model, self.n_components, self.given, self.n_init, self.random_state
        )

    def start(self, request: StartRequest, resumed: Beginning | None = None) -> Start:
        return choose_start(request, self.init, resumed, self.effort)

    def hurried(self, effort: Effort) -> Self:
        """With this effort and, if that is rough, a run that stops well short of the optimum."""
        stopping = self.stopping._replace(margin=ROUGH_MARGIN) if effort.is_rough else self.stopping
        return replace(self, effort=effort, stopping=stopping)

    @property
    def keeps_statistics(self) -> bool:
        """Whether `partial_fit` needs them, since the parameters hold a prior's rows too."""
        return bool(self.prior)

    def _check_rows(self, data: TrainingData) -> None:
        n_components, totals = self.n_components, data.totals
        if totals.n_rows < n_components and not (self.prior and self.prior.mixture):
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
    read.common()
    read.require("prior", isinstance(estimator.prior, Prior | None), "a Prior or None")
    if estimator.prior and source.n_features == 0:
        raise ValueError("A prior is for numeric columns, and X has none.")
    noise = _noise(read)
    if model.geometry is FACTORS and estimator.precisions_init is not None:
        raise ValueError("covariance_type='factor' cannot be combined with precisions_init.")
    geometry = DIAG if model.geometry is FACTORS else model.geometry  # Its start has no loadings.
    given, init = _given(read, geometry, n_components, source, bool(noise)), "auto"
    if not isinstance(estimator.init_params, Mixture):
        init = read.option("init_params", ("auto", *NAMED_STARTS), " or a Mixture")
    return Plan(
        n_components=n_components,
        covariance_model=model,
        reg_covar=read.amount("reg_covar"),
        stopping=read_stopping(read, read.option("stop_on", AUTO_TOL)),
        init=None if init == "auto" else init,
        n_init=read.count("n_init", 1),
        given=given,
        fixed=_fixed(read, given, model, n_components, bool(noise)),
        prior=estimator.prior,
        noise=noise,
        n_levels=source.columns.n_levels,
        random_state=read.random_state(),
    )


def read_stopping(read: Arguments, stop_on: str) -> Stopping:
    tol = read.amount("tol")
    accelerate = (
        tol is None if read.is_auto("accelerate") else read.flag("accelerate", " or 'auto'")
    )
    return Stopping(stop_on, tol, read.count("max_iter", 0), accelerate)


def _noise(read: Arguments) -> bool | float:
    value = read.estimator.noise
    if isinstance(value, bool | np.bool_):
        return bool(value)
    read.require(
        "noise",
        isinstance(value, Real) and 0 < float(value) < math.inf,
        "a bool or a positive density",
    )
    return float(value)


def _given(
    read: Arguments, geometry: Geometry, n_components: int, source: Source, has_noise: bool
) -> Given:
    estimator, d = read.estimator, source.n_features
    weights = means = covariances = None
    for name, mixture in (
        ("prior", estimator.prior and estimator.prior.mixture),
        ("init_params", estimator.init_params),
    ):
        if isinstance(mixture, Mixture):
            if mixture.means.shape != (n_components, d):
                raise ValueError(
                    f"{name} holds a {mixture!r}, but n_components={n_components} and X has {d} "
                    "columns."
                )
            columns_of(mixture).check_names(source.columns)
            weights, means, covariances = parameters_of(mixture).converted(geometry)[:3]
    for name in _INITIAL_VALUES.values():
        read.require(name, not np.isscalar(getattr(estimator, name)), "an array-like or None")
    if estimator.weights_init is not None:
        weights = checked_weights(estimator.weights_init, n_components, may_fall_short=has_noise)
    if estimator.means_init is not None:
        means = estimator.means_init
        if np.shape(means) == (n_components, d):  # A table, with names and times as X has them.
            table = read_table(means, expected=Columns(*source.columns[:2]))
            source.columns.check_names(table.columns, "means_init")
            means = table.block.rows
        means = checked_array(means, "means", (n_components, d))
    if estimator.precisions_init is not None:
        precisions = checked_stack(
            estimator.precisions_init, geometry, n_components, d, "precision"
        )
        covariances = standing_alone(precisions, geometry, d).precisions
    return Given(weights, means, covariances)


def _fixed(
    read: Arguments, given: Given, model: CovarianceModel, n_components: int, has_noise: bool
) -> Fixed:
    asked = read.estimator.fixed
    asked = (asked,) if isinstance(asked, str) else asked
    expected = f"a collection of names among {list(Given._fields)}, or a mapping from them to "
    expected += f"positions below {n_components}"
    read.require(
        "fixed",
        isinstance(asked, Collection) and all(name in Given._fields for name in asked),
        expected,
    )
    found = {}
    for name in asked:
        positions = np.ravel(asked[name] if isinstance(asked, Mapping) else range(n_components))
        if positions.size == 0:
            continue
        is_valid = (
            positions.dtype.kind in "iu"
            and -n_components <= positions.min() <= positions.max() < n_components
        )
        read.require("fixed", bool(is_valid), expected)
        if (values := getattr(given, name)) is None:
            raise ValueError(f"fixed holds {name!r}, so {_INITIAL_VALUES[name]} must be given.")
        is_fixed = np.isin(np.arange(n_components), positions % n_components)
        if name == "covariances" and "E" in model.letters and not is_fixed.all():
            raise ValueError(
                f"covariance_type={read.estimator.covariance_type!r} ties the covariances to each "
                "other, so fixed must hold all of them or none."
            )
        if name == "weights" and has_noise and values[is_fixed].sum() > 1 - WEIGHT_ROUNDING:
            raise ValueError(
                "The fixed weights leave nothing for the noise: they must sum to less than one."
            )
        found[name] = Held(values, is_fixed[: len(values)])
    return Fixed(**found)
