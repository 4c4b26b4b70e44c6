"""What the "auto" settings leave undone changes the time, and not the answer."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.mixture import GaussianMixture
from support import CLASSIC, assert_recovers, blobs

from gmm_em import EMGaussianMixture
from gmm_em._backends import passes


@pytest.fixture
def rows_read(monkeypatch):
    """The rows and columns of each pass that makes statistics."""
    shapes, expect = [], passes.expect

    def spy(source, *arguments):
        shapes.append((source.totals.n_rows, source.n_features))
        return expect(source, *arguments)

    monkeypatch.setattr(passes, "expect", spy)
    return shapes


def still_to_gain(model, X):
    end = EMGaussianMixture(**model.get_params() | {"init_params": model.mixture_, "tol": 1e-11})
    return end.set_params(accelerate=True).fit(X).score(X) - model.score(X)


@pytest.mark.parametrize("kind", CLASSIC)
def test_plain_groups_need_few_passes(kind, rows_read):
    X, labels = blobs(60_000, k=4, gap=14)
    model = EMGaussianMixture(4, covariance_type=kind, random_state=0).fit(X)
    assert len(rows_read) < 25
    assert rows_read.count(X.shape) <= 3
    assert_recovers(model.labels_, labels, 0.999)
    assert still_to_gain(model, X) < 1e-6


@pytest.mark.parametrize("d", [1, 3])
def test_overlapping_groups_are_mostly_fitted_on_fewer_rows(d, rows_read):
    X = blobs(300_000, d, gap=2.5)[0]
    model = EMGaussianMixture(3, random_state=0).fit(X)
    assert rows_read.count(X.shape) < 20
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
def test_a_wide_table_is_searched_in_few_columns(kind, seed, rows_read):
    X, labels = make_blobs(120, 250, centers=4, center_box=(-1, 1), random_state=seed)
    model = EMGaussianMixture(4, covariance_type=kind, random_state=seed)
    assert_recovers(model.fit_predict(X * np.logspace(-3, 3, 250)), labels)
    assert rows_read.count(X.shape) < 10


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
