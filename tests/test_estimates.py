"""What a default fit reports is the rows' own, and what it finds survives awkward columns."""

import numpy as np
import pytest
from support import assert_close, assert_recovers, blobs

from gmm_em import EMGaussianMixture, EMGaussianMixtureIC, VariationalGaussianMixture, bootstrap

SEEDS = range(3)
COLUMNS = {
    "rare flag": lambda rng, n: rng.random(n) < 0.02,
    "coarsely rounded": lambda rng, n: rng.normal(0, 0.3, n).round(),
    "year": lambda rng, n: rng.integers(2020, 2023, n),
    "often zero": lambda rng, n: rng.gamma(3, 20, n) * (rng.random(n) < 0.3),
}


def fit(X, k, seed=0, **options):
    return EMGaussianMixture(k, random_state=seed, **options).fit(X)


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_plain_groups_have_their_own_moments(column, kind):
    X, truth = blobs(6000, gap=12)
    X = np.c_[X, COLUMNS[column](np.random.default_rng(1), len(X))]
    model = fit(X, 3, covariance_type=kind)
    assert_recovers(model.labels_, truth, 0.999)
    for k, (mean, covariance) in enumerate(zip(model.means_, model.covariances_, strict=True)):
        rows = X[model.labels_ == k]
        variances = covariance.diagonal() if kind == "full" else covariance
        np.testing.assert_allclose(variances, rows.var(axis=0), rtol=0.02)
        np.testing.assert_allclose(mean, rows.mean(axis=0), atol=1e-3)


def test_a_flags_variance_has_a_real_interval():
    X = np.c_[blobs(3000, k=2, gap=12)[0], np.random.default_rng(0).random(3000) < 0.02]
    low, high = bootstrap(fit(X, 2), X, 199, random_state=0).confidence_interval(0.99)
    assert (low.covariances[:, 3, 3] < 0.02 * 0.98).all()
    assert (high.covariances[:, 3, 3] > 0.02 * 0.98).all()


def test_an_exact_relation_between_whole_numbers_is_imputed():
    a = np.random.default_rng(0).integers(10, size=1000) + np.repeat([0, 40], 500)
    model = fit(np.c_[a, 2 * a], 2)
    assert_close(model.impute(np.array([[7, np.nan], [41, np.nan]]))[:, 1], [14, 82], 2e-4)


def test_a_flag_wins_no_component_in_a_sweep():
    X = np.c_[blobs(900, k=2)[0], np.random.default_rng(0).random(900) < 0.3]
    assert EMGaussianMixtureIC(range(1, 6), random_state=0).fit(X).best_params_["n_components"] == 2


@pytest.mark.parametrize("seed", SEEDS)
def test_a_compact_group_inside_a_wide_one(seed):
    rng, truth = np.random.default_rng(seed), np.repeat([0, 1, 2], [500, 120, 400])
    X = rng.normal(size=(1020, 3)) * np.array([4, 0.2, 1])[truth, None]
    X[:, 0] += np.array([0, 2, 25])[truth]
    assert_recovers(fit(X, 3, seed).labels_, truth)


@pytest.mark.parametrize("k", [6, 47, 48])
def test_groups_in_one_column_beside_noise(k):
    rng, truth = np.random.default_rng(k), np.arange(100 * k) % k
    X = np.c_[rng.normal(15 * truth), rng.normal(size=(len(truth), 10 if k == 6 else 2))]
    assert_recovers(fit(X, k).labels_, truth)


@pytest.mark.parametrize("seed", SEEDS)
def test_answers_as_numbers_give_their_latent_classes(seed):
    rng, truth = np.random.default_rng(seed), np.arange(1500) % 3
    X = rng.random((1500, 12)) < rng.choice([0.15, 0.85], (3, 12))[truth]
    classes = fit(X, 3, seed, categorical_features=range(12)).labels_
    assert_recovers(fit(X, 3, seed).labels_, classes, 0.9)


@pytest.mark.parametrize("n_flags", [1, 3])
def test_flags_do_not_make_a_clean_table_noise(n_flags):
    X = np.c_[blobs(1000)[0], np.random.default_rng(0).random((1000, n_flags)) < 0.4]
    assert np.mean(fit(X, 3, noise=True).labels_ < 0) < 0.03


@pytest.mark.parametrize(("n", "d", "gap"), [(100, 2, 8), (600, 30, 100)])
def test_variational_bayes_keeps_far_groups_apart(n, d, gap):
    X, truth = blobs(n, d, gap=gap)
    assert_recovers(VariationalGaussianMixture(6, random_state=0).fit_predict(X), truth)


def test_the_order_of_a_small_tables_rows_does_not_matter():
    X = blobs(gap=2)[0]
    assert_close(fit(X[::-1], 5).means_, fit(X, 5).means_, 1e-6)
