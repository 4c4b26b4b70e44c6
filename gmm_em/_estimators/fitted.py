"""The fitted half of the estimator: its attributes, and all that reads them."""

import math
from copy import deepcopy
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gmm_em._backends.records import BEST, DEVIANCES, PROBABILITIES, SCORES, Densities
from gmm_em._data.categories import Categories, level_array
from gmm_em._data.columns import Columns
from gmm_em._data.opening import open_source
from gmm_em._data.sources import Source
from gmm_em._data.table_kinds import make_table
from gmm_em._data.tables import as_floats, float_type
from gmm_em._distribution import sampling, scoring
from gmm_em._distribution.geometry import EMPTY, FULL, Geometry
from gmm_em._distribution.loadings import FACTORS, from_public, to_public
from gmm_em._distribution.mixture import Mixture, mixture_of
from gmm_em._distribution.noise import Noise
from gmm_em._distribution.parameters import LEAST_WEIGHT, Parameters, densities_from_cholesky
from gmm_em._distribution.sampling import seed_from
from gmm_em._distribution.synthesis import rows_like
from gmm_em._estimators.callbacks import FollowedMixin
from gmm_em._estimators.filling import filled_with_means, imputations
from gmm_em._estimators.transformer import ResponsibilitiesMixin
from gmm_em._inference.summary import Summary, summarise
from gmm_em._models.covariance_models import LowRank, covariance_model
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.protocol import Model
from gmm_em._models.regularisers import Ridge, float32_floor
from gmm_em._runtime.arrays import (
    AnyArray,
    Array,
    default_errstate,
    in_library_of,
    is_foreign,
    to_device,
)

_LEAST_IN_FLOAT32 = 1e-30  # Of variances. It leaves room for the precisions.
_STACKS = "covariances_", "precisions_", "precisions_cholesky_"


