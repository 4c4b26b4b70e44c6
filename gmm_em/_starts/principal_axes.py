"""A start for factor covariances: any other start's groups, each with its principal axes."""

import math
from dataclasses import dataclass

import numpy as np

from gmm_em._data.subsample import Subsample
from gmm_em._distribution.loadings import orthogonal
from gmm_em._distribution.parameters import LEAST_WEIGHT, Parameters
from gmm_em._engine.start import Beginning, Start
from gmm_em._models.covariance_models import LowRank
from gmm_em._models.factors import FactorModel
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas
from gmm_em._starts.choice import Dividing
from gmm_em._starts.request import StartRequest

_MOST_FACTORS = 16  # That "auto" takes. More cost time, and hardly change the groups.
_ROUNDS = 3  # Of subspace iteration. EM does the rest.
_LEAST_NOISE = 1e-12  # Of a variance. Less is rounding.
_LEAST_EXCESS = 0.01  # Of a factor's variance over the residuals'. EM could not revive a zero.


@dataclass
class FromAxes(Start):
    request: StartRequest
    groups: Dividing  # A start for covariances of another kind.
    n_factors: int | None
    is_rough: bool  # If so, one step is enough.

    def __post_init__(self) -> None:
        self.n_attempts = self.groups.n_attempts

    def begin(self, attempt: int) -> Beginning:
        request, (subsample, owners) = self.request, self.groups.division(attempt)
        assert isinstance(request.model, FactorModel)
        with serial_blas():
            start = _principal_axes(
                request.model, subsample, owners, request.n_components, self.n_factors
            )
        return request.beginning(start)._replace(
            last_gain=math.inf if self.is_rough else 0.0, revives=not request.data.totals.n_labelled
        )

    def order(self, parameters: Parameters) -> Array:
        return self.groups.order(parameters)


def most_factors(d: int) -> int:
    """With more, a covariance would have more parameters than entries (Ledermann 1937)."""
    return max(int(d + 0.5 - math.sqrt(2 * d + 0.25)), 1)


def _principal_axes(
    model: FactorModel,
    subsample: Subsample,
    owners: Array,
    n_components: int,
    n_factors: int | None,
) -> Parameters:
    """Each round finds the axes in units of the last round's residual deviations."""
    weights, means, members = _groups(subsample, owners, n_components)
    variances, d = weights @ [np.einsum("ij,ij->j", own, own) for own in members], means.shape[1]
    most = n_factors or min(_MOST_FACTORS, most_factors(d))
    ranks = np.arange(n_factors or 1, most + 1)
    sizes = np.array([LowRank(q).n_parameters(n_components, d) for q in ranks.tolist()])
    penalties = sizes * math.log(subsample.n_counted) / subsample.n_counted

    axes = np.random.default_rng(0).standard_normal((1, most, d)).repeat(n_components, axis=0)
    start = model.from_loadings(weights, means, 0 * axes[:, :1], variances)
    for _ in range(_ROUNDS):
        (scales,) = start.densities.precision_factors
        axes = np.array([_improved(*pair, scales) for pair in zip(axes, members, strict=True)])
        spreads = np.vecdot(axes := orthogonal(axes), axes) + 1e-300
        axes /= np.sqrt(spreads[..., None])

        # What each rank leaves to the residuals, as in probabilistic PCA (Tipping and Bishop 1999).
        left = variances @ scales**2 - (weights @ spreads).cumsum()[ranks - 1]
        noise = np.maximum(left / np.maximum(d - ranks, 1), _LEAST_NOISE)[:, None, None]
        excess = np.maximum(spreads - noise, _LEAST_EXCESS * noise)
        excess *= np.arange(most) < ranks[:, None, None]
        explained = np.tensordot(excess * weights[:, None], axes**2, 2) / scales**2
        residuals = np.maximum(variances - explained, model.regulariser.variances + 1e-300)
        deviances = np.log(residuals).sum(axis=1) + np.log1p(excess / noise).sum(axis=2) @ weights
        best = np.argmin(deviances + penalties)
        loadings = (axes * np.sqrt(excess[best, ..., None]))[:, : ranks[best]] / scales
        start = model.from_loadings(weights, means, loadings, variances)
    return start


def _groups(subsample: Subsample, owners: Array, count: int) -> tuple[Array, Array, list[Array]]:
    """Weights, means, and each group's rows, scaled so that their products give its covariance."""
    rows, counts = subsample.filled, np.bincount(owners, subsample.weights, count)
    means, members = np.tile(rows[0], (count, 1)), []
    for k in range(count):
        own, shares = rows[owners == k], subsample.weights[owners == k] / counts[k]
        means[k] += shares @ (own - means[k])
        members.append((own - means[k]) * np.sqrt(shares)[:, None])
    return np.maximum(counts / counts.sum(), LEAST_WEIGHT), means, members


def _improved(axes: Array, rows: Array, scales: Array) -> Array:
    """A step of subspace iteration: lines whose products come close to the scaled rows' own."""
    along = (axes * scales) @ rows.T
    values, vectors = np.linalg.eigh(along @ along.T)
    values = np.maximum(values, _LEAST_NOISE * values[-1] + 1e-300)
    return (vectors / np.sqrt(values)).T @ along @ rows * scales
