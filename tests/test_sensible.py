"""A fitted model gives no silly answer: in samples, draws, outliers, streams or regression."""

import pickle
import warnings

import numpy as np
import pandas as pd
import plain_em
import pytest
from scipy.stats import ks_2samp
from support import CLASSIC, assert_close, assert_recovers, assert_same_model, blobs, with_gaps

from gmm_em import (
    EMGaussianMixture,
    MixtureImputer,
    MixtureOutlierDetector,
    MixtureRegressor,
    VariationalGaussianMixture,
)


def accounts(n=4000, seed=0):
    rng = np.random.default_rng(seed)
    wealth = rng.normal(size=n)
    return pd.DataFrame(
        {
            "wealth": wealth,
            "owns": 1.0 * (rng.normal(wealth) > 0.9),
            "cards": 1.0 * rng.poisson(np.exp(wealth / 2)),
            "visits": np.log1p(rng.poisson(1, n)),
            "income": np.exp(rng.normal(wealth / 2, 0.4)),
            "debt": rng.gamma(2, 500, n) * (rng.normal(wealth) > 1.2),
        }
    )


@pytest.mark.parametrize("options", [{}, {"noise": True}, {"covariance_type": "factor"}])
def test_a_sample_like_a_table_has_its_columns_and_their_order(options):
    table = accounts().astype({"owns": bool, "cards": "int8"})
    drawn = (
        EMGaussianMixture(10, random_state=0, **options).fit(table).sample(20_000, like=table)[0]
    )
    assert drawn.dtypes.equals(table.dtypes)
    assert drawn.index.equals(pd.RangeIndex(20_000))
    drawn, table = drawn.astype(float), table.astype(float)
    assert max(ks_2samp(drawn[name], table[name]).statistic for name in table) < 0.03
    if "covariance_type" not in options:  # Shared residuals leave a flag no sharper in any group.
        assert (drawn.corr("spearman") - table.corr("spearman")).abs().max(axis=None) < 0.15


def test_a_sample_like_an_array_or_a_list(X):
    model, whole = EMGaussianMixture(3, random_state=0).fit(X), X.astype(np.int16)
    drawn, labels = model.sample(500, like=whole)
    assert drawn.dtype == np.int16
    assert_recovers(model.predict(drawn), labels, 0.9)
    assert model.sample(500, like=whole.tolist())[0] == drawn.tolist()
    with pytest.raises(ValueError, match="2 features"):
        model.sample(like=X[:, :2])


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "factor", "imputer"])
def test_draws_are_possible_values_with_the_right_moments(kind):
    table = accounts(8000)
    holed = table.mask(with_gaps(np.zeros(table.shape), 0.3) != 0)
    if kind == "imputer":
        drawn = MixtureImputer(sample_posterior=True, random_state=0).fit_transform(holed)
    else:
        model = EMGaussianMixture(5, covariance_type=kind, n_factors=1, random_state=0).fit(holed)
        drawn = model.impute(holed, n_draws=1)[0]
    drawn = pd.DataFrame(np.asarray(drawn), columns=table.columns)[holed.isna()]
    for name in "owns", "cards", "visits":
        assert set(drawn[name].dropna()) <= set(table[name])
    assert drawn.income.min() > drawn.debt.min() == 0
    assert ((drawn.mean() - table.mean()).abs() < 0.1 * table.std()).all()
    np.testing.assert_allclose(drawn.std(), table.std(), rtol=0.15)


def test_a_few_new_rows_get_possible_draws_from_the_model_as_fitted(tmp_path):
    table = accounts()
    EMGaussianMixture(random_state=0).fit(table).save(tmp_path / "model")
    model, rows = (
        EMGaussianMixture.load(tmp_path / "model"),
        table[:3].assign(owns=np.nan, wealth=np.nan),
    )
    draws = np.array(model.impute(rows, n_draws=1000))
    assert set(draws[:, :, 1].ravel()) == {0, 1}
    mean, doubt = plain_em.completed(rows.to_numpy()[0], model.means_[0], model.covariances_[0])
    assert draws[:, 0, 0].mean() == pytest.approx(mean[0], abs=0.08)
    assert draws[:, 0, 0].var() == pytest.approx(doubt[0, 0], rel=0.15)


@pytest.mark.parametrize("make", [EMGaussianMixture, VariationalGaussianMixture])
def test_several_imputations_differ_by_the_models_own_error(make):
    """A mean of 400 cells, 40 of them seen, is only as certain as those 40 make it."""
    X = np.random.default_rng(0).normal(size=(400, 2))
    X[40:, 1] = np.nan
    means = np.mean(make(random_state=0).fit(X).impute(X, n_draws=200), axis=1)[:, 1]
    assert means.var() == pytest.approx(X[:40, 1].var() * (1 / 40 - 1 / 400), rel=0.3)


@pytest.mark.parametrize("spread", [0, 0.1, 0.5])
@pytest.mark.parametrize("d", [2, 5, 12])
def test_a_clump_of_outliers_is_flagged(spread, d):
    rng = np.random.default_rng(d)
    X = np.r_[rng.normal(size=(1000, d)), rng.normal(9 / d**0.5, spread, (20, d))]
    flags = MixtureOutlierDetector(contamination=0.025, random_state=0).fit_predict(X)
    assert np.mean(flags[1000:] < 0) >= 0.9


