"""Telling whether rows that are read again are the same rows, in any order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gmm_em._data.blocks import Block
from gmm_em._runtime.arrays import Array, as_float64, namespace, to_device, to_host, weighted_sum

# Of a sum's size. Rows that are computed again may differ in their last bits, and so may sums.
_ROUNDING = {np.float64: 2e-12, np.float32: 1e-6}
_GAP = np.pi  # Stands in for a missing cell.


@dataclass
class Fingerprint:
    """Sums that tie each column to the weights, to the labels and to the other columns."""

    n_rows: int
    sums: Array  # (2, d)
    sizes: Array  # The same sums of absolute values, if they were asked for; else zeros.

    @classmethod
    def of(cls, block: Block, with_sizes: bool) -> Self:
        n_rows, (rows, weights, labels, _, codes, _) = block.rows.shape[0], block.counted()[:6]
        xp, rows = namespace(rows), as_float64(rows if codes is None else np.hstack([rows, codes]))
        mixing = to_device(np.sqrt(np.arange(2.0, rows.shape[1] + 2)), rows)
        with np.errstate(all="ignore"):
            mixed = weighted_sum(mixing, xp.matrix_transpose(rows))
            if xp.any(xp.isnan(mixed)):
                rows = xp.where(xp.isnan(rows), _GAP, rows)
                mixed = weighted_sum(mixing, xp.matrix_transpose(rows))
            weights = xp.ones_like(mixed) if weights is None else weights
            weights = weights if labels is None else weights * as_float64(labels + 2)
            lines = weights, weights * mixed
            sums = np.array([to_host(weighted_sum(line, rows)) for line in lines])
            if not with_sizes:
                return cls(n_rows, sums, np.zeros_like(sums))
            sizes = [to_host(weighted_sum(xp.abs(line), xp.abs(rows))) for line in lines]
        return cls(n_rows, sums, np.array(sizes))

    def __add__(self, other: Self) -> Fingerprint:
        with np.errstate(all="ignore"):
            sums, sizes = self.sums + other.sums, self.sizes + other.sizes
        return Fingerprint(self.n_rows + other.n_rows, sums, sizes)

    def check(self, later: Self | None, dtype: Any, advice: str) -> None:
        """Refuse a later pass over other rows."""
        if later is None or later.n_rows != self.n_rows:
            raise ValueError(
                f"There were {self.n_rows} rows on the first pass and "
                f"{later.n_rows if later else 0} on a later one. {advice}"
            )
        with np.errstate(all="ignore"):
            if (np.abs(later.sums - self.sums) > _ROUNDING[dtype] * self.sizes).any():
                raise ValueError(f"The rows changed from one pass to the next. {advice}")


@dataclass
class Fingerprinted:
    """A function's result on some rows, and their fingerprint."""

    result: Any
    fingerprint: Fingerprint

    @classmethod
    def of(cls, function: Callable[[Block], Any], is_first_pass: bool, block: Block) -> Self:
        return cls(function(block), Fingerprint.of(block, with_sizes=is_first_pass))

    def __add__(self, other: Self) -> Fingerprinted:
        return Fingerprinted(self.result + other.result, self.fingerprint + other.fingerprint)
