"""Every public function reads every container alike: its gaps, its times and its names."""

import datetime
import pickle
from collections import deque
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_close, assert_same_model, blobs, with_gaps
from test_inputs import FORMS

from gmm_em import EMGaussianMixture, EMGaussianMixtureIC, Mixture, e_step, lower_bound, m_step

WHOLE = np.clip(blobs(90)[0] * 4 + 30, 0, 127).round()
GAPPY = with_gaps(WHOLE, 0.1)
NAMES = ["a", "b", "c"]
STARTS = "auto", "kmeans", "k-means++", "random", "random_from_data", "random_parameters", "spread"


def stepper(kind="full"):
    return EMGaussianMixture(3, covariance_type=kind, init_params="spread", tol=0, max_iter=5)


def arrow(X):
    return pa.table(
        {name: pa.array(x, from_pandas=True) for name, x in zip(NAMES, X.T, strict=True)}
    )


def masked(X):
    return np.ma.masked_equal(np.nan_to_num(X, nan=-9), -9)


CONTAINERS = FORMS | {
    "arrow": arrow,
    "arrow batch": lambda X: arrow(X).to_batches()[0],
    "mixed pandas": lambda X: pd.DataFrame(X).astype({0: "i2", 1: "Int32"}),
    "tuples": lambda X: tuple(map(tuple, X)),
}
WITH_GAPS = {
    "masked objects": lambda X: masked(X).astype(object),
    "masked rows": lambda X: tuple(masked(X)),
    "a plain row first": lambda X: deque([X[0], *masked(X)[1:]]),
    "NA": lambda X: np.where(np.isnan(X), pd.NA, X),
    "NA in lists": lambda X: np.where(np.isnan(X), pd.NA, X).tolist(),
    "arrow": arrow,
    "arrow batch": lambda X: arrow(X).to_batches()[0],
    "arrow in pandas": lambda X: arrow(X).to_pandas(types_mapper=pd.ArrowDtype),
    "polars Int8": lambda X: pl.from_arrow(arrow(X)).cast(pl.Int8),
    "polars Int128": lambda X: pl.from_arrow(arrow(X)).cast(pl.Int128),
    "polars decimals": lambda X: pl.from_arrow(arrow(X)).cast(pl.Decimal(9, 4)),
    "pandas decimals": lambda X: pd.DataFrame(X).map(Decimal),
    "pandas sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype()),
}


def everything(table):
    """The numbers that each public function gives for this table."""
    found = []
    for start in STARTS:
        model = EMGaussianMixture(2, init_params=start, tol=0, max_iter=2, random_state=0)
        found += [model.fit_predict(table), model.means_]
    mixture, shares = model.mixture_, model.predict_proba(table)
    for name in "predict", "score_samples", "score", "aic", "bic", "icl", "_estimate_log_prob":
        found.append(getattr(model, name)(table))
    found += [mixture.logpdf(table), mixture.pdf(table), mixture.mahalanobis(table), shares]
    found += [e_step(table, mixture), lower_bound(table, mixture, np.asfortranarray(shares))]
    found += [m_step(table, pd.DataFrame(shares), kind).covariances for kind in ("full", "diag")]
    found += [model.partial_fit(table).means_, list(model.iter_fit(table))[-1].log_likelihood]
    found += [model.fit_batches([(table, None)]).means_, np.asarray(model.impute(table), float)]
    found.append(model.set_params(init_params="auto", means_init=WHOLE[:2]).fit(table).means_)
    return [
        *found,
        EMGaussianMixtureIC(2, covariance_types="VEI", random_state=0).fit(table).means_,
    ]


@pytest.fixture(scope="module")
def clean():
    return everything(WHOLE)


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_function_and_start_takes_every_container(container, clean):
    for actual, expected in zip(everything(CONTAINERS[container](WHOLE)), clean, strict=True):
        assert_close(actual, expected, 1e-9)


@pytest.mark.parametrize("container", WITH_GAPS)
def test_gaps_are_seen_and_filled_in_every_container(container):
    table, expected = WITH_GAPS[container](GAPPY), stepper().fit(GAPPY)
    model = stepper().fit(table)
    assert_same_model(model, expected)
    filled = model.impute(table)
    assert type(filled) is (list if isinstance(table, deque) else type(table))
    assert_close(model.score_samples(filled), expected.score_samples(expected.impute(GAPPY)))
    assert_close(model.score_samples(table), expected.score_samples(GAPPY))  # It was left alone.


