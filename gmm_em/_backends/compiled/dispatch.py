"""The pass for rows in host memory: it hands a block to the right kernel."""

import math
from functools import cache

import numpy as np

from gmm_em._backends import compiled
from gmm_em._backends.records import (
    BEST,
    COMPLETED,
    DEVIANCES,
    DISTANCES,
    NEGLIGIBLE,
    PROBABILITIES,
    SCORES,
    STATISTICS,
    UNDERFLOW,
    Densities,
    stacked,
)
from gmm_em._backends.statistics import Statistics
from gmm_em._data.blocks import Block, even_probabilities, level_starts
from gmm_em._data.categories import NEW_LEVEL
from gmm_em._runtime.arrays import Array

_NO_WEIGHTS = _NO_WIDTHS = np.empty(0)
_NO_LABELS = np.empty(0, np.int64)
_NO_LEVELS = np.empty((0, 0), np.int32), _NO_LABELS, np.empty((0, 0)), np.empty((0, 0))
_NO_SQUARES = np.empty((0, 0, 0))
# Screening needs columns to leave out, and enough rows and nanoseconds to pay for trying it.
_FEWEST_SCREENED_COLUMNS, _FEWEST_SCREENED_ROWS, _SHORTEST_SCREENED = 12, 128, 2e5


def statistics(block: Block, densities: Densities, centres: Array, cutoff: float) -> Statistics:
    n_components, (sums, squares) = len(densities.means), _zero_sums(densities)
    levels = _levels(block, densities, with_counts=True)
    log_likelihood = _run(
        block, levels, densities, centres, cutoff, STATISTICS, sums, stacked(squares)
    )
    noise_count = sums[-1, -1] if densities.background else 0.0
    found = Statistics(centres, sums[:n_components], squares, log_likelihood, noise_count)
    if levels is not _NO_LEVELS:
        found.level_counts = levels[3][_level_lines(block.n_levels)[1], :n_components].T.copy()
    return found


def evaluate(
    block: Block, densities: Densities, centres: Array, wanted: int
) -> tuple[Array, float]:
    """A line of output for each row, and a total that shows if any is far or unusable."""
    if wanted == COMPLETED:
        out = np.array(block.rows, np.float64, order="C")
    else:
        out = np.empty((len(block.rows), densities.line_length(wanted)))
    cutoff = {PROBABILITIES: UNDERFLOW, BEST: 0.0}.get(wanted, NEGLIGIBLE)
    levels = _NO_LEVELS if wanted == DISTANCES else _levels(block, densities, with_counts=False)
    return out, _run(block, levels, densities, centres, cutoff, wanted, out, _NO_SQUARES)


def shortlisted_statistics(
    block: Block, positions: Array, homes: Array, shortlists: Array, densities: Densities
) -> Statistics:
    """Of the rows at these positions, which are sorted by their homes. The homes are updated."""
    sums, squares = _zero_sums(densities)
    rows, weights = block.rows, _NO_WEIGHTS if block.weights is None else block.weights[positions]
    if rows.dtype != np.float64 or not (rows.flags.c_contiguous and rows.flags.aligned):
        rows = np.ascontiguousarray(rows[positions], np.float64)
        positions = np.arange(len(rows))
    short = [np.empty_like(whole[: shortlists.shape[1]], order="C") for whole in densities[:3]]
    copies = tuple(
        (np.ascontiguousarray(whole).reshape(len(whole), -1), part.reshape(len(part), -1))
        for whole, part in zip(densities[:3], short, strict=True)
    )
    log_likelihood = compiled.shortlisted.PASS[densities.is_dense](
        (rows, weights, _NO_LABELS, _NO_LABELS),
        positions,
        homes,
        shortlists,
        copies,
        (*short, _NO_WIDTHS),
        (NEGLIGIBLE, STATISTICS, sums, stacked(squares), 0),
    )
    return Statistics(densities.means, sums, squares, log_likelihood)


def _zero_sums(densities: Densities) -> tuple[Array, Array]:
    d = densities.means.shape[1]
    sums = np.zeros((densities.n_outcomes, d + 1))
    return sums, np.zeros((*densities.precision_factors.shape[:-1], d))


