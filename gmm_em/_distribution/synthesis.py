"""Synthetic rows: the model says how the columns go together, and a real table gives the cells."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from gmm_em._data.blocks import check_cells
from gmm_em._data.in_memory import TableSource
from gmm_em._data.sources import Source
from gmm_em._data.writing import with_cells_from
from gmm_em._distribution.noise import Noise
from gmm_em._distribution.parameters import Parameters
from gmm_em._runtime.arrays import Array


def rows_like(
    source: Source,
    rows: Array,
    codes: Array,
    parameters: Parameters,
    noise: Noise | None,
    rng: np.random.Generator,
) -> Any:
    """Each drawn cell becomes the real one that has the same quantile, or the same level."""
    if not (isinstance(source, TableSource) and source.is_on_host):
        raise ValueError("like must be a table in host memory. A fair sample of the rows will do.")
    real, columns = source.block, source.columns
    check_cells(real.rows)
    categories, donors = columns.categories, np.empty((len(rows), real.width), np.intp)

    variances = np.broadcast_to(parameters.variances, parameters.means.shape)

    def ordered(cells: Array, position: int) -> Array:
        if not (n_seen := np.count_nonzero(cells == cells)):
            raise ValueError(
                f"like has no cell that the model knows in {columns.whole.label(position)!r}."
            )
        return cells.argsort(kind="stable")[:n_seen]

    for j, position in enumerate(categories.numeric_positions if categories else range(real.width)):
        order = ordered(real.rows[:, j], position)
        places = _quantiles(rows[:, j], j, parameters, variances[:, j], noise) * len(order)
        donors[:, position] = order.take(places.astype(np.intp), mode="clip")
    for j, position in enumerate(categories.positions if categories else ()):
        assert real.codes is not None
        order = ordered(np.where(real.codes[:, j] < 0, np.nan, real.codes[:, j]), position)
        found = order.take(real.codes[order, j].searchsorted(codes[:, j]), mode="clip")
        is_absent = real.codes[found, j] != codes[:, j]  # Any level that the table has will do.
        donors[:, position] = np.where(is_absent, rng.choice(order, len(found)), found)
    return with_cells_from(source.original, donors)


def _quantiles(
    values: Array, j: int, parameters: Parameters, variances: Array, noise: Noise | None
) -> Array:
    """The model's distribution function for column j."""
    found = np.zeros(len(values))
    for weight, mean, variance in zip(
        parameters.weights, parameters.means[:, j], variances, strict=True
    ):
        found += weight * ndtr((values - mean) / np.sqrt(variance))
    if noise:
        across = 0.5 + (values - noise.centre[j]) / np.exp(noise.log_widths[j])
        found += parameters.noise_weight * across.clip(0, 1)
    return found
