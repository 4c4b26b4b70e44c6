"""The fourteen models against mclust's figures, and EM's properties under each."""

import json
from pathlib import Path

import numpy as np
import plain_em
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CLASSIC,
    CONSTRAINED,
    MODELS,
    assert_close,
    assert_recovers,
    assert_same_model,
    blobs,
    from_fixed_start,
    matrices,
    random_mixture,
)

from gmm_em import EMGaussianMixture, Mixture, e_step, lower_bound, m_step

CASES = json.loads((Path(__file__).parent / "data" / "mclust.json").read_text())["cases"]
ALIASES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}


def assert_constrained(covariances, name):
    volume, form, orientation = ALIASES.get(name, name)
    values = np.linalg.eigvalsh(covariances)
    volumes = np.exp(np.log(values).mean(axis=1))
    forms = covariances / volumes[:, None, None]
    if volume == "E":
        assert_close(volumes, np.full_like(volumes, volumes[0]))
    if form == "I":
        assert_close(values / volumes[:, None], np.ones_like(values))
    if form == "E":
        same = values / volumes[:, None] if orientation == "V" else forms
        assert_close(same, np.broadcast_to(same[0], same.shape))
    if orientation == "I":
        assert_close(covariances * np.eye(values.shape[1]), covariances)
    if orientation == "E":  # Matrices share their axes if and only if they commute.
        assert_close(forms[:, None] @ forms, forms @ forms[:, None])


@pytest.mark.parametrize("name", [*CONSTRAINED, *ALIASES.values()])
@pytest.mark.parametrize("case", CASES)
def test_the_m_step_is_at_least_as_good_as_mclusts(case, name):
    d, figures = CASES[case]["d"], CASES[case]["models"][name]
    X = np.reshape(CASES[case]["X"], (-1, d))
    shares = np.reshape(CASES[case]["responsibilities"], (len(X), -1))
    ours = m_step(X, shares, name)
    theirs = Mixture(ours.weights, ours.means, np.reshape(figures["covariances"], (-1, d, d)))
    assert lower_bound(X, ours, shares) >= lower_bound(X, theirs, shares) - 1e-9
    assert_constrained(matrices(ours), name)
    if name not in ("EVE", "VVE"):  # There mclust stops short, or at a lower optimum.
        assert_close(matrices(ours), theirs.covariances, 1e-3)
    model = EMGaussianMixture(shares.shape[1], covariance_type=name, init_params=ours, max_iter=0)
    assert model.fit(X).n_parameters_ == figures["n_parameters"]


@given(st.sampled_from(MODELS), st.integers(1, 6), st.integers(1, 4), st.integers(0, 999))
def test_em_climbs_and_keeps_its_constraint(kind, d, k, seed):
    X = random_mixture(k, d, seed=seed).sample(300, seed)[0]
    options = {"reg_covar": 0, "tol": 0, "max_iter": 10, "init_params": "random"}
    model = EMGaussianMixture(k, covariance_type=kind, random_state=seed, **options).fit(X)
    assert np.diff(model.lower_bounds_).min() > -1e-12
    assert np.linalg.eigvalsh(matrices(model.mixture_)).min() > 0
    assert_constrained(matrices(model.mixture_), kind)
    assert_close(model.predict_proba(X).sum(axis=1), np.ones(300), 1e-14)


@pytest.mark.parametrize("kind", CLASSIC)
def test_a_fit_equals_the_plain_ems(kind):
    mixture = random_mixture(3, 5, kind, spread=1)
    X = mixture.sample(301, 0)[0] * 1.5
    model = from_fixed_start(kind, init_params=mixture, reg_covar=0).fit(X)
    for _ in range(5):
        mixture = plain_em.step(X, mixture)
    for name in "weights", "means", "covariances":
        assert_close(getattr(model, f"{name}_"), getattr(mixture, name))


@pytest.mark.parametrize("kind", CONSTRAINED)
@pytest.mark.parametrize("reg_covar", ["auto", 0.1])
def test_a_default_fit_is_constrained_and_has_a_classic_shape(kind, reg_covar):
    X, labels = blobs(d=4)
    model = EMGaussianMixture(3, covariance_type=kind, reg_covar=reg_covar, random_state=0)
    assert_recovers(model.fit_predict(X.round()), labels)
    assert model.covariances_.shape == ((3, 4) if kind.endswith("I") else (3, 4, 4))
    assert_constrained(matrices(model.mixture_), kind)


@pytest.mark.parametrize("kind", CONSTRAINED)
def test_a_fit_ends_where_the_m_step_would_stay(kind, X):
    free = random_mixture(3, 3, "diag" if kind.endswith("I") else "full")  # Unconstrained.
    start = {"means_init": [[6, 0, 0], [6, 6, 0], [6, 6, 6]], "precisions_init": free.covariances}
    model = EMGaussianMixture(3, covariance_type=kind, tol=1e-14, **start).fit(X)
    assert_close(m_step(X, e_step(X, model.mixture_), kind).covariances, model.covariances_, 1e-5)


@pytest.mark.parametrize(("classic", "code"), ALIASES.items())
def test_aliases(classic, code, X):
    assert_same_model(from_fixed_start(code).fit(X), from_fixed_start(classic).fit(X), 0)


@pytest.mark.parametrize(("name", "same"), [("E", "tied"), ("V", "full")])
def test_mclusts_names_in_one_dimension(name, same, X):
    x = blobs(d=1)[0]
    model, expected = (from_fixed_start(kind, d=1).fit(x) for kind in (name, same))
    assert model.bic(x) == pytest.approx(expected.bic(x))
    with pytest.raises(ValueError, match="for one column"):
        from_fixed_start(name).fit(X)
