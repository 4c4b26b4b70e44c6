"""What every source of rows offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from gmm_em._arrays import as_float64, namespace, to_device, to_host
from gmm_em._records import Array, Block
from gmm_em._sources.columns import UNKNOWN, Columns
from gmm_em._sources.fingerprint import Fingerprint, Fingerprinted

Result = TypeVar("Result")
Favour = Callable[[Block], Array]

NO_WEIGHT = "sample_weight must contain at least one non-zero weight."


@dataclass
class Census:
    """What can be said of the rows of positive weight without reading their cells."""

    n_rows: int
    weight: float
    least_weight: float
    has_whole_weights: bool
    n_labelled: int
    last_label: int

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
        )

    def __add__(self, other: Self) -> "Census":
        return Census(
            self.n_rows + other.n_rows,
            self.weight + other.weight,
            min(self.least_weight, other.least_weight),
            self.has_whole_weights and other.has_whole_weights,
            self.n_labelled + other.n_labelled,
            max(self.last_label, other.last_label),
        )

    @property
    def row_weight(self) -> float:
        """The weight of one row: whole weights are counts, others are rescaled to mean 1."""
        return 1.0 if self.has_whole_weights else self.weight / self.n_rows


class Source(ABC):
    """Validated rows, wherever they live, on which any function of a block can be run.

    ``cost`` is the function's rough time per row in nanoseconds. With the shape of the data
    it alone decides the blocks, so results do not depend on the number of threads.
    """

    n_features: int
    dtype: type[np.floating]
    columns: Columns = UNKNOWN
    header: Any = None  # Something from which scikit-learn can read the columns' names.
    is_on_host = False  # Whether the rows are one array in host memory.

    @abstractmethod
    def reduce(self, function: Callable[[Block], Result], cost: float) -> Result:
        """The sum, in a fixed order, of the function's results on all non-empty blocks."""

    def map(
        self, function: Callable[[Block], Array], cost: float, line: tuple[int, ...], dtype: Any
    ) -> Array:
        """The function's results, each row's of shape ``line``, in one array like the rows'."""
        raise NotImplementedError

    def with_gaps_filled(self, complete: Callable[[Block], Array], cost: float) -> Any:
        """A table of the kind that was opened, with the function's cells in its gaps."""
        raise NotImplementedError

    def check_columns(self, d: int, expected: Columns, owner: str = "the mixture") -> None:
        expected.check_names(self.columns)
        if self.n_features != d:
            raise ValueError(
                f"X has {self.n_features} features, but {owner} is expecting {d} features as input."
            )

    @cached_property
    def census(self) -> Census:
        return self.reduce(Census.of, cost=0)

    def sample(self, size: int, seed: int, favour: Favour | None = None) -> Block:
        """About ``size`` rows on the host, weighted to stand for all; or all, if no more.

        A row's fate depends on its position alone, however the rows are cut into blocks.
        ``favour`` gives rows a further chance of being drawn.
        """
        cost = 5 + (self.n_features if favour else 0)
        return joined(self.reduce(partial(_sample, self.census, size, seed, favour), cost))


class RereadSource(Source):
    """Rows that are read or computed afresh for each pass, and so might change."""

    advice: str
    _fingerprint: Fingerprint | None = None

    @abstractmethod
    def _read(self, function: Callable[[Block], Result], cost: float) -> Result | None:
        """As `reduce`, or None if there are no rows."""

    def reduce(self, function: Callable[[Block], Result], cost: float) -> Result:
        first = self._fingerprint
        found = self._read(partial(Fingerprinted.of, function, not first), cost + self.n_features)
        if first:
            first.check(found.fingerprint if found else None, self.dtype, self.advice)
        if found is None:
            raise ValueError("There are no rows.")
        self._fingerprint = first or found.fingerprint
        return found.result


def _sample(
    census: Census, size: int, seed: int, favour: Favour | None, block: Block
) -> list[Block]:
    xp, n = namespace(block.rows), block.rows.shape[0]
    if census.n_rows <= size:
        return [on_host(block.counted())]
    chance = size / census.n_rows
    if block.weights is not None:  # Heavy rows are likelier, and so stand for fewer.
        chance = xp.clip(block.weights * (size / census.weight), min=chance, max=1.0)
        chance = xp.where(block.weights > 0, chance, 0.0)
    if block.labels is not None:  # Known rows may be few, and all the more precious.
        chance = chance + as_float64(block.labels >= 0) * (size / max(census.n_labelled, 1))
        chance = xp.clip(chance, max=1.0)
    if favour:
        chance = xp.clip(chance + favour(block), max=1.0)
    draws = np.random.Generator(np.random.PCG64(seed).advance(block.start)).random(n)
    is_kept = to_device(draws, block.rows) < chance
    kept = on_host(block.take(is_kept))
    weights = np.ones(len(kept.rows)) if kept.weights is None else kept.weights
    chance = chance if isinstance(chance, float) else to_host(chance[is_kept])
    return [kept._replace(weights=weights / chance).counted()]


def on_host(block: Block) -> Block:
    weights, labels = (None if column is None else to_host(column) for column in block[1:3])
    return Block(to_host(as_float64(block.rows)), weights, labels)


def joined(blocks: list[Block]) -> Block:
    """Host blocks as one. Rows without weights weigh 1."""
    rows = np.concatenate([block.rows for block in blocks])
    weights = labels = None
    if any(block.weights is not None for block in blocks):
        weights = np.concatenate(
            [np.ones(len(b.rows)) if b.weights is None else b.weights for b in blocks]
        )
    if blocks[0].labels is not None:
        labels = np.concatenate([block.labels for block in blocks])
    return Block(np.ascontiguousarray(rows), weights, labels)
