"""VariationalGaussianMixture: its parameters, and the attributes that describe its posterior."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gmm_em._data.sources import Source
from gmm_em._data.tables import as_floats
from gmm_em._distribution.geometry import SPHERICAL
from gmm_em._distribution.parameters import Parameters
from gmm_em._estimators.base import BaseMixture
from gmm_em._estimators.plan import Plan
from gmm_em._estimators.variational_plan import make_variational_plan
from gmm_em._models.covariance_models import covariance_model
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.protocol import Model
from gmm_em._models.regularisers import Ridge
from gmm_em._models.variational import Posterior, VariationalModel
from gmm_em._runtime.arrays import Array

_FEWEST_ROWS = 0.5  # A component with fewer is empty.


class VariationalGaussianMixture(BaseMixture):
    """A mixture fitted by variational Bayes; a drop-in for ``BayesianGaussianMixture``.

    Components that the data do not need end empty. Any value that BayesianGaussianMixture accepts
    means the same here. The "auto" defaults differ, to give a fit that has converged.

    Parameters
    ----------
    n_components : int, default=1
        The most that may be used.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tol : float or "auto", default="auto"
        A number stops at the first change below it in the bound, which is a total over the rows.
    reg_covar : float or "auto", default="auto"
        A number is added to each component's sample variances. "auto" adds about a millionth
        of each column's own scale.
    max_iter : int, default=1000
    n_init : int, default=1
    init_params : str, default="auto"
        "auto" searches for a start, and for the components that it needs. The other names are
        those of `EMGaussianMixture`.
    weight_concentration_prior_type : str, default="dirichlet_process"
        Or "dirichlet_distribution".
    weight_concentration_prior : float, default: 1 / K
        Lower values leave more components empty.
    mean_precision_prior : float, None or "auto", default="auto"
        How many rows the prior mean counts for. None is 1. "auto" is less where groups lie far
        apart, so that their distance does not widen their covariances.
    mean_prior : array-like of shape (d,), default: the data's mean
    degrees_of_freedom_prior : float, default: d
    covariance_prior : float, array-like, None or "auto", default="auto"
        Of shape (d, d) for "full" and "tied", (d,) for "diag", and a number for "spherical".
        None is the whole table's covariance. "auto" expects a group's to be like the mean of those
        that a search finds.
    random_state : int, RandomState or Generator, optional
    warm_start : bool, default=False
    verbose : int or "progress", default=0
    verbose_interval : int, default=10
    accelerate : bool or "auto", default="auto"
        Whether to extrapolate, with a safeguard. "auto" does so if ``tol`` is "auto".

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : array
        The expected weights, means and precisions, in the shapes of `EMGaussianMixture`.
    weight_concentration_ : array of shape (K,), or a pair of them for a Dirichlet process
    mean_precision_ : array of shape (K,)
    degrees_of_freedom_ : array of shape (K,), or float for "tied"
    weight_concentration_prior_, mean_precision_prior_, degrees_of_freedom_prior_ : float
    mean_prior_, covariance_prior_ : array
    lower_bound_ : float
        The evidence lower bound, up to a constant: a total over the rows.
    n_parameters_ : int
        The free parameters of the components that are not empty.
    converged_, n_iter_, lower_bounds_, labels_, mixture_, n_features_in_, feature_names_in_
        As in `EMGaussianMixture`.
    """

    _peer = "BayesianGaussianMixture"

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "auto",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | str | None = "auto",
        mean_prior: ArrayLike | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = "auto",
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int | str = 0,
        verbose_interval: int = 10,
        accelerate: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.accelerate = accelerate

    def _plan(self, source: Source) -> Plan:
        return make_variational_plan(self, source)

    def _write(
        self, parameters: Parameters, dtype: type[np.floating], model: Model | None = None
    ) -> None:
        assert isinstance(model, VariationalModel)
        super()._write(parameters, dtype, model)
        prior, posterior = model.hyperparameters, model.posterior(parameters)
        concentration = np.array(posterior.concentration, dtype)
        self.weight_concentration_ = tuple(concentration) if prior.is_process else concentration
        self.mean_precision_ = posterior.mean_precision.astype(dtype)
        self.degrees_of_freedom_ = np.array(posterior.degrees_of_freedom, dtype)[()]
        self.weight_concentration_prior_ = prior.concentration
        self.mean_precision_prior_ = prior.mean_precision
        self.mean_prior_ = prior.mean[0].astype(dtype)
        self.degrees_of_freedom_prior_ = prior.degrees_of_freedom
        scale = prior.scale[0].astype(dtype)
        self.covariance_prior_ = scale[0] if model.geometry is SPHERICAL else scale

    def _log_weights(self, weights: Array) -> Array:
        return self._posterior().log_weights() - self._uncertainty_penalties()

    def _uncertainty_penalties(self) -> Array:
        return self._posterior().uncertainty_penalties(np.shape(self.means_)[1])

    def _posterior(self) -> Posterior:
        precision = as_floats(self.mean_precision_, "mean_precision_")
        return Posterior(self.weight_concentration_, precision, self.degrees_of_freedom_)

    def _counts(self) -> Array:
        return np.maximum(self._posterior().mean_precision - self.mean_precision_prior_, 0)

    def _is_used(self) -> Array:
        return self._counts() > _FEWEST_ROWS

    def _carried_on(self, plan: Plan, weight: float) -> Parameters:
        return self._parameters(self._counts() / weight)

    def _count_parameters(self, model: Model | None = None) -> int:
        n_used = max(int(self._is_used().sum()), 1)
        plain = GaussianModel(covariance_model(self._geometry("covariances_").name), Ridge(0))
        return plain.count_parameters(n_used, np.shape(self.means_)[1])
