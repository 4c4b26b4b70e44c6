import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from support import CLASSIC, assert_close, assert_recovers, blobs, with_gaps

from gmm_em import EMGaussianMixture, EMGaussianMixtureIC


def sweep(n_components=range(1, 6), covariance_types=CLASSIC, **options):
    return EMGaussianMixtureIC(
        n_components, covariance_types=covariance_types, random_state=0, **options
    )


def test_icl_charges_for_overlap():
    X = blobs(gap=2)[0]
    model = EMGaussianMixture(3, random_state=0).fit(X)
    charge = -2 * np.log(model.predict_proba(X).max(axis=1)).sum()
    assert model.icl(X) == pytest.approx(model.bic(X) + charge, rel=1e-12)


def test_iris_gets_mclusts_choice():
    X = load_iris().data
    model = EMGaussianMixtureIC(random_state=0).fit(X)
    assert model.best_params_ == {"n_components": 2, "covariance_type": "VEV"}
    assert model.bic(X) == pytest.approx(561.7285, abs=1e-3)
    table = pd.DataFrame(model.results_)
    assert len(table) == 9 * 14
    columns = "n_components covariance_type log_likelihood n_parameters aic bic sabic icl entropy"
    columns += " smallest converged is_rough skipped"
    assert list(table) == columns.split()
    assert (table.bic.isna() == (table.skipped != "")).all()


@pytest.mark.parametrize("criterion", ["aic", "bic", "icl"])
def test_it_acts_as_its_best_model(criterion, X):
    model = sweep(criterion=criterion).fit(X)
    best = model.best_estimator_
    assert getattr(best, criterion)(X) == pytest.approx(np.nanmin(model.results_[criterion]))
    assert best.get_params().items() >= model.best_params_.items()
    for name in "predict", "predict_proba", "score_samples", "score", "aic", "bic", "icl", "impute":
        np.testing.assert_array_equal(getattr(model, name)(X), getattr(best, name)(X))
    np.testing.assert_array_equal(model.sample(3)[0], best.sample(3)[0])
    np.testing.assert_array_equal(model.labels_, best.predict(X))


@pytest.mark.parametrize("n", [400, 30_000])
def test_the_result_does_not_depend_on_n_jobs(n):
    X, labels = blobs(n)
    one, two = (sweep(n_jobs=n_jobs).fit(X) for n_jobs in (1, 2))
    np.testing.assert_equal(one.results_, two.results_)
    assert_recovers(two.labels_, labels)


def test_one_dimension_has_two_models():
    model = sweep(2, "all").fit(blobs(d=1, k=2)[0])
    assert list(model.results_["covariance_type"]) == ["EII", "VII"]


def test_fits_that_cannot_stand_are_skipped():
    X = np.random.default_rng(0).normal(size=(30, 3))
    model = sweep([1, 3, 4, 40], "full").fit(X)
    reasons = [reason.partition(" ")[0] for reason in model.results_["skipped"]]
    assert reasons == ["", "", "Too", "Too"]
    with pytest.raises(ValueError, match=r"Every candidate was skipped\. Too few rows"):
        model.set_params(n_components=40).fit(X)
    assert model.best_params_["n_components"] == 1


def test_the_template_sets_the_other_parameters(X):
    template = EMGaussianMixture(reg_covar=0.5, init_params="kmeans", tol=1e-3)
    model = sweep(estimator=template).fit(X)
    direct = EMGaussianMixture(**template.get_params() | model.best_params_ | {"random_state": 0})
    assert_close(model.best_estimator_.covariances_, direct.fit(X).covariances_)
    assert not hasattr(template, "means_")


def test_weights_gaps_and_labels_together():
    X, truth = blobs(gap=9)
    labels, weights = np.where(np.arange(400) < 30, truth, -1), 1 + np.arange(400) % 2
    model = sweep([2, 3]).fit(with_gaps(X, 0.05), sample_weight=weights, labels=labels)
    assert np.mean(model.labels_ == truth) > 0.95
    assert "labels" in model.results_["skipped"][0]
    best = np.nanmin(model.results_["bic"])
    assert model.bic(with_gaps(X, 0.05), sample_weight=weights) == pytest.approx(best)


def test_verbose(X, capsys):
    sweep([1, 2], "diag", verbose=1).fit(X)
    assert capsys.readouterr().out.count("diag: BIC") == 2
    sweep([1, 2], "diag", verbose="progress").fit(X)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", []),
        ("n_components", [0, 1]),
        ("covariance_types", ["round"]),
        ("criterion", "r2"),
        ("estimator", "em"),
    ],
)
def test_bad_parameters(name, value, X):
    with pytest.raises(ValueError, match=f"'{name}' parameter"):
        sweep().set_params(**{name: value}).fit(X)


def test_it_has_its_best_models_attributes_and_saves_it(X, tmp_path):
    model = sweep([2, 3])
    assert not hasattr(model, "means_")
    best = model.fit(X).best_estimator_
    for name in filter(lambda name: name[0] != "_" == name[-1], vars(best)):
        np.testing.assert_equal(getattr(model, name), getattr(best, name))
        assert name in dir(model)
    model.save(tmp_path / "model")
    for copy in EMGaussianMixture.load(tmp_path / "model"), model.to_sklearn():
        assert_close(copy.score_samples(X), model.score_samples(X))


@pytest.mark.parametrize("criterion", ["bic", "sabic"])
def test_the_table_is_that_of_full_fits_at_each_count(criterion):
    X = np.exp(blobs(800, gap=3)[0] / 3)
    model = EMGaussianMixtureIC(
        range(1, 8), covariance_types=["diag", "VEV", "full"], criterion=criterion, random_state=0
    )
    results = pd.DataFrame(model.fit(X).results_)
    leaders = results.loc[results.groupby("n_components")[criterion].idxmin()]
    assert results.is_rough.any()
    assert not leaders.is_rough.any()
    assert (results.groupby("covariance_type").log_likelihood.diff().dropna() >= 0).all()
    best, summary = results.loc[results[criterion].idxmin()], model.summary(X)
    assert best.entropy == pytest.approx(summary.entropy)
    assert best.smallest == pytest.approx(model.weights_.min())
    assert best.sabic == pytest.approx(best.n_parameters * np.log(802 / 24) - 1600 * model.score(X))


def test_latent_classes_name_no_covariance_model():
    answers = pd.DataFrame(blobs(d=6, gap=2)[0] > 1).astype("category")
    model = EMGaussianMixtureIC(range(1, 6), random_state=0).fit(answers)
    assert list(model.results_["covariance_type"]) == [""] * 5
    assert list(model.best_params_) == ["n_components"]
