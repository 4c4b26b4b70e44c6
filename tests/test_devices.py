"""Whole fits on arrays of other libraries."""

import pickle

import devices
import numpy as np
import pytest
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
from gmm_em._backends import array_api
from gmm_em._backends.arrays import way
from gmm_em._data import in_memory, summary, tables
from gmm_em._runtime.arrays import as_float64, to_host


@pytest.fixture(params=[*devices.ON_A_DEVICE, devices.torch_cpu], ids=lambda place: place.__name__)
def place(request, monkeypatch):
    if request.param is devices.torch_cpu:  # Stands in for a GPU tensor.
        monkeypatch.setattr(tables, "_DLPACK_HOST", ())
    return request.param


@pytest.mark.parametrize("kind", MODELS)
def test_a_fit_equals_that_on_the_host(place, kind):
    X, truth = blobs()
    columns = {"sample_weight": np.arange(400) % 3, "labels": np.where(X[:, 0] > 7, truth, -1)}
    X[0] = 1e200  # Its weight is zero.
    model = from_fixed_start(kind).fit(place(X), **{k: place(v) for k, v in columns.items()})
    assert_same_model(model, from_fixed_start(kind).fit(X, **columns))
    assert type(pickle.loads(pickle.dumps(model)).means_) is np.ndarray
    assert not hasattr(model, "labels_")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_outputs_stay_on_the_device(place, dtype):
    X = (blobs()[0] * 10).astype(dtype)
    rows, model = place(X), EMGaussianMixture(3, random_state=0)
    assert model.fit_predict(rows).device == rows.device
    for name in "predict", "predict_proba", "score_samples":
        output, expected = getattr(model, name)(rows), getattr(model, name)(X)
        assert (type(output), output.device) == (type(rows), rows.device)
        assert to_host(output).dtype == expected.dtype
        assert_close(to_host(output), expected, 1e-6)
    for name in "score", "icl":
        assert getattr(model, name)(rows) == pytest.approx(getattr(model, name)(X), rel=1e-10)


@pytest.mark.parametrize("init", ["auto", "kmeans"])
def test_starts_come_from_a_sample(place, init):
    X, labels = blobs(60_000, gap=9)
    X[:20], labels[:20] = X[:20] + 1000, 3
    weights = place(1.0 + labels)
    model = EMGaussianMixture(4, init_params=init, random_state=0)
    assert_recovers(to_host(model.fit_predict(place(X), sample_weight=weights)), labels, 0.8)
    if init == "auto":
        assert model.means_.max() > 990


@pytest.mark.parametrize("kind", CLASSIC)
def test_long_offset_float32_columns(place, kind):
    X = (blobs(500_000)[0] + 1e4).astype(np.float32)
    model = EMGaussianMixture(3, covariance_type=kind, random_state=0)
    expected = EMGaussianMixture(3, covariance_type=kind, random_state=0).fit(X.astype(float))
    assert_close(model.fit(place(X)).covariances_, expected.covariances_, 1e-3)


def test_an_iteration_waits_for_the_device_once(place, monkeypatch, X):
    transfers = []
    monkeypatch.setattr(way, "_CHUNK_CELLS", 500)
    monkeypatch.setattr(array_api, "to_host", lambda a: transfers.append(a.shape) or to_host(a))
    from_fixed_start("full", reg_covar=0).fit(place(X))
    assert transfers == [(3 * (1 + 3 + 9) + 1,)] * 5


def test_far_points_sweeps_and_streams(place, X):
    model = EMGaussianMixtureIC([2, 3], covariance_types="tied").fit(place(X)).best_estimator_
    far = X[:5] * 1e200
    assert_close(to_host(model.predict_proba(place(far))), model.predict_proba(far))
    assert model.partial_fit(place(X)).n_components == 3


def test_what_a_device_refuses(place, X):
    model = from_fixed_start("full").fit(X)
    for call in model.fit, model.predict:
        with pytest.raises(ValueError, match="host memory only"):
            call(place(with_gaps(X)))
        with pytest.raises(ValueError, match="2D"):
            call(place(X[0]))
    with pytest.raises(ValueError, match="sample_weight is on"):
        model.fit(X, sample_weight=place(np.ones(400)))


@pytest.mark.parametrize("library", ["torch", "array_api_strict"])
def test_host_arrays_take_the_compiled_pass_without_a_copy(library, X, monkeypatch):
    xp = pytest.importorskip(library)
    monkeypatch.delattr(array_api, "_way")
    rows = xp.asarray(X := with_gaps(X))
    if library == "torch":
        rows.requires_grad_()
    assert np.shares_memory(tables.read_table(rows).block.rows, X)
    model = from_fixed_start("full").fit(rows)
    assert_same_model(model, from_fixed_start("full").fit(X), 0)
    for call in model.predict, model.predict_proba, model.impute, model.mixture_.logpdf:
        assert type(call(rows)) is type(rows)
    assert type(model.fit_predict(rows)) is type(rows)


def test_an_array_that_cannot_be_assigned_to(X, monkeypatch):
    """As in JAX."""
    rows = devices.strict(X)
    monkeypatch.setattr(way, "_CHUNK_CELLS", 500)
    monkeypatch.setattr(in_memory, "_DEVICE_CELLS", 1000)
    monkeypatch.delattr(type(rows), "__setitem__")
    for kind in CLASSIC:
        model = from_fixed_start(kind).fit(rows)
        assert_close(to_host(model.predict_proba(rows)), model.predict_proba(X))


def test_a_constant_column_is_measured_a_chunk_at_a_time(place, X, monkeypatch):
    sizes = []
    monkeypatch.setattr(summary, "_CHUNK_CELLS", 100)
    monkeypatch.setattr(summary, "as_float64", lambda a: sizes.append(a.shape[0]) or as_float64(a))
    EMGaussianMixture().fit(place(np.column_stack([X, np.ones(400)]).astype(np.float32)))
    assert max(sizes) == 25


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("axes", [(), ("devices",), (None, "devices")])
def test_jax_arrays_of_any_precision_on_any_devices(dtype, axes):
    jax = pytest.importorskip("jax")
    sharding = jax.NamedSharding(jax.make_mesh((2,), ("devices",)), jax.P(*axes))
    rows = jax.device_put(jax.numpy.asarray(blobs(d=4)[0], dtype), sharding)
    model, X = EMGaussianMixture(3, random_state=0), np.asarray(rows).astype(np.float32)
    labels = model.fit(rows).predict(rows)
    assert isinstance(labels, jax.Array)
    np.testing.assert_array_equal(labels, model.fit_predict(X))
