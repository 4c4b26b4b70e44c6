"""Weights, missing cells, known labels and fixed parameters."""

import numpy as np
import pandas as pd
import plain_em
import polars as pl
import pytest
from support import (
    CLASSIC,
    MODELS,
    assert_close,
    assert_recovers,
    assert_same_model,
    blobs,
    from_fixed_start,
    matrices,
    random_mixture,
    with_gaps,
)

from gmm_em import EMGaussianMixture, EMGaussianMixtureIC, m_step

STARTS = ["auto", "kmeans", "k-means++", "random", "random_from_data", "spread"]
COUNTS = np.arange(400) % 4


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("share", [0, 0.1])
def test_weights_are_counts(kind, share, X):
    X = with_gaps(X, share)
    repeated = np.repeat(X, COUNTS, axis=0)
    X[COUNTS == 0] = np.resize([1e300, np.nan, -1e12, np.inf, 5], (100, 3))
    model = from_fixed_start(kind).fit(X[:, :], sample_weight=COUNTS)
    plain = from_fixed_start(kind).fit(repeated)
    assert_same_model(model, plain)
    assert_same_model(from_fixed_start(kind).fit(X, sample_weight=COUNTS * 1e-7), plain)
    for name in "score", "aic", "bic", "icl":
        expected = getattr(plain, name)(repeated)
        assert getattr(model, name)(X, sample_weight=COUNTS) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("init", STARTS)
def test_rows_of_weight_zero_change_no_start(init, X):
    models = [EMGaussianMixture(3, init_params=init, random_state=0) for _ in range(2)]
    models[0].fit(np.vstack([X, X[:50] + 1e9]), sample_weight=np.arange(450) < 400)
    assert_same_model(models[0], models[1].fit(X))


def test_a_histogram_fits_as_its_rows():
    rng = np.random.default_rng(0)
    rows = np.r_[rng.normal(10, 2, 30_000), rng.normal(19, 3, 20_000)].round()[:, None]
    values, counts = np.unique(rows, axis=0, return_counts=True)
    binned = EMGaussianMixture(2, random_state=0).fit(values, sample_weight=counts)
    assert_same_model(binned, EMGaussianMixture(2, random_state=0).fit(rows), 2e-3)


def test_a_few_heavy_rows_among_many_light_ones_are_sampled():
    X, labels = blobs(100_000, k=2)
    X[:200], labels[:200] = blobs(200, k=1)[0] + [0, 0, 6], 2
    model = EMGaussianMixture(3, random_state=0)
    assert_recovers(model.fit_predict(X, sample_weight=np.where(labels == 2, 100, 0.5)), labels)


def test_whole_weights_count_as_rows_against_a_collapse():
    X = np.r_[np.random.default_rng(0).normal(size=200), 0.3][:, None]
    weights = np.r_[np.ones(200), 8]

    def least_variance(weights):
        model = EMGaussianMixture(2, random_state=0)
        return model.fit(X, sample_weight=weights).covariances_.min()

    assert least_variance(np.r_[np.ones(200), 100]) < 1e-5 < 1e-3 < least_variance(weights * 12.5)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (-COUNTS, "negative"),
        (np.r_[np.nan, COUNTS[1:]], "finite"),
        (np.r_[np.inf, COUNTS[1:]], "finite"),
        (COUNTS * 0, "non-zero"),
        (COUNTS[1:], "400 rows"),
        (["a"] * 400, "numbers"),
    ],
)
def test_bad_weights(weights, message, X):
    model = from_fixed_start("full").fit(X)
    for call in model.fit, model.score, model.bic:
        with pytest.raises(ValueError, match=message):
            call(X, sample_weight=weights)


def test_the_criteria_refuse_normalised_weights(X):
    weights = COUNTS / COUNTS.sum()
    model = from_fixed_start("full").fit(X, sample_weight=weights)
    for call in model.aic, model.bic, model.icl, EMGaussianMixtureIC().fit:
        with pytest.raises(ValueError, match="Pass counts"):
            call(X, sample_weight=weights)


