"""Data as users hold it gives the same fit; bad input gives a clear error and harms nothing."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError
from support import CLASSIC, assert_same_model, blobs, from_fixed_start, random_mixture

from gmm_em import EMGaussianMixture

WHOLE = np.clip(blobs(d=9)[0] * 3 + 20, 0, 127).round()


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unaligned(X):
    records = np.zeros(len(X), [("flag", "u1"), ("row", "f8", X.shape[1])])
    records["row"] = X
    return records["row"]


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "list": np.ndarray.tolist,
    "masked": np.ma.array,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).convert_dtypes(),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    **{name: (lambda X, name=name: X.astype(name)) for name in ("u1", "i8", "f2", ">f8", "g", "O")},
}


@pytest.mark.parametrize("kind", CLASSIC)
@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_same_result(form, kind):
    table = FORMS[form](WHOLE)
    clean, model = (
        EMGaussianMixture(3, covariance_type=kind, random_state=0).fit(X) for X in (WHOLE, table)
    )
    assert_same_model(model, clean, 0)
    np.testing.assert_array_equal(model.score_samples(table), clean.score_samples(WHOLE))


def test_outputs_are_float32_only_if_model_and_data_are(X):
    narrow = X.astype(np.float32)
    for fitted_to, scored, expected in [
        (narrow, narrow, "f4"),
        (narrow, X, "f8"),
        (X, narrow, "f8"),
    ]:
        assert EMGaussianMixture(2).fit(fitted_to).score_samples(scored).dtype == expected


@pytest.mark.parametrize("reg_covar", ["auto", 1e-6])
def test_float32_covariances_of_redundant_columns_stay_positive_definite(reg_covar):
    for seed in range(10):
        X = blobs(seed=seed)[0] * 100
        X = np.column_stack([X, X.sum(axis=1), X[:, 0]]).astype(np.float32)
        model = EMGaussianMixture(3, reg_covar=reg_covar, random_state=0).fit(X)
        assert np.linalg.eigvalsh(model.covariances_.astype(float)).min() > 0
        assert np.isfinite(model.sample(10)[0]).all()


def spoiled(value):
    X = blobs(20_000)[0]
    X[12_345, 1] = value
    return X


BAD_DATA = [
    (spoiled(np.inf), ValueError, "infinity"),
    (spoiled(-np.inf).astype(np.float32), ValueError, "infinity"),
    ([["a", "b", "c"]] * 5, ValueError, "string to float"),
    (scipy.sparse.eye(5, 3, format="csr"), TypeError, "[Ss]parse"),
    (np.ones((5, 3), complex), ValueError, "Complex"),
    (np.ones(5), ValueError, "2D array"),
    (np.ones((5, 3, 1)), ValueError, "dim 3"),
    (np.ones((0, 3)), ValueError, "0 sample"),
]


@pytest.mark.parametrize("init", ["auto", "kmeans", "random", random_mixture(3, 3)], ids=str)
@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        *BAD_DATA,
        (np.eye(2, 3), ValueError, "n_samples >= n_components"),
        (blobs()[0] * 1e200, ValueError, "too large|overflow"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Number of distinct")  # KMeans
def test_a_failed_refit_names_the_cause_and_keeps_the_model(data, error, message, init):
    model = EMGaussianMixture(3).fit(pd.DataFrame(WHOLE, columns=list("abcdefghi")))
    before = pickle.dumps(model.set_params(init_params=init))
    with pytest.raises(error, match=message):
        model.fit(data)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("method", ["predict", "predict_proba", "score", "bic", "impute"])
@pytest.mark.parametrize(
    ("data", "error", "message"), [*BAD_DATA, (np.ones((5, 4)), ValueError, "expecting 3 features")]
)
def test_bad_rows_cannot_be_scored(method, data, error, message, X):
    with pytest.raises(NotFittedError):
        getattr(EMGaussianMixture(), method)(X)
    with pytest.raises(error, match=message):
        getattr(from_fixed_start("full").fit(X), method)(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({name: value}, f"'{name}' parameter")
            for name, values in {
                "n_components": [0, 1.5, "3"],
                "covariance_type": ["round", None],
                "tol": [-1, "tight", np.nan],
                "reg_covar": [-1e-6, None],
                "max_iter": [-1],
                "n_init": [0],
                "init_params": ["best"],
                "means_init": [3],
                "random_state": ["seed", -1],
                "warm_start": ["yes"],
                "verbose": [-1, "bar"],
                "verbose_interval": [0],
                "stop_on": ["time"],
                "accelerate": ["fast"],
                "fixed": [["mean"], 1, {"means": [2]}, {"means": [0.5]}],
                "prior": ["flat"],
                "noise": [-1, "yes", 0],
            }.items()
            for value in values
        ),
        ({"weights_init": [0.5, 0.5, 0]}, r"shape of \(2,\)"),
        ({"weights_init": [0.5, 0.6]}, "normalized"),
        ({"weights_init": [1.5, -0.5]}, r"range \[0, 1\]"),
        ({"means_init": np.ones((2, 2))}, r"shape of \(2, 3\)"),
        ({"means_init": np.full((2, 3), np.nan)}, "NaN"),
        ({"precisions_init": np.eye(3)}, r"shape of \(2, 3, 3\)"),
        ({"precisions_init": np.ones((2, 3, 3))}, "positive-definite"),
        ({"precisions_init": [np.eye(3) + np.eye(3, k=1) / 2] * 2}, "symmetric"),
        ({"covariance_type": "diag", "precisions_init": np.zeros((2, 3))}, "positive"),
        ({"init_params": random_mixture(3, 3)}, "n_components=2"),
        ({"fixed": ["covariances"]}, "precisions_init must be given"),
    ],
)
def test_bad_parameters(options, message, X):
    with pytest.raises(ValueError, match=message):
        EMGaussianMixture(2).set_params(**options).fit(X)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("weights_", np.ones(2), "shapes"),
        ("means_", np.full((3, 3), np.nan), "NaN"),
        ("precisions_cholesky_", np.ones((3, 2, 2)), "shape"),
    ],
)
def test_attributes_that_were_spoiled_by_hand(name, value, message, X):
    model = from_fixed_start("full").fit(X)
    setattr(model, name, value)
    with pytest.raises(ValueError, match=message):
        model.predict(X)
