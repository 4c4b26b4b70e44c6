"""MixtureImputer."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.callback import with_callbacks

from gmm_em._data.columns import Columns
from gmm_em._data.tables import as_frame
from gmm_em._data.training import TrainingData
from gmm_em._distribution.sampling import seed_from
from gmm_em._estimators.arguments import Arguments
from gmm_em._estimators.filling import filled_as_fitted, filled_with_means, remember_cells
from gmm_em._runtime.arrays import default_errstate
from gmm_em._tasks.base import AnyMixture, MixtureTask, fitted_quickly, mixture_in, most_components

# By default there is a component for so many rows per column, up to a number that keeps it quick.
_ROWS_PER_COLUMN, _MOST_COMPONENTS = 12, 8


class MixtureImputer(OneToOneFeatureMixin, TransformerMixin, MixtureTask):
    """Fill a table's gaps from a mixture that is fitted to its observed cells.

    Parameters
    ----------
    estimator : mixture estimator, optional
        A template. By default the number of components follows from the table's shape, and a
        conditional mean is kept within its column's range, since a typing error can throw it far.
    sample_posterior : bool, default=False
        Whether to fill gaps with draws, which keep the columns' variances and correlations,
        in place of conditional means and the likeliest levels.
    random_state : int, RandomState or Generator, optional
        Overrides the template's.

    Attributes
    ----------
    estimator_ : mixture estimator
    n_features_in_ : int
    feature_names_in_ : array of shape (d,)
    """

    def __init__(
        self,
        estimator: AnyMixture | None = None,
        *,
        sample_posterior: bool = False,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.sample_posterior = sample_posterior
        self.random_state = random_state

    @with_callbacks
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture to rows (n, d), with optional weights (n,). y is ignored."""
        Arguments(self).flag("sample_posterior")
        with self._fitting(X, y, sample_weight) as source:
            if self.estimator:
                self.estimator_, self._limits = self._template().fit(source), None
            else:
                rows = source.block.counted().rows
                self._limits = np.array([np.fmin.reduce(rows), np.fmax.reduce(rows)], np.float64)
                supported = int(most_components(source, _ROWS_PER_COLUMN))
                n_components = max(min(supported, _MOST_COMPONENTS), 1)
                self.estimator_ = fitted_quickly(
                    source, n_components, "full", seed_from(self.random_state)
                )
                remember_cells(self.estimator_, TrainingData(source))
        return self

    @default_errstate
    def transform(self, X: ArrayLike) -> Any:
        """The rows with their gaps filled. Observed cells never change.

        The result is an array if all columns are numbers, and else a table of X's own kind.
        """
        source, mixture = self._open(X), mixture_in(self.estimator_)
        if not (source.columns.categories or any(source.columns.units or ())):
            source.original = source.block.rows.astype(source.dtype, copy=False)
        if self.sample_posterior:
            filled = filled_as_fitted(mixture, source, mixture._seed(self.random_state))
        else:
            filled = filled_with_means(mixture, source, self._limits)
        # set_output would make objects of another library's columns.
        wanted = getattr(self, "_sklearn_output_config", {}).get(
            "transform", get_config()["transform_output"]
        )
        if wanted != "default" and (frame := as_frame(filled)) is not None:
            return getattr(frame, f"to_{wanted}")()
        return filled

    def _columns(self) -> Columns:
        return mixture_in(self.estimator_)._columns()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
