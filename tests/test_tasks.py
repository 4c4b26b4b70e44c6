"""Mixtures as transformer, imputer, classifier, regressor and outlier detector."""

import pickle
from io import BytesIO

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from support import CLASSIC, TASKS, assert_close, blobs, with_gaps

from gmm_em import (
    EMGaussianMixture,
    EMGaussianMixtureIC,
    MixtureClassifier,
    MixtureImputer,
    MixtureOutlierDetector,
    MixtureRegressor,
    VariationalGaussianMixture,
)

TEMPLATES = (
    None,
    EMGaussianMixture(2),
    EMGaussianMixtureIC([1, 3, 9], covariance_types=["tied", "VEI"]),
    VariationalGaussianMixture(3),
)


def output(task, X):
    name = next(
        name
        for name in ("predict_proba", "score_samples", "predict", "transform")
        if hasattr(task, name)
    )
    return getattr(task, name)(X)


def mixed_table(n=300):
    X, groups = blobs(n)
    table = pd.DataFrame(with_gaps(X, 0.1), columns=list("abc"))
    table.insert(1, "kind", np.where(np.arange(n) % 9, np.array(list("xyz"))[groups], None))
    return table, groups


@pytest.mark.parametrize("model", [EMGaussianMixture(3, noise=True), *TEMPLATES[1:]], ids=repr)
def test_transform_gives_named_responsibilities(model):
    X, groups = blobs()
    model = clone(model).set_params(random_state=0).set_output(transform="pandas")
    table = model.fit_transform(X)
    np.testing.assert_array_equal(table, model.predict_proba(X))
    assert list(table) == [f"{type(model).__name__.lower()}{k}" for k in range(table.shape[1])]
    assert make_pipeline(model, LogisticRegression()).fit(X, groups).score(X, groups) > 0.6


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("template", TEMPLATES, ids=lambda template: type(template).__name__)
def test_any_template_takes_gaps_weights_and_text(task, template):
    table, groups = mixed_table()
    table = (
        table.drop(columns="kind") if isinstance(template, VariationalGaussianMixture) else table
    )
    fitted = task(template, random_state=0).fit(table, groups, sample_weight=np.arange(300) % 3)
    assert list(fitted.feature_names_in_) == list(table)
    if task is MixtureImputer:
        assert not pd.DataFrame(fitted.transform(table)).isna().any(axis=None)
    elif task is MixtureOutlierDetector:
        assert np.mean(fitted.predict(table) < 0) < 0.1
        assert (fitted.predict(table.assign(a=100.0)) == -1).all()
    else:
        assert fitted.score(table, groups) > 0.7

    class Strict(pickle.Unpickler):
        def find_class(self, module, name):
            assert module == "gmm_em" or module.startswith("numpy")
            return super().find_class(module, name)

    copy = Strict(BytesIO(pickle.dumps(fitted))).load()
    np.testing.assert_array_equal(output(copy, table), output(fitted, table))


@pytest.mark.parametrize("task", TASKS)
def test_names_and_a_failed_fit(task):
    estimator_checks.check_dataframe_column_names_consistency(task.__name__, task())
    X, groups = blobs()
    before = output(fitted := task(random_state=0).fit(X, groups), X)
    with pytest.raises(ValueError, match="infinity"):
        fitted.fit(np.where(X > 8, np.inf, X)[:, :2], groups)
    np.testing.assert_array_equal(output(fitted, X), before)
    with pytest.raises(ValueError, match="'estimator' parameter"):
        task(LinearRegression()).fit(X, groups)


@pytest.mark.parametrize("task", [MixtureClassifier, MixtureRegressor, MixtureOutlierDetector])
def test_units_do_not_matter(task):
    X, groups = blobs(gap=2)
    one, other = (
        task(random_state=0).fit(rows, groups).predict(rows) for rows in (X, X * [1e-6, 1, 1e5] + 3)
    )
    assert_close(one, other, 1e-5)


