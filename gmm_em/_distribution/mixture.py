"""The Gaussian mixture as a distribution."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from gmm_em._backends.records import DISTANCES, PROBABILITIES, SCORES
from gmm_em._data.columns import Columns
from gmm_em._data.opening import open_points
from gmm_em._data.tables import as_floats, read_numbers
from gmm_em._distribution import sampling, scoring
from gmm_em._distribution.conditioning import quantiles, regressed
from gmm_em._distribution.geometry import FULL, GEOMETRIES, TIED
from gmm_em._distribution.loadings import FACTORS
from gmm_em._distribution.parameters import LEAST_WEIGHT, Parameters
from gmm_em._distribution.validation import checked_array, checked_stack, checked_weights
from gmm_em._runtime.arrays import Array, default_errstate, in_library_of


class Mixture:
    """An immutable mixture of K Gaussians in d dimensions.

    Parameters
    ----------
    weights : array-like of shape (K,)
        Non-negative, with sum one.
    means : array-like of shape (K, d)
        In one dimension, (K,) will do, here and for the variances.
    covariances : array-like
        Of shape (K, d, d) if "full", (d, d) if "tied", (K, d) if "diag" and (K,) if
        "spherical".
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    columns : sequence of str, optional
        The columns' names. A DataFrame must then have these, in this order.
    """

    __slots__ = ("_columns", "_parameters")

    @default_errstate
    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str = "full",
        columns: Sequence[str] | None = None,
    ) -> None:
        if covariance_type not in GEOMETRIES:
            raise ValueError(
                f"covariance_type must be one of {list(GEOMETRIES)}, got {covariance_type!r}."
            )
        geometry, centres = GEOMETRIES[covariance_type], checked_array(means, "means")
        centres = centres[:, None] if centres.ndim == 1 else centres
        if centres.ndim != 2:
            raise ValueError(f"means should have the shape (K, d), but got {centres.shape}.")
        n_components, d = centres.shape
        spreads = checked_array(covariances, f"{geometry.name} covariance")
        if d == 1 and spreads.size == geometry.stack_shape(n_components, d)[0]:
            spreads = spreads.reshape(geometry.public_shape(n_components, d))
        names = None if columns is None else tuple(columns)
        if names is not None and not (
            len(set(names)) == len(names) == d and Columns(names).feature_names
        ):
            raise ValueError(f"columns must be {d} different strings, got {columns!r}.")
        stack = checked_stack(spreads, geometry, n_components, d, "covariance")
        self._columns = Columns(names)
        self._parameters = Parameters.of(
            checked_weights(weights, n_components), centres, stack, geometry
        )

    @property
    def weights(self) -> Array:
        weights = self._parameters.weights
        return _read_only(np.where(weights > LEAST_WEIGHT, weights, 0.0))

    @property
    def means(self) -> Array:
        return _read_only(self._parameters.means)

    @property
    def covariances(self) -> Array:
        return _read_only(
            self._parameters.geometry.to_public(self._parameters.covariances, *self.means.shape)
        )

    @property
    def covariance_type(self) -> str:
        return self._parameters.geometry.name

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self._columns.feature_names

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.weights, self.means, self.covariances, self.covariance_type, self.columns
        return Mixture, arguments, {"units": self._columns.units}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._columns = self._columns._replace(units=state["units"])

    def __repr__(self) -> str:
        n_components, d = self.means.shape
        return f"<Mixture of {n_components} {self.covariance_type} Gaussians in {d} dimensions>"

    def logpdf(self, X: ArrayLike) -> Array:
        """The log-density, (n,), at rows (n, d). NaN cells are integrated out."""
        return evaluate_points(self, X, SCORES)

    @default_errstate
    def pdf(self, X: ArrayLike) -> Array:
        """The density, (n,), at rows (n, d)."""
        return math.e ** self.logpdf(X)

    def mahalanobis(self, X: ArrayLike) -> Array:
        """The distance, (n, K) and not squared, from each row to each component."""
        squares = evaluate_points(self, X, DISTANCES)
        squares **= 0.5
        return squares

    @default_errstate
    def mean(self) -> Array:
        """The mean of the whole mixture, (d,)."""
        return self.weights @ self.means

    @default_errstate
    def cov(self) -> Array:
        """The covariance of the whole mixture, (d, d)."""
        within = TIED.convert(*self._parameters[2:4], self.weights, self.means.shape[1])[0]
        centred = self.means - self.mean()
        return within + (centred.T * self.weights) @ centred

    @default_errstate
    def sample(self, n: int, random_state: Any = None) -> tuple[Array, Array]:
        """Rows (n, d) in random order, and the component (n,) of each."""
        return sampling.draw(*self._parameters[:4], n, random_state, np.float64)

    def marginal(self, columns: ArrayLike) -> Mixture:
        """The mixture of these columns, by name or position, in the order asked."""
        kept = self._positions(columns)
        if len(kept) == 0:
            raise ValueError("columns is empty: a marginal needs at least one.")
        _, means, stack, geometry = self._parameters[:4]
        parameters = self._parameters.changed(
            means=means.take(kept, axis=1), covariances=geometry.marginal(stack, kept)
        )
        return mixture_of(parameters, self._columns.take(kept))

    @default_errstate
    def condition(self, columns: ArrayLike, values: ArrayLike) -> Mixture:
        """The mixture of the other columns, in their order, given one point's values in these."""
        given = self._positions(columns)
        others = np.setdiff1d(np.arange(self.means.shape[1]), given)
        if len(others) == 0:
            raise ValueError("Conditioning on every column leaves no mixture.")
        if len(given) == 0:
            return self
        if self._parameters.geometry is FACTORS:
            return mixture_of(self._parameters.converted(FULL), self._columns).condition(
                given, values
            )
        known = self.marginal(given)
        point = known._read_point(values)
        weights = np.maximum(evaluate_points(known, point[None], PROBABILITIES)[0], LEAST_WEIGHT)
        slopes, stack = regressed(self._parameters, given, others)
        means = self.means.take(others, axis=1) + np.vecmat(point - known.means, slopes)
        parameters = Parameters.of(weights, means, stack, self._parameters.geometry)
        return mixture_of(parameters, self._columns.take(others))

    @default_errstate
    def cdf(self, x: ArrayLike) -> Array:
        """The distribution function of a one-dimensional mixture, in the shape of x."""
        means, deviations = self._line()
        unit = self._columns.units[0] if self._columns.units else None
        x = np.asarray(read_numbers(x, "x", unit), np.float64)
        return np.asarray(
            ndtr((x[..., None] - means) / deviations) @ (self.weights / self.weights.sum())
        )[()]

    @default_errstate
    def ppf(self, q: ArrayLike) -> Array:
        """The quantiles of a one-dimensional mixture, in the shape of q; NaN outside [0, 1]."""
        means, deviations = self._line()
        q = as_floats(q, "q")
        line = self.weights[None] / self.weights.sum(), means[None], deviations[None]
        return quantiles(*line, q.ravel()).reshape(q.shape)[()]

    def _read_point(self, values: Any) -> Array:
        d = self.means.shape[1]
        # As objects, times stay apart from numbers.
        if np.ndim(values) == 0 or isinstance(values, list | tuple):
            cells = values if isinstance(values, list | tuple) else [values]
            values = np.fromiter(cells, object)
        if np.shape(values) not in ((d,), (1, d)):
            raise ValueError(f"values should have the shape {(d,)}, but got {np.shape(values)}.")
        return checked_array(open_points(values, d, self._columns).subsample(1).rows[0], "values")

    def _line(self) -> tuple[Array, Array]:
        if self.means.shape[1] != 1:
            raise ValueError(
                f"cdf and ppf need one dimension, and this mixture has {self.means.shape[1]}. "
                "Take a marginal first."
            )
        return self.means[:, 0], np.sqrt(self.covariances.ravel())

    def _positions(self, columns: ArrayLike) -> Array:
        d, names = self.means.shape[1], self.columns or ()
        asked = [columns] if isinstance(columns, str) or np.ndim(columns) == 0 else list(columns)  # type: ignore[arg-type]
        if unknown := [name for name in asked if isinstance(name, str) and name not in names]:
            raise ValueError(f"No column is named {unknown[0]!r}; the names are {list(names)}.")
        positions = np.array([names.index(c) if isinstance(c, str) else c for c in asked])
        is_whole = positions.ndim == 1 and (positions.dtype.kind in "iu" or positions.size == 0)
        if not is_whole or np.any((positions < -d) | (positions >= d)):
            raise ValueError(f"columns must be positions below {d}, got {columns!r}.")
        positions = positions.astype(np.intp) % d
        if len(np.unique(positions)) < len(positions):
            raise ValueError(f"columns holds a position twice: {columns!r}.")
        return positions


def mixture_of(parameters: Parameters, columns: Columns) -> Mixture:
    """Without the checks that users' values get."""
    mixture = object.__new__(Mixture)
    mixture._parameters = parameters._replace(is_feasible=False)
    mixture._columns = Columns(columns.feature_names, columns.units)
    return mixture


def parameters_of(mixture: Mixture) -> Parameters:
    return mixture._parameters


def columns_of(mixture: Mixture) -> Columns:
    return mixture._columns


@default_errstate
def evaluate_points(mixture: Mixture, X: Any, wanted: int) -> Array:
    """One of a pass's outputs for rows, or for a flat list of points."""
    source = open_points(X, mixture.means.shape[1], mixture._columns)
    return in_library_of(X, scoring.evaluate(source, mixture._parameters.densities, wanted))


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
