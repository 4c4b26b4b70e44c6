"""From an estimator's parameters to a validated plan."""

import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from gmm_em._fitting.covariance_models import MODELS, covariance_model
from gmm_em._fitting.fitter import Plan
from gmm_em._fitting.maximizer import Given
from gmm_em._fitting.starts import NAMED_STARTS
from gmm_em._mixture import Mixture
from gmm_em._parameters import checked_array, checked_stack, checked_weights, inverted
from gmm_em._shapes import Shape
from gmm_em._sources import Source
from gmm_em._sources.tables import read_table

_INITIAL_VALUES = {
    "weights": "weights_init",
    "means": "means_init",
    "covariances": "precisions_init",
}


class InvalidParameterError(ValueError, TypeError):
    """Both, as in scikit-learn, whose own class is private."""


class Arguments:
    """Reads an estimator's parameters, and says what is wrong with them."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def require(self, name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise InvalidParameterError(
                f"The {name!r} parameter of {type(self.estimator).__name__} must be {expected}. "
                f"Got {getattr(self.estimator, name)!r} instead."
            )

    def count(self, name: str, least: int) -> int:
        value = getattr(self.estimator, name)
        is_valid = isinstance(value, Integral) and int(value) >= least
        self.require(name, is_valid, f"an int in the range [{least}, inf)")
        return int(value)

    def amount(self, name: str) -> float | None:
        value = getattr(self.estimator, name)
        if _is(value, "auto"):
            return None
        is_valid = isinstance(value, Real) and 0 <= float(value) < math.inf
        self.require(name, is_valid, "'auto' or a float in the range [0.0, inf)")
        return float(value)

    def option(self, name: str, options: Collection[str], otherwise: str = "") -> str:
        value = getattr(self.estimator, name)
        is_valid = isinstance(value, str) and value in options
        self.require(name, is_valid, f"a str among {list(options)}{otherwise}")
        return value

    def flag(self, name: str, otherwise: str = "") -> bool:
        value = getattr(self.estimator, name)
        self.require(name, isinstance(value, bool | np.bool_), f"a bool{otherwise}")
        return bool(value)

    def verbose(self) -> int | str:
        value = self.estimator.verbose
        is_level = isinstance(value, Integral | np.bool_) and int(value) >= 0
        self.require("verbose", is_level or _is(value, "progress"), "an int >= 0 or 'progress'")
        return value

    def random_state(self) -> Any:
        value = self.estimator.random_state
        is_seed = isinstance(value, Integral) and 0 <= int(value) < 2**32
        is_state = isinstance(value, np.random.RandomState | np.random.Generator | None)
        expected = "None, an int in the range [0, 2**32), a RandomState or a Generator"
        self.require("random_state", is_seed or is_state, expected)
        return value


def make_plan(estimator: Any, source: Source) -> Plan:
    read = Arguments(estimator)
    n_components = read.count("n_components", 1)
    model = covariance_model(read.option("covariance_type", MODELS), source.n_features)
    tol = read.amount("tol")
    stop_on = read.option("stop_on", ("likelihood", "relative", "responsibilities"))
    is_auto = _is(estimator.accelerate, "auto")
    accelerate = tol is None if is_auto else read.flag("accelerate", " or 'auto'")
    read.flag("warm_start")
    read.verbose()
    read.count("verbose_interval", 1)

    given, init = _given(read, model.shape, n_components, source), "auto"
    if not isinstance(estimator.init_params, Mixture):
        init = read.option("init_params", ("auto", *NAMED_STARTS), " or a Mixture")
    return Plan(
        n_components=n_components,
        model=model,
        tol=tol,
        reg_covar=read.amount("reg_covar"),
        max_iter=read.count("max_iter", 0),
        n_init=read.count("n_init", 1),
        init=None if init == "auto" else init,
        given=given,
        fixed=_fixed(read, given),
        stop_on=stop_on,
        accelerate=accelerate,
        random_state=read.random_state(),
    )


def _given(read: Arguments, shape: Shape, n_components: int, source: Source) -> Given:
    d = source.n_features
    estimator, weights, means, covariances = read.estimator, None, None, None
    if isinstance(mixture := estimator.init_params, Mixture):
        if mixture.means.shape != (n_components, d):
            raise ValueError(
                f"init_params is a {mixture!r}, but n_components={n_components} and X has {d} "
                "columns."
            )
        mixture._columns.check_names(source.columns)
        weights, means, covariances = mixture._parameters[:3]
        covariances = shape.convert(covariances, weights, d)
    for name in _INITIAL_VALUES.values():
        values = getattr(estimator, name)
        read.require(name, not np.isscalar(values), "an array-like or None")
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
        precisions = checked_stack(estimator.precisions_init, shape, n_components, d, "precision")
        covariances = inverted(precisions)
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


def _is(value: Any, word: str) -> bool:
    return isinstance(value, str) and value == word