def test_a_search_routes_weights_through_a_pipeline():
    X, groups = blobs(gap=3)
    X, is_true = with_gaps(X, 0.05), np.arange(len(X)) % 4 == 0
    with sklearn.config_context(enable_metadata_routing=True):
        classifier = MixtureClassifier(EMGaussianMixture(), random_state=0)
        pipeline = make_pipeline(
            MixtureImputer(random_state=0).set_fit_request(sample_weight=False),
            classifier.set_fit_request(sample_weight=True).set_score_request(sample_weight=True),
        )
        search = GridSearchCV(
            pipeline, {"mixtureclassifier__estimator__n_components": [1, 2]}, cv=3
        )
        search.fit(X, np.where(is_true, groups, 0), sample_weight=is_true * 1.0)
    assert np.mean(search.predict(X) == groups) > 0.85


def test_the_imputer_keeps_cells_and_names():
    X, groups = blobs()
    table = pd.DataFrame(holed := with_gaps(X), columns=list("abc"), index=np.arange(400) + 7)
    imputer = MixtureImputer(random_state=0)
    filled, is_gap = imputer.fit_transform(table), np.isnan(holed)
    np.testing.assert_array_equal(filled[~is_gap], X[~is_gap])
    ideal = EMGaussianMixture(3).fit(X, labels=groups).impute(holed)
    assert np.std(filled - X) < 1.1 * np.std(ideal - X)
    pd.testing.assert_frame_equal(
        imputer.set_output(transform="pandas").transform(table),
        table.fillna(pd.DataFrame(filled, table.index, table.columns)),
    )
    mixed = pl.from_pandas(mixed_table()[0])
    assert MixtureImputer().fit_transform(mixed).schema == mixed.schema


def test_draws_keep_variances_and_correlations():
    X = blobs(6000, gap=3)[0]
    imputer = MixtureImputer(sample_posterior=True, random_state=0).fit(holed := with_gaps(X, 0.4))
    tables = [imputer.transform(holed), *imputer.estimator_.impute(holed, n_draws=2)]
    for filled in tables:
        np.testing.assert_array_equal(filled[holed == holed], X[holed == holed])
        assert_close(np.cov(filled.T), np.cov(X.T), 0.05)
    assert not np.array_equal(*tables[1:])
    assert (imputer.estimator_.impute(holed).var(axis=0) < 0.9 * X.var(axis=0)).all()


@pytest.mark.parametrize("priors", [None, [0.7, 0.2, 0.1]])
def test_one_component_each_is_discriminant_analysis(priors):
    X, y = load_iris(return_X_y=True)

    def probabilities(kind):
        template = EMGaussianMixture(covariance_type=kind, reg_covar=0)
        return MixtureClassifier(template, priors=priors).fit(X, y).predict_proba(X)

    def by_hand(covariances):
        joint = [
            stats.multivariate_normal(X[y == k].mean(axis=0), covariances[k]).pdf(X)
            for k in range(3)
        ]
        joint = np.transpose(joint) * (priors or 1)
        return joint / joint.sum(axis=1, keepdims=True)

    own = [np.cov(X[y == k].T, bias=True) for k in range(3)]
    assert_close(probabilities("full"), by_hand(own))
    assert_close(probabilities("tied"), by_hand([np.mean(own, axis=0)] * 3))


def test_classes_of_several_components_share_a_covariance_at_the_optimum():
    X, parts = blobs(800, d=4, k=4, gap=3)
    y = np.array(["even", "odd"])[parts % 2]
    fitted = MixtureClassifier(EMGaussianMixture(2, covariance_type="tied"), random_state=0).fit(
        X, y
    )
    (model,), (classes,) = fitted.estimators_, fitted.component_classes_
    allowed = model.predict_proba(X) * (fitted.classes_[classes] == y[:, None])
    allowed /= allowed.sum(axis=1, keepdims=True)
    assert_close(model.means_, allowed.T @ X / allowed.sum(axis=0)[:, None], 1e-4)
    assert model.covariances_.shape == (4, 4)
    assert fitted.score(X, y) > LinearDiscriminantAnalysis().fit(X, y).score(X, y)


