"""The little that must be said about arrays of other libraries."""

from typing import Any

import numpy as np

Array = Any  # A NumPy array or, in a block and what is made from it, any library's.


def namespace(array: Array) -> Any:
    if isinstance(array, np.ndarray):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def to_host(array: Array) -> Array:
    if hasattr(array, "get"):  # CuPy
        return array.get()
    if isinstance(array, np.ndarray):
        return array
    return np.from_dlpack(array.cpu() if hasattr(array, "cpu") else array)


def to_device(values: Array, like: Array) -> Array:
    """Host values as an array in the library, and on the device, of ``like``."""
    if isinstance(like, np.ndarray):
        return values
    return namespace(like).asarray(np.array(values, order="C"), device=like.device)


def is_foreign(array: Any) -> bool:
    """Whether this is an array of another library than NumPy."""
    return hasattr(array, "__dlpack_device__") and not isinstance(array, np.ndarray)


def in_library_of(table: Any, output: Array) -> Array:
    """Hand an output of the compiled pass back to the library that the rows came from."""
    if isinstance(output, np.ndarray) and is_foreign(table):
        return namespace(table).asarray(output, device=table.device)
    return output


def as_float64(array: Array) -> Array:
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)
