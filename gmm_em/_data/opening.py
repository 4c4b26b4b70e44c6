"""Sources: validated rows in an array, in batches or in Dask, cut into blocks."""

from typing import Any

import narwhals.stable.v2 as nw

from gmm_em._data.columns import UNKNOWN, Columns
from gmm_em._data.in_memory import TableSource
from gmm_em._data.sources import Source
from gmm_em._data.tables import as_array, as_column, as_frame, is_dask
from gmm_em._runtime.arrays import is_foreign, namespace
lazy from gmm_em._data.dask_source import DaskSource


def open_source(
    table: Any,
    weights: Any = None,
    labels: Any = None,
    min_rows: int = 1,
    expected: Columns = UNKNOWN,
) -> Source:
    """A source for any table. Times are converted to the ``expected`` units."""
    if isinstance(table, Source):
        return table
    if is_dask(table):
        return DaskSource(table, weights, labels, expected)
    return TableSource(table, weights, labels, min_rows, expected)


def open_points(points: Any, d: int, expected: Columns = UNKNOWN) -> Source:
    """A source for rows of d columns, or for a flat list: n points if d is 1, else one point."""
    if is_dask(points):
        if points.ndim == 1:
            points = points.to_frame() if hasattr(points, "to_frame") else points[:, None]
    elif getattr(points, "ndim", 1) < 2 and as_frame(points) is None:
        points = _as_table(as_column(points), d, expected)
    source = open_source(points, expected=expected)
    source.check_columns(d, expected)
    return source


def _as_table(flat: Any, d: int, expected: Columns) -> Any:
    if isinstance(flat, nw.Series):
        if d == 1:  # A series often bears another name than its column did.
            return flat.alias(expected.label(0) or "").to_frame().to_native()
        if (names := nw.maybe_get_index(flat)) is not None:  # A row of a pandas DataFrame.
            expected.check_names(Columns(tuple(names)))
        flat = as_array(flat.to_list())
    if flat.ndim >= 2:
        return flat
    shape = (-1, 1) if d == 1 else (1, -1)
    return namespace(flat).reshape(flat, shape) if is_foreign(flat) else flat.reshape(shape)
