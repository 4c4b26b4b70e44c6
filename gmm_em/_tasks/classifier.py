"""MixtureClassifier."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.callback import with_callbacks
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import assert_all_finite, check_consistent_length, column_or_1d

from gmm_em._data.categories import factorise, level_array
from gmm_em._data.columns import Columns
from gmm_em._data.in_memory import DerivedSource
from gmm_em._distribution.sampling import seed_from
from gmm_em._distribution.validation import checked_weights
from gmm_em._runtime.arrays import Array, default_errstate
from gmm_em._tasks.base import (
    AnyMixture,
    MixtureTask,
    quick_template,
    require_targets,
    suits_factors,
)
from gmm_em._tasks.classes import class_probabilities, class_sizes, fit_classes
from gmm_em._tasks.folds import folds

# What the default tries: components for each class, and the covariance model.
_CANDIDATES = (
    (1, "tied"),
    (1, "full"),
    (1, "diag"),
    (3, "tied"),
    (3, "full"),
    (6, "tied"),
    (6, "full"),
)
_FACTORS = 5, 20  # On a wide table it also tries one component with so many.
_N_FOLDS, _N_WIDE_FOLDS = 5, 3
_BLEND = 1.0  # Standard errors. A candidate that is no further behind the best joins it.


class MixtureClassifier(ClassifierMixin, MixtureTask):
    """Give each class some components of one mixture, and classify by Bayes' rule.

    Parameters
    ----------
    estimator : mixture estimator, optional
        A template. Its ``n_components`` is that of each class, and what its covariance model
        makes equal is equal across the classes too: one "tied" component each is LDA, and one
        "full" is QDA. By default several are tried, and those that classify held-out rows best
        are averaged.
    priors : array-like of shape (classes,), optional
        The classes' probabilities, in place of their fractions of the training rows.
    unlabelled : label, optional
        The value in y, such as -1, for rows whose class is unknown. They help the fit.
    n_jobs : int, optional
        Processes among which the default shares its trials. The result does not depend on it.
    random_state : int, RandomState or Generator, optional
        Overrides the template's.

    Attributes
    ----------
    classes_ : array of shape (classes,)
    estimators_ : list of mixture estimators
        Each has the components of all the classes. A template gives one.
    component_classes_ : list of arrays
        For each of those, every component's position in ``classes_``.
    n_features_in_ : int
    feature_names_in_ : array of shape (d,)
    """

    def __init__(
        self,
        estimator: AnyMixture | None = None,
        *,
        priors: ArrayLike | None = None,
        unlabelled: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.priors = priors
        self.unlabelled = unlabelled
        self.n_jobs = n_jobs
        self.random_state = random_state

    @with_callbacks
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to rows (n, d) and their labels (n,), with optional weights (n,)."""
        require_targets(self, y)
        with self._fitting(X, y, sample_weight) as source:
            source = source.changed(labels=self._encoded(y, source))
            source = source.with_block(source.block.counted())
            self._priors()
            fits = (
                [fit_classes(self._template(), source)] if self.estimator else self._chosen(source)
            )
            self.estimators_, self.component_classes_ = map(list, zip(*fits, strict=True))
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The most probable class of each of rows (n, d)."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    @default_errstate
    def predict_proba(self, X: ArrayLike) -> Array:
        """Each class's probability, (n, classes), for rows (n, d)."""
        source, priors, n_classes = self._open(X), self._priors(), len(self.classes_)
        fits = zip(self.estimators_, self.component_classes_, strict=True)
        found = (class_probabilities(*fit, source, n_classes, priors) for fit in fits)
        return reduce(np.add, found) / len(self.estimators_)

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The logarithm of `predict_proba`."""
        return np.log(np.maximum(self.predict_proba(X), np.finfo(np.float64).tiny))

    def _encoded(self, y: Any, source: DerivedSource) -> Array:
        """Set ``classes_``, and return each row's position there, or -1."""
        is_listed = isinstance(y, list | tuple) and self.unlabelled is not None
        # As objects, text may mix with numbers.
        y = column_or_1d(np.array(y, object) if is_listed else y, warn=True)
        check_consistent_length(source.block.rows, y)
        codes, values = factorise(y)
        marks_nulls = factorise(np.array([self.unlabelled], object))[0][0] < 0
        if codes.min() < 0 and (self.unlabelled is None or not marks_nulls):
            raise ValueError(
                "Input y contains NaN or a null. To fit such rows, pass unlabelled=np.nan."
            )
        is_class = np.array([marks_nulls or value != self.unlabelled for value in values], bool)
        labels = np.r_[np.where(is_class, is_class.cumsum() - 1, -1), -1][codes]
        if not source.weights[labels >= 0].any():
            raise ValueError(f"No row has a class: every label is unlabelled={self.unlabelled!r}.")
        classes = list(compress(values, is_class))
        self.classes_ = level_array(classes) if y.dtype == object else np.array(classes, y.dtype)
        assert_all_finite(self.classes_, input_name="y")
        check_classification_targets(self.classes_[labels[labels >= 0]])
        return labels

    def _priors(self) -> Array | None:
        return (
            None
            if self.priors is None
            else checked_weights(self.priors, len(self.classes_), name="priors")
        )

    def _chosen(self, source: DerivedSource) -> list[tuple[Any, Array]]:
        seed = seed_from(self.random_state)
        templates = [quick_template(*candidate, seed) for candidate in _candidates(source)]
        run = Parallel(self.n_jobs)
        splits = folds(source, _N_WIDE_FOLDS if suits_factors(source) else _N_FOLDS)
        trial = delayed(_held_out_errors)
        errors = np.array(
            run(trial(template, splits, len(self.classes_)) for template in templates)
        )
        weights = np.concatenate([test.weights * (test.labels >= 0) for _, test in splits])
        behind = errors - errors[(errors @ weights).argmin()]
        margins = _BLEND * np.sqrt(np.square(behind) @ weights * splits[0][0].totals.row_weight)
        kept = compress(templates, behind @ weights <= margins)
        return run(delayed(fit_classes)(template, source, is_quick=True) for template in kept)

    def _columns(self) -> Columns:
        return self.estimators_[0]._columns()


def _candidates(source: DerivedSource) -> Sequence[tuple[int, str | int]]:
    most = max(class_sizes(source)) / source.block.width
    supported = [(count, kind) for count, kind in _CANDIDATES if count <= most]
    if not suits_factors(source):
        return supported or [(count, kind) for count, kind in _CANDIDATES if count == 1]
    # A class with fewer rows than columns has no covariance of its own to show.
    can_pool = source.n_features < 2 * source.totals.n_counted
    return [*(supported or [(1, "tied")] * can_pool), *((1, q) for q in _FACTORS)]


def _held_out_errors(
    template: Any, splits: list[tuple[DerivedSource, DerivedSource]], n_classes: int
) -> Array:
    """Each row's Brier score, which one confident mistake cannot swamp."""
    errors = []
    for train, test in splits:
        truth, found = test.labels[:, None] == np.arange(n_classes), np.zeros(1)
        with suppress(ValueError):  # These rows lack a column, or are too few.
            fit = fit_classes(template, train, is_quick=True)
            found = class_probabilities(*fit, test.changed(labels=None), n_classes)
        errors.append(np.square(found - truth * 1.0).sum(axis=1))
    return np.concatenate(errors)