def test_explain_names_the_odd_cell_in_any_units():
    table = accounts()[["wealth", "income"]].assign(
        twin=lambda t: 1000 * t.wealth + 50 * accounts(seed=1).wealth
    )
    table.insert(0, "side", np.where(table.wealth > 0, "rich", "poor"))
    detector, rows = (
        MixtureOutlierDetector(random_state=0).fit(table),
        table.nlargest(300, "wealth")[-4:],
    )
    rows.iloc[0, 0], rows.iloc[1, 2], rows.iloc[2, 2] = "new", 40, np.nan
    oddness = detector.explain(rows)
    assert oddness[:2].argmax(axis=1).tolist() == [0, 2]
    assert np.argwhere(np.isnan(oddness)).tolist() == [[2, 2]]
    assert oddness[3].max() < oddness[:2].max(axis=1).min()
    single = MixtureOutlierDetector(EMGaussianMixture()).fit(numbers := table.iloc[:, 1:])
    mean, (precision,) = single.estimators_[0].means_, single.estimators_[0].precisions_
    squares = ((numbers.to_numpy() - mean) @ precision) ** 2 / precision.diagonal()
    assert_close(single.explain(numbers), squares / 2, 1e-6)


def streamed(X, model, n_batches=40):
    for batch in np.array_split(X, n_batches):
        model.partial_fit(batch)
    return model


@pytest.mark.parametrize("kind", [*CLASSIC, "VEV", "variational"])
@pytest.mark.parametrize("n_batches", [3, 37, 400])
def test_rows_that_arrive_group_by_group(kind, n_batches):
    X, truth = blobs(12_000, k=6, gap=9)
    X, truth = X[truth.argsort()], np.sort(truth)
    model = (
        VariationalGaussianMixture(6)
        if kind == "variational"
        else EMGaussianMixture(6, covariance_type=kind)
    )
    streamed(X, model.set_params(random_state=0), n_batches)
    assert_recovers(model.predict(X), truth, 0.99)
    assert_close(np.sort(model.weights_), np.sort(np.bincount(truth)) / len(X), 0.05)


def test_a_group_that_appears_late_in_a_table_with_gaps_and_text():
    X, truth = blobs(60_000, k=4, gap=9)
    order = np.argsort(
        (truth == 3) * 0.3 + np.random.default_rng(0).uniform(0, 1 - (truth == 3) * 0.3)
    )
    table = (
        pd.DataFrame(with_gaps(X, 0.01))
        .add_prefix("x")
        .assign(side=np.where(X[:, 0] > 12, "a", "b"))
    )
    model = EMGaussianMixture(4, random_state=0)
    for rows in np.split(order, 100):
        model.partial_fit(table.iloc[rows])
    assert_recovers(model.predict(table), truth)


def test_tiny_sorted_batches_keep_the_weights():
    X, truth = blobs(900, 4, gap=9)
    model = streamed(X[truth.argsort()], EMGaussianMixture(3, random_state=0), 180)
    assert_close(np.sort(model.weights_), np.sort(np.bincount(truth)) / 900, 0.1)


def test_one_wild_cell_does_not_displace_a_group():
    X, truth = blobs(450, 4, gap=9)
    X[200, 0] = 999
    assert_recovers(streamed(X, EMGaussianMixture(3, random_state=0), 9).predict(X), truth, 0.9)


@pytest.mark.parametrize("options", [{"noise": True}, {"covariance_type": "factor"}])
def test_a_model_that_needs_shuffled_rows_says_so(options):
    X, truth = blobs(3000, 6, gap=9)
    with warnings.catch_warnings(action="error"):
        streamed(X, EMGaussianMixture(3, random_state=0, **options), 10)
    with pytest.warns(UserWarning, match="do not seem to be shuffled"):
        streamed(X[truth.argsort()], EMGaussianMixture(3, random_state=0, **options), 10)


def test_a_sorted_stream_resumes_exactly_in_constant_memory(tmp_path):
    X, truth = blobs(8000, k=4, gap=9)
    first, second = np.split(X[truth.argsort()], 2)
    model = streamed(first, EMGaussianMixture(4, random_state=0))
    model.save(tmp_path / "model")
    size = len(pickle.dumps(model))
    assert_same_model(
        streamed(second, EMGaussianMixture.load(tmp_path / "model")), streamed(second, model), 0
    )
    assert len(pickle.dumps(model)) < 1.01 * size


@pytest.mark.parametrize("how", ["labels", "means_init"])
def test_components_that_the_user_placed_stay(how):
    X, truth = blobs(3000, gap=2)
    means = [X[truth == k].mean(axis=0) for k in range(3)]
    model = EMGaussianMixture(3, means_init=means if how == "means_init" else None, random_state=0)
    before = model.fit(X, labels=truth if how == "labels" else None).means_
    assert np.abs(model.partial_fit(X[:20] + 30).means_ - before).max() < 3


def test_text_inputs_add_their_effects_and_idle_ones_cost_nothing():
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=1400), rng.integers(5, size=(1400, 3))
    y = x + rng.normal(size=(3, 5))[np.arange(3), codes].sum(axis=1) + rng.normal(0, 0.3, 1400)
    table = (
        pd.DataFrame(np.c_[codes, rng.integers(60, size=1400)])
        .astype(str)
        .add_prefix("g")
        .assign(x=x)
    )
    model, rows, y = (
        MixtureRegressor(random_state=0).fit(table[:400], y[:400]),
        table[400:],
        y[400:],
    )
    assert np.std(model.predict(rows) - y) < 0.33
    low, high = model.predict_quantiles(rows, [0.05, 0.95]).T
    assert 0.85 < np.mean((low < y) & (y < high)) < 0.95
    assert np.std(model.sample_y(rows, 50).mean(axis=1) - y) < 0.35
