"""VariationalGaussianMixture beside BayesianGaussianMixture, and its own defaults."""

import pickle

import dask.array as da
import numpy as np
import plain_em
import pytest
from devices import strict
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.mixture import BayesianGaussianMixture
from support import (
    CLASSIC,
    assert_close,
    assert_recovers,
    assert_same_model,
    blobs,
    random_mixture,
    with_gaps,
)

from gmm_em import EMGaussianMixture, VariationalGaussianMixture

WEIGHT_PRIORS = ("dirichlet_process", "dirichlet_distribution")
SCALES = {"full": np.eye(3) + 1, "tied": np.eye(3) + 1, "diag": [1.0, 2, 3], "spherical": 2.0}


def twins(kind="full", **options):
    options = {"n_components": 5, "random_state": 0, "covariance_type": kind} | options
    peer = BayesianGaussianMixture(**options)
    return VariationalGaussianMixture(**peer.get_params()), peer


def assert_agree(ours, peer, X, tolerance=1e-8):
    assert (ours.n_iter_, ours.converged_) == (peer.n_iter_, peer.converged_)
    for name in vars(peer):
        if name.endswith("_"):
            actual, expected = (np.array(getattr(m, name), float) for m in (ours, peer))
            # For "tied", the peer wraps each bound in an array.
            assert_close(
                actual, expected.reshape(actual.shape) if "bound" in name else expected, tolerance
            )
    for name in "predict", "predict_proba", "score_samples", "score", "_estimate_log_prob":
        assert_close(getattr(ours, name)(X), getattr(peer, name)(X), tolerance)


def fit(X, k=10, **options):
    return VariationalGaussianMixture(k, **{"random_state": 0} | options).fit(X)


@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random", "random_from_data"])
@pytest.mark.parametrize("weight_prior", WEIGHT_PRIORS)
@pytest.mark.parametrize("kind", CLASSIC)
def test_same_fit(kind, weight_prior, init, X):
    if kind == "tied" and init in ("k-means++", "random_from_data"):
        pytest.skip("The peer's start is not centred there; see docs/switching.md.")
    ours, peer = twins(kind, weight_concentration_prior_type=weight_prior, init_params=init)
    assert_close(ours.fit_predict(X), peer.fit_predict(X), 0)
    assert_agree(ours, peer, X)
    assert type(ours.weight_concentration_) is type(peer.weight_concentration_)


@pytest.mark.parametrize("kind", CLASSIC)
def test_same_fit_with_every_prior_given_and_a_warm_start(kind, X):
    ours, peer = twins(
        kind,
        weight_concentration_prior=3.0,
        mean_precision_prior=0.2,
        mean_prior=[1, 2, 3],
        degrees_of_freedom_prior=6.5,
        covariance_prior=SCALES[kind],
        reg_covar=0.1,
        n_init=2,
        max_iter=7,
        warm_start=True,
    )
    for rows in X, X, X[:150]:
        assert_agree(ours.fit(rows), peer.fit(rows), X)


def test_same_fit_with_a_constant_column(X):
    X = np.c_[X, np.zeros(len(X))]
    ours, peer = twins(n_components=3)
    assert_agree(ours.fit(X), peer.fit(X), X)


