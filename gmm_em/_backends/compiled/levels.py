"""Categorical columns: each adds a term to a row's distances, and each level has its counts.

Vectors run along the components. ``terms[level, k]`` is minus twice a log-probability, and the
levels of column j begin at ``starts[j]``. The two lines before are for new levels and gaps.
"""

from gmm_em._backends.compiled.compiling import Arrays, allocating_stage, stage
from gmm_em._runtime.arrays import Array

from .vectors import LANES, at, load, put, splat, store, zeros


@allocating_stage
def prepare(levels: Arrays, height: int) -> Array:
    """Room for a tile's table with the components last."""
    return zeros((height, levels[2].shape[1]), 0.0)


@stage
def measure(levels: Arrays, first: int, count: int, by_row: Array, table: Array) -> None:
    codes, starts, terms, _ = levels
    for k in range(0, terms.shape[1], LANES):
        for row in range(count):
            total = splat(0.0)
            for j in range(len(starts)):
                total += load(terms, (at(starts, (j,)) + at(codes, (first + row, j)), k))
            store(by_row, (row, k), total)
    for k in range(len(table)):
        for row in range(count):
            put(table, (k, row), at(table, (k, row)) + at(by_row, (row, k)))


@stage
def collect(levels: Arrays, first: int, count: int, by_row: Array, table: Array) -> None:
    codes, starts, _, counts = levels
    for k in range(len(table) if len(counts) else 0):
        for row in range(count):
            put(by_row, (row, k), at(table, (k, row)))
    for k in range(0, counts.shape[1] if len(counts) else 0, LANES):
        for row in range(count):
            responsibilities = load(by_row, (row, k))
            for j in range(len(starts)):
                cell = at(starts, (j,)) + at(codes, (first + row, j)), k
                store(counts, cell, load(counts, cell) + responsibilities)
