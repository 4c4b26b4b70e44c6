"""The pass for rows on a device, in array-API calls. It is the compiled pass's twin.

Rows are widened to float64 a chunk at a time. Sums stay on the device until the block is
done, so that the host waits for the device once.
"""

import math
from collections.abc import Iterator

import numpy as np

from gmm_em._arrays import as_float64, namespace, to_device, to_host
from gmm_em._records import (
    BEST,
    CERTAINTY,
    NEGLIGIBLE,
    PROBABILITIES,
    SCORES,
    Array,
    Block,
    Factors,
    Statistics,
)

_CHUNK_CELLS = 2**24  # 128 MB a temporary, meant to outlast a launch by far.
_COMPACT = 1e5  # Squared distances up to this leave eleven digits when they cancel.


def transposed(array: Array) -> Array:
    return namespace(array).matrix_transpose(array)  # CuPy has .mT only from version 14.


class _Model:
    """Factors on the device.

    If all means lie close to one origin, diagonal and shared distances expand into matrix
    products about it. Otherwise each component is centred on its own mean.
    """

    def __init__(self, factors: Factors, like: Array) -> None:
        self.xp = namespace(like)
        self.is_diagonal = factors.whiteners.ndim == 2
        origin = factors.origin
        shifts, whiteners = factors.means - origin, factors.whiteners
        if self.is_diagonal:
            whiteners = np.broadcast_to(whiteners, shifts.shape)
        white = shifts * whiteners if self.is_diagonal else shifts @ whiteners[0].T
        lengths = np.square(white).sum(axis=1)
        self.is_compact = (self.is_diagonal or factors.is_shared) and lengths.max() < _COMPACT
        slopes = -2 * (white * whiteners if self.is_diagonal else white)
        self.offsets, self.means, self.whiteners, self.origin, self.slopes, self.lengths = (
            to_device(values, like) for values in (*factors[:2], whiteners, origin, slopes, lengths)
        )
        self.components = to_device(np.arange(len(shifts)), like)

    def chunks(self, block: Block, per_component: bool) -> Iterator[Block]:
        n_components, d = self.means.shape
        height = max(1, _CHUNK_CELLS // (n_components * d if per_component else n_components + d))
        return (chunk._replace(rows=as_float64(chunk.rows)) for chunk in block.chunks(height))

    def deviances(self, chunk: Block) -> Array:
        xp = self.xp
        if not self.is_compact:
            white = chunk.rows - self.means[:, None, :]
            if self.is_diagonal:
                white *= self.whiteners[:, None, :]
            else:
                white = white @ transposed(self.whiteners)
            distances = transposed(xp.sum(white * white, axis=2))
        elif self.is_diagonal:
            centred = chunk.rows - self.origin
            distances = (centred * centred) @ transposed(self.whiteners**2)
            distances += centred @ transposed(self.slopes) + self.lengths
        else:
            white = (chunk.rows - self.origin) @ transposed(self.whiteners[0, ...])
            distances = xp.sum(white * white, axis=1, keepdims=True) + white @ transposed(
                self.slopes
            )
            distances += self.lengths
        if chunk.labels is None:
            return distances
        known = chunk.labels[:, None]
        return xp.where((known < 0) | (known == self.components), distances, math.inf)

    def posterior(self, deviances: Array) -> tuple[Array, Array]:
        """Responsibilities (n, K) and log-densities (n, 1)."""
        xp = self.xp
        log_joint = self.offsets - 0.5 * deviances
        peak = xp.max(log_joint, axis=1, keepdims=True)
        shares = xp.exp(log_joint - peak)
        density = xp.sum(shares, axis=1, keepdims=True)
        shares /= density
        return shares, peak + xp.log(density)


@np.errstate(all="ignore")
def statistics(
    block: Block, factors: Factors, centres: Array, cutoff: float = NEGLIGIBLE
) -> Statistics:
    model = _Model(factors, block.rows)
    xp, (n_components, d) = model.xp, factors.means.shape
    is_pooled = len(centres) < n_components and (model.is_diagonal or factors.is_shared)
    device_centres = to_device(centres, block.rows)

    totals = 0.0
    for chunk in model.chunks(block, per_component=not (is_pooled and model.is_compact)):
        shares, scores = model.posterior(model.deviances(chunk))
        shares = xp.where(shares > math.exp(cutoff), shares, 0.0)
        if chunk.weights is not None:
            shares, scores = shares * chunk.weights[:, None], scores * chunk.weights[:, None]
        if is_pooled:
            centred = chunk.rows - device_centres
            sums = transposed(shares) @ centred
            if model.is_diagonal:
                squares = transposed(shares) @ (centred * centred)
            else:
                squares = transposed(centred * xp.sum(shares, axis=1, keepdims=True)) @ centred
        else:
            centred = chunk.rows - device_centres[:, None, :]
            weighted = centred * transposed(shares)[:, :, None]
            sums = xp.sum(weighted, axis=1)
            if model.is_diagonal:
                squares = xp.sum(weighted * centred, axis=1)
            else:
                squares = transposed(weighted) @ centred
                squares = xp.sum(squares, axis=0) if factors.is_shared else squares
        sums = xp.concat([sums, xp.sum(shares, axis=0)[:, None]], axis=1)
        totals += xp.concat([xp.reshape(part, (-1,)) for part in (sums, squares, xp.sum(scores))])

    sums, squares, (log_likelihood,) = np.split(to_host(totals), [n_components * (d + 1), -1])
    squares = squares.reshape(*factors.whiteners.shape[:-1], d)
    if not model.is_diagonal:
        squares = (squares + squares.mT) / 2
    return Statistics(centres, sums.reshape(-1, d + 1), squares, float(log_likelihood))


@np.errstate(all="ignore")
def evaluate(block: Block, factors: Factors, wanted: int) -> tuple[Array, float]:
    """A line of output for each row, and the rows' log-likelihood."""
    model = _Model(factors, block.rows)
    xp = model.xp
    outputs, log_likelihood = [], 0.0
    for chunk in model.chunks(block, per_component=not model.is_compact):
        lines = model.deviances(chunk)
        shares, scores = model.posterior(lines)
        log_likelihood += xp.sum(scores)
        if wanted == BEST:
            lines = as_float64(xp.argmax(shares, axis=1, keepdims=True))
        elif wanted == CERTAINTY:
            lines = xp.log(xp.max(shares, axis=1, keepdims=True))
        elif wanted in (SCORES, PROBABILITIES):
            lines = scores if wanted == SCORES else shares
        else:  # An expanded distance of zero may round to less.
            lines = xp.where(lines < 0, 0.0, lines)
        outputs.append(lines)
    return xp.concat(outputs), float(log_likelihood)
