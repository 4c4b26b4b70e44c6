"""Truncated EM (Luecke and Forster 2019): each row meets only the components that can matter to it.

A row's home is its likeliest component so far, and its shortlist holds that component's nearest
neighbours. A pass then costs in proportion to the lists' length, which is as great as the overlap
needs, and rows move from home to home as the fit goes on. The likelihood that it finds is a lower
bound, so this is only for steps that exact ones will follow.
"""

import math

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.compiled import dispatch
from gmm_em._backends.records import BEST, DEVIANCES, PROBABILITIES, Densities
from gmm_em._backends.statistics import NO_FLOOR, ROUGHLY, Statistics
from gmm_em._data.blocks import Block
from gmm_em._data.in_memory import ArraySource
from gmm_em._data.sources import Source
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import ordered_reduce

_SHORTEST = 16  # On image patches, such a shortlist holds the runner-up of nine rows in ten.
# Shortlists must hold this much of the responsibility in this share of some probed rows. Shorter
# ones would push overlapping components apart.
_HELD, _OF_ROWS, _PROBED_ROWS = 0.998, 0.95, 128
_RENEWAL = 4  # Passes. After the first, components move too little to change their neighbours.
_LEAST_SAVING = 2  # Times less arithmetic. Sorting and copying the rows take the rest.
_SHORTEST_PASS = 2e6  # Nanoseconds. A shorter one does not pay for making shortlists.
_ROWS_PER_COMPONENT, _FEWEST_CELLS = 8, 2**17  # In a block, which has sums for every component.


def shortlists_pay(block: Block | None, densities: Densities, length: int = _SHORTEST) -> bool:
    """Whether shortlists of this length save enough.

    They need a source's ``host_block``, with no categorical columns, labels or noise.
    """
    factors = densities.precision_factors
    if len(densities.means) <= _LEAST_SAVING * length or not block or densities.background:
        return False
    own_factors = np.broadcast_to(factors[:1], (length, *factors.shape[1:]))
    short = Densities(densities.offsets, densities.means[:length], own_factors)
    return (
        block.labels is None
        and block.codes is None
        and densities.cost > _LEAST_SAVING * short.cost
        and len(block.rows) * densities.cost > _SHORTEST_PASS
    )


def on_shortlists(
    block: Block, homes: Array, shortlists: Array, densities: Densities, least: Array = NO_FLOOR
) -> Statistics | None:
    """The statistics, when each row meets the components on ``shortlists[home]``.

    Each row's home moves to the likeliest of them. None means that a gap or a wild value needs
    the care of `passes.expect`.
    """
    (n, d), n_components = block.rows.shape, len(shortlists)
    order = homes.astype(np.min_scalar_type(n_components)).argsort(kind="stable")

    def visit(positions: Array) -> Statistics:
        own = homes[positions]
        found = dispatch.shortlisted_statistics(block, positions, own, shortlists, densities)
        homes[positions] = own
        return found

    height = max(_ROWS_PER_COMPONENT * n_components, _FEWEST_CELLS // d)
    summed = ordered_reduce(visit, np.array_split(order, min(2 * math.ceil(n / height / 2), n)))
    statistics = summed.centred(densities.means, least * ROUGHLY)
    return statistics if math.isfinite(summed.log_likelihood) and statistics.is_accurate else None


class Shortlisted:
    """A source's rows and their homes. Passes are exact while components overlap too much."""

    def __init__(self, source: Source, homes: Array | None = None) -> None:
        """Without ``homes``, an exact pass finds them."""
        assert source.host_block
        self.source, self.block, self.totals = source, source.host_block, source.totals
        self.homes = None if homes is None else homes.astype(np.int64)
        self.shortlists: Array | None = None
        self.n_passes = 0

    def expect(self, densities: Densities, least: Array, can_starve: bool) -> Statistics:
        if self.n_passes % _RENEWAL == 0 or self.n_passes == 1:
            self._renew(densities)
        self.n_passes += 1
        if self.homes is not None and self.shortlists is not None:
            if found := on_shortlists(self.block, self.homes, self.shortlists, densities, least):
                return found
            self.shortlists = None
        return passes.expect(self.source, densities, least, can_starve)

    def _renew(self, densities: Densities) -> None:
        self.shortlists = _sufficient_shortlists(self.block, densities)
        if self.shortlists is None:
            self.homes = None
        elif self.homes is None:
            likeliest = passes.evaluator(densities, BEST)
            self.homes = self.source.map(likeliest, densities.cost, (), np.int64)


def _sufficient_shortlists(block: Block, densities: Densities) -> Array | None:
    """The shortest that miss little, or None if those would be too long to pay."""
    probed = block.take(np.linspace(0, len(block.rows) - 1, _PROBED_ROWS).astype(np.intp))
    responsibilities = passes.evaluate(densities, PROBABILITIES, probed)
    order = _remoteness(densities, responsibilities.argmax(axis=1)).argsort(axis=1)
    held = np.take_along_axis(responsibilities, order, axis=1).cumsum(axis=1)
    length = max(_SHORTEST, 1 + int(np.quantile((held < _HELD).sum(axis=1), _OF_ROWS)))
    if not shortlists_pay(block, densities, length):
        return None

    def nearest(means: Block) -> Array:
        remoteness = _remoteness(densities, means.start + np.arange(len(means.rows)))
        return np.sort(np.argpartition(remoteness, length - 1, axis=1)[:, :length], axis=1)

    return ArraySource(Block(densities.means)).map(nearest, densities.cost, (length,), np.int64)


def _remoteness(densities: Densities, components: Array) -> Array:
    """A line for each of these: how unlikely every other component is at its mean."""
    remoteness = passes.evaluate(densities, DEVIANCES, Block(densities.means[components]))
    remoteness -= 2 * densities.offsets
    remoteness[np.arange(len(components)), components] = -np.inf
    return remoteness
