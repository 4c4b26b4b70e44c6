"""What the four estimators share: a template, and a table that is read once."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from gmm_em._data.columns import Columns
from gmm_em._data.in_memory import DerivedSource, TableSource
from gmm_em._data.sources import Source
from gmm_em._data.training import TrainingData
from gmm_em._distribution.sampling import seed_from
from gmm_em._estimators.arguments import Arguments
from gmm_em._estimators.base import BaseMixture, rolled_back_on_failure
from gmm_em._estimators.callbacks import FollowedMixin
from gmm_em._estimators.em import EMGaussianMixture
from gmm_em._estimators.selection import EMGaussianMixtureIC
from gmm_em._runtime.threads import shared_helpers
from gmm_em._starts.search.budget import Effort

AnyMixture = BaseMixture | EMGaussianMixtureIC

# A mixture that is only to predict needs neither the best optimum nor the last digits of it.
QUICK = Effort(0.1, wants_groups=False, is_rough=True)
_WIDE = 64  # Columns, from which factor covariances are worth trying.


class MixtureTask(FollowedMixin, BaseEstimator):
    estimator: AnyMixture | None
    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @contextmanager
    def _fitting(self, X: Any, y: Any, sample_weight: Any) -> Iterator[DerivedSource]:
        """A failure inside leaves the estimator as it was."""
        read = Arguments(self)
        expected = (
            "None, or an EMGaussianMixture, EMGaussianMixtureIC or VariationalGaussianMixture"
        )
        read.require("estimator", isinstance(self.estimator, AnyMixture | None), expected)
        read.random_state()
        columns = template_in(self.estimator or EMGaussianMixture())._start_columns()
        with (
            self._followed(X, y, sample_weight, {}, 0),
            rolled_back_on_failure(self),
            shared_helpers(),
            np.errstate(under="ignore"),
        ):
            source = _on_host(TableSource(X, sample_weight, None, 2, columns))
            TrainingData(source)  # Which refuses identifiers, and columns with no cell.
            validate_data(self, source.header, skip_check_array=True)
            yield DerivedSource(source.block, source.columns, source.header)

    def _open(self, X: Any) -> TableSource:
        check_is_fitted(self)
        source = _on_host(TableSource(X, None, None, 1, self._columns()))
        validate_data(self, source.header, reset=False, skip_check_array=True)
        return source

    @abstractmethod
    def _columns(self) -> Columns: ...

    def _template(self) -> Any:
        template = clone(self.estimator)
        if self.random_state is not None:
            template.random_state = seed_from(self.random_state)
        return template


def _on_host(source: TableSource) -> TableSource:
    if not source.is_on_host:
        raise ValueError("This estimator takes tables in host memory only.")
    return source


def mixture_in(estimator: Any) -> Any:
    """The fitted mixture that an estimator is, or has chosen."""
    return getattr(estimator, "best_estimator_", estimator)


def template_in(estimator: Any) -> Any:
    """An unfitted copy of the mixture that an estimator is, or sweeps over."""
    return estimator._template() if isinstance(estimator, EMGaussianMixtureIC) else clone(estimator)


def most_components(source: Source, rows_per_column: float) -> float:
    """How many components can each have so many rows for each column, and two distinct ones."""
    totals, width = source.totals, source.n_features + len(source.columns.n_levels)
    return min(totals.n_counted / (rows_per_column * width), totals.n_rows / 2)


def suits_factors(source: Source) -> bool:
    return source.n_features >= _WIDE and not source.columns.categories


def quick_template(n_components: int, kind: str | int, seed: int) -> EMGaussianMixture:
    """``kind`` is a covariance type, or a number of factors."""
    if isinstance(kind, str):
        return EMGaussianMixture(n_components, covariance_type=kind, random_state=seed)
    return EMGaussianMixture(
        n_components, covariance_type="factor", n_factors=kind, random_state=seed
    )


def fitted_quickly(
    source: Source, n_components: int, kind: str | int, seed: int, effort: Effort = QUICK
) -> EMGaussianMixture:
    return quick_template(n_components, kind, seed)._fit(source, effort)


def refitted(model: Any, source: Source, is_quick: bool = True) -> Any:
    """A copy of a fitted mixture that has carried on with these rows."""
    model, was_warm = copy(model), model.warm_start
    model.warm_start = True
    fit_mixture(model, source, is_quick)
    model.warm_start = was_warm
    return model


def fit_mixture(model: Any, source: Source, is_quick: bool) -> Any:
    return model._fit(source, QUICK) if is_quick else mixture_in(model.fit(source))


def require_targets(task: MixtureTask, y: Any) -> None:
    if y is None:
        raise ValueError(
            f"{type(task).__name__} requires y to be passed, but the target y is None."
        )
