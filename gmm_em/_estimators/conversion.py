"""Models in and out: to and from scikit-learn's estimators, and from bare parameters."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted
lazy from sklearn import mixture

from gmm_em._distribution.mixture import Mixture, parameters_of
from gmm_em._models.covariance_models import covariance_model
from gmm_em._runtime.arrays import default_errstate

_SHARED_ATTRIBUTES = (
    "weights_",
    "means_",
    "covariances_",
    "precisions_",
    "precisions_cholesky_",
    "converged_",
    "n_iter_",
    "lower_bound_",
    "lower_bounds_",
    "n_features_in_",
    "feature_names_in_",
    "weight_concentration_",
    "weight_concentration_prior_",
    "mean_precision_",
    "mean_precision_prior_",
    "mean_prior_",
    "degrees_of_freedom_",
    "degrees_of_freedom_prior_",
    "covariance_prior_",
)


def to_sklearn(model: Any) -> Any:
    check_is_fitted(model)
    if hasattr(model, "noise_weight_"):
        raise ValueError("GaussianMixture has no noise. model.mixture_ is the Gaussian part.")
    if getattr(model, "categories_", None):
        raise ValueError("GaussianMixture has no categorical columns.")
    peer, ours = _peer_of(model)(), deepcopy(model.get_params())
    # Values that GaussianMixture would refuse give way to its defaults.
    if ours["init_params"] not in ("kmeans", "k-means++", "random", "random_from_data"):
        del ours["init_params"]
    for name in (
        "tol",
        "reg_covar",
        "verbose",
        "random_state",
        "covariance_prior",
        "mean_precision_prior",
    ):
        if isinstance(ours.get(name), str | np.random.Generator):
            del ours[name]
    ours["covariance_type"] = model._geometry("precisions_cholesky_").name
    ours["n_components"] = len(model.weights_)
    peer.set_params(**{name: ours[name] for name in peer.get_params() if name in ours})
    return _with_attributes(peer, model)


def from_sklearn(cls: Any, peer: Any) -> Any:
    if not isinstance(peer, _peer_of(cls)):
        raise ValueError(f"Expected a {cls._peer}, got {type(peer).__name__}.")
    check_is_fitted(peer)
    model = _with_attributes(cls(**deepcopy(peer.get_params())), peer)
    model._fitted_as = model.covariance_type, *np.shape(model.means_)
    model.n_parameters_ = model._count_parameters()
    return model


@default_errstate
def from_parameters(
    cls: Any, weights: Any, means: Any, covariances: Any, covariance_type: str
) -> Any:
    if covariance_type == "factor":
        raise ValueError(
            "from_parameters takes whole covariances. Use 'full' in place of 'factor'."
        )
    mixture = Mixture(weights, means, covariances, covariance_model(covariance_type).geometry.name)
    covariance_model(covariance_type, mixture.means.shape[1])
    model = cls(len(mixture.weights), covariance_type=covariance_type)
    model._write(parameters_of(mixture), np.float64)
    model.n_features_in_ = mixture.means.shape[1]
    model.n_parameters_ = model._count_parameters()
    model.converged_, model.n_iter_ = True, 0
    model.lower_bound_, model.lower_bounds_ = -np.inf, []
    return model


def _peer_of(estimator: Any) -> Any:
    return getattr(mixture, estimator._peer)


def _with_attributes(target: Any, origin: Any) -> Any:
    for name in _SHARED_ATTRIBUTES:
        if hasattr(origin, name):
            setattr(target, name, deepcopy(getattr(origin, name)))
    return target