@pytest.mark.parametrize("kind", CLASSIC)
def test_conversion_and_storage(kind, X, tmp_path):
    model = fit(X, 5, covariance_type=kind)
    peer = model.to_sklearn()
    assert type(peer) is BayesianGaussianMixture
    model.save(tmp_path / "model")
    for copy in (
        model,
        VariationalGaussianMixture.from_sklearn(peer),
        VariationalGaussianMixture.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_agree(copy, peer, X)
        assert copy.bic(X) == pytest.approx(model.bic(X))
    with pytest.raises(ValueError, match=r"with VariationalGaussianMixture\.load"):
        EMGaussianMixture.load(tmp_path / "model")


@pytest.mark.parametrize("n", [1000, 30_000])
@pytest.mark.parametrize("k", range(1, 6))
@pytest.mark.parametrize("weight_prior", WEIGHT_PRIORS)
def test_spare_components_end_empty(weight_prior, k, n):
    X, truth = blobs(n, k=k, seed=k)
    model = fit(X, weight_concentration_prior_type=weight_prior)
    assert np.count_nonzero(model.weights_ > 0.01) == k
    assert_recovers(model.labels_, truth, 0.9)


@given(st.sampled_from(CLASSIC), st.integers(1, 4), st.booleans(), st.integers(0, 999))
def test_the_bound_never_falls(kind, d, has_gaps, seed):
    X = with_gaps(random_mixture(3, d, seed=seed).sample(200, seed)[0], 0.1 * has_gaps)
    model = fit(X, 5, covariance_type=kind, init_params="kmeans", random_state=seed)
    assert np.diff(model.lower_bounds_).min(initial=0) > -1e-9


@pytest.mark.parametrize("kind", CLASSIC[:3])
def test_units_and_redundant_columns_do_not_matter(kind):
    X, truth = blobs()
    scale = np.array([1e-7, 1, 1e6])
    model, scaled = (fit(rows, covariance_type=kind) for rows in (X, X * scale))
    assert_close(scaled.means_ / scale, model.means_, 1e-5)
    redundant = np.c_[X, X[:, 0] * (kind != "diag"), np.ones((400, 4))]
    assert_recovers(fit(redundant, covariance_type=kind).labels_, truth)


@pytest.mark.parametrize("kind", CLASSIC)
def test_every_source_gives_the_same_fit(kind, X, tmp_path):
    counts = np.arange(len(X)) % 3
    options = {"covariance_type": kind, "tol": 1e-10, "accelerate": True}
    model = fit(rows := X.repeat(counts, axis=0), 4, **options)
    np.save(tmp_path / "rows.npy", rows)
    for other in (
        clone(model).fit(X, sample_weight=counts),
        clone(model).fit(np.load(tmp_path / "rows.npy", mmap_mode="r")),
        clone(model).fit(da.from_array(rows, (150, -1))),
        clone(model).fit(strict(rows)),
        clone(model).fit_batches(np.array_split(rows, 3)),
    ):
        assert_same_model(other, model, 1e-5)
        assert other.lower_bound_ == pytest.approx(model.lower_bound_)


def test_gaps_labels_and_online_steps():
    X, truth = blobs(3000)
    model = fit(holes := with_gaps(X, 0.1))
    assert np.count_nonzero(model.weights_ > 0.01) == 3
    assert_close(model.impute(holes[:50]), plain_em.imputed(holes[:50], model.mixture_), 1e-2)
    labels = np.where(np.arange(3000) < 60, truth, -1)
    assert (
        np.mean(clone(model).set_params(n_components=3).fit_predict(X, labels=labels) == truth)
        > 0.98
    )
    online = clone(model)
    for batch in np.split(X, 6):
        online.partial_fit(batch)
    assert online.score(X) > fit(X).score(X) - 0.01
    assert online.mean_precision_.sum() == pytest.approx(3000 + 10 * online.mean_precision_prior_)


@pytest.mark.parametrize(
    "options",
    [
        {"covariance_type": "VEV"},
        {"weight_concentration_prior_type": "flat"},
        {"weight_concentration_prior": 0},
        {"mean_precision_prior": -1},
        {"mean_prior": [0, 0]},
        {"mean_prior": [0, 0, np.nan]},
        {"degrees_of_freedom_prior": 2},
        {"covariance_prior": np.eye(2)},
        {"covariance_prior": -np.eye(3)},
        {"covariance_prior": [1, -1, 1], "covariance_type": "diag"},
        {"covariance_prior": -1.0, "covariance_type": "spherical"},
    ],
)
def test_bad_priors_are_refused_as_the_peer_refuses_them(options, X):
    with pytest.raises(ValueError) as theirs:  # noqa: PT011
        BayesianGaussianMixture(**options).fit(X)
    with pytest.raises(ValueError, match=next(iter(options))) as ours:
        VariationalGaussianMixture(**options).fit(X)
    assert isinstance(ours.value, TypeError) == isinstance(theirs.value, TypeError)


def test_a_posterior_of_the_wrong_length_is_refused(X):
    model = VariationalGaussianMixture(3, random_state=0).fit(X)
    model.weight_concentration_ = tuple(own[:2] for own in model.weight_concentration_)
    model.mean_precision_ = model.mean_precision_[:2]
    model.degrees_of_freedom_ = model.degrees_of_freedom_[:2]
    with pytest.raises(ValueError, match="shape"):
        model.predict(X)
