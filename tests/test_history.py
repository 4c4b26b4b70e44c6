"""The history is what was computed, and the floor and the stopping rule answer to all rows."""

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from support import CLASSIC, MODELS, assert_close, assert_recovers, blobs, matrices

from gmm_em import EMGaussianMixture
from gmm_em._models.covariance_models import Full


def fit(X, k, kind="full", **options):
    return EMGaussianMixture(k, covariance_type=kind, random_state=0, **options).fit(X)


@pytest.mark.parametrize("factor", [0.05, 0.9])
@pytest.mark.parametrize("accelerate", [True, False])
def test_a_broken_m_step_is_caught(factor, accelerate, X, monkeypatch):
    start, estimate, calls = fit(X[:200], 3).mixture_, Full.estimate, []

    def broken(*arguments):
        calls.append(1)
        return estimate(*arguments) * (factor if len(calls) > 1 else 1)

    monkeypatch.setattr(Full, "estimate", broken)
    with pytest.warns(ConvergenceWarning, match="fell by"):
        model = fit(X, 3, init_params=start, accelerate=accelerate)
    assert not model.converged_
    assert np.diff(model.lower_bounds_).min() < -0.7 * (1 - factor) ** 2


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_nothing_falls_while_the_floor_binds(kind, dtype):
    X = load_wine().data[:, :5]
    X = np.column_stack([X.round(), X[:, 0].round() - X[:, 1].round(), X[:, 2] > 2.4])
    model = fit(X.astype(dtype), 3, kind, init_params="spread")
    assert model.converged_
    assert np.diff(model.lower_bounds_).min() > (-1e-8 if dtype == np.float64 else -2e-6)


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("n_seen", [15, 400])
@pytest.mark.parametrize("init", ["auto", "kmeans"])
def test_a_scarce_column_gets_its_own_regression(kind, n_seen, init):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 2)) @ [[1, 2], [0, 1]] + [0, 1000]
    X[rng.permutation(len(X))[n_seen:], 1] = np.nan
    x, y = X[~np.isnan(X[:, 1])].T
    slope, intercept = (0, y.mean()) if kind == "diag" else np.polyfit(x, y, 1)
    model = fit(X, 1, kind, init_params=init)
    variance = np.var(y - slope * x) + slope**2 * X[:, 0].var()
    assert matrices(model.mixture_)[0, 1, 1] == pytest.approx(variance, rel=0.01)
    assert model.means_[0, 1] == pytest.approx(intercept + slope * X[:, 0].mean(), abs=0.01)


def test_a_scarce_column_is_fitted_in_each_component():
    X, labels = blobs(60_000, gap=9)
    X[np.random.default_rng(0).permutation(len(X))[90:], 2] = np.nan
    X = np.column_stack([X, blobs(60_000, gap=9)[0][:, 2]])
    model = fit(X, 3, "diag")
    assert_recovers(model.labels_, labels)
    expected = [np.nanvar(X[model.labels_ == k, 2]) for k in range(3)]
    np.testing.assert_allclose(model.covariances_[:, 2], expected, rtol=0.02)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
@pytest.mark.parametrize("options", [{}, {"means_init": [[0, 0], [5e4, 5e4]]}])
def test_a_rare_tight_cluster_keeps_its_width(kind, options):
    rng = np.random.default_rng(0)
    tight = rng.normal(5e4, 0.01, (60, 2))
    model = fit(np.vstack([rng.normal(0, 1000, (100_000, 2)), tight]), 2, kind, **options)
    assert np.trace(matrices(model.mixture_)[1]) == pytest.approx(tight.var(axis=0).sum())


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize(("value", "spread"), [(101_325, 1), (0, 1e-9)])
@pytest.mark.parametrize("size", [1, 600])
def test_a_column_that_starts_constant_can_vary_later(kind, value, spread, size):
    rng = np.random.default_rng(0)
    model = EMGaussianMixture(covariance_type=kind)
    model.partial_fit(np.column_stack([rng.normal(size=50), np.full(50, value)]))
    for batch in rng.normal([0, value], [1, spread], (900 if size == 1 else 5, size, 2)):
        model.partial_fit(batch)
    assert matrices(model.mixture_)[0, 1, 1] == pytest.approx(spread**2, rel=0.25, abs=0)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
@pytest.mark.parametrize("fixed", [(), ["means"]])
def test_equal_means_get_their_own_widths(kind, fixed):
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(0, 1, (4000, 2)), rng.normal(0, 4, (1000, 2))]
    model = fit(X, 2, kind, means_init=np.zeros((2, 2)), fixed=fixed)
    assert_close(np.sqrt(np.sort(matrices(model.mixture_)[:, 0, 0])), [1, 4], 0.05)


@pytest.mark.parametrize("kind", CLASSIC)
def test_equal_means_get_their_own_places(kind):
    X, labels = blobs()
    assert_recovers(fit(X, 3, kind, means_init=[X.mean(axis=0)] * 3).labels_, labels)


def test_twins_and_empty_classes_warn(X):
    given = {"weights_init": [0.3, 0.7], "means_init": X[[0, 0]], "precisions_init": [1, 1]}
    with pytest.warns(ConvergenceWarning, match=r"Components \[0, 1\] are identical"):
        fit(X, 2, "spherical", **given)
    with pytest.warns(ConvergenceWarning, match=r"none has \[1\]"):
        EMGaussianMixture(3).fit(X, labels=2 * (X[:, 1] > 3))
