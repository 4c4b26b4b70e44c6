"""Reading an estimator's parameters, one at a time."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


class InvalidParameterError(ValueError, TypeError):
    """Both, as in scikit-learn, whose own class is private."""


class Arguments:
    """Reads an estimator's parameters, and says what is wrong with them."""

    def __init__(self, estimator: Any, owner: str = "") -> None:
        self.estimator, self.owner = estimator, owner or type(estimator).__name__

    def require(self, name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise InvalidParameterError(
                f"The {name!r} parameter of {self.owner} must be {expected}. "
                f"Got {getattr(self.estimator, name)!r} instead."
            )

    def is_auto(self, name: str) -> bool:
        return _is(getattr(self.estimator, name), "auto")

    def count(self, name: str, least: int, otherwise: str = "") -> int:
        value = getattr(self.estimator, name)
        is_valid = isinstance(value, Integral) and int(value) >= least
        self.require(name, is_valid, f"{otherwise}an int in the range [{least}, inf)")
        return int(value)

    def amount(self, name: str) -> float | None:
        value = getattr(self.estimator, name)
        if self.is_auto(name):
            return None
        is_valid = isinstance(value, Real) and 0 <= float(value) < math.inf
        self.require(name, is_valid, "'auto' or a float in the range [0.0, inf)")
        return float(value)

    def positive(self, name: str, default: float) -> float:
        value = getattr(self.estimator, name)
        is_valid = value is None or (isinstance(value, Real) and 0 < float(value) < math.inf)
        self.require(name, is_valid, "None or a float in the range (0.0, inf)")
        return default if value is None else float(value)

    def common(self) -> None:
        """Check those that every mixture estimator has, and reads for itself."""
        self.flag("warm_start")
        self.verbose()
        self.count("verbose_interval", 1)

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


def _is(value: Any, word: str) -> bool:
    return isinstance(value, str) and value == word
