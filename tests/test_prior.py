"""The conjugate prior, and adapting a fitted mixture to new rows."""

import pickle

import numpy as np
import plain_em
import pytest
from scipy.stats import dirichlet, invwishart, multivariate_normal
from sklearn.base import clone
from support import (
    CLASSIC,
    MODELS,
    assert_close,
    assert_matches_mclust,
    assert_recovers,
    assert_same_model,
    blobs,
    from_fixed_start,
    matrices,
    random_mixture,
    with_gaps,
)

from gmm_em import EMGaussianMixture, EMGaussianMixtureIC, Prior

STRONG = Prior(np.ones(3), 2.0, np.eye(3) + 0.5, 7, weight_concentration=4)


@pytest.mark.parametrize("name", ["VVV", "EEE", "VVI", "VII"])
def test_the_default_prior_is_mclusts(name):
    assert_matches_mclust("prior", name, prior=Prior())


def test_a_step_is_the_posterior_mode_of_the_plain_statistics(X):
    X, weights = with_gaps(X), np.arange(len(X)) % 3
    model = from_fixed_start("full", prior=STRONG, max_iter=1).fit(X, sample_weight=weights)
    counts, means, scatters, _ = plain_em.moments(X, model.init_params, weights)
    shifts, n = means - 1, counts[:, None, None]
    pulled = 2 * n / (2 + n) * shifts[:, :, None] * shifts[:, None]
    assert_close(model.weights_, (counts + 3) / (counts + 3).sum())
    assert_close(model.means_, 1 + shifts * (counts / (counts + 2))[:, None])
    assert_close(model.covariances_, (STRONG.scale + scatters + pulled) / (n + 7 + 3 + 2))


def test_the_history_is_the_log_posterior(X):
    def log_posterior(mixture):
        total = plain_em.posterior(X, mixture)[1].sum() + dirichlet([4] * 3).logpdf(mixture.weights)
        for mean, covariance in zip(mixture.means, mixture.covariances, strict=True):
            total += multivariate_normal(np.ones(3), covariance / 2).logpdf(mean)
            total += invwishart(7, STRONG.scale).logpdf(covariance)
        return total / len(X)

    model = from_fixed_start("full", prior=STRONG)
    mixtures = [step.mixture for step in model.iter_fit(X)]
    expected = [log_posterior(mixture) for mixture in [model.init_params, *mixtures[:-1]]]
    assert_close(np.diff(model.lower_bounds_), np.diff(expected))
    assert model.score(X) == pytest.approx(plain_em.posterior(X, model.mixture_)[1].mean())


@pytest.mark.parametrize("kind", MODELS)
def test_every_model_climbs_and_finds_the_groups(kind):
    X, truth = blobs()
    plain = from_fixed_start(kind, prior=STRONG, max_iter=25).fit(X)
    assert np.diff(plain.lower_bounds_[1:]).min() > -1e-12
    model = EMGaussianMixture(3, covariance_type=kind, prior=Prior(), random_state=0)
    assert_recovers(model.fit_predict(with_gaps(X, 0.01)), truth, 0.9)


@pytest.mark.parametrize("kind", CLASSIC)
def test_a_prior_alone_prevents_collapse(kind):
    X = np.random.default_rng(0).normal(size=(12, 2))
    options = {"reg_covar": 0, "init_params": "random_from_data", "random_state": 0}
    model = EMGaussianMixture(6, covariance_type=kind, prior=Prior(), **options).fit(X)
    assert np.linalg.eigvalsh(matrices(model.mixture_)).min() > 1e-3


def test_the_default_prior_follows_the_units(X):
    scale, model = np.array([1e-6, 1, 1e6]), EMGaussianMixture(3, prior=Prior(), random_state=0)
    assert_close(clone(model).fit(X * scale).means_ / scale, model.fit(X).means_, 1e-6)


@pytest.mark.parametrize("kind", CLASSIC)
def test_adaptation_moves_only_the_components_that_get_rows(kind):
    background = random_mixture(8, 3, kind, spread=100)
    rows = background.means[[2, 2, 5]] + 0.5
    model = EMGaussianMixture(8, covariance_type=kind, prior=Prior.around(background, 6)).fit(rows)
    expected = background.means.copy()
    expected[[2, 5]] += 0.5 * np.array([[2 / 8], [1 / 7]])
    assert_close(model.means_, expected)
    if kind != "tied":
        idle = [0, 1, 3, 4, 6, 7]
        assert_close(model.covariances_[idle], background.covariances[idle])


def test_a_prior_survives_every_way_of_fitting_and_storing(X, tmp_path):
    model = from_fixed_start("full", prior=Prior(mean_strength=1)).fit(X)
    assert_same_model(clone(model).fit_batches(np.split(X, 4)), model)
    model.save(tmp_path / "model")
    copies = [EMGaussianMixture.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    model.partial_fit(X[:50])
    for copy in copies:
        assert_same_model(copy.partial_fit(X[:50]), model)
    sweep = EMGaussianMixtureIC(range(1, 5), estimator=EMGaussianMixture(prior=Prior()))
    assert sweep.set_params(random_state=0).fit(X).best_params_["n_components"] == 3


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (Prior(mean=[0, 0]), "prior mean"),
        (Prior(mean_strength=-1), "mean_strength"),
        (Prior(scale=-np.eye(3)), "prior scale"),
        (Prior(degrees_of_freedom=0), "degrees_of_freedom"),
        (Prior(weight_concentration=0.5), "weight_concentration"),
        (Prior.around(random_mixture(2, 3)), "n_components=3"),
        ("conjugate", "a Prior or None"),
    ],
)
def test_a_bad_prior_is_refused_by_name(prior, message, X):
    with pytest.raises(ValueError, match=message):
        EMGaussianMixture(3, prior=prior).fit(X)
