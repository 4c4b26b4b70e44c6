"""EM one step at a time: the step functions, iter_fit, stopping rules and starts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CLASSIC,
    MODELS,
    assert_close,
    assert_recovers,
    assert_same_model,
    blobs,
    from_fixed_start,
    matrices,
    random_mixture,
    with_gaps,
)

from gmm_em import EMGaussianMixture, Mixture, e_step, lower_bound, m_step


def test_the_worked_example():
    x = [10, 12, 5, 4, 9]
    shares = e_step(x, Mixture([0.5, 0.5], [2, 7], [1, 1]))
    assert shares[:, 0] == pytest.approx([0, 0, 0.0759, 0.9241, 0], abs=5e-5)
    first = np.array([0, 0, 0.08, 0.92, 0])
    mixture = m_step(x, np.column_stack([first, 1 - first]))
    assert mixture.weights == pytest.approx([0.2, 0.8])
    assert mixture.means.ravel() == pytest.approx([4.08, 8.98])
    assert mixture.covariances.ravel() == pytest.approx([0.074, 6.68], abs=5e-4)


@given(st.sampled_from(CLASSIC), st.integers(1, 5), st.integers(0, 999), st.sampled_from([0, 0.2]))
def test_the_bound_is_tight_only_after_an_e_step(kind, d, seed, share):
    mixture = random_mixture(3, d, kind, seed)
    X = with_gaps(mixture.sample(50, seed)[0], share)
    shares, log_likelihood = e_step(X, mixture), mixture.logpdf(X).sum()
    assert lower_bound(X, mixture, shares) == pytest.approx(log_likelihood, rel=1e-12)
    for other in np.eye(3)[shares.argmax(axis=1)], 0.99 * shares + 0.01 / 3:
        assert -np.inf < lower_bound(X, mixture, other) < log_likelihood


def test_the_bound_with_a_component_of_weight_zero():
    mixture, x = Mixture([1, 0], [0, 1], [1, 1]), [0.0, 1.0]
    assert lower_bound(x, mixture, e_step(x, mixture)) == pytest.approx(mixture.logpdf(x).sum())
    assert lower_bound(x, mixture, np.eye(2)) == -np.inf


@pytest.mark.parametrize("kind", CLASSIC)
def test_the_two_steps_are_one_iteration_of_fit(kind, X):
    start = random_mixture(3, 3, kind)
    model = from_fixed_start(kind, init_params=start, max_iter=1, reg_covar=0).fit(X)
    assert_close(m_step(X, e_step(X, start), kind).covariances, model.covariances_, 1e-12)


@pytest.mark.parametrize(
    ("x", "shares", "message"),
    [
        ([1, 2, 3], np.ones((2, 1)), r"shape \(3, K\)"),
        ([1, 2, 3], np.ones((3, 2)), "sum to one"),
        ([1, 2, 3], [[1, 0]] * 3, "Component 1 has no responsibility"),
        ([1, 2, 3], [[1, 0], [1, 0], [0, 1]], "singular"),
        ([1, np.nan, 3], np.ones((3, 1)), "missing cells"),
    ],
)
def test_bad_m_steps(x, shares, message):
    with pytest.raises(ValueError, match=message):
        m_step(x, shares)


@pytest.mark.parametrize(
    "options",
    [{}, {"init_params": "spread"}, {"init_params": "random_from_data", "n_init": 4, "tol": 1e-4}],
)
def test_iter_fit_shows_the_winning_run(options):
    X = blobs(gap=2.5)[0]
    whole, model = (EMGaussianMixture(3, random_state=0, **options) for _ in range(2))
    steps = []
    for step in model.iter_fit(X):
        steps.append(step)
        assert_close(model.score_samples(X), step.mixture.logpdf(X), 1e-12)
        assert model.lower_bound_ == step.log_likelihood
        assert hasattr(model, "labels_") == model.converged_
    assert_same_model(model, whole.fit(X), 0)
    assert [step.log_likelihood for step in steps] == whole.lower_bounds_
    assert [step.n_iter for step in steps] == list(range(1, whole.n_iter_ + 1))
    np.testing.assert_array_equal(model.labels_, whole.labels_)


def test_leaving_iter_fit_keeps_that_step(X):
    model = from_fixed_start("full")
    for step in model.iter_fit(X):
        if step.n_iter == 2:
            break
    assert_same_model(model, from_fixed_start("full", max_iter=2).fit(X), 0)


@pytest.mark.parametrize(
    ("stop_on", "tol"), [("likelihood", 1e-4), ("relative", 1e-5), ("responsibilities", 1e-2)]
)
def test_each_rule_stops_at_its_first_small_change(stop_on, tol):
    X = blobs(gap=3)[0]
    endless = from_fixed_start("full", max_iter=200)
    steps = list(endless.iter_fit(X))
    bounds = np.array([step.log_likelihood for step in steps])
    shares = np.array([e_step(X, step.mixture) for step in steps])
    changes = {
        "likelihood": np.abs(np.diff(bounds)),
        "relative": np.abs(np.diff(bounds) / bounds[:-1]),
        "responsibilities": np.abs(np.diff(shares, axis=0)).max(axis=(1, 2)),
    }[stop_on]
    model = endless.set_params(stop_on=stop_on, tol=tol).fit(X)
    assert model.converged_
    assert model.n_iter_ == 2 + np.argmax(changes < tol) > 5


def test_the_random_parameters_start(X):
    start = EMGaussianMixture(4, init_params="random_parameters", max_iter=0).fit(X)
    assert ((X.min(axis=0) <= start.means_) & (start.means_ <= X.max(axis=0))).all()
    np.testing.assert_array_equal(start.covariances_, [np.eye(3)] * 4)
    assert len(set(start.weights_)) == 4
    assert start.weights_.sum() == pytest.approx(1)


def test_the_spread_start():
    x = np.random.default_rng(0).permutation(100)[:, None]
    start = EMGaussianMixture(4, init_params="spread", max_iter=0).fit(x)
    assert_close(start.means_.ravel(), [12, 37, 62, 87])


@pytest.mark.parametrize("kind", MODELS)
def test_a_start_from_responsibilities(kind):
    X, labels = blobs()
    model = EMGaussianMixture(3, covariance_type=kind, init_params=m_step(X, np.eye(3)[labels]))
    assert np.mean(model.fit_predict(X) == labels) > 0.98


@pytest.mark.parametrize("init", ["random_parameters", "spread"])
def test_the_further_starts_lead_to_the_fit(init):
    X, labels = blobs()
    model = EMGaussianMixture(3, init_params=init, n_init=5, random_state=0)
    assert_recovers(model.fit_predict(X), labels)
    assert matrices(model.mixture_).shape == (3, 3, 3)


def test_the_progress_bar(X, capsys):
    from_fixed_start("full", verbose="progress").fit(X)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "5 passes" in printed.err
