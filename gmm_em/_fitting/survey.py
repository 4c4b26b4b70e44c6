"""What is learnt about the data once, from a sample, and shared by every fit to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from gmm_em._arrays import as_float64, namespace, to_host
from gmm_em._fitting.regularisers import Floor, relative_floor
from gmm_em._fitting.sample import Sample
from gmm_em._records import Array, Block
from gmm_em._sources import NO_WEIGHT, Source

_FLOOR_ROWS = 2048
_ROUNDING = 6  # A column whose range is this few units in the last place is constant.
_FLOOR_SHARE = 1e-6  # Of a column's squared scale.


class Survey:
    def __init__(self, source: Source, names: Sequence[Any] | None = None) -> None:
        self.source = source
        self.names = range(source.n_features) if names is None else names
        self._samples: dict[int, Sample] = {}
        self._is_checked = False

    def sample(self, size: int) -> Sample:
        """A fair sample. Its seed is fixed, so it leaves the user's random state alone."""
        size = min(size, self.source.census.n_rows)
        if size not in self._samples:
            self._samples[size] = Sample(self.source.sample(size, seed=0), self.source.census)
        return self._samples[size]

    def forget_samples(self) -> None:
        self._samples.clear()

    def check(self) -> None:
        """Refuse data with no weight, or with a column that has no observed cell."""
        if self._is_checked:
            return
        if self.source.census.n_rows == 0:
            raise ValueError(NO_WEIGHT)
        n_blocks = self.source.reduce(_observed_columns, cost=0)
        if not n_blocks.all():
            empty = [name for name, n in zip(self.names, n_blocks, strict=True) if n == 0]
            raise ValueError(f"Every cell is missing (NaN) in column(s) {empty}. Drop them.")
        self._is_checked = True

    @cached_property
    def floor(self) -> Floor:
        """The meaning of ``reg_covar="auto"``."""
        rows, weights, _, _ = self.sample(_FLOOR_ROWS).block
        resolution = float(np.finfo(self.source.dtype).eps)
        with np.errstate(over="ignore"):
            variances = np.array([_column_floor(column, weights, resolution) for column in rows.T])
            if (is_flat := variances == 0).any():  # In the sample; it may have missed something.
                low, high = self.source.reduce(_Range.of, cost=self.source.n_features).ends
                varies = high - low > _ROUNDING * resolution * np.abs(high)
                scales = np.where(varies, high - low, np.where(high != 0, high, 1.0))
                variances[is_flat] = _FLOOR_SHARE * scales[is_flat] ** 2
        variances = np.clip(variances, 1e-300, 1e300)
        return Floor(variances, relative_floor(self.source.dtype, len(variances)))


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


def _observed_columns(block: Block) -> Array:
    xp = namespace(block.rows)
    for part in block.take(slice(0, 1)), block:  # The first row nearly always settles it.
        is_observed = to_host(xp.any(~xp.isnan(as_float64(part.counted().rows)), axis=0))
        if is_observed.all():
            break
    return is_observed.astype(np.int64)


@dataclass
class _Range:
    ends: Array  # (2, d): each column's least and greatest observed value

    @classmethod
    def of(cls, block: Block) -> Self:
        xp, rows = namespace(block.rows), as_float64(block.rows)
        counts = ~xp.isnan(rows)
        if block.weights is not None:
            counts = counts & (block.weights > 0)[:, None]
        low = xp.min(xp.where(counts, rows, np.inf), axis=0)
        return cls(to_host(xp.stack([low, xp.max(xp.where(counts, rows, -np.inf), axis=0)])))

    def __add__(self, other: Self) -> "_Range":
        (low, high), (other_low, other_high) = self.ends, other.ends
        return _Range(np.stack([np.minimum(low, other_low), np.maximum(high, other_high)]))
