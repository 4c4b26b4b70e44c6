"""The public ways to question a fit's classes: are they stable, and what goes with them?"""

import math
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from gmm_em._backends.records import PROBABILITIES
from gmm_em._data.blocks import Block, joined
from gmm_em._data.in_memory import DerivedSource
from gmm_em._distribution import scoring
from gmm_em._estimators.base import BaseMixture
from gmm_em._estimators.uncertainty import fitted_mixture, read_resampling
from gmm_em._inference.covariates import MembershipRegression, regress_classes
from gmm_em._inference.first_step import FirstStep
from gmm_em._inference.outcomes import DistalOutcome, compare_classes
from gmm_em._inference.stability import Stability, run_stability
from gmm_em._inference.three_step import Classes
from gmm_em._models.covariance_models import covariance_model
from gmm_em._runtime.arrays import Array, default_errstate
from gmm_em._runtime.threads import serial_blas
from gmm_em._starts.search.budget import USUAL_EFFORT


@default_errstate
def stability(
    model: Any,
    X: ArrayLike,
    n_resamples: int = 50,
    *,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> Stability:
    """How well each component comes back when resamples of the rows are fitted from fresh starts.

    The parameters are those of `bootstrap`. A sweep's best model is refitted, and not the sweep.
    """
    resampling = read_resampling("stability", n_resamples, n_jobs, random_state, 0)
    model, source = _with_rows(model, X, sample_weight)
    model._check_same_model(model._plan(source), source, "stability")
    cluster = partial(_fresh_labels, clone(model).set_params(warm_start=False, verbose=0))
    return run_stability(source, model._assign(source), len(model.weights_), cluster, resampling)


@default_errstate
def distal_outcome(
    model: Any, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> DistalOutcome:
    """Each class's mean of an outcome that the fit did not see, and a test that they are alike.

    Parameters
    ----------
    model : fitted mixture estimator, or Pipeline that ends in one
    X : array-like of shape (n, d)
    y : array-like of shape (n,)
        Numbers, or text or categories, for which each class gets shares.
    sample_weight : array-like of shape (n,), optional
        Whole numbers are counts of rows. Others are taken as a survey's weights.
    """
    classes = _classes(model, X, sample_weight)
    with serial_blas():
        return compare_classes(classes, y)


@default_errstate
def membership_regression(
    model: Any,
    X: ArrayLike,
    covariates: ArrayLike,
    *,
    reference: int = 0,
    sample_weight: ArrayLike | None = None,
) -> MembershipRegression:
    """A multinomial logit of the class on covariates that the fit did not see.

    ``covariates`` is a table or one column, and may hold text. Odds are against the component
    ``reference``. The other parameters are those of `distal_outcome`.
    """
    classes = _classes(model, X, sample_weight)
    used = np.flatnonzero(classes.is_used).tolist()
    if not isinstance(reference, Integral) or reference not in used:
        raise ValueError(f"reference must be one of the components {used}, got {reference!r}.")
    with serial_blas():
        return regress_classes(classes, covariates, int(reference))


def _with_rows(model: Any, X: Any, sample_weight: Any) -> tuple[BaseMixture, DerivedSource]:
    """The mixture, and all its rows in host memory."""
    model, X = fitted_mixture(model, X)
    source = model._open(X, sample_weight)[0]
    block = source.host_block or joined(source.reduce(_copied, cost=0))
    return model, DerivedSource(block, source.columns, source.header)


def _copied(block: Block) -> list[Block]:
    return [block.on_host()]


def _fresh_labels(template: BaseMixture, source: DerivedSource, seed: int) -> Array:
    return clone(template).set_params(random_state=seed)._fit(source, USUAL_EFFORT)._assign(source)


def _classes(model: Any, X: Any, sample_weight: Any) -> Classes:
    model, source = _with_rows(model, X, sample_weight)
    densities, first_step = model._densities(), None
    if math.isclose(getattr(model, "_stream", {}).get("weight", 0), source.totals.weight):
        letters = covariance_model(model._fitted_type()).letters
        first_step = FirstStep(source.block, densities, letters, model._n_parameters())
    chances = scoring.evaluate(source, densities, PROBABILITIES)
    return Classes.of(chances, source.weights, len(model.weights_), first_step)
