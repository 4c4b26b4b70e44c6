"""Categorical columns, and latent class analysis."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import plain_em
import polars as pl
import pyarrow as pa
import pytest
from devices import strict
from scipy.special import logsumexp
from sklearn.base import clone
from support import (
    CLASSIC,
    MODELS,
    assert_close,
    assert_recovers,
    assert_same_model,
    blobs,
    from_fixed_start,
    with_gaps,
)

from gmm_em import EMGaussianMixture, EMGaussianMixtureIC
from gmm_em._starts.named import NAMED_STARTS

LEVELS = np.array(["a", "b", "c", "d"], object)


def mixed(n=600, gap=3.0, n_categorical=2, gaps=0.0, seed=0):
    """Three numeric columns, text columns that follow the group 4 times in 5, and the groups."""
    X, truth = blobs(n, gap=gap, seed=seed)
    rng, table = (
        np.random.default_rng(seed + 1),
        pd.DataFrame(with_gaps(X, gaps), columns=list("xyz")),
    )
    for j in range(n_categorical):
        codes = np.where(rng.random(n) < 0.8, (truth + j) % 3, rng.integers(3 + j % 2, size=n))
        table.insert(j, f"text {j}", np.where(rng.random(n) < gaps, None, LEVELS[codes]))
    return table, truth


def fit(table, k=3, **options):
    return EMGaussianMixture(k, **{"random_state": 0} | options).fit(table)


def plain_posterior(model, table):
    """Responsibilities, scores, and each text column as 0/1 columns."""
    X, texts = table.select_dtypes("number").to_numpy(), table.filter(like="text")
    log_joint = plain_em.log_joint(X, model.mixture_) if X.size else np.log(model.weights_)
    indicators = [
        texts[name].to_numpy(object, na_value=None)[:, None] == levels
        for name, levels in zip(texts, model.categories_, strict=True)
    ]
    for ones, chances in zip(indicators, model.category_probabilities_, strict=True):
        log_joint = log_joint + ones @ np.log(chances.T)
    scores = logsumexp(log_joint, axis=1)
    return np.exp(log_joint - scores[:, None]), scores, indicators


def assert_same_levels(actual, expected, tolerance=1e-9):
    assert_same_model(actual, expected, tolerance)
    assert list(map(list, actual.categories_)) == list(map(list, expected.categories_))
    assert_close(*(np.hstack(m.category_probabilities_) for m in (actual, expected)), tolerance)


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("kind", [*CLASSIC, None])
@pytest.mark.parametrize("k", [3, 19])
def test_a_step_is_the_plain_one(kind, gaps, k):
    table, weights = mixed(3000, gaps=gaps)[0], np.arange(3000) % 3
    table = table if kind else table.filter(like="text")
    options = {"init_params": "random", "tol": 0, "reg_covar": 0, "max_iter": 3, "warm_start": True}
    model = fit(table, k, covariance_type=kind or "full", **options)
    responsibilities, scores, indicators = plain_posterior(model, table)
    assert_close(model.predict_proba(table), responsibilities)
    assert_close(model.score_samples(table), scores)

    model.set_params(max_iter=1).fit(table, sample_weight=weights)
    responsibilities *= weights[:, None]
    assert model.lower_bound_ == pytest.approx(np.average(scores, weights=weights))
    assert_close(model.weights_, responsibilities.sum(axis=0) / weights.sum())
    for chances, ones in zip(model.category_probabilities_, indicators, strict=True):
        counts = responsibilities.T @ ones
        assert_close(chances, counts / counts.sum(axis=1, keepdims=True))
    if kind and not gaps:
        sums = responsibilities.T @ table[list("xyz")].to_numpy()
        assert_close(model.means_, sums / responsibilities.sum(axis=0)[:, None])


@pytest.mark.parametrize("kind", MODELS)
def test_levels_help_to_find_the_groups(kind):
    table, truth = mixed(gap=1.5, n_categorical=5)
    model = fit(table, covariance_type=kind)
    assert_recovers(model.labels_, truth, 0.93)
    assert np.diff(model.lower_bounds_).min(initial=0) > -1e-12
    numeric = fit(table[list("xyz")], covariance_type=kind, max_iter=0)
    assert model.n_parameters_ == numeric.n_parameters_ + 3 * (2 + 3 + 2 + 3 + 2)
    assert model.mixture_.columns == ("x", "y", "z")


@pytest.mark.parametrize("init", ["auto", *NAMED_STARTS])
@pytest.mark.parametrize("numeric", [[], ["x"]])
def test_latent_classes_from_every_start(init, numeric):
    table, truth = mixed(n_categorical=6, gaps=0.05)
    table = table[[*table.filter(like="text"), *numeric]]
    model = fit(table, init_params=init, n_init=1 if init == "auto" else 5)
    assert_recovers(model.labels_, truth, 0.9)
    assert model.means_.shape == (3, len(numeric))
    assert np.hstack(model.category_probabilities_).min() > 0


@pytest.mark.parametrize("numeric", [[], ["x", "y"]])
def test_a_sweep_finds_the_number_of_classes(numeric):
    table = mixed(n_categorical=6)[0]
    table = table[[*table.filter(like="text"), *numeric]]
    sweep = EMGaussianMixtureIC(range(1, 6), random_state=0).fit(table)
    assert sweep.best_params_["n_components"] == 3
    assert sweep.bic(table) == pytest.approx(np.nanmin(sweep.results_["bic"]))


def in_polars(table, dtype):
    return pl.from_pandas(table).with_columns(pl.col(pl.String).cast(dtype))


KINDS = {
    "text": lambda table: table,
    "objects": lambda table: table.astype({"text 0": object}),
    "category": lambda table: table.astype({"text 0": "category", "text 1": "category"}),
    "polars text": lambda table: in_polars(table, pl.String),
    "polars categorical": lambda table: in_polars(table, pl.Categorical),
    "polars enum": lambda table: in_polars(table, pl.Enum([*LEVELS, "unused"])),
    "arrow": lambda table: pa.Table.from_pandas(table),
    "arrow dictionary": lambda table: pa.Table.from_pandas(KINDS["category"](table)),
}


def cells(table):
    return (table if isinstance(table, pd.DataFrame) else table.to_pandas()).astype(object)


def dtypes(table):
    return list(map(str, table.schema.types if isinstance(table, pa.Table) else table.dtypes))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_table_is_fitted_filled_and_sampled(kind, tmp_path):
    table = mixed(gaps=0.1)[0].assign(count=np.arange(600, dtype=np.uint8) % 7)
    expected, own = fit(table), KINDS[kind](table)
    fit(own).save(tmp_path / "model")
    model = EMGaussianMixture.load(tmp_path / "model")
    assert_same_levels(model, expected)
    filled, drawn = model.impute(own), model.sample(50)[0]
    pd.testing.assert_frame_equal(cells(filled), cells(expected.impute(table)))
    for made in filled, drawn:
        assert type(made) is type(own)
        assert dtypes(made) == dtypes(own) or kind == "arrow dictionary"
        assert not cells(made).isna().any(axis=None)
    assert np.isfinite(model.score(drawn))


@pytest.mark.parametrize("features", [[0, 1], [True, True, False, False, False]])
@pytest.mark.parametrize("form", ["objects", "lists", "codes"])
def test_arrays_with_named_positions(form, features):
    table = mixed(gaps=0.1)[0]
    array = table.to_numpy(object, na_value=None)
    if form == "codes":
        array = table.replace(dict(zip(LEVELS, range(4), strict=True))).to_numpy(float)
    array = array.tolist() if form == "lists" else array
    model = fit(array, categorical_features=features)
    assert_same_model(model, fit(table))
    assert not pd.isna(np.array(model.impute(array), object)).any()
    assert np.isfinite(model.score(model.sample(5)[0]))


def test_booleans_and_numbers_are_numeric_unless_named():
    table = mixed()[0].assign(flag=lambda t: t.x > 3, band=lambda t: pd.cut(t.y, 3))
    assert fit(table).means_.shape == (3, 4)
    model = fit(table.drop(columns=["text 0", "text 1"]), categorical_features=["flag", "band"])
    assert model.categories_[0].tolist() == [False, True]
    assert model.sample(3)[0].flag.dtype == bool
    coded = table[["x"]].assign(code=pd.Categorical(np.arange(600) % 4))
    assert fit(coded, categorical_features=None).means_.shape == (3, 2)


def test_a_null_is_a_missing_cell_and_a_new_level_is_a_rare_one():
    table = mixed()[0]
    model, rows = fit(table), table[:20]
    null, unseen = rows.assign(**{"text 0": None}), rows.assign(**{"text 0": "new"})
    assert_close(model.score_samples(null), plain_posterior(model, null)[1])
    with pytest.warns(UserWarning, match="20 of 20 cells in column 'text 0' hold levels"):
        scores = model.score_samples(unseen)
    assert_close(scores, model.score_samples(null) + np.log(model.category_probabilities_[0].min()))
    assert_close(model.predict_proba(unseen), model.predict_proba(null))
    chances = model.predict_proba(null) @ model.category_probabilities_[0]
    assert model.impute(null)["text 0"].tolist() == list(model.categories_[0][chances.argmax(1)])
    pd.testing.assert_frame_equal(model.impute(unseen), unseen)


def test_a_sample_has_the_models_shares():
    model = fit(mixed()[0])
    rows, owners = model.sample(30_000)
    shares = pd.crosstab(owners, rows["text 1"], normalize="index")
    assert_close(shares.to_numpy(), model.category_probabilities_[1], 0.02)


def test_batches_and_partitions_may_each_lack_levels():
    table = mixed(gaps=0.05)[0].sort_values("text 1", ignore_index=True)
    model = from_fixed_start("full").fit(table)
    lazy = dd.from_pandas(table, npartitions=4)
    assert_same_levels(clone(model).fit_batches([table[:9], table[9:300], table[300:]]), model)
    assert_same_levels(clone(model).fit(lazy), model)
    assert_close(model.score_samples(lazy).compute(), model.score_samples(table))
    pd.testing.assert_frame_equal(cells(model.impute(lazy).compute()), cells(model.impute(table)))


def test_levels_combine_with_noise_labels_and_online_steps():
    table, truth = mixed(3000)
    labels = np.where(np.arange(3000) < 30, truth, -1)
    model = EMGaussianMixture(3, noise=True, random_state=0).fit(table, labels=labels)
    assert np.mean(model.labels_ == truth) > 0.95
    online = EMGaussianMixture(3, random_state=0)
    for start in range(0, 3000, 500):
        online = pickle.loads(pickle.dumps(online.partial_fit(table[start : start + 500])))
    assert online.score(table) > fit(table).score(table) - 0.01


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.assign(id=t.index.astype(str)), {}, "'id' has 600 levels.*identifier"),
        (
            lambda t: t.assign(none=pd.Series(None, t.index, "category")),
            {},
            "missing in column 'none'",
        ),
        (lambda t: t, {"categorical_features": ["w"]}, r"names \['w'\]"),
        (lambda t: t, {"categorical_features": [5]}, "positions below 5"),
        (lambda t: t, {"categorical_features": "auto"}, "must be 'from_dtype'"),
        (lambda t: t, {"categorical_features": ["text 0"]}, "'text 1' cannot be read as numbers"),
        (lambda t: strict(np.ones((9, 2))), {"categorical_features": [0]}, "host memory only"),
    ],
)
def test_what_cannot_be_categorical_is_refused(change, options, message):
    with pytest.raises(ValueError, match=message):
        fit(change(mixed()[0]), **options)


def test_other_columns_are_refused():
    table = mixed()[0]
    with pytest.raises(ValueError, match="are expected"):
        fit(table).predict(table.iloc[:, ::-1])
    with pytest.raises(ValueError, match="no categorical"):
        fit(table).to_sklearn()
