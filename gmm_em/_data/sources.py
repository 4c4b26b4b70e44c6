"""What every source of rows offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from gmm_em._data.blocks import Block, joined
from gmm_em._data.columns import UNKNOWN, Columns
from gmm_em._data.fingerprint import Fingerprint, Fingerprinted
from gmm_em._runtime.arrays import AnyArray, Array, as_float64, namespace, to_device, to_host

type Favour = Callable[[Block], AnyArray]

_DRAW_COST = 5  # Nanoseconds a row.
NO_WEIGHT = "sample_weight must contain at least one non-zero weight."


@dataclass
class RowTotals:
    """What can be said of the rows of positive weight without reading their cells."""

    n_rows: int
    weight: float
    least_weight: float
    has_whole_weights: bool
    n_labelled: int
    last_label: int
    n_stored: int  # With those of no weight.

    @classmethod
    def of(cls, block: Block) -> Self:
        xp, weights, labels = namespace(block.rows), block.weights, block.labels
        n = block.rows.shape[0]
        return cls(
            n if weights is None else int(xp.count_nonzero(weights)),
            float(n if weights is None else xp.sum(weights)),
            1.0 if weights is None else float(xp.min(xp.where(weights > 0, weights, np.inf))),
            weights is None or bool(xp.all(weights == xp.round(weights))),
            0 if labels is None else int(xp.count_nonzero(labels >= 0)),
            -1 if labels is None else int(xp.max(labels)),
            n,
        )

    def __add__(self, other: Self) -> RowTotals:
        return RowTotals(
            self.n_rows + other.n_rows,
            self.weight + other.weight,
            min(self.least_weight, other.least_weight),
            self.has_whole_weights and other.has_whole_weights,
            self.n_labelled + other.n_labelled,
            max(self.last_label, other.last_label),
            self.n_stored + other.n_stored,
        )

    @property
    def row_weight(self) -> float:
        """The weight of one row: whole weights are counts, others are rescaled to mean 1."""
        return 1.0 if self.has_whole_weights else self.weight / self.n_rows

    @property
    def n_counted(self) -> float:
        """The number of rows, with whole weights taken as counts."""
        return self.weight / self.row_weight


class Source(ABC):
    """Validated rows, wherever they live, on which any function of a block can be run.

    ``cost`` is the function's rough time per row in nanoseconds. With the shape of the data
    it alone decides the blocks, so results do not depend on the number of threads.
    """

    n_features: int
    dtype: type[np.floating]
    columns: Columns = UNKNOWN
    header: Any = None  # Something from which scikit-learn can read the columns' names.
    host_block: Block | None = None  # All the rows, if they are one array in host memory.
    is_derived = False  # From a table whose columns have been checked already.

    @abstractmethod
    def reduce[Value](self, function: Callable[[Block], Value], cost: float) -> Value:
        """The sum, in a fixed order, of the function's results on all non-empty blocks."""

    def map(
        self, function: Callable[[Block], AnyArray], cost: float, line: tuple[int, ...], dtype: Any
    ) -> AnyArray:
        """The function's results, each row's of shape ``line``, in one array like the rows'."""
        raise NotImplementedError

    def with_gaps_filled(self, complete: Callable[[Block], AnyArray], cost: float) -> Any:
        """A table of the kind that was opened, with the function's cells in its gaps."""
        raise NotImplementedError

    @property
    def n_rows_at_hand(self) -> float:
        """The number of rows if they are in host memory; else there may be any number."""
        return math.inf if self.host_block is None else len(self.host_block.rows)

    def check_columns(self, d: int, expected: Columns, owner: str = "the mixture") -> None:
        # Any categorical columns were checked as they were read.
        expected.check_names(self.columns)
        if self.n_features != d:
            raise ValueError(
                f"X has {self.n_features} features, but {owner} is expecting {d} features as input."
            )

    @cached_property
    def totals(self) -> RowTotals:
        return self.reduce(RowTotals.of, cost=0)

    def subsample(self, size: int, favour: Favour | None = None) -> Block:
        """About ``size`` rows on the host, weighted to stand for all; or all, if no more.

        A row's fate depends on its position alone, however the rows are cut into blocks.
        ``favour`` gives rows a further chance of being drawn.
        """
        totals = self.totals
        is_even = totals.least_weight * totals.n_rows == totals.weight and not totals.n_labelled
        if is_even and not favour and size < totals.n_rows == totals.n_stored:
            # One row from each of so many equal stretches.
            bounds = np.arange(size + 1) * totals.n_rows // size
            positions = np.random.default_rng(0).integers(bounds[:-1], bounds[1:])
            return joined(self.reduce(partial(_rows_at, positions, totals.weight / size), cost=0))
        cost = _DRAW_COST + (self.n_features if favour else 0)
        return joined(self.reduce(partial(_subsample, totals, size, favour), cost))


