"""The estimators as scikit-learn's tools see them."""

import pickle
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)
from support import MODELS, TASKS, assert_recovers, assert_same_model, blobs, from_fixed_start

from gmm_em import (
    EMGaussianMixture,
    EMGaussianMixtureIC,
    VariationalGaussianMixture,
)


@parametrize_with_checks(
    [
        *(EMGaussianMixture(covariance_type=kind) for kind in MODELS),
        EMGaussianMixtureIC((1, 2)),
        VariationalGaussianMixture(),
        VariationalGaussianMixture(2, covariance_type="diag"),
        *(task() for task in TASKS),
        *(task(EMGaussianMixture(covariance_type="tied")) for task in TASKS),
    ],
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [EMGaussianMixture(), EMGaussianMixtureIC(1)])
def test_feature_names(estimator, X):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
    model = clone(estimator).fit(pd.DataFrame(X, columns=list("abc")))
    assert list(model.feature_names_in_) == list("abc")
    assert not hasattr(model.fit(X), "feature_names_in_")


@pytest.mark.parametrize("last", [EMGaussianMixture(3), EMGaussianMixtureIC(range(1, 5))])
def test_pipeline(last):
    X, labels = blobs()
    pipeline = make_pipeline(StandardScaler(), clone(last).set_params(random_state=0))
    assert_recovers(pipeline.fit_predict(X), labels)
    assert_recovers(pipeline.predict(X), labels)
    assert cross_val_score(pipeline, X).mean() == pytest.approx(pipeline.score(X), abs=0.15)


def test_grid_search_is_the_same_in_parallel(X):
    searches = [
        GridSearchCV(EMGaussianMixture(random_state=0), {"n_components": [1, 2, 3]}, n_jobs=n_jobs)
        for n_jobs in (1, 2)
    ]
    scores = [search.fit(X).cv_results_["mean_test_score"] for search in searches]
    np.testing.assert_array_equal(*scores)
    assert searches[0].best_params_ == {"n_components": 3}


def test_weights_reach_the_estimator_through_a_pipeline(X):
    weights = np.arange(len(X)) % 4
    expected = from_fixed_start("full").fit(X, sample_weight=weights)
    plain = make_pipeline(from_fixed_start("full"))
    assert_same_model(plain.fit(X, emgaussianmixture__sample_weight=weights)[-1], expected)
    with sklearn.config_context(enable_metadata_routing=True):
        model = from_fixed_start("full").set_fit_request(sample_weight=True)
        routed = make_pipeline(model.set_score_request(sample_weight=True))
        assert_same_model(routed.fit(X, sample_weight=weights)[-1], expected)
        assert routed.score(X, sample_weight=weights) == expected.score(X, sample_weight=weights)


def test_a_pickle_holds_only_plain_values_and_arrays(X):
    class Strict(pickle.Unpickler):
        def find_class(self, module, name):
            assert module.startswith("numpy") or (module, name) == ("gmm_em", "EMGaussianMixture")
            return super().find_class(module, name)

    model = EMGaussianMixture(3).fit(X).partial_fit(X)
    assert_same_model(Strict(BytesIO(pickle.dumps(model))).load(), model, 0)


def test_setting_the_type_for_the_next_fit_leaves_this_one(X):
    model = EMGaussianMixture(3, covariance_type="tied").fit(X)  # (d, d) is also (K, d) here.
    before = model.score(X), model.bic(X)
    model.set_params(covariance_type="diag")
    assert (model.score(X), model.bic(X)) == before
