"""The M-step. It sees statistics, never rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gmm_em._fitting.covariance_models import CovarianceModel
from gmm_em._fitting.regularisers import Regulariser, Ridge
from gmm_em._parameters import LEAST_WEIGHT, Parameters
from gmm_em._records import Array, Statistics, diagonals, stacked


class Given(NamedTuple):
    """Parameters that the user supplies; None where they are left to the fit."""

    weights: Array | None = None
    means: Array | None = None
    covariances: Array | None = None

    @property
    def n_given(self) -> int:
        return sum(values is not None for values in self)

    def over(self, parameters: Parameters) -> Parameters:
        """The parameters with the given ones put in their place."""
        if self.n_given == 0:
            return parameters
        pairs = zip(self, parameters[:3], strict=True)
        return Parameters.of(*(found if given is None else given for given, found in pairs))


NOTHING = Given()


@dataclass
class Maximizer:
    model: CovarianceModel
    regularise: Regulariser
    fixed: Given = NOTHING

    def __call__(self, statistics: Statistics, previous: Array | None) -> Parameters:
        """The best parameters for centred statistics, given the previous covariances."""
        weights, means, covariances = self.fixed
        counts = statistics.counts
        total = sum(listed := counts.tolist())  # Quicker than NumPy on so few.
        has_empty = min(listed) < total * 1e-200
        if weights is None:
            weights = np.maximum(counts / total, LEAST_WEIGHT) if has_empty else counts / total
        if means is None:
            means = statistics.centres
        else:
            statistics = statistics.about(means)
        if covariances is None:
            if has_empty:  # It has no scatter either.
                counts = np.maximum(counts, total * 1e-200)
            covariances = self.model.estimate(counts, statistics.squares, self.regularise, previous)
        return Parameters.of(weights, means, covariances)

    def thorough(self) -> "Maximizer":
        return replace(self, model=self.model.thorough())

    def implied_statistics(self, weights: Array, means: Array, covariances: Array) -> Statistics:
        """Statistics of weight one whose M-step gives these parameters, if it can."""
        n_components, d = means.shape
        squares = covariances.repeat(d // covariances.shape[-1], axis=-1)
        if isinstance(self.regularise, Ridge):
            variances = diagonals(squares)
            variances -= np.minimum(self.regularise.amount, variances)
        if len(squares) == n_components:
            stacked(squares)[:] *= weights[:, None, None]
        sums = np.zeros((n_components, d + 1))
        sums[:, d] = weights
        return Statistics(means, sums, squares, 0.0)


def count_parameters(
    model: CovarianceModel, n_components: int, d: int, fixed: Given = NOTHING
) -> int:
    sizes = n_components - 1, n_components * d, model.n_parameters(n_components, d)
    return sum(size for size, values in zip(sizes, fixed, strict=True) if values is None)
