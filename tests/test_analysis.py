"""Stability, outcomes and covariates."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import chi2
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import assert_close, blobs

from gmm_em import (
    EMGaussianMixture,
    EMGaussianMixtureIC,
    VariationalGaussianMixture,
    distal_outcome,
    membership_regression,
    stability,
)

SLOPES = np.array([[0, 0], [0.8, -0.5], [-0.4, 1.0]])  # For age, and for living in the south.


def survey(n, gap=2.5, seed=0):
    """A model with the true classes, their rows, their covariates, and each row's class."""
    rng = np.random.default_rng(seed)
    design = np.c_[rng.normal(size=n), rng.random(n) < 0.4]
    truth = (design @ SLOPES.T + rng.gumbel(size=(n, 3))).argmax(axis=1)
    means = gap * np.array([[0, 0], [1, 0], [2, 0.5]])
    model = EMGaussianMixture.from_parameters(np.bincount(truth) / n, means, np.eye(2), "tied")
    covariates = pd.DataFrame({"age": design[:, 0], "region": np.where(design[:, 1], "S", "N")})
    return model, rng.normal(means[truth]), covariates, truth


def test_real_groups_are_stable_and_cuts_through_a_cloud_are_not():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=(900, 3)), rng.normal(12, 0.5, (100, 3))]
    model = EMGaussianMixture(5, random_state=0).fit(X)
    found = stability(model, X, 20, random_state=0)
    assert found.jaccard[4] > 0.9
    assert found.jaccard[:4].max() < 0.6
    assert "Do not trust component(s) [0, 1, 2, 3]" in str(found)
    assert_close(stability(model, X, 20, n_jobs=2, random_state=0).jaccard, found.jaccard, 0)


@pytest.mark.parametrize(
    "estimator",
    [
        EMGaussianMixture(3, noise=True),
        EMGaussianMixture(3, covariance_type="factor"),
        EMGaussianMixtureIC([3, 4], covariance_types="full"),
        VariationalGaussianMixture(5),
    ],
)
def test_each_takes_any_mixture_at_the_end_of_a_pipeline(estimator):
    X, truth = blobs(gap=8)
    pipeline = make_pipeline(StandardScaler(), estimator.set_params(random_state=0)).fit(X)
    assert stability(pipeline, X, 3, random_state=0).jaccard[:3].min() > 0.9
    assert_close(np.sort(distal_outcome(pipeline, X, truth).means[:3]), [0, 1, 2], 0.01)
    found = membership_regression(pipeline, X, np.random.default_rng(0).normal(size=400))
    assert np.abs(found.coefficients[:3]).max() < 0.5
    assert "odds ratio" in found._repr_html_()


def test_the_correction_undoes_the_dilution_of_means_and_shares():
    model, X, _, truth = survey(40_000)
    rng = np.random.default_rng(1)
    y = rng.normal(3.0 * truth)
    found = distal_outcome(model, X, y)
    assert (np.abs(found.means - [0, 3, 6]) < 4 * found.standard_errors).all()
    assert y[model.predict(X) == 0].mean() > 10 * found.standard_errors[0]

    answers = np.where(rng.random(len(X)) < 0.2 + 0.3 * truth, "yes", "no")
    found = distal_outcome(model, X, answers)
    assert found.levels == ["no", "yes"]
    assert_close(found.means[:, 1], [0.2, 0.5, 0.8], 0.03)
    assert found.degrees_of_freedom == 2
    assert found.statistic == pytest.approx(distal_outcome(model, X, answers == "yes").statistic)


def test_certain_classes_have_the_textbook_errors_and_test():
    model, X, _, truth = survey(500, gap=50)
    y = pd.Series(np.random.default_rng(1).normal(truth / 9, 1 + truth))
    groups, found = y.groupby(truth), distal_outcome(model, X, y)
    variances = groups.var(ddof=0) / groups.size()
    assert_close(found.means, groups.mean())
    assert_close(found.standard_errors**2, variances)
    statistic = np.sum(
        (groups.mean() - np.average(groups.mean(), weights=1 / variances)) ** 2 / variances
    )
    assert found.pvalue == pytest.approx(chi2.sf(statistic, 2))


