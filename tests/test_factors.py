"""The mixture of factor analysers."""

import pickle
import tracemalloc

import dask.array as da
import devices
import numpy as np
import pandas as pd
import plain_em
import pytest
from support import assert_close, assert_recovers, with_gaps
from threadpoolctl import threadpool_limits

from gmm_em import (
    EMGaussianMixture,
    EMGaussianMixtureIC,
    MixtureClassifier,
    MixtureImputer,
    MixtureOutlierDetector,
    MixtureRegressor,
    Prior,
    bootstrap,
    likelihood_ratio_test,
    plot,
)
from gmm_em._runtime.arrays import to_host

ATTRIBUTES = "weights_", "means_", "loadings_", "residual_variances_"


def planted(n=600, d=12, q=2, gap=2.0, seed=0):
    """Three groups, and each row's own. The residual deviations run from 0.3 to 1."""
    rng, truth = np.random.default_rng(seed), np.arange(n) % 3
    means, loadings = gap * rng.normal(size=(3, d)), rng.normal(size=(3, q, d))
    X = rng.normal(means[truth], np.linspace(0.3, 1, d))
    for k in range(3):
        X[k::3] += rng.normal(size=(len(X[k::3]), q)) @ loadings[k]
    return X, truth


def factors(k=3, **options):
    return EMGaussianMixture(k, covariance_type="factor", **{"random_state": 0} | options)


def assert_same(model, expected, tolerance=1e-8):
    for name in ATTRIBUTES:
        assert_close(getattr(model, name), getattr(expected, name), tolerance)


@pytest.mark.parametrize("share", [0, 0.2])
@pytest.mark.parametrize("gap", [0.3, 1e5])
def test_scores_and_gaps_agree_with_scipy(share, gap):
    X = planted(90, gap=gap)[0]
    model, X = factors(n_factors=2).fit(X), with_gaps(X, share)
    responsibilities, scores = plain_em.posterior(X, model.mixture_)
    assert_close(model.score_samples(X), scores)
    assert_close(model.predict_proba(X), responsibilities)
    assert_close(model.impute(X), plain_em.imputed(X, model.mixture_))


@pytest.mark.parametrize("share", [0, 0.2])
def test_a_step_is_that_of_factor_analysis_on_the_plain_scatter(share):
    X, truth = planted(90, gap=0.3)
    model = factors(n_factors=2, reg_covar=0).fit(X)
    X, weights, labels = with_gaps(X, share), np.arange(90) % 4, np.where(X[:, 0] > 2, truth, -1)
    counts, means, scatter, total = plain_em.moments(X, model.mixture_, weights, labels)
    sample = scatter / counts[:, None, None]
    slopes = model.loadings_.mT @ model.precisions_
    among_factors = np.eye(2) - slopes @ model.loadings_ + slopes @ sample @ slopes.mT
    common = sample @ slopes.mT @ np.linalg.solve(among_factors, slopes @ sample)
    residuals = counts @ (sample - common).diagonal(0, 1, 2) / counts.sum()

    model.set_params(warm_start=True, max_iter=1, tol=0).fit(X, None, weights, labels)
    assert_close(model.means_, means)
    assert_close(model.covariances_, common + np.diag(residuals))
    assert model.lower_bound_ == pytest.approx(total / weights.sum())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("share", [0, 0.1])
def test_em_climbs(seed, share):
    X = with_gaps(planted(gap=0.3, seed=seed)[0], share)
    history = factors(4, init_params="random", tol=0, max_iter=30).fit(X).lower_bounds_
    assert np.diff(history).min() > -1e-10
    assert history[-1] > history[0] + 0.5


