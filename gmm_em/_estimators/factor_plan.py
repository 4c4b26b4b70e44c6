"""The plan for ``covariance_type="factor"``."""

import math
from dataclasses import dataclass, replace
from typing import Any

from gmm_em._data.sources import Source
from gmm_em._data.training import TrainingData
from gmm_em._engine.start import Beginning, Start
from gmm_em._estimators.arguments import Arguments
from gmm_em._estimators.plan import Measures, Plan
from gmm_em._models.covariance_models import MODELS, LowRank
from gmm_em._models.factors import FactorModel, residual_floor
from gmm_em._models.floor import measure_floor
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.protocol import Model
from gmm_em._models.regularisers import Floor, choose_regulariser
from gmm_em._runtime.arrays import Array
from gmm_em._starts.choice import AroundMeans, Dividing, Named, Ready, Searched
from gmm_em._starts.principal_axes import FromAxes
from gmm_em._starts.request import StartRequest


@dataclass(frozen=True)
class FactorPlan(Plan):
    n_factors: int | None = None

    def model_from(
        self, measures: Measures, d: int, weight: float, coverage: Array | None = None
    ) -> Model:
        regulariser = choose_regulariser(self.reg_covar, lambda: measures["floor"])
        return FactorModel(LowRank(self.n_factors or 1), regulariser)

    def measure(self, data: TrainingData) -> Measures:
        return {"floor": data.remembered(residual_floor)} if self.reg_covar is None else {}

    def start(self, request: StartRequest, resumed: Beginning | None = None) -> Start:
        if resumed:
            return Ready(resumed._replace(last_gain=math.inf if self.effort.is_rough else 0.0))
        # The search sees a wide table in a few directions. The other starts see every column.
        is_searched = self.init is None and self.given.means is None
        floor = Floor(request.data.remembered(measure_floor if is_searched else residual_floor))
        plain = replace(
            request, model=GaussianModel(MODELS["full" if is_searched else "diag"], floor)
        )
        groups: Dividing = Searched(plain, self.effort)
        if not is_searched:
            groups = Named(plain, self.init) if self.init else AroundMeans(plain)
        return FromAxes(request, groups, self.n_factors, self.effort.is_rough)


def with_factors(plan: Plan, estimator: Any, source: Source) -> FactorPlan:
    read, d = Arguments(estimator), source.n_features
    n_factors = None if read.is_auto("n_factors") else read.count("n_factors", 1, "'auto' or ")
    if n_factors and n_factors >= max(d, 2):
        raise ValueError(f"n_factors={n_factors} must be below the number of columns, {d}.")
    refused = {
        "categorical columns": plan.n_levels,
        "a prior": plan.prior,
        "noise": plan.noise,
        "fixed values": any(plan.fixed),
        "weights_init": estimator.weights_init is not None,
        "accelerate=True": plan.stopping.accelerate and not read.is_auto("accelerate"),
    }
    if found := [name for name, is_asked in refused.items() if is_asked]:
        raise ValueError(f"covariance_type='factor' cannot be combined with {found[0]}.")
    plan = replace(plan, stopping=plan.stopping._replace(accelerate=False))
    return FactorPlan(**vars(plan), n_factors=n_factors)
