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
from gmm_em._distribution.choosing import Chooser
from gmm_em._distribution.parameters import Parameters
from gmm_em._distribution.support import Support
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas

_NEGLIGIBLE = 1e-15


def impute(
    source: Source, densities: Densities, chooser: Chooser | None, limits: Array | None
) -> Any:
    """The source's own kind of table, with conditional means and the likeliest levels.

    Any ``chooser`` gives the components' probabilities, in place of the model itself.
    """
    densities = densities._replace(background=None)  # Which knows nothing of a missing cell.
    with serial_blas(densities.product_width):
        return source.with_gaps_filled(
            partial(_likeliest, densities, chooser, limits), densities.cost
        )


def impute_at_random(
    source: Source,
    parameters: Parameters,
    chooser: Chooser | None,
    support: Support,
    seed: list[int],
) -> Any:
    """The same, with one draw from each row's conditional distribution."""
    roots = parameters.geometry.roots(parameters.covariances)
    complete = partial(drawn, parameters, roots, seed, chooser=chooser, support=support)
    with serial_blas():
        return source.with_gaps_filled(complete, 3 * parameters.densities.cost)


def _likeliest(
    densities: Densities, chooser: Chooser | None, limits: Array | None, block: Block
) -> Array:
    if chooser and isinstance(block.rows, np.ndarray):
        chances, rows = chooser.chances(block), np.zeros(block.rows.shape)
        for k, own in enumerate(chances.T):
            some = np.flatnonzero(own > _NEGLIGIBLE)
            if len(some):
                rows[some] += own[some, None] * passes.completed(
                    densities.take([k]), Block(block.rows[some])
                )
        rows = np.where(np.isnan(block.rows), rows, block.rows)
    else:
        rows = passes.completed(densities, block)
    rows = rows if limits is None else rows.clip(*limits, out=rows)
    if block.codes is None:
        return rows
    assert densities.level_logs is not None
    responsibilities = _chances(densities, chooser, block)
    codes = block.codes.copy()
    for own, chances in zip(
        codes.T, by_column(np.exp(densities.level_logs), block.n_levels), strict=True
    ):
        own[own < 0] = np.einsum("nk,kl->nl", responsibilities[own < 0], chances).argmax(axis=1)
    return np.hstack([rows, codes])


def drawn(
    parameters: Parameters,
    roots: Array,
    seed: list[int],
    block: Block,
    chooser: Chooser | None = None,
    support: Support | None = None,
) -> Array:
    """Draw a whole row from a component, and correct it by how it misses the observed cells."""
    densities = parameters.densities
    if not isinstance(block.rows, np.ndarray):  # Which allows no gaps.
        return passes.completed(densities, block)
    rows = np.asarray(block.rows, np.float64)
    # A partition does not know where it starts, so its own cells tell its draws from another's.
    rng = np.random.default_rng([*seed, block.start, zlib.crc32(np.nan_to_num(rows).tobytes())])
    owners = sampling.choose(_chances(densities, chooser, block), rng)
    noise = sampling.deviations(roots, parameters.geometry, owners, rows.shape[1], rng)
    shifted = Block(rows - noise, labels=owners)
    gaps, rows = np.isnan(rows), passes.completed(densities, shifted) + noise
    if support and gaps.any():
        means = passes.completed(densities, Block(block.rows, labels=owners))
        variances, covariances = np.empty(rows.shape), parameters.covariances
        for k, own in sampling.members(owners):
            variances[own] = parameters.geometry.doubts(
                covariances[k % len(covariances)], gaps[own]
            )
        rows[gaps] = support.carry(gaps.nonzero()[1], rows[gaps], means[gaps], variances[gaps], rng)
    if block.codes is None:
        return rows
    return np.hstack([rows, sampling.draw_levels(parameters.levels, block.n_levels, owners, rng)])


def _chances(densities: Densities, chooser: Chooser | None, block: Block) -> Array:
    return chooser.chances(block) if chooser else passes.evaluate(densities, PROBABILITIES, block)
