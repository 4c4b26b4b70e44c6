"""With explicit values we give GaussianMixture's fit, except for its plain bugs."""

import re

import numpy as np
import plain_em
import pytest
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from support import CLASSIC, PARAMETERS, assert_close, assert_same_model, blobs

from gmm_em import EMGaussianMixture, Mixture
from gmm_em._backends.records import FitError
from gmm_em._starts.named import NAMED_STARTS

SINGLE_ROWS = ("k-means++", "random_from_data")
pytestmark = pytest.mark.parametrize("kind", CLASSIC)


def twins(kind, **options):
    peer = GaussianMixture(**{"n_components": 3, "random_state": 0} | options, covariance_type=kind)
    return EMGaussianMixture(**peer.get_params()), peer


def assert_agree(ours, peer, X, tolerance=1e-8, first_bound=0):
    assert (ours.n_iter_, ours.converged_) == (peer.n_iter_, peer.converged_)
    pairs = [(getattr(ours, name), getattr(peer, name)) for name in PARAMETERS]
    for name in "predict", "predict_proba", "score_samples":
        pairs.append((getattr(ours, name)(X), getattr(peer, name)(X)))
    for actual, expected in pairs:
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, tolerance)
    assert_close(ours.lower_bounds_[first_bound:], peer.lower_bounds_[first_bound:], tolerance)
    assert ours.lower_bound_ == pytest.approx(peer.lower_bound_, rel=tolerance)
    for name in "score", "aic", "bic":
        assert type(getattr(ours, name)(X)) is float
        assert_close(getattr(ours, name)(X), getattr(peer, name)(X), tolerance)


@pytest.mark.parametrize(
    ("dtype", "tolerance", "n_init"),  # In float32 the peer's rounding picks among tied starts.
    [(np.float64, 1e-8, 1), (np.float64, 1e-8, 3), (np.float32, 2e-3, 1)],
)
@pytest.mark.parametrize("init", ["kmeans", "random", *SINGLE_ROWS])
def test_same_fit(kind, init, dtype, tolerance, n_init):
    X = (blobs(gap=4)[0] - 3).astype(dtype)
    ours, peer = twins(kind, init_params=init, n_init=n_init, reg_covar=1e-2)
    labels = ours.fit_predict(X)
    if kind == "tied" and init in SINGLE_ROWS:  # The peer's start is not centred: give it ours.
        state, runs = np.random.RandomState(0), []
        for _ in range(n_init):
            start = twins(kind, init_params=init, reg_covar=1e-2, max_iter=0, random_state=state)
            means = start[1].fit(X).means_
            given = {"weights_init": np.full(3, 1 / 3, dtype), "means_init": means}
            given["precisions_init"] = np.eye(3, dtype=dtype) * 100
            runs.append(twins(kind, reg_covar=1e-2, **given)[1].fit(X))
        peer = max(runs, key=lambda run: run.lower_bound_)
    else:
        peer.fit(X)
    assert_agree(ours, peer, X, tolerance, first_bound=int(init in SINGLE_ROWS))
    np.testing.assert_array_equal(labels, peer.predict(X))
    np.testing.assert_array_equal(ours.labels_, labels)


@pytest.mark.parametrize(("d", "k"), [(1, 2), (2, 2), (20, 5)])
def test_same_fit_at_the_peers_defaults_over_many_blocks(kind, d, k):
    X = blobs(30_000, d, k, gap=3)[0]
    ours, peer = twins(kind, n_components=k)
    assert_agree(ours.fit(X), peer.fit(X), X)


@pytest.mark.parametrize("d", [8, 40])
def test_same_fit_on_clusters_far_apart(kind, d):
    X = blobs(6000, d, 8, gap=25)[0]
    ours, peer = twins(kind, n_components=9)
    assert_agree(ours.fit(X), peer.fit(X), X)


@pytest.mark.parametrize("names", ["w", "m", "p", "wm", "mp", "wmp"])
def test_given_initial_parameters(kind, names, X):
    source = twins(kind, random_state=1, max_iter=1)[1].fit(X[:30])
    given = {
        "weights_init": [0.2, 0.3, 0.5],
        "means_init": source.means_,
        "precisions_init": source.precisions_,
    }
    ours, peer = twins(kind, **{name: value for name, value in given.items() if name[0] in names})
    assert_agree(ours.fit(X), peer.fit(X), X)


