"""From what users hold to a validated block, without copying an array of numbers."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from gmm_em._data.blocks import Block
from gmm_em._data.categories import NEW_LEVEL, Categories, categorical_positions, encode
from gmm_em._data.columns import NUMBER, UNKNOWN, Columns, read_column
from gmm_em._data.table_kinds import describe_table
from gmm_em._runtime.arrays import (
    Array,
    as_float64,
    device_of,
    is_foreign,
    namespace,
    to_device,
    to_host,
)
from gmm_em._runtime.warning import warn

_DLPACK_HOST = (1, 3)  # Ordinary and pinned memory.
_EXACT_IN_FLOAT32 = {nw.Float32, nw.Boolean, nw.Int8, nw.UInt8, nw.Int16, nw.UInt16}
_PLAIN_NUMBERS = {nw.Float64, nw.Float32, nw.Int64, nw.Int32, nw.UInt8}
_FEW_NEW, _MANY_NEW = 2, 0.05  # More new levels than so many cells, and this share, get a warning.
_FEW_ROWS = 1000  # So few cost little even if they come as Python objects.


class Table(NamedTuple):
    """A table that has been read."""

    block: Block
    columns: Columns
    header: Any  # Something from which scikit-learn can read the columns' number and names.


def read_table(
    table: Any,
    weights: Any = None,
    labels: Any = None,
    min_rows: int = 1,
    expected: Columns = UNKNOWN,
) -> Table:
    """Validate all but the cells, which the passes check as they read them.

    Times are converted to the ``expected`` units, if these are the expected columns.
    """
    frame, codes = as_frame(table), None
    cells = _checked_cells(table) if frame is None else frame
    if categories := _find_categories(frame, cells, expected):
        codes, categories = _encode(cells, categories)
        numeric = cells[:, categories.numeric_positions]
    else:
        numeric = cells
    if categories and not categories.numeric_positions:
        rows, columns = np.empty((len(cells), 0)), Columns(None, ())
    else:
        rows, columns = (_read_array if frame is None else _read_frame)(numeric, expected)
    if rows.shape[0] < min_rows or cells.shape[1] == 0:
        check_array(np.empty(cells.shape), ensure_all_finite=False, ensure_min_samples=min_rows)
    columns = Columns(columns.names, columns.units, categories)
    per_row = _read_weights(weights, rows), _read_labels(labels, rows)
    header = frame.to_native() if frame is not None else cells if categories else rows
    return Table(Block(rows, *per_row, 0, codes, columns.n_levels), columns, header)


def _find_categories(frame: Any, cells: Any, expected: Columns) -> Categories | None:
    """The expected ones, or else those that are asked for, with no levels yet."""
    known, asked = expected.categories, expected.categorical_features
    if not known and asked is None:
        return None
    names, width = None if frame is None else tuple(frame.columns), cells.shape[1]
    positions = known.positions if known else categorical_positions(asked, frame, names, width)
    if positions and is_foreign(cells):
        raise ValueError("Categorical columns are supported in host memory only.")
    if not known:
        return (
            Categories(positions, (), names, width, describe_table(frame, cells))
            if positions
            else None
        )
    expected.whole.check_names(Columns(names))
    if width != known.width:
        raise ValueError(f"X has {width} features, but the model is expecting {known.width}.")
    return known._replace(names=names)


def _encode(cells: Any, categories: Categories) -> tuple[Array, Categories]:
    codes, found = np.empty((len(cells), len(categories.positions)), np.int32), []
    for j, position in enumerate(categories.positions):
        known = categories.levels[j] if categories.levels else None
        codes[:, j], levels = encode(cells[:, position], known)
        found.append(levels)
        if known:
            _warn_of_new_levels(codes[:, j], categories.label(position), known)
    return codes, categories._replace(levels=tuple(found))


def _warn_of_new_levels(codes: Array, name: Any, known: tuple[Any, ...]) -> None:
    if (count := np.count_nonzero(codes == NEW_LEVEL)) > max(_FEW_NEW, _MANY_NEW * len(codes)):
        warn(
            f"{count} of {len(codes)} cells in column {name!r} hold levels that the fit never "
            f"saw. It knows such as {list(known[:3])}.",
            UserWarning,
        )


def is_dask(table: Any) -> bool:
    return type(table).__module__.startswith("dask")


def as_frame(table: Any) -> Any:
    """The table as a narwhals DataFrame, or None if it is no DataFrame."""
    if isinstance(table, np.ndarray | Sequence):
        return None
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy query. Collect it, or pass its batches to fit_batches.")
    if isinstance(frame, nw.DataFrame):
        return frame
    is_arrow_batch = hasattr(table, "__arrow_c_stream__") and hasattr(table, "num_columns")
    return nw.from_arrow(table, backend="pyarrow") if is_arrow_batch else None


def as_array(values: Any) -> Any:
    """A NumPy array that keeps any mask, unless the values are on a device."""
    if is_foreign(values):
        if hasattr(values, "detach"):  # PyTorch exports no tensor that requires gradients.
            values = values.detach()
        if values.device != device_of(values):  # JAX has spread it over several.
            values = np.asarray(values)
        xp = namespace(values)
        if isinstance(values, np.ndarray) or values.__dlpack_device__()[0] in _DLPACK_HOST:
            with suppress(RuntimeError):  # A simulated device says CPU, and then refuses.
                return np.asarray(
                    xp.astype(values, xp.float32) if "bfloat16" in str(values.dtype) else values
                )
        return values
    if isinstance(values, Sequence) and np.ma.MaskedArray in map(type, values):
        return np.ma.stack(list(values))
    return np.asanyarray(values)


def as_column(values: Any) -> Any:
    """A narwhals Series or an array, either of which `read_column` takes."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else as_array(values)


