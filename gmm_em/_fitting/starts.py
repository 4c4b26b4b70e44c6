"""Starting parameters: from a division of the rows, and by each name in ``init_params``."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gmm_em import _passes
from gmm_em._fitting.collapse import find_twins
from gmm_em._fitting.loop import expect
from gmm_em._fitting.maximizer import Given, Maximizer
from gmm_em._fitting.sample import Sample, fill_gaps, k_means
from gmm_em._fitting.survey import Survey
from gmm_em._fitting.trials import Trial
from gmm_em._memory import require_memory
from gmm_em._parameters import Parameters, inverses
from gmm_em._records import PROBABILITIES, Array, Block, Factors, Statistics, diagonals
from gmm_em._shapes import TIED, Shape
from gmm_em._sources import ArraySource
from gmm_em._threads import fork_safe_openmp, interruptibly, serial_blas

_SAMPLE_ROWS = 2**15


def partition_statistics(block: Block, n_components: int, shape: Shape) -> Statistics:
    """The statistics of complete rows that all have labels."""
    anchors = np.zeros(n_components, np.intp)
    anchors[block.labels] = np.arange(len(block.rows))
    means = np.ascontiguousarray(block.rows[anchors], np.float64)
    blind = np.zeros(shape.stack(*means.shape))  # Every distance is zero: labels decide.
    return expect(ArraySource(block), Factors(np.zeros(n_components), means, blind))


def soft_statistics(block: Block, responsibilities: Array, shape: Shape) -> Statistics:
    """The statistics of complete rows: a column of responsibilities weighs one component's."""
    parts = []
    for shares in responsibilities.T:
        weights = np.ascontiguousarray(shares if block.weights is None else shares * block.weights)
        anchor = np.ascontiguousarray(block.rows[weights.argmax(), None], np.float64)
        blind = Factors(np.zeros(1), anchor, np.zeros(shape.stack(*anchor.shape)))
        parts.append(expect(ArraySource(Block(block.rows, weights)), blind))
    centres, sums, squares = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("centres", "sums", "squares")
    )
    squares = squares.sum(axis=0, keepdims=True) if shape is TIED else squares
    return Statistics(centres, sums, squares, np.nan)


def first_parameters(statistics: Statistics, maximize: Maximizer, survey: Survey) -> Parameters:
    """The M-step where there are no previous covariances: the pooled scatter stands in."""
    if maximize.coverage is not None:
        counts = statistics.counts if len(statistics.squares) > 1 else statistics.counts.sum()
        diagonals(statistics.squares)[:] += np.outer(counts, survey.sample(4096).lost_variances)
    return maximize(statistics, statistics.squares.sum(axis=0, keepdims=True))


def respect_labels(owners: Array, labels: Array | None, n_components: int) -> Array:
    """Renumber clusters to agree with the known labels, then move the rows that still differ."""
    if labels is None:
        return owners
    from scipy.optimize import linear_sum_assignment

    is_known = labels >= 0
    agreement = np.zeros((n_components, n_components))
    np.add.at(agreement, (owners[is_known], labels[is_known]), 1)
    return np.where(is_known, labels, linear_sum_assignment(agreement, maximize=True)[1][owners])