def test_warm_start(kind):
    X = blobs(gap=3)[0]
    ours, peer = twins(kind, warm_start=True, max_iter=1, n_init=2)
    for _ in range(15):
        assert_agree(ours.fit(X), peer.fit(X), X)
    assert ours.converged_


def test_no_iterations(kind, X):
    ours, peer = twins(kind, max_iter=0, n_init=2)
    assert_agree(ours.fit(X), peer.fit(X), X)


def test_a_shared_random_state_is_used_alike(kind, X):
    states = np.random.RandomState(3), np.random.RandomState(3)
    twins(kind, random_state=states[0])[0].fit(X)
    twins(kind, random_state=states[1])[1].fit(X)
    assert states[0].rand() == states[1].rand()


@pytest.mark.parametrize("verbose", [0, 1, 2])
def test_verbose(kind, verbose, capsys):
    outputs = []
    for model in twins(kind, verbose=verbose, verbose_interval=2, n_init=2):
        model.fit(blobs(gap=2)[0])
        outputs.append(re.sub(r"[\d.]+s\b", "", capsys.readouterr().out))
    assert outputs[0] == outputs[1]


def test_running_out_of_iterations_warns(kind, X):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        twins(kind, max_iter=1)[0].fit(X)


def test_a_start_far_from_tight_data_loses_no_digits(kind):
    X = 1.7e9 + blobs(k=1)[0]
    model = twins(kind, n_components=1, means_init=np.zeros((1, 3)), max_iter=1, reg_covar=0)[0]
    expected = twins(kind, n_components=1, reg_covar=0)[1].fit(X - 1.7e9).covariances_
    assert_close(model.fit(X).covariances_, expected)


def test_tight_clusters_far_apart_lose_no_digits(kind):
    X, labels = blobs(gap=0)
    far = X + 1e8 * labels[:, None]
    near = far - (1e8 - 100) * labels[:, None]
    far_fit, near_fit = (
        twins(kind, means_init=[[0] * 3, [gap] * 3, [2 * gap] * 3])[0].fit(rows)
        for rows, gap in ((far, 1e8), (near, 100))
    )
    assert_close(far_fit.covariances_, near_fit.covariances_)
    assert_close(far_fit.score_samples(far), near_fit.score_samples(near), 1e-7)


def test_long_float32_columns(kind):
    X = (300 + blobs(1_000_000, 2, 1)[0]).astype(np.float32)
    model = twins(kind, n_components=1, init_params="random_from_data")[0]
    wide = twins(kind, n_components=1, init_params="random_from_data")[0].fit(X.astype(float))
    assert_same_model(model.fit(X), wide, 1e-6)


@pytest.mark.parametrize("init", SINGLE_ROWS)
def test_a_start_from_single_rows_is_a_mixture(kind, init, X):
    model = twins(kind, init_params=init, max_iter=0)[0].fit(X + 50)
    assert_close(model.weights_, np.full(3, 1 / 3))
    assert model.covariances_.max() == pytest.approx(1e-6)


def test_an_empty_component_keeps_its_mean(kind, X):
    means = [[6, 0, 0], [6, 6, 3], [1e4, 1e4, 1e4]]
    model = twins(kind, means_init=means)[0].fit(X)
    np.testing.assert_array_equal(model.means_[2], means[2])
    assert model.weights_[2] < 1e-15


def test_a_starved_component_is_summed_exactly(kind):
    X = blobs(d=1, k=1)[0] - 6
    start = Mixture([0.5, 0.5], [0, 10.5], [1] * (1 if kind == "tied" else 2), kind)
    model = EMGaussianMixture(2, covariance_type=kind, init_params=start, reg_covar=0, max_iter=1)
    expected = plain_em.step(X, start)
    assert 0 < expected.weights[1] < 1e-10
    assert_close(model.fit(X).covariances_, expected.covariances, 1e-12)