def test_the_logit_is_the_maximum_that_scipy_finds():
    model, X, covariates, _ = survey(1500)
    chances, assigned = model.predict_proba(X), model.predict(X)
    errors = chances.T @ np.eye(3)[assigned] / chances.sum(axis=0)[:, None]
    design = np.c_[np.ones(1500), covariates.age, covariates.region == "S"]

    def loss(values):
        priors = softmax(design @ np.r_[np.zeros(3), values].reshape(3, 3).T, axis=1)
        return -np.log((priors @ errors)[np.arange(1500), assigned]).sum()

    best, found = minimize(loss, np.zeros(6)).x, membership_regression(model, X, covariates)
    assert found.terms == ["age", "region = S (vs N)"]
    assert_close(np.c_[found.intercepts, found.coefficients][1:].ravel(), best, 1e-4)
    steps = 1e-3 * np.eye(6)
    curvature = [
        [
            loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b)
            for a in steps
        ]
        for b in steps
    ]
    errors = np.sqrt(np.linalg.inv(np.array(curvature) / 4e-6).diagonal()).reshape(2, 3)
    assert_close(found.standard_errors[1:], errors[:, 1:], 1e-3)
    assert (np.abs(found.coefficients - SLOPES) <= 3 * found.standard_errors).all()
    other = membership_regression(model, X, covariates, reference=2)
    assert_close(other.coefficients, found.coefficients - found.coefficients[2], 1e-5)


def test_the_errors_include_the_mixtures_own():
    """They match the spread of the estimates over fresh tables, in classes that overlap much."""
    found = []
    for seed in range(150):
        _, X, covariates, truth = survey(3000, gap=2, seed=seed)
        model = EMGaussianMixture(3, covariance_type="spherical", random_state=0).fit(X)
        outcome = distal_outcome(model, X, np.random.default_rng([1, seed]).normal(2.0 * truth))
        logit = membership_regression(model, X, covariates)
        found.append(
            [
                np.r_[outcome.means, logit.coefficients[1:].ravel()],
                np.r_[outcome.standard_errors, logit.standard_errors[1:].ravel()],
            ]
        )
    estimates, errors = np.swapaxes(found, 0, 1)
    covered = np.abs(estimates - np.r_[0, 2, 4, SLOPES[1:].ravel()]) < 1.96 * errors
    assert 0.91 < covered[:, :3].mean() < 0.98
    assert 0.91 < covered[:, 3:].mean() < 0.98


def test_counts_are_repeated_rows_and_other_weights_have_no_scale():
    model, X, covariates, _ = survey(600)
    counts = np.arange(600) % 3
    rows = np.arange(600).repeat(counts)
    for function, values in (distal_outcome, covariates.age), (membership_regression, covariates):
        weighted = function(model, X, values, sample_weight=counts)
        assert_close(
            weighted.standard_errors,
            function(model, X[rows], values.iloc[rows]).standard_errors,
            1e-5,
        )
        small, large = (function(model, X, values, sample_weight=counts * s) for s in (0.01, 7.3))
        assert_close(small.standard_errors, large.standard_errors, 1e-5)
        assert (small.standard_errors[1:] > weighted.standard_errors[1:]).all()


def test_variables_as_users_hold_them_with_gaps_left_out():
    model, X, covariates, _ = survey(600)
    covariates.loc[:9, "age"], covariates.loc[5:14, "region"] = np.nan, None
    expected = membership_regression(model, X, covariates)
    assert (expected.n_rows, expected.n_left_out) == (585, 15)
    assert "15 with a gap were left out" in str(expected)
    for same in pl.from_pandas(covariates), covariates.to_numpy(), covariates.to_numpy().tolist():
        found = membership_regression(model, da.from_array(X, (200, 2)), same)
        assert_close(found.coefficients, expected.coefficients)
    for name in covariates:
        y, expected = covariates[name], distal_outcome(model, X, covariates[name])
        assert expected.n_left_out == 10
        for same in y.tolist(), y.to_numpy(), pl.from_pandas(y), y.to_frame():
            assert_close(distal_outcome(model, X, same).means, expected.means)


def test_a_level_that_one_class_never_has_is_named():
    model, X, covariates, truth = survey(600, gap=50)
    covariates.loc[truth == 1, "region"] = "N"
    with pytest.warns(ConvergenceWarning, match="region = S"):
        assert membership_regression(model, X, covariates).pvalues[1, 1] > 0.5


def test_errors():
    model, X, covariates, _ = survey(300)
    for function in distal_outcome, membership_regression:
        with pytest.raises(ValueError, match="has 299 rows, but X has 300"):
            function(model, X, covariates.age[1:])
        with pytest.raises(ValueError, match="too blurred"):
            function(*survey(300, gap=0.1)[:2], covariates.age)
        with pytest.raises(ValueError, match="only one class"):
            function(EMGaussianMixture().fit(X), X, covariates.age)
        with pytest.raises(ValueError, match="missing in every row"):
            function(model, X, np.full(300, np.nan))
        with pytest.raises(NotFittedError):
            function(EMGaussianMixture(), X, covariates.age)
    with pytest.raises(ValueError, match="one column"):
        distal_outcome(model, X, covariates)
    with pytest.raises(ValueError, match=r"\['age', 'months'\] are constant or redundant"):
        membership_regression(model, X, covariates.assign(months=12 * covariates.age))
    with pytest.raises(ValueError, match="reference must be"):
        membership_regression(model, X, covariates, reference=3)
