"""Data and comparisons that the tests share."""

import json
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

from gmm_em import (
    EMGaussianMixture,
    Mixture,
    MixtureClassifier,
    MixtureImputer,
    MixtureOutlierDetector,
    MixtureRegressor,
    m_step,
)

CLASSIC = ("full", "tied", "diag", "spherical")
CONSTRAINED = ("EII", "EEI", "VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV")
MODELS = CLASSIC + CONSTRAINED
TASKS = MixtureClassifier, MixtureImputer, MixtureOutlierDetector, MixtureRegressor
PARAMETERS = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")


def blobs(n=400, d=3, k=3, gap=6.0, seed=0):
    """Rows of k tilted clusters, each `gap` from the last, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    mixing = np.eye(d) + 0.25 * rng.normal(size=(k, d, d)) / np.sqrt(d)
    means = np.cumsum(np.eye(d)[np.arange(k) % d], axis=0) * gap
    return means[labels] + np.einsum("ni,nij->nj", rng.normal(size=(n, d)), mixing[labels]), labels


def with_gaps(X, share=0.15, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def random_mixture(k, d, kind="full", seed=0, spread=2.0):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(k, d, d))
    full = roots @ roots.mT / d + 0.5 * np.eye(d)
    covariances = {
        "full": full,
        "tied": full[0],
        "diag": full.diagonal(0, 1, 2),
        "spherical": full[:, 0, 0],
    }[kind]
    means = rng.normal(size=(k, d)) * spread
    return Mixture(rng.dirichlet(np.full(k, 5)), means, covariances, kind)


def matrices(mixture):
    """A mixture's covariances as (K, d, d)."""
    (k, d), values = mixture.means.shape, mixture.covariances
    if mixture.covariance_type in ("full", "tied"):
        return np.broadcast_to(values, (k, d, d))
    return values.reshape(k, -1, 1) * np.eye(d)


def from_fixed_start(kind, d=3, k=3, **options):
    """An estimator that takes five plain steps from a start that no data decides."""
    means = np.cumsum(np.eye(d)[np.arange(k) % d], axis=0) * 5
    start = Mixture(np.full(k, 1 / k), means, np.full(k, 4.0), "spherical")
    options = {"tol": 0, "max_iter": 5, "init_params": start} | options
    return EMGaussianMixture(k, covariance_type=kind, **options)


def assert_close(actual, expected, tolerance=1e-8):
    """Equal in shape, and in value to within `tolerance` of the largest entry."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    limit = tolerance * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=limit, equal_nan=False)


def assert_same_model(actual, expected, tolerance=1e-9):
    for name in PARAMETERS:
        assert_close(getattr(actual, name), getattr(expected, name), tolerance)


def assert_recovers(found, truth, least=0.95):
    assert adjusted_rand_score(truth, found) >= least


def assert_matches_mclust(option, name, **options):
    """From iris's species, EM ends where mclust's does."""
    stored = json.loads((Path(__file__).parent / "data" / "mclust_fits.json").read_text())
    X, figures = np.reshape(stored["X"], (-1, 4)), stored[option][name]
    start = m_step(X, np.eye(3).repeat(50, axis=0), name)
    options |= {"init_params": start, "reg_covar": 0, "tol": 1e-14, "max_iter": 5000}
    model = EMGaussianMixture(3, covariance_type=name, **options).fit(X)
    assert_close(model.weights_, figures["weights"][:3], 1e-5)
    assert_close(model.means_.ravel(), figures["means"], 1e-5)
    assert_close(matrices(model.mixture_).ravel(), figures["covariances"], 1e-5)
    assert_close(model.score(X) * len(X), figures["log_likelihood"], 1e-6)
