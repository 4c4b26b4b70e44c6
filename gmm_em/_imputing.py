"""Filling a table's gaps, and handing back the kind of table that came in."""

from typing import Any

import numpy as np

from gmm_em import _passes, _scoring
from gmm_em._arrays import in_library_of, namespace
from gmm_em._records import COMPLETED, Array, Factors
from gmm_em._sources import ArraySource, Source, as_block


def impute(table: Any, source: Source, factors: Factors) -> Any:
    library = type(table).__module__.partition(".")[0]
    if not isinstance(source, ArraySource):
        if not hasattr(table, "map_partitions"):
            return _scoring.evaluate(source, factors, COMPLETED, source.dtype)
        # Every partition must have the same dtypes, whichever of them has gaps.
        nullable = {
            name: np.float64
            for name, dtype in table.dtypes.items()
            if dtype.kind != "f" and not (isinstance(dtype, np.dtype) and dtype.kind in "biu")
        }
        table = table.astype(nullable)
        return table.map_partitions(_impute_partition, factors, meta=table._meta)
    rows = source.block.rows
    if not source.is_on_host:
        _passes.check_cells(rows)
        return namespace(rows).asarray(rows, copy=True)
    if hasattr(table, "iloc") or library == "polars":
        completed = _scoring.evaluate(source, factors, COMPLETED)
        fill = _fill_polars if library == "polars" else _fill_pandas
        return fill(table, completed, np.flatnonzero(np.isnan(rows).any(axis=0)))

    is_complete = rows.dtype.kind != "f"
    completed = (
        rows.copy() if is_complete else _scoring.evaluate(source, factors, COMPLETED, rows.dtype)
    )
    if np.ma.isMaskedArray(table):
        return np.ma.array(completed, mask=False)
    if isinstance(table, list):
        return completed.tolist()
    return in_library_of(table, completed)


def _impute_partition(table: Any, factors: Factors) -> Any:
    return (
        impute(table, ArraySource(as_block(table), threaded=False), factors)
        if len(table)
        else table
    )


def _fill_pandas(table: Any, completed: Array, columns_with_gaps: Array) -> Any:
    import pandas as pd

    table = table.copy()
    for j in columns_with_gaps:
        dtype = table.dtypes.iloc[j]
        dtype = dtype if dtype.kind == "f" else np.float64
        table.isetitem(int(j), pd.array(completed[:, j], dtype=dtype))
    return table


def _fill_polars(table: Any, completed: Array, columns_with_gaps: Array) -> Any:
    import polars as pl

    return table.with_columns(
        pl.Series(table.columns[j], completed[:, j]).cast(
            table.dtypes[j] if table.dtypes[j].is_float() else pl.Float64
        )
        for j in columns_with_gaps
    )
