"""EM's two steps and its bound, one at a time, on the code that `fit` uses."""

import sys

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from gmm_em._backends.records import DEVIANCES, PROBABILITIES, FitError
from gmm_em._data.blocks import check_cells
from gmm_em._data.opening import open_points, open_source
from gmm_em._data.tables import as_floats
from gmm_em._distribution.mixture import Mixture, evaluate_points, mixture_of, parameters_of
from gmm_em._distribution.validation import checked_array
from gmm_em._models.covariance_models import covariance_model
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.regularisers import Ridge
from gmm_em._runtime.arrays import Array, default_errstate
from gmm_em._starts.partitions import soft_statistics

_AS_GOOD_AS_ZERO = 1e-250  # Less is what e_step gives a component of weight zero.
_ROUNDING = 0.02  # Responsibilities copied from a textbook sum to within this of one.


def e_step(X: ArrayLike, mixture: Mixture) -> Array:
    """The responsibilities, (n, K): each component's probability given each row of X, (n, d)."""
    return evaluate_points(mixture, X, PROBABILITIES)


@default_errstate
def m_step(X: ArrayLike, responsibilities: ArrayLike, covariance_type: str = "full") -> Mixture:
    """The mixture of greatest expected log-likelihood, with no floor on its variances.

    Parameters
    ----------
    X : array-like of shape (n, d), or (n,) in one dimension
    responsibilities : array-like of shape (n, K)
    covariance_type : str, default="full"
        Any that `EMGaussianMixture` takes, but "factor". The result has that model's classic shape.
    """
    source = open_points(X, 1) if np.ndim(X) == 1 else open_source(X)
    if covariance_type == "factor":
        raise ValueError("The M-step for 'factor' also needs the current mixture. Use iter_fit.")
    model = covariance_model(covariance_type, source.n_features)
    block = source.host_block or source.subsample(sys.maxsize)
    responsibilities = _checked(responsibilities, len(block.rows))
    check_cells(block.rows)
    if np.isnan(block.rows).any():
        raise ValueError(
            "X has missing cells, whose M-step also needs the current mixture. Use "
            "EMGaussianMixture(init_params=mixture).iter_fit(X)."
        )
    if len(empty := np.flatnonzero(responsibilities.sum(axis=0) == 0)):
        raise ValueError(f"Component {empty[0]} has no responsibility, and so no mean.")
    statistics = soft_statistics(block, responsibilities.T, model.geometry)
    try:
        return mixture_of(
            GaussianModel(model.thorough(), Ridge(0.0)).maximize(statistics, None), source.columns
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
    deviances = as_floats(evaluate_points(mixture, X, DEVIANCES), "X")
    log_joint = parameters_of(mixture).densities.offsets - deviances / 2
    log_joint[:, mixture.weights == 0] = -np.inf
    responsibilities = _checked(responsibilities, *log_joint.shape)
    counts = responsibilities > _AS_GOOD_AS_ZERO
    return float(
        np.sum(responsibilities[counts] * log_joint[counts]) + entr(responsibilities).sum()
    )


def _checked(responsibilities: ArrayLike, n: int, n_components: int | None = None) -> Array:
    responsibilities = checked_array(responsibilities, "responsibilities")
    shape = responsibilities.shape
    if len(shape) != 2 or shape != (n, n_components or shape[1]):
        raise ValueError(
            f"responsibilities should have the shape ({n}, {n_components or 'K'}), "
            f"but got {responsibilities.shape}."
        )
    if responsibilities.min() < 0 or np.abs(responsibilities.sum(axis=1) - 1).max() > _ROUNDING:
        raise ValueError("responsibilities must be non-negative, and each row must sum to one.")
    return responsibilities
