"""The fused passes: distances, responsibilities and sums, a cache-sized tile at a time.

Each returns the rows' log-likelihood, which is not finite if a row cannot be scored, and writes
what is ``wanted`` to ``out``. For MOMENTS, ``out[k]`` gets the sums about ``centres`` and then the
count, and ``squares`` gets the lower triangles. Empty weights or labels stand for none.
"""

import math

from numba import types

from gmm_em._kernels import distances, gaps, moments, posterior, screening, terms, tiles
from gmm_em._kernels.compiling import Arrays, Kernel, Request, reads, writes
from gmm_em._kernels.vectors import LANES, zeros
from gmm_em._records import COMPLETED, DISTANCES, MOMENTS, Array


def centred(block: Arrays, model: Arrays, centres: Array, request: Request) -> float:
    """The plain way, for dense or diagonal covariances. The next two are shortcuts."""
    rows, (offsets, means, factors), wanted = block[0], model, request[1]
    (n, d), n_components = rows.shape, len(means)
    height, panels, work = tiles.prepare(n, d, d, n_components)
    table, notes, counts = posterior.prepare(n_components, height)
    sums = moments.prepare(centres, means, factors, height, request)

    log_likelihood = 0.0
    for first in range(0, n, height):
        count = height if first + height < n else n - first
        n_panels = (count + LANES - 1) // LANES
        tiles.fill_panels(rows, first, count, d, panels)
        distances.measure(panels, n_panels, d, means, factors, 0, n_components, work, table)
        gain, density = posterior.infer(block, first, count, offsets, request, table, notes, counts)
        log_likelihood += gain
        if wanted == MOMENTS:
            if not log_likelihood > -math.inf:  # Most likely a gap, which is for another pass.
                break
            picks = moments.picking_pays(d, factors.ndim, density)
            tiles.fill_tile(rows, first, count if picks else 0, sums.tile)
            moments.add(panels, n_panels, table, 0, n_components, factors, picks, sums)

    if wanted == MOMENTS:
        moments.write(counts, sums.first, sums.second, request)
    return log_likelihood


def expanded(block: Arrays, model: Arrays, origin: Array, request: Request) -> float:
    """For components near one origin: two matrix products of `terms`."""
    rows, (offsets, means, factors), wanted = block[0], model, request[1]
    (n, d), n_components = rows.shape, len(means)
    slopes = terms.find_slopes(origin, means, factors)
    totals = terms.zero_totals(n_components, terms.count(d, factors))
    height, panels, _ = tiles.prepare(n, d, totals.shape[1], n_components)
    table, notes, counts = posterior.prepare(n_components, height)
    sums = moments.prepare(origin, means, factors, height, request)

    log_likelihood = 0.0
    for first in range(0, n, height):
        count = height if first + height < n else n - first
        n_panels = (count + LANES - 1) // LANES
        tiles.fill_panels(rows, first, count, d, panels)
        terms.expand(panels, n_panels, origin, factors)
        terms.distances(panels, n_panels, slopes, table)
        gain, density = posterior.infer(block, first, count, offsets, request, table, notes, counts)
        log_likelihood += gain
        if wanted == MOMENTS:
            if not log_likelihood > -math.inf:
                break
            if terms.summing_pays(totals.shape[1], d / n_components, density):
                terms.add_sums(panels, n_panels, table, totals)
            else:
                tiles.fill_tile(rows, first, count, sums.tile)
                moments.add(panels, n_panels, table, 0, n_components, factors, True, sums)

    if wanted == MOMENTS:
        terms.unpack(totals, d, factors, sums.first, sums.second)
        moments.write(counts, sums.first, sums.second, request)
    return log_likelihood


def screened(block: Arrays, model: Arrays, centres: Array, request: Request, depth: int) -> float:
    """For components far apart: `screening` on the first ``depth`` columns."""
    rows, (offsets, means, factors), (cutoff, wanted, _, _) = block[0], model, request
    (n, d), n_components = rows.shape, len(means)
    height, panels, work = tiles.prepare(n, d, d, n_components)
    table, notes, counts = posterior.prepare(n_components, height)
    sums = moments.prepare(centres, means, factors, height, request)
    screen = screening.prepare(means, factors, height)

    log_likelihood = 0.0
    for first in range(0, n, height):
        count = height if first + height < n else n - first
        n_panels = (count + LANES - 1) // LANES
        tiles.fill_tile(rows, first, count, sums.tile)
        tiles.fill_panels(rows, first, count, depth, panels)
        distances.measure(panels, n_panels, depth, means, factors, 0, n_components, work, table)
        screening.complete(
            sums.tile, n_panels, offsets, means, factors, cutoff, screen, panels, work, table, notes
        )
        gain, _ = posterior.infer(block, first, count, offsets, request, table, notes, counts)
        log_likelihood += gain
        if wanted == MOMENTS:
            if not log_likelihood > -math.inf:
                break
            moments.add(panels, n_panels, table, 0, n_components, factors, True, sums)

    if wanted == MOMENTS:
        moments.write(counts, sums.first, sums.second, request)
    return log_likelihood