@pytest.mark.parametrize("kind", CLASSIC)
def test_a_fit_with_gaps_equals_the_plain_ems(kind):
    X, truth = blobs(200, 6)
    X, mixture = with_gaps(X, 0.3), random_mixture(3, 6, kind)
    X[5] = np.nan
    known = {"sample_weight": COUNTS[:200] + 0.5, "labels": np.where(COUNTS[:200], -1, truth)}
    model = from_fixed_start(kind, init_params=mixture, reg_covar=0, max_iter=3).fit(X, **known)
    for _ in range(3):
        mixture = plain_em.step(X, mixture, *known.values())
    assert_close(model.means_, mixture.means)
    assert_close(model.covariances_, mixture.covariances)
    assert_close(model.score_samples(X), plain_em.posterior(X, mixture)[1])
    assert_close(model.impute(X), plain_em.imputed(X, mixture))
    assert model.score_samples(X)[5] == 0
    assert_close(model.predict_proba(X)[5], model.weights_, 1e-12)


@pytest.mark.parametrize(
    ("kind", "init"), [*((kind, "auto") for kind in MODELS), ("full", "kmeans"), ("diag", "spread")]
)
def test_clusters_are_found_through_gaps(kind, init):
    X, labels = blobs(900, 6, 4, gap=8)
    model = EMGaussianMixture(4, covariance_type=kind, init_params=init, random_state=0)
    assert_recovers(model.fit(with_gaps(X, 0.25)).predict(X), labels)


def test_cells_missing_at_random_do_not_bias_the_fit():
    mixture = random_mixture(1, 3)
    X = mixture.sample(40_000, 0)[0]
    X[X[:, 0] > mixture.means[0, 0], 1:] = np.nan
    assert_close(EMGaussianMixture().fit(X).covariances_, mixture.covariances, 0.03)


def test_every_kind_of_gap(X):
    X = with_gaps(X.round())
    expected = from_fixed_start("full").fit(X)
    for table in (
        pd.DataFrame(X).astype("Int64"),
        pl.DataFrame(X, orient="row", nan_to_null=True).cast(pl.Int32),
        np.ma.masked_equal(np.nan_to_num(X, nan=-99).astype(int), -99),
        np.where(np.isnan(X), None, X).tolist(),
        pd.DataFrame(np.where(np.isnan(X), pd.NA, X)),
        list(np.ma.masked_equal(np.nan_to_num(X, nan=-99), -99)),
        pd.DataFrame(X).apply(pd.to_timedelta).to_numpy("m8[ns]"),
    ):
        assert_same_model(from_fixed_start("full").fit(table), expected, 0)


def test_a_column_with_no_cell_is_named(X):
    table = pd.DataFrame(X, columns=["age", "dose", "mass"]).assign(dose=np.nan)
    with pytest.raises(ValueError, match="dose"):
        from_fixed_start("full", reg_covar=1).fit(table)
    table.loc[0, "dose"] = 1
    with pytest.raises(ValueError, match=r"column\(s\) \[1\]"):
        EMGaussianMixture().fit(table.to_numpy(), sample_weight=COUNTS)


