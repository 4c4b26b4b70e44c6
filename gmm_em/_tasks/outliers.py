"""MixtureOutlierDetector."""

import math
from contextlib import suppress
from copy import copy
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.callback import with_callbacks

from gmm_em._backends import passes
from gmm_em._backends.records import BEST, SCORES, Densities
from gmm_em._data.blocks import Block
from gmm_em._data.columns import Columns
from gmm_em._data.in_memory import DerivedSource
from gmm_em._data.sources import Source
from gmm_em._distribution.sampling import seed_from
from gmm_em._estimators.arguments import Arguments
from gmm_em._estimators.em import EMGaussianMixture
from gmm_em._runtime.arrays import Array, default_errstate
from gmm_em._runtime.threads import serial_blas
from gmm_em._tasks.base import (
    AnyMixture,
    MixtureTask,
    fitted_quickly,
    mixture_in,
    most_components,
    refitted,
    suits_factors,
)
from gmm_em._tasks.folds import folds

# The default's mixtures. Outliers that get a component in one of them still score low in the rest.
_COUNTS, _COVARIANCE_TYPES = (1, 2, 4), ("full", "diag")
_ROWS_PER_COLUMN = 2  # That each of several components needs.
# Components and factors, in place of those, for a table that is too wide for them.
_WITH_FACTORS, _ROWS_PER_FACTOR = ((1, 16), (4, 16), (12, 8)), 2
_CLUMP = 0.2  # Of an even share of the rows.
_N_FOLDS = 10
_BEYOND_CHANCE = 1.5  # Standard errors.


