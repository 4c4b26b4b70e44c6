"""What a model remembers of its table's columns, and how one column becomes numbers."""

import datetime
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from gmm_em._data.arrow import plain
from gmm_em._data.categories import NULL_TYPES, Categories
from gmm_em._runtime.arrays import Array

NUMBER = ""  # The unit of a column that holds no times.


class Columns(NamedTuple):
    """The numeric columns' names and units, and any others. None stands for unknown."""

    names: tuple[Any, ...] | None = None
    units: tuple[str, ...] | None = None  # NUMBER, or a NumPy dtype such as "datetime64[us]"
    categories: Categories | None = None
    categorical_features: Any = None  # How to find the categories of a table not yet read.

    def take(self, positions: Any) -> Columns:
        names, units = (part and tuple(part[j] for j in positions) for part in self[:2])
        return Columns(names, units)

    def label(self, position: int) -> Any:
        """What to call a column in a message."""
        return self.names[position] if self.names else position

    @property
    def feature_names(self) -> tuple[Any, ...] | None:
        """As in scikit-learn, only text counts as names."""
        is_text = self.names is not None and all(isinstance(name, str) for name in self.names)
        return self.names if is_text else None

    @property
    def whole(self) -> Columns:
        """With the names of all the table's columns."""
        return Columns(self.categories.names) if self.categories else self

    @property
    def n_levels(self) -> tuple[int, ...]:
        return self.categories.n_levels if self.categories else ()

    def check_names(self, found: Columns, table: str = "X") -> None:
        expected, names = self.feature_names, found.feature_names
        if expected and names and names != expected:
            raise ValueError(
                f"{table} has the columns {list(names)}, but {list(expected)} are expected, "
                "in that order."
            )


UNKNOWN = Columns()


def read_column(column: Any, name: str, unit: str | None = None) -> tuple[Array, str]:
    """A series or a 1-D array as numbers with NaN in its gaps, and its unit.

    Times are counted from 1970 in the ``unit`` that is asked for, or else in their own.
    """
    try:
        values, is_null = _cells(column)
        if values.dtype.kind in "OUST":
            values = _from_objects(values, is_null)
        if values.dtype.kind in "mM":
            return _from_times(values, is_null, unit)
        if values.dtype.kind not in "biuf":
            raise ValueError(f"its dtype is {values.dtype}")
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name} cannot be read as numbers: {error}") from None
    return np.where(is_null, np.nan, values) if is_null.any() else values, unit or NUMBER


def as_times(counts: Array, unit: str, dtype: str) -> Array:
    """The inverse of `read_column`: the nearest times of this dtype to counts of this unit."""
    return np.rint(_converted(counts, unit, dtype)).astype(np.int64).astype(dtype)


def _converted(counts: Array, unit: str, target: str) -> Array:
    own, asked = (np.ones((), kind.replace("datetime", "timedelta")) for kind in (unit, target))
    return counts * (own / asked) if own > asked else counts / (asked / own)


def _cells(column: Any) -> tuple[Array, Array]:
    """The values, and where they are null though they may not show it."""
    if not isinstance(column, nw.Series):
        return np.ma.getdata(column, subok=False), np.ma.getmaskarray(column)
    column = plain(column)
    if column.dtype.is_nested():
        raise ValueError(f"its dtype is {column.dtype}")
    if column.dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type.
        column = column.cast(nw.Float64)
    values = column.to_numpy()
    shows_nulls = values.dtype.kind == "f" and column.dtype.is_numeric()
    return values, np.zeros(len(values), bool) if shows_nulls else column.is_null().to_numpy()


def _from_objects(values: Array, is_null: Array) -> Array:
    kinds = set(map(type, values))
    if nulls := {kind for kind in kinds if kind.__name__ in NULL_TYPES}:
        is_null = is_null | [type(value) in nulls for value in values]
    dtype = "float64"
    if any(issubclass(kind, datetime.date | np.datetime64) for kind in kinds - nulls):
        dtype = "datetime64"
    elif any(issubclass(kind, datetime.timedelta | np.timedelta64) for kind in kinds - nulls):
        dtype = "timedelta64"
    if dtype != "float64":  # Among times, NaN is a gap too.
        is_null = is_null | [isinstance(value, float) and value != value for value in values]
        known = np.array(values[~is_null].tolist(), dtype)
    else:
        known = values[~is_null].astype(dtype)
    converted = np.full(len(values), None, known.dtype)
    converted[~is_null] = known
    return converted


def _from_times(times: Array, is_null: Array, unit: str | None) -> tuple[Array, str]:
    if times.dtype.kind == "M" and np.datetime_data(times.dtype)[0] in ("M", "Y"):
        times = times.astype("datetime64[D]")  # Months and years vary in length.
    counts = np.where(np.isnat(times) | is_null, np.nan, times.astype(np.int64))
    if unit is None or unit == times.dtype.name:
        return counts, times.dtype.name
    if unit == NUMBER or np.dtype(unit).kind != times.dtype.kind:
        raise ValueError(f"it holds {times.dtype}, but the model has {unit or 'numbers'} there")
    return _converted(counts, times.dtype.name, unit), unit