@pytest.mark.parametrize("unlabelled", [-1, "?", np.nan])
def test_unlabelled_rows_help(unlabelled):
    X, groups = blobs(900, d=10, gap=4)
    known = np.concatenate([np.flatnonzero(groups == k)[:3] for k in range(3)])
    y = np.full(900, unlabelled, object if unlabelled == "?" else None)
    truth = np.array(list("abc"))[groups] if unlabelled == "?" else groups
    y[known] = truth[known]
    helped = MixtureClassifier(unlabelled=unlabelled, random_state=0).fit(X, y)
    alone = MixtureClassifier(random_state=0).fit(X[known], truth[known])
    assert len(helped.classes_) == 3
    assert helped.score(X, truth) > max(0.93, alone.score(X, truth))


def test_minus_one_is_a_class_by_default():
    X, groups = blobs()
    assert MixtureClassifier().fit(X, groups - 1).classes_.tolist() == [-1, 0, 1]


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda template: type(template).__name__)
@pytest.mark.parametrize("size", [1, 2])
def test_a_tiny_class(template, size):
    X, groups = blobs(gap=10)
    is_kept = (groups > 0) | (np.cumsum(groups == 0) <= size)
    fitted = MixtureClassifier(template, random_state=0).fit(X[is_kept], groups[is_kept])
    assert fitted.score(X[is_kept], groups[is_kept]) == 1
    assert fitted.score(X[~is_kept], groups[~is_kept]) > 0.9


def test_a_column_that_one_class_never_has():
    X, groups = blobs()
    holed = X.copy()
    holed[groups == 0, 2] = np.nan
    assert MixtureClassifier(random_state=0).fit(holed, groups).score(X, groups) > 0.95


def test_the_default_classifier_on_real_data_for_any_n_jobs():
    X, y = load_wine(return_X_y=True)
    assert cross_val_score(MixtureClassifier(random_state=0), X, y).mean() > 0.95
    assert_close(
        *(MixtureClassifier(n_jobs=n, random_state=0).fit(X, y).predict_proba(X) for n in (1, 2))
    )


@pytest.mark.parametrize("kind", CLASSIC)
@pytest.mark.parametrize("n_targets", [1, 2])
def test_the_regressor_conditions_its_mixture(kind, n_targets):
    X, y = np.hsplit(blobs(d=3 + n_targets, gap=3)[0], [3])
    fitted = MixtureRegressor(EMGaussianMixture(3, covariance_type=kind), random_state=0).fit(X, y)
    rows = with_gaps(X[:12], 0.3)
    means, deviations = fitted.predict(rows, return_std=True)
    draws = fitted.sample_y(rows, 400)
    assert_close(fitted.predict(rows), means)
    assert (np.abs(draws.mean(axis=2) - means) < 4 * deviations / 400**0.5).all()
    for i, row in enumerate(rows):
        seen = np.flatnonzero(row == row)
        given = fitted.estimator_.mixture_.marginal([*seen, *range(3, 3 + n_targets)]).condition(
            range(len(seen)), row[seen]
        )
        assert_close(means[i], given.mean())
        assert_close(deviations[i] ** 2, given.cov().diagonal())
        if n_targets == 1:
            q = [1e-9, 0.05, 0.5, 0.95]
            np.testing.assert_allclose(given.cdf(fitted.predict_quantiles(rows, q)[i]), q, 1e-9)


def test_one_component_is_least_squares():
    X, y = np.hsplit(blobs()[0], [2])
    assert_close(
        *(
            m.fit(X, y[:, 0]).predict(X)
            for m in (MixtureRegressor(EMGaussianMixture()), LinearRegression())
        )
    )


@pytest.mark.parametrize("has_branches", [False, True])
def test_intervals_cover(has_branches):
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(0, 4, 7000), rng.normal(size=7000)
    y = (
        rng.choice([-1, 1], 7000) * x + 0.3 * noise
        if has_branches
        else np.sin(x) + (0.1 + x / 4) * noise
    )
    fitted = MixtureRegressor(random_state=0).fit(x[:2000, None], y[:2000])
    low, high = fitted.predict_quantiles(x[2000:, None], [0.05, 0.95]).T
    is_covered = (low < y[2000:]) & (y[2000:] < high)
    assert 0.87 < is_covered.mean() < 0.93
    assert 0.85 < is_covered[x[2000:] > 3].mean() < 0.95