def test_a_failed_start_is_dropped(kind, X, monkeypatch):
    state = np.random.RandomState(0)
    second = [twins(kind, random_state=state)[0].fit(X) for _ in range(2)][1]
    real, failures = NAMED_STARTS["kmeans"], [FitError("first")]

    def fragile(starter):
        start = real(starter)
        if failures:
            raise failures.pop()
        return start

    monkeypatch.setitem(NAMED_STARTS, "kmeans", fragile)
    assert_same_model(twins(kind, n_init=2)[0].fit(X), second, 0)
    assert not failures
    with pytest.raises(ValueError, match="ill-defined"):
        twins(kind, reg_covar=0, n_init=3)[0].fit(np.repeat(X[:3], 5, axis=0))


def test_attributes_are_read_as_they_stand(kind, X):
    ours, peer = (model.fit(X) for model in twins(kind))
    for model in ours, peer:
        model.means_[0] += 1
        model.weights_ = np.array([0.9, 0.1, 0.0])
        if kind in ("full", "tied"):  # The recipe that people use gives the other triangle.
            model.precisions_cholesky_ = np.linalg.cholesky(model.precisions_ * 2)
        else:
            model.precisions_cholesky_ *= 2
    with np.errstate(divide="ignore"):
        for rows in X, X[:1]:
            assert_close(ours.score_samples(rows), peer.score_samples(rows))
    np.testing.assert_array_equal(ours.mixture_.means, ours.means_)

    blank = EMGaussianMixture(3, covariance_type=kind)
    for name in PARAMETERS:
        setattr(blank, name, getattr(ours, name))
    assert blank.bic(X) == ours.bic(X)


def test_samples_follow_the_model_in_any_slice(kind, X):
    model = twins(kind)[0].fit(X)
    rows, labels = model.sample(400_000)
    assert_close(np.bincount(labels[:5000]) / 5000, model.weights_, 0.08)
    refit = twins(kind, reg_covar=0, max_iter=0)[0].fit(rows, labels=labels)
    assert_same_model(refit, model, 0.02)


def test_samples_follow_the_random_state_and_dtype(kind, X):
    model = twins(kind)[0].fit(X.astype(np.float32))
    rows, labels = model.sample(5)
    assert (rows.dtype, labels.dtype) == (np.float32, np.int64)
    np.testing.assert_array_equal(model.sample(5)[0], rows)
    np.testing.assert_array_equal(model.sample(5, random_state=0)[0], rows)
    assert not np.array_equal(model.sample(5, random_state=1)[0], rows)


def test_far_points(kind, X):
    model = twins(kind)[0].fit(X)
    direction = np.array([[1.0, -2, 0.5], [-1, 0.3, 2]])
    expected = model.predict_proba(direction * 1e5)
    for scale in 1e20, 1e150, 1e200, 8e307:
        assert_close(model.predict_proba(direction * scale), expected)
        np.testing.assert_array_equal(model.predict(direction * scale), expected.argmax(axis=1))
    single = twins(kind, n_components=1)[0].fit(X)
    truth = multivariate_normal(single.means_[0], single.mixture_.cov()).logpdf(direction * 1e150)
    assert_close(single.score_samples(direction * 1e150), truth)
    assert (model.score_samples(direction * 1e300) == -np.inf).all()


def test_private_methods_that_snippets_call(kind, X):
    ours, peer = (model.fit(X) for model in twins(kind))
    assert ours._n_parameters() == peer._n_parameters()
    for name in "_estimate_log_prob", "_estimate_weighted_log_prob":
        assert_close(getattr(ours, name)(X), getattr(peer, name)(X))


@pytest.mark.parametrize("init", SINGLE_ROWS)
def test_a_start_on_single_rows_agrees_unless_a_row_is_equally_far_from_two(kind, init):
    """The peer's rounding decides such a row, so iris is jittered to have none."""
    if kind == "tied":
        pytest.skip("The peer's start is not centred there; see docs/switching.md.")
    X = load_iris().data + np.random.default_rng(0).uniform(-0.05, 0.05, (150, 4))
    for seed in range(10):
        ours, peer = twins(kind, init_params=init, random_state=seed)
        assert_agree(ours.fit(X), peer.fit(X), X, first_bound=1)
