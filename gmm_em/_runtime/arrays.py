"""The little that must be said about arrays of other libraries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from array_api_compat import array_namespace, is_array_api_obj

type Array = NDArray[Any]  # In host memory.
type AnyArray = Any  # Of any library and device, as the rows of a block and their outputs are.


def namespace(array: AnyArray) -> Any:
    if isinstance(array, np.ndarray):
        return np
    return array_namespace(array)


def to_host(array: AnyArray) -> Array:
    if isinstance(array, np.ndarray):
        return array
    if hasattr(array, "get"):  # CuPy
        return array.get()
    if hasattr(array, "cpu"):  # PyTorch
        return np.from_dlpack(array.cpu())
    return np.from_dlpack(array, device="cpu")


def to_device(values: Array, like: AnyArray) -> AnyArray:
    """Host values as an array in the library, and on the device, of ``like``."""
    if isinstance(like, np.ndarray):
        return values
    return namespace(like).asarray(np.array(values, order="C"), device=like.device)


def is_foreign(array: Any) -> bool:
    """Whether this is an array of another library than NumPy."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return False
    return is_array_api_obj(array)


def device_of(array: AnyArray) -> Any:
    """The first, if JAX has spread the array over several."""
    return min(array.devices(), key=str) if hasattr(array, "devices") else array.device


def in_library_of(table: Any, output: AnyArray) -> AnyArray:
    """Hand an output of the compiled pass back to the library that the rows came from."""
    if isinstance(output, np.ndarray) and is_foreign(table):
        return namespace(table).asarray(output, device=device_of(table))
    return output


def as_float64(array: AnyArray) -> AnyArray:
    xp = namespace(array)
    wide = xp.astype(array, xp.float64, copy=False)
    if wide.dtype != xp.float64:
        raise ValueError("X is on a device without float64. In JAX, set jax_enable_x64.")
    return wide


def weighted_sum(weights: AnyArray, rows: AnyArray) -> AnyArray:
    """``weights @ rows``, on the host without BLAS, whose threads would spin against ours."""
    return np.einsum("i,ij->j", weights, rows) if isinstance(rows, np.ndarray) else weights @ rows


#: Decorates a function to run under NumPy's default error handling, whatever the user has set.
#: Densities underflow as a matter of course.
default_errstate = np.errstate(divide="warn", over="warn", under="ignore", invalid="warn")
