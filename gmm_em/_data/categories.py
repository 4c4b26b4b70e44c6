"""Categorical columns: which they are, their levels, and each cell's code."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np

from gmm_em._data.arrow import plain
from gmm_em._runtime.arrays import Array

FROM_DTYPE = "from_dtype"
NEW_LEVEL = -2  # The code of one that the model has not seen. A missing cell has -1.
NULL_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
# A column is an identifier if it has more levels than this, or more than a few and one a row.
_MOST_LEVELS, _FEW_LEVELS, _NEARLY_ALL = 1000, 10, 0.8


class Categories(NamedTuple):
    """Where a table's categorical columns lie among all its columns, and their levels."""

    positions: tuple[int, ...]
    levels: tuple[tuple[Any, ...], ...]
    names: tuple[Any, ...] | None  # Of all the columns.
    width: int
    kind: dict[str, Any]  # What `table_kinds` needs to make such a table.

    @property
    def n_levels(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels))

    @property
    def numeric_positions(self) -> list[int]:
        return [j for j in range(self.width) if j not in self.positions]

    def label(self, position: int) -> Any:
        return self.names[position] if self.names else position

    def merged(self, other: Self) -> Self:
        """With the levels of another part of the same table as well."""
        return self._replace(levels=tuple(map(_union, self.levels, other.levels, strict=True)))

    def check_levels(self, n_rows: int) -> None:
        for position, count in zip(self.positions, self.n_levels, strict=True):
            name = self.label(position)
            if count == 0:
                raise ValueError(f"Every cell is missing in column {name!r}. Drop it.")
            if count > min(_MOST_LEVELS, max(_FEW_LEVELS, _NEARLY_ALL * n_rows)):
                raise ValueError(
                    f"Column {name!r} has {count} levels in {n_rows} rows, and so looks like an "
                    "identifier. Drop it, or convert it if it holds numbers."
                )


def categorical_positions(
    asked: Any, frame: Any, names: tuple[Any, ...] | None, width: int
) -> tuple[int, ...]:
    """The columns that ``categorical_features`` means. ``frame`` is None for an array."""
    if isinstance(asked, str) and asked == FROM_DTYPE:
        dtypes = () if frame is None else frame.schema.values()
        return tuple(j for j, d in enumerate(dtypes) if d in (nw.Categorical, nw.Enum, nw.String))
    is_listed = isinstance(asked, Iterable) and not isinstance(asked, str)
    listed = list(asked) if is_listed else [None]
    if all(isinstance(item, str) for item in listed):
        if unknown := [name for name in listed if name not in (names or ())]:
            raise ValueError(f"categorical_features names {unknown}, which X does not have.")
        return tuple(j for j, name in enumerate(names or ()) if name in listed)
    values = np.array(listed)
    if values.dtype == bool and values.shape == (width,):
        return tuple(np.flatnonzero(values).tolist())
    if values.dtype.kind in "iu" and values.ndim == 1 and 0 <= values.min() <= values.max() < width:
        return tuple(np.unique(values).tolist())
    raise ValueError(
        f"categorical_features must be 'from_dtype', None, names, positions below {width}, or a "
        f"mask of that length. Got {asked!r} instead."
    )


def encode(column: Any, levels: tuple[Any, ...] | None) -> tuple[Array, tuple[Any, ...]]:
    """Each cell's code, and the levels, which None leaves to the column."""
    codes, values = factorise(column)
    found = tuple(map(as_level, values))
    if levels is None or levels == found:
        return codes, found
    positions = {level: position for position, level in enumerate(levels)}
    return np.array([*(positions.get(level, NEW_LEVEL) for level in found), -1])[codes], levels


def factorise(column: Any) -> tuple[Array, list[Any]]:
    """A series' or an array's distinct values in order, and each cell's position; -1 if null."""
    if isinstance(column, nw.Series):
        column = plain(column)
        if column.implementation.is_pandas_like():
            codes, values = column.to_native().factorize(sort=True)
            return codes, values.tolist()
        if column.dtype == nw.Categorical:
            column = column.cast(nw.String)
        elif column.dtype.is_float():
            column = column.fill_nan(None)
        codes = column.rank("dense").cast(nw.Int64).fill_null(0).to_numpy() - 1
        return codes, column.drop_nulls().unique().sort().to_list()
    if column.dtype != object:
        cells = np.ma.getdata(column)
        is_known, codes = ~np.ma.getmaskarray(column) & (cells == cells), np.full(len(cells), -1)
        values, codes[is_known] = np.unique(cells[is_known], return_inverse=True)
        return codes, values.tolist()
    cells = column.tolist()
    known = (v for v in set(cells) if type(v).__name__ not in NULL_TYPES and v == v)
    positions = {value: position for position, value in enumerate(_sorted(known))}
    return np.array([positions.get(cell, -1) for cell in cells], np.intp), list(positions)


def as_level(value: Any) -> Any:
    """Levels are stored as text or numbers. Any other value, such as a date, goes by its text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float) else str(value)


def level_array(levels: Sequence[Any]) -> Array:
    return np.array(levels, object if any(isinstance(level, str) for level in levels) else None)


def _union(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    both, longer = {*first, *second}, max(first, second, key=len)
    return longer if len(longer) == len(both) else tuple(_sorted(both))


def _sorted(values: Iterable[Any]) -> list[Any]:
    return sorted(values, key=lambda value: (isinstance(level := as_level(value), str), level))
