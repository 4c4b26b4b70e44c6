"""What is learnt about the data once, from a sample, and shared by every fit to it."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np

from gmm_em import _passes
from gmm_em._arrays import as_float64, namespace, to_device, to_host, weighted_sum
from gmm_em._fitting.regularisers import Floor
from gmm_em._fitting.sample import SCARCE, Sample
from gmm_em._parameters import Parameters
from gmm_em._records import BEST, Array, Block, Factors, diagonals
from gmm_em._sources import NO_WEIGHT, Source
from gmm_em._sources.base import Favour

_FLOOR_ROWS = 2048
_SCARCE_CELLS = 128  # Enough to show a spread.
_CHUNK_CELLS = 2**22  # Widened to float64 at a time.
_ROUNDING = 6  # A column whose range is this few units in the last place is constant.
_FLOOR_SHARE = 1e-6  # Of a column's squared scale.


class Survey:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.names = source.columns.names or range(source.n_features)
        self._samples: dict[int, Sample] = {}
        self._favour: Favour | None = None
        self._is_checked = False

    def sample(self, size: int) -> Sample:
        """A fair sample. Its seed is fixed, so it leaves the user's random state alone."""
        size = min(size, self.source.census.n_rows)
        if size not in self._samples:
            block = self.source.sample(size, 0, self._favour)
            if self._favour is None and self._note_scarce_columns(block):
                block = self.source.sample(size, 0, self._favour)
            self._samples[size] = Sample(block, self.source.census)
        return self._samples[size]

    def _note_scarce_columns(self, block: Block) -> bool:
        """Have samples favour the rows that observe a scarce column, if there is one."""
        if np.isnan(block.rows).mean(axis=0).max() <= 1 - SCARCE:
            return False
        is_scarce = self._summary.weights < SCARCE * self.source.census.weight
        chances = np.where(is_scarce, _SCARCE_CELLS / self._summary.counts, 0)
        self._favour = partial(_chance_by_observed_cells, chances)
        return True

    @cached_property
    def coverage(self) -> Array | None:
        """The share of the rows that observe each scarce column, and 1 for the others."""
        self.sample(_FLOOR_ROWS)
        if self._favour is None:
            return None
        shares = self._summary.weights / self.source.census.weight
        return np.where(shares < SCARCE, shares, 1.0)

    @cached_property
    def _summary(self) -> "_ColumnSummary":
        return self.source.reduce(_ColumnSummary.of, cost=4 * self.source.n_features)

    def forget_samples(self) -> None:
        self._samples.clear()

    def check(self) -> None:
        """Refuse data with no weight, or with a column that has no observed cell."""
        if self._is_checked:
            return
        if self.source.census.n_rows == 0:
            raise ValueError(NO_WEIGHT)
        if not self.source.reduce(_starts_complete, cost=0) and not self._summary.counts.all():
            empty = [
                name for name, n in zip(self.names, self._summary.counts, strict=True) if n == 0
            ]
            raise ValueError(f"Every cell is missing (NaN) in column(s) {empty}. Drop them.")
        self._is_checked = True

    @cached_property
    def floor(self) -> Floor:
        """The meaning of ``reg_covar="auto"``."""
        variances = measured_floors(self.sample(_FLOOR_ROWS).block, self.source.dtype)
        if (is_flat := variances == 0).any():  # In the sample; it may have missed something.
            low, high = self._summary.low, self._summary.high
            with np.errstate(over="ignore"):
                variances[is_flat] = floors_by_range(low, high, self.source.dtype)[is_flat]
        variances = np.clip(variances, 1e-300, 1e300)
        return Floor(variances)

    def floor_for(self, parameters: Parameters, floor: Floor) -> Floor:
        """The floor, measured again if it holds up components whose rows the sample missed."""
        n_rows = self.source.census.n_rows
        expected = parameters.weights * _FLOOR_ROWS
        is_held = (diagonals(parameters.covariances) < 2 * floor.variances).any(axis=1)
        if n_rows <= _FLOOR_ROWS or not (is_missed := is_held & (expected < _SCARCE_CELLS)).any():
            return floor
        chances = np.where(is_missed, _SCARCE_CELLS / np.maximum(parameters.weights * n_rows, 1), 0)
        favour = partial(_chance_by_component, parameters.factors, chances)
        found = measured_floors(self.source.sample(_FLOOR_ROWS, 0, favour), self.source.dtype)
        is_lower = (found > 0) & (found < floor.variances / 4)
        variances = np.where(is_lower, found, floor.variances)
        return replace(floor, variances=variances) if is_lower.any() else floor


def measured_floors(block: Block, dtype: Any) -> Array:
    """Each column's floor, or 0 if it is constant in these rows."""
    resolution = float(np.finfo(dtype).eps)
    with np.errstate(over="ignore"):
        return np.array(
            [_column_floor(column, block.weights, resolution) for column in block.rows.T]
        )