def read_numbers(values: Any, name: str, unit: str | None = None) -> Array:
    """Values of any shape as host numbers, with NaN in their gaps."""
    values = values.compute() if is_dask(values) else values
    if (frame := as_frame(values)) is not None:
        return _read_frame(
            frame, Columns(None, None if unit is None else (unit,) * len(frame.columns))
        )[0]
    if isinstance(values, list | tuple) and any(map(is_foreign, values)):
        values = [read_numbers(part, name, unit) for part in values]
    cells = as_column(values)
    if isinstance(cells, nw.Series):
        return read_column(cells, name, unit)[0]
    return read_column(np.ma.ravel(to_host(cells)), name, unit)[0].reshape(cells.shape)


def as_floats(values: Any, name: str) -> Array:
    """As `read_numbers`, in float64, and at once for a plain array."""
    is_plain = type(values) is np.ndarray and values.dtype.kind == "f"
    return np.asarray(values if is_plain else read_numbers(values, name), np.float64)


@lru_cache(typed=True)  # Dtypes of different libraries must not be compared.
def float_type(dtype: Any) -> type[np.floating]:
    """The type of what is made from rows of this dtype, in any library."""
    return np.float32 if str(dtype).lower().endswith(("float32", ">f4")) else np.float64


def _read_frame(frame: Any, expected: Columns) -> tuple[Array, Columns]:
    schema = frame.schema
    names, dtypes = tuple(schema), {dtype.base_type() for dtype in schema.values()}
    is_single = nw.Float32 in dtypes and dtypes <= _EXACT_IN_FLOAT32
    dtype = np.float32 if is_single else np.float64
    units = _units_for(names, len(names), expected)
    # One kind of number comes in one piece, often with no copy, unless it comes as objects.
    is_plain = len(dtypes) == 1 and dtypes <= _PLAIN_NUMBERS
    if is_plain and (len(frame) < _FEW_ROWS or frame.head(1).to_numpy().dtype != object):
        # narwhals takes longer over a pandas row than scoring it does.
        rows = (frame.to_native() if frame.implementation.is_pandas() else frame).to_numpy()
        if rows.dtype == dtype or rows.dtype.kind in "iu":
            return rows, Columns(names, units or (NUMBER,) * len(names))
    return _read_columns(frame.iter_columns(), np.empty(frame.shape, dtype, "F"), names, units)


