"""In place of `levels`, for a table of numbers alone. It spares the first fit their compilation."""

from gmm_em._backends.compiled.compiling import Arrays, inline_stage
from gmm_em._runtime.arrays import Array


@inline_stage
def prepare(levels: Arrays, height: int) -> int:
    return 0


@inline_stage
def measure(levels: Arrays, first: int, count: int, by_row: int, table: Array) -> None:
    pass


collect = measure