def floors_by_range(low: Array, high: Array, dtype: Any) -> Array:
    """For columns that show no spread but their range or, if constant, not even that."""
    varies = high - low > _ROUNDING * np.finfo(dtype).eps * np.abs(high)
    return _FLOOR_SHARE * np.where(varies, high - low, np.where(high != 0, high, 1.0)) ** 2


def _chance_by_observed_cells(chances: Array, block: Block) -> Array:
    return np.where(np.isnan(block.rows), 0, chances).max(axis=1)


def _chance_by_component(factors: Factors, chances: Array, block: Block) -> Array:
    xp, owners = namespace(block.rows), _passes.evaluate(factors, BEST, block)
    return xp.take(to_device(chances, block.rows), xp.astype(owners, xp.int64))


def _column_floor(column: Array, weights: Array | None, resolution: float) -> float:
    """The least variance that a cluster can really have in this column; 0 if it is constant."""
    order = column.argsort()[: len(column) - np.count_nonzero(np.isnan(column))]
    values = column[order]
    steps = values[1:] - values[:-1]
    firsts = np.flatnonzero(steps > 2 * resolution * np.abs(values[1:])) + 1
    if len(firsts) == 0 or values[-1] - values[0] <= _ROUNDING * resolution * abs(values[-1]):
        return 0.0
    firsts = np.concatenate([[0], firsts])
    levels, n_levels = values[firsts], len(firsts)

    # The densest stretch sets the scale, so neither outliers nor far clusters inflate it.
    stretch = min(10, max(1, (n_levels - 1) // 2))
    scale = (levels[stretch:] - levels[:-stretch]).min() * (n_levels - 1) / stretch
    floor = max(_FLOOR_SHARE * scale**2, (resolution * levels[n_levels // 2]) ** 2)

    if n_levels >= 5 and (n_levels < len(values) or weights is not None):
        counts = np.add.reduceat(
            np.ones(len(values)) if weights is None else weights[order], firsts
        )
        floor = max(floor, _rounding_step(levels, counts) ** 2 / 4)
    return floor


def _rounding_step(levels: Array, counts: Array) -> float:
    """The step to which a column was rounded, or 0."""
    # A few levels are categories, unless they thin out as rounded measurements do.
    if len(levels) < 10 and min(counts[0], counts[-1]) >= counts.max() / 4:
        return 0.0
    is_common = counts > counts.max() / 50  # A few stray values must not hide the grid.
    if 3 <= is_common.sum() < len(levels) and counts[is_common].sum() > 0.9 * counts.sum():
        levels = levels[is_common]
    gaps = levels[1:] - levels[:-1]
    ordered = np.sort(gaps)
    for step in ordered[len(gaps) // 2], ordered[len(gaps) // 5], ordered[0]:
        multiples = gaps / step
        if np.mean(np.abs(multiples - np.maximum(multiples.round(), 1)) < 0.08) >= 0.75:
            return step
    # After a logarithm or a root the grid is still even, though only locally.
    is_locally_even = np.mean(np.abs(np.log(gaps[1:] / gaps[:-1])) < 0.25) >= 0.75
    return ordered[len(gaps) // 2] if is_locally_even and len(gaps) > 4 else 0.0


def _starts_complete(block: Block) -> int:
    """Whether the first row has every column, which nearly always settles that each is observed."""
    xp, first = namespace(block.rows), block.take(slice(0, 1)).counted().rows
    return int(first.shape[0] > 0 and not xp.any(xp.isnan(as_float64(first))))


@dataclass
class _ColumnSummary:
    """Of each column's observed cells, in all the rows that count."""

    counts: Array
    weights: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, block: Block) -> "_ColumnSummary":
        chunks = block.chunks(max(_CHUNK_CELLS // block.rows.shape[1], 1))
        return reduce(operator.add, map(cls._of_chunk, chunks))

    @classmethod
    def _of_chunk(cls, block: Block) -> Self:
        xp, rows = namespace(block.rows), as_float64(block.rows)
        weights = xp.ones_like(rows[:, 0]) if block.weights is None else block.weights
        counts = ~xp.isnan(rows) & (weights > 0)[:, None]
        parts = (
            xp.sum(as_float64(counts), axis=0),
            weighted_sum(weights, as_float64(counts)),
            xp.min(xp.where(counts, rows, np.inf), axis=0),
            xp.max(xp.where(counts, rows, -np.inf), axis=0),
        )
        return cls(*to_host(xp.stack(parts)))

    def __add__(self, other: Self) -> "_ColumnSummary":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return _ColumnSummary(self.counts + other.counts, self.weights + other.weights, low, high)
