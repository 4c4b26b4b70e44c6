"""Dense and diagonal covariances on a device. This is the compiled pass's twin.

If all means lie close to one origin, diagonal and shared distances expand into matrix products
about it. Otherwise each component is centred on its own mean.
"""

import numpy as np

from gmm_em._backends.arrays.way import Way
from gmm_em._backends.records import MOST_MAGNIFIED, MOST_MAGNIFIED_IN_FLOAT32, Densities
from gmm_em._backends.statistics import Statistics
from gmm_em._data.blocks import Block
from gmm_em._runtime.arrays import AnyArray, Array, namespace, to_device

_PROBE = 256  # A matrix this wide is enough to show whether a GPU rounds float32 factors (TF32).


def _multiplies_fully(like: AnyArray) -> bool:
    """A GPU may cut the factors of a float32 product to three digits, as JAX has it by default."""
    values = to_device(np.full((_PROBE, _PROBE), 1 + 2.0**-20, np.float32), like)
    product = values @ to_device(np.eye(_PROBE, dtype=np.float32), like)
    return bool(namespace(like).all(product == values))


class Classic(Way):
    def __init__(self, block: Block, densities: Densities, centres: Array | None) -> None:
        """``centres`` are those of any sums that will be asked for."""
        is_single = densities.in_float32 and block.rows.dtype == namespace(block.rows).float32
        super().__init__(block, densities, is_single and _multiplies_fully(block.rows))
        self.is_diagonal, self.is_shared = not densities.is_dense, densities.is_shared
        (n_components, d), origin = densities.means.shape, densities.origin
        shifts, factors = densities.means - origin, densities.precision_factors
        if self.is_diagonal:
            factors = np.broadcast_to(factors, shifts.shape)
        white = shifts * factors if self.is_diagonal else shifts @ factors[0].T
        lengths, can_expand = np.square(white).sum(axis=1), self.is_diagonal or self.is_shared
        self.is_compact = can_expand and lengths.max() < (
            MOST_MAGNIFIED_IN_FLOAT32 if self.in_float32 else MOST_MAGNIFIED
        )
        self.is_pooled = can_expand and (centres is None or len(centres) < n_components)
        is_expanded = self.is_compact and self.is_pooled
        self.cells_per_row = n_components + d if is_expanded else n_components * d
        self.host_centres = origin if centres is None else centres
        slopes = -2 * (white * factors if self.is_diagonal else white)
        self.means, self.factors, self.origin, self.slopes, self.lengths, self.centres = map(
            self.placed, (densities.means, factors, origin, slopes, lengths, self.host_centres)
        )

    def deviances(self, chunk: Block) -> AnyArray:
        xp = self.xp
        if not self.is_compact:
            white = chunk.rows - self.means[:, None, :]
            if self.is_diagonal:
                white *= self.factors[:, None, :]
            else:
                white = white @ self.factors.mT
            distances = xp.sum(white * white, axis=2).mT
        elif self.is_diagonal:
            centred = chunk.rows - self.origin
            distances = (centred * centred) @ (self.factors**2).mT
            distances += centred @ self.slopes.mT + self.lengths
        else:
            white = (chunk.rows - self.origin) @ self.factors[0, ...].mT
            distances = white @ self.slopes.mT
            distances += xp.sum(white * white, axis=1, keepdims=True)
            distances += self.lengths
        if self.offsets.shape[0] > self.means.shape[0]:  # A bad cell must spoil the background too.
            distances = xp.concat([distances, 0 * distances[:, :1]], axis=1)
        return distances

    def sums(self, chunk: Block, responsibilities: AnyArray) -> tuple[AnyArray, ...]:
        xp = self.xp
        if self.is_pooled:
            centred = chunk.rows - self.centres
            sums = responsibilities.mT @ centred
            if self.is_diagonal:
                return sums, responsibilities.mT @ (centred * centred)
            weighted = centred * xp.sum(responsibilities, axis=1, keepdims=True)
            return sums, (weighted.mT @ centred)[None, ...]

        centred = chunk.rows - self.centres[:, None, :]
        weighted = centred * responsibilities.mT[:, :, None]
        sums = xp.sum(weighted, axis=1)
        if self.is_diagonal:
            return sums, xp.sum(weighted * centred, axis=1)
        squares = weighted.mT @ centred
        return sums, xp.sum(squares, axis=0, keepdims=True) if self.is_shared else squares

    def statistics(self, counts: Array, *sums: Array) -> Statistics:
        firsts, squares = sums
        squares = squares if self.is_diagonal else (squares + squares.mT) / 2
        return Statistics(self.host_centres, np.column_stack([firsts, counts]), squares, 0.0)
