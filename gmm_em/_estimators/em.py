"""EMGaussianMixture: its parameters. Its methods are in `base` and `fitted`."""

from collections.abc import Collection, Mapping
from typing import Any, Self

from numpy.typing import ArrayLike

from gmm_em._data.columns import Columns
from gmm_em._data.sources import Source
from gmm_em._distribution.mixture import Mixture
from gmm_em._estimators import conversion
from gmm_em._estimators.base import BaseMixture
from gmm_em._estimators.factor_plan import with_factors
from gmm_em._estimators.plan import Plan, make_plan
from gmm_em._models.prior import Prior


class EMGaussianMixture(BaseMixture):
    """A Gaussian mixture fitted by EM; a drop-in for ``sklearn.mixture.GaussianMixture``.

    Any value that GaussianMixture accepts means the same here. The "auto" defaults differ,
    to give a better fit. Below, K is ``n_components`` and d the number of columns.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : str, default="full"
        "full", "tied", "diag", "spherical", or one of mclust's fourteen: EII, VII, EEI, VEI,
        EVI, VVI, EEE, VEE, EVE, VVE, EEV, VEV, EVV, VVV. For one column, also its E and V.
        "factor" suits wide tables: each covariance is of low rank, plus a diagonal that all share.
    tol : float or "auto", default="auto"
        A number stops EM at the first change below it. "auto" stops near the optimum.
    reg_covar : float or "auto", default="auto"
        A number is added to every variance. "auto" is a floor that follows the data's scale and
        ties, and lets a component with few rows borrow its shape from the others.
    max_iter : int, default=1000
        The most passes over all rows in one run.
    n_init : int, default=1
        How many starts, or searches, to keep the best of.
    init_params : str or Mixture, default="auto"
        "auto" searches many trial starts. The others are "kmeans", "k-means++", "random",
        "random_from_data", "random_parameters" and "spread".
    weights_init : array-like of shape (K,), optional
    means_init : array-like of shape (K, d), optional
    precisions_init : array-like, optional
        In the shape of ``covariances_``.
    random_state : int, RandomState or Generator, optional
    warm_start : bool, default=False
        Whether a fitted model's next fit carries on from its parameters.
    verbose : int or "progress", default=0
        1 prints iterations, 2 adds times and changes, and "progress" shows a bar.
    verbose_interval : int, default=10
    stop_on : {"likelihood", "relative", "responsibilities"}, default="likelihood"
        The change that ``tol`` bounds: in log-likelihood per row, in that as a share of its
        previous value, or in any one responsibility.
    accelerate : bool or "auto", default="auto"
        Whether to extrapolate, with a safeguard. "auto" does so if ``tol`` is "auto".
    fixed : collection of {"weights", "means", "covariances"}, or mapping, default=()
        What stays at its given initial value. A mapping, such as ``{"means": [0]}``, holds
        those components' values and fits the others.
    prior : Prior, optional
        EM then finds the posterior mode.
    noise : bool or float, default=False
        Adds a background of constant density: one over the volume of the rows' bounding box,
        or the number given. `predict` gives -1 for it, and `predict_proba` a last column.
    categorical_features : "from_dtype", None, or names, positions or a mask, default="from_dtype"
        Columns whose levels have their own probabilities in each component. "from_dtype" takes
        a DataFrame's category, enum and string columns. d then counts only the other columns.
    n_factors : int or "auto", default="auto"
        The rank q of "factor" covariances. "auto" chooses it by BIC at the start.

    Attributes
    ----------
    weights_ : array of shape (K,)
    noise_weight_ : float
        With ``noise``; ``weights_`` then sum to the rest.
    means_ : array of shape (K, d)
    covariances_, precisions_, precisions_cholesky_ : array
        Of shape (K,) for "spherical" and VII; (d, d) for "tied" and EEE; (K, d) for "diag"
        and the other names that end in I; and (K, d, d) for the rest. For "factor" they
        are built each time that they are read.
    loadings_ : array of shape (K, d, q)
    residual_variances_ : array of shape (d,)
        For "factor": a covariance is ``loadings @ loadings.T + diag(residual_variances_)``.
    categories_ : list of arrays
        The levels of each categorical column.
    category_probabilities_ : list of arrays of shape (K, levels)
    converged_ : bool
    n_iter_ : int
        The winning run's passes over all rows.
    lower_bound_ : float
        The objective per row before the last M-step: the log-likelihood, plus the log prior of
        any ``prior``, borrowed rows or smoothing of levels.
    lower_bounds_ : list of n_iter_ floats
    labels_ : array of shape (n,)
        The training rows' components, after a finished fit to data in host memory.
    mixture_ : Mixture
        The Gaussian part.
    n_parameters_ : int
        The number of free parameters.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features_in_,)
        If X had column names.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str | Mixture = "auto",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int | str = 0,
        verbose_interval: int = 10,
        stop_on: str = "likelihood",
        accelerate: bool | str = "auto",
        fixed: Collection[str] | Mapping[str, Collection[int]] = (),
        prior: Prior | None = None,
        noise: bool | float = False,
        categorical_features: Any = "from_dtype",
        n_factors: int | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.stop_on = stop_on
        self.accelerate = accelerate
        self.fixed = fixed
        self.prior = prior
        self.noise = noise
        self.categorical_features = categorical_features
        self.n_factors = n_factors

    @classmethod
    def from_parameters(
        cls,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str = "full",
    ) -> Self:
        """A fitted estimator with weights (K,), means (K, d) and covariances of that type."""
        return conversion.from_parameters(cls, weights, means, covariances, covariance_type)

    def _start_mixture(self) -> Mixture | None:
        return super()._start_mixture() or self._prior_mixture()

    def _start_columns(self) -> Columns:
        return super()._start_columns()._replace(categorical_features=self.categorical_features)

    def _fewest_rows(self) -> int:
        return 1 if self._prior_mixture() else super()._fewest_rows()

    def _prior_mixture(self) -> Mixture | None:
        return self.prior.mixture if isinstance(self.prior, Prior) else None

    def _plan(self, source: Source) -> Plan:
        plan = make_plan(self, source)
        return with_factors(plan, self, source) if self.covariance_type == "factor" else plan
