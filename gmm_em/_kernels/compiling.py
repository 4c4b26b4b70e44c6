"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba import types
from numba.core.compiler import Compiler

from gmm_em._kernels.pipeline import Pipeline

Function = Callable[..., Any]
Arrays = tuple[Any, Any, Any]  # A block's rows, weights and labels; or the three of `Factors`.
Request = tuple[float, int, Any, Any]  # The cutoff, what is wanted, out and squares.

# Blanket fastmath would delete the checks for NaN and infinity.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "no_cfunc_wrapper": True,
    "pipeline_class": Pipeline,
}


def stage(function: Function, **options: Any) -> Function:
    """Decorate a function that only other compiled functions call."""
    options = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False} | options
    dispatcher = numba.njit(**options)(function)
    resolve = dispatcher.get_call_template
    # Or numba would compile it again for each literal argument.
    dispatcher.get_call_template = lambda args, kws: resolve([*map(types.unliteral, args)], kws)
    return dispatcher


allocating_stage = partial(stage, _nrt=True)  # Reference counts take time to compile.
inline_stage = partial(stage, forceinline=True)  # Too short to pay for a call.
unrolled_stage = partial(stage, pipeline_class=Compiler)  # Needs LLVM to unroll a short loop.


def reads(ndim: int, dtype: Any = types.float64, layout: str = "C") -> Any:
    """The type of an array argument that may be read-only."""
    return types.Array(dtype, ndim, layout, readonly=True)


def writes(ndim: int, dtype: Any = types.float64) -> Any:
    """The type of an array argument that the kernel fills."""
    return types.Array(dtype, ndim, "C")


@dataclass
class Kernel:
    """A function that Python calls, and its only signature.

    One signature means one compilation, and a cache index that concurrent processes
    cannot corrupt.
    """

    function: Function
    signature: tuple[Any, ...]

    def compile(self, name: str) -> Function:
        # numba names the cache after the function and overlooks changes to its callees.
        folder = Path(__file__).parent
        paths = [*sorted(folder.glob("*.py")), folder.parent / "_records.py"]
        sources = b"".join(map(Path.read_bytes, paths))
        # A copy, since one function can serve several kernels, each with its own name.
        function = FunctionType(self.function.__code__, self.function.__globals__)
        function.__qualname__ = f"{name}_{zlib.crc32(sources, numba.config.BOUNDSCHECK or 0):08x}"
        dispatcher = numba.njit(**_OPTIONS, nogil=True)(function)
        with suppress(RuntimeError):  # No folder is writable: compile in each process.
            dispatcher.enable_caching()
        dispatcher.compile(self.signature)
        dispatcher.disable_compile()
        return dispatcher


def kernel(*signature: Any) -> Callable[[Function], Kernel]:
    """Decorate a function that Python calls with arguments of these types."""
    return lambda function: Kernel(function, signature)
