"""A report on a fit, for a reader. `report` prints it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import entr

from gmm_em._backends import passes
from gmm_em._backends.records import PROBABILITIES, Densities
from gmm_em._data.blocks import Block, by_column
from gmm_em._data.columns import Columns
from gmm_em._data.sources import Source
from gmm_em._distribution import scoring
from gmm_em._distribution.geometry import FULL
from gmm_em._distribution.parameters import Parameters
from gmm_em._distribution.scoring import CRITERIA
from gmm_em._inference.report import as_html, as_text, with_deviation
from gmm_em._runtime.arrays import Array, to_host, weighted_sum

# Rules of thumb from the latent class literature, for what a reader should doubt.
_TINY_SHARE, _FEW_ROWS, _LOW_CERTAINTY, _LOW_ENTROPY = 0.02, 10, 0.7, 0.6


@dataclass(frozen=True, repr=False)
class Summary:
    """A fitted mixture and its view of some rows. Print it, or show it in a notebook.

    Attributes
    ----------
    model : str
    criteria : dict
        n_rows, n_parameters, log_likelihood, aic, bic and icl.
    entropy : float
        The relative entropy, as in Mplus: 1 if every row's component is certain, 0 if none is.
    components : dict of arrays
        For ``pandas.DataFrame``: component (-1 for noise), weight, size (the rows that it is
        likeliest for) and certainty (its mean probability in those rows).
    columns : dict of arrays
        A line for each component and each numeric column or level: component, column, level,
        mean, std and share. What does not apply is None or NaN.
    doubts : list of str
    """

    model: str
    criteria: dict[str, float]
    entropy: float
    components: dict[str, Array]
    columns: dict[str, Array]
    doubts: list[str]

    def __repr__(self) -> str:
        return as_text(*self._parts())

    def _repr_html_(self) -> str:
        return as_html(*self._parts())

    def _parts(self) -> tuple[list[str], list[list[str]], list[str]]:
        """The lines above the table, its cells, and the lines below."""
        figures, components, columns = self.criteria, self.components, self.columns
        above = [
            f"{self.model}; {figures['n_rows']:,.0f} rows, {figures['n_parameters']} parameters",
            f"log-likelihood {figures['log_likelihood']:,.1f}, "
            + "".join(f"{name.upper()} {figures[name]:,.1f}, " for name in CRITERIA)
            + f"relative entropy {self.entropy:.3f}",
        ]
        table = [
            ["component", *("noise" if k < 0 else str(k) for k in components["component"])],
            ["weight", *(f"{weight:.3f}" for weight in components["weight"])],
            ["size", *(f"{size:,.0f}" for size in components["size"])],
            ["certainty", *("" if np.isnan(c) else f"{c:.3f}" for c in components["certainty"])],
        ]
        n_components = np.count_nonzero(components["component"] >= 0)
        for first in range(0, len(columns["column"]), n_components):
            name, level, *numbers = (
                columns[key][first : first + n_components]
                for key in ("column", "level", "mean", "std", "share")
            )
            if level[0] is None:
                table.append(
                    [f"{name[0]}, mean (sd)", *map(with_deviation, *numbers[:2], strict=True)]
                )
            else:
                table.append([f"{name[0]} = {level[0]}", *(f"{share:.1%}" for share in numbers[2])])
        return above, table, [f"Doubt: {doubt}" for doubt in self.doubts]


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
    criteria = scoring.criteria(source, densities, n_parameters, with_icl=True)
    sizes, certainties, entropies = source.reduce(partial(_totals, densities), densities.cost)
    n_rows = float(sizes.sum())
    # Empty components, which variational Bayes leaves on purpose, are no choice for any row.
    weights = np.r_[parameters.weights, parameters.noise_weight][:n_outcomes]
    n_used = np.count_nonzero(sizes)
    entropy = 1 - entropies.sum() / (n_rows * np.log(n_used)) if n_used > 1 else 1.0
    components = {
        "component": np.r_[np.arange(n_components), -1][:n_outcomes],
        "weight": weights,
        "size": sizes,
        "certainty": certainties / np.where(sizes > 0, sizes, np.nan),
    }
    doubts = [] if has_converged else ["The fit has not converged."]
    doubts += _doubts(components, entropy, parameters)
    criteria = {"n_rows": n_rows, "n_parameters": n_parameters} | criteria
    return Summary(
        model, criteria, float(entropy), components, _columns(parameters, columns), doubts
    )


def _totals(densities: Densities, block: Block) -> Array:
    """For each outcome: the weight of its rows, their total certainty, and its share of entropy."""
    block, totals = block.counted(), np.zeros((3, densities.n_outcomes))
    if block.rows.shape[0] == 0:
        return totals
    chances = to_host(passes.evaluate(densities, PROBABILITIES, block))
    weights = np.ones(len(chances)) if block.weights is None else to_host(block.weights)
    owners = chances.argmax(axis=1)
    for line, terms in enumerate((weights, weights * chances.max(axis=1))):
        totals[line] = np.bincount(owners, terms, densities.n_outcomes)
    totals[2] = weighted_sum(weights, entr(chances))
    return totals


def _columns(parameters: Parameters, columns: Columns) -> dict[str, Array]:
    """In the table's own order."""
    (n_components, d), categories = parameters.means.shape, columns.categories
    nothing, lines = np.full(n_components, np.nan), []
    deviations = np.broadcast_to(np.sqrt(parameters.variances), (n_components, d))
    for j, position in enumerate(categories.numeric_positions if categories else range(d)):
        lines.append((position, None, parameters.means[:, j], deviations[:, j], nothing))
    if categories and parameters.levels is not None:
        shares = by_column(parameters.levels, columns.n_levels)
        for position, levels, own in zip(*categories[:2], shares, strict=True):
            lines += [
                (position, level, nothing, nothing, own[:, i]) for i, level in enumerate(levels)
            ]
    positions, levels, *numbers = zip(*sorted(lines, key=lambda line: line[0]), strict=True)
    names = [columns.whole.label(position) for position in positions]
    return {
        "component": np.tile(np.arange(n_components), len(lines)),
        "column": np.array(names, object).repeat(n_components),
        "level": np.array(levels, object).repeat(n_components),
        **dict(zip(("mean", "std", "share"), map(np.concatenate, numbers), strict=True)),
    }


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