DAYS = np.where(
    np.isnan(GAPPY[:, 0]), np.datetime64("NaT", "D"), (WHOLE[:, 0] + 19_000).astype("M8[D]")
)
TIMES = {
    **{f"pandas {u}": pd.Series(DAYS.astype(f"M8[{u}]")) for u in ("s", "ms", "us", "ns")},
    "pandas zoned": pd.Series(DAYS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "pandas dates": pd.Series(DAYS).dt.date,
    "pandas arrow": pd.Series(DAYS.astype("M8[ms]"), dtype="timestamp[ms][pyarrow]"),
    "polars date": pl.Series(DAYS),
    "polars zoned": pl.Series(DAYS.astype("M8[ns]")).dt.convert_time_zone("Europe/Oslo"),
    "arrow date": pa.array(DAYS),
    "arrow s": pa.array(DAYS.astype("M8[s]")),
    "objects": DAYS.astype(object),
}


def dated(name):
    """A table with a column of times beside one of floats."""
    if name == "objects":
        return np.column_stack([TIMES[name], GAPPY[:, 1]])
    make = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}[name.split()[0]]
    return make({"when": TIMES[name], "size": GAPPY[:, 1]})


@pytest.mark.filterwarnings("ignore:X does not have valid feature names", "ignore:X has feature")
@pytest.mark.parametrize("name", TIMES)
def test_the_same_dates_score_the_same_in_any_unit_and_library(name, tmp_path):
    table, reference = dated(name), dated("pandas us")
    for fitted_to in table, reference:
        EMGaussianMixture(2, random_state=0).fit(fitted_to).save(tmp_path / "model")
        model = EMGaussianMixture.load(tmp_path / "model")
        expected = model.score_samples(reference)
        assert_close(model.score_samples(table), expected)
        assert_close(pickle.loads(pickle.dumps(model.mixture_)).logpdf(table), expected)
    filled = model.impute(table)
    assert type(filled) is type(table)
    if name not in ("objects", "pandas dates"):
        assert pa.table(filled).schema.types[0] == pa.table(table).schema.types[0]
    assert_close(model.score_samples(filled), model.score_samples(model.impute(reference)), 1e-2)


def test_a_null_time_is_a_gap():
    model = EMGaussianMixture(covariance_type="diag").fit(dated("polars date"))
    assert model.means_[0, 0] == pytest.approx(19_000 + np.nanmean(GAPPY[:, 0]))


def test_later_rows_are_read_in_the_first_rows_unit():
    seconds, nanoseconds = dated("pandas s"), dated("pandas ns")
    for carry_on in (
        lambda m, later: m.fit_batches([seconds, later]),
        lambda m, later: m.fit(seconds).partial_fit(later),
        lambda m, later: m.fit(seconds).set_params(warm_start=True).fit(later),
        lambda m, later: m.set_params(init_params=m.fit(seconds).mixture_).fit(later),
        lambda m, later: m.set_params(means_init=later.dropna()[:2]).fit(seconds),
    ):
        models = [EMGaussianMixture(2, random_state=0) for _ in range(2)]
        assert_same_model(carry_on(models[0], nanoseconds), carry_on(models[1], seconds))


def test_times_where_the_model_has_none_are_refused():
    table = dated("pandas s")
    for when in GAPPY[:, 0], table.when - table.when.min():
        with pytest.raises(ValueError, match=r"Column 'when'.*holds datetime64"):
            EMGaussianMixture().fit(table.assign(when=when)).predict(table)


def test_a_mixture_takes_times():
    mixture = EMGaussianMixture(2, random_state=0).fit(dated("pandas s")).mixture_
    day, seconds = datetime.date(2022, 2, 27), 19_050 * 86_400
    assert_close(mixture.condition("when", day).means, mixture.condition([0], [seconds]).means)
    line = mixture.marginal("when")
    assert line.cdf(np.datetime64(day)) == line.cdf(seconds)
    assert_close(line.logpdf(TIMES["arrow date"]), line.logpdf(TIMES["pandas ns"]))


