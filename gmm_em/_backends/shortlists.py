"""Truncated EM (Luecke and Forster 2019): each row meets only the components that can matter to it.

A row's home is its likeliest component so far, and its shortlist holds that component's nearest
neighbours. A pass then costs the same however many components there are, and rows move from home
to home as the fit goes on. The likelihood that it finds is a lower bound, so this is only for
steps that exact ones will follow.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.compiled import dispatch
from gmm_em._backends.records import BEST, DEVIANCES, RANKING, Densities, FitError
from gmm_em._backends.statistics import Statistics
from gmm_em._data.blocks import Block
from gmm_em._data.in_memory import ArraySource
from gmm_em._data.sources import Source
from gmm_em._runtime.arrays import Array, Value
from gmm_em._runtime.threads import ordered_reduce

_LENGTH = 16  # On image patches, such a shortlist holds the runner-up of nine rows in ten.
_RENEWAL = 4  # Passes. After the first, components move too little to change their neighbours.
_LEAST_SAVING = 2  # Times less arithmetic. Sorting and copying the rows take the rest.
_SHORTEST_PASS = 2e6  # Nanoseconds. A shorter one does not pay for making shortlists.
_ROWS_PER_COMPONENT, _FEWEST_CELLS = 8, 2**17  # In a block, which has sums for every component.


def shortlists_pay(source: Source, densities: Densities) -> bool:
    """They are for rows in host memory with numeric columns alone, no labels and no noise."""
    block, n_components = source.host_block, len(densities.means)
    if not block or block.labels is not None or block.codes is not None or densities.background:
        return False
    factors = densities.precision_factors
    short = Densities(densities.offsets, densities.means[:_LENGTH], factors[:1].repeat(_LENGTH, 0))
    return (
        n_components > _LEAST_SAVING * _LENGTH
        and densities.cost > _LEAST_SAVING * short.cost
        and len(block.rows) * densities.cost > _SHORTEST_PASS
    )


class Shortlisted:
    """A source's rows, and their homes."""

    def __init__(self, source: Source, homes: Array | None = None, length: int = _LENGTH) -> None:
        """Without ``homes``, the first pass finds them exactly."""
        assert source.host_block
        self.source, self.block, self.totals = source, source.host_block, source.totals
        self.homes, self.length = None if homes is None else homes.astype(np.int64), length
        self.n_passes = 0

    def expect(self, densities: Densities, *_: object) -> Statistics:
        """As `passes.expect`, without its care for the last digits."""
        summed = self._reduce(dispatch.shortlisted_statistics, densities)
        if not math.isfinite(summed.log_likelihood):
            raise FitError("Some rows have gaps, or are too far from their shortlists.")
        return summed.centred(densities.means)

    def ranking(self, densities: Densities) -> Array:
        out = np.empty((len(self.block.rows), densities.line_length(RANKING)))
        self._reduce(partial(dispatch.shortlisted_ranking, out), densities)
        return out

    def _reduce(self, function: Callable[..., Value], densities: Densities) -> Value:
        """Run the function on blocks of rows in the order of their homes, which it updates."""
        (n, d), n_components = self.block.rows.shape, len(densities.means)
        if self.homes is None:
            self.homes = self.source.map(
                passes.evaluator(densities, BEST), densities.cost, (), np.int64
            )
        if self.n_passes % _RENEWAL == 0 or self.n_passes == 1:
            self.shortlists = _shortlists(densities, self.length)
        homes, shortlists, self.n_passes = self.homes, self.shortlists, self.n_passes + 1
        order = homes.astype(np.min_scalar_type(n_components)).argsort(kind="stable")

        def visit(positions: Array) -> Value:
            own = homes[positions]
            found = function(self.block, positions, own, shortlists, densities)
            homes[positions] = own
            return found

        height = max(_ROWS_PER_COMPONENT * n_components, _FEWEST_CELLS // d)
        return ordered_reduce(visit, np.array_split(order, 2 * math.ceil(n / height / 2)))


def _shortlists(densities: Densities, length: int) -> Array:
    """For each component: itself, and those that are likeliest at its mean."""
    n_components = len(densities.means)
    if length == 1:
        return np.arange(n_components)[:, None]
    deviances = passes.evaluator(densities, DEVIANCES)

    def nearest(block: Block) -> Array:
        costs, lines = deviances(block), np.arange(len(block.rows))
        costs -= 2 * densities.offsets
        costs[lines, block.start + lines] = -np.inf
        return np.sort(np.argpartition(costs, length - 1, axis=1)[:, :length], axis=1)

    return ArraySource(Block(densities.means)).map(nearest, densities.cost, (length,), np.int64)
