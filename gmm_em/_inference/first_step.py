"""What the mixture's own error adds to a three-step estimate's (Bakk, Oberski and Vermunt 2014).

The chances of a wrong assignment come from the fitted mixture. So each row moves an estimate in a
second way: by its pull on the mixture's parameters, and through those on the chances.
"""

from typing import NamedTuple

import numpy as np

from gmm_em._backends.records import Densities
from gmm_em._data.blocks import Block
from gmm_em._runtime.arrays import Array

_MOST_CELLS = 2**20  # Rows times parameters. Of a larger table, a fair sample is enough.
_MOST_PARAMETERS = 1000  # Classes with more are nearly always far apart, and then certain.
_FLAT = 1e-8  # Of the greatest information. Less is that of a redundant parameter.


class FirstStep(NamedTuple):
    """A mixture, and the rows that it was fitted to."""

    block: Block
    densities: Densities
    letters: str  # Of its covariance model.
    n_parameters: int

    def sample(self) -> Array:
        """The positions of the rows that stand for all; none, if the error cannot be counted."""
        n, count = len(self.block.rows), self.n_parameters
        if count > min(_MOST_PARAMETERS, n / 3) or self.densities.loadings is not None:
            return np.empty(0, np.intp)
        size = min(max(_MOST_CELLS // count, 10 * count), n)
        return np.sort(np.random.default_rng(0).choice(n, size, replace=False))

    def influences(
        self, rows: Array, components: Array, chances: Array, weights: Array, moves: Array
    ) -> Array:
        """Each of these rows' pull on m estimates, (n, m).

        ``moves``, (K, n, m), is how far a row moves them if it belongs to each of the components.
        """
        block, direct = self.block.take(rows), np.einsum("nk,knm->nm", chances, moves)
        scores, pulls = [], []  # The slopes of the log-likelihood, and of the estimates.
        for k, own, own_moves in zip(components, chances.T, moves, strict=True):
            parts = (_centred(part, weights * own) for part in self._features(block, k))
            free, equal = (own[:, None] * part for part in parts)
            scores.append((np.column_stack([own, free]), equal))
            pulls.append([(part.T * weights) @ (own_moves - direct) for part in scores[-1]])
        all_scores = np.hstack([*(free for free, _ in scores), sum(equal for _, equal in scores)])
        all_pulls = np.vstack([*(free for free, _ in pulls), sum(equal for _, equal in pulls)])
        all_scores = _centred(all_scores, weights)
        covariance = np.linalg.pinv(all_scores.T * weights @ all_scores, _FLAT, hermitian=True)
        return direct + all_scores @ (covariance @ all_pulls)

    def _features(self, block: Block, k: int) -> tuple[Array, Array]:
        """What component k's log-density is linear in: by its own parameters, and by shared ones.

        A gap makes NaN. Volume, shape and orientation are each in one, or in neither.
        """
        own = self.densities.take([min(k, len(self.densities.means) - 1)])
        centred, (factors,) = block.rows - own.means, own.precision_factors
        white = centred @ factors.T if own.is_dense else centred * factors
        parts: dict[str, list[Array]] = {"V": [white], "E": [white[:, :0]], "I": []}
        if d := white.shape[1]:
            volume = np.square(white).mean(axis=1, keepdims=True)
            first, second = np.triu_indices(d * own.is_dense, 1)
            spreads = volume, white[:, 1:] ** 2 - volume, white[:, first] * white[:, second]
            for letter, part in zip(self.letters, spreads, strict=True):
                parts[letter].append(part)
        for codes, count in zip(
            () if block.codes is None else block.codes.T, block.n_levels, strict=True
        ):
            parts["V"].append(
                np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(1, count))
            )
        is_gaussian = k < len(self.densities.means)  # The noise has only a weight.
        return np.hstack(parts["V"]) * is_gaussian, np.hstack(parts["E"]) * is_gaussian


def _centred(values: Array, weights: Array) -> Array:
    """With zero in place of NaN."""
    is_seen = ~np.isnan(values)
    values = np.where(is_seen, values, 0)
    return (values - weights @ values / (weights @ is_seen + 1e-300)) * is_seen
