"""Pictures of mixtures, of EM at work and of a sweep. Needs the ``plot`` extra (matplotlib)."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gmm_em._backends import passes
from gmm_em._backends.records import PROBABILITIES
from gmm_em._data.opening import open_points
from gmm_em._distribution.mixture import Mixture, columns_of, evaluate_points, parameters_of
from gmm_em._estimators.selection import EMGaussianMixtureIC
from gmm_em._estimators.variational import VariationalGaussianMixture
from gmm_em._runtime.arrays import Array

__all__ = [
    "animate_fit",
    "plot_convergence",
    "plot_density",
    "plot_mixture",
    "plot_pairs",
    "plot_selection",
]

_MOST_POINTS = 5000  # More would only hide each other.
_NOISE_COLOUR = 0.7, 0.7, 0.7, 1.0
_MOST_COUNTED = 100_000
_LEAST_SPAN = 0.01  # Of a history's axis, per row. Smaller changes are not worth a look.
type Chosen = Sequence[int | str] | int | str | None


class _View(NamedTuple):
    """One or two columns of a model and of some of its rows."""

    whole: Mixture
    positions: list[int]
    names: list[str]
    rows: Array | None  # All the numeric columns.
    responsibilities: Array | None  # Given all the columns. Any noise comes last.
    is_used: Array  # Variational Bayes leaves components empty, and those are not drawn.

    @property
    def mixture(self) -> Mixture:
        return self.whole.marginal(self.positions)

    def limits(self) -> Array:
        """(2, number of columns): room for the components and the rows."""
        mixture = self.mixture
        reach = 3.5 * np.sqrt(_matrices(mixture).diagonal(0, 1, 2))
        rows = [] if self.rows is None else [self.rows[:, self.positions]]
        ends = np.vstack(
            [*((mixture.means + side * reach)[self.is_used] for side in (-1, 1)), *rows]
        )
        return np.array([np.nanmin(ends, axis=0), np.nanmax(ends, axis=0)])

    def label(self, ax: Axes) -> Axes:
        ax.set(xlabel=self.names[0], ylabel=self.names[1] if self.names[1:] else "density")
        return ax


def plot_mixture(
    model: Any,
    X: ArrayLike | None = None,
    *,
    columns: Chosen = None,
    n_std: Sequence[float] | float = (1, 2),
    ax: Axes | None = None,
) -> Axes:
    """Draw the components, with rows coloured by component and sized by certainty.

    Parameters
    ----------
    model : fitted estimator, Pipeline that ends in one, or Mixture
        With a Pipeline, X is transformed, and drawn as the last step sees it.
    X : array-like of shape (n, d), optional
        Of many rows, a fair sample is drawn.
    columns : one or two positions or names, default: the first two
        One column gives a histogram with each component's curve.
    n_std : float or sequence of float, default=(1, 2)
        The standard deviations at which ellipses are drawn.
    ax : matplotlib Axes, default: a new figure's
    """
    view = _view(model, X, columns)
    return _draw_mixture(view, n_std, ax or plt.subplots()[1])


def plot_pairs(model: Any, X: ArrayLike, *, columns: Chosen = None) -> Array:
    """Draw every pair of numeric columns as `plot_mixture` does, and each alone on the diagonal.

    ``columns`` are positions or names; by default all. Returns the square grid of axes.
    """
    view = _view(model, X, columns, most=None)
    count = len(view.positions)
    size = min(2.2 * count + 1, 16)
    grid = plt.subplots(
        count, count, sharex="col", squeeze=False, figsize=(size, size), layout="constrained"
    )[1]
    for (line, column), ax in np.ndenumerate(grid):
        pair = list(dict.fromkeys([column, line]))
        positions, names = ([own[j] for j in pair] for own in (view.positions, view.names))
        _draw_mixture(view._replace(positions=positions, names=names), 2, ax, point_size=0.4)
        ax.set_ylabel(view.names[line])
        if line == column:
            ax.set_yticks([])
        ax.label_outer()
    return grid


def plot_density(
    model: Any,
    X: ArrayLike | None = None,
    *,
    columns: Chosen = None,
    levels: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """Draw the density of the whole mixture: a curve, or ``levels`` filled contours.

    The other parameters are those of `plot_mixture`.
    """
    view, ax = _view(model, X, columns), ax or plt.subplots()[1]
    if len(view.positions) == 1:
        _draw_histogram(view, ax)
        return view.label(ax)
    low, high = view.limits()
    x, y = np.meshgrid(*np.linspace(low, high, 300).T)
    density = view.mixture.pdf(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    ax.contourf(x, y, density, np.linspace(0, density.max(), levels + 1), cmap="Blues")
    if view.rows is not None:
        x, y = view.rows[:, view.positions].T
        ax.scatter(x, y, s=3, color="black", alpha=0.5, linewidths=0)
    return view.label(ax)


def plot_convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a fitted estimator's ``lower_bounds_``. A fit that began at the top is drawn as flat."""
    check_is_fitted(model := _last_step(model, None)[0])
    return _draw_history(model, model.lower_bounds_, ax or plt.subplots()[1])