class MixtureOutlierDetector(OutlierMixin, MixtureTask):
    """Flag the rows whose density under a mixture is low.

    Parameters
    ----------
    estimator : mixture estimator, optional
        A template. By default the log-densities of six small mixtures are averaged.
    contamination : float in (0, 0.5], default=0.05
        The fraction of rows like the training rows that is to be flagged.
    random_state : int, RandomState or Generator, optional
        Overrides the template's.

    Attributes
    ----------
    estimators_ : list of mixture estimators
    offset_ : float
        The score below which a row is an outlier. It is the training scores' quantile or, if
        held-out rows show that this would flag too many, that of their scores.
    n_features_in_ : int
    feature_names_in_ : array of shape (d,)
    """

    def __init__(
        self,
        estimator: AnyMixture | None = None,
        *,
        contamination: float = 0.05,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.contamination = contamination
        self.random_state = random_state

    @with_callbacks
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to rows (n, d), which may hold outliers, with optional weights (n,). y is ignored."""
        is_valid = isinstance(self.contamination, Real) and 0 < self.contamination <= 0.5
        Arguments(self).require("contamination", is_valid, "a float in the range (0.0, 0.5]")
        with self._fitting(X, y, sample_weight) as source:
            source = source.with_block(source.block.counted())
            fits = (
                [self._template().fit(source)] if self.estimator else self._small_mixtures(source)
            )
            self.estimators_ = self._trimmed(fits)
            self.offset_ = self._offset(source, list(map(mixture_in, fits)))
        return self

    @default_errstate
    def score_samples(self, X: ArrayLike) -> Array:
        """The log-density, (n,), of rows (n, d). The lower, the more abnormal.

        A missing number counts as a typical one, so that rows with gaps compare with the rest.
        """
        source = self._open(X)
        return _scores(self.estimators_, source)

    def decision_function(self, X: ArrayLike) -> Array:
        """`score_samples` less ``offset_``: negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Array:
        """-1 for each outlier among rows (n, d), and 1 for the others."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    @default_errstate
    def explain(self, X: ArrayLike) -> Array:
        """How odd each cell of rows (n, d) is, given the rest of its row; NaN if it is missing.

        It is what the row's score would gain if the cell had its expected value, or its likeliest
        level. A number that is z deviations off gets about z^2 / 2, in any units.
        """
        source, categories = self._open(X), self._columns().categories
        densities = [mixture_in(estimator)._densities() for estimator in self.estimators_]
        width = source.block.width
        with serial_blas():
            cost = width * sum(own.cost for own in densities)
            found = source.map(partial(_block_oddness, densities), cost, (width,), np.float64)
        if categories:
            return found[:, np.argsort([*categories.numeric_positions, *categories.positions])]
        return found

    def _small_mixtures(self, source: DerivedSource) -> list[EMGaussianMixture]:
        seed = seed_from(self.random_state)
        most = most_components(source, _ROWS_PER_COLUMN)
        chosen: list[tuple[int, Any]] = [
            (count, kind)
            for count in _COUNTS
            if count <= max(most, 1)
            for kind in _COVARIANCE_TYPES
        ]
        if suits_factors(source) and most < _COUNTS[-1]:
            most = min(source.totals.n_counted / _ROWS_PER_FACTOR, source.totals.n_rows / 2)
            chosen = [(count, q) for count, q in _WITH_FACTORS if count * q <= most] or [(1, 1)]
        return [fitted_quickly(source, count, kind, seed) for count, kind in chosen]

    def _trimmed(self, models: list[Any]) -> list[Any]:
        return models if self.estimator else list(map(_without_clumps, models))

    def _offset(self, source: DerivedSource, models: list[Any]) -> float:
        wanted = self.contamination
        offset = _quantile(_scores(self.estimators_, source), source.weights, wanted)
        scores, weights = [], []
        for train, test in folds(source, _N_FOLDS):
            with suppress(ValueError):  # These rows lack a column, or are too few.
                scores.append(
                    _scores(self._trimmed([refitted(model, train) for model in models]), test)
                )
                weights.append(test.weights)
        if not scores:
            return offset
        held_out, counts = np.concatenate(scores), np.concatenate(weights)
        flagged = np.average(held_out < offset, weights=counts)
        n_held_out = min(counts.sum() / source.totals.row_weight, max(len(counts), _N_FOLDS**2))
        error = math.sqrt(wanted * (1 - wanted) / n_held_out)
        return (
            _quantile(held_out, counts, wanted)
            if flagged > wanted + _BEYOND_CHANCE * error
            else offset
        )

    def _columns(self) -> Columns:
        return mixture_in(self.estimators_[0])._columns()


def _without_clumps(model: Any) -> Any:
    """Repeated faulty readings get a small component, which must not vouch for them."""
    model, weights = copy(model), model.weights_
    weights = weights * (weights >= _CLUMP / len(weights))
    model.weights_ = weights / weights.sum()
    return model


def _scores(estimators: list[Any], source: Source) -> Array:
    densities = [mixture_in(estimator)._densities() for estimator in estimators]
    cost = sum(own.cost for own in densities)
    with serial_blas(densities[0].product_width):
        return source.map(partial(_block_scores, densities), cost, (), np.float64)


def _block_scores(all_densities: list[Densities], block: Block) -> Array:
    """A gap is filled as its row's likeliest component would, and is one deviation from there."""
    n_gaps, total = np.isnan(block.rows).sum(axis=1), np.zeros(len(block.rows))
    for densities in all_densities:
        rows = block.rows
        if n_gaps.any():
            gaussians = densities._replace(background=None)
            owners = passes.evaluate(gaussians, BEST, block).astype(np.int64)
            rows = passes.completed(gaussians, block._replace(labels=owners))
        total += passes.evaluate(densities, SCORES, block._replace(rows=rows))
    return total / len(all_densities) - n_gaps / 2


def _block_oddness(all_densities: list[Densities], block: Block) -> Array:
    """The numeric columns come first. Each is hidden in turn, and filled as a gap would be."""
    scores, gains = _block_scores(all_densities, block), []
    for j, cells in enumerate(block.rows.T):
        rows = block.rows.astype(np.float64)
        rows[:, j] = np.nan
        filled = _block_scores(all_densities, block._replace(rows=rows)) + 0.5
        gains.append(np.where(np.isnan(cells), np.nan, filled - scores))
    for j, count in enumerate(block.n_levels):
        assert block.codes is not None
        codes, best = block.codes.copy(), scores
        for level in range(count):
            codes[:, j] = level
            best = np.maximum(best, _block_scores(all_densities, block._replace(codes=codes)))
        gains.append(np.where(block.codes[:, j] == -1, np.nan, best - scores))
    return np.maximum(np.transpose(gains), 0)


def _quantile(scores: Array, weights: Array, fraction: float) -> float:
    """Between two scores, if that fraction of the weight ends exactly there."""
    quantile = partial(np.quantile, weights=weights, method="inverted_cdf")
    return float(quantile(scores, fraction) - quantile(-scores, 1 - fraction)) / 2
