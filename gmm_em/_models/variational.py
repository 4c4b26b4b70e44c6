"""Variational Bayes (Bishop 2006, section 10.2): the same pass, with other offsets.

The parameters hold each component's count as a fraction of all the rows, the posterior mean of its
mean, and the inverse of its expected precision. The rest of the posterior follows from the counts.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln

from gmm_em._backends.records import LOG_ROOT_2PI, Densities
from gmm_em._backends.statistics import Statistics
from gmm_em._distribution.geometry import Geometry
from gmm_em._distribution.parameters import LEAST_WEIGHT, Parameters
from gmm_em._models.covariance_models import CovarianceModel
from gmm_em._models.protocol import Model
from gmm_em._models.regularisers import Regulariser
from gmm_em._runtime.arrays import Array


class Hyperparameters(NamedTuple):
    """Those of the prior."""

    n_components: int
    is_process: bool  # A stick-breaking prior on the weights; else a Dirichlet distribution.
    concentration: float
    mean_precision: float
    mean: Array  # (1, d)
    degrees_of_freedom: float
    scale: Array  # A stack of one.

    def posterior(self, counts: Array, geometry: Geometry) -> Posterior:
        concentration: Any = self.concentration + counts
        if self.is_process:
            later = np.zeros(len(counts))
            later[:-1] = counts[:0:-1].cumsum()[::-1]
            concentration = 1 + counts, self.concentration + later
        rows = counts.sum() / self.n_components if geometry.is_shared else counts
        return Posterior(
            concentration, self.mean_precision + counts, self.degrees_of_freedom + rows
        )


class Posterior(NamedTuple):
    """What the posterior holds besides means and covariances, in scikit-learn's shapes."""

    concentration: Any  # (K,), or a pair of them for the sticks' beta distributions.
    mean_precision: Array
    degrees_of_freedom: Any  # (K,), or a number if the covariance is shared.

    def expected_weights(self) -> Array:
        weights = self.concentration
        if np.ndim(weights) == 2:
            taken, left = weights / np.sum(weights, axis=0)
            weights = taken * np.r_[1, left[:-1].cumprod()]
        return weights / weights.sum()

    def log_weights(self) -> Array:
        """Their expectations."""
        concentration = np.asarray(self.concentration, np.float64)
        logs = digamma(concentration) - digamma(concentration.sum(axis=0))
        if logs.ndim == 1:
            return logs
        logs[0, 1:] += logs[1, :-1].cumsum()
        return logs[0]

    def uncertainty_penalties(self, d: int) -> Array:
        """What each component's expected log-density lacks of that at its expected precision."""
        halves = np.asarray(self.degrees_of_freedom, np.float64) / 2
        digammas = digamma(halves[..., None] - np.arange(d) / 2).sum(axis=-1)
        return (d * (np.log(halves) + 1 / self.mean_precision) - digammas) / 2

    def log_normaliser(self, peaks: Array, d: int) -> float:
        """``peaks`` are the components' log-densities at their own means."""
        if isinstance(self.concentration, tuple):
            total = betaln(*self.concentration).sum()
        else:
            total = gammaln(self.concentration).sum() - gammaln(self.concentration.sum())
        halves = np.asarray(self.degrees_of_freedom) / 2
        wisharts = gammaln(halves[..., None] - np.arange(d) / 2).sum(axis=-1)
        wisharts = wisharts + 2 * halves * (peaks + d * (LOG_ROOT_2PI - np.log(halves) / 2))
        return float(total + wisharts.sum() - d / 2 * np.log(self.mean_precision).sum())


