"""The starts that ``init_params`` can name."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from sklearn.cluster import KMeans, kmeans_plusplus

from gmm_em._data.blocks import Block, check_cells
from gmm_em._data.subsample import Subsample, fill_gaps
from gmm_em._distribution.geometry import SPHERICAL
from gmm_em._distribution.parameters import Parameters
from gmm_em._models.protocol import Model
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.memory import require_memory
from gmm_em._runtime.threads import fork_safe_openmp, interruptibly, serial_blas
from gmm_em._starts.partitions import (
    assignment,
    first_parameters,
    partition_statistics,
    respect_labels,
    soft_statistics,
)
from gmm_em._starts.request import StartRequest


@dataclass
class NamedStarts:
    request: StartRequest

    def start(self, name: str) -> Parameters:
        return self.request.given.over(NAMED_STARTS[name](self))

    def k_means(self) -> Parameters:
        rows, weights, n_components = self._points, self._block.weights, self.request.n_components
        clusterer = KMeans(n_components, n_init=1, random_state=self.request.legacy_generator)

        def cluster() -> Array:
            with serial_blas(), fork_safe_openmp():
                return clusterer.fit(rows, sample_weight=weights).labels_

        one_round = len(rows) * n_components * (1 + rows.shape[1] / 16)
        return self._from_partition(self._block, interruptibly(cluster, nanoseconds=one_round))

    def k_means_plus_plus(self) -> Parameters:
        with serial_blas(), fork_safe_openmp():
            _, indices = kmeans_plusplus(
                self._points,
                self.request.n_components,
                sample_weight=self._block.weights,
                random_state=self.request.legacy_generator,
            )
        return self._from_rows(indices)

    def random_rows(self) -> Parameters:
        (rows, weights), request = self._block[:2], self.request
        chances = None if weights is None or np.ptp(weights) == 0 else weights / weights.sum()
        return self._from_rows(
            request.legacy_generator.choice(len(rows), request.n_components, False, chances)
        )

    def random_responsibilities(self) -> Parameters:
        size = len(self._block.rows), self.request.n_components
        require_memory(8 * math.prod(size), "init_params='random'", "Use another start.")
        responsibilities = self.request.legacy_generator.uniform(size=size)
        responsibilities /= responsibilities.sum(axis=1, keepdims=True)
        statistics = soft_statistics(self._block, responsibilities.T, self._model.geometry)
        return self._at_class_means(
            first_parameters(statistics, self._model, self.request.lost_variances)
        )

    def random_parameters(self) -> Parameters:
        rows, generator = self.request.subsample.filled, self.request.legacy_generator
        size = self.request.n_components, rows.shape[1]
        weights = generator.dirichlet(np.ones(size[0]))
        means = generator.uniform(rows.min(axis=0), rows.max(axis=0), size)
        levels = self._model.levels
        chances = levels and levels.normalised(
            generator.exponential(size=(size[0], len(levels.even)))
        )
        start = Parameters.of(weights, means, np.ones((size[0], 1)), SPHERICAL, levels=chances)
        start = start.converted(self._model.geometry)
        return self._at_class_means(start)

    def spread(self) -> Parameters:
        """Equal slices of the rows along their main axis."""
        subsample = self.request.subsample
        tame, weights = subsample.with_levels(subsample.tamed()), subsample.weights
        with serial_blas():
            axis = np.linalg.eigh(tame.T @ tame)[1][:, -1]
            order = np.argsort(tame @ (axis * np.sign(axis[np.abs(axis).argmax()])), kind="stable")
        places = np.empty(len(order))
        places[order] = np.cumsum(weights[order]) - weights[order] / 2
        owners = places * self.request.n_components / weights.sum()
        return self._from_partition(subsample.filled_block, owners)

    @cached_property
    def _block(self) -> Block:
        """The rows that GaussianMixture would use, if they are at hand; else a subsample."""
        source = self.request.data.source
        if (block := source.host_block) is None:
            return self.request.subsample.filled_block
        block = block.counted()
        rows = block.rows.astype(source.dtype, copy=False)
        if not np.isfinite(rows.sum(dtype=np.float64)):
            check_cells(rows)
            rows = fill_gaps(rows)
        return block._replace(rows=rows)

    @property
    def _points(self) -> Array:
        """Those rows, with any categorical columns as numbers."""
        block = self._block
        return block.rows if block.codes is None else Subsample(block, 1).with_levels(block.rows)

    @cached_property
    def _model(self) -> Model:
        """As in scikit-learn, the first covariances are taken about the means that were found."""
        return self.request.holding(self.request.given._replace(means=None))

    def _from_partition(self, block: Block, owners: Array) -> Parameters:
        n_components = self.request.n_components
        owners = respect_labels(owners.astype(np.int64), block.labels, n_components)
        statistics = partition_statistics(
            block._replace(labels=owners), n_components, self._model.geometry
        )
        return first_parameters(statistics, self._model, self.request.lost_variances)

    def _from_rows(self, indices: Array) -> Parameters:
        chosen = self._block.take(indices)._replace(weights=None, labels=None)
        return self._at_class_means(self._from_partition(chosen, np.arange(len(indices))))

    def _at_class_means(self, start: Parameters) -> Parameters:
        """Move each component that has labelled rows to their mean, in place of the nearest."""
        if not self.request.data.totals.n_labelled:
            return start
        subsample = self.request.subsample
        known, centres = subsample.classes, subsample.class_means(subsample.filled)
        gaps = subsample.standardise(centres)[:, None] - subsample.standardise(start.means)
        replaced = assignment(np.square(gaps).sum(axis=2))
        means = np.empty_like(start.means)
        means[known] = centres
        means[np.delete(np.arange(len(means)), known)] = np.delete(start.means, replaced, 0)
        return start.changed(means=means)


NAMED_STARTS: dict[str, Callable[[NamedStarts], Parameters]] = {
    "kmeans": NamedStarts.k_means,
    "k-means++": NamedStarts.k_means_plus_plus,
    "random": NamedStarts.random_responsibilities,
    "random_from_data": NamedStarts.random_rows,
    "random_parameters": NamedStarts.random_parameters,
    "spread": NamedStarts.spread,
}
