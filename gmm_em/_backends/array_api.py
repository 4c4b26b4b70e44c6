"""The pass for rows on a device, in array-API calls. It is the compiled pass's twin.

Rows are widened to float64 a chunk at a time, unless they may be summed in float32. Sums stay on
the device, in float64, until the block is done, so that the host waits for the device once.
"""

import math
from collections.abc import Iterator

import numpy as np

from gmm_em._backends.records import (
    BEST,
    CERTAINTY,
    MOST_MAGNIFIED,
    MOST_MAGNIFIED_IN_FLOAT32,
    PROBABILITIES,
    SCORES,
    Densities,
)
from gmm_em._backends.statistics import Statistics
from gmm_em._data.blocks import Block
from gmm_em._runtime.arrays import AnyArray, Array, as_float64, namespace, to_device, to_host

_CHUNK_CELLS = 2**24  # 128 MB a temporary, meant to outlast a launch by far.
_PROBE = 256  # A matrix this wide is enough to show whether a GPU rounds float32 factors (TF32).


def _multiplies_fully(like: AnyArray) -> bool:
    """A GPU may cut the factors of a float32 product to three digits, as JAX has it by default."""
    values = to_device(np.full((_PROBE, _PROBE), 1 + 2.0**-20, np.float32), like)
    product = values @ to_device(np.eye(_PROBE, dtype=np.float32), like)
    return bool(namespace(like).all(product == values))


