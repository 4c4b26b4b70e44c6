"""Dask, on a real cluster of two worker processes on loopback."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from support import (
    MODELS,
    assert_close,
    assert_recovers,
    assert_same_model,
    blobs,
    from_fixed_start,
    with_gaps,
)

from gmm_em import EMGaussianMixture, EMGaussianMixtureIC


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as it,
    ):
        yield it


@pytest.fixture
def on_cluster(client):
    with client.as_current(), dask.config.set(scheduler="dask.distributed"):
        yield client


def unknown(array):
    return array[da.from_array(np.ones(len(array), bool), array.chunks[:1])]


LAYOUTS = {
    "uneven and empty": lambda X: da.from_array(X, ((0, 7, 0, 390, 3), 3)),
    "many": lambda X: da.from_array(X, (21, 3)),
    "split by column": lambda X: da.from_array(X, (150, 2)),
    "unknown": lambda X: unknown(da.from_array(X, (150, 2))),
    "frame": lambda X: dd.from_pandas(pd.DataFrame(X), npartitions=3),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_equals_fit(layout, X, on_cluster):
    lazy = LAYOUTS[layout](X)
    model, expected = from_fixed_start("full").fit(lazy), from_fixed_start("full").fit(X)
    assert_same_model(model, expected)
    assert not hasattr(model, "labels_")
    for name in "predict", "predict_proba", "score_samples":
        output = getattr(model, name)(lazy)
        assert isinstance(output, dd.Series | dd.DataFrame if layout == "frame" else da.Array)
        assert_close(output.compute(), getattr(expected, name)(X))
    for name in "score", "icl":
        assert getattr(model, name)(lazy) == pytest.approx(getattr(expected, name)(X), rel=1e-12)


@pytest.mark.parametrize("kind", MODELS)
def test_weights_gaps_and_labels(kind):
    X, truth = blobs()
    columns = {"sample_weight": np.arange(400) % 3, "labels": np.where(X[:, 0] > 7, truth, -1)}
    lazy = {name: da.from_array(values, 150) for name, values in columns.items()}
    model = from_fixed_start(kind)
    labels = model.fit_predict(da.from_array(with_gaps(X), (150, 3)), **lazy)
    expected = from_fixed_start(kind).fit(with_gaps(X), **columns)
    assert_same_model(model, expected)
    np.testing.assert_array_equal(labels.compute(), expected.labels_)


def test_a_frame_with_its_own_weights(X, on_cluster):
    table = pd.DataFrame(with_gaps(X, 0.02), columns=list("abc")).assign(n=np.arange(400) % 3)
    lazy = dd.from_pandas(table.assign(row=table.index), npartitions=4)
    lazy, table = lazy[lazy.row >= 120], table[120:]  # The first partition is now empty.
    with dask.config.set(scheduler="sync"):
        model = from_fixed_start("diag").fit(lazy[list("abc")], sample_weight=lazy.n)
        filled = model.impute(lazy[list("abc")]).compute()
    assert_same_model(
        model, from_fixed_start("diag").fit(table[list("abc")], sample_weight=table.n)
    )
    assert list(model.feature_names_in_) == list("abc")
    pd.testing.assert_frame_equal(filled, model.impute(table[list("abc")]))


def test_impute_keeps_whole_columns(X):
    table = pd.DataFrame({"a": with_gaps(X)[:, 0].round(), "b": 2**53 + 1 + 64 * np.arange(400)})
    model = EMGaussianMixture().fit(table := table.astype({"a": "Int64"}))
    filled = model.impute(dd.from_pandas(table, npartitions=2)).compute()
    pd.testing.assert_frame_equal(filled, model.impute(table), check_exact=True)


def test_the_defaults_on_rows_sorted_by_cluster(on_cluster):
    X, labels = blobs(40_000, 3, 4, gap=9)
    lazy = da.from_array(X[np.argsort(labels)], (10_000, 3))
    assert_recovers(EMGaussianMixture(4, random_state=0).fit(lazy).predict(X), labels)
    sweep = EMGaussianMixtureIC([3, 4], covariance_types="full", random_state=0).fit(lazy)
    assert sweep.best_params_["n_components"] == 4


def test_predictions_compute_nothing(X):
    def refuse(*_, **__):
        raise AssertionError("computed")

    model = from_fixed_start("full").fit(X)
    with dask.config.set(scheduler=refuse):
        assert model.predict_proba(LAYOUTS["unknown"](X)).shape[1] == 3


def test_bad_collections(X):
    lazy, model = da.from_array(X, (150, 3)), from_fixed_start("full")
    for table, weights, message in [
        (lazy[:, 0], None, "2D"),
        (lazy[:0], None, "no rows"),
        (lazy, da.ones(399), "400 rows"),
        (lazy, unknown(da.ones(400, chunks=50)), "chunked alike"),
        (lazy, -da.ones(400), "negative"),
        (lazy * np.inf, None, "infinity"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(table, sample_weight=weights)


def test_a_worker_killed_mid_fit_changes_nothing(X, on_cluster):
    lazy = da.from_array(X, (50, 3)).persist()
    expected, model = from_fixed_start("full").fit(lazy), from_fixed_start("full")
    for step in model.iter_fit(lazy):
        if step.n_iter == 2:
            os.kill(min(on_cluster.run(os.getpid).values()), signal.SIGKILL)
    on_cluster.wait_for_workers(2, timeout=60)  # The cluster cannot close mid-restart.
    assert_same_model(model, expected, 0)


@pytest.fixture(params=["shuffle", "sort", "merge", "index", "parquet"])
def rearranged(request, tmp_path):
    X, labels = blobs(600, 1, 2, gap=12)
    columns = {"x": X[:, 0], "w": 1 + 8.0 * labels, "z": labels, "key": np.arange(600) * 7 % 50}
    frame = dd.from_pandas(pd.DataFrame(columns), npartitions=6)
    frame.to_parquet(tmp_path)
    return {
        "shuffle": lambda: frame.shuffle("key"),
        "sort": lambda: frame.sort_values("key"),
        "merge": lambda: frame.merge(dd.from_dict({"key": range(50)}, 6), on="key"),
        "index": lambda: frame.set_index("key"),
        "parquet": lambda: dd.read_parquet(tmp_path),
    }[request.param]()


def test_weights_labels_and_predictions_stay_with_their_rows(rearranged):
    table, X = rearranged.compute(), rearranged[["x"]]
    model = EMGaussianMixture().fit(X, sample_weight=rearranged.w)
    assert_close(model.means_, [[np.average(table.x, weights=table.w)]])
    model = EMGaussianMixture(2, init_params="spread")
    found = model.fit_predict(X, labels=1 - rearranged.z)
    assert_close(model.means_[::-1, 0], table.groupby("z").x.mean())
    both = rearranged.assign(c=model.predict(X), known=found, p=model.predict_proba(X)[0]).compute()
    assert ((both.c == 1 - both.z) & (both.known == both.c) & (both.p.round() == both.z)).all()


def test_weights_in_another_order_are_refused(X):
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")).abs(), npartitions=2)
    with pytest.raises(ValueError, match="another order"):
        EMGaussianMixture().fit(frame, sample_weight=frame.a.map_partitions(lambda a: a[::-1]))


def test_rows_that_change_between_passes_are_refused(X):
    noisy = da.from_array(X, (150, 3)).map_blocks(lambda x: x + np.random.default_rng().random())
    with pytest.raises(ValueError, match=r"changed.*persist"):
        from_fixed_start("full").fit(noisy)


def test_rows_that_differ_by_rounding_alone_are_not(X):
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")), npartitions=5).shuffle("a")
    assert_close(
        EMGaussianMixture().fit((frame - frame.mean()) / frame.std() + 1).means_, [[1] * 3]
    )


def test_impute_on_times_and_masked_arrays(X):
    gappy = with_gaps(X)
    table = pd.DataFrame({"t": pd.to_datetime(gappy[:, 0].round(), unit="D"), "x": gappy[:, 1]})
    model = EMGaussianMixture().fit(lazy := dd.from_pandas(table, npartitions=2))
    pd.testing.assert_frame_equal(model.impute(lazy).compute(), model.impute(table))
    whole = np.ma.masked_equal(np.nan_to_num(gappy * 9, nan=-99).astype(int), -99)
    filled = model.fit(whole).impute(da.from_array(whole, (150, 3)))
    assert_close(filled.compute(), model.impute(whole))
