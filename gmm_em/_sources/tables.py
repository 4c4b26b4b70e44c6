"""From what users hold to a validated block, without copying an array."""

from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.utils import check_array

from gmm_em._arrays import as_float64, is_foreign, namespace, to_device
from gmm_em._records import Array, Block

_NOT_A_TIME = -(2.0**63)
_DLPACK_HOST = (1, 3)  # Ordinary and pinned memory.


def as_block(table: Any, weights: Any = None, labels: Any = None, min_rows: int = 1) -> Block:
    """Validate all but the cells, which the passes check as they read them."""
    rows = _as_rows(table, min_rows)
    if weights is not None:
        weights = as_float64(_as_column(weights, "sample_weight", rows))
        xp = namespace(weights)
        if not xp.all(xp.isfinite(weights)):
            raise ValueError("sample_weight contains NaN or infinity; weights must be finite.")
        if xp.any(weights < 0):
            raise ValueError("sample_weight contains negative values; weights are counts.")
    if labels is not None:
        labels = _as_column(labels, "labels", rows)
        xp, values = namespace(labels), as_float64(labels)
        if not xp.all((values >= -1) & (values < 2**31) & (values == xp.round(values))):
            raise ValueError("labels must be component indices, or -1 where unknown.")
        labels = xp.astype(labels, xp.int64)
    return Block(rows, weights, labels)


def float_type(dtype: Any) -> type[np.floating]:
    """The type of what is made from rows of this dtype, in any library."""
    return np.float32 if str(dtype).lower().endswith(("float32", ">f4")) else np.float64


def _on_host_if_there(array: Any) -> Any:
    """A NumPy view of another library's array in host memory; anything else as it is."""
    if not is_foreign(array):
        return array
    if hasattr(array, "detach"):  # PyTorch exports no tensor that requires gradients.
        array = array.detach()
    if array.__dlpack_device__()[0] in _DLPACK_HOST:
        with suppress(RuntimeError):  # A simulated device says CPU, and then refuses.
            return np.asarray(array.float() if str(array.dtype) == "torch.bfloat16" else array)
    return array


def _as_rows(table: Any, min_rows: int) -> Array:
    table = _on_host_if_there(table)
    if is_foreign(table):
        if table.ndim != 2 or table.shape[0] < min_rows or table.shape[1] == 0:
            raise ValueError(
                f"Expected a 2D array with at least {min_rows} row(s) and one column, "
                f"got shape {tuple(table.shape)}."
            )
        if not namespace(table).isdtype(table.dtype, ("bool", "integral", "real floating")):
            raise ValueError(f"X must hold real numbers, got {table.dtype}.")
        return table
    if isinstance(table, list) and table and np.ma.isMaskedArray(table[0]):
        table = np.ma.stack(table)
    if np.ma.isMaskedArray(table) and table.dtype.kind in "biuf":
        table = np.where(np.ma.getmaskarray(table), float_type(table.dtype)(np.nan), table.data)
    is_numeric = isinstance(table, np.ndarray) and table.dtype.kind in "biuf"
    if is_numeric and table.ndim == 2 and len(table) >= min_rows and table.shape[1] > 0:
        return np.asarray(table)
    dtypes = (
        table.dtypes
        if hasattr(table, "iloc") and table.ndim == 2
        else [getattr(table, "dtype", None)]
    )
    kinds = {getattr(dtype, "kind", "") for dtype in dtypes}
    if "O" in kinds and hasattr(table, "iloc"):  # NumPy cannot convert pandas' NA.
        table = table.to_numpy(object, na_value=np.nan)
    rows = check_array(
        table,
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,
        ensure_min_samples=min_rows,
        input_name="X",
    )
    return np.where(rows == _NOT_A_TIME, np.nan, rows) if kinds & {"m", "M"} else rows


def _as_column(values: Any, name: str, rows: Array) -> Array:
    values, n = _on_host_if_there(values), rows.shape[0]
    if not is_foreign(values):
        try:
            values = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold numbers: {error}") from None
        values = (
            np.full(n, values) if values.ndim == 0 else np.require(values, None, ("C", "A", "E"))
        )
        values = to_device(values, rows)
    elif type(values) is not type(rows) or values.device != rows.device:
        raise ValueError(f"{name} is on {values.device}, but X is on {rows.device}.")
    if tuple(values.shape) != (n,):
        raise ValueError(f"{name} has shape {tuple(values.shape)}, but X has {n} rows.")
    return values
