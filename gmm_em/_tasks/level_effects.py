"""What each level of a text input adds to a regression's targets."""

from collections.abc import Sequence

import numpy as np

from gmm_em._data.blocks import Block
from gmm_em._data.subsample import fill_gaps
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas

_SWEEPS = 20  # Over the columns. Correlated ones need several.


def level_effects(inputs: Block, targets: Array, row_weight: float) -> list[Array]:
    """For each categorical column, (levels, targets), beside a plane in the numeric ones.

    They are random effects, fitted in turn: the fewer a level's rows, and the less its column
    matters, the nearer its effect is to zero.
    """
    if inputs.codes is None:
        return []
    weights, rows = inputs.row_weights / row_weight, fill_gaps(inputs.rows.astype(np.float64))
    rows = rows - rows[0]
    design = np.column_stack([np.ones(len(rows)), rows / (np.abs(rows).max(axis=0) + 1e-300)])
    codes = np.where(inputs.codes < 0, inputs.n_levels, inputs.codes).T
    effects = [np.zeros((count + 1, targets.shape[1])) for count in inputs.n_levels]
    with serial_blas():
        to_plane = np.linalg.pinv(design.T * weights @ design, hermitian=True) @ (
            design.T * weights
        )
        for t, residuals in enumerate(targets.T.copy()):
            for _ in range(_SWEEPS):
                residuals -= design @ (to_plane @ residuals)
                for own, effect in zip(codes, effects, strict=True):
                    residuals += effect[own, t]
                    effect[:-1, t] = _shrunk_means(own, residuals, weights, len(effect) - 1)
                    residuals -= effect[own, t]
    return [effect[:-1] for effect in effects]


def shifts(effects: Sequence[Array], block: Block) -> Array | float:
    """(n, targets). A missing or new level adds nothing."""
    if block.codes is None or not effects:
        return 0.0
    pairs = zip(block.codes.T, effects, strict=True)
    return sum(effect[own.clip(0)] * (own >= 0)[:, None] for own, effect in pairs)


def _shrunk_means(codes: Array, values: Array, weights: Array, n_levels: int) -> Array:
    """The variances within and between levels are those of a one-way analysis of variance."""
    counts, sums, squares = (
        np.bincount(codes, weights * values**power, n_levels + 1)[:-1] for power in range(3)
    )
    n, n_seen = counts.sum(), np.count_nonzero(counts)
    if n_seen < 2 or n <= n_seen:
        return np.zeros(n_levels)
    means = sums / np.maximum(counts, 1e-300)
    within = max(np.sum(squares - sums * means), 0) / (n - n_seen)
    means -= sums.sum() / n
    between = max(counts @ means**2 - (n_seen - 1) * within, 0) / (n - counts @ counts / n)
    return means * counts * between / (counts * between + within + 1e-300)