class FittedMixture(FollowedMixin, ResponsibilitiesMixin, DensityMixin, BaseEstimator):
    """Reads the attributes afresh at each call, since people assign and edit them."""

    covariance_type: str
    random_state: Any
    n_parameters_: int
    noise_weight_: float
    _noise: tuple[Array, ...]
    categories_: list[Array]
    _categories: dict[str, Any] | None

    def predict(self, X: ArrayLike) -> Array:
        """The most probable component of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)
            NaN, NA, null and masked cells are missing, here and in every method.

        Returns
        -------
        labels : array of shape (n,)
        """
        return self._evaluate(X, BEST)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each component's probability, (n, K), for rows (n, d)."""
        return self._evaluate(X, PROBABILITIES)

    def score_samples(self, X: ArrayLike) -> Array:
        """The log-density, (n,), of the observed cells of rows (n, d)."""
        return self._evaluate(X, SCORES)

    @default_errstate
    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-density of rows (n, d), with optional weights (n,). y is ignored."""
        total, weight = scoring.log_likelihood(*self._open(X, sample_weight))
        return total / weight

    @default_errstate
    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's criterion, -2 log L + 2 p. Lower is better; weights are counts."""
        return self._criteria(*self._open(X, sample_weight))["aic"]

    @default_errstate
    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian criterion, -2 log L + p log n. Lower is better; weights are counts."""
        return self._criteria(*self._open(X, sample_weight))["bic"]

    @default_errstate
    def icl(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """BIC plus a charge for overlap, -2 sum log max r. Lower is better; weights are counts."""
        return self._criteria(*self._open(X, sample_weight), with_overlap=True)["icl"]

    @default_errstate
    def summary(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Summary:
        """A report on the model and its view of rows (n, d), with what a reader should doubt."""
        source, densities = self._open(X, sample_weight)
        parameters, kind = self._parameters(), self._fitted_type()
        name = f"{type(self).__name__}: {len(parameters.weights)} components"
        name += f", {kind} covariances" if source.n_features else ""
        has_converged = getattr(self, "converged_", True)
        return summarise(
            source,
            densities,
            parameters,
            self._columns(),
            name,
            self._n_parameters(),
            has_converged,
        )

    @default_errstate
    def impute(self, X: Any, n_draws: int | None = None, random_state: Any = None) -> Any:
        """A copy of the table, of its own kind, with its gaps filled. Other cells do not change.

        Parameters
        ----------
        X : array-like of shape (n, d)
        n_draws : int, optional
            By default a gap gets its conditional mean, or its likeliest level. With a number, the
            result is a list of so many tables, each filled with draws, for multiple imputation.
            If X is the table that was fitted, each comes from a bootstrap refit.
        random_state : int, RandomState or Generator, optional
            Overrides the estimator's.
        """
        source = self._open(X)[0]
        if n_draws is None:
            return filled_with_means(self, source)
        if not isinstance(n_draws, Integral) or n_draws < 1:
            raise ValueError(f"n_draws must be None or a positive int, got {n_draws!r}.")
        return imputations(self, source, int(n_draws), self._seed(random_state))

    @default_errstate
    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, like: Any = None
    ) -> tuple[Array, Array]:
        """Draw rows in random order.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, RandomState or Generator, optional
            Overrides the estimator's.
        like : table, optional
            Real rows, such as those that were fitted. The draws then come as such a table, and
            each numeric column is carried onto that one's own values by its quantiles.

        Returns
        -------
        X : array of shape (n_samples, d)
            With categorical columns, a table of the kind that was fitted.
        labels : array of shape (n_samples,)
        """
        seed, columns = self._seed(random_state), self._columns()
        dtype = self._dtype() if like is None else np.float64
        rows, labels = sampling.draw(*self._read("covariances_"), n_samples, seed, dtype)
        noise = Noise(*self._noise) if hasattr(self, "noise_weight_") else None
        if noise:
            sampling.add_noise(rows, labels, noise, self.noise_weight_, seed)
        rng, codes = np.random.default_rng([seed, len(labels)]), np.empty((len(rows), 0), np.int32)
        if columns.categories:
            codes = sampling.draw_levels(self._levels(), columns.n_levels, labels, rng)
        if like is not None:
            return rows_like(
                self._open(like)[0], rows, codes, self._parameters(), noise, rng
            ), labels
        return make_table(rows, codes, columns) if columns.categories else rows, labels

    @property
    def mixture_(self) -> Mixture:
        """The distribution that ``weights_``, ``means_`` and ``covariances_`` now describe."""
        weights, means, stack, geometry = self._read("covariances_")
        if geometry is EMPTY:
            raise AttributeError("mixture_ covers the numeric columns, and this model has none.")
        weights = weights / weights.sum() if hasattr(self, "noise_weight_") else weights
        weights = np.maximum(weights, LEAST_WEIGHT)
        return mixture_of(
            Parameters.of(weights, means.copy(), stack.copy(), geometry), self._columns()
        )

    def __getattr__(self, name: str) -> Any:
        """A factor model builds its whole covariances and precisions only when they are read."""
        if name not in _STACKS or "loadings_" not in vars(self):
            return object.__getattribute__(self, name)
        if name == "covariances_":
            whole = FACTORS.matrices(self._read(name)[2], self.means_.shape[1])
            found = whole.astype(self.loadings_.dtype, copy=False)
        else:
            found = _covariance_attributes(self._parameters().converted(FULL), self._dtype())[name]
        found.flags.writeable = False  # An edit would be lost.
        return found

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "means_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @default_errstate
    def _evaluate(self, X: Any, wanted: int) -> AnyArray:
        source, densities = self._open(X)
        dtype = self._dtype() if source.dtype == np.float32 else np.float64
        return in_library_of(X, scoring.evaluate(source, densities, wanted, dtype))

    def _seed(self, random_state: Any) -> int:
        return seed_from(self.random_state if random_state is None else random_state)

    def _criteria(
        self, source: Source, densities: Densities, with_overlap: bool = False
    ) -> dict[str, float]:
        return scoring.criteria(source, densities, self._n_parameters(), with_overlap)

    def _count_parameters(self, model: Model | None = None) -> int:
        """A model that was not fitted here has nothing fixed."""
        covariances = covariance_model(self.covariance_type, min(np.shape(self.means_)[1], 1))
        if "loadings_" in vars(self):
            covariances = LowRank(np.shape(self.loadings_)[2])
        model = model or GaussianModel(covariances, Ridge(0))
        return model.count_parameters(*np.shape(self.means_))

    def _open(self, X: Any, sample_weight: Any = None) -> tuple[Source, Densities]:
        source = open_source(X, sample_weight, expected=(expected := self._columns()))
        self._check_columns(source, expected)
        return source, self._densities(source.n_rows_at_hand)

    def _densities(self, n_rows: float = math.inf) -> Densities:
        densities = self._gaussians(None, n_rows)
        if (levels := self._levels()) is not None:
            densities = densities._replace(level_logs=np.log(levels))
        if hasattr(self, "noise_weight_"):
            return Noise(*self._noise).added_to(densities, self.noise_weight_)
        return densities

    @np.errstate(divide="ignore", invalid="ignore")  # A bad value is reported by name.
    def _gaussians(self, log_weights: Array | None, n_rows: float = math.inf) -> Densities:
        """With the model's own weights, unless others are given."""
        weights, means, stack, geometry = self._read("precisions_cholesky_")
        if log_weights is None:
            log_weights = self._log_weights(weights)
        if geometry is not FACTORS:
            return densities_from_cholesky(log_weights, means, stack, n_rows)
        found = FACTORS.densities(np.ones(len(means)), means, stack)
        if not (found and math.isfinite(log_weights.max() + means.sum())):
            raise ValueError(
                "The model's weights_, means_, loadings_ or residual_variances_ hold NaN, "
                "infinity, or a negative weight or variance."
            )
        return found._replace(offsets=found.offsets + log_weights)

    def _fitted_blur(self) -> Array | None:
        """That of the fit's tied cells, (K, d), unless it had none or has since been reshaped."""
        blur = getattr(self, "_stream", {}).get("blur")
        return blur if blur is not None and blur.shape == np.shape(self.means_) else None

    def _fitted_type(self) -> str:
        return getattr(self, "_fitted_as", [self.covariance_type])[0]

    def _levels(self) -> Array | None:
        """The probabilities of all the categorical columns side by side, or None."""
        if not (columns := getattr(self, "category_probabilities_", None)):
            return None
        columns = [as_floats(column, "category_probabilities_") for column in columns]
        shapes = [(len(self.means_), len(levels)) for levels in self.categories_]
        if [column.shape for column in columns] != shapes or not np.hstack(columns).min() >= 0:
            raise ValueError(f"category_probabilities_ should be probabilities of shapes {shapes}.")
        return np.maximum(np.hstack(columns), LEAST_WEIGHT)

    def _log_weights(self, weights: Array) -> Array:
        """Less any penalties for uncertainty."""
        return np.log(weights)

    def _uncertainty_penalties(self) -> Array | float:
        """What is taken off each component's log-density because its parameters are uncertain."""
        return 0.0

    def _check_fitted(self) -> None:
        if not hasattr(self, "means_"):  # check_is_fitted takes longer than scoring a row.
            check_is_fitted(self)
        if np.ndim(self.means_) != 2:
            raise ValueError(
                f"means_ should have the shape (K, d), but got {np.shape(self.means_)}."
            )

    def _columns(self) -> Columns:
        """Those of the fit. Their units are unknown if it was made elsewhere, or in format 1."""
        self._check_fitted()
        names, d = tuple(getattr(self, "feature_names_in_", ())), np.shape(self.means_)[1]
        units, categories = getattr(self, "_units", ()), None
        if stored := getattr(self, "_categories", None):
            levels = tuple(tuple(np.asarray(own).tolist()) for own in self.categories_)
            categories = Categories(**stored, levels=levels)
            names = names and tuple(names[j] for j in categories.numeric_positions)
        return Columns(
            names if len(names) == d else None,
            tuple(units) if len(units) == d else None,
            categories,
        )

    def _keep_columns(self, columns: Columns) -> None:
        self._units, self._categories = columns.units, None
        self.categories_ = []
        if categories := columns.categories:
            self._categories = {k: v for k, v in categories._asdict().items() if k != "levels"}
            self.categories_ = list(map(level_array, categories.levels))

    def _check_columns(self, source: Source, expected: Columns) -> None:
        if source.columns.whole.feature_names != expected.whole.feature_names:  # In its own words.
            validate_data(self, source.header, reset=False, skip_check_array=True)
        source.check_columns(np.shape(self.means_)[1], expected, type(self).__name__)

    def _n_parameters(self) -> int:
        """This and the next two are private in scikit-learn, but popular snippets call them."""
        is_fitted_here = getattr(self, "_fitted_as", ())[1:] == self._read("covariances_")[1].shape
        return self.n_parameters_ if is_fitted_here else self._count_parameters()

    def _estimate_log_prob(self, X: ArrayLike) -> Array:
        return self._log_joint(X, with_weights=False)

    def _estimate_weighted_log_prob(self, X: ArrayLike) -> Array:
        return self._log_joint(X, with_weights=True)

    @default_errstate
    def _log_joint(self, X: Any, with_weights: bool) -> Array:
        source, densities = self._open(X)
        unweighted = np.zeros(len(densities.means)) - self._uncertainty_penalties()
        offsets = self._gaussians(None if with_weights else unweighted, 0).offsets
        deviances = scoring.evaluate(source, densities._replace(background=None), DEVIANCES)
        return in_library_of(
            X, (to_device(offsets, deviances) if is_foreign(deviances) else offsets) - deviances / 2
        )

    def _read(self, name: str) -> tuple[Array, Array, Array, Geometry]:
        """Weights, means and the stack in the named attribute, as float64, and its geometry."""
        self._check_fitted()
        means = np.ascontiguousarray(as_floats(self.means_, "means_"))
        weights = as_floats(self.weights_, "weights_")
        if weights.shape != means.shape[:1]:
            raise ValueError(
                f"weights_ and means_ should have the shapes (K,) and (K, d), but got "
                f"{weights.shape} and {means.shape}."
            )
        geometry, (n_components, d) = self._geometry(name), means.shape
        if geometry is FACTORS:
            stack = from_public(self.loadings_, self.residual_variances_, n_components, d)
            return weights, means, stack, geometry
        return (
            weights,
            means,
            geometry.from_public(getattr(self, name), n_components, d, name),
            geometry,
        )

    def _geometry(self, name: str) -> Geometry:
        """That of the fit, though covariance_type may have been set for the next."""
        n_components, d = np.shape(self.means_)
        if d == 0:
            return EMPTY
        if "loadings_" in vars(self):
            return FACTORS
        geometry = covariance_model(self._fitted_type()).geometry
        if np.shape(getattr(self, name)) == geometry.public_shape(n_components, d):
            return geometry
        return covariance_model(self.covariance_type).geometry

    def _dtype(self) -> type[np.floating]:
        return float_type(getattr(self.means_, "dtype", None))

    def _parameters(self, weights: Array | None = None) -> Parameters:
        """The model as it scores, for EM to carry on from."""
        own, _, covariances, geometry = self._read("covariances_")
        weights = np.maximum(own if weights is None else weights, LEAST_WEIGHT)
        densities = deepcopy(self._gaussians(np.log(weights)))
        return Parameters(
            weights, densities.means, covariances.copy(), geometry, densities
        ).with_levels(self._levels())

    def _write(
        self, parameters: Parameters, dtype: type[np.floating], model: Model | None = None
    ) -> None:
        """Set the attributes that describe the distribution."""
        weights, means = parameters[:2]
        n_components, d = means.shape
        found = _covariance_attributes(parameters, dtype)

        for name in *_STACKS, "loadings_", "residual_variances_", "noise_weight_", "_noise":
            self.__dict__.pop(name, None)
        self.__dict__.update(found)
        weights = model.expected_weights(parameters) if model else weights
        self.weights_, self.means_ = weights.astype(dtype), means.astype(dtype)
        self.category_probabilities_ = model.level_probabilities(parameters) if model else []
        self._fitted_as = self.covariance_type, n_components, d
        if model and model.noise:
            self.noise_weight_, self._noise = parameters.noise_weight, tuple(model.noise)


def _covariance_attributes(parameters: Parameters, dtype: type[np.floating]) -> dict[str, Array]:
    """They are float64 if float32 cannot hold them, as for the dead columns of an embedding."""
    variances, geometry = parameters.variances, parameters.geometry
    if not _LEAST_IN_FLOAT32 < variances.min() <= variances.max() < 1 / _LEAST_IN_FLOAT32:
        dtype = np.float64
    if geometry is FACTORS:
        return to_public(parameters.covariances, dtype)
    if dtype == np.float32 and geometry.is_dense:
        raised = float32_floor(variances.shape[1])(parameters.covariances.copy(), geometry)
        if np.array_equal(geometry.diagonals(raised), variances):
            del raised
        else:
            parameters = parameters.changed(covariances=raised)

    def public(stack: Array) -> Array:
        return geometry.to_public(np.array(stack, dtype, order="C"), *parameters.means.shape)

    with np.errstate(over="ignore"):
        precisions = public(parameters.precisions)
    cholesky = public(geometry.cholesky(parameters.densities.precision_factors))
    return dict(zip(_STACKS, (public(parameters.covariances), precisions, cholesky), strict=True))
