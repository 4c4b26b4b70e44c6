"""Memory maps, batches and online EM."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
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

from gmm_em import EMGaussianMixture
from gmm_em._runtime import threads


@pytest.mark.parametrize("dtype", ["f4", "i2", ">f8"])
def test_a_memory_map_is_read_in_place(dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    X = np.tile((blobs(20_000, 16)[0] * 100).astype(dtype), (50, 1))
    np.save(tmp_path / "rows.npy", X)
    expected = EMGaussianMixture(3, random_state=0).fit(X)
    tracemalloc.start()
    model = EMGaussianMixture(3, random_state=0).fit(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.labels_.nbytes + 15e6 < X.nbytes
    assert_same_model(model, expected, 0)


@given(st.sampled_from(MODELS), st.lists(st.integers(0, 400), max_size=6), st.booleans())
def test_batches_equal_fit_however_they_are_cut(kind, cuts, is_messy):
    X, weights = blobs()[0], np.arange(400) // 50 % 3
    batches = np.split(X := with_gaps(X, 0.1 * is_messy), sorted(cuts))
    if is_messy:
        batches = list(zip(batches, np.split(weights, sorted(cuts)), strict=True))
    expected = from_fixed_start(kind).fit(X, sample_weight=weights if is_messy else None)
    model = from_fixed_start(kind).fit_batches(batches)
    assert_same_model(model, expected)
    assert not hasattr(model, "labels_")


@pytest.mark.parametrize("init", ["auto", "kmeans"])
def test_rows_sorted_by_cluster_fit_as_well(init):
    X, labels = blobs(80_000, 3, 4, gap=9)
    batches = np.array_split(X[np.argsort(labels)], 40)
    model = EMGaussianMixture(4, init_params=init, n_init=3, random_state=0)
    assert_recovers(model.fit_batches(batches).predict(X), labels)


def test_a_reader_that_reuses_its_buffer(X):
    def read():
        buffer = np.empty((100, 3))
        for batch in np.split(X, 4):
            buffer[:] = batch
            yield buffer

    models = [EMGaussianMixture(3, random_state=0) for _ in range(2)]
    assert_same_model(models[0].fit_batches(read), models[1].fit(X), 1e-10)


def test_chunks_of_a_csv_file(X, tmp_path):
    table = pd.DataFrame(X, columns=list("abc"))
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    model = from_fixed_start("full").fit_batches(lambda: pd.read_csv(path, chunksize=150))
    assert_same_model(model, from_fixed_start("full").fit(table))
    assert list(model.feature_names_in_) == list("abc")


def test_bad_batches_leave_the_model(X):
    model, table = from_fixed_start("full").fit(X), pd.DataFrame(X, columns=list("abc"))
    before, spent, lengths = pickle.dumps(model), iter([X]), iter([400] * 4 + [399] * 9)
    for batches, message in [
        ((batch for batch in [X]), "one-shot"),
        (lambda: spent, "400 rows on the first pass and 0"),
        (lambda: [X[: next(lengths)]], "400 rows on the first pass and 399"),
        ([X, X[:, :2]], "Batch 1 has the 2 columns"),
        ([table, table[["b", "a", "c"]]], "Batch 1 has the 3 columns"),
        ([(X, None, None)], "not \\(table, weights\\)"),
        ([X[:0]], "no rows"),
        (X, "single table"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit_batches(batches)
        assert pickle.dumps(model) == before


@pytest.mark.parametrize("kind", MODELS)
def test_one_online_pass_comes_near_the_full_fit(kind):
    X = with_gaps(blobs(40_000, gap=3)[0], 0.05)
    online, full = (EMGaussianMixture(3, covariance_type=kind, random_state=0) for _ in range(2))
    # The first batch chooses the optimum, so it must be large enough to tell them apart.
    for batch in np.split(X, [2000, 2001, 2001, *range(2010, 40_000, 700)]):
        online.partial_fit(batch)
    assert online.score(X) > full.fit(X).score(X) - 0.01


@pytest.mark.parametrize("kind", CLASSIC)
@pytest.mark.parametrize("reg_covar", ["auto", 0.2])
def test_a_fitted_model_is_not_upset(kind, reg_covar):
    X = blobs(20_000)[0]
    model = EMGaussianMixture(3, covariance_type=kind, reg_covar=reg_covar, random_state=0).fit(X)
    before = pickle.loads(pickle.dumps(model))
    assert_same_model(model.partial_fit(X), before, 1e-3)
    assert_same_model(model.partial_fit(X[:5] + 1), before, 5e-3)
    assert not hasattr(model, "labels_")


def test_an_edit_in_mid_stream_is_kept(X):
    model = from_fixed_start("full").fit(X).partial_fit(X)
    model.means_ += 100
    assert model.partial_fit(X[:5] + 100).means_.min() > 99


def test_online_weights_are_counts(X):
    counts, models = np.arange(400) % 3, [from_fixed_start("full").fit(X) for _ in range(2)]
    models[0].partial_fit(X + 1, sample_weight=counts).partial_fit(X, sample_weight=counts * 0)
    assert_same_model(models[0], models[1].partial_fit(np.repeat(X + 1, counts, axis=0)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_stream_resumes_exactly(dtype, X, tmp_path):
    first, second, third = np.array_split(X.astype(dtype), 3)
    model = EMGaussianMixture(3, random_state=0).partial_fit(first).partial_fit(second)
    model.save(tmp_path / "model")
    copies = pickle.loads(pickle.dumps(model)), EMGaussianMixture.load(tmp_path / "model")
    model.partial_fit(third)
    for copy in copies:
        assert_same_model(copy.partial_fit(third), model, 0)
    fresh = EMGaussianMixture(3, random_state=0).fit(first).partial_fit(third)
    assert_same_model(model.fit(first).partial_fit(third), fresh, 0)


def test_a_stream_carries_on_from_an_imported_model(X):
    fitted = from_fixed_start("diag").fit(X)
    model = EMGaussianMixture.from_parameters(
        fitted.weights_, fitted.means_, fitted.covariances_, "diag"
    )
    assert_close(model.partial_fit(X[:1]).means_, fitted.means_, 0.01)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="infinity"):
        model.partial_fit(X * np.inf)
    assert pickle.dumps(model) == before


def one_cell_changed(X, weights):
    X = X.copy()
    X[7, 1] += 1e-4
    return X, weights


@pytest.mark.parametrize(
    "change",
    [
        one_cell_changed,
        lambda X, weights: (X, weights[::-1]),
        lambda X, weights: (X[:, ::-1], weights),
        lambda X, weights: (np.column_stack([X[::-1, 0], X[:, 1:]]), weights),
        lambda X, weights: (with_gaps(X, 0.01), weights),
    ],
)
@pytest.mark.parametrize("when", [1, 4])
def test_rows_that_change_on_any_pass_are_refused(change, when, X):
    weights = np.arange(400.0) % 3
    passes = iter([(X, weights)] * when + [change(X, weights)] + [(X, weights)] * 20)
    with pytest.raises(ValueError, match="changed from one pass"):
        from_fixed_start("full").fit_batches(lambda: [next(passes)])


def test_rows_may_come_in_another_order(X):
    rng, X = np.random.default_rng(0), with_gaps(X) + 1e3
    model = EMGaussianMixture(3, random_state=0)
    model.fit_batches(lambda: np.array_split(rng.permutation(X), rng.integers(1, 9)))
    assert_same_model(model, EMGaussianMixture(3, random_state=0).fit(X), 1e-3)
