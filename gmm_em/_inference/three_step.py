"""What the three-step methods share: assigned classes, their errors, and the further variables.

The mixture is fitted, each row is assigned to its likeliest class, and only then are the classes
related to other variables, with a correction for the rows that were assigned wrongly.
"""

from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np

from gmm_em._data.blocks import Block
from gmm_em._data.categories import FROM_DTYPE
from gmm_em._data.columns import Columns
from gmm_em._data.sources import NO_WEIGHT
from gmm_em._data.tables import as_array, as_column, as_frame, is_dask, read_table
from gmm_em._inference.first_step import FirstStep
from gmm_em._inference.report import outcome_names
from gmm_em._inference.summary import classification_counts
from gmm_em._runtime.arrays import Array, to_host

_MOST_MAGNIFIED = 20  # Times. A correction that magnifies errors more is of no use.


class Classes(NamedTuple):
    """Those that have any rows, numbered among themselves."""

    names: list[str]  # Of all the model's components, and any noise.
    is_used: Array
    assigned: Array  # (n,)
    errors: Array  # [t, s]: the chance that a row of class t is assigned to s.
    weights: Array  # (n,)
    are_counts: bool  # Or else the weights are those of a survey.
    first_step: FirstStep | None  # None if the mixture was fitted to other rows.
    # These also cover any rows that have been left out.
    chances: Array
    all_weights: Array
    is_kept: Array

    @classmethod
    def of(
        cls, chances: Array, weights: Array, n_components: int, first_step: FirstStep | None
    ) -> Self:
        if not weights.any():
            raise ValueError(NO_WEIGHT)
        are_counts = bool((weights % 1 == 0).all())
        weights = weights if are_counts else weights / weights[weights > 0].mean()
        is_used = np.einsum("i,ik->k", weights, chances) > 0.5
        if is_used.sum() < 2:
            raise ValueError("The model has only one class, so there is nothing to compare.")
        counts = classification_counts(chances := chances[:, is_used], weights).T
        errors = counts / counts.sum(axis=1, keepdims=True)
        if np.linalg.svdvals(errors)[-1] < 1 / _MOST_MAGNIFIED:
            worst = np.flatnonzero(is_used)[errors.diagonal().argmin()]
            raise ValueError(
                "The classes are too blurred to correct for: only "
                f"{errors.diagonal().min():.0%} of component {worst}'s rows are assigned to it. "
                "Fit fewer components, or columns that separate them better."
            )
        names = outcome_names(n_components, len(is_used))
        assigned, is_kept = chances.argmax(axis=1), np.ones(len(weights), bool)
        return cls(
            names,
            is_used,
            assigned,
            errors,
            weights,
            are_counts,
            first_step,
            chances,
            weights,
            is_kept,
        )

    @property
    def n_left_out(self) -> int:
        return int(np.count_nonzero(self.all_weights[~self.is_kept]))

    def with_variables(self, values: Any, name: str) -> tuple[Self, Block, Columns]:
        """The classes and the variables, for the rows that have them all."""
        block, columns = _read(values, name)
        if len(block.rows) != len(self.assigned):
            raise ValueError(f"{name} has {len(block.rows)} rows, but X has {len(self.assigned)}.")
        is_missing = np.isnan(block.rows).any(axis=1)
        if block.codes is not None:
            is_missing |= (block.codes < 0).any(axis=1)
        is_kept = ~is_missing & (self.weights > 0)
        sizes = np.bincount(self.assigned[is_kept], minlength=len(self.errors))
        if not sizes.all():
            empty = np.flatnonzero(self.is_used)[sizes.argmin()]
            raise ValueError(f"{name} is missing in every row of component {empty}.")
        kept = self._replace(
            assigned=self.assigned[is_kept], weights=self.weights[is_kept], is_kept=is_kept
        )
        return kept, block.take(is_kept), columns

    def variance_of_sum(self, terms: Array) -> Array:
        """The covariance of the weighted sum of these lines, one for each row."""
        return (terms.T * (self.weights if self.are_counts else self.weights**2)) @ terms

    def added_variance(self, terms: Array, slopes: Array) -> Array | float:
        """What the first step adds to that, if the sum has these slopes in the chances of error."""
        if not (self.first_step and len(rows := self.first_step.sample())):
            return 0.0
        scale, weights = len(self.is_kept) / len(rows), self.all_weights[rows]
        chances, components = self.chances[rows], np.flatnonzero(self.is_used)
        sizes = self.all_weights @ self.chances
        moves = (slopes - np.vecmat(self.errors, slopes)[:, None]) / sizes[:, None, None]
        moves = moves[:, chances.argmax(axis=1)]
        added = self.first_step.influences(rows, components, chances, scale * weights, moves)
        own = terms[self.is_kept.cumsum()[rows] - 1] * self.is_kept[rows, None]
        cross = (added.T * scale * weights ** (1 if self.are_counts else 2)) @ (own + added / 2)
        return cross + cross.T

    def for_all(self, values: Array) -> Array:
        """With lines of NaN for the components that have no rows."""
        whole = np.full((len(self.is_used), *values.shape[1:]), np.nan)
        whole[self.is_used] = values
        return whole


def rows_used(n_rows: float, n_left_out: int) -> str:
    return f"{n_rows:,.0f} rows" + f"; {n_left_out:,} with a gap were left out" * bool(n_left_out)


def _read(values: Any, name: str) -> tuple[Block, Columns]:
    """A table or one column, in which text and category columns are categorical."""
    values = values.compute() if is_dask(values) else values
    asked: Any = FROM_DTYPE
    if as_frame(values) is None:
        cells = np.array(values, object) if isinstance(values, list | tuple) else as_column(values)
        if isinstance(cells, nw.Series):
            values = cells.alias(cells.name or name).to_frame().to_native()
        elif cells.ndim not in (1, 2):
            raise ValueError(
                f"{name} must be a column or a table, but has the shape {cells.shape}."
            )
        else:
            values = (cells := to_host(as_array(cells))).reshape(len(cells), -1)
            may_be_text = values.dtype.kind in "OUT"
            asked = [may_be_text and any(isinstance(v, str) for v in own) for own in values.T]
    block, columns, _ = read_table(values, expected=Columns(categorical_features=asked))
    if np.isinf(block.rows).any():
        raise ValueError(f"{name} contains infinity.")
    if columns.categories:
        unnamed = (name,) * block.width
        columns.categories._replace(names=columns.categories.names or unnamed).check_levels(
            len(block.rows)
        )
    return block._replace(rows=np.asarray(block.rows, np.float64)), columns