@dataclass
class Starter:
    """Makes the starts that need no search."""

    survey: Survey
    maximize: Maximizer
    n_components: int
    given: Given
    random_state: np.random.RandomState

    def start(self, name: str) -> Parameters:
        return self.given.over(NAMED_STARTS[name](self))

    @cached_property
    def block(self) -> Block:
        """The rows that GaussianMixture would use, if they are at hand; else a sample."""
        source = self.survey.source
        if not (isinstance(source, ArraySource) and source.is_on_host):
            return self.sample.block._replace(rows=self.sample.filled)
        block = source.block.counted()
        rows = block.rows.astype(source.dtype, copy=False)
        if not np.isfinite(rows.sum(dtype=np.float64)):
            _passes.check_cells(rows)
            rows = fill_gaps(rows)
        return block._replace(rows=rows)

    @property
    def sample(self) -> Sample:
        return self.survey.sample(max(_SAMPLE_ROWS, 16 * self.n_components))

    @property
    def shape(self) -> Shape:
        return self.maximize.model.shape

    def _maximized(self, statistics: Statistics) -> Parameters:
        free_means = self.given._replace(means=None)
        return first_parameters(statistics, replace(self.maximize, fixed=free_means), self.survey)

    def _from_partition(self, block: Block, owners: Array) -> Parameters:
        owners = respect_labels(owners.astype(np.int64), block.labels, self.n_components)
        labelled = block._replace(labels=owners)
        return self._maximized(partition_statistics(labelled, self.n_components, self.shape))

    def _from_rows(self, indices: Array) -> Parameters:
        chosen = Block(self.block.rows[indices])
        return self._at_class_means(self._from_partition(chosen, np.arange(self.n_components)))

    def _at_class_means(self, start: Parameters) -> Parameters:
        """Move each component that has labelled rows to their mean, in place of the nearest."""
        if not self.survey.source.census.n_labelled:
            return start
        from scipy.optimize import linear_sum_assignment

        sample = self.sample
        known, centres = sample.classes, sample.class_means(sample.filled)
        gaps = sample.standardise(centres)[:, None] - sample.standardise(start.means)
        replaced = linear_sum_assignment(np.square(gaps).sum(axis=2))[1]
        means = np.empty_like(start.means)
        means[known] = centres
        means[np.delete(np.arange(self.n_components), known)] = np.delete(start.means, replaced, 0)
        return Parameters.of(start.weights, means, start.covariances)

    def k_means(self) -> Parameters:
        from sklearn.cluster import KMeans

        clusterer = KMeans(self.n_components, n_init=1, random_state=self.random_state)
        rows, weights, _, _ = self.block

        def cluster() -> Array:
            with serial_blas(), fork_safe_openmp():
                return clusterer.fit(rows, sample_weight=weights).labels_

        one_round = len(rows) * self.n_components * (1 + rows.shape[1] / 16)
        return self._from_partition(self.block, interruptibly(cluster, one_round))

    def k_means_plus_plus(self) -> Parameters:
        from sklearn.cluster import kmeans_plusplus

        with serial_blas():
            _, indices = kmeans_plusplus(
                self.block.rows,
                self.n_components,
                sample_weight=self.block.weights,
                random_state=self.random_state,
            )
        return self._from_rows(indices)

    def random_rows(self) -> Parameters:
        rows, weights, _, _ = self.block
        chances = None if weights is None or np.ptp(weights) == 0 else weights / weights.sum()
        return self._from_rows(
            self.random_state.choice(len(rows), self.n_components, False, chances)
        )

    def random_responsibilities(self) -> Parameters:
        size = len(self.block.rows), self.n_components
        require_memory(8 * size[0] * size[1], "init_params='random'", "Use another start.")
        shares = self.random_state.uniform(size=size)
        shares /= shares.sum(axis=1, keepdims=True)
        return self._at_class_means(
            self._maximized(soft_statistics(self.block, shares, self.shape))
        )

    def random_parameters(self) -> Parameters:
        rows = self.sample.filled
        weights = self.random_state.dirichlet(np.ones(self.n_components))
        size = self.n_components, rows.shape[1]
        means = self.random_state.uniform(rows.min(axis=0), rows.max(axis=0), size)
        identities = self.shape.convert(np.ones(size), weights, size[1])
        return self._at_class_means(Parameters.of(weights, means, identities))

    def spread(self) -> Parameters:
        """Equal slices of the rows along their main axis."""
        sample, tame = self.sample, np.clip(self.sample.standardised, -6, 6)
        tame -= tame.mean(axis=0)
        with serial_blas():
            axis = np.linalg.eigh(tame.T @ tame)[1][:, -1]
            order = np.argsort(tame @ (axis * np.sign(axis[np.abs(axis).argmax()])), kind="stable")
        places = np.empty(len(order))
        places[order] = np.cumsum(sample.weights[order]) - sample.weights[order] / 2
        owners = places * self.n_components / sample.weights.sum()
        return self._from_partition(sample.block._replace(rows=sample.filled), owners)

    def around_given_means(self) -> Parameters:
        """Give each mean the rows that are nearest to it."""
        sample, (_, means, covariances) = self.sample, self.given
        if covariances is None:
            centres = sample.standardise(means)
            owners = k_means(sample.standardised, sample.weights, centres, np.empty((0, 4)), 1)
            if (labels := sample.block.labels) is not None:
                owners = np.where(labels >= 0, labels, owners)
            shares = (owners[:, None] == np.arange(self.n_components)).astype(float)
        else:
            even = np.full(self.n_components, 1 / self.n_components)
            factors = Parameters.of(even, means, covariances).factors
            shares = _passes.evaluate(factors, PROBABILITIES, sample.block)
        twins = find_twins(means, covariances)
        if not twins or len(sample.classes):
            return self._from_shares(shares, self.given)

        # Twins would stay twins. They may differ in width or, if they can move, in place.
        starts = [self._from_shares(self._divided(shares, twins, False), self.given)]
        if self.maximize.fixed.means is None:
            apart = self._divided(shares, twins, True)
            starts.append(self._from_shares(apart, self.given._replace(means=None)))
        trials = [Trial(sample, self.maximize, start).advance(30) for start in starts]
        return starts[max(range(len(starts)), key=lambda index: trials[index].merit)]

    def _divided(self, shares: Array, twins: list[Array], by_place: bool) -> Array:
        """Deal each set of twins' rows out among them, by place or by distance from the mean."""
        sample, shares, means = self.sample, shares.copy(), np.asarray(self.given.means)
        for group in twins:
            pooled = shares[:, group].sum(axis=1)
            points = sample.standardised - sample.standardise(means[group[0]])
            if by_place:
                draws = self.random_state.random((len(group), 4))
                turns = k_means(points, pooled * sample.weights, points[:0], draws, 12)
            else:
                order = np.square(points).sum(axis=1).argsort()
                turns = np.empty(len(order), np.int64)
                turns[order] = (pooled[order].cumsum() - 0.5) * len(group) // max(pooled.sum(), 1)
            shares[:, group] = pooled[:, None] * (turns[:, None] == np.arange(len(group)))
        return shares

    def _from_shares(self, shares: Array, given: Given) -> Parameters:
        # A mean that is nearest to almost nothing starts wide, and finds its rows in EM.
        shares[:, shares.sum(axis=0) < 2] += 1 / self.n_components
        block = self.sample.block._replace(rows=self.sample.filled)
        statistics = soft_statistics(block, shares, self.shape)
        return first_parameters(statistics, replace(self.maximize, fixed=given), self.survey)


