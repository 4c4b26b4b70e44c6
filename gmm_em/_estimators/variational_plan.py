"""From VariationalGaussianMixture's parameters to a model and a start."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gmm_em._data.sources import Source
from gmm_em._data.training import TrainingData
from gmm_em._distribution.geometry import DIAG, FULL, GEOMETRIES, Geometry
from gmm_em._distribution.parameters import Parameters, standing_alone
from gmm_em._distribution.sampling import seed_from
from gmm_em._distribution.validation import checked_array, checked_stack
from gmm_em._engine.start import Beginning, Start
from gmm_em._estimators.arguments import Arguments
from gmm_em._estimators.plan import Measures, Plan, read_stopping
from gmm_em._models.covariance_models import covariance_model
from gmm_em._models.floor import measure_floor
from gmm_em._models.regularisers import Floor, choose_regulariser
from gmm_em._models.variational import Hyperparameters, VariationalModel
from gmm_em._runtime.arrays import Array
from gmm_em._starts.choice import Pruned
from gmm_em._starts.moments import sample_moments
from gmm_em._starts.named import NAMED_STARTS
from gmm_em._starts.request import StartRequest
from gmm_em._starts.search.pruning import surviving_groups

_PROCESS = "dirichlet_process"
_KEPT_DIGITS = 1e-13  # For each row. A prior scale this far from singular outweighs any rounding.


@dataclass(frozen=True, kw_only=True)
class VariationalPlan(Plan):
    hyperparameters: Hyperparameters  # With None for a mean or scale that follows the data.
    follows_groups: tuple[bool, bool]  # Whether the scale, and the mean's precision, are "auto".
    seed: int  # For the search.

    __hash__ = object.__hash__  # So that the data can remember this plan's groups.

    def measure(self, data: TrainingData) -> Measures:
        follows = any(self.follows_groups)
        return self._measures(data, self._groups(data, 0) if follows else None)

    def _groups(self, data: TrainingData, attempt: int) -> Parameters:
        return data.remembered(_find_groups, self, self.seed + attempt)

    def _measures(self, data: TrainingData, groups: Parameters | None) -> Measures:
        geometry, prior, d = self.covariance_model.geometry, self.hyperparameters, data.n_features
        mean, covariance = data.remembered(sample_moments, geometry.is_dense, False)
        stack, origin = covariance[None].copy(), FULL if geometry.is_dense else DIAG
        found: Measures = {"mean": mean}
        if groups:
            sizes = geometry.per_matrix(groups.weights)
            within = (sizes * groups.covariances).sum(axis=0, keepdims=True) * np.ones(d)
            factors = standing_alone(within, origin, d).densities.precision_factors
            shifts = origin.times(
                factors, groups.means - (mean if prior.mean is None else prior.mean)
            )
            # As if the groups' means had been drawn from the prior.
            found["mean_precision"] = 1 / max(np.square(shifts).mean(), 1)
            stack = within * prior.degrees_of_freedom if self.follows_groups[0] else stack
        if self.reg_covar is None:
            found["floor"] = data.remembered(measure_floor)
            Floor(found["floor"], _KEPT_DIGITS * data.totals.n_rows)(stack, origin)
        return found | {"covariance": geometry.pooled(stack)}

    def model_from(
        self, measures: Measures, d: int, weight: float, coverage: Array | None = None
    ) -> VariationalModel:
        prior = self.hyperparameters
        prior = prior._replace(
            mean=measures["mean"][None] if prior.mean is None else prior.mean,
            scale=measures["covariance"] if prior.scale is None else prior.scale,
            mean_precision=measures["mean_precision"]
            if self.follows_groups[1]
            else prior.mean_precision,
        )
        regulariser = choose_regulariser(self.reg_covar, lambda: measures["floor"])
        return VariationalModel(
            self.covariance_model,
            regulariser,
            hyperparameters=prior,
            weight=weight,
            coverage=coverage,
        )

    @property
    def keeps_statistics(self) -> bool:
        return True

    def start(self, request: StartRequest, resumed: Beginning | None = None) -> Start:
        if resumed or self.init:
            return super().start(request, resumed)
        return Pruned(request, partial(self._groups, request.data))


def _find_groups(data: TrainingData, plan: VariationalPlan, seed: int) -> Parameters:
    def model_for(groups: Parameters) -> VariationalModel:
        return plan.model_from(plan._measures(data, groups), data.n_features, data.totals.weight)

    return surviving_groups(data, plan.covariance_model, plan.n_components, model_for, seed)


def make_variational_plan(estimator: Any, source: Source) -> VariationalPlan:
    read, d = Arguments(estimator), source.n_features
    n_components = read.count("n_components", 1)
    model = covariance_model(read.option("covariance_type", GEOMETRIES))
    init = read.option("init_params", ("auto", *NAMED_STARTS))
    stopping, weight = read_stopping(read, "likelihood"), source.totals.weight or 1.0
    read.common()
    return VariationalPlan(
        n_components=n_components,
        covariance_model=model,
        reg_covar=read.amount("reg_covar"),
        stopping=stopping._replace(tol=stopping.tol and stopping.tol / weight),
        init=None if init == "auto" else init,
        n_init=read.count("n_init", 1),
        random_state=read.random_state(),
        bound_scale=weight,
        follows_groups=(read.is_auto("covariance_prior"), read.is_auto("mean_precision_prior")),
        seed=seed_from(read.random_state()) if init == "auto" else 0,
        hyperparameters=Hyperparameters(
            n_components,
            read.option("weight_concentration_prior_type", (_PROCESS, "dirichlet_distribution"))
            == _PROCESS,
            read.positive("weight_concentration_prior", 1 / n_components),
            1.0
            if read.is_auto("mean_precision_prior")
            else read.positive("mean_precision_prior", 1.0),
            _mean(read, d),
            _degrees_of_freedom(read, d),
            _scale(read, model.geometry, d),
        ),
    )


def _mean(read: Arguments, d: int) -> Any:
    mean = read.estimator.mean_prior
    read.require("mean_prior", not np.isscalar(mean), "an array-like or None")
    return None if mean is None else checked_array(mean, "mean_prior", (d,))[None]


def _degrees_of_freedom(read: Arguments, d: int) -> float:
    freedom = read.positive("degrees_of_freedom_prior", d)
    if freedom <= d - 1:
        raise ValueError(
            f"The parameter 'degrees_of_freedom_prior' should be greater than {d - 1}, but got "
            f"{freedom:.3f}."
        )
    return freedom


def _scale(read: Arguments, geometry: Geometry, d: int) -> Any:
    if (scale := read.estimator.covariance_prior) is None or read.is_auto("covariance_prior"):
        return None
    if np.isscalar(scale):
        read.positive("covariance_prior", 1.0)
    shape = (d, d) if geometry.is_dense else (d,) if geometry is DIAG else ()
    stack = checked_array(scale, f"{geometry.name} covariance_prior", shape)
    stack = stack.reshape(geometry.public_shape(1, d))
    return checked_stack(stack, geometry, 1, d, "covariance_prior")
