"""What the array-API pass asks of a kind of covariance, and what all kinds share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from gmm_em._backends.records import Densities
from gmm_em._backends.statistics import Statistics
from gmm_em._data.blocks import Block
from gmm_em._runtime.arrays import AnyArray, Array, as_float64, namespace, to_device

_CHUNK_CELLS = 2**26  # 512 MB a temporary. On an H200, a quarter of this takes up to twice as long.
_HOST_CELLS = 2**20  # Small enough to be reused, and not fetched from the system each time.


class Way(ABC):
    """A model on the device of a block's rows."""

    cells_per_row: int  # In the largest temporary.

    def __init__(self, block: Block, densities: Densities, in_float32: bool = False) -> None:
        self.xp, self.like, self.in_float32 = namespace(block.rows), block.rows, in_float32
        self.offsets = self.placed(densities.all_offsets)
        classes = np.arange(densities.n_outcomes) if block.classes is None else block.classes
        self.classes = to_device(classes, block.rows)

    def placed(self, values: Array) -> AnyArray:
        return to_device(
            np.asarray(values, np.float32 if self.in_float32 else np.float64), self.like
        )

    def chunks(self, block: Block) -> Iterator[Block]:
        cells = min(_HOST_CELLS, _CHUNK_CELLS) if self.xp is np else _CHUNK_CELLS
        for chunk in block.chunks(max(1, cells // self.cells_per_row)):
            yield chunk if self.in_float32 else chunk._replace(rows=as_float64(chunk.rows))

    def labelled(self, deviances: AnyArray, chunk: Block) -> AnyArray:
        """A row with a label is infinitely far from the components of any other."""
        if chunk.labels is None:
            return deviances
        known = chunk.labels[:, None]
        return self.xp.where((known < 0) | (known == self.classes), deviances, math.inf)

    def posterior(self, deviances: AnyArray, chunk: Block) -> tuple[AnyArray, AnyArray]:
        """Responsibilities (n, K) and log-densities (n, 1)."""
        xp = self.xp
        log_joint = self.offsets - 0.5 * self.labelled(deviances, chunk)
        peak = xp.max(log_joint, axis=1, keepdims=True)
        responsibilities = xp.exp(log_joint - peak)
        density = xp.sum(responsibilities, axis=1, keepdims=True)
        responsibilities /= density
        return responsibilities, peak + xp.log(density)

    @abstractmethod
    def deviances(self, chunk: Block) -> AnyArray:
        """(n, K). The methods below are for the chunk that this last saw."""

    def distances(self, deviances: AnyArray) -> AnyArray:
        return self.xp.where(deviances < 0, 0.0, deviances)  # A zero may round to less.

    def completed(self, chunk: Block, responsibilities: AnyArray) -> AnyArray:
        return chunk.rows

    @abstractmethod
    def sums(self, chunk: Block, responsibilities: AnyArray) -> tuple[AnyArray, ...]: ...

    @abstractmethod
    def statistics(self, counts: Array, *sums: Array) -> Statistics:
        """From the totals of `sums`, on the host."""
