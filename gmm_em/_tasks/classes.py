"""One mixture whose components each belong to a class (Hastie and Tibshirani 1996)."""

from typing import Any

import numpy as np
from sklearn.base import clone

from gmm_em._backends import passes
from gmm_em._backends.records import PROBABILITIES
from gmm_em._data.in_memory import DerivedSource
from gmm_em._data.sources import Source
from gmm_em._estimators.arguments import Arguments
from gmm_em._estimators.selection import EMGaussianMixtureIC
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas
from gmm_em._tasks.base import fit_mixture, refitted, template_in

_ROWS_PER_COMPONENT = 10  # A class with fewer for each gets fewer components.
_OF_ONE_MIXTURE = "weights_init", "means_init", "precisions_init", "fixed", "noise"


def fit_classes(template: Any, source: DerivedSource, is_quick: bool = False) -> tuple[Any, Array]:
    """The mixture and each component's class, for rows whose labels are classes or -1.

    Each class is divided by itself. Then all are fitted together, so that they can share
    covariances and rows of no known class.
    """
    _check_template(template)
    source = _with_unseen_columns_filled(source)

    def fit(n_components: Any, rows: DerivedSource) -> Any:
        return fit_mixture(clone(template).set_params(n_components=n_components), rows, is_quick)

    labels, classes = source.labels, list[int]()
    owners = labels.copy()
    for label, size in enumerate(class_sizes(source)):
        if size:
            own = source.take(labels == label).changed(labels=None)
            counts = _counts_for(template, min(size / _ROWS_PER_COMPONENT, own.totals.n_rows))
            parts = fit(counts, own)._assign(own) if np.max(counts) > 1 else [0]
            found, parts = np.unique(parts, return_inverse=True)
            owners[labels == label] = len(classes) + parts
            classes += [label] * len(found)
    model = fit(len(classes), source.changed(labels=owners))
    if len(set(classes)) < len(classes):
        model = refitted(model, source.changed(classes=np.array(classes)), is_quick)
    return model, np.array(classes)


def class_sizes(source: DerivedSource) -> Array:
    return np.bincount(source.labels + 1, source.weights)[1:] / source.totals.row_weight


def class_probabilities(
    model: Any, classes: Array, source: Source, n_classes: int, priors: Array | None = None
) -> Array:
    densities, members = model._densities(), np.eye(n_classes)[classes]
    if priors is not None:
        scales = priors[classes] / np.bincount(classes, model.weights_)[classes]
        densities = densities._replace(offsets=densities.offsets + np.log(scales))
    responsibilities = passes.evaluator(densities, PROBABILITIES, source.n_rows_at_hand)
    with serial_blas():
        return source.map(
            lambda block: responsibilities(block) @ members,
            densities.cost,
            (n_classes,),
            np.float64,
        )


def _counts_for(template: Any, most: float) -> Any:
    most = max(int(most), 1)
    if isinstance(template, EMGaussianMixtureIC):
        return sorted({min(count, most) for count in template._counts()})
    return min(Arguments(template).count("n_components", 1), most)


def _with_unseen_columns_filled(source: DerivedSource) -> DerivedSource:
    """A class that shows no spread in a column for lack of cells is given other rows' cells."""
    rows, rng = source.block.rows, np.random.default_rng(0)
    is_gap = np.isnan(rows)
    for column in np.flatnonzero(is_gap.any(axis=0) & ~is_gap.all(axis=0)):
        n_seen = np.bincount(source.labels + 1, ~is_gap[:, column])
        if (is_filled := is_gap[:, column] & (n_seen[source.labels + 1] < 2)).any():
            rows = rows.copy() if rows is source.block.rows else rows
            rows[is_filled, column] = rng.choice(rows[~is_gap[:, column], column], is_filled.sum())
    return source.changed(rows=rows)


def _check_template(template: Any) -> None:
    template = template_in(template)
    values: Any = (getattr(template, name, None) for name in _OF_ONE_MIXTURE)
    if template._start_mixture() or any(np.size(value) > 1 or np.any(value) for value in values):
        raise ValueError(
            "A classifier's template serves every class, so it can have no initial values, fixed "
            "values or noise."
        )
