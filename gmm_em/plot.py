"""Pictures of mixtures, of EM at work and of a sweep. Needs the ``plot`` extra (matplotlib)."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse, Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gmm_em._backends import passes
from gmm_em._backends.records import PROBABILITIES
from gmm_em._data.opening import open_points
from gmm_em._distribution.mixture import Mixture, columns_of, evaluate_points, parameters_of
from gmm_em._estimators.uncertainty import fitted_mixture, last_step
from gmm_em._estimators.variational import VariationalGaussianMixture
from gmm_em._inference.report import as_written
from gmm_em._runtime.arrays import Array

__all__ = [
    "animate_fit",
    "plot_convergence",
    "plot_density",
    "plot_mixture",
    "plot_pairs",
    "plot_profiles",
    "plot_selection",
]

_MOST_POINTS = 5000  # More would only hide each other.
_NOISE_COLOUR = 0.7, 0.7, 0.7, 1.0
_MOST_COUNTED, _MOST_CELLS = 100_000, 2**22
_MOST_NAMED, _MOST_LABELS = 12, 50  # In a legend, and along an axis.
_TAIL = 0.01  # Of the rows, at each end. The axes need not reach those.
_FAR_ABOVE = 4  # Times the span of most of a sweep's criteria.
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
        """(2, number of columns): room for the bulk of the rows or, without any, of the model."""
        if self.rows is None or np.isnan(cells := self.rows[:, self.positions]).all(axis=0).any():
            cells = self.mixture.sample(_MOST_POINTS, random_state=0)[0]
        least, low, high, most = np.nanquantile(cells, [0, _TAIL, 1 - _TAIL, 1], axis=0)
        reach = np.where(high > low, (high - low) / 3, np.inf)
        low, high = np.maximum(low - reach, least), np.minimum(high + reach, most)
        margin = np.where(high > low, (high - low) / 15, 0.5)
        return np.array([low - margin, high + margin])

    def add_legend(self, owner: Any, **place: Any) -> None:
        weights, chances = self.whole.weights, self.responsibilities
        has_noise = chances is not None and chances.shape[1] > len(weights)
        _add_legend(owner, weights, self.is_used, has_noise, **place)

    def label(self, ax: Axes) -> Axes:
        ax.set(xlabel=self.names[0], ylabel=self.names[1] if self.names[1:] else "density")
        ax.set(**dict(zip(("xlim", "ylim"), self.limits().T, strict=False)))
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
        With a Pipeline, X is transformed, and drawn as the last step sees it. A model with no
        numeric column is drawn by `plot_profiles`.
    X : array-like of shape (n, d), optional
        Of many rows, a fair sample is drawn.
    columns : one or two positions or names, default: the first two
        One column gives a histogram with each component's curve.
    n_std : float or sequence of float, default=(1, 2)
        The standard deviations at which ellipses are drawn.
    ax : matplotlib Axes, default: a new figure's
    """
    if not isinstance(model, Mixture) and not _has_numbers(last_step(model, None)[0]):
        return plot_profiles(model, X, columns=columns, ax=ax)
    view = _view(model, X, columns)
    view.add_legend(ax := _draw_mixture(view, n_std, ax or plt.subplots()[1]))
    return ax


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
    view.add_legend(grid[0, 0].figure, loc="outside upper center", ncols=6)
    return grid


