"""Sources: validated rows in an array, in batches or in Dask, cut into blocks."""

from typing import Any

from gmm_em._sources.base import NO_WEIGHT, Census, Source, joined, on_host
from gmm_em._sources.batches import Batches, BatchSource
from gmm_em._sources.memory import ArraySource
from gmm_em._sources.tables import as_block

__all__ = [
    "NO_WEIGHT",
    "ArraySource",
    "BatchSource",
    "Batches",
    "Census",
    "Source",
    "as_block",
    "joined",
    "on_host",
    "open_source",
]


def open_source(
    table: Any, weights: Any = None, labels: Any = None, min_rows: int = 1
) -> tuple[Source, Any]:
    """A source for the table, and a table from which its column names can be read."""
    if type(table).__module__.startswith("dask"):
        from gmm_em._sources.partitions import DaskSource

        source = DaskSource(table, weights, labels)
        return source, source.header
    return ArraySource(as_block(table, weights, labels, min_rows)), table
