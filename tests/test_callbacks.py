"""scikit-learn's callbacks and metadata routing."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import TASKS, assert_close, assert_same_model, blobs, from_fixed_start

from gmm_em import EMGaussianMixture, EMGaussianMixtureIC, VariationalGaussianMixture

MAKERS = EMGaussianMixture, EMGaussianMixtureIC, VariationalGaussianMixture, *TASKS


def score(model, X, y=None):
    return model.score(X)


class Recorder(FitCallback):
    def __init__(self, stop_at=None):
        self.stop_at, self.begun, self.scores = stop_at, [], []

    def on_fit_task_begin(self, estimator, context):
        self.begun.append(context.task_name)

    def on_fit_task_end(self, estimator, context, *, X=None, fitted_estimator=None):
        self.scores.append(fitted_estimator.score(X) if fitted_estimator else np.nan)
        return len(self.scores) == self.stop_at


def test_each_iteration_is_a_task_with_its_own_fit(X):
    model = from_fixed_start("full").set_callbacks(recorder := Recorder()).fit(X)
    assert recorder.begun == ["fit", *["iteration"] * 5]
    shorter = [from_fixed_start("full", max_iter=n).fit(X).score(X) for n in (1, 2, 3, 4, 5, 5)]
    assert_close(recorder.scores, shorter, 0)
    assert_same_model(model, from_fixed_start("full").fit(X), 0)


def test_a_callback_can_stop_a_fit(X):
    model = from_fixed_start("full").set_callbacks(Recorder(stop_at=2)).fit(X)
    assert_same_model(model, from_fixed_start("full", max_iter=2).fit(X), 0)
    assert not model.converged_
    np.testing.assert_array_equal(model.labels_, model.predict(X))


def test_each_candidate_of_a_sweep_is_a_task(X):
    sweep = EMGaussianMixtureIC([1, 3, 500], covariance_types="diag", random_state=0)
    sweep.set_callbacks(recorder := Recorder()).fit(X)
    assert recorder.begun == ["fit", *(f"diag, {k} components" for k in (1, 3, 500))]
    one, three, skipped, best = recorder.scores
    assert one < three == pytest.approx(best, abs=1e-3)
    assert np.isnan(skipped)


def test_held_out_rows_reach_a_monitor(X):
    with sklearn.config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val=score)
        model = from_fixed_start("full").set_callbacks(monitor).fit(X[:300], X_val=X[300:])
    found = [line["score"] for line in monitor.get_logs().val_scores]
    assert len(found) == 6
    assert max(found) == pytest.approx(model.score(X[300:]), abs=1e-3)
    with pytest.raises(TypeError, match="X_val"):
        EMGaussianMixture().fit(X, X_val=X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_progress_bar_follows_a_grid_search(n_jobs, X, capsys):
    search = GridSearchCV(EMGaussianMixture(), {"n_components": [2, 3]}, cv=2, n_jobs=n_jobs)
    search.set_callbacks(ProgressBar(max_propagation_depth=1)).fit(X)
    assert "EMGaussianMixture" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:The best n_components")
@pytest.mark.parametrize("make", MAKERS)
def test_a_pipeline_routes_weights_unasked(make):
    (X, y), weights = blobs(200), 1 + np.arange(200) % 4
    model = make(random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        steps = make_pipeline(StandardScaler(), clone(model)).fit(X, y, sample_weight=weights)
    X = steps[0].transform(X)
    X[0, 0] = np.nan
    method = next(
        m for m in ("score_samples", "predict_proba", "predict", "transform") if hasattr(model, m)
    )
    model.fit(steps[0].transform(blobs(200)[0]), y, sample_weight=weights)
    assert_close(getattr(steps[-1], method)(X), getattr(model, method)(X), 0)
