"""Models in and out, and those of earlier formats."""

import json
import pickle
import re
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import stored_table
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.mixture import GaussianMixture
from support import CLASSIC, MODELS, assert_close, assert_same_model, random_mixture

from gmm_em import EMGaussianMixture
from gmm_em._estimators import storage


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_save_and_load(kind, dtype, X, path):
    table = pd.DataFrame(X.astype(dtype), columns=["a", "größe", "c"])
    model = EMGaussianMixture(3, covariance_type=kind, random_state=0).fit(table)
    model.save(path)
    del model.labels_
    loaded = EMGaussianMixture.load(path)
    np.testing.assert_equal(vars(loaded), vars(model))
    assert loaded.means_.dtype == loaded.lower_bound_.dtype == dtype
    np.testing.assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
    with np.load(path, allow_pickle=False) as arrays:
        assert all(arrays[name].dtype != object for name in arrays)


@pytest.mark.parametrize("state", [np.random.RandomState(1), np.random.default_rng(1), np.int8(1)])
def test_every_kind_of_parameter_is_saved(state, X, path):
    options = {"weights_init": [0.5, 0.5], "means_init": pd.DataFrame(X[:2]), "fixed": {"weights"}}
    model = EMGaussianMixture(2, init_params=random_mixture(2, 3), random_state=state, **options)
    model.fit(X).save(path)
    loaded = EMGaussianMixture.load(path)
    np.testing.assert_array_equal(loaded.sample(4)[0], model.sample(4)[0])
    assert_same_model(loaded.fit(X), model, 0)


def test_a_failed_save_leaves_the_old_file(X, path, monkeypatch):
    model = EMGaussianMixture().fit(X)
    model.save(path)
    before = path.read_bytes()

    def fill_the_disk(file, **arrays):
        file.write(b"PK")
        raise OSError("no space")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        model.save(path)
    with pytest.raises(NotFittedError):
        EMGaussianMixture().save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_damaged_and_foreign_files(X, path):
    EMGaussianMixture().fit(X).save(path)
    whole = path.read_bytes()
    np.savez(foreign := path.with_suffix(".npz"), means_=X)
    flipped = whole.replace(X.mean(axis=0).tobytes()[5:8], b"abc")
    for content in b"", whole[:-30], whole[:99], flipped, foreign.read_bytes(), pickle.dumps(X):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged, or not a model"):
            EMGaussianMixture.load(path)


def test_a_newer_format(X, path, monkeypatch):
    model = EMGaussianMixture().fit(X)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 99)
        model.save(path)
        pickled = pickle.dumps(model)
    with np.load(path) as arrays:
        assert json.loads(arrays["gmm_em"].item())["_format_version"] == 99
    for load in lambda: EMGaussianMixture.load(path), lambda: pickle.loads(pickled):
        with pytest.raises(ValueError, match="version 99, newer"):
            load()


@pytest.mark.parametrize("version", range(1, storage.FORMAT_VERSION + 1))
def test_every_released_format_opens_whole(version):
    folder, table = (
        Path(__file__).parent / "data" / f"format_{version}",
        load_iris(as_frame=True).data,
    )
    expected = dict(np.load(folder / "expected.npz"))
    pickled, sweep, mixture = pickle.loads((folder / "models.pickle").read_bytes())
    assert_close(sweep.score_samples(table), expected["sweep_scores"])
    assert_close(mixture.logpdf(table), expected["scores"])
    for model in pickled, EMGaussianMixture.load(folder / "model.npz"):
        assert list(model.feature_names_in_) == list(table)
        assert_close(model.score_samples(table), expected["scores"])
        assert_close(model.bic(table), expected["bic"])
        assert_close(model.partial_fit(table[1::2]).means_, expected["next_means"])


@pytest.mark.parametrize("version", range(2, storage.FORMAT_VERSION + 1))
def test_every_kind_of_stored_state_opens_whole(version):
    folder = Path(__file__).parent / "data" / f"format_{version}"
    expected = dict(np.load(folder / "further.npz"))
    models = pickle.loads((folder / "further.pickle").read_bytes())
    assert models.keys() == expected.keys()
    for name, model in models.items():
        saved = [model.load(folder / f"{name}.npz")] if hasattr(model, "load") else []
        for copy in model, *saved:
            np.testing.assert_allclose(stored_table.outputs(copy), expected[name], 1e-7, 1e-9)


@pytest.mark.parametrize("kind", MODELS)
def test_to_sklearn_and_from_parameters(kind, X):
    model = EMGaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    peer = model.to_sklearn()
    assert type(peer) is GaussianMixture
    assert_close(peer.predict_proba(X), model.predict_proba(X))
    assert peer.fit(X).converged_  # Its parameters are ones that it accepts.
    rebuilt = EMGaussianMixture.from_parameters(
        model.weights_, model.means_, model.covariances_, kind
    )
    assert_same_model(rebuilt, model)
    assert rebuilt.bic(X) == pytest.approx(model.bic(X))


@pytest.mark.parametrize("kind", CLASSIC)
def test_from_sklearn(kind, X, path):
    peer = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    EMGaussianMixture.from_sklearn(peer).save(path)
    model = EMGaussianMixture.load(path)
    assert_close(model.predict_proba(X), peer.predict_proba(X))
    assert model.bic(X) == pytest.approx(peer.bic(X))
    assert model.to_sklearn().get_params() == peer.get_params()
    with pytest.raises(NotFittedError):
        EMGaussianMixture.from_sklearn(GaussianMixture())


def test_no_flipped_bit_loads_as_another_model(path):
    model = EMGaussianMixture().fit(np.random.default_rng(0).normal(size=(60, 25)))
    model.save(path)
    whole, expected = path.read_bytes(), vars(EMGaussianMixture.load(path))
    header = whole.find(b"precisions_cholesky_.npy")
    for place in (*range(header - 30, header + 180), *range(len(whole) - 600, len(whole))):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 7
        path.write_bytes(damaged)
        with suppress(ValueError):
            np.testing.assert_equal(vars(EMGaussianMixture.load(path)), expected)


def test_a_header_that_claims_a_huge_array(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("means_.npy", "w") as entry:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**7)}
        np.lib.format.write_array_header_1_0(entry, header)
    with pytest.raises(ValueError, match=r"80,000\.0 GB"):
        EMGaussianMixture.load(path)


def test_saving_keeps_the_mode_and_errors_name_the_path(X, path):
    model = EMGaussianMixture().fit(X)
    path.touch(0o600)
    model.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    for bad in path.parent, path.parent / "absent" / "model":
        with pytest.raises(OSError, match=f"'{re.escape(str(bad))}'$"):
            model.save(bad)


def test_a_format_2_model_samples_the_arrow_types_that_it_was_fitted_to():
    model = EMGaussianMixture.load(Path(__file__).parent / "data" / "format_2" / "arrow.npz")
    assert list(map(str, model.sample(2)[0].schema.types)) == ["double", "large_string"]