@dataclass(frozen=True)
class VariationalModel(Model):
    """A search may hold more components than the prior has, or fewer: the others are then empty."""

    covariance_model: CovarianceModel
    regulariser: Regulariser
    hyperparameters: Hyperparameters
    weight: float  # Of all the rows.
    evidence: float = 1.0  # What a unit of weight counts for. Less if few rows stand for many.
    coverage: Array | None = None
    can_starve = False

    def posterior(self, parameters: Parameters) -> Posterior:
        counts = parameters.weights * (self.weight * self.evidence)
        return self.hyperparameters.posterior(counts, self.geometry)

    def expected_weights(self, parameters: Parameters) -> Array:
        return self.posterior(parameters).expected_weights()

    def prepare(self, parameters: Parameters) -> Densities:
        posterior, densities = self.posterior(parameters), parameters.densities
        penalties = posterior.uncertainty_penalties(parameters.means.shape[1])
        if self.regulariser.keeps_climb:  # Each cell is taken to be blurred by its column's floor.
            penalties += densities.blur_costs(self.regulariser.variances)
        return densities._replace(offsets=parameters.peaks + posterior.log_weights() - penalties)

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        prior, geometry = self.hyperparameters, self.geometry
        counts = statistics.counts * self.evidence
        shifts = statistics.centres - prior.mean
        fractions = counts / (counts + prior.mean_precision)
        means = prior.mean + fractions[:, None] * shifts
        shifts *= np.sqrt(prior.mean_precision * fractions)[:, None]

        scatter = statistics.squares * self.evidence
        geometry.diagonals(scatter)[:] += (
            geometry.per_matrix(counts).reshape(-1, 1) * self.regulariser.variances
        )
        scatter = geometry.pooled(scatter) + geometry.scatter_of(shifts)
        # As in scikit-learn, a shared covariance sees the average of the components' rows.
        sharers = prior.n_components if geometry.is_shared else 1
        freedom = sharers * prior.degrees_of_freedom + geometry.per_matrix(counts)
        covariances = (sharers * prior.scale + scatter) / freedom
        weights = np.maximum(statistics.counts / self.weight, LEAST_WEIGHT)
        return Parameters.of(weights, means, covariances, geometry, is_feasible=True)

    def objective(self, before: Parameters, statistics: Statistics, after: Parameters) -> float:
        """The evidence lower bound after the M-step, less scikit-learn's constant."""
        if len(after.weights) < self.hyperparameters.n_components:
            after = self.completed(after)
        normaliser = self.posterior(after).log_normaliser(after.peaks, after.means.shape[1])
        return self._entropy(before, statistics) + normaliser / self.evidence

    def _entropy(self, parameters: Parameters, statistics: Statistics) -> float:
        """Of the responsibilities: the log-likelihood, less its expectation with known labels."""
        geometry, counts = self.geometry, statistics.counts
        shifts = (statistics.centres - parameters.means) * np.sqrt(counts)[:, None]
        factors = parameters.densities.precision_factors
        distances = np.square(geometry.times(factors, shifts)).sum()
        distances += (parameters.precisions * statistics.squares).sum()
        offsets = self.prepare(parameters).offsets
        return float(statistics.log_likelihood - (counts * offsets).sum() + distances / 2)

    def completed(self, parameters: Parameters) -> Parameters:
        """With empty components added, which are as the prior has them."""
        prior, (weights, means, covariances, geometry) = self.hyperparameters, parameters[:4]
        n_empty = prior.n_components - len(weights)
        if not geometry.is_shared:
            empty = (prior.scale / prior.degrees_of_freedom).repeat(n_empty, axis=0)
            covariances = np.concatenate([covariances, empty])
        weights = np.concatenate([weights, np.full(n_empty, LEAST_WEIGHT)])
        means = np.concatenate([means, prior.mean.repeat(n_empty, axis=0)])
        return Parameters.of(weights, means, covariances, geometry)

    def nearest(
        self, weights: Array, means: Array, covariances: Array, near: Parameters
    ) -> Parameters:
        return Parameters.of(weights, means, covariances, self.geometry, is_feasible=True)

    def count_parameters(self, n_components: int, d: int) -> int:
        return n_components * (1 + d) - 1 + self.covariance_model.n_parameters(n_components, d)
