"""Dense, shared and diagonal covariances on a device. This is the compiled pass's twin.

If all the means lie close to one origin, the distances and the sums are each one matrix product
with the rows' terms, as in `compiled/terms.py`. Otherwise rows are centred on each mean in turn.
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
        (n_components, d), factors = densities.means.shape, densities.precision_factors
        self.is_diagonal = not densities.is_dense
        self.is_shared = densities.is_dense and densities.is_shared
        self.has_origin = centres is not None and len(centres) < n_components
        self.host_centres = densities.origin if centres is None else centres
        origin = self.host_centres if self.has_origin else densities.origin

        shifts = densities.means - origin
        white = shifts * factors if self.is_diagonal else np.matvec(factors, shifts)
        lengths = np.vecdot(white, white)
        limit = MOST_MAGNIFIED_IN_FLOAT32 if self.in_float32 else MOST_MAGNIFIED
        is_full = not (self.is_diagonal or self.is_shared)
        self.is_expanded = self.has_origin if is_full else lengths.max() < limit
        self.cells_per_row = n_components * d
        if self.is_expanded:
            slopes = np.column_stack([*self._slopes(white, factors), lengths])
            self.slopes = self.placed(slopes.T)
            if self.has_origin or centres is None:
                self.cells_per_row = sum(slopes.shape)
        self.means, self.factors, self.origin, self.centres = map(
            self.placed, (densities.means, factors, origin, self.host_centres)
        )

    def _slopes(self, white_means: Array, factors: Array) -> tuple[Array, Array]:
        """The distances' coefficients for the linear terms, and for the quadratic ones."""
        if self.is_diagonal:
            return -2 * white_means * factors, np.broadcast_to(factors**2, white_means.shape)
        if self.is_shared:
            return -2 * white_means, np.ones(len(white_means))
        precisions = (factors.mT @ factors).reshape(len(factors), -1)
        return -2 * np.vecmat(white_means, factors), precisions

    def _terms(self, rows: AnyArray) -> AnyArray:
        """For t = row - origin: t, its products, and 1. A shared covariance whitens t first."""
        xp, linear = self.xp, rows - self.origin
        if self.is_diagonal:
            products = linear * linear
        elif self.is_shared:
            linear = linear @ self.factors[0, ...].mT
            products = xp.sum(linear * linear, axis=1, keepdims=True)
        else:
            products = xp.reshape(linear[:, :, None] * linear[:, None, :], (rows.shape[0], -1))
        return xp.concat([linear, products, xp.ones_like(linear[:, :1])], axis=1)

    def deviances(self, chunk: Block) -> AnyArray:
        xp = self.xp
        if self.is_expanded:
            self.terms = self._terms(chunk.rows)
            distances = self.terms @ self.slopes
        else:
            white = chunk.rows - self.means[:, None, :]
            if self.is_diagonal:
                white *= self.factors[:, None, :]
            else:
                white = white @ self.factors.mT
            white *= white
            distances = xp.sum(white, axis=2).mT
        if self.offsets.shape[0] > self.means.shape[0]:  # A bad cell must spoil the background too.
            distances = xp.concat([distances, 0 * distances[:, :1]], axis=1)
        return distances

    def sums(self, chunk: Block, responsibilities: AnyArray) -> tuple[AnyArray, ...]:
        xp, d = self.xp, chunk.rows.shape[1]
        if self.has_origin and self.is_shared:
            centred = chunk.rows - self.origin
            weighted = centred * xp.sum(responsibilities, axis=1, keepdims=True)
            return responsibilities.mT @ centred, (weighted.mT @ centred)[None, ...]
        if self.has_origin:
            terms = self.terms if self.is_expanded else self._terms(chunk.rows)
            totals = responsibilities.mT @ terms
            shape = (-1, d) if self.is_diagonal else (-1, d, d)
            return totals[:, :d], xp.reshape(totals[:, d:-1], shape)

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
