"""EM's two steps and its bound, one at a time, on the code that `fit` uses."""

import sys

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from gmm_em import _passes
from gmm_em._arrays import default_errstate
from gmm_em._fitting.covariance_models import covariance_model
from gmm_em._fitting.maximizer import Maximizer
from gmm_em._fitting.regularisers import Ridge
from gmm_em._fitting.starts import soft_statistics
from gmm_em._mixture import Mixture
from gmm_em._parameters import checked_array
from gmm_em._records import DEVIANCES, PROBABILITIES, Array, FitError
from gmm_em._sources import ArraySource, on_host, open_points, open_source
from gmm_em._sources.tables import as_floats


def e_step(X: ArrayLike, mixture: Mixture) -> Array:
    """The responsibilities, (n, K): each component's probability given each row of X, (n, d)."""
    return mixture._evaluate(X, PROBABILITIES)


@default_errstate
def m_step(X: ArrayLike, responsibilities: ArrayLike, covariance_type: str = "full") -> Mixture:
    """The mixture of greatest expected log-likelihood, with no floor on its variances.

    Parameters
    ----------
    X : array-like of shape (n, d), or (n,) in one dimension
    responsibilities : array-like of shape (n, K)
    covariance_type : str, default="full"
        Any that `EMGaussianMixture` takes. The result has that model's classic shape.
    """
    source = open_points(X, 1) if np.ndim(X) == 1 else open_source(X)
    model = covariance_model(covariance_type, source.n_features)
    block = source.block if isinstance(source, ArraySource) else source.sample(sys.maxsize, 0)
    block = block if source.is_on_host else on_host(block)
    shares = _checked(responsibilities, len(block.rows))
    _passes.check_cells(block.rows)
    if np.isnan(block.rows).any():
        raise ValueError(
            "X has missing cells, whose M-step also needs the current mixture. Use "
            "EMGaussianMixture(init_params=mixture).iter_fit(X)."
        )
    if len(empty := np.flatnonzero(shares.sum(axis=0) == 0)):
        raise ValueError(f"Component {empty[0]} has no responsibility, and so no mean.")
    statistics = soft_statistics(block, shares, model.shape)
    try:
        return Mixture._of(
            Maximizer(model, Ridge(0.0))(statistics, None), model.shape, source.columns
        )
    except FitError:
        raise ValueError(
            "A covariance is singular: its component has too few distinct rows, or columns are "
            "redundant. m_step has no floor; EMGaussianMixture has."
        ) from None


@default_errstate
def lower_bound(X: ArrayLike, mixture: Mixture, responsibilities: ArrayLike) -> float:
    """The sum over rows and components of r (log weight + log density - log r).

    It equals the log-likelihood for the responsibilities (n, K) of `e_step`, and is lower
    for any others.
    """
    deviances = as_floats(mixture._evaluate(X, DEVIANCES), "X")
    log_joint = mixture._parameters.factors.offsets - deviances / 2
    log_joint[:, mixture.weights == 0] = -np.inf
    shares = _checked(responsibilities, *log_joint.shape)
    counts = shares > 1e-250  # Less is what e_step gives a component of weight zero.
    return float(np.sum(shares[counts] * log_joint[counts]) + entr(shares).sum())


def _checked(responsibilities: ArrayLike, n: int, n_components: int | None = None) -> Array:
    shares = checked_array(responsibilities, "responsibilities")
    if shares.ndim != 2 or shares.shape != (n, n_components or shares.shape[1]):
        raise ValueError(
            f"responsibilities should have the shape ({n}, {n_components or 'K'}), "
            f"but got {shares.shape}."
        )
    if shares.min() < 0 or np.abs(shares.sum(axis=1) - 1).max() > 0.02:  # Rounded ones pass.
        raise ValueError("responsibilities must be non-negative, and each row must sum to one.")
    return shares