def test_impute_returns_the_kind_of_table_it_was_given(X):
    table = pd.DataFrame(with_gaps(X), columns=list("abc"), index=np.arange(400)[::-1] // 2)
    table = table.assign(a=table.a.round().astype("Int64"), b=table.b.astype("float32"))
    table["d"] = 2**60 + 1 + 1024 * np.arange(400)  # float64 would round these.
    model = EMGaussianMixture(3, random_state=0).fit(table)
    before, filled = table.copy(), model.impute(table)
    pd.testing.assert_frame_equal(table, before)
    assert list(map(str, filled.dtypes)) == ["float64", "float32", "float64", "int64"]
    assert not filled.isna().any(axis=None)
    pd.testing.assert_frame_equal(filled.mask(table.isna()), table.astype({"a": float}))

    polars = model.impute(
        pl.DataFrame(
            {
                name: table[name].astype(object).where(table[name].notna(), None).tolist()
                for name in table
            }
        )
    )
    assert polars.dtypes == [pl.Float64, pl.Float64, pl.Float64, pl.Int64]
    assert_close(polars.to_numpy()[:, :3], filled.to_numpy()[:, :3], 1e-6)


def test_impute_on_arrays(X):
    model, gappy = from_fixed_start("full").fit(X), with_gaps(X).astype(np.float32)
    filled = model.impute(gappy)
    assert filled.dtype == np.float32
    np.testing.assert_array_equal(np.where(np.isnan(gappy), np.nan, filled), gappy)
    masked = model.impute(np.ma.masked_invalid(gappy))
    assert np.ma.isMaskedArray(masked)
    np.testing.assert_array_equal(masked.filled(0), filled)
    assert isinstance(model.impute(gappy.tolist()), list)
    assert model.impute(X.astype(int)).dtype == int


@pytest.mark.parametrize("kind", MODELS)
def test_with_all_rows_known_it_is_discriminant_analysis(kind):
    X, labels = blobs(gap=1)
    model = EMGaussianMixture(3, covariance_type=kind).fit(X, labels=labels)
    assert_close(model.weights_, np.bincount(labels) / 400)
    assert_close(model.means_, [X[labels == k].mean(axis=0) for k in range(3)])
    assert_close(model.covariances_, m_step(X, np.eye(3)[labels], kind).covariances, 1e-4)
    np.testing.assert_array_equal(model.labels_, labels)
    assert np.mean(model.predict(X) == labels) < 0.9


@pytest.mark.parametrize("init", STARTS)
@pytest.mark.parametrize("n", [400, 50_000])
def test_a_few_labels_guide_the_start(init, n):
    X, truth = blobs(n, gap=8)
    truth, labels = np.array([2, 0, 1])[truth], np.full(n, -1)
    for k in 0, 2:  # Component 1 has none.
        labels[np.flatnonzero(truth == k)[:5]] = k
    model = EMGaussianMixture(3, init_params=init, n_init=5, random_state=0)
    assert np.mean(model.fit_predict(X, labels=labels) == truth) > 0.99


def test_a_known_row_stays_where_it_was_put():
    X, truth = blobs()
    labels = np.where(np.arange(400) < 60, truth, -1)
    labels[0] = (truth[0] + 1) % 3
    model = EMGaussianMixture(3, random_state=0).fit(X, labels=labels)
    assert (model.labels_[0], model.predict(X)[0]) == (labels[0], truth[0])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (COUNTS, "below n_components=3"),
        (COUNTS - 2, "indices"),
        (COUNTS / 2, "indices"),
        ([0], "400"),
    ],
)
def test_bad_labels(labels, message, X):
    with pytest.raises(ValueError, match=message):
        EMGaussianMixture(3).fit(X, labels=labels)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("name", ["weights", "means", "covariances"])
def test_fixed_values_stay_and_are_not_counted(kind, name, X):
    free = EMGaussianMixture(3, covariance_type=kind, random_state=0).fit(X[:60])
    initial = name.replace("covariances", "precisions")
    given = {f"{initial}_init": getattr(free, f"{initial}_"), "fixed": [name]}
    model = EMGaussianMixture(3, covariance_type=kind, random_state=0, **given).fit(X)
    assert_close(getattr(model, f"{name}_"), getattr(free, f"{name}_"), 1e-12)
    assert model.score(X) > free.score(X)
    dropped = {"weights": 2, "means": 9, "covariances": free.n_parameters_ - 11}[name]
    assert model.n_parameters_ == free.n_parameters_ - dropped
    assert model.aic(X) == pytest.approx(2 * model.n_parameters_ - 800 * model.score(X))


@pytest.mark.parametrize("kind", CLASSIC)
def test_covariances_are_taken_about_fixed_means(kind, X):
    mean = np.array([[1.0, 2, 3]])
    model = EMGaussianMixture(covariance_type=kind, means_init=mean, fixed=["means"]).fit(X)
    expected = np.trace((X - mean).T @ (X - mean)) / len(X)
    assert np.trace(matrices(model.mixture_)[0]) == pytest.approx(expected)


def test_fixed_covariances_have_no_floor(X):
    options = {"precisions_init": [1e12] * 3, "fixed": ["covariances"], "reg_covar": 1}
    model = EMGaussianMixture(3, covariance_type="spherical", **options).fit(X)
    assert_close(model.covariances_, [1e-12] * 3)
