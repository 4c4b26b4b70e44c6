"""Columns of Arrow's types, in pyarrow or pandas. It has many more than narwhals knows."""

from typing import Any

import narwhals.stable.v2 as nw
lazy import pandas as pd
lazy import pyarrow as pa


def arrow_type(column: Any) -> Any:
    """That of a narwhals series, or None if it is held in some other way."""
    if column.implementation.is_pyarrow():
        return column.to_native().type
    return getattr(column.to_native().dtype, "pyarrow_dtype", None)


def plain(column: Any) -> Any:
    """A series of an Arrow type that pyarrow can compute with; any other series as it is."""
    if (kind := arrow_type(column)) is None:
        return column
    cells = _as_arrow(column)
    if pa.types.is_dictionary(kind):
        cells = cells.cast(pa.dictionary(kind.index_type, _plain_type(kind)))
    return nw.from_native(cells.cast(_plain_type(kind)), series_only=True)


def with_type(column: Any, kind: Any, in_pandas: bool) -> Any:
    """The inverse of `plain`. Times and decimals are cut to the type's precision."""
    cells = _as_arrow(column).cast(_plain_type(kind), safe=False)
    if pa.types.is_dictionary(kind):
        cells = cells.dictionary_encode()
    cells = cells.cast(kind)
    native = pd.Series(pd.arrays.ArrowExtensionArray(cells)) if in_pandas else cells
    return nw.from_native(native, series_only=True)


def type_as_text(kind: Any) -> str:
    """``kind`` is a type, or an alias such as "string"."""
    return pa.schema({"": kind}).serialize().to_pybytes().hex()


def type_from_text(text: str) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(text))).types[0]


def _as_arrow(column: Any) -> Any:
    native = column.to_native()
    return native if column.implementation.is_pyarrow() else native.array.__arrow_array__()


def _plain_type(kind: Any) -> Any:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return {pa.string_view(): pa.large_string(), pa.date64(): pa.date32()}.get(kind, kind)
