"""The distribution, against scipy.stats and against its own samples."""

import pickle

import numpy as np
import plain_em
import pytest
from scipy.spatial.distance import mahalanobis
from scipy.stats import kstest, norm
from support import CLASSIC, assert_close, matrices, random_mixture

from gmm_em import Mixture


@pytest.fixture(params=CLASSIC)
def mixture(request):
    return random_mixture(3, 4, request.param)


def test_density_and_distances(mixture):
    X = mixture.sample(20, 0)[0]
    assert_close(mixture.logpdf(X), plain_em.posterior(X, mixture)[1])
    assert_close(mixture.pdf(X[0]), np.exp(mixture.logpdf(X[:1])))
    components = list(zip(mixture.means, np.linalg.inv(matrices(mixture)), strict=True))
    assert_close(mixture.mahalanobis(X), [[mahalanobis(x, *c) for c in components] for x in X])


def test_a_masked_point_is_missing():
    assert Mixture([1], [0], [1]).logpdf(np.ma.masked_equal([0, -9], -9))[1] == 0


def test_moments(mixture):
    X = mixture.sample(500_000, 0)[0]
    assert_close(X.mean(axis=0), mixture.mean(), 0.01)
    assert_close(np.cov(X.T), mixture.cov(), 0.01)


def test_a_marginal_integrates_the_rest_out(mixture):
    X = mixture.sample(20, 0)[0]
    X[:, [0, 2]] = np.nan
    marginal = mixture.marginal([-1, 1])
    assert marginal.covariance_type == mixture.covariance_type
    assert_close(marginal.logpdf(X[:, [3, 1]]), plain_em.posterior(X, mixture)[1])


def test_a_conditional_is_the_joint_over_the_marginal(mixture):
    X = mixture.sample(20, 0)[0]
    X[:, [2, 0]] = point = [0.5, -1.0]
    expected = mixture.logpdf(X) - mixture.marginal([2, 0]).logpdf(point)
    assert_close(mixture.condition([2, 0], point).logpdf(X[:, [1, 3]]), expected)


def test_conditioning_far_away(mixture):
    assert mixture.condition(0, 1e6).weights.sum() == pytest.approx(1)


def test_cdf_and_ppf(mixture):
    line = mixture.marginal(1)
    x = np.linspace(-6, 6, 12).reshape(3, 4)
    components = norm(line.means[:, 0], np.sqrt(matrices(line)[:, 0, 0]))
    assert_close(line.cdf(x), components.cdf(x[..., None]) @ line.weights, 1e-14)
    assert kstest(line.sample(20_000, 0)[0][:, 0], line.cdf).pvalue > 1e-3
    q = np.array([1e-200, 1e-9, 0.3, 0.5, 0.9])
    np.testing.assert_allclose(line.cdf(line.ppf(q)), q, rtol=1e-10)
    upper = components.sf(line.ppf(1 - 2.0**-40)) @ line.weights
    assert upper == pytest.approx(2.0**-40, rel=1e-10, abs=0)
    np.testing.assert_array_equal(line.ppf([0, 1, 2, np.nan]), [-np.inf, np.inf, np.nan, np.nan])
    assert isinstance(line.ppf(0.5), float)


def test_it_is_immutable(mixture):
    means = mixture.means.copy()
    twin = Mixture(mixture.weights, means, mixture.covariances, mixture.covariance_type)
    means += 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(twin)).means, mixture.means)
    for name in "weights", "means", "covariances":
        with pytest.raises(AttributeError):
            setattr(twin, name, 0)
        with pytest.raises(ValueError, match="read-only"):
            getattr(twin, name)[0] = 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: Mixture([0.5, 0.6], [0, 1], [1, 1]), "normalized"),
        (lambda m: Mixture([1], [[0, 0]], [[[1, 2], [2, 1]]]), "positive-definite"),
        (lambda m: Mixture([1], [[0, 0]], [1, 1]), r"shape of \(1, 2, 2\)"),
        (lambda m: Mixture([1], [0], [1], "round"), "covariance_type"),
        (lambda m: m.logpdf(np.ones((2, 3))), "3 features"),
        (lambda m: m.marginal([4]), "below 4"),
        (lambda m: m.marginal([1, 1]), "twice"),
        (lambda m: m.marginal([]), "empty"),
        (lambda m: m.condition([0, 1], [1]), "shape"),
        (lambda m: m.condition(range(4), np.ones(4)), "every column"),
        (lambda m: m.cdf(0), "one dimension"),
        (lambda m: m.sample(0), "at least one"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(random_mixture(2, 4))


@pytest.mark.parametrize("apart", [1, 10, 1e3, 1e9])
def test_quantiles_across_an_empty_stretch(apart):
    mixture, q = Mixture([0.5, 0.5], [0, apart], [1, 9]), [1e-200, 0.01, 0.25, 0.49, 0.51, 0.75]
    np.testing.assert_allclose(mixture.cdf(mixture.ppf(q)), q, 1e-7)
