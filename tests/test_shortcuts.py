"""What the "auto" settings leave undone changes the time, and not the answer."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import load_sample_image, make_blobs
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.mixture import GaussianMixture
from support import CLASSIC, assert_close, assert_recovers, assert_same_model, blobs, random_mixture
from threadpoolctl import threadpool_limits

from gmm_em import EMGaussianMixture
from gmm_em._backends import passes
from gmm_em._backends.shortlists import Shortlisted, shortlists_pay
from gmm_em._data.blocks import Block
from gmm_em._data.in_memory import ArraySource


def still_to_gain(model, X):
    end = EMGaussianMixture(**model.get_params() | {"init_params": model.mixture_, "tol": 1e-11})
    return end.set_params(accelerate=True).fit(X).score(X) - model.score(X)


@pytest.mark.parametrize("kind", CLASSIC)
def test_plain_groups_are_fitted_to_their_optimum(kind):
    X, labels = blobs(60_000, k=4, gap=14)
    model = EMGaussianMixture(4, covariance_type=kind, random_state=0).fit(X)
    assert_recovers(model.labels_, labels, 0.999)
    assert still_to_gain(model, X) < 1e-6


@pytest.mark.parametrize("d", [1, 3])
def test_overlapping_groups_need_fewer_passes_than_from_k_means(d):
    X = blobs(300_000, d, gap=2.5)[0]
    model = EMGaussianMixture(3, random_state=0).fit(X)
    assert model.n_iter_ < EMGaussianMixture(3, init_params="kmeans", random_state=0).fit(X).n_iter_
    assert still_to_gain(model, X) < 1e-4


def test_spare_components_are_not_followed_for_long():
    X, held_out = np.split(blobs(80_000, 4, 2)[0], 2)
    model = EMGaussianMixture(7, random_state=0).fit(X)
    n_iter, score = model.n_iter_, model.score(held_out)
    model.set_params(warm_start=True, tol=1e-9, accelerate=True).fit(X)
    assert n_iter < model.n_iter_
    assert score > model.score(held_out) - 1e-3


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_tables_groups_are_found_in_any_units(kind, seed):
    X, labels = make_blobs(120, 250, centers=4, center_box=(-1, 1), random_state=seed)
    model = EMGaussianMixture(4, covariance_type=kind, random_state=seed)
    assert_recovers(model.fit_predict(X * np.logspace(-3, 3, 250)), labels)


def test_many_components_on_groups_of_every_size_beat_the_peer_in_the_mean():
    gains = []
    for rng in map(np.random.default_rng, range(6)):
        X, held_out = np.split(rng.normal(size=(8000, 12)) * rng.lognormal(size=(8000, 1)), 2)
        ours, peer = (
            make(64, covariance_type="diag", random_state=0).fit(X)
            for make in (EMGaussianMixture, GaussianMixture)
        )
        gains.append(ours.score(held_out) - peer.score(held_out))
    assert np.mean(gains) > 0


def uneven_groups(k, d, seed):
    """Of 30 to 600 rows each, at least 12 deviations apart."""
    rng = np.random.default_rng(seed)
    means, sizes = rng.normal(size=(k, d)), np.geomspace(30, 600, k).astype(int)
    labels = rng.permutation(np.arange(k).repeat(sizes))
    return means[labels] * 12 / pdist(means).min() + rng.normal(size=(len(labels), d)), labels


@pytest.mark.parametrize(
    ("k", "d", "kind"), [(48, 50, "diag"), (100, 10, "full"), (100, 2, "full")]
)
@pytest.mark.parametrize("seed", range(2))
def test_many_uneven_groups_are_all_found(k, d, kind, seed):
    X, labels = uneven_groups(k, d, seed)
    found = EMGaussianMixture(k, covariance_type=kind, random_state=seed).fit_predict(X)
    assert_recovers(found, labels, 0.999)


def test_a_random_text_column_leaves_many_groups():
    X, labels = uneven_groups(60, 4, 0)
    table = pd.DataFrame(X, columns=list("abcd")).assign(e=np.resize(list("wxyz"), len(X)))
    assert_recovers(EMGaussianMixture(60, random_state=0).fit_predict(table), labels, 0.999)


@pytest.mark.parametrize("d", [2, 10])
@pytest.mark.parametrize("seed", range(3))
def test_several_rare_groups_each_get_a_component(d, seed):
    sizes = [50_000, 30_000, 10_000, 40, 25, 15]
    labels = np.arange(6).repeat(sizes)
    X = 15 * labels[:, None] + np.random.default_rng(seed).normal(size=(len(labels), d))
    assert np.bincount(EMGaussianMixture(6, random_state=seed).fit_predict(X)).tolist() == sizes


def patches(n):
    image = load_sample_image("china.jpg").astype(float)
    X = extract_patches_2d(image, (3, 3), max_patches=n, random_state=0).reshape(n, -1)
    return X + np.random.default_rng(0).uniform(-0.5, 0.5, X.shape)


def test_components_that_cover_a_cloud_beat_the_peer_in_fewer_exact_passes():
    X, held_out = np.split(patches(16_000), [12_000])
    model = EMGaussianMixture(200, covariance_type="diag", random_state=0).fit(X)
    assert model.lower_bound_ <= model.score(X) < model.lower_bound_ + 0.2
    peer = GaussianMixture(200, covariance_type="diag", random_state=0).fit(X)
    assert model.score(held_out) > peer.score(held_out)
    assert model.n_iter_ < peer.n_iter_


def test_components_of_one_row_still_leave_fewer_exact_passes_than_the_peer_takes():
    ours, peer = (
        make(600, covariance_type="diag", random_state=0).fit(patches(12_000))
        for make in (EMGaussianMixture, GaussianMixture)
    )
    assert ours.n_iter_ < peer.n_iter_


def test_many_components_fit_alike_on_any_threads_and_from_any_layout():
    X = np.round(patches(12_000))
    model = EMGaussianMixture(200, covariance_type="diag", random_state=0)
    expected = model.fit(X).means_
    with threadpool_limits(1):
        np.testing.assert_array_equal(model.fit(X).means_, expected)
    np.testing.assert_array_equal(model.fit(np.asfortranarray(X, np.int16)).means_, expected)


def test_a_gap_that_the_subsample_missed_leaves_many_groups():
    X, labels = uneven_groups(100, 10, 0)
    X[-1, 0] = np.nan
    assert_recovers(EMGaussianMixture(100, random_state=0).fit_predict(X), labels, 0.999)


def test_many_overlapping_groups_fit_as_well_as_the_peers_in_the_mean():
    gains = []
    for seed in range(3):
        X = make_blobs(50_000, 20, centers=64, center_box=(-2, 2), random_state=seed)[0]
        ours, peer = (
            make(64, covariance_type="diag", random_state=0).fit(X[:30_000])
            for make in (EMGaussianMixture, GaussianMixture)
        )
        gains.append(ours.score(X[30_000:]) - peer.score(X[30_000:]))
    assert np.mean(gains) > 0


def test_shortlists_give_way_to_exact_passes_where_every_component_matters():
    mixture = random_mixture(200, 20, "diag", spread=0.1)
    source, densities = (
        ArraySource(Block(mixture.sample(5000, 0)[0])),
        mixture._parameters.densities,
    )
    assert shortlists_pay(source.block, densities)
    found = Shortlisted(source).expect(densities, np.zeros(1), True)
    assert found.log_likelihood == passes.expect(source, densities).log_likelihood


def test_none_of_many_components_is_left_empty():
    X = patches(20_000)
    model = EMGaussianMixture(400, covariance_type="spherical", random_state=0).fit(X)
    assert model.weights_.min() * len(X) > 0.5


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_wide_covariances_fit_as_the_peers_do_on_any_threads(kind):
    X = blobs(900, 170, 2, gap=12)[0]
    options = {
        "covariance_type": kind,
        "random_state": 0,
        "init_params": "kmeans",
        "reg_covar": 1e-3,
        "tol": 1e-3,
    }
    model = EMGaussianMixture(2, **options).fit(X)
    assert_same_model(model, GaussianMixture(2, **options).fit(X))
    with threadpool_limits(1):
        assert_same_model(EMGaussianMixture(2, **options).fit(X), model, 0)


def test_a_wide_covariance_rests_on_the_floor_where_columns_repeat():
    X = blobs(3000, 170, 1)[0]
    X[:, -1], X[:, -2] = X[:, 0], 5.0
    model = EMGaussianMixture().fit(X)
    assert_close(model.covariances_[0], np.cov(X.T, bias=True), 1e-4)
    assert_close(model.covariances_[0] @ model.precisions_[0], np.eye(170), 1e-6)
    with pytest.raises(ValueError, match="ill-defined"):
        EMGaussianMixture(reg_covar=0).fit(X)


@pytest.mark.parametrize("wild", [1e15, 9.97e36, 1e160])
def test_one_wild_value_leaves_many_groups(wild):
    X, labels = make_blobs(8000, 12, centers=64, random_state=0)
    X[1234, 3] = wild
    assert_recovers(EMGaussianMixture(65, random_state=0).fit_predict(X), labels, 0.99)
