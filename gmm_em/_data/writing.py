"""From numbers back to the kind of table that the user holds."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gmm_em._data import arrow
from gmm_em._data.categories import as_level, factorise
from gmm_em._data.columns import NUMBER, as_times, read_column
from gmm_em._data.tables import Table, as_array, as_frame
from gmm_em._runtime.arrays import Array, in_library_of


def with_gaps_filled(
    original: Any, table: Table, completed: Array, rewritten: Iterable[int] | None = None
) -> Any:
    """A copy of the original, which was read as ``table``, with ``completed`` in its gaps.

    ``completed`` has the numeric columns, and then the codes of any others. In a DataFrame only
    the ``rewritten`` numeric columns may change dtype; by default, those with gaps.
    """
    is_gap, units = np.isnan(table.block.rows), table.columns.units
    assert units is not None
    categories, d = table.columns.categories, len(units)
    places = categories.numeric_positions if categories else range(d)
    level_columns = zip(*categories[:2], completed[:, d:].T, strict=True) if categories else ()
    if (frame := as_frame(original)) is not None:
        positions = np.flatnonzero(is_gap.any(axis=0)) if rewritten is None else rewritten
        columns = [
            _rewritten(_filled, frame[:, places[j]], is_gap[:, j], completed[:, j], units[j])
            for j in positions
        ]
        columns += [
            _rewritten(_with_levels, frame[:, j], levels, codes)
            for j, levels, codes in level_columns
        ]
        return _as_kind_of(original, frame, frame.clone().with_columns(columns))

    cells = as_array(original)
    if categories and (isinstance(original, Sequence) or cells.dtype.kind not in "fO"):
        cells = np.ma.array(original, object)
    keeps_dtype = cells.dtype.kind in "fOmM" or not is_gap.any()
    filled = np.array(cells if keeps_dtype else completed)
    for j in np.flatnonzero(is_gap.any(axis=0)):
        values = _like(cells[:, places[j]], completed[is_gap[:, j], j], units[j])
        filled[is_gap[:, j], places[j]] = list(values) if filled.dtype == object else values
    for position, levels, codes in level_columns:
        is_null, fills = _level_fills(cells[:, position], levels, codes)
        filled[is_null, position] = fills
    if isinstance(original, Sequence):
        return tuple(filled.tolist()) if isinstance(original, tuple) else filled.tolist()
    if np.ma.isMaskedArray(original):
        return np.ma.array(filled, mask=False)
    return in_library_of(original, filled)


def with_cells_from(original: Any, donors: Array) -> Any:
    """A table like the original, in which each cell is that of its donor row in the same column."""
    if (frame := as_frame(original)) is not None:
        columns = (
            nw.maybe_reset_index(_rewritten(nw.Series.__getitem__, column, rows)).to_frame()
            for column, rows in zip(frame.iter_columns(), donors.T, strict=True)
        )
        return _as_kind_of(original, frame, nw.concat(columns, how="horizontal"))
    if isinstance(original, Sequence):
        return np.take_along_axis(np.array(original, object), donors, axis=0).tolist()
    return in_library_of(original, np.take_along_axis(np.asarray(as_array(original)), donors, 0))


def _as_kind_of(original: Any, frame: Any, result: Any) -> Any:
    native = result.to_native()
    if frame.implementation.is_pyarrow() and result.schema != frame.schema:
        native = native.replace_schema_metadata()  # It would give pandas the old dtypes.
    is_batch = frame.implementation.is_pyarrow() and type(native) is not type(original)
    return native.combine_chunks().to_batches()[0] if is_batch else native


def _rewritten(fill: Callable[..., Any], column: Any, *arguments: Any) -> Any:
    """``fill(column, *arguments)``. An Arrow column keeps its type, unless it must become float."""
    if (kind := arrow.arrow_type(column)) is None:
        return fill(column, *arguments)
    filled = fill(cells := arrow.plain(column), *arguments)
    kind = kind if filled.dtype == cells.dtype else arrow.arrow_type(filled)
    return arrow.with_type(filled, kind, not column.implementation.is_pyarrow()).alias(column.name)


def _filled(column: Any, is_gap: Array, completed: Array, unit: str) -> Any:
    def series(values: Array) -> Any:
        return nw.new_series("", values, backend=column.implementation).alias(column.name)

    values, gaps = _like(column, completed, unit), np.flatnonzero(is_gap)
    dtype, fills = column.dtype, series(values)
    if values.dtype.kind in "mM" and dtype == nw.Object:
        return column.scatter(gaps, series(values[is_gap].astype(object)))
    if not (dtype.is_temporal() or (dtype.is_float() and fills.dtype.is_float())):
        return fills
    if getattr(dtype, "time_zone", None):
        fills = fills.dt.replace_time_zone("UTC").dt.convert_time_zone(dtype.time_zone)
    return column.scatter(gaps, fills.cast(dtype).filter(series(is_gap)))


def _with_levels(column: Any, levels: tuple[Any, ...], codes: Array) -> Any:
    is_null, values = _level_fills(column, levels, codes)
    if not values:
        return column
    if column.implementation.is_pandas_like():
        native = column.to_native().copy()
        if hasattr(native, "cat"):
            native = native.cat.add_categories(
                [v for v in dict.fromkeys(values) if v not in native.cat.categories]
            )
        native.iloc[is_null] = values
        return nw.from_native(native, series_only=True)
    dtype = column.dtype
    plain = column.cast(nw.String) if dtype in (nw.Categorical, nw.Enum) else column
    return plain.scatter(np.flatnonzero(is_null), values).cast(dtype)


def _level_fills(column: Any, levels: tuple[Any, ...], codes: Array) -> tuple[Array, list[Any]]:
    """Where a column is null, and its values for the codes there. An unseen level is kept."""
    own_codes, own_values = factorise(column)
    values = dict(zip(levels, levels, strict=True)) | {as_level(v): v for v in own_values}
    return own_codes < 0, [values[levels[int(code)]] for code in codes[own_codes < 0]]


def _like(column: Any, numbers: Array, unit: str) -> Array:
    """The numbers as times in the column's own unit, if it holds times."""
    own = NUMBER
    if unit != NUMBER:  # A column of nothing but nulls need not know that it is for times.
        values, own = read_column(column, "X")
        own = own or (unit if np.isnan(values).all() else NUMBER)
    return numbers.astype(np.float64) if own == NUMBER else as_times(numbers, unit, own)