@pytest.mark.parametrize(("d", "q"), [(12, 1), (12, 2), (60, 5), (300, 8)])
def test_the_groups_the_rank_and_the_residuals_are_found_in_any_units(d, q):
    X, truth = planted(3000, d, q)
    units = 10.0 ** np.random.default_rng(0).uniform(-3, 3, d)
    model = factors().fit(X * units + 7)
    assert_recovers(model.labels_, truth)
    assert model.loadings_.shape == (3, d, q)
    deviations = np.sqrt(model.residual_variances_) / units
    np.testing.assert_allclose(deviations, np.linspace(0.3, 1, d), rtol=0.15)
    assert model.n_parameters_ == 2 + 3 * d + 3 * (d * q - q * (q - 1) // 2) + d


def test_dark_and_constant_pixels_do_not_swamp_a_score():
    X = np.clip(60 * planted(900, 100, gap=1)[0] - 30, 0, 255).round()
    X[:, :10] = 0
    model, lit = factors().fit(X), X[:1].copy()
    lit[0, 0] = 40
    assert_recovers(model.labels_, np.arange(900) % 3)
    assert 0 < model.score(X[:1]) - model.score(lit) < 10


@pytest.mark.parametrize("kind", ["factor", "full", "diag"])
def test_a_float32_embedding_may_have_dead_columns(kind):
    X, truth = planted()
    X = (X * np.r_[1e-33, np.ones(11)]).astype(np.float32)
    model = EMGaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    assert_recovers(model.labels_, truth, 0.9)
    assert np.isfinite(model.precisions_).all()


def test_nothing_of_size_d_by_d_is_made():
    X = planted(60, 6000)[0]
    tracemalloc.start()
    model = factors().fit(X)
    model.sample(5), model.impute(with_gaps(X[:3])), model.summary(X), model.mixture_.logpdf(X)
    plot.plot_mixture(model, X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6000**2 / 3
    assert len(pickle.dumps(model)) < X.nbytes


def test_every_source_gives_the_same_fit():
    X = planted()[0]
    expected = factors().fit(X)
    assert_same(factors().fit(da.from_array(X, (250, 12))), expected)
    assert_same(factors().fit_batches(np.split(X, 4)), expected)
    assert_same(factors().fit(pd.DataFrame(X)), expected)
    single = factors().fit(X.astype(np.float32))
    assert single.loadings_.dtype == single.covariances_.dtype == np.float32
    assert_same(single, expected, 1e-4)


@pytest.mark.parametrize("place", devices.ON_A_DEVICE)
@pytest.mark.parametrize("gap", [2, 1e4])
def test_on_a_device(place, gap):
    X = planted(gap=gap)[0]
    model = factors().fit(rows := place(X))
    assert_same(model, factors().fit(X), 1e-6)
    assert_close(to_host(model.score_samples(rows)), model.score_samples(X))


def test_the_thread_count_changes_no_bit():
    X = planted(3000, 200)[0]
    with threadpool_limits(1):
        expected = factors().fit(X)
    assert_same(factors().fit(X), expected, 0)


def test_a_stream_nears_the_fit(tmp_path):
    X, model = planted(12_000)[0], factors(n_factors=2)
    for batch in np.split(X, 100):
        model.partial_fit(batch)
    assert model.score(X) > factors(n_factors=2).fit(X).score(X) - 0.02
    model.save(tmp_path / "model")
    assert_same(EMGaussianMixture.load(tmp_path / "model").partial_fit(X), model.partial_fit(X), 0)


def test_samples_conversions_and_edits():
    model = factors().fit(X := planted()[0])
    rows, labels = model.sample(200_000)
    assert_close(np.cov(rows[labels == 1].T), model.covariances_[1], 0.02)
    assert_close(model.to_sklearn().score_samples(X), model.score_samples(X))
    whole = pickle.loads(pickle.dumps(model.mixture_))
    assert_close(model.mixture_.marginal([3, 1]).covariances, whole.marginal([3, 1]).covariances)
    assert_close(model.mixture_.condition([0], [1]).means, whole.condition([0], [1]).means)
    assert_close(model.mixture_.mahalanobis(with_gaps(X)), whole.mahalanobis(with_gaps(X)))
    model.loadings_[:] = 0
    assert_close(model.covariances_[2], np.diag(model.residual_variances_))
    assert not hasattr(model.set_params(covariance_type="diag").fit(X), "loadings_")


def test_a_sweep_chooses_factors_where_they_are_true():
    kinds = ["diag", "factor", "full"]
    sweep = EMGaussianMixtureIC(range(1, 6), covariance_types=kinds, random_state=0)
    assert sweep.fit(X := planted()[0]).best_params_ == {
        "n_components": 3,
        "covariance_type": "factor",
    }
    assert sweep.bic(X) == pytest.approx(np.nanmin(sweep.results_["bic"]))


def test_the_pipeline_steps_take_a_template():
    X, truth = planted()
    assert MixtureClassifier(factors(2)).fit(X, truth).score(X, truth) > 0.98
    assert MixtureRegressor(factors()).fit(X[:, 1:], X[:, 0]).score(X[:, 1:], X[:, 0]) > 0.8
    assert np.std(MixtureImputer(factors()).fit_transform(with_gaps(X)) - X) < 0.4
    assert MixtureOutlierDetector(factors()).fit(X).predict(X[:1] + 9) == [-1]


def test_the_classifier_and_the_detector_try_factors_on_a_wide_table():
    X, truth = planted(600, 200, 4, gap=0)
    assert (
        MixtureClassifier(random_state=0).fit(X[:300], truth[:300]).score(X[300:], truth[300:])
        > 0.98
    )
    scores = (
        MixtureOutlierDetector(random_state=0).fit(X[:300][truth[:300] > 0]).score_samples(X[300:])
    )
    assert scores[truth[300:] == 0].max() < np.quantile(scores[truth[300:] > 0], 0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": Prior()}, "a prior"),
        ({"noise": True}, "noise"),
        ({"categorical_features": [0]}, "categorical columns"),
        ({"means_init": np.eye(3, 12), "fixed": "means"}, "fixed values"),
        ({"precisions_init": np.ones((3, 12))}, "precisions_init"),
        ({"weights_init": np.ones(3) / 3}, "weights_init"),
        ({"accelerate": True}, "accelerate"),
        ({"n_factors": 12}, "below the number of columns"),
        ({"n_factors": 0}, "'auto' or an int"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        factors(**options).fit(planted()[0].round())


@pytest.mark.parametrize("function", [bootstrap, likelihood_ratio_test])
def test_resampling_is_refused(function):
    with pytest.raises(ValueError, match="does not take covariance_type='factor'"):
        function(factors().fit(X := planted()[0]), X)


@pytest.mark.parametrize("init", ["auto", "kmeans", "k-means++", "spread", "random_from_data"])
@pytest.mark.parametrize("shape", [(4, 1), (4, 2), (5, 40), (200, 3)])
def test_any_start_and_shape_gives_a_density(init, shape):
    X = np.random.default_rng(0).normal(size=shape)
    assert np.isfinite(factors(init_params=init).fit(X).score(X + 1))
