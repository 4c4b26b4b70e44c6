"""The pass in array-API calls: for rows on a device, and for factor covariances anywhere.

Rows are widened to float64 a chunk at a time, unless they may be summed in float32. Sums stay on
the device, in float64, until the block is done, so that the host waits for the device once.
"""

import math

import numpy as np

from gmm_em._backends.arrays.classic import Classic
from gmm_em._backends.arrays.low_rank import LowRank
from gmm_em._backends.arrays.way import Way
from gmm_em._backends.records import BEST, COMPLETED, DISTANCES, PROBABILITIES, SCORES, Densities
from gmm_em._backends.statistics import Statistics
from gmm_em._data.blocks import Block
from gmm_em._runtime.arrays import AnyArray, Array, as_float64, to_host


def _way(block: Block, densities: Densities, centres: Array | None = None) -> Way:
    return (
        Classic(block, densities, centres)
        if densities.loadings is None
        else LowRank(block, densities)
    )


@np.errstate(all="ignore")
def statistics(block: Block, densities: Densities, centres: Array, cutoff: float) -> Statistics:
    way = _way(block, densities, centres)
    xp, totals = way.xp, 0.0
    for chunk in way.chunks(block):
        responsibilities, scores = way.posterior(way.deviances(chunk), chunk)
        responsibilities = xp.where(responsibilities > math.exp(cutoff), responsibilities, 0.0)
        scores = as_float64(scores)
        if chunk.weights is not None:
            responsibilities *= xp.astype(chunk.weights[:, None], responsibilities.dtype)
            scores = scores * chunk.weights[:, None]
        counts = xp.sum(responsibilities, axis=0)
        parts = (
            xp.sum(scores),
            counts,
            *way.sums(chunk, responsibilities[:, : len(densities.means)]),
        )
        totals += xp.concat([xp.reshape(as_float64(part), (-1,)) for part in parts])

    ends = np.cumsum([math.prod(part.shape) for part in parts])
    found = zip(np.split(to_host(totals), ends[:-1]), parts, strict=True)
    log_likelihood, counts, *sums = (flat.reshape(part.shape) for flat, part in found)
    summed = way.statistics(counts[: len(densities.means)], *sums)
    summed.log_likelihood = float(log_likelihood)
    summed.noise_count = counts[-1] if densities.background else 0.0
    return summed


@np.errstate(all="ignore")
def evaluate(
    block: Block, densities: Densities, centres: Array, wanted: int
) -> tuple[AnyArray, float]:
    """A line of output for each row, and the rows' log-likelihood."""
    way = _way(block, densities)
    xp = way.xp
    outputs, log_likelihood = [], 0.0
    for chunk in way.chunks(block):
        lines = way.deviances(chunk)
        responsibilities, scores = way.posterior(lines, chunk)
        log_likelihood += xp.sum(scores)
        if wanted == BEST:
            lines = as_float64(xp.argmax(responsibilities, axis=1, keepdims=True))
        elif wanted in (SCORES, PROBABILITIES):
            lines = scores if wanted == SCORES else responsibilities
        elif wanted == COMPLETED:
            lines = way.completed(chunk, responsibilities)
        elif wanted == DISTANCES:
            lines = way.distances(lines)
        else:
            lines = way.labelled(lines, chunk)
        outputs.append(lines)
    return xp.concat(outputs), float(log_likelihood)