class RereadSource(Source):
    """Rows that are read or computed afresh for each pass, and so might change."""

    advice: str
    _fingerprint: Fingerprint | None = None

    @abstractmethod
    def _read[Value](self, function: Callable[[Block], Value], cost: float) -> Value | None:
        """As `reduce`, or None if there are no rows."""

    def reduce[Value](self, function: Callable[[Block], Value], cost: float) -> Value:
        first = self._fingerprint
        found = self._read(partial(Fingerprinted.of, function, not first), cost + self.n_features)
        if first:
            first.check(found.fingerprint if found else None, self.dtype, self.advice)
        if found is None:
            raise ValueError("There are no rows.")
        self._fingerprint = first or found.fingerprint
        return found.result


def _rows_at(positions: Array, weight: float, block: Block) -> list[Block]:
    n = block.rows.shape[0]
    own = positions[slice(*positions.searchsorted([block.start, block.start + n]))] - block.start
    if not isinstance(block.rows, np.ndarray):
        own = to_device(np.bincount(own, minlength=n) > 0, block.rows)
    kept = block.take(own).on_host()
    return [kept._replace(weights=np.full(len(kept.rows), weight))]


def _subsample(totals: RowTotals, size: int, favour: Favour | None, block: Block) -> list[Block]:
    xp, n = namespace(block.rows), block.rows.shape[0]
    if totals.n_rows <= size:
        return [joined([block.counted().on_host()])]  # A copy, since a reader may reuse its buffer.
    chance = size / totals.n_rows
    if block.weights is not None:  # Heavy rows are likelier, and so stand for fewer.
        chance = xp.clip(block.weights * (size / totals.weight), min=chance, max=1.0)
        chance = xp.where(block.weights > 0, chance, 0.0)
    if block.labels is not None:  # Known rows may be few, and all the more precious.
        chance = chance + as_float64(block.labels >= 0) * (size / max(totals.n_labelled, 1))
        chance = xp.clip(chance, max=1.0)
    if favour:
        chance = xp.clip(chance + favour(block), max=1.0)
    draws = np.random.Generator(np.random.PCG64(0).advance(block.start)).random(n)
    is_kept = to_device(draws, block.rows) < chance
    kept = block.take(is_kept).on_host()
    chance = chance if isinstance(chance, float) else to_host(chance[is_kept])
    return [kept._replace(weights=kept.row_weights / chance).counted()]


class Unlabelled(Source):
    """Another source's rows without their labels."""

    def __init__(self, source: Source) -> None:
        self.source, self.n_features, self.dtype = source, source.n_features, source.dtype

    @cached_property
    def totals(self) -> RowTotals:
        return self.source.totals

    def reduce[Value](self, function: Callable[[Block], Value], cost: float) -> Value:
        return self.source.reduce(partial(_without_labels, function), cost)


def _without_labels[Value](function: Callable[[Block], Value], block: Block) -> Value:
    return function(block._replace(labels=None))


class Reweighted(Source):
    """Another source's rows with other weights, on the host, of about the same sum."""

    def __init__(self, source: Source, weights: Array) -> None:
        self.source, self.weights = source, weights
        self.n_features, self.dtype, self.totals = source.n_features, source.dtype, source.totals

    def reduce[Value](self, function: Callable[[Block], Value], cost: float) -> Value:
        return self.source.reduce(partial(_with_weights, function, self.weights), cost)


def _with_weights[Value](function: Callable[[Block], Value], weights: Array, block: Block) -> Value:
    own = weights[block.start : block.start + block.rows.shape[0]]
    return function(block._replace(weights=to_device(own, block.rows)))
