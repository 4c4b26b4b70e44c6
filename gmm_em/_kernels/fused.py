"""The fused pass: distances, responsibilities and sums, a cache-sized tile at a time.

One function is compiled once for each geometry, with or without missing cells; numba drops
the branches that do not apply.
"""

import math

from numba import types

from gmm_em._kernels import distances, gaps, moments, posterior, tiles
from gmm_em._kernels.compiling import Kernel, kernel, reads, writes
from gmm_em._kernels.vectors import LANES, at, put, zeros
from gmm_em._records import (
    COMPLETED,
    DEVIANCES,
    DISTANCES,
    MOMENTS,
    N_NUMBERS,
    PROBABILITIES,
    Array,
)


def build_pass(*, dense: bool = False, shared: bool = False, has_gaps: bool = False) -> Kernel:
    diagonal = not (dense or shared)
    may_expand = diagonal and not has_gaps

    @kernel(
        reads(2, layout="A"),
        reads(1),
        reads(1, types.int64),
        reads(1),
        reads(2),
        reads(2 if diagonal else 3, layout="A"),
        reads(2),
        types.float64,
        types.intp,
        writes(2),
        writes(3),
    )
    def fused_pass(
        rows: Array,
        weights: Array,
        labels: Array,
        offsets: Array,
        means: Array,
        factors: Array,
        centres: Array,
        cutoff: float,
        wanted: int,
        out: Array,
        squares_out: Array,
    ) -> float:
        """Return the log-likelihood of the rows, and write what is ``wanted`` to ``out``.

        For MOMENTS, ``out[k]`` starts at zero, and gets the sums about ``centres`` and then
        the count. Empty weights or labels stand for none. The result is not finite if a
        row cannot be scored.
        """
        n, d = rows.shape
        n_components = len(means)
        height = 256 if n_components + d <= 24 else 128
        height = height if n > height else (n // LANES + 1) * LANES
        width = (d + LANES - 1) // LANES * LANES

        panels = zeros((height // LANES, d, LANES), 0.0)
        tile = zeros((height + 1, width), 0.0)
        table = zeros((n_components, height + LANES), 0.0)
        notes = zeros((N_NUMBERS + 1, height + LANES), 0.0)
        chosen = zeros((height + 1,), 0)
        sums = zeros((n_components, 1, width), 0.0)
        squares = zeros((len(squares_out), 1 if diagonal else width, width), 0.0)
        strips = zeros((1 if diagonal else width // LANES, height + 1, LANES), 0.0)
        wide_centres = zeros((len(centres), width), 0.0)
        tiles.fill_tile(centres, 0, len(centres), wide_centres)
        if not diagonal:
            whitened = zeros((height // LANES if shared else 0, d, LANES), 0.0)
            centred = zeros((d, LANES), 0.0)
            roots = zeros((height + LANES,), 0.0)
        if may_expand:
            is_expanded = len(centres) < n_components
            slopes = zeros((n_components + 3, d + factors.shape[1]), 0.0)
            terms = zeros((2 * d, LANES), 0.0)
            constants = zeros((n_components + 3,), 0.0)
            if is_expanded:
                distances.expand(centres, means, factors, slopes, constants)
        if shared:  # Once whitened, every component is a sphere of unit variance.
            white_means, ones = zeros((n_components, d), 0.0), zeros((n_components, 1), 0.0)
            unused_sums, row_weights = zeros((1, 1, width), 0.0), notes[posterior.WEIGHT :]
            for k in range(n_components):
                put(ones, (k, 0), 1.0)
            for k in range(0, n_components, LANES):
                count = LANES if k + LANES < n_components else n_components - k
                tiles.fill_panels(means, k, count, panels)
                distances.whiten(panels, 1, centres, factors, 0, True, centred, whitened, table)
                tiles.read_panel(whitened, k, count, white_means)
        if has_gaps:
            depth = (n_components + LANES - 1) // LANES * LANES
            starts, cells = zeros((height + 1,), 0), zeros((height * d + 1, 2), 0)
            fills, by_row = zeros((height * d, depth), 0.0), zeros((height, depth), 0.0)
            block, work = zeros((1 if diagonal else d, d, LANES), 0.0), zeros((2 * d, LANES), 0.0)
            precisions = zeros((len(block), d, depth), 0.0)
            uncertainty = zeros((len(block), d, depth), 0.0)
            means_by_column = zeros((d, depth), 0.0)
            gaps.transpose(means, n_components, d, means_by_column)
            if diagonal:
                gaps.diagonal_precisions(factors, precisions)
            else:
                gaps.dense_precisions(factors, precisions)

        log_likelihood = 0.0
        for first in range(0, n, height):
            count = height if first + height < n else n - first
            n_panels = (count + LANES - 1) // LANES
            tiles.fill_panels(rows, first, count, panels)
            if has_gaps:
                n_gaps = gaps.find_gaps(rows, first, count, starts, cells)
                gaps.condition(
                    rows, first, count, starts, cells, means_by_column, precisions, block, work,
                    fills, by_row,
                )  # fmt: skip

            # The E-step.
            if shared:
                distances.whiten(
                    panels, n_panels, centres, factors, 0, True, centred, whitened, table
                )
                distances.diagonal(whitened, n_panels, white_means, ones, 0, n_components, table)
            elif may_expand:
                if is_expanded:
                    distances.expanded(panels, n_panels, centres, slopes, constants, terms, table)
                else:
                    distances.diagonal(panels, n_panels, means, factors, 0, n_components, table)
            else:
                for k in range(n_components):
                    if has_gaps:
                        gaps.complete(cells, n_gaps, fills, k, panels, tile)
                    if diagonal:
                        distances.diagonal(panels, n_panels, means, factors, k, k + 1, table)
                    else:
                        distances.whiten(
                            panels, n_panels, means, factors, k, False, centred, whitened, table
                        )
            if has_gaps:
                gaps.correct_distances(by_row, 0 if wanted == DISTANCES else count, table)
            posterior.apply_knowledge(weights, labels, first, count, table, notes)
            if wanted == DISTANCES or wanted == DEVIANCES:
                tiles.read_table(table, first, count, out)
            log_likelihood += posterior.responsibilities(n_panels, offsets, cutoff, table, notes)
            if wanted == PROBABILITIES:
                tiles.read_table(table, first, count, out)
            if wanted < N_NUMBERS:
                for row in range(count):
                    put(out, (first + row, 0), at(notes, (wanted, row)))
            if has_gaps:
                n_written = n_gaps if wanted == COMPLETED else 0
                gaps.write_completed(cells, n_written, fills, table, first, out)
            if wanted != MOMENTS:
                continue
            if not log_likelihood > -math.inf:
                break

            # The sums for the M-step.
            density = moments.add_counts(table, n_panels, out) / (count * n_components)
            # Narrow rows are cheaper to sum in full than to pick out.
            is_narrow = d <= (7 if diagonal else 10 if shared or density > 0.6 else 4)
            if shared or not is_narrow:
                tiles.fill_tile(rows, first, count, tile)
            shares, own_sums, n_sets = table, sums, n_components
            if shared:  # About one centre, the pooled squares need no responsibilities.
                moments.add_pooled(tile, count, table, wide_centres, 1, strips, sums)
                shares, own_sums, n_sets = row_weights, unused_sums, 1
            if may_expand:
                if is_expanded and not is_narrow and density > 0.4:
                    moments.add_pooled(tile, count, table, wide_centres, 1, strips, sums)
                    moments.add_pooled(tile, count, table, wide_centres, 2, strips, squares)
                    continue
            for k in range(n_sets):
                if has_gaps:
                    gaps.complete(cells, n_gaps, fills, k, panels, tile)
                if is_narrow:
                    moments.add_narrow(panels, n_panels, shares, k, centres, own_sums, squares)
                    continue
                n_chosen = moments.select_rows(shares, k, n_panels, chosen)
                if n_chosen == 0:
                    continue
                if diagonal:
                    moments.add_diagonal(
                        tile, chosen, n_chosen, shares, k, wide_centres, own_sums, squares
                    )
                else:
                    moments.add_dense(
                        tile, chosen, n_chosen, shares, k, wide_centres, strips, roots, own_sums,
                        squares, d,
                    )  # fmt: skip
            if has_gaps:
                gaps.transpose(table, n_components, count, by_row)
                gaps.add_uncertainty(count, starts, cells, precisions, by_row, block, uncertainty)

        if wanted == MOMENTS:
            if has_gaps:
                gaps.add_to_squares(uncertainty, n_components, squares)
            moments.write_moments(sums, squares, out, squares_out)
        return log_likelihood

    return fused_pass


dense_pass = build_pass(dense=True)
shared_pass = build_pass(shared=True)
diagonal_pass = build_pass()
dense_pass_with_gaps = build_pass(dense=True, has_gaps=True)
diagonal_pass_with_gaps = build_pass(has_gaps=True)