def test_regression_on_text_alone():
    table, groups = mixed_table()
    is_known = table["kind"].notna()
    fitted = MixtureRegressor(random_state=0).fit(
        table[["kind"]], 10 * groups + blobs(300)[0][:, 2]
    )
    assert np.abs(fitted.predict(table[["kind"]]) - 10 * groups)[is_known].mean() < 3


@pytest.mark.parametrize("template", [None, EMGaussianMixture(3)], ids=["default", "template"])
def test_outliers_among_the_training_rows(template):
    X = blobs(600)[0]
    X[:20] = np.random.default_rng(0).uniform(-30, 40, (20, 3))
    X[20] = 1e6
    detector = MixtureOutlierDetector(template, random_state=0).fit(X)
    assert roc_auc_score(np.arange(600) > 20, detector.score_samples(X)) > 0.99
    assert (detector.predict(X[:21]) == -1).all()


@pytest.mark.parametrize(("n", "d", "gaps"), [(2000, 3, 0), (300, 20, 0), (1000, 6, 0.2)])
def test_fresh_rows_are_flagged_as_often_as_asked(n, d, gaps):
    X = with_gaps(blobs(n + 5000, d)[0], gaps) * 1e3
    is_flagged = (
        MixtureOutlierDetector(contamination=0.1, random_state=0).fit(X[:n]).predict(X[n:]) < 0
    )
    is_whole = ~np.isnan(X[n:]).any(axis=1)
    assert 0.06 < is_flagged.mean() < 0.14
    assert is_flagged[is_whole].mean() < 0.2


def test_a_typing_error_throws_no_fill_out_of_range():
    X = blobs()[0] @ np.tril(np.ones((3, 3)))
    filled = MixtureImputer(random_state=0).fit(X).transform([[np.nan, 1000, 0]])
    assert X[:, 0].min() <= filled[0, 0] <= X[:, 0].max()


@pytest.mark.parametrize(
    ("labels", "marker"),
    [
        (pd.Series(["a", "b", None], dtype="string"), pd.NA),
        (pl.Series(["a", "b", None]), np.nan),
        (pd.Series([4, 7, None], dtype="Int64"), np.nan),
        ([4, 7, "?"], "?"),
        (["a", "b", -1], -1),
    ],
)
def test_any_marker_of_unknown_labels(labels, marker):
    X, groups = blobs(k=2)
    picks = np.where(np.arange(400) % 2, groups, 2)
    y = [labels[i] for i in picks] if isinstance(labels, list) else labels[picks]
    fitted = MixtureClassifier(EMGaussianMixture(), unlabelled=marker).fit(X, y)
    assert fitted.classes_.tolist() == list(labels[:2])
    assert np.mean(fitted.predict(X) == fitted.classes_[groups]) > 0.99


@pytest.mark.parametrize("null", [None, np.nan, pd.NaT])
def test_one_row_with_no_date_gets_a_date(null):
    table = mixed_table()[0].assign(day=pd.date_range("2020-01-01", periods=300))
    filled = MixtureImputer(random_state=0).fit(table).transform(table[:1].assign(day=null))
    assert filled["day"][0].year == 2020


@pytest.mark.parametrize("make", [pl.from_pandas, pa.Table.from_pandas])
def test_a_mixed_table_of_another_library_comes_out_in_pandas(make):
    table = mixed_table()[0]
    table = make(table.assign(a=table["a"].round().astype("Int64")))
    imputer = MixtureImputer(random_state=0).fit(table)
    for filled in (
        imputer.transform(table).to_pandas(),
        imputer.set_output(transform="pandas").transform(table),
    ):
        assert (filled.dtypes[["a", "b", "c"]] == "float64").all()


def test_a_warning_points_at_the_users_line():
    X = np.repeat([[0.0, 1], [4, 2]], 30, axis=0)
    with pytest.warns(ConvergenceWarning, match="distinct rows") as caught:
        MixtureImputer(EMGaussianMixture(3)).fit_transform(X)
    assert caught[0].filename == __file__
