"""MixtureRegressor."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.callback import with_callbacks
from sklearn.utils import check_array
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from gmm_em._data.blocks import Block
from gmm_em._data.columns import NUMBER, Columns
from gmm_em._data.in_memory import DerivedSource
from gmm_em._data.table_kinds import describe_table
from gmm_em._data.tables import as_floats
from gmm_em._distribution import scoring
from gmm_em._distribution.conditioning import Conditionals, Regression
from gmm_em._distribution.sampling import seed_from
from gmm_em._estimators.em import EMGaussianMixture
from gmm_em._runtime.arrays import Array, default_errstate
from gmm_em._runtime.threads import serial_blas
from gmm_em._starts.search.budget import Effort
from gmm_em._tasks.base import (
    AnyMixture,
    MixtureTask,
    fitted_quickly,
    mixture_in,
    most_components,
    require_targets,
)
from gmm_em._tasks.folds import folds
from gmm_em._tasks.level_effects import level_effects, shifts

# The default tries these in turn, until three in a row fail to make held-out targets likelier.
_COUNTS, _PATIENCE = (2, 3, 4, 6, 8, 12, 16, 24), 3
_ROWS_PER_COLUMN = 3  # That each of several components needs.
_N_FOLDS = 4
_EFFORT = Effort(wants_groups=False, is_rough=True)  # One k-means start can miss a branch.


class MixtureRegressor(MultiOutputMixin, RegressorMixin, MixtureTask):
    """Fit one mixture to the inputs and targets together, and condition it on the inputs.

    Parameters
    ----------
    estimator : mixture estimator, optional
        A template, whose numeric columns are those of X and then the targets. By default the
        number of components is the one under which held-out targets are likeliest, and
        variances are widened to allow for the error in the fitted slopes.
    random_state : int, RandomState or Generator, optional
        Overrides the template's.

    Attributes
    ----------
    estimator_ : mixture estimator
        The joint mixture. Its targets are less what the levels of any text columns add to them.
    target_shape_ : tuple
        That of one row's targets.
    n_features_in_ : int
    feature_names_in_ : array of shape (d,)
    """

    _effects: Sequence[Array] = ()  # Models of format 2 have none.

    def __init__(self, estimator: AnyMixture | None = None, *, random_state: Any = None) -> None:
        self.estimator = estimator
        self.random_state = random_state

    @with_callbacks
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to rows (n, d) and targets (n,) or (n, t), with optional weights (n,)."""
        require_targets(self, y)
        with self._fitting(X, y, sample_weight) as inputs:
            targets = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
            check_consistent_length(inputs.block.rows, targets)
            self.target_shape_ = targets.shape[1:]
            self._n_rows = math.inf if self.estimator else inputs.totals.n_counted
            targets, is_counted = targets.reshape(len(targets), -1), inputs.weights > 0
            self._effects = level_effects(
                inputs.block.take(is_counted), targets[is_counted], inputs.totals.row_weight
            )
            joint = _joined(inputs, targets - shifts(self._effects, inputs.block))
            self.estimator_ = self._template().fit(joint) if self.estimator else self._chosen(joint)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, ...]:
        """The targets' conditional mean for rows (n, d), and if asked their standard deviation."""
        if not return_std:
            return self._map(X, Conditionals.mean, (self._n_targets(),)).reshape(
                -1, *self.target_shape_
            )
        both = self._map(X, Conditionals.mean_and_deviation, (2, self._n_targets()))
        return tuple(both[:, part].reshape(-1, *self.target_shape_) for part in range(2))

    def predict_quantiles(self, X: ArrayLike, q: ArrayLike) -> Array:
        """One target's conditional quantiles: (n,) for a number q, and (n, len(q)) for a list."""
        q = as_floats(q, "q")
        if self._n_targets() > 1:
            raise ValueError(f"Quantiles need one target, and this model has {self._n_targets()}.")
        if q.ndim > 1 or not np.all((q >= 0) & (q <= 1)):
            raise ValueError(f"q must be a number from 0 to 1, or a list of them. Got {q}.")
        found = self._map(X, partial(Conditionals.quantiles, q=q.ravel()), (q.size,))
        return found if q.ndim else found[:, 0]

    @default_errstate
    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draws of each row's targets: (n, n_samples), or (n, t, n_samples) for a 2-D y."""
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise ValueError(f"n_samples must be a positive int, got {n_samples!r}.")
        source, regression = self._open(X), self._regression()
        seed = seed_from(self.random_state if random_state is None else random_state)
        cost = n_samples * regression.joint.densities.cost
        with serial_blas():
            draws = source.map(
                lambda block: (
                    regression.draw(seed, n_samples, block) + self._shifts(block)[..., None]
                ),
                cost,
                (self._n_targets(), n_samples),
                np.float64,
            )
        return draws.reshape(-1, *self.target_shape_, n_samples)

    @default_errstate
    def _map(
        self, X: Any, function: Callable[[Conditionals], Array], line: tuple[int, ...]
    ) -> Array:
        source, regression = self._open(X), self._regression()
        with serial_blas():
            cost = regression.joint.densities.cost
            return source.map(
                lambda block: function(regression.given(block).shifted(self._shifts(block))),
                cost,
                line,
                np.float64,
            )

    def _chosen(self, joint: DerivedSource) -> EMGaussianMixture:
        seed = seed_from(self.random_state)
        most = most_components(joint, _ROWS_PER_COLUMN)
        counts = [count for count in _COUNTS if count <= most]
        splits, tried = folds(joint, _N_FOLDS) if counts else [], {}
        for count in 1, *counts:
            tried[count] = sum(self._held_out_fit(count, seed, *split) for split in splits)
            best = max(tried, key=tried.__getitem__)
            if list(tried).index(best) + _PATIENCE < len(tried):
                break
        return fitted_quickly(joint, best, "full", seed, _EFFORT)

    def _held_out_fit(
        self, count: int, seed: int, train: DerivedSource, test: DerivedSource
    ) -> float:
        """The log-likelihood of the targets given the inputs."""
        try:
            densities = fitted_quickly(train, count, "full", seed, _EFFORT)._densities()
        except ValueError:  # These rows lack a column.
            return 0.0
        inputs = test.block.rows.copy()
        inputs[:, -self._n_targets() :] = np.nan
        joint, marginal = (
            scoring.log_likelihood(rows, densities)[0] for rows in (test, test.changed(rows=inputs))
        )
        return joint - marginal

    def _shifts(self, block: Block) -> Array:
        return np.atleast_2d(shifts(self._effects, block))

    def _n_targets(self) -> int:
        check_is_fitted(self)
        return math.prod(self.target_shape_)

    def _regression(self) -> Regression:
        return Regression(
            mixture_in(self.estimator_)._parameters(), self._n_targets(), self._n_rows
        )

    def _columns(self) -> Columns:
        joint, t = mixture_in(self.estimator_)._columns(), self._n_targets()
        categories = joint.categories and joint.categories._replace(
            width=joint.categories.width - t
        )
        return Columns(None, joint.units[:-t], categories)


def _joined(inputs: DerivedSource, targets: Array) -> DerivedSource:
    """With the targets as the last columns, and no names."""
    rows, width = np.hstack([inputs.block.rows, targets]), inputs.block.width + targets.shape[1]
    units, categories = inputs.columns.units or (), inputs.columns.categories
    if categories:
        categories = categories._replace(
            names=None, width=width, kind=describe_table(None, np.empty(0, object))
        )
    columns = Columns(None, units + (NUMBER,) * targets.shape[1], categories)
    return DerivedSource(inputs.block._replace(rows=rows), columns, np.empty((0, width)))
