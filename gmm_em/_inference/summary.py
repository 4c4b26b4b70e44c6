"""A report on a fit, for a reader."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import BEST, PROBABILITIES, Densities
from gmm_em._data.blocks import Block, by_column
from gmm_em._data.columns import Columns
from gmm_em._data.in_memory import ArraySource
from gmm_em._data.sources import Source
from gmm_em._distribution import scoring
from gmm_em._distribution.geometry import FULL
from gmm_em._distribution.parameters import Parameters
from gmm_em._inference.report import (
    Parts,
    Report,
    as_written,
    outcome_names,
    rounded,
    with_deviation,
)
from gmm_em._runtime.arrays import Array, to_host
from gmm_em._runtime.threads import serial_blas

# Rules of thumb from the latent class literature, for what a reader should doubt.
_TINY_SHARE, _FEW_ROWS, _LOW_CERTAINTY, _LOW_ENTROPY = 0.02, 10, 0.7, 0.6
_CELLS_FOR_MEDIANS = 2**22  # Of a larger table, a fair sample is sorted.
_MOST_PRINTED = 30  # Columns, and lines of the classification table.


@dataclass(frozen=True, repr=False)
class Summary(Report):
    """A fitted mixture and its view of some rows. Print it, or show it in a notebook.

    Attributes
    ----------
    model : str
    criteria : dict
        n_rows, n_parameters, log_likelihood, aic, bic, sabic and icl.
    entropy : float
        The relative entropy, as in Mplus: 1 if every row's component is certain, 0 if none is.
    components : dict of arrays
        For ``pandas.DataFrame``: component (-1 for noise), weight, size (the rows that it is
        likeliest for) and certainty (its mean probability in those rows).
    classification : array of shape (K, K)
        A line for each component: the mean probabilities of the rows that it is likeliest for.
    columns : dict of arrays
        A line for each component and each numeric column or level: component, column, level,
        mean, std, median (of its rows' observed cells) and share. What does not apply is None
        or NaN.
    separation : dict
        For each column, best first, the share of its variation that lies between components.
    doubts : list of str
    """

    model: str
    criteria: dict[str, float]
    entropy: float
    components: dict[str, Array]
    classification: Array
    columns: dict[str, Array]
    separation: dict[Any, float]
    doubts: list[str]

    def _parts(self) -> Parts:
        figures, components = self.criteria, self.components
        above = [
            f"{self.model}; {figures['n_rows']:,.0f} rows, {figures['n_parameters']} parameters",
            f"log-likelihood {figures['log_likelihood']:,.1f}, "
            + "".join(f"{name.upper()} {figures[name]:,.1f}, " for name in ("aic", "bic", "icl"))
            + f"relative entropy {self.entropy:.3f}",
        ]
        n_components = int(components["component"].max()) + 1
        names = outcome_names(n_components, len(components["component"]))
        table = [
            ["component", *names, "separation"],
            ["weight", *(f"{weight:.3f}" for weight in components["weight"])],
            ["size", *(f"{size:,.0f}" for size in components["size"])],
        ]
        for name, line in zip(names[:_MOST_PRINTED], self.classification.T, strict=False):
            table.append([f"mean P({name})", *("" if np.isnan(p) else f"{p:.3f}" for p in line)])
        for name, separation in list(self.separation.items())[:_MOST_PRINTED]:
            first, *rest = self._lines(name, n_components)
            table += [[*first, *[""] * (len(names) - n_components), f"{separation:.2f}"], *rest]
        n_hidden = len(self.separation) - _MOST_PRINTED
        below = [f"{n_hidden:,} columns that separate less are not shown."] * (n_hidden > 0)
        return above, table, below + [f"Doubt: {doubt}" for doubt in self.doubts]

    def _lines(self, name: Any, n_components: int) -> Iterator[list[str]]:
        for own in np.flatnonzero(self.columns["column"] == name).reshape(-1, n_components):
            levels, means, deviations, medians, shares = (
                self.columns[key][own] for key in ("level", "mean", "std", "median", "share")
            )
            if levels[0] is None:
                yield [f"{name}, mean (sd)", *map(with_deviation, means, deviations, strict=True)]
                yield [f"{name}, median", *map(rounded, medians, deviations, strict=True)]
            else:
                yield [f"{name} = {levels[0]}", *(f"{share:.1%}" for share in shares)]


def summarise(
    source: Source,
    densities: Densities,
    parameters: Parameters,
    columns: Columns,
    model: str,
    n_parameters: int,
    has_converged: bool,
) -> Summary:
    n_components, n_outcomes = len(parameters.weights), densities.n_outcomes
    criteria = scoring.criteria(source, densities, n_parameters, with_overlap=True)
    entropy = criteria.pop("entropy")
    with serial_blas(densities.product_width):
        counts = source.reduce(partial(_block_classification, densities), densities.cost)
    sizes = counts.sum(axis=1)
    classification = counts / np.where(sizes > 0, sizes, np.nan)[:, None]
    components = {
        "component": np.r_[np.arange(n_components), -1][:n_outcomes],
        "weight": np.r_[parameters.weights, parameters.noise_weight][:n_outcomes],
        "size": sizes,
        "certainty": classification.diagonal().copy(),
    }
    doubts = [] if has_converged else ["The fit has not converged."]
    doubts += _doubts(components, entropy, parameters)
    criteria = {"n_rows": float(sizes.sum()), "n_parameters": n_parameters} | criteria
    described = sorted(_described(parameters, columns, _medians(source, densities)))
    names = [columns.whole.label(column.position) for column in described]
    separation = sorted(zip(names, described, strict=True), key=lambda pair: -pair[1].separation)
    return Summary(
        model,
        criteria,
        entropy,
        components,
        classification,
        _long_table(names, described),
        {name: column.separation for name, column in separation},
        doubts,
    )


def classification_counts(chances: Array, weights: Array) -> Array:
    """[s, t]: the expected weight of component t's rows that are likeliest in s."""
    owners, count = chances.argmax(axis=1), chances.shape[1]
    return np.column_stack([np.bincount(owners, weights * own, count) for own in chances.T])


def _block_classification(densities: Densities, block: Block) -> Array:
    if (block := block.counted()).rows.shape[0] == 0:
        return np.zeros((densities.n_outcomes,) * 2)
    chances = to_host(passes.evaluate(densities, PROBABILITIES, block))
    weights = np.ones(len(chances)) if block.weights is None else to_host(block.weights)
    return classification_counts(chances, weights)


def _medians(source: Source, densities: Densities) -> Array:
    """(K, d), of the observed cells of the rows that each component is likeliest for."""
    block = source.subsample(_CELLS_FOR_MEDIANS // max(source.n_features, 1))
    owners = scoring.evaluate(ArraySource(block), densities, BEST)
    medians = np.full(densities.means.shape, np.nan)
    for k in np.unique(owners[owners >= 0]):
        own = block.take(owners == k)
        order = own.rows.argsort(axis=0)
        cells = np.take_along_axis(own.rows, order, axis=0)
        below = (own.row_weights[order] * ~np.isnan(cells)).cumsum(axis=0)
        middle = [(below >= below[-1] / 2).argmax(axis=0), (below > below[-1] / 2).argmax(axis=0)]
        medians[k] = np.take_along_axis(cells, np.array(middle), axis=0).mean(axis=0)
    return medians


class _Column(NamedTuple):
    position: int
    separation: float
    levels: list[Any]  # Only None, for a numeric column.
    figures: dict[str, Array]  # Each is (levels, K).


def _described(parameters: Parameters, columns: Columns, medians: Array) -> Iterator[_Column]:
    means, categories = parameters.means, columns.categories
    weights, variances = parameters.weights, np.broadcast_to(parameters.variances, means.shape)
    for j, position in enumerate(
        categories.numeric_positions if categories else range(means.shape[1])
    ):
        mean, variance = means[:, j, None], variances[:, j, None]
        figures = {"mean": mean.T, "std": np.sqrt(variance.T), "median": medians[None, :, j]}
        yield _Column(position, _separation(weights, mean, variance), [None], figures)
    if categories and parameters.levels is not None:
        shares = by_column(parameters.levels, columns.n_levels)
        for position, levels, own in zip(*categories[:2], shares, strict=True):
            separation = _separation(weights, own, own * (1 - own))
            yield _Column(position, separation, list(map(as_written, levels)), {"share": own.T})


def _separation(weights: Array, means: Array, variances: Array) -> float:
    """Eta squared. For a column's levels, taken as 0/1 columns, it is Goodman and Kruskal's tau."""
    between = weights @ np.square(means - weights @ means / weights.sum()).sum(axis=1)
    return float(between / (between + weights @ variances.sum(axis=1) + 1e-300))


def _long_table(names: list[Any], described: list[_Column]) -> dict[str, Array]:
    n_components = next(iter(described[0].figures.values())).shape[1]
    lengths = np.array([len(column.levels) for column in described])
    levels = [level for column in described for level in column.levels]
    table = {
        "component": np.tile(np.arange(n_components), len(levels)),
        "column": np.array(names, object).repeat(lengths * n_components),
        "level": np.array(levels, object).repeat(n_components),
    }
    for key in "mean", "std", "median", "share":
        parts = (
            own.figures.get(key, np.full(len(own.levels) * n_components, np.nan))
            for own in described
        )
        table[key] = np.concatenate(list(parts), axis=None)
    return table


def _doubts(components: dict[str, Array], entropy: float, parameters: Parameters) -> Iterator[str]:
    sizes, d = components["size"], parameters.means.shape[1]
    n_rows = sizes.sum()
    fewest = max(_FEW_ROWS, d + 1 if parameters.geometry is FULL else 0)
    for k, size, certainty in zip(
        components["component"], sizes, components["certainty"], strict=True
    ):
        if k < 0:
            continue
        if 0 < size < max(fewest, _TINY_SHARE * n_rows):
            yield f"Component {k} is tiny: {size:,.0f} of {n_rows:,.0f} rows, perhaps outliers."
        if certainty < _LOW_CERTAINTY:
            yield f"Component {k} overlaps others: its mean certainty is {certainty:.2f}."
    if empty := components["component"][(sizes == 0) & (components["component"] >= 0)].tolist():
        yield f"No row is likeliest in component(s) {empty}."
    if entropy < _LOW_ENTROPY:
        yield f"The relative entropy is below {_LOW_ENTROPY}, so the groups are not clear."