def _checked_cells(table: Any) -> Array:
    cells = as_array(table)
    if isinstance(table, Sequence) and cells.dtype.kind == "U":  # Keep numbers apart from text.
        cells = np.array(table, object)
    if is_foreign(cells):
        if cells.ndim != 2:
            raise ValueError(f"Expected a 2D array, got shape {tuple(cells.shape)}.")
        if not namespace(cells).isdtype(cells.dtype, ("bool", "integral", "real floating")):
            raise ValueError(f"X must hold real numbers, got {cells.dtype}.")
    elif cells.ndim != 2 or cells.dtype.kind == "c":
        # scikit-learn's messages for sparse, complex and flat input are the ones people know.
        check_array(table if cells.ndim == 0 else np.asarray(cells), dtype=None, input_name="X")
        raise ValueError(f"Expected a 2D array of real numbers, got {type(table).__name__}.")
    return cells


def _read_array(cells: Array, expected: Columns) -> tuple[Array, Columns]:
    d = cells.shape[1]
    units = _units_for(None, d, expected)
    if is_foreign(cells):
        return cells, Columns(None, units or (NUMBER,) * d)
    if cells.dtype.kind in "biuf" and not np.ma.is_masked(cells):
        return np.asarray(cells), Columns(None, units or (NUMBER,) * d)
    cells = np.ma.array(np.asarray(cells), mask=np.ma.getmask(cells))  # No subclass, as np.matrix.
    return _read_columns(cells.T, np.empty(cells.shape, float_type(cells.dtype), "F"), None, units)


def _units_for(names: tuple[Any, ...] | None, d: int, expected: Columns) -> tuple[str, ...] | None:
    """None for other columns than expected, which the caller refuses with a better message."""
    names, known = Columns(names).feature_names, expected.feature_names
    is_same = len(expected.units or ()) == d and (not names or not known or names == known)
    return expected.units if is_same else None


def _read_columns(
    parts: Iterable[Any], rows: Array, names: tuple[Any, ...] | None, units: tuple[str, ...] | None
) -> tuple[Array, Columns]:
    found = []
    for j, part in enumerate(parts):
        name = f"Column {Columns(names).label(j)!r}"
        rows[:, j], unit = read_column(part, name, units[j] if units else None)
        found.append(unit)
    return rows, Columns(names, tuple(found))


def _read_weights(values: Any, rows: Array) -> Array | None:
    if values is None:
        return None
    weights = _read_per_row(values, "sample_weight", rows)
    xp = namespace(weights)
    if not xp.all(xp.isfinite(weights)):
        raise ValueError("sample_weight contains NaN or infinity; weights must be finite.")
    if xp.any(weights < 0):
        raise ValueError("sample_weight contains negative values; weights are counts.")
    return weights


def _read_labels(values: Any, rows: Array) -> Array | None:
    if values is None:
        return None
    labels = _read_per_row(values, "labels", rows)
    xp = namespace(labels)
    if not xp.all((labels >= -1) & (labels < 2**31) & (labels == xp.round(labels))):
        raise ValueError("labels must be component indices, or -1 where unknown.")
    return xp.astype(labels, xp.int64)


def _read_per_row(values: Any, name: str, rows: Array) -> Array:
    n = rows.shape[0]
    if is_foreign(values) and is_foreign(values := as_array(values)):
        if type(values) is not type(rows) or values.device != rows.device:
            raise ValueError(f"{name} is on {values.device}, but X is on {rows.device}.")
    else:
        values = np.require(as_floats(values, name), None, ("C", "A", "E"))
        values = to_device(np.full(n, values) if values.ndim == 0 else values, rows)
    if tuple(values.shape) != (n,):
        raise ValueError(f"{name} has shape {tuple(values.shape)}, but X has {n} rows.")
    return as_float64(values)
