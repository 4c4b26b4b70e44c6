"""What an estimator keeps for `partial_fit`, as plain values and arrays, and one step from it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gmm_em._backends.statistics import Statistics
from gmm_em._data.blocks import Block
from gmm_em._data.columns import Columns
from gmm_em._data.in_memory import DerivedSource
from gmm_em._data.sources import Source
from gmm_em._data.subsample import fill_gaps
from gmm_em._data.training import TrainingData
from gmm_em._distribution.geometry import DIAG, FULL
from gmm_em._distribution.loadings import FACTORS
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.online import Stream, online_step
from gmm_em._engine.result import Result
from gmm_em._estimators.plan import Plan
from gmm_em._models.covariance_models import MODELS
from gmm_em._models.floor import (
    constant_columns,
    floor_after_batch,
    floor_without_rows,
    measure_floor,
)
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.protocol import Model
from gmm_em._models.regularisers import Floor, StackedFloor
from gmm_em._models.step import Step
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.warning import warn
from gmm_em._starts.partitions import partition_statistics
from gmm_em._starts.search.budget import Effort
from gmm_em._starts.search.search import Search

type State = dict[str, Any]
# What a model that was not fitted here is taken to have seen.
IMPORTED = frozendict(weight=1000.0, first_weight=1000.0)
_STATISTICS = "centres", "sums", "squares", "noise_count", "level_counts"


def state_after_fit(plan: Plan, data: TrainingData, result: Result, order: Array) -> State:
    weight, regulariser = data.totals.weight, result.model.regulariser
    state = {"weight": weight, "first_weight": weight, **plan.measure(data)}
    state["has_labels"] = bool(data.totals.n_labelled)
    state["floor"] = regulariser.variances if "floor" in state else None
    if isinstance(model := result.model, GaussianModel) and model.blur is not None:
        state |= {"blur": model.blur[order], "row_weight": model.row_weight}
    if plan.keeps_statistics and result.statistics:
        state |= _as_state(result.statistics.take(order) * (1 / weight))
    return state


def without_statistics(state: State) -> State:
    """What still holds when the components have been changed by hand."""
    return {
        name: value
        for name, value in state.items()
        if name not in (*_STATISTICS, "blur", "recent", "tie_floors")
    }


def step_online(
    state: State, batch: Source, plan: Plan, parameters: Parameters, dtype: Any
) -> tuple[State, Step, Model]:
    """``state`` has no statistics if the parameters are all that is known of the earlier rows."""
    d = batch.n_features
    was_constant = np.zeros(d, bool)
    if plan.reg_covar is None and not plan.keeps_statistics:
        floor = state.get("floor")
        floor = floor_without_rows(parameters) if floor is None or len(floor) != d else floor
        was_constant = constant_columns(floor, parameters, dtype)
        state["floor"] = floor_after_batch(floor, was_constant, parameters, batch, dtype)
    try:
        model = plan.model_from(state, d, state["weight"] + batch.totals.weight)
    except KeyError:
        raise ValueError(
            "partial_fit needs what fit measures for a prior or for noise, and this model was "
            "imported, or fitted without them. Call fit first."
        ) from None
    if isinstance(model, GaussianModel) and isinstance(floor := model.regulariser, Floor):
        if "blur" in state:
            model = replace(model, blur=state["blur"], row_weight=state["row_weight"])
        if "tie_floors" in state:
            model = replace(
                model, regulariser=StackedFloor(floor.variances, stack=state["tie_floors"])
            )
    if "sums" in state:
        running = Statistics(log_likelihood=0.0, **{n: state[n] for n in _STATISTICS if n in state})
    else:
        running = model.statistics_of(parameters)
        geometry = FULL if model.geometry.is_dense else DIAG
        geometry.diagonals(running.squares)[:, was_constant] = 0  # That was only the floor.
    fit = partial(_fitted_alone, model, batch.columns)
    has_places = (
        plan.given.n_given or state.get("has_labels") or (plan.prior and plan.prior.mixture)
    )
    may_regroup = (
        d
        and len(parameters.weights) > 1
        and not (has_places or model.noise or model.geometry is FACTORS)
    )
    recent = state.get("recent", np.zeros(len(parameters.weights) + 1))
    stream = Stream(running, state["weight"], state["first_weight"], recent)
    stream, step = online_step(stream, batch, model, parameters, fit if may_regroup else None)
    state |= {"weight": stream.weight, "recent": stream.recent}
    if not (may_regroup or has_places or stream.is_shuffled(batch.totals.row_weight)):
        warn(
            "The rows do not seem to be shuffled. With noise, factor covariances or no numeric "
            "column, partial_fit cannot make room for a new group. Shuffle them first.",
            UserWarning,
        )
    # Products with the last factors would be of no use to the next.
    return state if model.geometry is FACTORS else state | _as_state(stream.running), step, model


def _fitted_alone(model: Model, columns: Columns, rows: Block, most: int) -> Statistics:
    """The statistics of the components that a search finds in these rows."""
    rows = rows._replace(rows=np.nan_to_num(fill_gaps(rows.rows)))
    data = TrainingData(DerivedSource(rows, columns, None))
    count = max(min(most, data.totals.n_rows // (rows.width + 2)), 1)
    kind = MODELS["full" if model.geometry.is_dense else "diag"]
    plain = GaussianModel(kind, Floor(data.remembered(measure_floor)), levels=model.levels)
    search = Search(data, plain, count, Effort(is_rough=True))
    owners = search.division(np.random.default_rng(0))
    return partition_statistics(
        search.subsample.block._replace(labels=owners), count, kind.geometry
    )


def _as_state(statistics: Statistics) -> State:
    return {name: getattr(statistics, name) for name in _STATISTICS}
