"""The M-step. It sees statistics, never rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gmm_em._fitting.covariance_models import Constrained, CovarianceModel
from gmm_em._fitting.regularisers import Floor, Regulariser, Ridge
from gmm_em._parameters import LEAST_WEIGHT, Parameters, inverses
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
    #: The share of the rows that observe each scarce column, and 1 for the others.
    coverage: Array | None = None

    def __call__(
        self, statistics: Statistics, previous: Array | None, is_feasible: bool = False
    ) -> Parameters:
        """The best parameters for centred statistics, given the previous covariances.

        If those are known to be feasible, the new ones are no worse.
        """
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
            if is_feasible and self._may_fall_short(counts, statistics.squares):
                loss = partial(_expected_loss, counts, statistics.squares)
                covariances = min(covariances, previous, key=loss)
        return Parameters.of(weights, means, covariances, is_feasible=True)

    def _may_fall_short(self, counts: Array, scatter: Array) -> bool:
        """A floor and then a constraint, one after the other, need not give the maximum."""
        if not (isinstance(self.model, Constrained) and isinstance(self.regularise, Floor)):
            return False
        return self.regularise.binds((scatter.T / counts).T)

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


def _expected_loss(counts: Array, scatter: Array, covariances: Array) -> float:
    """Minus the expected log-likelihood, less the terms that hold no covariance."""
    nowhere = np.zeros((len(counts), scatter.shape[-1]))
    offsets, _, whiteners = Parameters.of(np.ones(len(counts)), nowhere, covariances).factors
    return float(np.sum(inverses(whiteners) * scatter) / 2 - counts @ offsets)


def count_parameters(
    model: CovarianceModel, n_components: int, d: int, fixed: Given = NOTHING
) -> int:
    sizes = n_components - 1, n_components * d, model.n_parameters(n_components, d)
    return sum(size for size, values in zip(sizes, fixed, strict=True) if values is None)
