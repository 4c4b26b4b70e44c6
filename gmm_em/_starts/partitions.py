"""Starting parameters from a division of the rows among the components."""

from collections.abc import Iterable

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from gmm_em._backends import compiled, lapack, passes
from gmm_em._backends.records import Densities
from gmm_em._backends.shortlists import on_shortlists, shortlists_pay
from gmm_em._backends.statistics import Statistics
from gmm_em._data.blocks import Block
from gmm_em._data.in_memory import ArraySource
from gmm_em._data.subsample import Subsample
from gmm_em._distribution.geometry import Geometry
from gmm_em._distribution.parameters import Parameters
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.protocol import Model
from gmm_em._runtime.arrays import Array

_WIDEST_VECTOR = 16  # The kernel's lines must have room for a whole one.
SEED_TRIES = 4  # Candidates for each k-means++ seed; the kernel takes four at a time.
K_MEANS_ROUNDS = 12  # Enough for a start, since EM does the rest.


def k_means(points: Array, weights: Array, given: Array, draws: Array, n_rounds: int) -> Array:
    """Each point's cluster, from the given centres and one for each line of uniform draws."""
    centres = np.zeros((len(given) + len(draws), points.shape[1]))
    centres[: len(given)] = given
    per_row, progress = np.zeros((3, len(points) + _WIDEST_VECTOR)), np.array([0, 0, np.inf])
    while not compiled.clustering.k_means(
        points, weights, draws, n_rounds, centres, per_row, progress
    ):
        pass
    return per_row[-1, : len(points)].astype(np.int64)


def partition_statistics(block: Block, n_components: int, geometry: Geometry) -> Statistics:
    """The statistics of complete rows that all have labels."""
    anchors = np.zeros(n_components, np.intp)
    anchors[block.labels] = np.arange(len(block.rows))
    means = np.ascontiguousarray(block.rows[anchors], np.float64)
    blind = np.zeros(geometry.stack_shape(*means.shape))  # Every distance is zero: labels decide.
    densities = Densities(np.zeros(n_components), means, blind)
    is_wide = geometry.is_dense and means.shape[1] >= lapack.FEWEST_COLUMNS and block.codes is None
    if is_wide or shortlists_pay(block._replace(labels=None), densities):
        alone = np.arange(n_components)[:, None]
        if statistics := on_shortlists(block, np.array(block.labels), alone, densities):
            return statistics
    return passes.expect(ArraySource(block), densities)


def soft_statistics(
    block: Block, responsibilities: Iterable[Array], geometry: Geometry
) -> Statistics:
    """The statistics of complete rows, given each component's responsibilities for them."""
    parts = []
    for column in responsibilities:
        weights = np.ascontiguousarray(column if block.weights is None else column * block.weights)
        anchor = np.ascontiguousarray(block.rows[weights.argmax(), None], np.float64)
        blind = Densities(np.zeros(1), anchor, np.zeros(geometry.stack_shape(*anchor.shape)))
        parts.append(
            passes.expect(ArraySource(block._replace(weights=weights, labels=None)), blind)
        )
    centres, sums, squares = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("centres", "sums", "squares")
    )
    squares = squares.sum(axis=0, keepdims=True) if geometry.is_shared else squares
    levels = None if block.codes is None else np.concatenate([p.level_counts for p in parts])
    return Statistics(centres, sums, squares, np.nan, level_counts=levels)


def first_parameters(
    statistics: Statistics, model: Model, lost_variances: Array | None
) -> Parameters:
    """The M-step for statistics of rows whose gaps were filled crudely."""
    if lost_variances is not None:
        counts = model.geometry.per_matrix(statistics.counts).ravel()
        model.geometry.diagonals(statistics.squares)[:] += np.outer(counts, lost_variances)
    if model.levels:
        statistics.level_counts = model.levels.softened(statistics.level_counts)
    return model.maximize(statistics, None)


def from_owners(model: Model, subsample: Subsample, owners: Array, n_components: int) -> Parameters:
    """``owners`` gives each row's component, or -1 for noise."""
    block, is_noise = subsample.filled_block._replace(labels=owners.astype(np.int64)), owners < 0
    statistics = partition_statistics(
        block.take(~is_noise) if is_noise.any() else block, n_components, model.geometry
    )
    statistics.noise_count = subsample.weights[is_noise].sum()
    if isinstance(model, GaussianModel):
        model = model.borrowing(statistics.counts, statistics, subsample.row_weight)
    return first_parameters(
        statistics, model, None if model.coverage is None else subsample.lost_variances
    )


def assignment(costs: Array) -> Array:
    """For each line, the column that it gets when no two may have the same one."""
    return linear_sum_assignment(costs)[1]


def respect_labels(owners: Array, labels: Array | None, n_components: int) -> Array:
    """Renumber clusters to agree with the known labels, then move the rows that still differ."""
    if labels is None:
        return owners
    is_known, is_counted = labels >= 0, (labels >= 0) & (owners >= 0)
    agreement = np.zeros((n_components, n_components))
    np.add.at(agreement, (owners[is_counted], labels[is_counted]), 1)
    return np.where(is_known, labels, np.r_[assignment(-agreement), -1][owners])