NAMED_STARTS: dict[str, Callable[[Starter], Parameters]] = {
    "kmeans": Starter.k_means,
    "k-means++": Starter.k_means_plus_plus,
    "random": Starter.random_responsibilities,
    "random_from_data": Starter.random_rows,
    "random_parameters": Starter.random_parameters,
    "spread": Starter.spread,
}


def matched_to_given(found: Parameters, given: Given, shape: Shape, sample: Sample) -> Parameters:
    """Order found components to suit given weights or covariances, and put those in."""
    from scipy.optimize import linear_sum_assignment

    n_components = len(found.weights)
    misfit = np.zeros((n_components, n_components))  # Expected log-loss of [given, found].
    if given.weights is not None:
        misfit -= np.outer(np.log(given.weights), found.weights)
    if given.covariances is not None and shape is not TIED:
        offsets, _, whiteners = Parameters.of(found.weights, found.means, given.covariances).factors
        scatter = expect(sample.source, found.factors).squares / sample.weights.sum()
        precisions = np.broadcast_to(inverses(whiteners), scatter.shape)
        traces = np.einsum(
            "gi,fi->gf", *(a.reshape(n_components, -1) for a in (precisions, scatter))
        )
        misfit += traces / 2 - np.outer(offsets - np.log(found.weights), found.weights)
    misfit[sample.classes] = np.inf  # Those keep their numbers.
    misfit[sample.classes, sample.classes] = 0
    return given.over(found.take(linear_sum_assignment(misfit)[1], shape))
