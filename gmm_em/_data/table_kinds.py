"""A table's library and dtypes as plain values, from which another like it can be made."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
lazy import pandas as pd

from gmm_em._data import arrow
from gmm_em._data.categories import as_level, level_array
from gmm_em._data.columns import Columns, as_times
from gmm_em._runtime.arrays import Array


def describe_table(frame: Any, cells: Array) -> dict[str, Any]:
    """Of a narwhals DataFrame or, if that is None, of an array."""
    if frame is None:
        return {"library": "numpy", "dtype": cells.dtype.str if cells.dtype.kind in "f" else "O"}
    return {
        "library": str(frame.implementation),
        "dtypes": list(map(_describe_column, frame.iter_columns())),
    }


def make_table(rows: Array, codes: Array, columns: Columns) -> Any:
    """A table of the kind that had these columns. Whole-number columns are rounded."""
    categories = columns.categories
    assert categories
    kind, cells = categories.kind, dict(zip(categories.numeric_positions, rows.T, strict=True))
    for position, levels, own in zip(categories.positions, categories.levels, codes.T, strict=True):
        cells[position] = level_array(levels)[own]
    if kind["library"] == "numpy":
        return np.stack([cells[j].astype(kind["dtype"]) for j in range(categories.width)], axis=1)
    units = dict(zip(categories.numeric_positions, columns.units or (), strict=True))
    made = (
        _make_column(cells[j], units.get(j), dtype, kind["library"]).alias(categories.label(j))
        for j, dtype in enumerate(kind["dtypes"])
    )
    return nw.concat([column.to_frame() for column in made], how="horizontal").to_native()


def _describe_column(column: Any) -> dict[str, Any]:
    dtype = column.dtype
    found: dict[str, Any] = {"name": type(dtype).__name__}
    found |= {
        name: getattr(dtype, name) for name in ("time_unit", "time_zone") if hasattr(dtype, name)
    }
    if (kind := arrow.arrow_type(column)) is not None:
        found["arrow"] = arrow.type_as_text(kind)
    elif column.implementation.is_pandas_like():
        native = column.to_native().dtype
        found["pandas"] = str(native)
        if hasattr(native, "categories"):
            found["categories"] = [as_level(value) for value in native.categories]
            found["ordered"] = bool(native.ordered)
    elif dtype == nw.Enum:
        found["categories"] = list(dtype.categories)
    return found


def _make_column(values: Array, unit: str | None, described: dict[str, Any], library: Any) -> Any:
    """``unit`` is None for a categorical column."""
    options = dict(described)
    name, in_pandas = options.pop("name"), options.pop("pandas", None)
    if unit:
        values = as_times(values, unit, unit)
    elif unit is not None and name == "Boolean":
        values = values > 0.5
    elif unit is not None and "Int" in name and "128" not in name:
        limits = np.iinfo(name.lower())
        values = np.rint(values).clip(limits.min, limits.max).astype(limits.dtype)
    backend: Any = "pyarrow" if "arrow" in options else library
    series = nw.new_series(
        "", values.tolist() if values.dtype == object else values, backend=backend
    )
    if zone := options.get("time_zone") if unit else None:
        series = series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    if unit is not None and name in ("Categorical", "Enum", "String", "Object", "Decimal"):
        # It was read as numbers, which its own dtype could not hold.
        return nw.new_series("", values, backend=library)
    if "arrow" in options:
        return arrow.with_type(series, arrow.type_from_text(options["arrow"]), library != backend)
    if not in_pandas:
        is_text = unit is None and series.dtype == nw.String
        keeps_text = is_text and name not in ("Categorical", "Enum")
        return series if keeps_text else series.cast(getattr(nw, name)(**options))
    if "categories" in options:
        in_pandas = pd.CategoricalDtype(**options)
    return nw.from_native(series.to_native().astype(in_pandas), series_only=True)
