"""A background of constant density, and values that are fixed for some components only."""

import pickle

import numpy as np
import plain_em
import pytest
from scipy.special import logsumexp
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
    with_gaps,
)

from gmm_em import EMGaussianMixture, EMGaussianMixtureIC, Prior


def cluttered(seed=0):
    """Three blobs and 30 % of uniform clutter, which has the label -1."""
    X, truth = blobs(700, d=2, gap=8, seed=seed)
    clutter = np.random.default_rng(seed).uniform(-15, 35, (300, 2))
    return np.r_[X, clutter], np.r_[truth, np.full(300, -1)]


@pytest.mark.parametrize("name", ["VVV", "EEE", "VVI", "VII", "EEI", "VEV"])
def test_noise_is_mclusts(name):
    assert_matches_mclust("noise", name, noise=True)


@pytest.mark.parametrize("kind", CLASSIC)
def test_outputs_are_the_plain_ones_with_one_more_column(kind):
    X = with_gaps(cluttered()[0])
    model = from_fixed_start(kind, d=2, noise=True).fit(X)
    widths = np.nanmax(X, axis=0) - np.nanmin(X, axis=0)
    table = np.column_stack(
        [
            plain_em.log_joint(X, model.mixture_) + np.log(model.weights_.sum()),
            np.log(model.noise_weight_) - ~np.isnan(X) @ np.log(widths),
        ]
    )
    scores = logsumexp(table, axis=1)
    assert model.weights_.sum() + model.noise_weight_ == pytest.approx(1)
    assert_close(model.score_samples(X), scores)
    assert_close(probabilities := model.predict_proba(X), np.exp(table - scores[:, None]))
    assert_close(model.predict(X), np.array([0, 1, 2, -1])[table.argmax(axis=1)])
    model.set_params(warm_start=True, max_iter=1).fit(X)
    assert_close(np.r_[model.weights_, model.noise_weight_], probabilities.mean(axis=0))


@pytest.mark.parametrize("seed", range(10))
def test_a_few_strays_do_not_take_a_component(seed):
    rng = np.random.default_rng(seed)
    x = np.r_[rng.normal(35, 1.5, 45), rng.normal(43, 1.5, 45), 2, 9, 15, 68, 77, 95][:, None]
    model = EMGaussianMixture(2, noise=True, random_state=seed).fit(x)
    assert model.means_.ravel() == pytest.approx([35, 43], abs=0.8)
    assert (model.labels_[-6:] == -1).all()


@pytest.mark.parametrize("kind", MODELS)
def test_blobs_are_found_in_clutter(kind):
    X, truth = cluttered(seed := MODELS.index(kind))
    model = EMGaussianMixture(3, covariance_type=kind, noise=True, random_state=seed).fit(X)
    assert_recovers(model.labels_, truth, 0.9)
    assert model.noise_weight_ == pytest.approx(0.3, abs=0.03)


def test_a_given_density():
    model = EMGaussianMixture(3, noise=1e-4, random_state=0).fit(cluttered()[0])
    assert model.score([[1e3, 1e3]]) == pytest.approx(np.log(1e-4 * model.noise_weight_))


def test_clean_rows_leave_the_noise_empty(X):
    assert EMGaussianMixture(3, noise=True, random_state=0).fit(X).noise_weight_ < 0.01


def test_noise_combines_with_the_other_features(tmp_path):
    X, truth = cluttered()
    counts, labels = np.arange(len(X)) % 2 + 1, np.where(np.arange(len(X)) < 30, truth, -1)
    model = from_fixed_start("full", d=2, noise=True, prior=Prior())
    weighted = clone(model).fit(X, sample_weight=counts)
    assert_same_model(model.fit_batches(np.array_split(X.repeat(counts, 0), 3)), weighted)

    model = EMGaussianMixture(3, noise=True, random_state=0).fit(X, labels=labels)
    assert np.mean(model.labels_ == truth) > 0.95
    assert np.mean(model.sample(5000)[1] == -1) == pytest.approx(model.noise_weight_, abs=0.02)
    model.save(tmp_path / "model")
    for copy in EMGaussianMixture.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_close(copy.predict_proba(X), model.predict_proba(X), 0)
        assert copy.partial_fit(X).noise_weight_ == pytest.approx(model.noise_weight_, abs=0.01)
    with pytest.raises(ValueError, match="no noise"):
        model.to_sklearn()

    sweep = EMGaussianMixtureIC(range(1, 6), estimator=model, random_state=0).fit(X)
    assert sweep.best_params_["n_components"] == 3


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_some_components_values_are_held(kind, X):
    fixed = {"means": [0], "weights": [0, 2], "covariances": [1]}
    model = from_fixed_start(kind, fixed=fixed, max_iter=1).fit(X)
    start, free = model.init_params, from_fixed_start(kind, max_iter=1).fit(X)
    assert_close(model.weights_, start.weights)
    assert_close(model.means_, np.r_[start.means[:1], free.means_[1:]])
    assert_close(model.covariances_[2], free.covariances_[2])
    assert np.max(model.covariances_[1]) == pytest.approx(4)
    assert model.n_parameters_ == 2 * 3 + 2 * (free.n_parameters_ - 11) // 3
    assert np.diff(model.set_params(max_iter=20).fit(X).lower_bounds_).min() > -1e-12


def test_free_weights_share_what_the_held_ones_leave(X):
    model = from_fixed_start("full", fixed={"weights": [1]}, max_iter=1).fit(X)
    counts = plain_em.moments(X, model.init_params)[0][[0, 2]]
    assert_close(model.weights_[[0, 2]], 2 / 3 * counts / counts.sum())


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("full", {"fixed": {"means": [3]}}, "positions below 3"),
        ("VEV", {"fixed": {"covariances": [0]}}, "all of them or none"),
        ("full", {"fixed": ["weights"], "noise": True}, "leave nothing for the noise"),
        ("full", {"noise": -1.0}, "positive density"),
    ],
)
def test_what_cannot_be_done_is_refused(kind, options, message, X):
    with pytest.raises(ValueError, match=message):
        from_fixed_start(kind, **options).fit(X)