def plot_selection(sweep: Any, *, criterion: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a fitted `EMGaussianMixtureIC`'s criterion against K, with a line for each model."""
    check_is_fitted(sweep := _last_step(sweep, None)[0])
    results, criterion = sweep.results_, criterion or sweep.criterion
    ax, counts, values = ax or plt.subplots()[1], results["n_components"], results[criterion]
    names = list(dict.fromkeys(results["covariance_type"]))
    for index, name in enumerate(names):
        own = np.flatnonzero(results["covariance_type"] == name)
        own = own[counts[own].argsort()]
        style = "o-" if index < 10 else "s--"  # There are ten colours.
        ax.plot(counts[own], values[own], style, color=f"C{index}", markersize=4, label=name)
    best = np.nanargmin(values)
    ax.scatter(counts[best], values[best], s=180, facecolors="none", edgecolors="black", zorder=3)
    ax.set(xlabel="number of components", ylabel=f"{criterion.upper()} (lower is better)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(ncols=1 + len(names) // 6, fontsize="small")
    return ax


def animate_fit(
    estimator: Any,
    X: ArrayLike,
    *,
    columns: Chosen = None,
    n_std: Sequence[float] | float = (1, 2),
    interval: int = 200,
    **fit_params: Any,
) -> FuncAnimation:
    """Fit a copy of the estimator, and show each step beside the likelihood so far.

    The default start is nearly converged already; ``init_params="random_parameters"`` gives
    more to watch. ``interval`` is in milliseconds, and ``fit_params`` go to ``iter_fit``.
    """
    model = clone(estimator)
    while isinstance(model, Pipeline):
        model, X = model[-1], model[:-1].fit_transform(X) if len(model) > 1 else X
    steps = list(model.iter_fit(X, **fit_params))
    view, history = _view(model, X, columns), [step.log_likelihood for step in steps]
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    _draw_mixture(view, n_std, left)
    _draw_history(model, history, right)
    limits = [{"xlim": ax.get_xlim(), "ylim": ax.get_ylim()} for ax in (left, right)]

    def draw(index: int) -> list[Any]:
        left.clear()
        right.clear()
        mixture = steps[index].mixture
        _draw_mixture(
            view._replace(
                whole=mixture, responsibilities=evaluate_points(mixture, view.rows, PROBABILITIES)
            ),
            n_std,
            left,
        )
        left.set(title=f"iteration {index + 1}", **limits[0])
        _draw_history(model, history[: index + 1], right).set(**limits[1])
        return []

    return FuncAnimation(figure, draw, len(steps), interval=interval)


def _last_step(model: Any, X: Any) -> tuple[Any, Any]:
    """The mixture at the end of any Pipeline, and the table that it would get."""
    while isinstance(model, Pipeline):
        if X is not None and len(model) > 1:
            X = model[:-1].transform(X)
        model = model[-1]
    return model._best() if isinstance(model, EMGaussianMixtureIC) and X is not None else model, X


def _view(model: Any, X: Any, columns: Chosen, most: int | None = 2) -> _View:
    model, X = _last_step(model, X)
    if not isinstance(model, Mixture):
        check_is_fitted(model)
    whole = model if isinstance(model, Mixture) else model.mixture_
    d, source, densities = whole.means.shape[1], None, parameters_of(whole).densities
    if X is not None:
        expected = columns_of(whole) if model is whole else model._columns()
        source = open_points(X, d, expected)
        densities = densities if model is whole else model._densities()
    known = whole.columns or (source and source.columns.names)
    names = list(map(str, known)) if known else [f"column {j}" for j in range(d)]

    chosen = range(min(d, most or d)) if columns is None else np.array(columns, object, ndmin=1)
    is_unknown = any(isinstance(c, str) and c not in names for c in chosen)
    if is_unknown or not 1 <= len(chosen) <= (most or d):
        count = "one or two" if most else "some"
        raise ValueError(f"columns must be {count} positions, or names among {names}.")
    positions = [names.index(c) if isinstance(c, str) else int(c) for c in chosen]
    whole.marginal(positions)  # Refuses positions that are out of range.
    rows = responsibilities = None
    is_variational = isinstance(model, VariationalGaussianMixture)
    is_used = model._is_used() if is_variational else np.ones(len(whole.weights), bool)
    if source:
        block = source.subsample(_MOST_POINTS if positions[1:] else _MOST_COUNTED)
        rows, responsibilities = block.rows, passes.evaluate(densities, PROBABILITIES, block)
    return _View(whole, positions, [names[j] for j in positions], rows, responsibilities, is_used)


def _matrices(mixture: Mixture) -> Array:
    (n_components, d), parameters = mixture.means.shape, parameters_of(mixture)
    return np.broadcast_to(
        parameters.geometry.matrices(parameters.covariances, d), (n_components, d, d)
    )


def _colours(count: int) -> Array:
    if count > 20:
        return plt.get_cmap("turbo")(np.arange(count) * 0.618 % 1)
    return plt.get_cmap("tab10" if count <= 10 else "tab20")(np.arange(count))


def _draw_mixture(
    view: _View, n_std: Sequence[float] | float, ax: Axes, point_size: float = 1
) -> Axes:
    mixture = view.mixture
    colours = _colours(len(mixture.weights))
    components = list(zip(mixture.weights, mixture.means, _matrices(mixture), colours, strict=True))
    components = list(compress(components, view.is_used))
    if len(view.positions) == 1:
        x = _draw_histogram(view, ax)
        for weight, mean, variance, colour in components:
            ax.plot(x, weight * Mixture([1], mean, variance).pdf(x), color=colour)
        return view.label(ax)

    if view.rows is not None and (responsibilities := view.responsibilities) is not None:
        size = np.clip(8000 / len(responsibilities), 4, 24) * responsibilities.max(axis=1) ** 3
        colour = np.vstack([colours, _NOISE_COLOUR])[responsibilities.argmax(axis=1)]
        x, y = view.rows[:, view.positions].T
        ax.scatter(x, y, s=point_size * size, c=colour, alpha=0.8, linewidths=0)
    for _, mean, covariance, colour in components:
        variances, axes = np.linalg.eigh(covariance)
        angle = float(np.degrees(np.arctan2(axes[1, 1], axes[0, 1])))
        for radius in np.atleast_1d(n_std):
            height, width = 2 * radius * np.sqrt(np.maximum(variances, 0))
            style = {"facecolor": (*colour[:3], 0.12), "edgecolor": colour[:3] * 0.55, "zorder": 2}
            ax.add_patch(Ellipse(tuple(mean), width, height, angle=angle, **style))
    ax.scatter(*mixture.means[view.is_used].T, marker="+", color="black", zorder=3)
    ax.autoscale_view()
    return view.label(ax)


def _draw_histogram(view: _View, ax: Axes) -> Array:
    """Draw the rows and the whole mixture's curve, and return where the curve was evaluated."""
    mixture = view.mixture
    if view.rows is not None:
        values = view.rows[:, view.positions[0]]
        values = values[~np.isnan(values)]
        bins = int(np.clip(2 * len(values) ** 0.4, 10, 100))
        ax.hist(values, bins, density=True, color="0.85")
    # Points near each component too, or a narrow one would fall between them.
    near = mixture.means + np.sqrt(_matrices(mixture)[:, 0]) * np.linspace(-3.5, 3.5, 71)
    low, high = view.limits()[:, 0]
    x = np.union1d(np.linspace(low, high, 400), near[view.is_used])
    ax.plot(x, mixture.pdf(x), color="black", linewidth=2.5)
    return x


def _draw_history(model: Any, history: Sequence[float], ax: Axes) -> Axes:
    ax.plot(range(1, len(history) + 1), history, marker=".")
    ax.set(xlabel="iteration", ylabel="log-likelihood per row")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    if isinstance(model, VariationalGaussianMixture):
        ax.set(ylabel="evidence lower bound")
        return _widen(ax, _LEAST_SPAN * model.mean_precision_.sum())
    return _widen(ax, _LEAST_SPAN)


def _widen(ax: Axes, span: float) -> Axes:
    low, high = ax.get_ylim()
    if high - low < span:
        ax.set_ylim((low + high - span) / 2, (low + high + span) / 2)
    return ax
