"""Models that last: one versioned .npz with no pickle inside. docs/saving.md gives the format."""

import errno
import json
import math
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gmm_em._data import arrow
from gmm_em._data.tables import read_numbers
from gmm_em._distribution.mixture import Mixture
from gmm_em._models.prior import Prior
from gmm_em._runtime.memory import TooLargeError, require_memory

FORMAT_VERSION = 3
VERSION_KEY = "_format_version"
_HEADER = "gmm_em"
_KIND_KEY = "_kind"  # The name of scikit-learn's estimator for the same model.
_OURS = {
    "GaussianMixture": "EMGaussianMixture",
    "BayesianGaussianMixture": "VariationalGaussianMixture",
}
_PRIVATE_STATE = ("_fitted_as", "_stream", "_units", "_noise", "_categories", "_cells")
_NEW_IN_FORMAT_2 = frozendict(prior=None, noise=False, categorical_features="from_dtype")


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's state, from a file or a pickle, in today's format."""
    state = dict(state)
    _check_version(version := state.pop(VERSION_KEY))
    if version < 2:
        state = {**_NEW_IN_FORMAT_2, **state}
    if version < 3:
        state |= {"n_factors": "auto"} if "stop_on" in state else {}
        for column in (state.get("_categories") or {}).get("kind", {}).get("dtypes", ()):
            if "arrow" in column:  # Its name, which only the simplest types can be made from.
                column["arrow"] = arrow.type_as_text(column["arrow"])
    return state


def _check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise _RefusedError(
            f"This model has format version {version}, newer than the {FORMAT_VERSION} that this "
            "gmm_em reads. Upgrade gmm_em."
        )


class _RefusedError(ValueError):
    """The file is sound, but not for this reader."""


def save(model: Any, path: str | os.PathLike[str]) -> None:
    check_is_fitted(model)
    state = model.get_params(deep=False) | {
        name: value
        for name, value in vars(model).items()
        if name in _PRIVATE_STATE or (name.endswith("_") and name != "labels_")
    }
    arrays: dict[str, Any] = {}
    header = {name: _encode(value, name, arrays) for name, value in state.items()}
    arrays[_HEADER] = json.dumps({VERSION_KEY: FORMAT_VERSION, _KIND_KEY: model._peer, **header})
    try:
        _write(Path(path).resolve(), arrays)
    except OSError as error:  # It would name the draft.
        raise type(error)(error.errno, error.strerror or str(error), os.fspath(path)) from None


def _write(target: Path, arrays: dict[str, Any]) -> None:
    if target.exists():
        if not target.is_file():
            raise OSError(errno.EINVAL, "Not a regular file")
        target.open("ab").close()  # Renaming would get round the file's own permissions.
    with TemporaryDirectory(dir=target.parent) as folder:
        with (draft := Path(folder, "model")).open("wb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def load(cls: Any, path: str | os.PathLike[str]) -> Any:
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                _check_entries(arrays.zip, f"The model in {os.fspath(path)!r}")
                header = json.loads(arrays[_HEADER].item())
                _check_version(header[VERSION_KEY])
                if (kind := header.pop(_KIND_KEY, "GaussianMixture")) != cls._peer:
                    raise _RefusedError(f"Open this file with {_OURS[kind]}.load.")
                state = upgraded({name: _decode(value, arrays) for name, value in header.items()})
            model = cls()
            vars(model).update(state)
            model._parameters()
        except _RefusedError, TooLargeError:
            raise
        except Exception as error:  # A damaged file can make its parsers raise anything.
            raise ValueError(
                f"{os.fspath(path)!r} is truncated, damaged, or not a model saved by gmm_em "
                f"({error})."
            ) from error
    return model


def _check_entries(archive: Any, what: str) -> None:
    """NumPy would trust each entry's header, and stop reading before its checksum."""
    advice = "The file may be damaged."
    require_memory(sum(entry.file_size for entry in archive.infolist()), what, advice)
    if damaged := archive.testzip():
        raise ValueError(f"the checksum of {damaged} is wrong")
    for entry in archive.infolist():
        with archive.open(entry) as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            require_memory(size := math.prod(shape) * dtype.itemsize, what, advice)
            if file.tell() + size != entry.file_size:
                raise ValueError(f"{entry.filename} does not hold the shape {shape}")


def _encode(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """JSON for a value. Anything but a plain scalar is a list that begins with its kind."""
    if isinstance(value, np.generic):
        return ["scalar", [value.dtype.str, value.item()]]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return ["dict", {key: _encode(v, f"{name}.{key}", arrays) for key, v in value.items()}]
    if isinstance(value, list | tuple | set | frozenset | range):
        kind = "list" if isinstance(value, list) else "tuple"
        return [kind, [_encode(v, f"{name}.{i}", arrays) for i, v in enumerate(value)]]
    if isinstance(value, Mixture):
        _, arguments, state = value.__reduce__()
        return ["Mixture", _encode(arguments, name, arrays), _encode(state, name, arrays)]
    if isinstance(value, Prior):
        return ["Prior", _encode(vars(value), name, arrays)]
    if isinstance(value, np.random.RandomState):
        return ["RandomState", _encode(value.get_state(legacy=False), name, arrays)]
    if isinstance(value, np.random.Generator):
        return ["Generator", _encode(value.bit_generator.state, name, arrays)]
    is_names = name.startswith(("feature_names_in_", "categori"))
    if is_names and np.asarray(value).dtype.kind in "OU":
        return ["objects", np.asarray(value).tolist()]
    arrays[name] = read_numbers(value, name)
    return ["array", name]


def _decode(value: Any, arrays: Any) -> Any:
    if not isinstance(value, list):
        return value
    match value:
        case "scalar", [dtype, number]:
            return np.array(number, dtype)[()]
        case "dict", items:
            return {key: _decode(item, arrays) for key, item in items.items()}
        case "list", items:
            return [_decode(item, arrays) for item in items]
        case "tuple", items:
            return tuple(_decode(item, arrays) for item in items)
        case "Mixture", parts, *states:
            mixture = Mixture(*_decode(parts, arrays))
            for state in states:  # Format 1 has none.
                mixture.__setstate__(_decode(state, arrays))
            return mixture
        case "Prior", parts:
            vars(prior := Prior()).update(_decode(parts, arrays))
            return prior
        case "RandomState" | "Generator" as kind, parts:
            state = _decode(parts, arrays)
            known = {bits.__name__: bits for bits in np.random.BitGenerator.__subclasses__()}
            generator = getattr(np.random, kind)(bits := known[state["bit_generator"]]())
            if kind == "RandomState":
                generator.set_state(state)
            else:
                bits.state = state
            return generator
        case "objects", items:
            return np.array(items, dtype=object)
        case "array", name:
            return arrays[name]
    raise ValueError(f"unknown entry {value!r}")
