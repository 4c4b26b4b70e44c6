"""The defaults find the real groups, whatever ties, outliers or width a table has."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.mixture import GaussianMixture
from support import assert_close, assert_recovers, blobs

from gmm_em import EMGaussianMixture, EMGaussianMixtureIC

SEEDS = range(3)
TIED_COLUMNS = {
    "flag": lambda rng, n: rng.integers(2, size=n),
    "rare flag": lambda rng, n: rng.random(n) < 0.05,
    "year": lambda rng, n: rng.integers(2007, 2010, n),
    "rating": lambda rng, n: rng.integers(1, 6, n),
    "count": lambda rng, n: rng.poisson(1.5, n),
    "logged count": lambda rng, n: np.log1p(rng.poisson(1.5, n)),
    "often zero": lambda rng, n: rng.gamma(3, 20, n) * (rng.random(n) < 0.5),
}


def fit(X, k, seed=0, **options):
    return EMGaussianMixture(k, random_state=seed, **options).fit(X)


@pytest.mark.parametrize("kind", TIED_COLUMNS)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_tied_column_leaves_the_groups(kind, seed):
    X, truth = blobs(600, gap=4.5, seed=seed)
    model = fit(np.c_[X, TIED_COLUMNS[kind](np.random.default_rng(seed), len(X))], 3, seed)
    assert_recovers(model.labels_, fit(X, 3, seed).labels_, 0.9)
    assert np.diff(model.lower_bounds_).min(initial=0) > -1e-9
    assert_recovers(model.labels_, truth, 0.8)


@pytest.mark.parametrize("seed", SEEDS)
def test_iris_beside_a_coin_flip(seed):
    X, species = load_iris(return_X_y=True)
    coin = np.random.default_rng(seed).integers(2, size=len(X))
    assert_recovers(fit(np.c_[X, coin], 3, seed).labels_, species, 0.8)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_flag_that_other_columns_follow_is_a_group(seed):
    rng = np.random.default_rng(seed)
    has_plan = rng.random(1000) < 0.3
    X = np.c_[has_plan, has_plan * rng.poisson(30, 1000), rng.normal(size=(1000, 4))]
    assert_recovers(fit(X, 2, seed).labels_, has_plan)


def test_a_typing_error_scores_as_odd():
    X = blobs(5000)[0]
    X[7, 1] *= 1000
    scores = fit(X, 4).score_samples(X)
    assert scores[7] < np.quantile(scores, 0.005)


def test_a_wide_table_keeps_its_groups_and_scores_held_out_rows():
    X, digits = load_digits(return_X_y=True)
    model, peer = fit(X[:500], 10), GaussianMixture(10, random_state=0).fit(X[:500])
    assert_recovers(model.labels_, digits[:500], 0.55)
    assert model.score(X[500:]) > peer.score(X[500:])


def test_plenty_of_rows_give_plain_maximum_likelihood():
    X = blobs(3000)[0]
    model = fit(X, 3)
    plain = fit(X, 3, init_params=model.mixture_, reg_covar=0, tol=1e-13)
    assert_close(model.covariances_, plain.covariances_, 1e-5)


def test_one_component_is_the_samples_own():
    X = np.c_[load_iris().data[:12, :3], np.arange(12) % 2]
    model = fit(X, 1)
    assert_close(model.means_[0], X.mean(axis=0))
    assert_close(model.covariances_[0], np.cov(X.T, bias=True))


@pytest.mark.parametrize("seed", range(5))
def test_a_richer_model_finds_what_a_simpler_one_does(seed):
    rng = np.random.default_rng(seed)
    truth = np.arange(900) % 3
    sheets = np.c_[rng.normal(0, 10, (900, 2)), rng.normal(truth, 0.1)]
    X = sheets @ np.linalg.qr(rng.normal(size=(3, 3))).Q
    assert_recovers(fit(X, 3, seed).labels_, truth)


@pytest.mark.parametrize(("k", "seed"), [*((30, seed) for seed in range(5)), (300, 0)])
def test_separated_clusters_are_all_found(k, seed):
    centres = 12.0 * np.column_stack(np.divmod(np.arange(k), 18))
    X, truth = make_blobs(100 * k, centers=centres, random_state=seed)
    assert_recovers(fit(X, k, seed).labels_, truth, 0.999)


def test_later_batches_do_not_let_a_flag_take_over():
    X = np.c_[blobs(2000, gap=3)[0], np.random.default_rng(0).random(2000) < 0.3]
    model = fit(X, 3)
    labels = model.labels_
    for _ in range(40):
        model.partial_fit(X)
    assert_recovers(model.predict(X), labels, 0.95)
    for k, variance in enumerate(model.covariances_[:, 3, 3]):
        assert variance == pytest.approx(X[labels == k, 3].var(), rel=0.05)


def test_a_sweep_does_not_memorise_a_small_table():
    X = np.random.default_rng(0).normal(size=(32, 11)).round(1)
    X[:, 7:] = X[:, 7:] > 0
    assert EMGaussianMixtureIC(random_state=0).fit(X).n_parameters_ < X.size / 3


def test_a_sweep_warns_when_the_largest_count_wins(X):
    with pytest.warns(UserWarning, match="2, is the largest that was tried"):
        EMGaussianMixtureIC([1, 2], random_state=0).fit(X)