def _levels(block: Block, densities: Densities, with_counts: bool) -> tuple[Array, ...]:
    """What the kernels' `levels` takes. Statistics count levels even if the model has none yet."""
    if block.codes is None or (densities.level_logs is None and not with_counts):
        return _NO_LEVELS
    (starts, lines), n_components = _level_lines(block.n_levels), len(densities.means)
    terms = np.zeros(
        (lines[-1] + 1, -(-densities.n_outcomes // compiled.fused.LANES) * compiled.fused.LANES)
    )
    if densities.level_logs is not None:
        terms[lines, :n_components] = -2 * densities.level_logs.T
        if densities.background:
            terms[lines, n_components] = -2 * np.log(even_probabilities(block.n_levels))
        if not with_counts:  # A new level favours no component, and is as rare as any other.
            terms[starts + NEW_LEVEL] = np.maximum.reduceat(terms.max(axis=1), starts)[:, None]
    return block.codes, starts, terms, np.zeros_like(terms[: None if with_counts else 0])


@cache
def _level_lines(n_levels: tuple[int, ...]) -> tuple[Array, Array]:
    """Each column's first line, and each level's, after two for new levels and missing cells."""
    spares = 2 * np.arange(1, len(n_levels) + 1)
    return level_starts(n_levels) + spares, np.arange(sum(n_levels)) + spares.repeat(n_levels)


def _run(
    block: Block,
    levels: tuple[Array, ...],
    densities: Densities,
    centres: Array,
    cutoff: float,
    wanted: int,
    out: Array,
    squares: Array,
) -> float:
    rows, weights, labels = block[:3]
    weights = _NO_WEIGHTS if weights is None else weights
    labels = _NO_LABELS if labels is None else labels
    fused, screening, dtype = compiled.fused, compiled.screening, np.dtype(np.float64)
    means, factors = densities[1:3]
    if in_float32 := densities.in_float32 and rows.dtype == np.float32:
        fused, screening, dtype = *map(compiled.in_float32, ("fused", "screening")), rows.dtype
        means, factors, centres = (array.astype(dtype) for array in (means, factors, centres))
    if rows.dtype != dtype or not rows.flags.aligned:
        rows = rows.astype(dtype)
    arrays = rows, weights, labels, _NO_LABELS if block.classes is None else block.classes
    is_dense, background = densities.is_dense, densities.background
    log_widths = background.log_widths if background else _NO_WIDTHS
    model = densities.all_offsets, means, factors, log_widths

    depth, has_origin = 0, len(centres) < len(densities.means)
    if wanted == COMPLETED:
        way = fused.WITH_GAPS
    elif has_origin and densities.is_shared:
        way = fused.SHARED
    elif _may_screen(block, densities, wanted) and (
        depth := screening.CHOOSE_DEPTH[is_dense](rows, *model[:3], cutoff)
    ):
        way = fused.SCREENED
    else:
        way = fused.EXPANDED if has_origin else fused.CENTRED
    has_levels = levels is not _NO_LEVELS
    arguments = arrays, levels, model, centres, (cutoff, wanted, out, squares, depth)
    variant = has_levels, densities.precision_factors.ndim
    log_likelihood = way[variant](*arguments)

    # A gap spoils the sum, so complete rows need never be searched for one.
    if in_float32 or math.isfinite(log_likelihood) or not (is_gap := np.isnan(rows)).any():
        return log_likelihood
    levels[3][:] = 0
    log_likelihood = fused.WITH_GAPS[variant](*arguments)
    if wanted == SCORES and block.labels is None and not has_levels:
        out[is_gap.all(axis=1)] = 0  # Exactly, where rounding would leave 1e-16.
    return log_likelihood


def _may_screen(block: Block, densities: Densities, wanted: int) -> bool:
    n, d = block.rows.shape
    return (
        d >= _FEWEST_SCREENED_COLUMNS
        and n >= _FEWEST_SCREENED_ROWS
        and n * densities.cost >= _SHORTEST_SCREENED
        and len(densities.means) > 1
        and block.labels is None
        and block.codes is None
        and not densities.background
        and wanted not in (DISTANCES, DEVIANCES)
    )