def shared(block: Arrays, model: Arrays, origin: Array, request: Request) -> float:
    """For one dense covariance. Once rows are whitened, every component is a unit sphere."""
    rows, (offsets, means, factors), wanted = block[0], model, request[1]
    (n, d), n_components = rows.shape, len(means)
    totals = terms.zero_totals(n_components, d)
    height, panels, work = tiles.prepare(n, d, totals.shape[1], n_components)
    table, notes, counts = posterior.prepare(n_components, height)
    sums = moments.prepare(origin, means, factors, height, request)
    whitened = zeros((len(panels), d + 1, LANES), 0.0)
    white_means, ones = distances.as_spheres(origin, means, factors, panels, work, whitened, table)
    slopes = terms.find_slopes(zeros((1, d), 0.0), white_means, ones)
    is_expanded = wanted == MOMENTS and terms.is_near_origin(slopes)

    log_likelihood = 0.0
    for first in range(0, n, height):
        count = height if first + height < n else n - first
        n_panels = (count + LANES - 1) // LANES
        tiles.fill_panels(rows, first, count, d, panels)
        distances.whiten(panels, n_panels, d, origin, factors, 0, True, work, whitened, table)
        if is_expanded:
            terms.distances(whitened, n_panels, slopes, table)
        else:
            distances.diagonal(whitened, n_panels, d, white_means, ones, 0, n_components, table)
        gain, _ = posterior.infer(block, first, count, offsets, request, table, notes, counts)
        log_likelihood += gain
        if wanted == MOMENTS:
            if not log_likelihood > -math.inf:
                break
            # About one origin, the pooled squares need the rows' weights and no responsibilities.
            picks = moments.picking_pays(d, 3, 1.0)
            tiles.fill_tile(rows, first, count if picks else 0, sums.tile)
            moments.add(panels, n_panels, notes[posterior.WEIGHT :], 0, 1, factors, picks, sums)
            terms.centre(panels, n_panels, origin)
            terms.add_sums(panels, n_panels, table, totals)

    if wanted == MOMENTS:
        moments.write(counts, totals, sums.second, request)
    return log_likelihood


def with_gaps(block: Arrays, model: Arrays, centres: Array, request: Request) -> float:
    """For any geometry: each component sees the rows completed as it expects them."""
    rows, (offsets, means, factors), (_, wanted, out, _) = block[0], model, request
    (n, d), n_components = rows.shape, len(means)
    height, panels, work = tiles.prepare(n, d, d, n_components)
    table, notes, counts = posterior.prepare(n_components, height)
    sums = moments.prepare(centres, means, factors, height, request)
    starts, cells, fills, by_row, by_column, precisions, inverse, uncertainty = gaps.prepare(
        means, factors, height
    )

    log_likelihood = 0.0
    for first in range(0, n, height):
        count = height if first + height < n else n - first
        n_panels = (count + LANES - 1) // LANES
        tiles.fill_panels(rows, first, count, d, panels)
        n_gaps = gaps.find_gaps(rows, first, count, starts, cells)
        gaps.condition(
            rows, first, count, starts, cells, by_column, precisions, inverse, work, fills, by_row
        )
        for k in range(n_components):
            gaps.complete_panels(cells, n_gaps, fills, k, panels)
            distances.measure(panels, n_panels, d, means, factors, k, k + 1, work, table)
        gaps.correct_distances(by_row, 0 if wanted == DISTANCES else count, table)

        gain, density = posterior.infer(block, first, count, offsets, request, table, notes, counts)
        log_likelihood += gain
        gaps.write_completed(cells, n_gaps if wanted == COMPLETED else 0, fills, table, first, out)
        if wanted == MOMENTS:
            picks = moments.picking_pays(d, factors.ndim, density)
            tiles.fill_tile(rows, first, count if picks else 0, sums.tile)
            for k in range(n_components):
                if picks:
                    gaps.complete_tile(cells, n_gaps, fills, k, sums.tile)
                else:
                    gaps.complete_panels(cells, n_gaps, fills, k, panels)
                moments.add(panels, n_panels, table, k, k + 1, factors, picks, sums)
            gaps.transpose(table, n_components, count, by_row)
            gaps.add_uncertainty(count, starts, cells, precisions, by_row, inverse, uncertainty)

    if wanted == MOMENTS:
        gaps.add_to_squares(uncertainty, n_components, sums.second)
        moments.write(counts, sums.first, sums.second, request)
    return log_likelihood


def _signature(factor_axes: int) -> tuple[types.Type, ...]:
    return (
        types.Tuple([reads(2, layout="A"), reads(1), reads(1, types.int64)]),
        types.Tuple([reads(1), reads(2), reads(factor_axes, layout="A")]),
        reads(2),
        types.Tuple([types.float64, types.intp, writes(2), writes(3)]),
    )


dense_centred, diagonal_centred = (Kernel(centred, _signature(axes)) for axes in (3, 2))
dense_expanded, diagonal_expanded = (Kernel(expanded, _signature(axes)) for axes in (3, 2))
dense_screened, diagonal_screened = (
    Kernel(screened, (*_signature(axes), types.intp)) for axes in (3, 2)
)
dense_with_gaps, diagonal_with_gaps = (Kernel(with_gaps, _signature(axes)) for axes in (3, 2))
dense_shared = Kernel(shared, _signature(3))
