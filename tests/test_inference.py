"""The summary, the bootstrap and the test for the number of components."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from devices import strict
from scipy.special import entr
from sklearn.exceptions import ConvergenceWarning
from support import MODELS, assert_close, blobs, with_gaps
from test_categories import mixed

from gmm_em import (
    EMGaussianMixture,
    EMGaussianMixtureIC,
    VariationalGaussianMixture,
    bootstrap,
    likelihood_ratio_test,
)
from gmm_em._inference import likelihood_ratio


def fit(X, k=3, **options):
    return EMGaussianMixture(k, random_state=0, **options).fit(X)


def test_a_summary_holds_the_models_own_figures():
    table, weights = mixed(gap=1.5, gaps=0.05)[0], np.arange(600) % 3
    model = fit(table)
    summary, chances = model.summary(table, weights), model.predict_proba(table)
    owners = chances.argmax(axis=1)
    assert summary.criteria["bic"] == pytest.approx(model.bic(table, weights))
    assert summary.entropy == pytest.approx(1 - weights @ entr(chances).sum(1) / 600 / np.log(3))
    components, columns = pd.DataFrame(summary.components), pd.DataFrame(summary.columns)
    assert_close(components["size"], np.bincount(owners, weights))
    certainty = np.average(chances[owners == 1, 1], weights=weights[owners == 1])
    assert components.certainty[1] == pytest.approx(certainty)
    assert_close(columns.query("column == 'y'")["mean"], model.means_[:, 1])
    assert_close(columns.query("column == 'y'")["std"] ** 2, model.covariances_[:, 1, 1])
    shares = columns.query("column == 'text 1' and level == 'c'").share
    assert_close(shares, model.category_probabilities_[1][:, 2])
    assert list(columns.column.unique()) == list(table)


def test_a_summary_has_medians_a_classification_table_and_a_ranking():
    X, rng = blobs(601, gap=3)[0], np.random.default_rng(0)
    table = pd.DataFrame({"idle": rng.lognormal(size=601), "x": with_gaps(X[:, 1])})
    table["item"] = with_gaps(1.0 + (X[:, 1] > 1.5))
    model = fit(table, 2, categorical_features=["item"])
    summary, labels = model.summary(table), model.predict(table)
    medians = pd.DataFrame(summary.columns).query("column == 'x'")["median"]
    assert_close(medians, table.x.groupby(labels).median())
    assert_close(
        summary.classification, pd.DataFrame(model.predict_proba(table)).groupby(labels).mean()
    )
    assert list(summary.separation.values()) == sorted(summary.separation.values(), reverse=True)
    within = model.weights_ @ model.covariances_[:, 0, 0]
    assert summary.separation["idle"] == pytest.approx(1 - within / table.idle.var(ddof=0))
    assert "item = 1 " in str(summary)


def test_a_summary_escapes_names_only_in_html():
    table = mixed()[0].rename(columns={"x": "<b>x</b>"}).replace("a", "<i>")
    summary = fit(table).summary(table)
    assert "<b>x</b>" in str(summary)
    assert "text 0 = <i>" in repr(summary)
    assert "&lt;b&gt;x" in summary._repr_html_()
    assert "<i>" not in summary._repr_html_()


def test_a_summary_says_what_to_doubt(X):
    assert fit(X).summary(X).doubts == []
    X = np.r_[X, X[:3] + 90]
    assert "tiny: 3 of 403 rows" in str(fit(X, 4).summary(X))
    X = blobs(3000, gap=1)[0]
    assert "relative entropy is below" in str(fit(X).summary(X))
    assert "not converged" in str(fit(X, max_iter=1, init_params="random").summary(X))


@pytest.mark.parametrize(
    "estimator",
    [
        EMGaussianMixture(covariance_type="spherical"),
        EMGaussianMixture(3, covariance_type="tied", noise=True),
        VariationalGaussianMixture(5),
        EMGaussianMixtureIC([3, 4], covariance_types="VEV"),
    ],
)
def test_every_estimator_has_a_summary_and_standard_errors(estimator, X):
    model = estimator.set_params(random_state=0).fit(X)
    for rows in X, da.from_array(X, (150, -1)), strict(X):
        assert "400 rows" in str(summary := model.summary(rows))
        assert summary.components["weight"].sum() == pytest.approx(1)
    errors = bootstrap(model, X, 20, random_state=0).standard_error
    assert errors.covariances.shape == model.covariances_.shape
    assert 0.02 < np.median(errors.means[model.weights_ > 0.1]) < 0.3


def test_standard_errors_of_separate_groups_are_the_textbook_ones():
    X, truth = blobs(3000, gap=20)
    model = fit(X)
    result, counts = bootstrap(model, X, random_state=0), np.bincount(truth)[:, None]
    errors, variances = result.standard_error, model.covariances_.diagonal(0, 1, 2)
    assert result.n_failed == 0
    assert_close(errors.weights, np.sqrt(model.weights_ * (1 - model.weights_) / 3000), 0.1)
    assert_close(errors.means, np.sqrt(variances / counts), 0.1)
    assert_close(errors.covariances.diagonal(0, 1, 2), variances * np.sqrt(2 / counts), 0.15)
    low, high = result.confidence_interval(0.9)
    assert_close(high.means - low.means, 2 * 1.645 * errors.means, 0.1)
    assert (low.means < model.means_).all()


def test_intervals_cover_the_truth():
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.normal(4 * (rng.random(500) < 0.6), 1)[:, None]
        low, high = bootstrap(fit(x, 2), x, 99, random_state=seed).confidence_interval()
        for ends, truth in zip(
            zip(low[:3], high[:3], strict=True), ([0.4, 0.6], [0, 4], 1), strict=True
        ):
            covered += list((ends[0].ravel() < truth) & (truth < ends[1].ravel()))
    assert 0.9 < np.mean(covered) < 0.99


@pytest.mark.parametrize("kind", MODELS)
def test_every_model_with_gaps_and_levels(kind):
    table = mixed(gaps=0.05)[0]
    errors = bootstrap(fit(table, covariance_type=kind), table, 12, random_state=0).standard_error
    assert 0.02 < errors.means.min() < errors.means.max() < 0.2
    assert [e.shape for e in errors.category_probabilities] == [(3, 3), (3, 4)]


def test_counts_stand_for_rows(X):
    model = fit(X)
    few, many = (bootstrap(model, X, 200, sample_weight=w, random_state=0) for w in (2.5, 25))
    assert_close(few.standard_error.means, 5 * many.standard_error.means, 0.2)


def test_resamples_do_not_depend_on_processes_or_the_source(X, capsys):
    model = fit(X)
    expected = bootstrap(model, X, 6, random_state=0).standard_error.means
    found = bootstrap(model, X, 6, random_state=0, n_jobs=2, verbose="progress")
    assert_close(found.standard_error.means, expected, 0)
    assert "6/6" in capsys.readouterr().err
    for rows in da.from_array(X, (150, -1)), strict(X):
        assert_close(bootstrap(model, rows, 6, random_state=0).standard_error.means, expected, 1e-6)
    tests = [likelihood_ratio_test(model, X, 6, random_state=0, n_jobs=n) for n in (1, 2)]
    assert_close(tests[0].null_distribution, tests[1].null_distribution, 0)


def test_failed_refits_are_counted(X):
    X = np.r_[X, X[:2] + 90]
    with pytest.warns(ConvergenceWarning, match="of 60 refits failed"):
        result = bootstrap(fit(X, 4), X, 60, random_state=0)
    assert 2 <= result.n_failed <= 18  # Both rows are left out of one resample in seven.


def test_the_test_stops_at_the_true_number(X):
    two, three = (
        likelihood_ratio_test(EMGaussianMixture(k), X, 39, random_state=0) for k in (2, 3)
    )
    assert two.statistic == pytest.approx(800 * (fit(X, 3).score(X) - fit(X, 2).score(X)), abs=0.5)
    assert two.pvalue == 1 / 40
    assert three.pvalue > 0.05


def test_p_values_are_uniform_under_the_null():
    tables = np.random.default_rng(0).normal(size=(40, 150, 1))
    tests = (
        likelihood_ratio_test(EMGaussianMixture(), x, 9, random_state=i)
        for i, x in enumerate(tables)
    )
    assert np.mean([test.pvalue for test in tests]) == pytest.approx(0.55, abs=0.14)  # 3 errors.


def test_resamples_have_the_datas_gaps(monkeypatch):
    table, seen = mixed(gaps=0.1)[0], []
    original = likelihood_ratio.TrainingData
    monkeypatch.setattr(likelihood_ratio, "TrainingData", lambda s: seen.append(s) or original(s))
    assert likelihood_ratio_test(EMGaussianMixture(2), table, 4, random_state=0).pvalue == 0.2
    for source in seen:
        gaps = np.c_[source.block.codes < 0, np.isnan(source.block.rows)]
        np.testing.assert_array_equal(gaps, table.isna())
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: bootstrap(EMGaussianMixture(), X), "not fitted"),
        (lambda X: bootstrap(fit(X), X[:, :2]), "2 features"),
        (lambda X: bootstrap(fit(X), X, 1), "n_resamples"),
        (lambda X: bootstrap(fit(X), X, 5).confidence_interval(95), "between 0 and 1"),
        (lambda X: bootstrap("model", X), "fitted mixture"),
        (lambda X: likelihood_ratio_test(VariationalGaussianMixture(), X), "EMGaussianMixture"),
        (lambda X: likelihood_ratio_test(fit(X), with_gaps(X), sample_weight=0.5), "whole"),
        (lambda X: likelihood_ratio_test(EMGaussianMixture(means_init=X[:1]), X), "two numbers"),
    ],
)
def test_bad_arguments(call, message, X):
    with pytest.raises((TypeError, ValueError), match=message):
        call(X)
