"""Filling a table's gaps: with their likeliest values, or with draws."""

import zlib
from functools import partial
from typing import Any

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import PROBABILITIES, Densities
from gmm_em._data.blocks import Block, by_column
from gmm_em._data.sources import Source
from gmm_em._distribution import sampling
from gmm_em._distribution.parameters import Parameters
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas


def impute(source: Source, densities: Densities, limits: Array | None = None) -> Any:
    """The source's own kind of table, with conditional means and the likeliest levels."""
    densities = densities._replace(background=None)  # Which knows nothing of a missing cell.
    with serial_blas(densities.product_width):
        return source.with_gaps_filled(
            partial(_likeliest, densities, limits=limits), densities.cost
        )


def impute_at_random(source: Source, parameters: Parameters, seed: list[int]) -> Any:
    """The same, with one draw from each row's conditional distribution."""
    roots = parameters.geometry.roots(parameters.covariances)
    complete = partial(drawn, parameters, roots, seed)
    with serial_blas():
        return source.with_gaps_filled(complete, 3 * parameters.densities.cost)


def _likeliest(densities: Densities, block: Block, limits: Array | None = None) -> Array:
    rows = passes.completed(densities, block)
    rows = rows if limits is None else rows.clip(*limits, out=rows)
    if block.codes is None:
        return rows
    assert densities.level_logs is not None
    responsibilities = passes.evaluate(densities, PROBABILITIES, block)
    codes = block.codes.copy()
    for own, chances in zip(
        codes.T, by_column(np.exp(densities.level_logs), block.n_levels), strict=True
    ):
        own[own < 0] = np.einsum("nk,kl->nl", responsibilities[own < 0], chances).argmax(axis=1)
    return np.hstack([rows, codes])


def drawn(parameters: Parameters, roots: Array, seed: list[int], block: Block) -> Array:
    """Draw a whole row from a component, and correct it by how it misses the observed cells."""
    densities = parameters.densities
    if not isinstance(block.rows, np.ndarray):  # Which allows no gaps.
        return _likeliest(densities, block)
    rows = np.asarray(block.rows, np.float64)
    # A partition does not know where it starts, so its own cells tell its draws from another's.
    rng = np.random.default_rng([*seed, block.start, zlib.crc32(np.nan_to_num(rows).tobytes())])
    owners = sampling.choose(passes.evaluate(densities, PROBABILITIES, block), rng)
    noise = sampling.deviations(roots, parameters.geometry, owners, rows.shape[1], rng)
    shifted = Block(rows - noise, labels=owners)
    rows = passes.completed(densities, shifted) + noise
    if block.codes is None:
        return rows
    return np.hstack([rows, sampling.draw_levels(parameters.levels, block.n_levels, owners, rng)])
