"""What an estimator keeps for `partial_fit`, as plain values and arrays, and one step from it."""

from typing import Any

import numpy as np

from gmm_em._backends.statistics import Statistics
from gmm_em._data.sources import Source
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.online import Stream, online_step
from gmm_em._engine.result import Result
from gmm_em._estimators.plan import Plan
from gmm_em._models.floor import constant_columns, floor_after_batch, floor_without_rows
from gmm_em._models.gaussian import implied_statistics
from gmm_em._models.protocol import Step
from gmm_em._models.regularisers import choose_regulariser

State = dict[str, Any]
_IMPORTED_WEIGHT = 1000.0  # What a model that was not fitted here is taken to have seen.


def state_after_fit(result: Result, weight: float) -> State:
    regulariser = result.model.regulariser
    floor = regulariser.variances if regulariser.keeps_climb else None
    return {"weight": weight, "first_weight": weight, "floor": floor}


def step_online(
    state: State, batch: Source, plan: Plan, parameters: Parameters, dtype: Any
) -> tuple[State, Step]:
    """``state`` has no statistics if the parameters are all that is known of the earlier rows."""
    d, floor = batch.n_features, state.get("floor")
    was_constant = np.zeros(d, bool)
    if plan.reg_covar is None:
        floor = floor_without_rows(parameters) if floor is None or len(floor) != d else floor
        was_constant = constant_columns(floor, parameters, dtype)
        floor = floor_after_batch(floor, parameters, batch, dtype)
    model = plan.bare_model(choose_regulariser(plan.reg_covar, lambda: floor))
    if "sums" in state:
        running = Statistics(state["centres"], state["sums"], state["squares"], 0.0)
    else:
        running = implied_statistics(*parameters[:3], model)
        model.geometry.diagonals(running.squares)[:, was_constant] = 0  # That was only the floor.
    weights = (state.get(name, _IMPORTED_WEIGHT) for name in ("weight", "first_weight"))
    stream, step = online_step(Stream(running, *weights), batch, model, parameters)
    running = stream.running
    statistics = {"centres": running.centres, "sums": running.sums, "squares": running.squares}
    return {
        "weight": stream.weight,
        "first_weight": stream.first_weight,
        "floor": floor,
        **statistics,
    }, step