@pytest.mark.parametrize("bad", [["x", "y", "z"], [[1], [2], [3]], [b"a", b"b", b"c"]])
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_column_that_cannot_be_read_is_named(make, bad):
    with pytest.raises((TypeError, ValueError), match="'notes'"):
        m_step(make({"age": [1.0, 2, 4], "notes": bad}), np.ones((3, 1)))


def test_a_lazy_query_is_refused():
    with pytest.raises(TypeError, match="Collect"):
        EMGaussianMixture().fit(pl.LazyFrame({"a": [1, 2]}))


@pytest.mark.parametrize(
    "make", [pa.array, lambda v: pa.chunked_array([v]), pl.Series, pd.array, pd.Series, masked]
)
def test_weights_labels_and_points_in_any_container(make):
    weights, labels = np.arange(90) % 3, np.arange(90) % 4 - 1
    model = stepper().fit(WHOLE, sample_weight=make(weights), labels=make(labels))
    assert_same_model(model, stepper().fit(WHOLE, None, weights, labels), 0)
    line = model.mixture_.marginal(0)
    for call in line.logpdf, line.cdf:
        assert_close(call(make(WHOLE[:5, 0])), call(WHOLE[:5, 0]))
    assert_close(model.mixture_.logpdf(make(WHOLE[0])), model.mixture_.logpdf(WHOLE[:1]))


def test_parameters_that_require_gradients(tmp_path):
    torch = pytest.importorskip("torch")
    plain = stepper("diag").fit(WHOLE)
    weights, means, covariances = (
        torch.tensor(values, requires_grad=True)
        for values in (plain.weights_, plain.means_, plain.covariances_)
    )
    mixture = Mixture(weights, list(means), covariances, "diag")
    assert_close(mixture.condition(0, means[0, :1]).means, plain.mixture_.marginal([1, 2]).means)
    given = {"weights_init": weights, "means_init": means, "precisions_init": 1 / covariances}
    EMGaussianMixture(3, covariance_type="diag", max_iter=0, **given).fit(WHOLE).save(
        tmp_path / "m"
    )
    model = EMGaussianMixture.load(tmp_path / "m")
    model.means_ = means
    assert_close(model.score_samples(WHOLE), mixture.logpdf(WHOLE))


def test_a_mixture_keeps_and_checks_its_column_names():
    table = pd.DataFrame(WHOLE, columns=NAMES)
    model, turned = stepper().fit(table), table[["b", "a", "c"]]
    mixture = pickle.loads(pickle.dumps(model.mixture_))
    assert mixture.columns == m_step(table, np.ones((90, 1))).columns == ("a", "b", "c")
    for call in (
        lambda: mixture.logpdf(turned),
        lambda: mixture.logpdf(turned.iloc[0]),
        lambda: e_step(turned, mixture),
        lambda: mixture.marginal(["a", "b"]).pdf(turned[["b", "a"]]),
        lambda: mixture.condition(["a", "b"], turned.iloc[0, :2]),
        lambda: EMGaussianMixture(3, init_params=mixture).fit(turned),
        lambda: EMGaussianMixture(3, means_init=table[:3]).fit(turned),
    ):
        with pytest.raises(ValueError, match="in that order"):
            call()
    assert_close(mixture.marginal(["c", 0]).means, mixture.means[:, [2, 0]])
    rest = mixture.condition("b", 40)
    assert rest.columns == ("a", "c")
    assert_close(rest.means, mixture.condition(1, 40).means)
    with pytest.raises(ValueError, match="No column is named 'd'"):
        mixture.marginal("d")


@pytest.mark.parametrize("X", [WHOLE, GAPPY], ids=["whole", "with gaps"])
def test_dictionaries_of_numbers_are_numbers_if_no_column_is_categorical(X):
    table = pa.table([column.dictionary_encode() for column in arrow(X)], NAMES)
    model, expected = stepper().set_params(categorical_features=None).fit(table), stepper().fit(X)
    assert_same_model(model, expected)
    assert_close(
        model.score_samples(model.impute(table)), expected.score_samples(expected.impute(X))
    )