def plot_profiles(
    model: Any, X: ArrayLike | None, *, columns: Chosen = None, ax: Axes | None = None
) -> Axes:
    """Draw a line for each component, across its means in standard deviations of X's columns.

    A level counts as a column of 0 and 1. If all the columns are categorical, the lines show the
    levels' probabilities. ``columns`` are positions or names; by default all.
    """
    model, X = fitted_mixture(model, X)
    names, values, is_level = _profiles(model, X, columns)
    ax = ax or plt.subplots(figsize=(min(4 + len(names) / 3, 16), 4.8), layout="constrained")[1]
    is_used, is_crowded = _is_used(model, len(values)), len(names) > _MOST_LABELS
    for line, colour in zip(values[is_used], _colours(len(values))[is_used], strict=True):
        ax.plot(line, "-" if is_crowded else "o-", color=colour)
    if is_level:
        ax.set(ylabel="probability", ylim=(-0.03, 1.03))
    else:
        ax.set(ylabel="standard deviations from the overall mean")
        ax.set_axisbelow(True)
    ax.grid(axis="y", color="0.9")
    ticks = range(0, len(names), 1 + (len(names) - 1) // _MOST_LABELS)
    ax.set_xticks(ticks, [names[j] for j in ticks], rotation=45, ha="right", rotation_mode="anchor")
    _add_legend(ax, model.weights_, is_used, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _profiles(model: Any, X: Any, columns: Chosen) -> tuple[list[str], Array, bool]:
    """Labels, each component's values, and whether those are probabilities."""
    known = model._columns()
    categories, width = known.categories, model.n_features_in_
    names = [str(known.whole.label(j)) for j in range(width)]
    chosen = _positions(names, columns, None)
    numeric = list(categories.numeric_positions if categories else range(width))
    is_level = not set(chosen) & set(numeric)
    if X is None and not is_level:
        raise ValueError("plot_profiles needs X, to standardise the numeric columns.")
    block = None if is_level else model._open(X)[0].subsample(_MOST_CELLS // width)
    labels, lines = [], []
    for position in chosen:
        if block and position in numeric:
            j = numeric.index(position)
            labels.append(names[position])
            centre, spread = np.nanmean(block.rows[:, j]), np.nanstd(block.rows[:, j])
            lines.append((model.means_[:, j] - centre) / (spread or np.inf))
            continue
        j = categories.positions.index(position)
        levels = list(zip(categories.levels[j], model.category_probabilities_[j].T, strict=True))
        for level, shares in levels[len(levels) == 2 :]:  # Of two levels, one says it all.
            labels.append(f"{names[position]} = {as_written(level)}")
            overall = np.average(shares, weights=model.weights_)
            spread = np.sqrt(overall * (1 - overall) + 1e-12)
            lines.append(shares if is_level else (shares - overall) / spread)
    return labels, np.transpose(lines), is_level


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
        ax.legend(fontsize="small")
        return view.label(ax)
    low, high = view.limits()
    x, y = np.meshgrid(*np.linspace(low, high, 300).T)
    density = view.mixture.pdf(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    shades = ax.contourf(x, y, density, np.linspace(0, density.max(), levels + 1), cmap="Blues")
    ax.figure.colorbar(shades, ax=ax, label="density", format="%.2g")
    if view.rows is not None:
        x, y = view.rows[:, view.positions].T
        ax.scatter(x, y, s=3, color="black", alpha=0.5, linewidths=0, label="rows")
        ax.legend(fontsize="small", markerscale=3)
    return view.label(ax)


def plot_convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a fitted estimator's ``lower_bounds_``. A fit that began at the top is drawn as flat."""
    check_is_fitted(model := last_step(model, None)[0])
    return _draw_history(model, model.lower_bounds_, ax or plt.subplots()[1])


def plot_selection(sweep: Any, *, criterion: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a fitted `EMGaussianMixtureIC`'s criterion against K, with a line for each model."""
    check_is_fitted(sweep := last_step(sweep, None)[0])
    results, criterion = sweep.results_, criterion or sweep.criterion
    ax, counts, values = ax or plt.subplots()[1], results["n_components"], results[criterion]
    names = list(dict.fromkeys(results["covariance_type"]))
    for index, name in enumerate(names):
        own = np.flatnonzero(results["covariance_type"] == name)
        own = own[counts[own].argsort()]
        style = "o-" if index < 10 else "s--"  # There are ten colours.
        ax.plot(
            counts[own],
            values[own],
            style,
            color=f"C{index}",
            markersize=4,
            label=name or "latent classes",
        )
    best = np.nanargmin(values)
    ax.scatter(counts[best], values[best], s=180, facecolors="none", edgecolors="black", zorder=3)
    ax.set(xlabel="number of components", ylabel=f"{criterion.upper()} (lower is better)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(ncols=1 + len(names) // 6, fontsize="small")
    # Models that are wrong for the table lie far above, and would flatten the rest.
    top = np.nanquantile(values, 0.7)
    if np.nanmax(values) - values[best] > _FAR_ABOVE * (span := top - values[best]) > 0:
        ax.set_ylim(values[best] - span / 5, values[best] + 2 * span)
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
        view._replace(whole=mixture).add_legend(left, loc="upper right")
        left.set(title=f"iteration {index + 1}", **limits[0])
        _draw_history(model, history[: index + 1], right).set(**limits[1])
        return []

    return FuncAnimation(figure, draw, len(steps), interval=interval)


def _view(model: Any, X: Any, columns: Chosen, most: int | None = 2) -> _View:
    if not isinstance(model, Mixture):
        model, X = fitted_mixture(model, X)
        if not _has_numbers(model):
            raise ValueError("This model has no numeric column. plot_profiles draws its levels.")
    whole = model if isinstance(model, Mixture) else model.mixture_
    d, source, densities = whole.means.shape[1], None, parameters_of(whole).densities
    if X is not None:
        expected = columns_of(whole) if model is whole else model._columns()
        source = open_points(X, d, expected)
        densities = densities if model is whole else model._densities()
    known = whole.columns or (source and source.columns.names)
    names = list(map(str, known)) if known else [f"column {j}" for j in range(d)]

    positions = _positions(names, columns, most)
    rows = responsibilities = None
    is_used = _is_used(model, len(whole.weights))
    if source:
        block = source.subsample(_MOST_POINTS if positions[1:] else _MOST_COUNTED)
        rows, responsibilities = block.rows, passes.evaluate(densities, PROBABILITIES, block)
    return _View(whole, positions, [names[j] for j in positions], rows, responsibilities, is_used)


def _positions(names: list[str], columns: Chosen, most: int | None) -> list[int]:
    d = len(names)
    chosen = range(min(d, most or d)) if columns is None else np.array(columns, object, ndmin=1)
    is_known = all(c in names if isinstance(c, str) else -d <= c < d for c in chosen)
    if not (is_known and 1 <= len(chosen) <= (most or d)):
        count = "one or two" if most else "some"
        raise ValueError(f"columns must be {count} positions below {d}, or names among {names}.")
    return [names.index(c) if isinstance(c, str) else int(c) % d for c in chosen]


def _has_numbers(model: Any) -> bool:
    check_is_fitted(model)
    return np.shape(model.means_)[1] > 0


def _is_used(model: Any, count: int) -> Array:
    return (
        model._is_used() if isinstance(model, VariationalGaussianMixture) else np.ones(count, bool)
    )


def _add_legend(
    owner: Any, weights: Array, is_used: Array, has_noise: bool = False, **place: Any
) -> None:
    """For an Axes or a Figure. Of many components, only the heaviest are named."""
    colours = _colours(len(weights))
    named = np.sort(np.argsort(-weights * is_used)[: min(is_used.sum(), _MOST_NAMED)])
    handles = [Patch(color=colours[k], label=f"{k} ({weights[k]:.0%})") for k in named]
    handles += [Patch(color=_NOISE_COLOUR, label="noise")] * has_noise
    owner.legend(handles=handles, title="component", fontsize="small", **place)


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
    for weight, mean, covariance, colour in components:
        opacity = 0.15 * weight / mixture.weights.max()  # A light, wide one must not hide the rest.
        variances, axes = np.linalg.eigh(covariance)
        angle = float(np.degrees(np.arctan2(axes[1, 1], axes[0, 1])))
        for radius in np.atleast_1d(n_std):
            height, width = 2 * radius * np.sqrt(np.maximum(variances, 0))
            style = {
                "facecolor": (*colour[:3], opacity),
                "edgecolor": colour[:3] * 0.55,
                "zorder": 2,
            }
            ax.add_patch(Ellipse(tuple(mean), width, height, angle=angle, **style))
    ax.scatter(*mixture.means[view.is_used].T, marker="+", color="black", zorder=3)
    return view.label(ax)


def _draw_histogram(view: _View, ax: Axes) -> Array:
    """Draw the rows and the whole mixture's curve, and return where the curve was evaluated."""
    mixture, (low, high) = view.mixture, view.limits()[:, 0]
    if view.rows is not None:
        values = view.rows[:, view.positions[0]]
        values = values[~np.isnan(values)]
        bins = int(np.clip(2 * len(values) ** 0.4, 10, 100))
        counts, edges = np.histogram(values, bins, (low, high))
        heights = counts / max(len(values), 1) / np.diff(edges)
        ax.bar(edges[:-1], heights, np.diff(edges), align="edge", color="0.85", label="rows")
    # Points near each component too, or a narrow one would fall between them.
    near = mixture.means + np.sqrt(_matrices(mixture)[:, 0]) * np.linspace(-3.5, 3.5, 71)
    x = np.union1d(np.linspace(low, high, 400), near[view.is_used].clip(low, high))
    ax.plot(x, density := mixture.pdf(x), color="black", linewidth=2.5, label="mixture")
    if view.rows is not None and heights.any():  # A spike's curve would flatten all else.
        ax.set_ylim(0, 1.05 * np.clip(density.max(), heights.max(), 2 * heights.max()))
    return x


def _draw_history(model: Any, history: Sequence[float], ax: Axes) -> Axes:
    ax.plot(range(1, len(history) + 1), history, marker=".", label=type(model).__name__)
    ax.legend(loc="lower right", fontsize="small")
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