class _Model:
    """Densities on the device.

    If all means lie close to one origin, diagonal and shared distances expand into matrix
    products about it. Otherwise each component is centred on its own mean.
    """

    def __init__(self, densities: Densities, like: AnyArray) -> None:
        self.xp = namespace(like)
        self.in_float32 = (
            densities.in_float32 and like.dtype == self.xp.float32 and _multiplies_fully(like)
        )
        self.dtype = np.float32 if self.in_float32 else np.float64
        self.is_diagonal = not densities.is_dense
        origin = densities.origin
        shifts, precision_factors = densities.means - origin, densities.precision_factors
        if self.is_diagonal:
            precision_factors = np.broadcast_to(precision_factors, shifts.shape)
        white = shifts * precision_factors if self.is_diagonal else shifts @ precision_factors[0].T
        lengths = np.square(white).sum(axis=1)
        self.is_compact = (self.is_diagonal or densities.is_shared) and lengths.max() < (
            MOST_MAGNIFIED_IN_FLOAT32 if self.in_float32 else MOST_MAGNIFIED
        )
        slopes = -2 * (white * precision_factors if self.is_diagonal else white)
        self.offsets, self.means, self.precision_factors, self.origin, self.slopes, self.lengths = (
            to_device(values.astype(self.dtype), like)
            for values in (
                densities.all_offsets,
                densities.means,
                precision_factors,
                origin,
                slopes,
                lengths,
            )
        )
        self.components = to_device(np.arange(densities.n_outcomes), like)

    def chunks(self, block: Block, per_component: bool) -> Iterator[Block]:
        n_components, d = self.means.shape
        height = max(1, _CHUNK_CELLS // (n_components * d if per_component else n_components + d))
        for chunk in block.chunks(height):
            yield chunk if self.in_float32 else chunk._replace(rows=as_float64(chunk.rows))

    def deviances(self, chunk: Block) -> AnyArray:
        xp = self.xp
        if not self.is_compact:
            white = chunk.rows - self.means[:, None, :]
            if self.is_diagonal:
                white *= self.precision_factors[:, None, :]
            else:
                white = white @ self.precision_factors.mT
            distances = xp.sum(white * white, axis=2).mT
        elif self.is_diagonal:
            centred = chunk.rows - self.origin
            distances = (centred * centred) @ (self.precision_factors**2).mT
            distances += centred @ self.slopes.mT + self.lengths
        else:
            white = (chunk.rows - self.origin) @ self.precision_factors[0, ...].mT
            distances = white @ self.slopes.mT
            distances += xp.sum(white * white, axis=1, keepdims=True)
            distances += self.lengths
        if self.offsets.shape[0] > self.means.shape[0]:  # A bad cell must spoil the background too.
            distances = xp.concat([distances, 0 * distances[:, :1]], axis=1)
        if chunk.labels is None:
            return distances
        known = chunk.labels[:, None]
        return xp.where((known < 0) | (known == self.components), distances, math.inf)

    def posterior(self, deviances: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Responsibilities (n, K) and log-densities (n, 1)."""
        xp = self.xp
        log_joint = self.offsets - 0.5 * deviances
        peak = xp.max(log_joint, axis=1, keepdims=True)
        responsibilities = xp.exp(log_joint - peak)
        density = xp.sum(responsibilities, axis=1, keepdims=True)
        responsibilities /= density
        return responsibilities, peak + xp.log(density)


@np.errstate(all="ignore")
def statistics(block: Block, densities: Densities, centres: Array, cutoff: float) -> Statistics:
    model = _Model(densities, block.rows)
    xp, (n_components, d) = model.xp, densities.means.shape
    is_pooled = len(centres) < n_components and (model.is_diagonal or densities.is_shared)
    device_centres = to_device(centres.astype(model.dtype), block.rows)

    totals = 0.0
    for chunk in model.chunks(block, per_component=not (is_pooled and model.is_compact)):
        responsibilities, scores = model.posterior(model.deviances(chunk))
        responsibilities = xp.where(responsibilities > math.exp(cutoff), responsibilities, 0.0)
        scores = as_float64(scores)
        if chunk.weights is not None:
            responsibilities *= xp.astype(chunk.weights[:, None], responsibilities.dtype)
            scores = scores * chunk.weights[:, None]
        noise_count = xp.sum(responsibilities[:, -1]) * float(bool(densities.background))
        responsibilities = responsibilities[:, :n_components]
        if is_pooled:
            centred = chunk.rows - device_centres
            sums = responsibilities.mT @ centred
            if model.is_diagonal:
                squares = responsibilities.mT @ (centred * centred)
            else:
                squares = (centred * xp.sum(responsibilities, axis=1, keepdims=True)).mT @ centred
        else:
            centred = chunk.rows - device_centres[:, None, :]
            weighted = centred * responsibilities.mT[:, :, None]
            sums = xp.sum(weighted, axis=1)
            if model.is_diagonal:
                squares = xp.sum(weighted * centred, axis=1)
            else:
                squares = weighted.mT @ centred
                squares = xp.sum(squares, axis=0) if densities.is_shared else squares
        sums = xp.concat([sums, xp.sum(responsibilities, axis=0)[:, None]], axis=1)
        totals += xp.concat(
            [
                xp.reshape(as_float64(part), (-1,))
                for part in (sums, squares, noise_count, xp.sum(scores))
            ]
        )

    sums, squares, (noise_count, log_likelihood) = np.split(
        to_host(totals), [n_components * (d + 1), -2]
    )
    squares = squares.reshape(*densities.precision_factors.shape[:-1], d)
    if not model.is_diagonal:
        squares = (squares + squares.mT) / 2
    return Statistics(centres, sums.reshape(-1, d + 1), squares, float(log_likelihood), noise_count)


@np.errstate(all="ignore")
def evaluate(
    block: Block, densities: Densities, centres: Array, wanted: int
) -> tuple[AnyArray, float]:
    """A line of output for each row, and the rows' log-likelihood."""
    model = _Model(densities, block.rows)
    xp = model.xp
    outputs, log_likelihood = [], 0.0
    for chunk in model.chunks(block, per_component=not model.is_compact):
        lines = model.deviances(chunk)
        responsibilities, scores = model.posterior(lines)
        log_likelihood += xp.sum(scores)
        if wanted == BEST:
            lines = as_float64(xp.argmax(responsibilities, axis=1, keepdims=True))
        elif wanted == CERTAINTY:
            lines = xp.log(xp.max(responsibilities, axis=1, keepdims=True))
        elif wanted in (SCORES, PROBABILITIES):
            lines = scores if wanted == SCORES else responsibilities
        else:  # An expanded distance of zero may round to less.
            lines = xp.where(lines < 0, 0.0, lines)
        outputs.append(lines)
    return xp.concat(outputs), float(log_likelihood)
